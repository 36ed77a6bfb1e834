//! Ops whose each output element comes from a few neighbours in its own channel: pooling, upsampling and
//! depthwise conv.
//!
//! Axes are `[batch, D, H, W, C, KD, KH, KW]`, of which the taps are whole. Operands are
//! `out` and `x [batch, D, H, W, C]` and, for a conv, `w [C, KD, KH, KW]` and perhaps `bias [C]`. The
//! spatial dims of `x` have a [`Halo`](super::Halo). Taps are taken in row-major order. A kernel may
//! leave out those in constant padding. Each run of [`TAPS_IN_A_RUN`] is summed from zero, and then added to the total.

use super::conv::{Sampling, narrow_extent, sampled};
use super::{Axis, Family, Operand, Problem, View};
use crate::plan::Launch;
use crate::{PerAxis, Tiling};

pub const HEIGHT: usize = 2;
pub const WIDTH: usize = 3;
pub const CHANNELS: usize = 4;
pub const TAPS: [usize; 3] = [5, 6, 7];
pub const TAPS_IN_A_RUN: u64 = 64;
/// A window is never cut, and two levels of sums are accurate up to here.
pub const MOST_TAPS: u64 = 1 << 14;

/// The numbers are those that GPU kernels know them by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StencilOp {
    /// The bits of the one tap.
    Nearest = 0,
    /// An axis with two taps weighs the second by the remainder of its halo's division, as a fraction.
    Linear = 1,
    /// NaN if any tap is. Padding does not count.
    Max = 2,
    /// Padding counts as zeros.
    Mean = 3,
    Weighted = 4,
}

impl StencilOp {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Nearest => "nearest upsample",
            Self::Linear => "linear upsample",
            Self::Max => "max pool",
            Self::Mean => "average pool",
            Self::Weighted => "depthwise conv",
        }
    }
}

/// `operands` have their dims in the order above.
pub fn problem(op: StencilOp, operands: &[View<'_>], taps: [u64; 3], sampling: [Sampling; 3]) -> Problem {
    let points = operands[0].layout.shape().iter().copied().map(Axis::parallel);
    let mut all: Vec<Operand> =
        [Operand::new(operands[0], 0..), sampled(operands[1], CHANNELS, TAPS, sampling)]
            .into_iter()
            .collect();
    all.extend(operands[2..].iter().map(|&view| Operand::new(view, CHANNELS..)));
    let axes = points.chain(taps.map(Axis::whole)).collect();
    Problem { family: Family::Stencil(op), axes, operands: all, position: None }
}

/// The axis along which the output is densest, which kernels take in vectors: the channels or W.
pub fn inner_axis(problem: &Problem) -> usize {
    let [width, channels] = [WIDTH, CHANNELS].map(|dim| &problem.operands[0].dims[dim]);
    let is_denser = width.extent == 1 || channels.stride.unsigned_abs() < width.stride.unsigned_abs();
    if channels.extent > 1 && is_denser { CHANNELS } else { WIDTH }
}

/// The parallel axes, from the outermost in the output's memory to the inner one.
pub fn order(problem: &Problem) -> [usize; 5] {
    if inner_axis(problem) == CHANNELS { [0, 1, 2, 3, CHANNELS] } else { [0, CHANNELS, 1, 2, 3] }
}

/// For a GPU, each operand's strides along the axes in [`order`]. Those of `x` are zero along the
/// spatial ones, which it reaches through its reads.
pub fn tracks(problem: &Problem, launch: &Launch) -> [[i64; 5]; 4] {
    let stride = |operand: usize, axis: usize| {
        let dims =
            problem.operands.get(operand)?.dims.iter().zip(launch.windows[operand].extents_and_strides());
        let is_read = launch.windows[operand].span() > 0;
        dims.filter(|(dim, _)| is_read && dim.axis == axis && dim.halo().is_none())
            .map(|(_, held)| held.1)
            .next()
    };
    std::array::from_fn(|operand| order(problem).map(|axis| stride(operand, axis).unwrap_or(0)))
}

/// The strides of `x` along the spatial dims, or those of `w` along the taps.
pub fn spatial_strides(launch: &Launch, operand: usize) -> [i64; 3] {
    let window = launch.windows.get(operand).filter(|window| window.span() > 0);
    [1, 2, 3]
        .map(|dim| window.and_then(|window| window.extents_and_strides().nth(dim)).map_or(0, |dim| dim.1))
}

/// A tile is `vector` neighbours along the inner axis.
pub fn tilings(problem: &Problem, vector: u64) -> PerAxis<Tiling> {
    tilings_of(problem, std::array::from_fn(|axis| if axis == inner_axis(problem) { vector } else { 1 }))
}

/// `tile` has a length for each parallel axis.
pub fn tilings_of(problem: &Problem, tile: [u64; 5]) -> PerAxis<Tiling> {
    let positions =
        (0..=CHANNELS).map(|axis| Tiling::tiles(tile[axis]).at_most(narrow_extent(problem, axis)));
    positions.chain([Tiling::UNCUT; 3]).collect()
}
