//! Matrix products.

use std::iter::repeat_n;

use truespan_core::problem::View;
use truespan_core::problem::matmul::{self, Factors};
use truespan_core::{DType, Index, Layout, PerAxis, Result, ensure};
use truespan_oracle::{self as oracle, Expected};

use super::definition::{check_bias, common_dtype, restrided};
use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, Given, Link};
use crate::{Call, Tensor};

/// The op of [`matmul()`].
pub struct Matmul(());

/// `a @ b` by NumPy's rules: leading axes broadcast, and either side may be a vector.
pub fn matmul<'a>(a: &'a Tensor, b: &'a Tensor) -> Call<'a, Matmul> {
    Call::new(Matmul(()), [a, b])
}

/// The operands as stacks of matrices: a vector is one row of `a`, or one column of `b`.
fn as_matrices(a: &Layout, b: &Layout) -> Result<(Layout, Layout)> {
    ensure!(a.rank() > 0 && b.rank() > 0, Shape, "a scalar is not a matrix; give arrays of one axis or more");
    let a = if a.rank() == 1 { a.slice(&[Index::NewAxis])? } else { a.clone() };
    let b = if b.rank() == 1 { b.slice(&[Index::ALL, Index::NewAxis])? } else { b.clone() };
    Ok((a, b))
}

/// The shape `[batch.., M, N]` of a product of stacks of matrices.
fn product_shape(a: &Layout, b: &Layout) -> Result<PerAxis<u64>> {
    let rank = a.rank().max(b.rank());
    let [a, b]: [PerAxis<u64>; 2] =
        [a, b].map(|side| repeat_n(1, rank - side.rank()).chain(side.shape().iter().copied()).collect());
    let (columns, rows) = (a[rank - 1], b[rank - 2]);
    ensure!(columns == rows, Shape, "the summed axes have lengths {columns} and {rows}; they must be equal");
    let mut shape = PerAxis::new();
    for (&left, &right) in a.iter().zip(&b).take(rank - 2) {
        let fits = left == right || left == 1 || right == 1;
        ensure!(
            fits,
            Shape,
            "batch axes of lengths {left} and {right} do not broadcast; make them equal or 1"
        );
        shape.push(if left == 1 { right } else { left });
    }
    shape.extend([a[rank - 2], b[rank - 1]]);
    Ok(shape)
}

impl Definition for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let dtype = common_dtype(inputs, DType::is_numeric)?;
        let (a, b) = as_matrices(inputs[0].layout, inputs[1].layout)?;
        let mut shape = product_shape(&a, &b)?;
        if inputs[0].layout.rank() == 1 {
            shape.remove(shape.len() - 2);
        }
        if inputs[1].layout.rank() == 1 {
            shape.pop();
        }
        Output::new(&shape, dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let (a, b) = as_matrices(inputs[0].layout, inputs[1].layout)?;
        let mut dims: PerAxis<(u64, i64)> = out.layout.dims().collect();
        if inputs[1].layout.rank() == 1 {
            dims.push((1, 0));
        }
        if inputs[0].layout.rank() == 1 {
            dims.insert(dims.len() - 1, (1, 0));
        }
        let out = View { layout: &restrided(out, dims)?, ..out };
        let b = b.slice(&[Index::Ellipsis, Index::NewAxis, Index::ALL, Index::ALL])?;
        product(inputs, out, &a, &b, 1)
    }
}

/// The work of a product laid out as [`Factors`] says, plus the bias among `inputs`.
pub(super) fn product(
    inputs: &[View<'_>],
    out: View<'_>,
    a: &Layout,
    b: &Layout,
    reduced_rank: usize,
) -> Result<Work> {
    if a.is_empty() {
        return Work::empty_sum(inputs, out);
    }
    let dtype = out.dtype;
    let factors = Factors {
        out,
        a: View { layout: a, dtype },
        b: View { layout: b, dtype },
        bias: inputs.get(2).copied(),
        reduced_rank,
    };
    Ok(Work::of(matmul::problem(factors), 0..inputs.len()))
}

/// The op of [`linear`].
pub struct Linear(());

/// `x @ wᵀ + bias`, rounded once, for `x [.., K]`, `w [N, K]` and `bias [N]`.
pub fn linear<'a>(x: &'a Tensor, w: &'a Tensor, bias: Option<&'a Tensor>) -> Call<'a, Linear> {
    Call::new(Linear(()), [x, w].into_iter().chain(bias))
}

impl Definition for Linear {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let dtype = common_dtype(inputs, DType::is_numeric)?;
        let (Some((&given, rows)), &[features, taken]) =
            (inputs[0].layout.shape().split_last(), inputs[1].layout.shape())
        else {
            return Err(truespan_core::error!(Shape, "x must be [.., K] and w must be [N, K]"));
        };
        ensure!(given == taken, Shape, "x has {given} features but w takes {taken}; w must be [N, {given}]");
        check_bias(inputs, features)?;
        Output::new(&rows.iter().copied().chain([features]).collect::<PerAxis<u64>>(), dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        product(inputs, out, inputs[0].layout, &inputs[1].layout.transpose(&[1, 0])?, 1)
    }
}

impl Audited for Matmul {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let [a, b] = [0, 1].map(|at| inputs[at].layout.shape());
        let batch = out.len() - usize::from(a.len() > 1) - usize::from(b.len() > 1);
        let [mut of_a, mut of_b] =
            [a, b].map(|side| Link::broadcast(&side[..side.len().saturating_sub(2)], batch));
        of_a.extend((a.len() > 1).then_some(Some(Link::to(batch))).into_iter().chain([None]));
        of_b.extend([None].into_iter().chain((b.len() > 1).then(|| Some(Link::to(out.len() - 1)))));
        Ok(Anatomy::new(out, a[a.len() - 1])
            .operand("a", of_a)
            .operand("b", of_b)
            .cuts(0..out.len())
            .items(0..batch))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        Ok(oracle::matmul(given.input(0), given.input(1), given.format, at))
    }
}

impl Audited for Linear {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let (last, mut rows) = (out.len() - 1, Link::alike(out.len()));
        let features = rows[last].take();
        let anatomy = Anatomy::new(out, inputs[1].layout.shape()[1]).cuts(0..out.len()).operand("x", rows);
        Ok(anatomy.operand("w", vec![features, None]).operand("the bias", vec![features]))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        Ok(oracle::linear(given.input(0), given.input(1), given.optional(2), given.format, at))
    }
}
