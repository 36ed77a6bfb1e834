//! `hopper/attention.cu`: attention of halves with wgmma and the copy engine.

use smallvec::smallvec;
use truespan_core::plan::{Launch, Matrices};
use truespan_core::problem::Problem;
use truespan_core::problem::attention::{DEPTH, KEYS, QUERIES, Scores, VALUE_DEPTH};
use truespan_core::{Bindings, DType, KernelSpec, Result, Tiling};

use super::attention::Heads;
use super::hopper_gemm::{
    MMA_ROWS, SHARED_BYTES, SHARED_OVERHEAD, WARPGROUP, cluster_size, hopper_program, persistent_blocks,
};
use super::{Card, Recipe, Submit};
use crate::command::Command;
use crate::tensor_map::{BOX_WIDTH, LINE_BYTES, LONGEST_DIM, TensorMap};

const NARROW_HEAD: u64 = 80;
const DEEPEST_HEAD: u64 = 256;
const MOST_STAGES: u64 = 4;

pub(super) struct HopperAttention {
    dtype: DType,
    scores: Scores,
    card: Card,
    /// The head dims, rounded up to what wgmma takes.
    depth: u64,
    value_depth: u64,
    /// Keys in one block. The bits depend on it, so it may depend on the head dims alone.
    keys: u64,
    consumers: u64,
    spec: KernelSpec,
}

impl HopperAttention {
    pub fn for_problem(problem: &Problem, scores: Scores, card: Card) -> Option<Self> {
        // Tensor cores truncate as they add, which over more keys than this could show in the result.
        let most_keys = match problem.dtype() {
            DType::F16 => 1 << 17,
            DType::BF16 => 1 << 20,
            _ => return None,
        };
        let [all_keys, depth, value_depth] = [KEYS, DEPTH, VALUE_DEPTH].map(|axis| problem.axes[axis].extent);
        // The kernel finds a row's peak before it scales the scores.
        let scale_keeps_order = scores.scale >= f32::MIN_POSITIVE.into();
        if !card.is_hopper
            || all_keys > most_keys
            || depth.max(value_depth) > DEEPEST_HEAD
            || !scale_keeps_order
        {
            return None;
        }
        let (depth, value_depth) = (depth.next_multiple_of(16), value_depth.next_multiple_of(8));
        // As many as the registers hold beside the sums.
        let keys = match value_depth {
            NARROW_HEAD => 112,
            _ if depth.max(value_depth) <= 128 => 128,
            _ => 64,
        };
        // With narrow heads the softmax takes longer than the products, and a third consumer hides
        // it: an eighth faster, if the longer tile wastes no more than that.
        let padded = |consumers| problem.axes[QUERIES].extent.next_multiple_of(consumers * MMA_ROWS);
        let takes_three = depth.max(value_depth) <= NARROW_HEAD && padded(3) / 9 * 8 < padded(2);
        let consumers = if takes_three { 3 } else { 2 };
        let rows = [Tiling::tiles(1); 3]
            .into_iter()
            .chain([Tiling::tiles(consumers * MMA_ROWS).at_most(LONGEST_DIM)]);
        let spec = KernelSpec {
            carry_bytes: (5 + value_depth) * 4,
            demands: smallvec![
                None,
                Some(TensorMap::demand(4)),
                Some(TensorMap::demand(3)),
                Some(TensorMap::demand(3))
            ],
            ..KernelSpec::new(
                "hopper attention",
                rows.chain([Tiling::chunks(keys), Tiling::UNCUT, Tiling::UNCUT]),
            )
        };
        Some(Self { dtype: problem.dtype(), scores, card, depth, value_depth, keys, consumers, spec })
    }
}

impl Recipe for HopperAttention {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let Heads { q, k, v, mut params } = Heads::new(launch, bindings, self.scores)?;
        let queries = self.consumers * MMA_ROWS;
        let query_tiles = launch.piece.extents[QUERIES].div_ceil(queries);
        let cluster = cluster_size(query_tiles, launch.groups);
        let query_tiles = query_tiles.div_ceil(cluster);
        let tiles = q.batch().iter().product::<u64>() * query_tiles;
        params.words([query_tiles, tiles]);

        let line_bytes = |depth: u64| depth.div_ceil(BOX_WIDTH) * LINE_BYTES;
        let stage_bytes = self.keys * (line_bytes(self.depth) + line_bytes(self.value_depth));
        let stages = (SHARED_BYTES - SHARED_OVERHEAD - queries * line_bytes(self.depth)) / stage_bytes;
        let program = hopper_program("hopper/attention.cu", self.dtype)
            .with("DEPTH", self.depth)
            .with("VALUE_DEPTH", self.value_depth)
            .with("KEYS", self.keys)
            .with("CONSUMERS", self.consumers)
            .with("STAGES", stages.min(MOST_STAGES))
            .with("CLUSTER", cluster)
            .with("CARRIES", launch.carry.is_some());
        let boxed = [(q, queries), (k, self.keys / cluster), (v, self.keys / cluster)];
        let maps = boxed.map(|(matrices, lines)| TensorMap::new(&matrices, Matrices::COLUMNS, lines)).into();
        let blocks = persistent_blocks(self.card, launch, tiles, cluster);
        let command =
            Command::new(program, blocks, (self.consumers + 1) * WARPGROUP, params).with_shared(SHARED_BYTES);
        submit(Command { maps, ..command })
    }
}
