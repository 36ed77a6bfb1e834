//! `attention.cu`, for any float dtype, head dim, strides and card.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::attention::{QUERIES, Scores, VALUE_DEPTH, key_block};
use truespan_core::{Bindings, DType, KernelSpec, Result};

use super::heads::{Attending, Heads};
use super::{Recipe, Submit};
use crate::command::Command;
use crate::program::Program;

const THREADS: u64 = 256;
const QUERY_TILE: u64 = 64;
/// Terms in one panel of `tile_product.cuh`, and the padding of each.
const PANEL: (u64, u64) = (16, 4);
const KEY_TILE: u64 = 64;

pub(super) struct Attention {
    heads: Heads,
    /// Values of each row in one block.
    slice: u64,
    spec: KernelSpec,
}

impl Attention {
    pub fn new(problem: &Problem, scores: Scores) -> Self {
        let slice =
            if problem.axes[VALUE_DEPTH].extent <= 64 || problem.dtype() == DType::F64 { 64 } else { 128 };
        let heads = Heads::new(problem, scores, key_block(problem, KEY_TILE), slice, false);
        Self { heads, slice, spec: heads.spec("streaming attention", QUERY_TILE) }
    }
}

impl Recipe for Attention {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.heads.workspace(extents)
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        self.heads.commands(launch, bindings, submit, |Attending { items, mut params, .. }| {
            let query_tiles = launch.piece.extents[QUERIES].div_ceil(QUERY_TILE);
            params.divisors([query_tiles]).words([items * query_tiles]);
            let panel_bytes = |width| PANEL.0 * (width + PANEL.1) * self.heads.dtype.size().max(4);
            let shared = (KEY_TILE / PANEL.0 + 1) * panel_bytes(QUERY_TILE)
                + panel_bytes(KEY_TILE)
                + panel_bytes(self.slice);
            let program = self.heads.options(Program::new("attention.cu").with("T", self.heads.dtype));
            let program =
                program.with("QUERIES", QUERY_TILE).with("KEY_TILE", KEY_TILE).with("SLICE", self.slice);
            Command::new(program, launch.groups, THREADS, params).with_shared(shared)
        })
    }
}
