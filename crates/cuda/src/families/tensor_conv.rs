//! `hopper/conv.cu` and `ampere/conv.cu`: conv of halves on tensor cores. Both read channels in aligned
//! runs, so the planner stages any other layout, a bounded piece at a time.

use smallvec::smallvec;
use truespan_core::plan::{Launch, Matrices};
use truespan_core::problem::conv::{self, IN_CHANNELS, OUT, OUT_CHANNELS, SPACE, TAPS, W, X};
use truespan_core::problem::{PadMode, Problem};
use truespan_core::{Bindings, KernelSpec, Result};

use super::ampere_gemm::{self, TILE};
use super::conv::{images, rows, spec};
use super::hopper_gemm::{
    LONGEST_ONE_LEVEL_SUM, MMA_ROWS, SHARED_BYTES, SHARED_OVERHEAD, WARPGROUP, cluster_size,
    persistent_blocks, tensor_program,
};
use super::map::edge;
use super::product::Totals;
use super::{Card, Cores, Recipe, Submit};
use crate::command::Command;
use crate::tensor_map::{BOX_WIDTH, LINE_BYTES, LONGEST_DIM, TensorMap};

/// With fewer channels than this, nearly all of every step would be zeros.
const LEAST_CHANNELS: u64 = 4;
/// A Hopper tile's output channels, in consumers, and its runs of positions.
const CONSUMERS: u64 = 2;
const RUNS: u64 = 4;
/// The lines in the boxes of `InputMaps`.
const INPUT_BOXES: [u64; 5] = [64, 32, 16, 4, 1];
/// Positions of a launch along each axis, so that its runs can be counted in 31 bits.
const MOST_POSITIONS: [u64; 4] = [1 << 8, 1 << 6, 1 << 10, 1 << 12];

pub(super) struct TensorConv<'a> {
    problem: &'a Problem,
    card: Card,
    totals: Totals,
    is_hopper: bool,
    spec: KernelSpec,
}

/// Whether the copy engine can fetch runs along W, and they would be mostly full.
fn suits_copy_engine(problem: &Problem) -> bool {
    let extents = problem.extents();
    let is_narrow = |(dim, tap): (usize, usize)| {
        problem.operands[X].dims[dim].halo().is_some_and(|halo| {
            let reach = halo.unbounded(extents[dim], extents[tap]).unsigned_abs().max(halo.before);
            // Padding with elements may count from up to two lengths on.
            let turn = if halo.mode == PadMode::Constant { 0 } else { problem.operands[X].dims[dim].extent };
            reach < LONGEST_DIM && turn < LONGEST_DIM / 2 && (dim != SPACE[2] || halo.step == 1)
        })
    };
    let width = extents[SPACE[2]];
    SPACE.into_iter().zip(TAPS).all(is_narrow)
        && width / 5 >= width.next_multiple_of(BOX_WIDTH) / 8
        && extents[IN_CHANNELS] > BOX_WIDTH / 2
}

impl<'a> TensorConv<'a> {
    pub fn for_problem(problem: &'a Problem, card: Card) -> Option<Self> {
        let (extents, totals) = (problem.extents(), Totals { dtype: problem.dtype(), long: false });
        let terms = extents[IN_CHANNELS..].iter().copied().fold(1, u64::saturating_mul);
        if !card.multiplies(problem.dtype())
            || terms > LONGEST_ONE_LEVEL_SUM
            || extents[IN_CHANNELS] < LEAST_CHANNELS
        {
            return None;
        }
        let is_hopper = card.cores == Cores::Hopper && suits_copy_engine(problem);
        let mut spec = match is_hopper {
            true => spec("hopper conv", problem, totals, [BOX_WIDTH, CONSUMERS * MMA_ROWS, BOX_WIDTH]),
            false => spec("mma conv", problem, totals, [TILE, TILE, ampere_gemm::STEP]),
        };
        if is_hopper {
            spec.axes
                .iter_mut()
                .zip(MOST_POSITIONS.into_iter().chain([LONGEST_DIM]))
                .for_each(|(axis, most)| axis.most = most);
        }
        spec.demands = smallvec![None, Some(TensorMap::demand(4)), Some(TensorMap::demand(4))];
        Some(Self { problem, card, totals, is_hopper, spec })
    }

    fn on_hopper(&self, launch: &Launch, bindings: &Bindings<'_>) -> Result<Command> {
        let (extents, mut reads) = (&launch.piece.extents, conv::reads(self.problem, launch)?);
        // Only runs that lie inside the dim are loaded whole.
        for (read, dim) in reads.iter_mut().zip(SPACE) {
            let (halo, count) = (self.problem.operands[X].dims[dim].halo(), extents[dim] * read.step);
            read.shift = halo.map_or(read.shift, |halo| halo.centred(read.shift, count, read.length));
        }
        let [x, w] = [X, W].map(|operand| &launch.windows[operand]);
        let mut filters = Matrices::new(bindings.address(w)?, w.extents_and_strides());
        filters.dims[..4].rotate_left(1);
        let mut image = Matrices::new(bindings.address(x)?, x.extents_and_strides());
        if x.span() == 0 {
            // The piece reads only padding, which is what lies outside any tensor.
            (image, reads[0].shift) = (filters, -1);
        }
        let mut params = images(launch, bindings, self.totals, &reads)?;
        let runs = [extents[0], extents[1], extents[2], extents[3].div_ceil(BOX_WIDTH)];
        let (count, channel_tiles): (u64, _) =
            (runs.iter().product(), extents[OUT_CHANNELS].div_ceil(CONSUMERS * MMA_ROWS));
        let cluster = cluster_size(count.div_ceil(RUNS), launch.groups);
        let tiles = count.div_ceil(RUNS * cluster) * channel_tiles;
        params.divisors(runs).words([count, channel_tiles, tiles]);

        let out = &launch.windows[OUT];
        let out = Matrices::new(bindings.address(out)?, out.extents_and_strides());
        let spacing = |&dim: &usize| out.dims[dim].1.unsigned_abs().wrapping_sub(1);
        let unit = std::cmp::min_by_key(Matrices::ROWS, Matrices::COLUMNS, spacing);
        let stores_boxes = TensorMap::can_store(&out, unit);
        let x_maps = INPUT_BOXES.map(|lines| TensorMap::new(&image, Matrices::COLUMNS, lines));
        let w_map = TensorMap::new(&filters, Matrices::COLUMNS, BOX_WIDTH);
        // A kernel that stores element by element never reads its last map.
        let out_map = if stores_boxes { TensorMap::new(&out, unit, BOX_WIDTH) } else { w_map };

        let box_bytes = BOX_WIDTH * LINE_BYTES;
        let ring_bytes = SHARED_BYTES - SHARED_OVERHEAD - CONSUMERS * 2 * box_bytes;
        let program = tensor_program("hopper/conv.cu", self.totals.dtype)
            .with("EDGE", edge(self.problem))
            .with("CONSUMERS", CONSUMERS)
            .with("TILE_N", RUNS * BOX_WIDTH)
            .with("STAGES", ring_bytes / ((CONSUMERS + RUNS) * box_bytes))
            .with("CLUSTER", cluster)
            .with("A_ACROSS", false)
            .with("B_ACROSS", false)
            .with("CHANNELS_LAST", unit == Matrices::COLUMNS)
            .with("STORES_BOXES", stores_boxes)
            .with("CARRIES", launch.carry.is_some());
        let command = Command::new(
            program,
            persistent_blocks(self.card, launch, tiles, cluster),
            (CONSUMERS + 1) * WARPGROUP,
            params,
        );
        Ok(Command {
            maps: x_maps.into_iter().chain([w_map, out_map]).collect(),
            ..command.with_shared(SHARED_BYTES)
        })
    }
}

impl Recipe for TensorConv<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        if self.is_hopper {
            return submit(self.on_hopper(launch, bindings)?);
        }
        let mut params = images(launch, bindings, self.totals, &conv::reads(self.problem, launch)?)?;
        let column_tiles = launch.piece.extents[OUT_CHANNELS].div_ceil(TILE);
        params.divisors([column_tiles]);
        let program = tensor_program("ampere/conv.cu", self.totals.dtype).with("EDGE", edge(self.problem));
        submit(ampere_gemm::command(program, [false; 2], rows(launch).div_ceil(TILE) * column_tiles, params))
    }
}
