//! The stencil family: pooling, upsampling and depthwise conv, in runs along the output's inner axis.

mod folded;
mod nearest;

use std::ops::Range;

use truespan_core::formula::Domain;
use truespan_core::plan::Launch;
use truespan_core::problem::conv::{self, BIAS, OUT, Read, SPACE, W, X};
use truespan_core::problem::stencil::{self, StencilOp, TAPS, WIDTH};
use truespan_core::problem::{Halo, PadMode, Problem};
use truespan_core::{Bindings, Context, DType, Kernel, KernelSpec, Result};

use self::folded::Folded;
use self::nearest::Nearest;
use crate::Cpu;
use crate::autovec::{Compiled, compiled};
use crate::element::{Bf16, Bool, F16};
use crate::gemm::blocks;
use crate::map::cast::Converter;
use crate::number::{Double, Single, Whole};
use crate::walk::{Nest, Tiles, Track};

/// The most positions in a run.
const RUN: usize = 512;
/// The most weights that a strip along the channels copies side by side.
const GATHERED_WEIGHTS: usize = 4096;
const LEAST_RUN: usize = 64;
const TILE_POINTS: usize = 16 << 10;
/// What the planner counts as one group.
const GROUP_POINTS: u64 = 1024;

struct Stencil<'a> {
    cpu: &'a Cpu,
    problem: &'a Problem,
    spec: KernelSpec,
    op: StencilOp,
    writer: Converter,
    /// Takes the address of a [`Strip`].
    routine: Compiled<usize>,
}

pub(crate) fn select<'a>(cpu: &'a Cpu, problem: &'a Problem, op: StencilOp) -> Result<Box<dyn Kernel + 'a>> {
    let (isa, dtype) = (cpu.isa(), problem.dtype());
    let routine = match (op, dtype, dtype.size()) {
        (StencilOp::Nearest, _, 1) => compiled::<Nearest<u8>, _, _>(isa),
        (StencilOp::Nearest, _, 2) => compiled::<Nearest<u16>, _, _>(isa),
        (StencilOp::Nearest, _, 4) => compiled::<Nearest<u32>, _, _>(isa),
        (StencilOp::Nearest, ..) => compiled::<Nearest<u64>, _, _>(isa),
        (_, DType::Bool, _) => compiled::<Folded<Bool, Whole>, _, _>(isa),
        (_, DType::U8, _) => compiled::<Folded<u8, Whole>, _, _>(isa),
        (_, DType::I8, _) => compiled::<Folded<i8, Whole>, _, _>(isa),
        (_, DType::I32, _) => compiled::<Folded<i32, Whole>, _, _>(isa),
        (_, DType::F16, _) => compiled::<Folded<F16, Single>, _, _>(isa),
        (_, DType::BF16, _) => compiled::<Folded<Bf16, Single>, _, _>(isa),
        (_, DType::F32, _) => compiled::<Folded<f32, Single>, _, _>(isa),
        (_, DType::F64, _) => compiled::<Folded<f64, Double>, _, _>(isa),
        _ => compiled::<Folded<i64, Whole>, _, _>(isa),
    };
    let writer = Converter::new(
        isa,
        dtype,
        if op == StencilOp::Nearest { dtype } else { Domain::of([dtype]).dtype() },
    )?;
    let spec = KernelSpec::new(format!("cpu {}", op.name()), stencil::tilings(problem, 1));
    Ok(Box::new(Stencil {
        cpu,
        problem,
        spec: KernelSpec { tiles_per_group: GROUP_POINTS, ..spec },
        op,
        writer,
        routine,
    }))
}

/// One spatial axis of a launch.
#[derive(Clone, Copy)]
struct Reach {
    read: Read,
    mode: PadMode,
    taps: usize,
    /// In bytes of `x`.
    stride: isize,
}

impl Reach {
    /// The position in the window that an output position reads at a tap, before any padding, and the
    /// remainder of its division.
    #[inline(always)]
    fn unbounded(&self, position: usize, tap: usize) -> (i64, u64) {
        let Read { step, dilation, phase, divisor, shift, .. } = self.read;
        let dividend = position as u64 * step + tap as u64 * dilation + phase;
        let (quotient, rest) =
            if divisor == 1 { (dividend, 0) } else { (dividend / divisor, dividend % divisor) };
        (shift.wrapping_add_unsigned(quotient), rest)
    }

    /// The offset in bytes of what it reads; none for a constant.
    #[inline(always)]
    fn source(&self, position: usize, tap: usize) -> Option<isize> {
        let (unbounded, length) = (self.unbounded(position, tap).0, self.read.length);
        let inside = u64::try_from(unbounded).ok().filter(|&inside| inside < length);
        Some(
            (inside.or_else(|| Halo::padding(0, self.mode).source(unbounded, length))? as isize)
                .wrapping_mul(self.stride),
        )
    }
}

/// Runs of the output that cover the same positions of the inner axis.
struct Strip<'s> {
    stencil: &'s Stencil<'s>,
    /// The output, `x`, the weights and the bias.
    tracks: &'s [Track; 4],
    reaches: [Reach; 3],
    inner: usize,
    /// By axis. The inner one has at most [`RUN`] positions.
    ranges: [Range<usize>; 5],
}

impl Strip<'_> {
    fn count(&self) -> usize {
        self.ranges[self.inner].len()
    }

    /// The coordinates of each run's first position.
    #[inline(always)]
    fn starts(&self) -> impl Iterator<Item = [usize; 5]> {
        let outer = (0..5).rev().filter(|&axis| axis != self.inner);
        std::iter::successors(Some(self.ranges.each_ref().map(|range| range.start)), move |&(mut at)| {
            outer.clone().find(|&axis| {
                at[axis] =
                    if at[axis] + 1 < self.ranges[axis].end { at[axis] + 1 } else { self.ranges[axis].start };
                at[axis] > self.ranges[axis].start
            })?;
            Some(at)
        })
    }

    /// The address of an operand's element at some of its leading coordinates.
    #[inline(always)]
    fn address(&self, operand: usize, at: &[usize]) -> usize {
        let Track { first, steps } = &self.tracks[operand];
        at.iter()
            .zip(steps)
            .fold(*first, |sum, (&at, &step)| sum.wrapping_add(at.wrapping_mul(step as usize)))
    }

    fn run_at(&self, at: [usize; 5]) -> Nest<1> {
        Nest::of(self.address(OUT, &at), [(self.count(), self.tracks[OUT].steps[self.inner])])
    }
}

impl Kernel for Stencil<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        let track = |operand: usize| {
            launch
                .windows
                .get(operand)
                .map_or(Ok(Track::constant(0, 4)), |window| Track::of_window(window, bindings))
        };
        let tracks = &[track(OUT)?, track(X)?, track(W)?, track(BIAS)?];
        let (extents, reads, inner) =
            (&launch.piece.extents, conv::reads(self.problem, launch)?, stencil::inner_axis(self.problem));
        let reaches = [0, 1, 2].map(|axis| Reach {
            read: reads[axis],
            mode: conv::mode(self.problem),
            taps: extents[TAPS[axis]] as usize,
            stride: tracks[X].steps[SPACE[axis]],
        });
        let order = stencil::order(self.problem);
        let out = Nest::of(0, order.map(|axis| (extents[axis] as usize, tracks[OUT].steps[axis])));
        let taps: usize = reaches.iter().map(|reach| reach.taps).product();
        let tiles = Tiles::new(&out, (TILE_POINTS / taps.div_ceil(32)).max(1)).costing(4 * taps);
        let run =
            match self.op == StencilOp::Weighted && inner != WIDTH && taps * LEAST_RUN <= GATHERED_WEIGHTS {
                true => (GATHERED_WEIGHTS / (taps * LEAST_RUN) * LEAST_RUN).min(RUN),
                false => RUN,
            };
        tiles.for_each(self.cpu, context, &|tile| {
            let mut ranges = [const { 0..0 }; 5];
            order.iter().zip(tile).for_each(|(&axis, range)| ranges[axis] = range.clone());
            for block in blocks(ranges[inner].clone(), run) {
                ranges[inner] = block;
                let strip = Strip { stencil: self, tracks, reaches, inner, ranges: ranges.clone() };
                // SAFETY: the tiles are disjoint parts of windows that the checker has passed.
                unsafe { (self.routine)(&raw const strip as usize) }
            }
        })
    }
}
