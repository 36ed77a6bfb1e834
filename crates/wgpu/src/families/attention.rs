//! `attention.wgsl`, for any float dtype, head dim, strides and adapter, and `heads.wgsl`.

use std::f64::consts::LOG2_E;

use truespan_core::formula::script::Script;
use truespan_core::formula::{Domain, Function};
use truespan_core::plan::{Launch, Matrices};
use truespan_core::problem::Problem;
use truespan_core::problem::attention::{DEPTH, K, KEYS, MASK, OUT, Q, QUERIES, Scores, V, VALUE_DEPTH};
use truespan_core::{DType, KernelSpec, Result, Tiling};

use super::gemm::{STEP, TILE};
use super::product::WORD;
use super::{MOST_TURNS, Recipe, Submit, THREADS};
use crate::dispatch::{Dispatch, Params, Slots};
use crate::shader::Shader;

const SLICE: u64 = 2 * TILE;
/// The most keys whose blocks one level of totals sums accurately.
const MOST_KEYS_IN_ONE_LEVEL: u64 = 1 << 16;

/// The spec of a shader that takes `queries` at a time past blocks of `keys`.
pub(super) fn spec(
    name: &'static str,
    problem: &Problem,
    queries: u64,
    keys: u64,
    carry_words: u64,
) -> KernelSpec {
    let [depth, value_depth] = [DEPTH, VALUE_DEPTH].map(|axis| problem.axes[axis].extent);
    let turns_per_block = (depth.div_ceil(STEP) + TILE / STEP).saturating_mul(value_depth.div_ceil(SLICE));
    let blocks = Tiling::chunks(keys).at_most((MOST_TURNS / turns_per_block).max(1) * TILE);
    let axes =
        [1, 1, 1, queries].map(Tiling::tiles).into_iter().chain([blocks, Tiling::UNCUT, Tiling::UNCUT]);
    // A query and a key cost the sum of the head dims, but span their product in points.
    let points_per_work = (depth.saturating_mul(value_depth) / (depth + value_depth)).max(1);
    KernelSpec {
        carry_bytes: carry_words.saturating_mul(WORD),
        points_per_work,
        ..KernelSpec::new(name, axes)
    }
}

/// Sets what `heads.wgsl` needs.
pub(super) fn with_scores(shader: Shader, scores: Scores) -> Shader {
    let tanh = is_adjusted(scores).then_some(Script::Function(Function::Tanh, Domain::Single));
    shader.computing(Domain::Single, tanh).with("ADJUSTS", is_adjusted(scores))
}

pub(super) fn is_adjusted(scores: Scores) -> bool {
    scores.softcap.is_some() || scores.mask.is_some()
}

/// The dispatch of either shader.
pub(super) fn dispatch(
    shader: &Shader,
    launch: &Launch,
    slots: &Slots<'_>,
    scores: Scores,
) -> Result<Dispatch> {
    let second_out = scores.gives_lse.then_some(launch.windows.len() - 1);
    let of = |operand: usize| Matrices::of_attention(launch, operand, slots.first(operand));
    let mut params = Params::default();
    params.numbers(of(OUT).batch())?.numbers(launch.piece.extents[QUERIES..].iter().copied())?;
    let scale = if is_adjusted(scores) { scores.scale } else { scores.scale * LOG2_E };
    params.numbers(scores.band_in(&launch.piece))?;
    params.bits([scale, scores.softcap.unwrap_or(0.0)].map(|factor| (factor as f32).to_bits()));
    params.numbers([scores.mask.map_or(0, DType::size), scores.gives_lse.into()])?;
    params.bits([launch.resumes.into(), launch.finishes.into(), (launch.piece.start[KEYS] / TILE) as u32]);
    for operand in [OUT, Q, K, V].map(Some).into_iter().chain([scores.mask.map(|_| MASK), second_out]) {
        let size = operand.map_or(1, |operand| launch.windows[operand].dtype().size());
        params.matrices(&operand.map(of).unwrap_or_default(), size)?;
    }
    let carry = launch
        .carry
        .as_ref()
        .map(|carry| Matrices::new(slots.carry_first(), carry.carried_dims(WORD).chain([(1, 0)])));
    params.matrices(&carry.unwrap_or_default(), WORD)?;
    Ok(Dispatch { second_out, ..Dispatch::new(shader.clone(), launch.groups, params) })
}

pub(super) struct Attention {
    scores: Scores,
    shader: Shader,
    spec: KernelSpec,
}

impl Attention {
    pub fn new(problem: &Problem, scores: Scores) -> Self {
        let levels = if problem.axes[KEYS].extent > MOST_KEYS_IN_ONE_LEVEL { 2 } else { 1 };
        let carry_words =
            problem.axes[VALUE_DEPTH].extent.div_ceil(SLICE).saturating_mul(1 + levels * (1 + SLICE));
        let shader = Shader::new("attention.wgsl", THREADS).with("T", problem.dtype()).with("LEVELS", levels);
        Self {
            scores,
            shader: with_scores(shader, scores),
            spec: spec("streaming attention", problem, TILE, TILE, carry_words),
        }
    }
}

impl Recipe for Attention {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        submit(dispatch(&self.shader, launch, slots, self.scores)?)
    }
}
