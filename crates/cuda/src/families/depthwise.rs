//! `depthwise.cu`.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::conv::{self, OUT, X};
use truespan_core::problem::stencil::{self, CHANNELS, HEIGHT, StencilOp, TAPS, WIDTH};
use truespan_core::{Bindings, DType, KernelSpec, Result};

use super::map::{VECTOR_BYTES, address};
use super::stencil::walking;
use super::{Recipe, Submit};
use crate::command::Command;
use crate::program::Program;

const THREADS: u64 = 128;
const MOST_LINES: u64 = 4;
const MOST_COLUMNS: u64 = 8;
const PAIR_BYTES: u64 = 4;
/// A thread's loops over its lines and columns are unrolled, and each line is held in registers.
const MOST_STEP: u64 = 2;
const MOST_REACH: u64 = 32;

/// How H or W is read.
#[derive(Clone, Copy)]
struct Side {
    taps: u64,
    step: u64,
    dilation: u64,
    /// The padding before it, as far as the taps reach.
    before: u64,
    /// The outputs that a thread takes along it.
    tile: u64,
}

impl Side {
    fn new(problem: &Problem, axis: usize, most_in_tile: u64) -> Option<Self> {
        let halo = problem.operands[X].dims[axis].halo()?;
        let (tap_axis, dilation) = halo.tap?;
        let taps = problem.axes[tap_axis].extent;
        let reach = taps.checked_sub(1)?.checked_mul(dilation)?;
        (halo.step <= MOST_STEP && reach <= MOST_REACH).then(|| Self {
            taps,
            step: halo.step,
            dilation: if taps > 1 { dilation } else { 1 },
            before: halo.before.min(reach),
            tile: problem.axes[axis].extent.min(most_in_tile).next_power_of_two(),
        })
    }
}

pub(super) struct Depthwise<'a> {
    problem: &'a Problem,
    lines: Side,
    columns: Side,
    spec: KernelSpec,
}

impl<'a> Depthwise<'a> {
    /// `stencil.cu` rounds otherwise, so the choice reads only the dtype and the window.
    pub fn for_problem(problem: &'a Problem, op: StencilOp) -> Option<Self> {
        let (dtype, taps) = (problem.dtype(), TAPS.map(|axis| problem.axes[axis].extent));
        if op != StencilOp::Weighted
            || dtype == DType::F64
            || taps.iter().product::<u64>() > stencil::TAPS_IN_A_RUN
        {
            return None;
        }
        let along_channels = stencil::inner_axis(problem) == CHANNELS;
        let most_columns = match (along_channels, Self::may_pair(problem)) {
            (true, true) => MOST_COLUMNS / 2,
            (true, false) => MOST_COLUMNS,
            (false, _) => VECTOR_BYTES / dtype.size(),
        };
        let (lines, columns) =
            (Side::new(problem, HEIGHT, MOST_LINES)?, Side::new(problem, WIDTH, most_columns)?);
        let tilings = stencil::tilings_of(problem, [1, 1, lines.tile, columns.tile, 1]);
        let spec = KernelSpec { tiles_per_group: THREADS, ..KernelSpec::new(op.name(), tilings) };
        Some(Self { problem, lines, columns, spec })
    }

    /// The kernel's `PACKED`, for an input at the address `x`.
    fn is_packed(&self, launch: &Launch, x: u64) -> Result<bool> {
        let (Side { step, before, tile, .. }, size) = (self.columns, self.problem.dtype().size());
        let read = conv::reads(self.problem, launch)?[2];
        let Ok(first) = u64::try_from(read.shift.saturating_add_unsigned(before)) else {
            return Ok(false);
        };
        let end = first + launch.piece.extents[WIDTH].next_multiple_of(tile) * step;
        let [planes, lines, columns] = stencil::spatial_strides(launch, X);
        let starts = stencil::tracks(self.problem, launch)[X].into_iter().chain([planes, lines]);
        let mut steps = starts.map(i64::unsigned_abs).chain([tile * step]);
        Ok(columns == 1
            && end <= read.length
            && (x + first * size).is_multiple_of(VECTOR_BYTES)
            && steps.all(|elements| elements.is_multiple_of(VECTOR_BYTES / size)))
    }

    fn may_pair(problem: &Problem) -> bool {
        stencil::inner_axis(problem) == CHANNELS
            && problem.dtype().size() * 2 == PAIR_BYTES
            && problem.axes[CHANNELS].extent.is_multiple_of(2)
    }

    /// Whether the kernel's `CHANNELS` may be 2, for an output and an input at these addresses.
    fn lies_in_pairs(&self, launch: &Launch, addresses: [u64; 2]) -> bool {
        let tracks = stencil::tracks(self.problem, launch);
        let ([out @ .., out_step], [x @ .., x_step]) = (tracks[OUT], tracks[X]);
        let mut strides = out.into_iter().chain(x).chain(stencil::spatial_strides(launch, X));
        Self::may_pair(self.problem)
            && launch.piece.extents[CHANNELS].is_multiple_of(2)
            && [out_step, x_step] == [1; 2]
            && addresses.iter().all(|address| address.is_multiple_of(PAIR_BYTES))
            && strides.all(|stride| stride % 2 == 0)
    }
}

impl Recipe for Depthwise<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let Self { problem, lines, columns, .. } = self;
        let (out, x) =
            (address(launch.windows.get(OUT), bindings)?, address(launch.windows.get(X), bindings)?);
        let is_packed = self.is_packed(launch, x)?;
        let channels = if self.lies_in_pairs(launch, [out, x]) { 2 } else { 1 };
        let program = Program::new("depthwise.cu")
            .with("T", problem.dtype())
            .with("Number", DType::F32)
            .with("LINES", lines.tile)
            .with("COLUMNS", columns.tile)
            .with("CHANNELS", channels)
            .with("TAPS_H", lines.taps)
            .with("TAPS_W", columns.taps)
            .with("STEP_H", lines.step)
            .with("STEP_W", columns.step)
            .with("DILATION_H", lines.dilation)
            .with("DILATION_W", columns.dilation)
            .with("BEFORE", if is_packed { columns.before } else { 0 })
            .with("PACKED", is_packed);
        let (program, params) =
            walking(program, problem, launch, bindings, [1, 1, lines.tile, columns.tile, 1], channels)?;
        submit(Command::new(program, launch.groups.div_ceil(channels), THREADS, params))
    }
}
