//! `out = a · b + bias`, rounded once.
//!
//! Axes are `[batch.., M, N, K]`. Operands are `out [batch.., M, N]`, `a [batch.., M, K]`,
//! `b [batch.., K, N]` and, if there is one, `bias [N]`. All have one dtype. Integers wrap, and
//! bools give whether any product is true.

use smallvec::{SmallVec, smallvec};

use super::{Axis, Dim, Family, Operand, Problem, Shared, View, join_shared};
use crate::plan::Matrices;
use crate::wide::{distance, product};
use crate::{Demand, PerAxis, Tiling};

pub const OUT: usize = 0;
pub const A: usize = 1;
pub const B: usize = 2;
pub const BIAS: usize = 3;

/// The most columns for which a back end may use its matrix-vector kernels, with their own order
/// of summation.
pub const FEW_COLUMNS: u64 = 8;

/// The longest sum that two levels of f32 keep accurate. Longer ones need totals in f64.
pub const LONGEST_F32_SUM: u64 = 1 << 22;

/// What a kernel is chosen by.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// How many batch axes there are. It is also the index of axis M, and of each matrix's row dim.
    pub batch_rank: usize,
    pub m: u64,
    pub n: u64,
    pub k: u64,
    /// Whether each row of `a` lies in one run of memory. The order of summation may depend on it.
    pub a_rows_are_runs: bool,
    pub has_bias: bool,
}

impl Shape {
    pub fn of(problem: &Problem) -> Self {
        let batch_rank = problem.axes.len().saturating_sub(3);
        let [m, n, k] = [0, 1, 2].map(|at| problem.axes[batch_rank.saturating_add(at)].extent);
        let a_rows_are_runs = problem.operands[A].dims.last().is_some_and(|dim| dim.stride == 1 || k == 1);
        Self { batch_rank, m, n, k, a_rows_are_runs, has_bias: problem.operands.len() > BIAS }
    }

    /// The tilings of a kernel that takes [`Matrices`], and walks M, N and K as `matrix` says. The
    /// planner loops over the batch axes that it has no dim for.
    pub fn tilings(&self, matrix: [Tiling; 3]) -> impl Iterator<Item = Tiling> + use<> {
        let looped = self.batch_rank.saturating_sub(Matrices::BATCH_RANK);
        let batch = (0..self.batch_rank)
            .map(move |axis| Tiling::tiles(1).at_most(if axis < looped { 1 } else { u64::MAX }));
        batch.chain(matrix)
    }

    /// For a kernel that loads `a` and `b` in aligned runs: whether each runs across K rather than
    /// along it, and what that demands of the operands.
    pub fn runs(&self, problem: &Problem, alignment: u64) -> ([bool; 2], SmallVec<[Option<Demand>; 4]>) {
        let (rows, columns) = (self.batch_rank, self.batch_rank.saturating_add(1));
        let [a, b] = [(A, rows, columns), (B, columns, rows)].map(|(operand, lines, terms)| {
            let dims = &problem.operands[operand].dims;
            let across = dims[terms].stride != 1 && dims[lines].stride == 1;
            (across, Some(Demand { unit_dim: if across { lines } else { terms }, alignment }))
        });
        ([a.0, b.0], smallvec![None, a.1, b.1])
    }
}

/// How many sums a piece has if each chunk of K is summed apart.
pub fn partial_sums(extents: &[u64], chunk: u64) -> u64 {
    extents.split_last().map_or(0, |(k, results)| product(results.iter().copied().chain([k.div_ceil(chunk)])))
}

/// A product whose rows and whose reduced axis may each be several dims of memory.
/// `a` and `b` broadcast over the rows.
pub struct Factors<'a> {
    /// `[rows.., N]`
    pub out: View<'a>,
    /// `[rows.., reduced..]`
    pub a: View<'a>,
    /// `[rows.., reduced.., N]`
    pub b: View<'a>,
    /// `[N]`
    pub bias: Option<View<'a>>,
    pub reduced_rank: usize,
}

/// One dim of rows, and its strides in `out`, `a` and `b`.
type Rows = Shared<3>;

/// Joins as many dims of rows into M as share one `b`; the rest become batch axes.
pub fn problem(Factors { out, a, b, bias, reduced_rank }: Factors<'_>) -> Problem {
    let sides = [(out, 1), (a, reduced_rank), (b, reduced_rank.saturating_add(1))];
    let row_rank = out.layout.rank().saturating_sub(1);
    let mut batch =
        join_shared(out.layout.shape().iter().zip((0..row_rank).rev()).map(|(&extent, from_end)| {
            let stride = |(view, trailing): (View<'_>, usize)| {
                view.layout.dims().rev().skip(trailing).nth(from_end).map_or(0, |dim| dim.1)
            };
            (extent, sides.map(stride))
        }));
    let [a_reduced, b_reduced] = [A, B].map(|operand| {
        let (view, trailing) = sides[operand];
        Dim::joined(
            0,
            view.layout.dims().skip(view.layout.rank().saturating_sub(trailing)).take(reduced_rank),
        )
    });

    // An `a` that is staged anyway can take rows of any strides into M.
    let mut rows = PerAxis::<Rows>::new();
    while let Some(&(extent, strides)) = batch.last() {
        let follows = |inner: &Rows| {
            a_reduced.is_folded() && i128::from(strides[OUT]) == distance(inner.0, inner.1[OUT])
        };
        if strides[B] != 0 || !rows.first().is_none_or(follows) {
            break;
        }
        rows.insert(0, (extent, strides));
        batch.pop();
    }

    let [m, n, k] = [0, 1, 2].map(|at| batch.len().saturating_add(at));
    let columns = |view: View<'_>| Dim::direct(n, view.layout.dims().next_back().unwrap_or_default());
    let rows_of = |operand: usize| Dim::joined(m, rows.iter().map(|dim| (dim.0, dim.1[operand])));
    let matrix = |operand: usize, view, last: [Dim; 2]| {
        let batch = batch.iter().enumerate().map(|(axis, dim)| Dim::direct(axis, (dim.0, dim.1[operand])));
        Operand::from_dims(view, batch.chain(last))
    };
    let mut axes: PerAxis<Axis> = batch.iter().map(|dim| Axis::parallel(dim.0)).collect();
    axes.extend([rows_of(OUT).extent, columns(out).extent].map(Axis::parallel));
    axes.push(Axis::reduced(a_reduced.extent));
    let mut operands = vec![
        matrix(OUT, out, [rows_of(OUT), columns(out)]),
        matrix(A, a, [rows_of(A), Dim { axis: k, ..a_reduced }]),
        matrix(B, b, [Dim { axis: k, ..b_reduced }, columns(b)]),
    ];
    operands.extend(bias.map(|bias| Operand::new(bias, [n])));
    Problem { family: Family::Matmul, axes, operands, position: None }
}
