//! Boxes of logical coordinates.

use std::ops::Range;

use crate::PerAxis;
use crate::problem::{Dim, Problem};

/// A box in a problem's axes. It is never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub start: PerAxis<u64>,
    pub extents: PerAxis<u64>,
}

impl Piece {
    pub fn whole(problem: &Problem) -> Self {
        Self { start: PerAxis::from_elem(0, problem.axes.len()), extents: problem.extents() }
    }

    pub fn range(&self, axis: usize) -> Range<u64> {
        self.start[axis]..self.start[axis].saturating_add(self.extents[axis])
    }

    /// The first `head` positions along `axis`, and the rest.
    pub fn split(&self, axis: usize, head: u64) -> (Self, Self) {
        let (mut first, mut second) = (self.clone(), self.clone());
        first.extents[axis] = head;
        second.start[axis] = self.start[axis].saturating_add(head);
        second.extents[axis] = self.extents[axis].saturating_sub(head);
        (first, second)
    }

    /// The positions of an operand's dim that this piece reads or writes. For a dim with a halo
    /// that may be none.
    pub fn touches(&self, dim: &Dim) -> Range<u64> {
        let along = self.range(dim.axis);
        let Some(halo) = dim.halo() else { return along };
        let taps = halo.tap.map_or(0..1, |(axis, _)| self.range(axis));
        let high = halo.unbounded(along.end.saturating_sub(1), taps.end.saturating_sub(1));
        halo.hull(halo.unbounded(along.start, taps.start), high, dim.extent)
    }
}
