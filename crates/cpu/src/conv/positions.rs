//! The input and the output, with the positions of a launch laid end to end.

use std::iter::from_fn;
use std::ops::Range;

use truespan_core::Result;
use truespan_core::plan::Launch;
use truespan_core::problem::conv::{self, OUT_CHANNELS, Read, SPACE};
use truespan_core::problem::{Halo, PadMode, Problem};

use super::CHANNELS;
use super::depth::{Depth, Segment};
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

impl Run {
    fn part(&self, part: Range<usize>) -> Self {
        let mut first = self.first;
        first[WIDTH] += part.start;
        Self { first, count: part.len(), offset: self.offset + part.start }
    }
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

/// How one spatial axis of the piece reads the window. Whatever lies outside that is padding.
struct Reach {
    /// What the piece's first position reads at the first tap, from the start of the window.
    origin: i128,
    step: u64,
    dilation: u64,
    extent: u64,
    mode: PadMode,
}

impl Reach {
    /// Which of `count` positions from `first` read the window at this tap, and where the first
    /// of those reads.
    #[inline]
    fn inside(&self, first: usize, count: usize, tap: usize) -> (Range<usize>, usize) {
        let times = |count: usize, step: u64| count as i128 * i128::from(step);
        let start = self.origin + times(first, self.step) + times(tap, self.dilation);
        let before = |edge: u64| match i128::from(edge) - start {
            ..=0 => 0,
            distance if distance > times(count - 1, self.step) => count,
            distance => (distance as u64).div_ceil(self.step) as usize,
        };
        let inside = before(0)..before(self.extent);
        let source = start + times(inside.start, self.step);
        (inside, source as usize)
    }

    /// The element of the window that one position reads at this tap; none for a zero.
    #[inline]
    fn source(&self, position: usize, tap: usize) -> Option<usize> {
        match self.inside(position, 1, tap) {
            (inside, source) if !inside.is_empty() => Some(source),
            _ if self.mode == PadMode::Constant => None,
            _ => {
                let unbounded =
                    self.origin + i128::from(position as u64 * self.step + tap as u64 * self.dilation);
                Halo::padding(0, self.mode)
                    .source(unbounded as i64, self.extent)
                    .map(|source| source as usize)
            }
        }
    }
}

/// The unfolded input, as positions by depth.
pub struct Input<'a> {
    array: Array,
    extents: &'a [u64],
    reaches: [Reach; 3],
    depth: Depth,
    /// The depth in longer segments, where the channels of neighbouring taps adjoin in memory.
    joined: Option<Depth>,
}

impl<'a> Input<'a> {
    pub fn new(problem: &Problem, launch: &'a Launch, array: Array, depth: Depth) -> Result<Self> {
        let reaches = conv::reads(problem, launch)?.map(|Read { step, dilation, shift, length, .. }| Reach {
            origin: shift.into(),
            step: step.max(1),
            dilation,
            extent: length,
            mode: conv::mode(problem),
        });
        let size = problem.dtype().size() as isize;
        let tap_stride = array.strides[WIDTH].wrapping_mul(reaches[2].dilation as isize);
        let adjoin = array.strides[CHANNELS] == size && tap_stride == size * depth.channels() as isize;
        let joined = depth.with_taps_joined().filter(|joined| adjoin && joined.channels() <= ZEROS.len());
        Ok(Self { array, extents: &launch.piece.extents[..OUT_CHANNELS], reaches, depth, joined })
    }

    /// The line of the input that a run reads at this tap, as positions by channels.
    fn line_of(&self, run: &Run, tap: [usize; 3]) -> Option<Matrix> {
        let source = |axis: usize| self.reaches[axis].source(run.first[SPACE[axis]], tap[axis]);
        Some(self.array.matrix(&[run.first[0], source(0)?, source(1)?], [WIDTH, CHANNELS]))
    }

    /// The positions of a run that read no padding along the innermost axis.
    fn interior(&self, run: &Run) -> Range<usize> {
        let inside = |tap: usize| self.reaches[2].inside(run.first[WIDTH], run.count, tap).0;
        let (start, end) = (inside(0).start, inside(self.depth.innermost_taps() - 1).end);
        start..end.max(start)
    }

    unsafe fn pack_run(
        &self,
        routines: &Routines,
        run: &Run,
        segments: impl Iterator<Item = Segment>,
        to: Matrix,
    ) {
        let size = routines.element;
        let strides = if to.strides[1] == routines.word as isize { [0, size] } else { [size, 0] };
        let zeros = Matrix::new(Address::of_constant(&ZEROS), strides);
        let (width, first) = (&self.reaches[2], run.first[WIDTH]);
        for Segment { tap, channels, word } in segments {
            let pack = |part: Range<usize>, from: Matrix| {
                if !part.is_empty() {
                    // SAFETY: the caller's; the part lies in the window, or in the zeros.
                    unsafe {
                        (routines.pack)(
                            from,
                            [part.len(), channels.len()],
                            to.from(run.offset + part.start, word),
                        )
                    }
                }
            };
            let Some(line) = self.line_of(run, tap).map(|line| line.from(0, channels.start)) else {
                pack(0..run.count, zeros);
                continue;
            };
            let (inside, source) = width.inside(first, run.count, tap[2]);
            for edge in [0..inside.start, inside.end..run.count] {
                if width.mode == PadMode::Constant {
                    pack(edge, zeros);
                } else {
                    edge.for_each(|at| {
                        pack(
                            at..at + 1,
                            width.source(first + at, tap[2]).map_or(zeros, |at| line.from(at, 0)),
                        )
                    });
                }
            }
            let strides = [line.strides[0].wrapping_mul(width.step as isize), line.strides[1]];
            pack(inside, Matrix { strides, ..line.from(source, 0) });
        }
    }
}

impl Factor for Input<'_> {
    unsafe fn pack(&self, routines: &Routines, lines: Range<usize>, depth: Range<usize>, to: Matrix) {
        for run in runs(self.extents, lines) {
            let (inner, joined) =
                self.joined.map_or((0..0, self.depth), |joined| (self.interior(&run), joined));
            let parts =
                [(0..inner.start, self.depth), (inner.clone(), joined), (inner.end..run.count, self.depth)];
            for (part, layout) in parts.into_iter().filter(|(part, _)| !part.is_empty()) {
                // SAFETY: the caller's; only positions that read every tap have them joined.
                unsafe { self.pack_run(routines, &run.part(part), layout.segments(depth.clone()), to) }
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
