//! `attention.cu`, for any float dtype, head dim, strides and card, and `heads.cuh`.

use std::f64::consts::LOG2_E;

use truespan_core::plan::{Launch, Matrices};
use truespan_core::problem::Problem;
use truespan_core::problem::attention::{K, KEYS, OUT, Q, QUERIES, Scores, V, VALUE_DEPTH};
use truespan_core::{Bindings, KernelSpec, Result, Tiling};

use super::product::Totals;
use super::{Recipe, Submit};
use crate::command::{Command, Params};

const THREADS: u64 = 256;
const QUERY_TILE: u64 = 64;
/// Terms in one panel of `tile_product.cuh`, and the padding of each.
const PANEL: (u64, u64) = (16, 4);
const KEY_BLOCK: u64 = 64;

/// One launch of an attention.
pub(super) struct Heads {
    pub q: Matrices,
    pub k: Matrices,
    pub v: Matrices,
    /// The kernel's `Heads`, to which it adds its own fields.
    pub params: Params,
}

impl Heads {
    pub fn new(launch: &Launch, bindings: &Bindings<'_>, scores: Scores) -> Result<Self> {
        let [out, q, k, v] = [OUT, Q, K, V].map(|operand| {
            bindings
                .address(&launch.windows[operand])
                .map(|first| Matrices::of_attention(launch, operand, first))
        });
        let (out, q, k, v) = (out?, q?, k?, v?);
        let real_bytes = launch.windows[OUT].dtype().size().max(4);
        let carry = match &launch.carry {
            Some(carry) => {
                Matrices::new(bindings.address(carry)?, carry.carried_dims(real_bytes).chain([(1, 0)]))
            }
            None => Matrices::default(),
        };
        let mut params = Params::default();
        params.divisors(q.batch()).words(launch.piece.extents[QUERIES..].iter().copied());
        params.signed([scores.diagonal_in(&launch.piece)]);
        params.words([(scores.scale * LOG2_E).to_bits(), launch.resumes.into(), launch.finishes.into()]);
        params.matrices(&out).matrices(&q).matrices(&k).matrices(&v).matrices(&carry);
        Ok(Self { q, k, v, params })
    }
}

pub(super) struct Attention {
    scores: Scores,
    totals: Totals,
    /// Values of each row in one block.
    slice: u64,
    spec: KernelSpec,
}

impl Attention {
    pub fn new(problem: &Problem, scores: Scores) -> Self {
        // Blocks of keys are shorter than a matmul's chunks, so their totals grow long sooner.
        let totals = Totals::for_sum(problem.dtype(), problem.axes[KEYS].extent.saturating_mul(4));
        let value_depth = problem.axes[VALUE_DEPTH].extent;
        let slice = if value_depth <= 64 || totals.total_bytes() == 8 { 64 } else { 128 };
        let rows = [1, 1, 1, QUERY_TILE].map(Tiling::tiles);
        let axes = rows.into_iter().chain([Tiling::chunks(KEY_BLOCK), Tiling::UNCUT, Tiling::UNCUT]);
        let carry_bytes = value_depth.div_ceil(slice).saturating_mul((slice + 2) * totals.total_bytes());
        Self {
            scores,
            totals,
            slice,
            spec: KernelSpec { carry_bytes, ..KernelSpec::new("streaming attention", axes) },
        }
    }
}

impl Recipe for Attention {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let Heads { mut params, .. } = Heads::new(launch, bindings, self.scores)?;
        params.divisors([launch.piece.extents[QUERIES].div_ceil(QUERY_TILE)]);
        let panel_bytes = |width| PANEL.0 * (width + PANEL.1) * self.totals.partial_bytes();
        let shared = (KEY_BLOCK / PANEL.0 + 1) * panel_bytes(QUERY_TILE)
            + panel_bytes(KEY_BLOCK)
            + panel_bytes(self.slice);
        let program = self.totals.program("attention.cu").with("QUERIES", QUERY_TILE).with("KEYS", KEY_BLOCK);
        let program = program.with("SLICE", self.slice);
        submit(Command::new(program, launch.groups, THREADS, params).with_shared(shared))
    }
}
