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

pub(super) struct Conv<'a> {
    problem: &'a Problem,
    /// Channels that are summed over all taps before the next ones.
    channel_block: u64,
    spec: KernelSpec,
}

impl<'a> Conv<'a> {
    pub fn new(problem: &'a Problem) -> Result<Self> {
        let (extents, most_terms) = (problem.extents(), MOST_TURNS * STEP);
        let taps: u64 = TAPS.iter().map(|&axis| extents[axis]).product();
        let fits = taps <= most_terms && taps.saturating_mul(extents[IN_CHANNELS]) <= 4 * LONGEST_F32_SUM;
        ensure_narrow_reach(problem)?;
        ensure!(
            fits,
            Device,
            "wgpu takes kernels of up to 2^18 taps and 2^24 terms; use the cpu or cuda device"
        );
        let channel_block = (most_terms / taps).min(32);
        let channels = Tiling::chunks(channel_block).at_most(most_terms / taps.max(STEP));
        // Tiles of rows run on across the ends of lines, so there are never more than the planner counts.
        let tiles = [1, 1, 1, TILE, TILE].into_iter().enumerate();
        let positions =
            tiles.map(|(axis, tile)| Tiling::tiles(tile).at_most(conv::narrow_extent(problem, axis)));
        let axes = positions.chain([channels]).chain([Tiling::UNCUT; 3]);
        Ok(Self {
            problem,
            channel_block,
            spec: KernelSpec { carry_bytes: WORD, ..KernelSpec::new("conv", axes) },
        })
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
        submit(Dispatch::new(shader.with("CHANNEL_BLOCK", self.channel_block), groups, params))
    }
}
