//! `fold.wgsl` and `join_states.wgsl`.

use truespan_core::formula::script::Script;
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::fold::{ChunkDim, Folding, LEVELS, OUT, Pass, RADIX, Sweep, Team, X, track};
use truespan_core::{DType, KernelSpec, PerAxis, Result};

use super::product::WORD;
use super::walk::{RUN, Track, Walk};
use super::{MOST_TURNS, Recipe, Submit, THREADS};
use crate::dispatch::{Params, Slots};
use crate::shader::Shader;

/// The size of `Kept`.
const STATE_BYTES: u64 = 10 * WORD;

pub(super) struct Fold<'a> {
    problem: &'a Problem,
    folding: Folding,
    team: Team,
    spec: KernelSpec,
}

impl<'a> Fold<'a> {
    pub fn new(problem: &'a Problem, folding: Folding) -> Self {
        let team = Team::new(problem, folding, THREADS, RUN, 1);
        let most_chunks = if folding.reduction.scans() { MOST_TURNS } else { u64::MAX };
        Self { problem, folding, team, spec: team.spec(problem, THREADS, STATE_BYTES, most_chunks) }
    }

    fn shader(&self, pass: Pass) -> Shader {
        let Folding { reduction, domain, weight, bias, .. } = self.folding;
        let dtype = |operand: Option<usize>| operand.map_or(DType::U8, |at| self.problem.operands[at].dtype);
        let shader = match pass {
            Pass::Chunks { gathers, spreads } => Shader::new("fold.wgsl", THREADS)
                .with("IN", dtype(Some(X)))
                .with("WEIGHT", dtype(weight))
                .with("BIAS", dtype(bias))
                .with("STEPS", reduction.folds().len() as u64)
                .with("FOLDS", reduction.encoded_folds())
                .with("HAS_WEIGHT", weight.is_some())
                .with("HAS_BIAS", bias.is_some())
                .with("GATHERS", gathers)
                .with("SPREADS", spreads)
                .with("FUSED", self.team.chunking.is_fused),
            _ => Shader::new("join_states.wgsl", THREADS)
                .with("RADIX", RADIX)
                .with("LEVELS", LEVELS)
                .with("OF_BLOCKS", matches!(pass, Pass::Blocks(_))),
        };
        shader
            .computing(domain, Some(Script::Reduction(reduction, domain)))
            .with(
                "OUT",
                if pass.writes_out(self.folding, self.team.chunking) {
                    self.problem.dtype()
                } else {
                    DType::U8
                },
            )
            .with("LOCATES", reduction.locates())
            .with("APPLIES", reduction.applies())
            .with("SCANS", reduction.scans())
    }

    fn params(&self, launch: &Launch, slots: &Slots<'_>, sweep: &Sweep, block: u64) -> Result<Params> {
        let (Team { members, vector, rounds, is_across, chunking }, mut params) =
            (self.team, Params::default());
        params.numbers(sweep.steps)?.numbers([
            sweep.length,
            chunking.chunk,
            sweep.chunks,
            sweep.first_chunk,
        ])?;
        params.wide(sweep.first_position).bits([(self.folding.epsilon as f32).to_bits()]);
        params.numbers([block, launch.resumes.into(), sweep.ends_rows.into()])?;
        let first_words =
            [&slots.workspace, &slots.carry].map(|slot| slot.as_ref().map(|bound| bound.first / WORD));
        params.numbers(first_words.map(|word| word.map_or(-1, u64::cast_signed)))?;
        params.numbers([members, vector, rounds, is_across.into()])?;
        Ok(params)
    }
}

impl Recipe for Fold<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.team.chunking.states(extents).saturating_mul(STATE_BYTES)
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (chunking, operands) =
            (self.team.chunking, [Some(OUT), Some(X), self.folding.weight, self.folding.bias]);
        let sweep = &Sweep::new(self.problem, self.folding, chunking.chunk, STATE_BYTES, launch);
        for pass in sweep.passes(self.folding, chunking) {
            let dims: PerAxis<ChunkDim> = sweep.dims_of(pass).collect();
            let track = |track: usize| Track {
                first: operands
                    .get(track)
                    .copied()
                    .flatten()
                    .map_or(0, |at| Track::of(launch, slots, at).first),
                strides: dims.iter().map(|dim| dim.strides[track]).collect(),
            };
            let extents: PerAxis<u64> = dims.iter().map(|dim| dim.extent).collect();
            let groups = sweep.joiners(pass).map_or(launch.groups, |threads| threads.div_ceil(THREADS));
            let params = self.params(launch, slots, sweep, pass.block())?;
            submit(Walk::new(&extents, 1, (0..track::COUNT).map(track)).dispatch(
                self.shader(pass),
                groups,
                params,
            )?)?;
        }
        Ok(())
    }
}
