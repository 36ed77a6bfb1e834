//! Nested loops that step through several operands together.

use std::cmp::Reverse;
use std::ops::Range;

use truespan_core::plan::{Piece, Window};
use truespan_core::problem::Position;
use truespan_core::{Bindings, PerAxis, Result};

/// One operand's way through a box: where it starts, and its step along each axis.
///
/// These are addresses and bytes, or else row-major positions, which step in just the same way.
pub(crate) struct Track {
    pub first: usize,
    pub steps: PerAxis<isize>,
}

impl Track {
    pub fn of_window(window: &Window, bindings: &Bindings<'_>) -> Result<Self> {
        let size = window.dtype().size() as isize;
        let steps =
            window.dims().iter().map(|dim| if dim.extent > 1 { dim.stride as isize * size } else { 0 });
        Ok(Self { first: bindings.address(window)? as usize, steps: steps.collect() })
    }

    pub fn of_position(position: &Position, piece: &Piece) -> Self {
        let steps = position.weights.iter().map(|&weight| weight as isize).collect();
        Self { first: position.at(&piece.start) as usize, steps }
    }

    /// The one element at `address`, everywhere.
    pub fn constant(address: usize, rank: usize) -> Self {
        Self { first: address, steps: PerAxis::from_elem(0, rank) }
    }
}

/// One loop, with the step of each operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Loop<const N: usize> {
    pub extent: usize,
    pub steps: [isize; N],
}

impl<const N: usize> Loop<N> {
    pub const ONCE: Self = Self { extent: 1, steps: [0; N] };

    /// Where the operands stand after `turns` turns.
    #[inline(always)]
    pub fn advance(&self, from: [usize; N], turns: usize) -> [usize; N] {
        std::array::from_fn(|at| from[at].wrapping_add(turns.wrapping_mul(self.steps[at] as usize)))
    }
}

/// Loops, outermost first, none of them empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Nest<const N: usize> {
    pub firsts: [usize; N],
    pub loops: PerAxis<Loop<N>>,
}

impl Nest<1> {
    /// One operand's loops, each an extent and a step.
    pub fn of(first: usize, loops: impl IntoIterator<Item = (usize, isize)>) -> Self {
        Self {
            firsts: [first],
            loops: loops.into_iter().map(|(extent, step)| Loop { extent, steps: [step] }).collect(),
        }
    }
}

impl<const N: usize> Nest<N> {
    pub fn new(extents: &[u64], tracks: [Track; N]) -> Self {
        let along = |(axis, &extent): (usize, &u64)| Loop {
            extent: extent as usize,
            steps: tracks.each_ref().map(|track| track.steps[axis]),
        };
        Self {
            loops: extents.iter().enumerate().map(along).collect(),
            firsts: tracks.map(|track| track.first),
        }
    }

    pub fn points(&self) -> usize {
        self.loops.iter().map(|level| level.extent).product()
    }

    pub fn inner(&self) -> Loop<N> {
        self.loops.last().copied().unwrap_or(Loop::ONCE)
    }

    /// The same loops over some of the operands.
    pub fn only<const M: usize>(&self, operands: [usize; M]) -> Nest<M> {
        let pick = |level: &Loop<N>| Loop { extent: level.extent, steps: operands.map(|at| level.steps[at]) };
        Nest { firsts: operands.map(|at| self.firsts[at]), loops: self.loops.iter().map(pick).collect() }
    }

    /// A box of this nest, given by a range of each loop.
    pub fn part(&self, ranges: &[Range<usize>]) -> Self {
        let mut part = Self { firsts: self.firsts, loops: PerAxis::from_slice(&self.loops) };
        for (level, range) in part.loops.iter_mut().zip(ranges) {
            part.firsts = level.advance(part.firsts, range.start);
            level.extent = range.len();
        }
        part
    }

    /// The same points in the same order, in as few loops as possible.
    pub fn joined(mut self) -> Self {
        self.loops.retain(|level| level.extent > 1);
        self.loops.dedup_by(|inner, outer| {
            let joins = outer.steps == inner.steps.map(|step| step.wrapping_mul(inner.extent as isize));
            if joins {
                *outer = Loop { extent: outer.extent * inner.extent, steps: inner.steps };
            }
            joins
        });
        self
    }

    /// The same points, joined, in the order that takes `operand` forwards.
    pub fn in_order_of(mut self, operand: usize) -> Self {
        for level in self.loops.iter_mut().filter(|level| level.steps[operand] < 0) {
            self.firsts = level.advance(self.firsts, level.extent - 1);
            level.steps = level.steps.map(isize::wrapping_neg);
        }
        self.loops.sort_unstable_by_key(|level| Reverse(level.steps[operand]));
        self.joined()
    }

    /// Puts elements of `size` bytes, packed in loop order at `address`, in `operand`'s place.
    pub fn packed(mut self, operand: usize, address: usize, size: usize) -> Self {
        let mut step = size;
        for level in self.loops.iter_mut().rev() {
            level.steps[operand] = step as isize;
            step *= level.extent;
        }
        self.firsts[operand] = address;
        self
    }

    /// Whether `operand` is one run of elements of `size` bytes, in loop order.
    pub fn is_packed(&self, operand: usize, size: usize) -> bool {
        let mut loops = self.loops.iter().rev().filter(|level| level.extent > 1);
        let follow = |step: usize, level: &Loop<N>| {
            (level.steps[operand] == step as isize).then(|| step * level.extent)
        };
        loops.try_fold(size, follow).is_some()
    }

    /// Calls `visit` at each point, in loop order.
    pub fn for_each_point(&self, mut visit: impl FnMut([usize; N])) {
        self.find_point(|at| {
            visit(at);
            false
        });
    }

    /// Calls `visit` at the start of each run of the inner loop.
    pub fn for_each_row(&self, visit: impl FnMut([usize; N])) {
        let outer = &self.loops[..self.loops.len().saturating_sub(1)];
        Self { firsts: self.firsts, loops: PerAxis::from_slice(outer) }.for_each_point(visit);
    }

    /// The first point, in loop order, that `is_wanted`.
    pub fn find_point(&self, mut is_wanted: impl FnMut([usize; N]) -> bool) -> Option<[usize; N]> {
        let (inner, outer) = self.loops.split_last().unwrap_or((&Loop::ONCE, &[]));
        let mut turns = PerAxis::from_elem(0, outer.len());
        let mut row = self.firsts;
        loop {
            if let Some(found) =
                (0..inner.extent).map(|turn| inner.advance(row, turn)).find(|&at| is_wanted(at))
            {
                return Some(found);
            }
            outer.iter().zip(&mut turns).rev().find_map(|(level, turn)| {
                let next = if *turn + 1 < level.extent { *turn + 1 } else { 0 };
                row = level.advance(row, next.wrapping_sub(*turn));
                *turn = next;
                (next > 0).then_some(())
            })?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn points(nest: &Nest<2>) -> Vec<[usize; 2]> {
        let mut points = Vec::new();
        nest.for_each_point(|at| points.push(at));
        points
    }

    #[test]
    fn reordering_keeps_the_points_and_joins_loops() {
        let loops = [(3, [-1, 1 << 32]), (1, [7, 7]), (2, [12, 5]), (4, [3, -3 << 32])];
        let loops = loops.iter().map(|&(extent, steps)| Loop { extent, steps }).collect();
        let nest = Nest { firsts: [2, 1 << 40], loops };
        let mut expected = points(&nest);
        expected.sort_unstable();
        let ordered = nest.in_order_of(0);
        assert_eq!((expected.len(), ordered.loops.len()), (24, 2));
        assert_eq!(points(&ordered), expected);
        assert!(ordered.is_packed(0, 1) && !ordered.is_packed(1, 1));
    }
}
