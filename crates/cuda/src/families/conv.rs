//! `conv.cu`, for any float dtype, strides and card, and `images.cuh`.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::conv::{
    BATCH, IN_CHANNELS, OUT, OUT_CHANNELS, Read, TAPS, W, X, reads, sum_tilings,
};
use truespan_core::{Bindings, KernelSpec, Result, Tiling};

use super::gemm::{THREADS, TILE_M, TILE_N, tiled_program};
use super::map::edge;
use super::product::{Totals, push_ends};
use super::{Recipe, Submit};
use crate::command::{Command, Params};
use crate::tensor_map::LONGEST_DIM;

/// Channels that are summed over all taps before the next ones.
const CHANNEL_BLOCK: u64 = 32;

pub(super) struct Conv<'a> {
    problem: &'a Problem,
    totals: Totals,
    spec: KernelSpec,
}

/// The spec of a kernel whose tiles are `positions` by `filters`, and that sums `channels` at a time.
pub(super) fn spec(
    name: &'static str,
    problem: &Problem,
    totals: Totals,
    [positions, filters, channels]: [u64; 3],
) -> KernelSpec {
    // Tiles of rows run on across the ends of lines, so there are never more than the planner counts.
    let axes = [1, 1, 1, positions, filters].map(Tiling::tiles).into_iter();
    let sum = sum_tilings(problem, Tiling::chunks(channels).at_most(LONGEST_DIM));
    KernelSpec { carry_bytes: totals.total_bytes(), ..KernelSpec::new(name, axes.chain(sum)) }
}

/// The output positions of a launch.
pub(super) fn rows(launch: &Launch) -> u64 {
    launch.piece.extents[BATCH..OUT_CHANNELS].iter().product()
}

/// The kernel's `Images`, to which it adds its own fields.
pub(super) fn images(
    launch: &Launch,
    bindings: &Bindings<'_>,
    totals: Totals,
    reads: &[Read; 3],
) -> Result<Params> {
    let (extents, mut params) = (&launch.piece.extents, Params::default());
    params.divisors(extents[BATCH..OUT_CHANNELS].iter().copied().chain(TAPS.map(|axis| extents[axis])));
    params.words([rows(launch), extents[OUT_CHANNELS], extents[IN_CHANNELS]]);
    for window in [OUT, X, W].map(|operand| &launch.windows[operand]) {
        params.words([bindings.address(window)?]).signed(window.extents_and_strides().map(|dim| dim.1));
    }
    match &launch.carry {
        Some(carry) => params
            .words([bindings.address(carry)?])
            .signed(carry.carried_dims(totals.total_bytes()).map(|dim| dim.1)),
        None => params.words([0; 6]),
    };
    push_ends(params.reads(reads), launch, bindings)?;
    Ok(params)
}

impl<'a> Conv<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let totals = Totals::for_sum(problem.dtype(), problem.extents()[IN_CHANNELS..].iter().product());
        Self { problem, totals, spec: spec("conv", problem, totals, [TILE_M, TILE_N, CHANNEL_BLOCK]) }
    }
}

impl Recipe for Conv<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (extents, mut params) =
            (&launch.piece.extents, images(launch, bindings, self.totals, &reads(self.problem, launch)?)?);
        let column_tiles = extents[OUT_CHANNELS].div_ceil(TILE_N);
        params.divisors([column_tiles, CHANNEL_BLOCK, (extents[IN_CHANNELS] - 1) % CHANNEL_BLOCK + 1]);
        let program = tiled_program(self.totals, "conv.cu")
            .with("CHANNEL_BLOCK", CHANNEL_BLOCK)
            .with("EDGE", edge(self.problem));
        submit(Command::new(program, rows(launch).div_ceil(TILE_M) * column_tiles, THREADS, params))
    }
}
