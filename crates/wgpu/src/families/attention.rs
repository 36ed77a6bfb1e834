//! `attention.wgsl`, for any float dtype, head dim, strides and adapter, and the shaders around it.

use std::f64::consts::LOG2_E;

use truespan_core::formula::script::Script;
use truespan_core::formula::{Domain, Function};
use truespan_core::plan::{Launch, Matrices};
use truespan_core::problem::Problem;
use truespan_core::problem::attention::{
    DEPTH, K, KEYS, MASK, OUT, Q, QUERIES, Scores, V, VALUE_DEPTH, key_block, segment_states,
};
use truespan_core::{DType, KernelSpec, Result, Tiling};

use super::gemm::{STEP, TILE};
use super::product::WORD;
use super::{MOST_TURNS, Recipe, Submit, THREADS};
use crate::dispatch::{Dispatch, Params, Slots};
use crate::shader::Shader;

const SLICE: u64 = 2 * TILE;
/// More keys than this come in segments.
const MOST_UNSPLIT_KEYS: u64 = 1 << 16;
const BLOCKS_IN_A_SEGMENT: u64 = 64;
/// What `join_segments.wgsl` carries for each value.
const JOINED_WORDS: u64 = 5;

/// The most keys that one group may walk.
fn longest_walk(problem: &Problem) -> u64 {
    let [depth, value_depth] = [DEPTH, VALUE_DEPTH].map(|axis| problem.axes[axis].extent);
    let turns_per_block = (depth.div_ceil(STEP) + TILE / STEP).saturating_mul(value_depth.div_ceil(SLICE));
    (MOST_TURNS / turns_per_block).max(1) * key_block(problem, TILE)
}

/// The spec of a shader that takes `queries` at a time past blocks of `keys`.
pub(super) fn spec(
    name: &'static str,
    problem: &Problem,
    queries: u64,
    keys: u64,
    carry_words: u64,
) -> KernelSpec {
    let [depth, value_depth] = [DEPTH, VALUE_DEPTH].map(|axis| problem.axes[axis].extent);
    let blocks = Tiling::chunks(keys).at_most(longest_walk(problem));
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

/// The dispatch of any of the shaders, where the keys come in segments of `segment`.
pub(super) fn dispatch(
    shader: &Shader,
    launch: &Launch,
    slots: &Slots<'_>,
    scores: Scores,
    segment: Option<u64>,
) -> Result<Dispatch> {
    let second_out = scores.gives_lse.then_some(launch.windows.len() - 1);
    let of = |operand: usize| Matrices::of_attention(launch, operand, slots.first(operand));
    let mut params = Params::default();
    params.numbers(of(OUT).batch())?.numbers(launch.piece.extents[QUERIES..].iter().copied())?;
    let scale = if is_adjusted(scores) { scores.scale } else { scores.scale * LOG2_E };
    params.numbers(scores.band_in(&launch.piece))?;
    params.bits([scale, scores.softcap.unwrap_or(0.0)].map(|factor| (factor as f32).to_bits()));
    params.numbers([scores.mask.map_or(0, DType::size), scores.gives_lse.into()])?;
    let first_key = launch.piece.start[KEYS];
    let (first_segment, phase) = segment.map_or((0, 0), |keys| (first_key / keys, first_key % keys));
    params.bits([launch.resumes.into(), launch.finishes.into(), first_segment as u32]).numbers([phase])?;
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
    /// If the keys come in segments, their length and the shader that joins them.
    split: Option<(u64, Shader)>,
    state_words: u64,
    spec: KernelSpec,
}

impl Attention {
    pub fn new(problem: &Problem, scores: Scores) -> Self {
        let (splits, value_depth) =
            (problem.axes[KEYS].extent > MOST_UNSPLIT_KEYS, problem.axes[VALUE_DEPTH].extent);
        let block = key_block(problem, TILE);
        let most = BLOCKS_IN_A_SEGMENT * block;
        let segment = if splits { longest_walk(problem).min(most) } else { most };
        let shader = |file| {
            let shader = Shader::new(file, THREADS).with("T", problem.dtype());
            with_scores(shader.with("SPLITS", splits).with("SEGMENT", segment), scores)
        };
        let state_words = value_depth.div_ceil(SLICE).saturating_mul(2 + SLICE);
        let joined_words = if splits { value_depth.saturating_mul(JOINED_WORDS) } else { 0 };
        let mut spec =
            spec("streaming attention", problem, TILE, block, state_words.saturating_add(joined_words));
        if splits {
            spec.axes[KEYS] = Tiling { granule: block, tile: segment, most: MOST_TURNS * segment };
        }
        let split = splits.then(|| (segment, shader("join_segments.wgsl")));
        Self { scores, shader: shader("attention.wgsl").with("BLOCK", block), split, state_words, spec }
    }
}

impl Recipe for Attention {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        let states = self.split.as_ref().map_or(0, |split| segment_states(extents, split.0));
        states.saturating_mul(self.state_words).saturating_mul(WORD)
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let of =
            |shader| dispatch(shader, launch, slots, self.scores, self.split.as_ref().map(|split| split.0));
        submit(of(&self.shader)?)?;
        let Some((_, join)) = &self.split else { return Ok(()) };
        let extents = &launch.piece.extents;
        let values = extents[..KEYS].iter().product::<u64>() * extents[VALUE_DEPTH];
        submit(Dispatch { groups: values.div_ceil(THREADS).min(launch.groups), ..of(join)? })
    }
}
