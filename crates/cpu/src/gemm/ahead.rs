//! Fetches what will be needed next into the cache, a little before each tile.

use super::matrix::Matrix;
use crate::simd::{Address, CACHE_LINE};

/// Equally spaced runs of bytes. They are only prefetched, so they need not exist.
#[derive(Clone, Copy)]
pub struct Runs {
    first: Address,
    stride: isize,
    count: usize,
    lines: usize,
}

impl Runs {
    pub const NONE: Self = Self { first: Address::NULL, stride: 0, count: 0, lines: 0 };

    /// A box of elements of `size` bytes; nothing unless its rows or its columns are runs.
    pub fn of(matrix: Matrix, extents: [usize; 2], size: usize) -> Self {
        let Some(inner) = [1, 0].into_iter().find(|&dim| matrix.strides[dim] == size as isize) else {
            return Self::NONE;
        };
        let (stride, count, bytes) = (matrix.strides[1 - inner], extents[1 - inner], extents[inner] * size);
        let (count, bytes) = if stride == bytes as isize { (1, count * bytes) } else { (count, bytes) };
        // A run that starts inside a line may end in one more.
        Self {
            first: matrix.first,
            stride,
            count,
            lines: bytes.div_ceil(CACHE_LINE) + usize::from(bytes > 0),
        }
    }
}

/// Walks some runs in equal steps.
pub struct Fetcher {
    runs: Runs,
    line: usize,
    per_step: usize,
}

impl Fetcher {
    pub fn new(runs: Runs, steps: impl FnOnce() -> usize) -> Self {
        let lines = runs.count * runs.lines;
        Self { runs, line: 0, per_step: if lines == 0 { 0 } else { lines.div_ceil(steps()) } }
    }

    #[inline(always)]
    pub fn step(&mut self) {
        let mut due = self.per_step;
        while due > 0 && self.runs.count > 0 {
            let lines = due.min(self.runs.lines - self.line);
            self.runs.first.plus(self.line * CACHE_LINE).prefetch_run(lines * CACHE_LINE);
            (due, self.line) = (due - lines, self.line + lines);
            if self.line == self.runs.lines {
                self.runs.first = self.runs.first.step(1, self.runs.stride);
                (self.runs.count, self.line) = (self.runs.count - 1, 0);
            }
        }
    }
}
