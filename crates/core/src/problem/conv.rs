//! Cross-correlation, always in three spatial dims.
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

/// How one spatial axis is sampled, as in a [`Halo`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    pub stride: u64,
    pub dilation: u64,
    pub before: u64,
    pub divisor: u64,
    pub mode: PadMode,
}

impl Sampling {
    /// Each position reads itself.
    pub const PLAIN: Self = Self { stride: 1, dilation: 1, before: 0, divisor: 1, mode: PadMode::Constant };
}

/// An input of five dims, whose spatial ones are read at each of the `taps` axes.
pub(super) fn sampled(x: View<'_>, channels: usize, taps: [usize; 3], sampling: [Sampling; 3]) -> Operand {
    let mut input = Operand::new(x, [BATCH, SPACE[0], SPACE[1], SPACE[2], channels]);
    for ((dim, tap), Sampling { stride, dilation, before, divisor, mode }) in
        SPACE.into_iter().zip(taps).zip(sampling)
    {
        let halo = Halo { step: stride, tap: Some((tap, dilation)), before, divisor, mode };
        input.dims[dim].access = Access::Halo(Box::new(halo));
    }
    input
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
    let input = sampled(x, IN_CHANNELS, TAPS, sampling);
    let weights = Operand::new(w, [OUT_CHANNELS, TAPS[0], TAPS[1], TAPS[2], IN_CHANNELS]);
    let mut operands: smallvec::SmallVec<_> = smallvec![Operand::new(out, 0..), input, weights];
    operands.extend(bias.map(|bias| Operand::new(bias, [OUT_CHANNELS])));
    Problem { family: Family::Conv, axes, operands, position: None }
}

/// The most positions of an axis of the output whose reads a kernel can work out in 30 bits.
pub fn narrow_extent(problem: &Problem, axis: usize) -> u64 {
    problem.operands[X].dims[axis].halo().map_or(u64::MAX, |halo| (1u64 << 29).div_ceil(halo.step))
}

/// What lies beyond the ends of `x`, in a conv or a stencil.
pub fn mode(problem: &Problem) -> PadMode {
    problem.operands[X].dims[SPACE[2]].halo().map_or(PadMode::Constant, |halo| halo.mode)
}

/// How a launch reads one spatial dim of its window of `x`. Output `c` of the piece, at tap `t`, reads
/// position `(c * step + t * dilation + phase) / divisor + shift` of a dim of `length` elements, padded
/// as the [`mode`] says.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub step: u64,
    pub dilation: u64,
    pub phase: u64,
    pub divisor: u64,
    pub shift: i64,
    pub length: u64,
}

/// The reads of a launch of a conv or a stencil. Numbers that cannot matter are zero, however large
/// the problem's are.
pub fn reads(problem: &Problem, launch: &Launch) -> Result<[Read; 3]> {
    let mut reads = [Read { step: 0, dilation: 0, phase: 0, divisor: 1, shift: 0, length: 0 }; 3];
    for (read, axis) in reads.iter_mut().zip(SPACE).filter(|_| launch.windows[X].span() > 0) {
        let dim = &problem.operands[X].dims[axis];
        let halo = dim.halo().ok_or_else(|| error!(Internal, "a conv has no halo"))?;
        let (position, phase) = halo.divided(launch.piece.start[axis], 0);
        *read = Read {
            step: if launch.piece.extents[axis] > 1 { halo.step } else { 0 },
            dilation: halo.tap.filter(|tap| problem.axes[tap.0].extent > 1).map_or(0, |tap| tap.1),
            phase,
            divisor: halo.divisor,
            shift: halo.within(position, dim.extent, launch.piece.touches(dim)),
            length: launch.windows[X].dims()[axis].extent,
        };
    }
    Ok(reads)
}
