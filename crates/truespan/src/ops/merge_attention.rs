//! Joining attentions over disjoint sets of keys.

use truespan_core::formula::{Domain, Function};
use truespan_core::problem::elementwise::{self, Argument, Formula};
use truespan_core::problem::{Problem, View};
use truespan_core::{DType, Index, Layout, Result, Scalar, ensure};
use truespan_oracle::{self as oracle, Expected};

use super::definition::common_dtype;
use super::{Definition, Output, Slot, Work};
use crate::audit::{Anatomy, Audited, Given, Link, Point};
use crate::{AttentionLayout, Call, Tensor};

/// The op of [`merge_attention`].
pub struct MergeAttention {
    parts: usize,
    layout: Option<AttentionLayout>,
}

/// The attention over all keys, from the `outputs` and the `lses` of attentions over disjoint sets of
/// them. Its second result is the joined log-sum-exp. Parts join in order, and halves are rounded once.
pub fn merge_attention<'a>(outputs: &[&'a Tensor], lses: &[&'a Tensor]) -> Call<'a, MergeAttention> {
    Call::new(MergeAttention { parts: outputs.len(), layout: None }, outputs.iter().chain(lses).copied())
}

impl Call<'_, MergeAttention> {
    /// The order of the outputs' axes. Otherwise it is the one that fits the lses, and an error if two do.
    pub fn layout(self, layout: AttentionLayout) -> Self {
        self.changing(|op| op.layout = Some(layout))
    }
}

impl MergeAttention {
    /// Whether results pass from one join to the next in f32, and not in the output.
    fn keeps_totals(&self, dtype: DType) -> bool {
        self.parts > 2 && dtype.size() < DType::F32.size()
    }

    /// One join over the first `columns` of each row. The first operand is written.
    fn join<const N: usize>(
        &self,
        function: Function,
        operands: [Result<(Layout, DType)>; N],
        columns: u64,
    ) -> Result<Problem> {
        let cut = |operand: Result<(Layout, DType)>| {
            operand.and_then(|(layout, dtype)| Ok((layout.narrow(3, 0, columns)?, dtype)))
        };
        let operands = operands.into_iter().map(cut).collect::<Result<Vec<_>>>()?;
        let views: Vec<_> = operands.iter().map(|(layout, dtype)| View { layout, dtype: *dtype }).collect();
        let (domain, mut arguments) = (Domain::of([views[0].dtype]), [1, 2, 3, 4].map(Argument::Operand));
        // A lone part is joined with one that has no open key.
        if self.parts == 1 {
            let closed = Scalar::from(f64::NEG_INFINITY).to_bits(domain.dtype())?;
            arguments[function.arity() - 1] = Argument::Constant(closed);
        }
        let formula = Formula::new(function, domain, &arguments[..function.arity()]);
        Ok(elementwise::problem(formula, views[0], &views[1..], None))
    }

    fn layout(&self, output: &Layout, lse: &Layout) -> Result<AttentionLayout> {
        use AttentionLayout::{Bhsd, Bshd, Thd};
        let fits = |layout: &AttentionLayout| {
            let is_allowed = self.layout.is_none_or(|named| named == *layout);
            is_allowed
                && layout.as_bhsd(output).is_ok_and(|bhsd| layout.lse_shape(bhsd.shape()) == lse.shape())
        };
        let unfit = || {
            truespan_core::error!(Shape, "each lse must be [B, H, S] or [H, T], for the rows of the outputs")
        };
        ensure!(
            !(fits(&Bhsd) && fits(&Bshd)) || output.shape()[1] <= 1,
            Shape,
            "there are as many heads as queries, so the shapes do not show the layout; name it, as bhsd or bshd"
        );
        [Bhsd, Bshd, Thd].into_iter().find(fits).ok_or_else(unfit)
    }
}

impl Definition for MergeAttention {
    fn name(&self) -> &'static str {
        "merge_attention"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let (outputs, lses) = inputs.split_at(self.parts);
        ensure!(
            self.parts > 0 && lses.len() == self.parts,
            Shape,
            "give one lse for each output, and at least one"
        );
        let dtype = common_dtype(outputs, DType::is_float)?;
        ensure!(
            lses.iter().all(|lse| lse.dtype == DType::F32),
            DType,
            "the dtypes are mixed; every lse must be f32"
        );
        let are_alike =
            |views: &[View<'_>]| views.iter().all(|view| view.layout.shape() == views[0].layout.shape());
        ensure!(are_alike(outputs) && are_alike(lses), Shape, "the parts must have one shape");
        self.layout(outputs[0].layout, lses[0].layout)?;
        ensure!(outputs[0].layout.shape().last() > Some(&0), Shape, "the outputs have a head dim of 0");
        let second = Some((Layout::contiguous(lses[0].layout.shape())?, DType::F32));
        Ok(Output { second, ..Output::new(outputs[0].layout.shape(), dtype)? })
    }

    fn temporary_unit(&self, output: &Output) -> Option<u64> {
        output.layout.shape().last().copied().filter(|_| self.keeps_totals(output.dtype))
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let layout = self.layout(out.layout, inputs[self.parts].layout)?;
        let whole = layout.as_bhsd(out.layout)?;
        let (lse, totals) = (inputs.len() - 1, self.keeps_totals(out.dtype).then_some(2 * self.parts));
        let room = totals.map_or(u64::MAX, |totals| inputs[totals].layout.count());
        let mut work = Work::default();
        for block in blocks(whole.shape(), room) {
            let shape = block.map(|(_, extent)| extent);
            let narrowed = |array: Layout| {
                (0..)
                    .zip(block)
                    .try_fold(array, |array, (axis, (start, extent))| array.narrow(axis, start, extent))
            };
            let operand = |slot: Slot| {
                let Slot::Argument(at) = slot else { return Ok((narrowed(whole.clone())?, out.dtype)) };
                let array = inputs[at].layout;
                let part = match at {
                    _ if Some(at) == totals => Layout::contiguous(&shape)?,
                    _ if at < self.parts => narrowed(layout.as_bhsd(array)?)?,
                    _ => narrowed(
                        array.slice(&[Index::Ellipsis, Index::NewAxis])?.broadcast_to(whole.shape())?,
                    )?,
                };
                Ok((part, inputs[at].dtype))
            };
            let mut joined = [0, self.parts].map(Slot::Argument);
            for at in usize::from(self.parts > 1)..self.parts {
                let part = [at, self.parts + at].map(Slot::Argument);
                let next = [
                    totals.filter(|_| at + 1 < self.parts).map_or(Slot::Out, Slot::Argument),
                    Slot::Argument(lse),
                ];
                let slots = [next[0], joined[0], part[0], joined[1], part[1]];
                work.push(self.join(Function::MergeOutputs, slots.map(operand), shape[3])?, slots);
                let slots = [next[1], joined[1], part[1]];
                work.push(self.join(Function::MergeLses, slots.map(operand), 1)?, slots);
                joined = next;
            }
        }
        Ok(work)
    }
}

/// The start and extent on each axis of boxes that cover `[B, H, S, D]`. Each has whole rows, and at most
/// `room` elements.
fn blocks(shape: &[u64], room: u64) -> impl Iterator<Item = [(u64, u64); 4]> {
    let mut rows = room / shape[3];
    let [queries, heads, items] = [2, 1, 0].map(|axis| {
        let (extent, step) = (shape[axis], rows.max(1));
        rows /= extent;
        (0..extent.div_ceil(step)).map(move |at| (at * step, step.min(extent - at * step)))
    });
    items.flat_map(move |item| {
        let queries = queries.clone();
        heads
            .clone()
            .flat_map(move |head| queries.clone().map(move |query| [item, head, query, (0, shape[3])]))
    })
}

impl MergeAttention {
    /// The place of a point's row in the lses, and the right values of both results.
    fn merged(&self, given: &Given<'_>, at: &[u64]) -> Result<(Point, [Expected; 2])> {
        let layout = self.layout(given.views[0].layout, given.views[self.parts].layout)?;
        let row: Point = layout.lse_axes().iter().map(|&axis| at[axis]).collect();
        let part = |part| [given.input(part).at(at).real(), given.input(self.parts + part).at(&row).real()];
        let merged = oracle::merged(&(0..self.parts).map(part).collect::<Vec<_>>(), given.format);
        Ok((row, merged))
    }
}

impl Audited for MergeAttention {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let axes = self.layout(inputs[0].layout, inputs[self.parts].layout)?.lse_axes();
        let anatomy = Anatomy::new(out, self.parts as u64).items(axes[..axes.len() - 1].iter().copied());
        Ok((0..self.parts)
            .fold(anatomy, |anatomy, part| anatomy.operand(format!("output {part}"), Link::alike(out.len()))))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        Ok(self.merged(given, at)?.1[0])
    }

    fn expected_second(&self, given: &Given<'_>, at: &[u64]) -> Result<(Point, Expected)> {
        self.merged(given, at).map(|(row, [_, lse])| (row, lse))
    }
}
