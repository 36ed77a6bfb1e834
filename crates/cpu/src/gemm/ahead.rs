//! Fetches what will be needed next into the cache, a few lines at a time between multiplications.

use std::ops::Range;

use super::matrix::Matrix;
use crate::simd::{Address, CACHE_LINE};

/// A run of more bytes than this is fetched ahead within itself.
const LONG_RUN: usize = 8 << 10;

/// Bytes that are fetched ahead in all long runs together, and at least in each.
const IN_RUNS: usize = 3 << 10;
const LEAST_IN_RUN: usize = 256;

/// Bytes of short runs that are fetched ahead.
const IN_GROUPS: usize = 8 << 10;

/// For a loop that reads `group` runs of `bytes` side by side, `stride` apart: the distance from
/// each read to what should be fetched then. That is further on in a long run, and otherwise in a
/// later group.
#[inline(always)]
pub fn distance(group: usize, bytes: usize, stride: isize) -> isize {
    if bytes > LONG_RUN {
        (IN_RUNS / group).max(LEAST_IN_RUN) as isize
    } else {
        stride.wrapping_mul((group * IN_GROUPS.div_ceil(group * bytes)) as isize)
    }
}

/// As [`distance`], for a loop that spends as long on arithmetic as on reading. In long runs it is from the
/// `chunk` at hand to the next that the loop will take.
#[inline(always)]
pub fn distance_to_chunk(group: usize, bytes: usize, stride: isize, chunk: Range<usize>) -> isize {
    match chunk {
        _ if bytes <= LONG_RUN => distance(group, bytes, stride),
        Range { start, end } if end < bytes => (end - start) as isize,
        Range { start, .. } => stride.wrapping_mul(group as isize).wrapping_sub_unsigned(start),
    }
}

/// Equally spaced runs of cache lines. They are only prefetched, so they need not exist.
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
        let is_aligned = (matrix.first.pointer::<u8>().addr() | stride as usize).is_multiple_of(CACHE_LINE);
        let lines = bytes.div_ceil(CACHE_LINE) + usize::from(bytes > 0 && !is_aligned);
        Self { first: matrix.first, stride, count, lines }
    }

    /// The `index`th of `parts` equal parts.
    pub fn part(self, index: usize, parts: usize) -> Self {
        let share =
            |whole: usize| (whole * index / parts, whole * (index + 1) / parts - whole * index / parts);
        if self.count == 1 {
            let (before, lines) = share(self.lines);
            Self { first: self.first.plus(before * CACHE_LINE), lines, ..self }
        } else {
            let (before, count) = share(self.count);
            Self { first: self.first.step(before, self.stride), count, ..self }
        }
    }

    fn len(self) -> usize {
        self.count * self.lines
    }
}

/// Shares several runs out evenly among a number of steps.
pub struct Fetcher<'a> {
    waiting: &'a [Runs],
    cursor: Cursor,
}

impl<'a> Fetcher<'a> {
    /// `idle` steps may go to waste after each of the runs.
    pub fn new(waiting: &'a [Runs], steps: usize, idle: usize) -> Self {
        let lines: usize = waiting.iter().map(|runs| runs.len()).sum();
        let wasted = idle * waiting.iter().filter(|runs| runs.len() > 0).count().saturating_sub(1);
        let per_step = lines.div_ceil(steps.saturating_sub(wasted).max(1));
        Self { waiting, cursor: Cursor { runs: Runs::NONE, line: 0, per_step } }
    }

    /// The first of the runs that is not finished.
    #[inline(always)]
    pub fn cursor(&mut self) -> &mut Cursor {
        while self.cursor.runs.len() == 0
            && let Some((&runs, rest)) = self.waiting.split_first()
        {
            (self.cursor.runs, self.waiting) = (runs, rest);
        }
        &mut self.cursor
    }
}

/// What remains of some runs.
#[derive(Clone, Copy)]
pub struct Cursor {
    runs: Runs,
    /// Lines of the first run that were fetched.
    line: usize,
    per_step: usize,
}

impl Cursor {
    #[inline(always)]
    pub fn step(&mut self) {
        for _ in 0..self.per_step {
            if self.runs.count == 0 {
                return;
            }
            self.runs.first.plus(self.line * CACHE_LINE).prefetch();
            self.line += 1;
            if self.line >= self.runs.lines {
                self.runs.first = self.runs.first.step(1, self.runs.stride);
                (self.runs.count, self.line) = (self.runs.count - 1, 0);
            }
        }
    }
}
