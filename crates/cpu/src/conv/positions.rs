//! The input and the output, with the positions of a launch laid end to end.

use std::iter::from_fn;
use std::ops::Range;

use truespan_core::plan::Launch;
use truespan_core::problem::conv::{OUT_CHANNELS, SPACE, X};
use truespan_core::problem::{Halo, Problem};
use truespan_core::{Result, error};

use super::CHANNELS;
use super::depth::Depth;
use crate::gemm::blocked::{Factor, PartVisitor, Sink};
use crate::gemm::matrix::{Array, Matrix, unravel};
use crate::gemm::output::Target;
use crate::gemm::{CHUNK_WORDS, Routines};
use crate::simd::Address;

/// The innermost spatial dim.
const WIDTH: usize = SPACE[2];

/// What padding is read from: a group of channels, or the lines of one pack.
static ZEROS: [u64; CHUNK_WORDS] = [0; CHUNK_WORDS];

/// Positions that differ only in their innermost coordinate.
struct Run {
    /// Batch and space, within the piece.
    first: [usize; 4],
    count: usize,
    /// Where it starts, from the start of the range that was asked for.
    offset: usize,
}

fn runs(extents: &[u64], range: Range<usize>) -> impl Iterator<Item = Run> {
    let mut at = range.start;
    from_fn(move || {
        (at < range.end).then(|| {
            let (mut first, offset) = ([0; 4], at - range.start);
            unravel(at, extents, &mut first);
            let count = (extents[WIDTH] as usize - first[WIDTH]).min(range.end - at);
            at += count;
            Run { first, count, offset }
        })
    })
}

/// How one spatial axis of the piece reads the window.
struct Reach {
    halo: Halo,
    /// The piece's first position.
    origin: u64,
    /// The part of the input's dim that the window holds. Whatever else is read is padding.
    held: Range<i128>,
}

impl Reach {
    /// Which of `count` positions from `first` read the window at this tap, and where the first
    /// of those reads.
    fn inside(&self, first: usize, count: usize, tap: usize) -> (Range<usize>, usize) {
        let (start, step) =
            (i128::from(self.halo.unbounded(self.origin + first as u64, tap as u64)), self.halo.step);
        let before = |edge: i128| ((edge - start).max(0) as u64).div_ceil(step).min(count as u64) as usize;
        let inside = before(self.held.start)..before(self.held.end);
        let source = start + inside.start as i128 * i128::from(step) - self.held.start;
        (inside, source as usize)
    }
}

/// The unfolded input, as positions by depth.
pub struct Input<'a> {
    array: Array,
    extents: &'a [u64],
    reaches: [Reach; 3],
    depth: Depth,
}

impl<'a> Input<'a> {
    pub fn new(problem: &Problem, launch: &'a Launch, array: Array, depth: Depth) -> Result<Self> {
        let reach = |dim: usize| -> Result<Reach> {
            let halo = problem.operands[X].dims[dim].halo();
            let halo = *halo.ok_or_else(|| error!(Internal, "a convolution's input lacks a halo"))?;
            let held = launch.windows[X].dims()[dim];
            let held = held.start.into()..(held.start + held.extent).into();
            Ok(Reach { halo, origin: launch.piece.start[dim], held })
        };
        let reaches = [reach(SPACE[0])?, reach(SPACE[1])?, reach(WIDTH)?];
        Ok(Self { array, extents: &launch.piece.extents[..OUT_CHANNELS], reaches, depth })
    }

    /// The positions of a run that read the input at this tap, and their channels from the first.
    fn read_by(&self, run: &Run, tap: [usize; 3]) -> Option<(Range<usize>, Matrix)> {
        let inside = |axis: usize, count: usize| {
            Some(self.reaches[axis].inside(run.first[SPACE[axis]], count, tap[axis]))
                .filter(|read| !read.0.is_empty())
        };
        let (d, h, (positions, w)) = (inside(0, 1)?.1, inside(1, 1)?.1, inside(2, run.count)?);
        let mut matrix = self.array.matrix(&[run.first[0], d, h, w], [WIDTH, CHANNELS]);
        matrix.strides[0] = matrix.strides[0].wrapping_mul(self.reaches[2].halo.step as isize);
        Some((positions, matrix))
    }
}

impl Factor for Input<'_> {
    unsafe fn pack(&self, routines: &Routines, lines: Range<usize>, depth: Range<usize>, to: Matrix) {
        let strides = if to.strides[1] == routines.word as isize {
            [0, routines.element]
        } else {
            [routines.element, 0]
        };
        let zeros = Matrix::new(Address::of_constant(&ZEROS), strides);
        for run in runs(self.extents, lines) {
            for segment in self.depth.segments(depth.clone()) {
                let (inside, source) = self.read_by(&run, segment.tap).unwrap_or((0..0, zeros));
                let source = source.from(0, segment.channels.start);
                for (part, from) in
                    [(0..inside.start, zeros), (inside.clone(), source), (inside.end..run.count, zeros)]
                {
                    if !part.is_empty() {
                        let to = to.from(run.offset + part.start, segment.word);
                        // SAFETY: the caller's; the part lies in the window, or in the zeros.
                        unsafe { (routines.pack)(from, [part.len(), segment.channels.len()], to) }
                    }
                }
            }
        }
    }
}

/// The results, as positions by output channels, or the transpose of that if `swapped`.
pub struct Output<'a> {
    pub extents: &'a [u64],
    pub out: Array,
    pub bias: Option<Array>,
    pub carry: Option<Array>,
    pub swapped: bool,
}

impl Sink for Output<'_> {
    fn for_each_part(&self, rows: Range<usize>, columns: Range<usize>, visit: &mut PartVisitor<'_>) {
        let (positions, channels) = if self.swapped { (columns, rows) } else { (rows, columns) };
        let bias = self.bias.as_ref().map(Array::in_every_row);
        for run in runs(self.extents, positions) {
            let matrix = |array: &Array| array.matrix(&run.first, [WIDTH, CHANNELS]);
            let target = Target { out: matrix(&self.out), bias, carry: self.carry.as_ref().map(matrix) };
            let target = target.from(0, channels.start);
            if self.swapped {
                visit(&target.transposed(), [0, run.offset], [channels.len(), run.count]);
            } else {
                visit(&target, [run.offset, 0], [run.count, channels.len()]);
            }
        }
    }
}
