//! Cross-correlation with zero padding, always in three spatial dims.
//!
//! Axes are `[batch, D, H, W, O, C, KD, KH, KW]`. Operands are `out [batch, D, H, W, O]`,
//! `x [batch, D, H, W, C]`, `w [O, KD, KH, KW, C]` and, if there is one, `bias [O]`. The spatial
//! dims of `x` have a [`Halo`]. Only C is cut, so a kernel sums one chunk of channels over all
//! taps before it starts on the next.

use smallvec::smallvec;

use super::{Access, Axis, Family, Halo, Operand, PadMode, Problem, View};
use crate::plan::Launch;
use crate::{PerAxis, Result, error};

pub const OUT: usize = 0;
pub const X: usize = 1;
pub const W: usize = 2;
pub const BIAS: usize = 3;

pub const BATCH: usize = 0;
/// The spatial axes, which are also the spatial dims of `out` and `x` and the tap dims of `w`.
pub const SPACE: [usize; 3] = [1, 2, 3];
pub const OUT_CHANNELS: usize = 4;
pub const IN_CHANNELS: usize = 5;
pub const TAPS: [usize; 3] = [6, 7, 8];

/// How one spatial axis is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    pub stride: u64,
    pub dilation: u64,
    pub before: u64,
}

/// The views have their dims in the order above.
pub fn problem(
    out: View<'_>,
    x: View<'_>,
    w: View<'_>,
    bias: Option<View<'_>>,
    sampling: [Sampling; 3],
) -> Problem {
    let mut axes: PerAxis<Axis> = out.layout.shape().iter().copied().map(Axis::parallel).collect();
    axes.push(Axis::reduced(w.layout.shape()[4]));
    axes.extend(SPACE.map(|dim| Axis::whole(w.layout.shape()[dim])));
    let mut input = Operand::new(x, [BATCH, SPACE[0], SPACE[1], SPACE[2], IN_CHANNELS]);
    for ((dim, tap), Sampling { stride, dilation, before }) in SPACE.into_iter().zip(TAPS).zip(sampling) {
        let halo = Halo { step: stride, tap: Some((tap, dilation)), before, mode: PadMode::Constant };
        input.dims[dim].access = Access::Halo(Box::new(halo));
    }
    let weights = Operand::new(w, [OUT_CHANNELS, TAPS[0], TAPS[1], TAPS[2], IN_CHANNELS]);
    let mut operands: smallvec::SmallVec<_> = smallvec![Operand::new(out, 0..), input, weights];
    operands.extend(bias.map(|bias| Operand::new(bias, [OUT_CHANNELS])));
    Problem { family: Family::Conv, axes, operands, position: None }
}

/// How a launch reads one spatial dim of its window of `x`. Output `c` of the piece, at tap `t`, reads
/// position `c * step + t * dilation + shift`, and zero if that is not below `length`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Read {
    pub step: u64,
    pub dilation: u64,
    pub shift: i64,
    pub length: u64,
}

/// The reads of a launch. Numbers that cannot matter are zero, however large the problem's are.
pub fn reads(problem: &Problem, launch: &Launch) -> Result<[Read; 3]> {
    let mut reads = [Read::default(); 3];
    for (read, dim) in reads.iter_mut().zip(SPACE).filter(|_| launch.windows[X].span() > 0) {
        let halo =
            problem.operands[X].dims[dim].halo().ok_or_else(|| error!(Internal, "a conv has no halo"))?;
        let held = launch.windows[X].dims()[dim];
        *read = Read {
            step: if launch.piece.extents[dim] > 1 { halo.step } else { 0 },
            dilation: halo.tap.map_or(1, |tap| tap.1),
            shift: halo.unbounded(launch.piece.start[dim], 0).saturating_sub_unsigned(held.start),
            length: held.extent,
        };
    }
    Ok(reads)
}
