//! `conv.wgsl`: conv as an implicit matmul.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::conv::{self, BATCH, IN_CHANNELS, OUT, OUT_CHANNELS, TAPS, W, X};
use truespan_core::problem::matmul::LONGEST_F32_SUM;
use truespan_core::{KernelSpec, PerAxis, Result, Tiling, ensure};

use super::edges::{edge, ensure_narrow_reach, push_sampling};
use super::gemm::{CHUNK, STEP, TILE};
use super::product::{WORD, push_ends};
use super::{MOST_TURNS, Recipe, Submit, THREADS};
use crate::dispatch::{Dispatch, Params, Slots};
use crate::shader::Shader;

/// Channels that are summed over all taps before the next ones.
const CHANNEL_BLOCK: u64 = 32;

pub(super) struct Conv<'a> {
    problem: &'a Problem,
    spec: KernelSpec,
}

impl<'a> Conv<'a> {
    pub fn new(problem: &'a Problem) -> Result<Self> {
        let terms = problem.extents()[IN_CHANNELS..].iter().copied().fold(1, u64::saturating_mul);
        ensure_narrow_reach(problem)?;
        ensure!(
            terms <= 4 * LONGEST_F32_SUM,
            Device,
            "wgpu takes kernels of up to 2^24 terms; use the cpu or cuda device"
        );
        let taps = (terms / problem.axes[IN_CHANNELS].extent).max(STEP);
        let channels = Tiling::chunks(CHANNEL_BLOCK).at_most((MOST_TURNS * STEP / taps).max(CHANNEL_BLOCK));
        // Tiles of rows run on across the ends of lines, so there are never more than the planner counts.
        let tiles = [1, 1, 1, TILE, TILE].into_iter().enumerate();
        let positions =
            tiles.map(|(axis, tile)| Tiling::tiles(tile).at_most(conv::narrow_extent(problem, axis)));
        let axes = positions.chain(conv::sum_tilings(problem, channels));
        Ok(Self { problem, spec: KernelSpec { carry_bytes: WORD, ..KernelSpec::new("conv", axes) } })
    }
}

/// Appends an `Image` from its first index and its five dims.
fn push_image(params: &mut Params, first: u64, dims: impl Iterator<Item = (u64, i64)>) -> Result<()> {
    let mut numbers: PerAxis<i64> = dims.map(|dim| dim.1).collect();
    numbers.resize(5, 0);
    numbers.insert(4, first.cast_signed());
    params.align().numbers(numbers)?.align();
    Ok(())
}

impl Recipe for Conv<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let extents = &launch.piece.extents;
        let positions = &extents[BATCH..OUT_CHANNELS];
        let rows: u64 = positions.iter().product();
        let mut params = Params::default();
        params.numbers(positions.iter().copied().chain(TAPS.map(|axis| extents[axis])).chain([rows]))?;
        push_sampling(&mut params, self.problem, launch)?;
        params.numbers([extents[OUT_CHANNELS], extents[IN_CHANNELS]])?.align();
        push_ends(&mut params, launch, slots)?;
        for operand in [OUT, X, W] {
            let window = &launch.windows[operand];
            let dims = window.extents_and_strides().filter(|_| window.span() > 0);
            push_image(&mut params, slots.first(operand) / window.dtype().size(), dims)?;
        }
        push_image(
            &mut params,
            slots.carry_first() / WORD,
            launch.carry.iter().flat_map(|carry| carry.carried_dims(WORD)),
        )?;
        let shader = Shader::new("conv.wgsl", THREADS)
            .with("T", self.problem.dtype())
            .with("CHUNK", CHUNK)
            .with("EDGE", edge(self.problem)?);
        let groups = rows.div_ceil(TILE) * extents[OUT_CHANNELS].div_ceil(TILE);
        submit(Dispatch::new(shader.with("CHANNEL_BLOCK", CHANNEL_BLOCK), groups, params))
    }
}
