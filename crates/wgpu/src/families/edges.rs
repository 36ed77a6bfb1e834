//! `edges.wgsl`.

use truespan_core::plan::{Launch, Window};
use truespan_core::problem::conv::{self, Read, SPACE, X};
use truespan_core::problem::{Dim, PadMode, Problem};
use truespan_core::{Result, ensure, error};

use crate::dispatch::Params;
use crate::shader::Value;

/// The option `EDGE`.
pub(super) fn edge(problem: &Problem) -> Result<Value> {
    let halo = problem.operands.iter().flat_map(|operand| &operand.dims).find_map(Dim::halo);
    Ok(Value::Name(match halo.map(|halo| halo.mode) {
        None => "NO_EDGE",
        Some(PadMode::Constant) => "CONSTANT_EDGE",
        Some(PadMode::Edge) => "NEAREST_EDGE",
        Some(PadMode::Reflect) => "REFLECTED_EDGE",
        Some(PadMode::Symmetric) => "SYMMETRIC_EDGE",
        Some(PadMode::Wrap) => "WRAPPED_EDGE",
        Some(mode) => return Err(error!(Device, "there is no shader for {mode:?} padding")),
    }))
}

/// The shift and the length of a padded dim's window, as 31 bits can stand for them.
pub(super) fn narrowed(mode: PadMode, shift: i64, length: u64, stride: i64) -> (i64, u64) {
    const FAR: i64 = 1 << 30;
    match mode {
        PadMode::Constant => (shift.clamp(-FAR, FAR), length),
        _ if stride == 0 => (0, 1),
        PadMode::Edge => (shift.clamp(-FAR, FAR), length),
        _ => (shift, length),
    }
}

/// A launch takes all the taps of a conv or a stencil, so their positions must fit a shader's integers.
pub(super) fn ensure_narrow_reach(problem: &Problem) -> Result<()> {
    for (axis, dilation) in problem.operands[X].dims.iter().filter_map(|dim| dim.halo()?.tap) {
        ensure!(
            (problem.axes[axis].extent - 1).saturating_mul(dilation) < 1 << 28,
            Device,
            "wgpu takes dilated kernels of under 2^28 positions; use the cpu or cuda device"
        );
    }
    Ok(())
}

/// Appends the `Sampling` of a conv or a stencil.
pub(super) fn push_sampling(params: &mut Params, problem: &Problem, launch: &Launch) -> Result<()> {
    let mut reads = conv::reads(problem, launch)?;
    for (read, axis) in reads.iter_mut().zip(SPACE) {
        let tap = problem.operands[X].dims[axis].halo().and_then(|halo| halo.tap);
        let last = |axis: usize| i128::from(launch.piece.extents[axis] - 1);
        // The shader's sums of positions must fit as well.
        Window::narrow::<i32>(
            2 * (last(axis) * i128::from(read.step)
                + tap.map_or(0, |tap| last(tap.0)) * i128::from(read.dilation)),
        )?;
        (read.shift, read.length) =
            narrowed(conv::mode(problem), read.shift, read.length, launch.windows[X].dims()[axis].stride);
    }
    let fields = |Read { step, dilation, phase, divisor, shift, length }| {
        [step, dilation, phase, divisor, shift.cast_unsigned(), length].map(u64::cast_signed)
    };
    for field in 0..6 {
        params.align().numbers(reads.map(|read| fields(read)[field]))?.align();
    }
    Ok(())
}
