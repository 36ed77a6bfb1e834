//! Cross-correlation, always in three spatial dims.
//!
//! Axes are `[batch, D, H, W, O, C, KD, KH, KW]`. Operands are `out [batch, D, H, W, O]`,
//! `x [batch, D, H, W, C]`, `w [O, KD, KH, KW, C]` and, if there is one, `bias [O]`. The spatial
//! dims of `x` have a [`Halo`]. A kernel sums one chunk of channels over all of a launch's
//! taps before it starts on the next.

use super::{Access, Axis, Family, Halo, Operand, PadMode, Problem, View};
use crate::plan::Launch;
use crate::wide::{product, quotient, round_down, round_up};
use crate::{PerAxis, Result, SMALL_WINDOW, Tiling, error};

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
pub fn sampled(x: View<'_>, channels: usize, taps: [usize; 3], sampling: [Sampling; 3]) -> Operand {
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
    axes.extend(SPACE.map(|dim| Axis::reduced(w.layout.shape()[dim])));
    let input = sampled(x, IN_CHANNELS, TAPS, sampling);
    let weights = Operand::new(w, [OUT_CHANNELS, TAPS[0], TAPS[1], TAPS[2], IN_CHANNELS]);
    let mut operands = vec![Operand::new(out, 0..), input, weights];
    operands.extend(bias.map(|bias| Operand::new(bias, [OUT_CHANNELS])));
    Problem { family: Family::Conv, axes, operands, position: None }
}

/// The most positions that one output position spans, in `x` or `w`, with this many taps along each axis.
pub fn footprint(x: &Operand, taps: [u64; 3]) -> u64 {
    product(SPACE.into_iter().zip(taps).map(|(dim, taps)| {
        let (extent, halo) = (x.dims[dim].extent, x.dims[dim].halo());
        let dilation = halo.and_then(|halo| halo.tap).map_or(1, |tap| tap.1);
        let wraps = taps > 1 && halo.is_some_and(|halo| halo.mode == PadMode::Wrap);
        let reach = taps.saturating_sub(1).saturating_mul(dilation).saturating_add(1);
        taps.max(if wraps { extent } else { reach.min(extent) })
    }))
}

/// The tilings of C and the taps, for a kernel that would take C as `channels` says.
///
/// Where a chunk of channels over all taps would not fit a [`SMALL_WINDOW`], the sum comes in blocks that
/// do. Every plan gives each block a launch of its own, so the bits do not depend on the limits.
pub fn sum_tilings(problem: &Problem, channels: Tiling) -> [Tiling; 4] {
    let (x, size, all) =
        (&problem.operands[X], problem.dtype().size(), TAPS.map(|at| problem.axes[at].extent));
    // Staged channels may be padded to 16 bytes.
    let chunk = channels.granule.min(problem.axes[IN_CHANNELS].extent);
    let chunks_that_fit = |taps| {
        quotient(SMALL_WINDOW, round_up(chunk.saturating_mul(size), 16).saturating_mul(footprint(x, taps)))
    };
    if chunks_that_fit(all) > 0 {
        return [channels, Tiling::UNCUT, Tiling::UNCUT, Tiling::UNCUT];
    }
    let mut block = all;
    for axis in 0..block.len() {
        while block[axis] > 1 && chunks_that_fit(block) == 0 {
            block[axis] = block[axis].div_ceil(2);
        }
    }
    let most_chunks = round_down(channels.most, channels.granule);
    let channels = chunks_that_fit(block).max(1).saturating_mul(channels.granule).min(most_chunks);
    [channels, block[0], block[1], block[2]].map(|length| Tiling::chunks(length).at_most(length))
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
        let first_tap = halo.tap.map_or(0, |tap| launch.piece.start[tap.0]);
        let (position, phase) = halo.divided(launch.piece.start[axis], first_tap);
        *read = Read {
            step: if launch.piece.extents[axis] > 1 { halo.step } else { 0 },
            dilation: halo.tap.filter(|tap| launch.piece.extents[tap.0] > 1).map_or(0, |tap| tap.1),
            phase,
            divisor: halo.divisor,
            shift: halo.within(position, dim.extent, launch.piece.touches(dim)),
            length: launch.windows[X].dims()[axis].extent,
        };
    }
    Ok(reads)
}
