//! Joining attentions over disjoint sets of keys.

use truespan_core::formula::{Domain, Function};
use truespan_core::problem::View;
use truespan_core::problem::elementwise::{self, Argument, Formula};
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
/// them. Its second result is the joined log-sum-exp. Parts join in order, and each rounds the result.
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

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let (layout, lse) =
            (self.layout(out.layout, inputs[self.parts].layout)?, Slot::Argument(2 * self.parts));
        let view = |slot: Slot| if let Slot::Argument(at) = slot { inputs[at] } else { out };
        let rows = layout.as_bhsd(out.layout)?;
        let mut work = Work::default();
        let mut joined = [0, self.parts].map(Slot::Argument);
        // A lone part is joined with one that has no open key.
        let is_alone = self.parts == 1;
        for part in
            (usize::from(!is_alone)..self.parts).map(|part| [part, self.parts + part].map(Slot::Argument))
        {
            let formula = |function: Function, dtype| {
                let (domain, mut arguments) = (Domain::of([dtype]), [1, 2, 3, 4].map(Argument::Operand));
                if is_alone {
                    let closed = Scalar::from(f64::NEG_INFINITY).to_bits(domain.dtype())?;
                    arguments[function.arity() - 1] = Argument::Constant(closed);
                }
                Result::<_>::Ok(Formula::new(function, domain, &arguments[..function.arity()]))
            };
            let slots = [Slot::Out, joined[0], part[0], joined[1], part[1]];
            let spread = |(at, slot): (usize, &Slot)| match view(*slot).layout {
                output if at < 3 => layout.as_bhsd(output),
                lse => lse.slice(&[Index::Ellipsis, Index::NewAxis])?.broadcast_to(rows.shape()),
            };
            let layouts = slots.iter().enumerate().map(spread).collect::<Result<Vec<_>>>()?;
            let views: Vec<_> =
                slots.iter().zip(&layouts).map(|(&slot, layout)| View { layout, ..view(slot) }).collect();
            work.push(
                elementwise::problem(
                    formula(Function::MergeOutputs, out.dtype)?,
                    views[0],
                    &views[1..],
                    None,
                ),
                slots,
            );
            let (lses, formula) = ([joined[1], part[1]], formula(Function::MergeLses, DType::F32)?);
            work.push(
                elementwise::problem(formula, view(lse), &lses.map(view), None),
                [lse, lses[0], lses[1]],
            );
            joined = [Slot::Out, lse];
        }
        Ok(work)
    }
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
