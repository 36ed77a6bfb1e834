//! Ops that address one axis of a tensor through indices.
//!
//! A negative index counts from the end. Ops refuse an index outside the axis before any launch, and a
//! launch passes over every index that lies outside its own part of the axis.

use super::map::{direct, simplified};
use super::{Axis, Dim, Family, Operand, Problem, View};
use crate::plan::{Launch, Window};
use crate::wide::product;
use crate::{DType, KernelSpec, Layout, PerAxis, Result, Tiling, error, merge_dims};

pub const OUT: usize = 0;
pub const INDICES: usize = 1;
/// What is read: the tensor that is taken from, or the updates.
pub const SOURCE: usize = 2;
/// What a scatter's output holds when it starts. It may be the output itself.
pub const EARLIER: usize = 3;

/// The most updates that an f32 total may take, as in a chunk of any other sum.
const LONGEST_CHAIN: u64 = 256;

/// A tensor of a scatter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Out,
    Earlier,
    Updates,
    Totals,
}

/// One step of a scatter's launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Copies or casts every position.
    Copy,
    /// Does so to the positions that the indices name.
    CopyNamed,
    /// Writes or adds every update.
    Land,
}

/// Where the updates of a scatter's launch land.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    /// On the output: there are no totals, or the back end sums each position's updates in one go.
    Out,
    Totals,
    /// On totals of which only those that the indices name are filled. The launch must have no carry.
    NamedTotals,
}

impl Landing {
    /// The steps of the launch, each with the tensor that it writes and the one that it reads.
    /// `in_place` says that the output's window is that of [`EARLIER`].
    pub fn steps(self, launch: &Launch, in_place: bool) -> impl Iterator<Item = (Step, Side, Side)> {
        use Side::{Earlier, Out, Totals, Updates};
        let [whole, named] = [Self::Totals, Self::NamedTotals].map(|landing| self == landing);
        let steps = [
            (!launch.resumes && whole, (Step::Copy, Totals, Earlier)),
            (!launch.resumes && !whole && !in_place, (Step::Copy, Out, Earlier)),
            (named, (Step::CopyNamed, Totals, Out)),
            (true, (Step::Land, if self == Self::Out { Out } else { Totals }, Updates)),
            (named, (Step::CopyNamed, Out, Totals)),
            (launch.finishes && whole, (Step::Copy, Out, Totals)),
        ];
        steps.into_iter().filter_map(|(is_taken, step)| is_taken.then_some(step))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexOp {
    /// Axes are the output's, as in [`map`](super::map), and then the indexed one, which is reduced. The
    /// source has a last dim on that. The output carries the state: each launch writes some of it.
    Take,
    /// Axes are `[columns.., indexed, updates]`, of which the last is reduced. The output and
    /// [`EARLIER`] have dims `[columns.., indexed]`, the indices `[updates]`, and the source
    /// `[columns.., updates]`. Updates land in order, on [totals](Self::total_dtype) or else on the output,
    /// which then carries the state.
    Scatter { adds: bool },
}

impl IndexOp {
    /// What each element of the output is summed in, if not in itself.
    pub fn total_dtype(self, problem: &Problem) -> Option<DType> {
        let is_long = problem.axes.last().is_some_and(|updates| updates.extent > LONGEST_CHAIN);
        match (self == Self::Scatter { adds: true }).then_some(problem.dtype())? {
            DType::F16 | DType::BF16 | DType::F32 if is_long => Some(DType::F64),
            DType::F16 | DType::BF16 => Some(DType::F32),
            _ => None,
        }
    }

    /// Bytes for those totals, in a launch that has no carry to keep them in.
    pub fn workspace(self, problem: &Problem, extents: &[u64]) -> u64 {
        let size = self.total_dtype(problem).map_or(0, DType::size);
        product(extents.iter().rev().skip(1).copied().chain([size]))
    }

    /// Where a launch keeps those totals, their dtype, and their strides in elements.
    pub fn totals<'l>(
        self,
        problem: &Problem,
        launch: &'l Launch,
    ) -> Result<(&'l Window, DType, PerAxis<i64>)> {
        let kept = launch.carry.as_ref().or(launch.workspace.as_ref()).zip(self.total_dtype(problem));
        let (window, dtype) = kept.ok_or_else(|| error!(Internal, "the scatter has no totals"))?;
        if launch.carry.is_some() {
            return Ok((window, dtype, window.carried_dims(dtype.size()).map(|dim| dim.1).collect()));
        }
        let dense = Layout::contiguous(launch.piece.extents.split_last().map_or(&[], |extents| extents.1))?;
        Ok((window, dtype, dense.strides().into()))
    }

    /// The landing of a back end that keeps any totals in memory.
    pub fn landing(self, problem: &Problem, launch: &Launch) -> Landing {
        // With few updates, passes over all the positions would cost far more than the updates do.
        let is_sparse =
            matches!(&problem.axes[..], [.., indexed, updates] if updates.extent <= indexed.extent);
        match self.total_dtype(problem) {
            None => Landing::Out,
            Some(_) if is_sparse && launch.carry.is_none() => Landing::NamedTotals,
            Some(_) => Landing::Totals,
        }
    }

    /// The indexed axis.
    pub fn axis(self, problem: &Problem) -> usize {
        problem.axes.len().saturating_sub(if self == Self::Take { 1 } else { 2 })
    }

    /// The positions and the updates of a scatter's piece.
    pub fn counts(extents: &[u64]) -> [u64; 2] {
        extents.last_chunk().copied().unwrap_or_default()
    }

    /// The length of the indexed axis, and the first and the count of the positions that a launch holds.
    pub fn held(self, problem: &Problem, launch: &Launch) -> [u64; 3] {
        let axis = self.axis(problem);
        [problem.axes[axis].extent, launch.piece.start[axis], launch.piece.extents[axis]]
    }

    /// For a kernel that takes `vector` neighbours of a take's innermost axis together, and `most_updates`
    /// of a scatter in one launch.
    pub fn spec(self, problem: &Problem, vector: u64, most_updates: u64) -> KernelSpec {
        let mut tilings = PerAxis::from_elem(Tiling::tiles(1), problem.axes.len());
        if let [.., innermost, last] = &mut tilings[..] {
            (*innermost, *last) = match self {
                Self::Take => (Tiling::tiles(vector), Tiling::chunks(1)),
                Self::Scatter { .. } => (Tiling::tiles(1), Tiling::chunks(1).at_most(most_updates)),
            };
        }
        KernelSpec {
            points_per_work: problem.axes[self.axis(problem)].extent,
            carry_bytes: self.total_dtype(problem).map_or(0, DType::size),
            ..KernelSpec::new(if self == Self::Take { "take" } else { "scatter" }, tilings)
        }
    }
}

/// `out` has the axes of `x`, with those of `indices` in place of `axis`.
pub fn take(out: View<'_>, x: View<'_>, indices: View<'_>, axis: usize) -> Result<Problem> {
    let (shape, own) = (out.layout.shape(), x.layout.strides());
    let spread = |view: View<'_>, before: &[i64], chosen: &[i64], after: &[i64]| {
        let layout = &Layout::new(shape, &[before, chosen, after].concat(), view.layout.offset())?;
        Ok(direct(View { layout, ..view }))
    };
    let (before, after) = (&own[..axis], &own[axis.saturating_add(1)..]);
    let zeros = |count| PerAxis::from_elem(0, count);
    let operands = [
        direct(out),
        spread(indices, &zeros(before.len()), indices.layout.strides(), &zeros(after.len()))?,
        spread(x, before, &zeros(indices.layout.rank()), after)?,
    ];
    let mut problem = simplified(Family::Index(IndexOp::Take), out.layout, operands, None);
    let length = x.layout.shape()[axis];
    problem.operands[SOURCE].dims.push(Dim::direct(problem.axes.len(), (length, own[axis])));
    problem.axes.push(Axis::reduced(length));
    Ok(problem)
}

/// `updates` has the axes of `out`, with those of `indices` in place of `axis`.
pub fn scatter(out: View<'_>, indices: View<'_>, updates: View<'_>, axis: usize, adds: bool) -> Problem {
    let mut given: PerAxis<_> = updates.layout.dims().collect();
    let chosen = merge_dims(given.drain(axis..axis.saturating_add(indices.layout.rank())));
    let beside = |at: usize| given[if at < axis { at } else { at.saturating_sub(1) }].1;
    let others = out.layout.memory_order().into_iter().filter(|&at| at != axis);
    let columns =
        super::join_shared(others.map(|at| (out.layout.shape()[at], [out.layout.strides()[at], beside(at)])));
    let operand = |view, side: usize, last: Dim| {
        let dims = columns.iter().enumerate().map(|(axis, dim)| Dim::direct(axis, (dim.0, dim.1[side])));
        Operand::from_dims(view, dims.chain([last]))
    };
    let (length, reduced) = (out.layout.shape()[axis], columns.len().saturating_add(1));
    let target = operand(out, 0, Dim::direct(columns.len(), (length, out.layout.strides()[axis])));
    let operands = [
        target.clone(),
        Operand::from_dims(indices, [Dim::joined(reduced, indices.layout.dims())]),
        operand(updates, 1, Dim::joined(reduced, chosen)),
        target,
    ];
    let parallel = columns.iter().map(|dim| dim.0).chain([length]).map(Axis::parallel);
    let axes = parallel.chain([Axis::reduced(product(indices.layout.shape().iter().copied()))]).collect();
    Problem {
        family: Family::Index(IndexOp::Scatter { adds }),
        axes,
        operands: operands.into(),
        position: None,
    }
}
