//! `hopper/attention.cu` and `ampere/attention.cu`: attention of halves on tensor cores.

use smallvec::smallvec;
use truespan_core::plan::{Launch, Matrices};
use truespan_core::problem::Problem;
use truespan_core::problem::attention::{DEPTH, QUERIES, Scores, VALUE_DEPTH};
use truespan_core::{Bindings, KernelSpec, Result};

use super::ampere_gemm::panel_bytes;
use super::heads::{Attending, Heads};
use super::hopper_gemm::{
    MMA_ROWS, SHARED_BYTES, SHARED_OVERHEAD, WARPGROUP, cluster_size, persistent_blocks, tensor_program,
};
use super::{Card, Cores, Recipe, Submit};
use crate::command::Command;
use crate::program::Program;
use crate::tensor_map::{BOX_WIDTH, LINE_BYTES, TensorMap};

const NARROW_HEAD: u64 = 80;
/// The most values whose sums a warpgroup's registers hold.
const WIDEST_SLICE: u64 = 256;
/// Two stages of keys and values, and the queries, fill Hopper's shared memory at this depth.
const DEEPEST_ON_HOPPER: u64 = 512;
const LEAST_STAGES: u64 = 2;
const MOST_STAGES: u64 = 4;
/// More gain nothing, and crowd L2 with their keys and values.
const HEADS_ABREAST: u64 = 4;
/// The least rounds in the last group of heads. Up to two of them may go in pairs.
const LAST_ROUNDS: u64 = 3;

pub(super) struct TensorAttention {
    heads: Heads,
    card: Card,
    /// The head dims, rounded up to what the instructions take. That of the values is one slice's.
    depth: u64,
    value_depth: u64,
    slices: u64,
    /// Warpgroups that each take one slice for 64 queries. With `mma.sync`, one warpgroup plays them all.
    consumers: u64,
    spec: KernelSpec,
}

/// The fields of `hopper/dealing.cuh`.
fn dealing(heads: u64, query_tiles: u64, abreast: u64, clusters: u64) -> [u64; 4] {
    let last_group = heads.saturating_sub((LAST_ROUNDS * clusters).div_ceil(query_tiles)) / abreast * abreast;
    [query_tiles, heads * query_tiles, last_group, (last_group * query_tiles).next_multiple_of(2 * clusters)]
}

impl TensorAttention {
    pub fn for_problem(problem: &Problem, scores: Scores, card: Card) -> Option<Self> {
        let [depth, value_depth] = [DEPTH, VALUE_DEPTH].map(|axis| problem.axes[axis].extent);
        // Unless it caps them, the kernel finds a row's peak before it scales the scores.
        let keeps_order = scores.scale >= f32::MIN_POSITIVE.into() || scores.softcap.is_some();
        let is_hopper = card.cores == Cores::Hopper;
        let deepest = if is_hopper { DEEPEST_ON_HOPPER } else { WIDEST_SLICE };
        if !card.multiplies(problem.dtype()) || depth.max(value_depth) > deepest || !keeps_order {
            return None;
        }
        let slices = value_depth.div_ceil(WIDEST_SLICE);
        let step = match (is_hopper, slices) {
            (false, _) => 16,
            (true, 1) => 8,
            (true, _) => BOX_WIDTH,
        };
        let (depth, value_depth) =
            (depth.next_multiple_of(16), value_depth.div_ceil(slices).next_multiple_of(step));
        let widest = depth.max(slices * value_depth);
        // As many as the registers hold beside the sums, and shared memory twice.
        let keys = match value_depth {
            _ if widest > WIDEST_SLICE => 32,
            _ if !is_hopper || widest > 128 => 64,
            NARROW_HEAD => 112,
            _ => 128,
        };
        // With narrow heads the softmax takes longer than the products, and a third consumer hides
        // it: an eighth faster, if the longer tile wastes no more than that.
        let padded = |consumers| problem.axes[QUERIES].extent.next_multiple_of(consumers * MMA_ROWS);
        let takes_three = widest <= NARROW_HEAD && padded(3) / 9 * 8 < padded(2) && scores.mask.is_none();
        // mma.sync waits for shared memory unless each load serves two bands of queries.
        let takes_two = widest <= 128 && problem.axes[QUERIES].extent > MMA_ROWS;
        let consumers = if is_hopper { 2 + u64::from(takes_three) } else { 1 + u64::from(takes_two) };
        let heads = Heads::new(problem, scores, keys, value_depth, true);
        let demands = smallvec![
            None,
            Some(TensorMap::demand(4)),
            Some(TensorMap::demand(3)),
            Some(TensorMap::demand(3))
        ];
        let spec = heads.spec(
            if is_hopper { "hopper attention" } else { "mma attention" },
            consumers / slices * MMA_ROWS,
        );
        Some(Self {
            heads,
            card,
            depth,
            value_depth,
            slices,
            consumers,
            spec: KernelSpec { demands, ..spec },
        })
    }

    fn program(&self, file: &'static str) -> Program {
        let program = self.heads.options(tensor_program(file, self.heads.dtype));
        program.with("DEPTH", self.depth).with("VALUE_DEPTH", self.value_depth)
    }

    fn on_hopper(
        &self,
        launch: &Launch,
        Attending { matrices: [q, k, v], mask, items, mut params }: Attending,
    ) -> Command {
        let (queries, keys) = (self.consumers / self.slices * MMA_ROWS, self.heads.keys);
        let query_tiles = launch.piece.extents[QUERIES].div_ceil(queries);
        let cluster = cluster_size(query_tiles, launch.groups);
        let query_tiles = query_tiles.div_ceil(cluster);

        let line_bytes = |depth: u64| depth.div_ceil(BOX_WIDTH) * LINE_BYTES;
        let value_bytes = keys * line_bytes(self.slices * self.value_depth);
        let stage_bytes = keys * line_bytes(self.depth) + value_bytes;
        let room = SHARED_BYTES - SHARED_OVERHEAD - queries * line_bytes(self.depth);
        let Heads { dtype, scores, is_split, .. } = self.heads;
        let mask_bytes = self.consumers * MMA_ROWS * line_bytes(keys);
        let copies_mask = scores.mask == Some(dtype)
            && TensorMap::can_load(&mask, Matrices::COLUMNS)
            && mask_bytes + LEAST_STAGES * stage_bytes <= room;
        let room = room - if copies_mask { mask_bytes } else { 0 };
        let stages = room / stage_bytes;
        // A copied mask may leave room for one more stage of values, though not of keys.
        let value_stages = stages + u64::from(copies_mask && room % stage_bytes >= value_bytes);
        let [_, key_head, group, row, _] = mask.dims.map(|(_, stride)| stride);
        let shares_mask = copies_mask && !is_split && key_head == 0 && group == 0 && row != 0;
        let abreast = if shares_mask { HEADS_ABREAST } else { 1 };
        let blocks = persistent_blocks(self.card, launch, items * query_tiles, cluster);
        params.words(dealing(items, query_tiles, abreast, blocks / cluster));
        let program = self
            .program("hopper/attention.cu")
            .with("SLICES", self.slices)
            .with("CONSUMERS", self.consumers)
            .with("KEY_STAGES", stages.min(MOST_STAGES))
            .with("VALUE_STAGES", value_stages.min(MOST_STAGES))
            .with("CLUSTER", cluster)
            .with("COPIES_MASK", copies_mask)
            .with("HEADS_ABREAST", abreast)
            .with("CARRIES", launch.carry.is_some());
        // A map must describe something, even if it is never used.
        let mask = if copies_mask { mask } else { q };
        let boxed = [(q, queries), (k, keys / cluster), (v, keys / cluster), (mask, MMA_ROWS)];
        let maps = boxed.map(|(matrices, lines)| TensorMap::new(&matrices, Matrices::COLUMNS, lines)).into();
        let command = Command::new(program, blocks, (self.consumers + 1) * WARPGROUP, params);
        Command { maps, ..command.with_shared(SHARED_BYTES) }
    }

    fn on_ampere(&self, launch: &Launch, Attending { items, mut params, .. }: Attending) -> Command {
        let (queries, keys) = (self.consumers * MMA_ROWS, self.heads.keys);
        let query_tiles = launch.piece.extents[QUERIES].div_ceil(queries);
        params.divisors([query_tiles]).words([items * query_tiles]);
        let shared = panel_bytes(queries + keys, self.depth) + panel_bytes(keys, self.value_depth);
        let program = self.program("ampere/attention.cu").with("BANDS", self.consumers);
        Command::new(program, launch.groups, WARPGROUP, params).with_shared(shared)
    }
}

impl Recipe for TensorAttention {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.heads.workspace(extents)
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        self.heads.commands(launch, bindings, submit, |attending| match self.card.cores {
            Cores::Hopper => self.on_hopper(launch, attending),
            _ => self.on_ampere(launch, attending),
        })
    }
}
