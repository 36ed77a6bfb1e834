//! One [`Reduction`] of every row: reductions, softmax, the norms and cumsum.
//!
//! Axes are `[rows.., phase, outer, inner]`. A row's elements lie along the last two, and its chunks
//! are runs of the inner axis, numbered from logical index 0 through one outer position after another.
//! An op that applies a row's state has two phases, so that a cut row is read to its end before any of it
//! is written; the others have one. Operands are `[out, x]`, then a weight and a bias if there are any,
//! with dims `[rows.., outer, inner]`. The output of a reduction has only the rows'.
//!
//! States are joined in a fixed tree. [`RADIX`] chunks join in order into a block, as many blocks into
//! a larger one, and so on for [`LEVELS`] levels. A row's total is then its unfinished blocks, each
//! joined before the smaller ones that follow it. A cumsum instead adds up its chunks' sums in order.

mod sweep;
mod team;

use std::cmp::Reverse;

pub use sweep::{ChunkDim, Pass, Sweep, track};
pub use team::Team;

use super::{Axis, Dim, Family, Operand, Problem, View, join_shared};
use crate::formula::{Domain, Reduction};
use crate::wide::product;
use crate::{PerAxis, Tiling, WHOLE};

pub const OUT: usize = 0;
pub const X: usize = 1;

pub const RADIX: u64 = 32;
pub const LEVELS: u64 = 7;
/// Chunks in a block of the last level.
const LARGEST_BLOCK: u64 = 1 << 30;

/// A run shorter than this would make chunks that cost more than their elements.
const SHORT_RUN: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Folding {
    pub reduction: Reduction,
    pub domain: Domain,
    pub epsilon: f64,
    /// Which operands they are.
    pub weight: Option<usize>,
    pub bias: Option<usize>,
    /// Whether `x` has no gaps along the inner axis. The order of arithmetic may depend on it.
    pub lies_in_runs: bool,
}

/// The views all have the shape of `x`, but for a reduction's output, which has length 1 where it folds.
pub struct Rows<'a> {
    pub out: View<'a>,
    pub x: View<'a>,
    pub weight: Option<View<'a>>,
    pub bias: Option<View<'a>>,
    /// The folded axes, in groups that are each walked as one. The order of arithmetic follows these
    /// and not the gaps in memory, so a group that has gaps is staged.
    pub groups: &'a [PerAxis<usize>],
}

pub fn problem(
    reduction: Reduction,
    epsilon: f64,
    Rows { out, x, weight, bias, groups }: Rows<'_>,
) -> Problem {
    let (shape, reach) = (x.layout.shape(), |axis: usize| x.layout.strides()[axis].unsigned_abs());
    let densest =
        |group: &[usize]| group.iter().filter(|&&axis| shape[axis] > 1).map(|&axis| reach(axis)).min();
    let length = |group: &[usize]| product(group.iter().map(|&axis| shape[axis]));
    let merit = |group: &[usize]| (length(group).min(SHORT_RUN), Reverse(densest(group)));
    let inner = (0..groups.len()).max_by_key(|&at| merit(&groups[at]));
    let mut parts = [PerAxis::new(), PerAxis::new()];
    for (at, group) in groups.iter().enumerate() {
        parts[usize::from(Some(at) == inner)].extend_from_slice(group);
    }
    if !reduction.locates() && !reduction.scans() {
        parts.iter_mut().for_each(|part| part.sort_by_key(|&axis| Reverse(reach(axis))));
    }

    let views = [Some(out), Some(x), weight, bias];
    let stride = |view: Option<View<'_>>, axis: usize| view.map_or(0, |view| view.layout.strides()[axis]);
    let kept =
        x.layout.memory_order().into_iter().filter(|axis| !parts.iter().any(|part| part.contains(axis)));
    let rows = join_shared(kept.map(|axis| (shape[axis], views.map(|view| stride(view, axis)))));
    let operand = |(at, view): (usize, Option<View<'_>>)| {
        let view = view?;
        let row_dims = rows.iter().enumerate().map(|(axis, dim)| Dim::direct(axis, (dim.0, dim.1[at])));
        let part = |(axis, part): (usize, &PerAxis<usize>)| {
            Dim::joined(axis, part.iter().map(|&axis| (shape[axis], view.layout.strides()[axis])))
        };
        let follows_elements = at != OUT || reduction.applies() || reduction.scans();
        let elements = (rows.len().saturating_add(1)..).zip(&parts).map(part).filter(|_| follows_elements);
        Some(Operand::from_dims(view, row_dims.chain(elements)))
    };
    let operands: Vec<Operand> = views.into_iter().enumerate().filter_map(operand).collect();
    let folding = Folding {
        reduction,
        domain: Domain::of([x.dtype].into_iter().chain((!reduction.locates()).then_some(out.dtype))),
        epsilon,
        weight: weight.map(|_| 2),
        bias: bias.map(|_| operands.len().saturating_sub(1)),
        lies_in_runs: densest(&parts[1]).is_none_or(|stride| stride <= 1),
    };
    let reduced = [if reduction.applies() { 2 } else { 1 }, length(&parts[0]), length(&parts[1])];
    let axes = rows.iter().map(|dim| Axis::parallel(dim.0)).chain(reduced.map(Axis::reduced)).collect();
    Problem { family: Family::Fold(folding), axes, operands, position: None }
}

/// The extents of the rows' axes, and those of the phase, outer and inner axes.
fn split(extents: &[u64]) -> (&[u64], [u64; 3]) {
    extents.split_last_chunk().map_or((extents, [1; 3]), |(rows, reduced)| (rows, *reduced))
}

/// How a kernel takes a problem's rows.
#[derive(Clone, Copy, Debug)]
pub struct Chunking {
    /// Elements in a chunk.
    pub chunk: u64,
    /// Whether each row is one chunk, so that a kernel does all its work at once and keeps no state.
    pub is_fused: bool,
}

impl Chunking {
    /// Rows of up to `most_fused` elements are one chunk, and the others have chunks of `chunk`.
    pub fn new(problem: &Problem, most_fused: u64, chunk: u64) -> Self {
        let (_, [_, outer, inner]) = split(&problem.extents());
        let is_fused = outer == 1 && inner <= most_fused;
        Self { chunk: if is_fused { inner } else { chunk.min(inner) }, is_fused }
    }

    /// A tile is one chunk, and a launch takes at most `most_chunks` along each reduced axis.
    pub fn tilings(self, problem: &Problem, most_chunks: u64) -> impl Iterator<Item = Tiling> + use<> {
        let phase = Tiling::chunks(if self.is_fused { WHOLE } else { 1 });
        let inner =
            Tiling { granule: self.chunk, tile: self.chunk, most: most_chunks.saturating_mul(self.chunk) };
        let rows = std::iter::repeat_n(Tiling::tiles(1), problem.axes.len().saturating_sub(3));
        rows.chain([phase, Tiling::tiles(1).at_most(most_chunks), inner])
    }

    /// States that a launch keeps in its workspace: one for each chunk.
    pub fn states(self, extents: &[u64]) -> u64 {
        let (rows, [_, outer, inner]) = split(extents);
        product(rows.iter().copied().chain([outer, inner.div_ceil(self.chunk), (!self.is_fused).into()]))
    }

    /// States that a row hands from one launch to the next: a block for each level. Once the row has been
    /// read, the first is its total. For a cumsum the first is the sum so far.
    pub fn carried_states(self) -> u64 {
        if self.is_fused { 0 } else { LEVELS }
    }
}
