//! `conv.cu`: conv as an implicit matmul.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::conv::{BATCH, IN_CHANNELS, OUT, OUT_CHANNELS, TAPS, W, X, reads};
use truespan_core::{Bindings, KernelSpec, Result, Tiling};

use super::gemm::{THREADS, TILE_M, TILE_N, tiled_program};
use super::product::{Totals, push_ends};
use super::{Recipe, Submit};
use crate::command::{Command, Params};

/// Channels that are summed over all taps before the next ones.
const CHANNEL_BLOCK: u64 = 32;

pub(super) struct Conv<'a> {
    problem: &'a Problem,
    totals: Totals,
    spec: KernelSpec,
}

impl<'a> Conv<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let totals = Totals::for_sum(problem.dtype(), problem.extents()[IN_CHANNELS..].iter().product());
        // Tiles of rows run on across the ends of lines, so there are never more than the planner counts.
        let positions = [1, 1, 1, TILE_M].map(Tiling::tiles);
        let axes = positions
            .into_iter()
            .chain([Tiling::tiles(TILE_N), Tiling::chunks(CHANNEL_BLOCK)])
            .chain([Tiling::UNCUT; 3]);
        Self {
            problem,
            totals,
            spec: KernelSpec { carry_bytes: totals.total_bytes(), ..KernelSpec::new("conv", axes) },
        }
    }
}

impl Recipe for Conv<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let extents = &launch.piece.extents;
        let positions = &extents[BATCH..OUT_CHANNELS];
        let (rows, column_tiles): (u64, _) =
            (positions.iter().product(), extents[OUT_CHANNELS].div_ceil(TILE_N));
        let mut params = Params::default();
        params
            .divisors(positions.iter().copied().chain(TAPS.map(|axis| extents[axis])).chain([column_tiles]));
        params.divisors([CHANNEL_BLOCK, (extents[IN_CHANNELS] - 1) % CHANNEL_BLOCK + 1]);
        params.words([rows, extents[OUT_CHANNELS], extents[IN_CHANNELS]]);
        for window in [OUT, X, W].map(|operand| &launch.windows[operand]) {
            params.words([bindings.address(window)?]).signed(window.extents_and_strides().map(|dim| dim.1));
        }
        match &launch.carry {
            Some(carry) => params
                .words([bindings.address(carry)?])
                .signed(carry.carried_dims(self.totals.total_bytes()).map(|dim| dim.1)),
            None => params.words([0; 6]),
        };
        for read in reads(self.problem, launch)? {
            params.words([read.step, read.dilation, read.shift.cast_unsigned(), read.length]);
        }
        push_ends(&mut params, launch, bindings)?;
        let program = tiled_program(self.totals, "conv.cu").with("CHANNEL_BLOCK", CHANNEL_BLOCK);
        submit(Command::new(program, rows.div_ceil(TILE_M) * column_tiles, THREADS, params))
    }
}
