//! Rotary position embedding.

use truespan_core::formula::{Domain, Function};
use truespan_core::problem::elementwise::{self, Argument, Formula};
use truespan_core::problem::{Position, View, map};
use truespan_core::{DType, Index, Layout, PerAxis, Result, ensure};
use truespan_oracle::{self as oracle, Expected};

use super::definition::{check_companion, common_dtype, restrided};
use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, Given, Link};
use crate::{Call, Tensor};

/// The op of [`rope`].
pub struct Rope {
    interleaved: bool,
}

/// Rotates pairs of the last axis of `x` by the angles whose `cos` and `sin` are given.
///
/// Tables of `n` columns rotate the first `2n` elements, pairing `i` with `i + n`, and leave the rest.
/// Their other axes broadcast to those of `x`.
pub fn rope<'a>(x: &'a Tensor, cos: &'a Tensor, sin: &'a Tensor) -> Call<'a, Rope> {
    Call::new(Rope { interleaved: false }, [x, cos, sin])
}

impl Call<'_, Rope> {
    /// Pairs `2i` with `2i + 1` instead.
    pub fn interleaved(mut self, interleaved: bool) -> Self {
        self.op.interleaved = interleaved;
        self
    }
}

fn with_last(shape: &[u64], last: u64) -> PerAxis<u64> {
    shape[..shape.len() - 1].iter().copied().chain([last]).collect()
}

impl Rope {
    /// The rotated elements, with two last axes: the place in a pair, and the pair.
    fn in_pairs(&self, view: View<'_>, pairs: u64) -> Result<Layout> {
        let mut dims: PerAxis<(u64, i64)> = view.layout.dims().collect();
        let stride = dims.pop().map_or(0, |dim| dim.1);
        let steps = if self.interleaved { [1, 2] } else { [pairs.cast_signed(), 1] };
        dims.extend([2, pairs].into_iter().zip(steps.map(|step| stride.saturating_mul(step))));
        restrided(view, dims)
    }
}

impl Definition for Rope {
    fn name(&self) -> &'static str {
        "rope"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let (dtype, shape) = (common_dtype(&inputs[..1], DType::is_float)?, inputs[0].layout.shape());
        let [depth, pairs, sines] = [0, 1, 2].map(|at| inputs[at].layout.shape().last().copied());
        let (Some(depth), Some(pairs)) = (depth, pairs.filter(|_| pairs == sines)) else {
            return Err(truespan_core::error!(
                Shape,
                "x must be [.., D], and cos and sin must both be [.., n]"
            ));
        };
        ensure!(
            pairs <= depth / 2,
            Shape,
            "tables of {pairs} columns rotate {} elements, but x has {depth}; give one column for each pair",
            pairs.saturating_mul(2)
        );
        for &table in &inputs[1..] {
            check_companion(table, dtype, "the tables")?;
            table.layout.broadcast_to(&with_last(shape, pairs))?;
        }
        Output::new(shape, dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let (x, last) = (inputs[0], out.layout.rank() - 1);
        let (depth, pairs) =
            (out.layout.shape()[last], inputs[1].layout.shape().last().copied().unwrap_or(0));
        let mut work = Work::default();
        if pairs > 0 {
            let (rotated, own) = (self.in_pairs(out, pairs)?, self.in_pairs(x, pairs)?);
            let partner = own.slice(&[Index::Ellipsis, Index::step(-1), Index::ALL])?;
            let [cos, sin] = [inputs[1], inputs[2]].map(|table| {
                table.layout.slice(&[Index::Ellipsis, Index::NewAxis, Index::ALL])?.broadcast_to(own.shape())
            });
            let (cos, sin) = (cos?, sin?);
            let views = [(&own, x), (&partner, x), (&cos, inputs[1]), (&sin, inputs[2])];
            let [a, b, c, d] = [1, 2, 3, 4].map(Argument::Operand);
            let formula =
                Formula::new(Function::Rotate, Domain::of([x.dtype]), &[a, b, c, d, Argument::Position]);
            let place_in_pair =
                Position { first: 0, weights: (0..last + 2).map(|axis| (axis == last).into()).collect() };
            let views = views.map(|(layout, view)| View { layout, ..view });
            let problem =
                elementwise::problem(formula, View { layout: &rotated, ..out }, &views, Some(place_in_pair));
            work = Work::of(problem, [0, 0, 1, 2]);
        }
        if 2 * pairs < depth {
            let [to, from] = [out, x].map(|view| view.layout.narrow(last, 2 * pairs, depth - 2 * pairs));
            work.append(Work::of(map::copy(View { layout: &to?, ..out }, View { layout: &from?, ..x }), [0]));
        }
        Ok(work)
    }
}

impl Audited for Rope {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let [cos, sin] = [1, 2].map(|table| Link::broadcast(inputs[table].layout.shape(), out.len()));
        Ok(Anatomy::new(out, 2).operand("x", Link::alike(out.len())).operand("cos", cos).operand("sin", sin))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let (x, column) = (given.input(0), at[at.len() - 1]);
        let pairs = given.input(1).shape().last().copied().unwrap_or(0);
        if column >= 2 * pairs {
            return Ok(Expected::exactly(x.at(at), given.format));
        }
        let (pair, partner) = if self.interleaved {
            (column / 2, column ^ 1)
        } else {
            (column % pairs, (column + pairs) % (2 * pairs))
        };
        let tables = [1, 2].map(|table| oracle::broadcast_at(given.input(table), &with_last(at, pair)));
        Ok(oracle::rotation(
            [x.at(at), x.at(&with_last(at, partner))],
            tables,
            partner < column,
            given.format,
        ))
    }
}
