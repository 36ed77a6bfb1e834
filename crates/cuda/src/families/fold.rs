//! `fold.cu` and `join_states.cu`.

use std::iter::repeat_n;

use truespan_core::formula::script::Script;
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::fold::{ChunkDim, Folding, LEVELS, OUT, Pass, RADIX, Sweep, Team, X, track};
use truespan_core::{Bindings, DType, KernelSpec, Result};

use super::map::{THREADS, VECTOR_BYTES, address};
use super::{Recipe, Submit};
use crate::command::{Command, Params};
use crate::program::{Program, Value};

const MOST_IN_VECTOR: u64 = 8;
const JOIN_THREADS: u64 = 64;

pub(super) struct Fold<'a> {
    problem: &'a Problem,
    folding: Folding,
    team: Team,
    spec: KernelSpec,
}

/// The size of `Kept`.
fn state_bytes(folding: Folding) -> u64 {
    4 * folding.domain.dtype().size() + 8
}

impl<'a> Fold<'a> {
    pub fn new(problem: &'a Problem, folding: Folding) -> Self {
        let size = problem.operands[X].dtype.size();
        // Halves come so fast that a chunk's fixed costs show, and twice as many fit the registers.
        let shares = if size == 2 { 2 } else { 1 };
        let team = Team::new(problem, folding, THREADS, (VECTOR_BYTES / size).min(MOST_IN_VECTOR), shares);
        Self { problem, folding, team, spec: team.spec(problem, THREADS, state_bytes(folding), u64::MAX) }
    }

    fn program(&self, sweep: &Sweep, pass: Pass, rank: usize) -> Program {
        let Team { members, vector, rounds, is_across, chunking } = self.team;
        let Folding { reduction, domain, weight, bias, .. } = self.folding;
        let dtype = |operand: Option<usize>| operand.map_or(DType::U8, |at| self.problem.operands[at].dtype);
        let program = match pass {
            Pass::Chunks { gathers, spreads } => Program::new("fold.cu")
                .with("In", dtype(Some(X)))
                .with("Weight", dtype(weight))
                .with("Bias", dtype(bias))
                .with("STEPS", reduction.folds().len() as u64)
                .with("FOLDS", reduction.encoded_folds())
                .with("MEMBERS", members)
                .with("VECTOR", vector)
                .with("ROUNDS", rounds)
                .with("ACROSS", is_across)
                .with("HAS_WEIGHT", weight.is_some())
                .with("HAS_BIAS", bias.is_some())
                .with("STEADY", sweep.steps[track::WEIGHT..] == [0; 2])
                .with("GATHERS", gathers)
                .with("SPREADS", spreads)
                .with("FUSED", chunking.is_fused),
            _ => Program::new("join_states.cu")
                .with("RADIX", RADIX)
                .with("LEVELS", LEVELS)
                .with("OF_BLOCKS", matches!(pass, Pass::Blocks(_))),
        };
        program
            .with("Number", domain.dtype())
            .with("FORMULAS", Value::Script(Script::Reduction(reduction, domain)))
            .with("Out", dtype(pass.writes_out(self.folding, chunking).then_some(OUT)))
            .with("RANK", rank as u64)
            .with("LOCATES", reduction.locates())
            .with("APPLIES", reduction.applies())
            .with("SCANS", reduction.scans())
    }

    /// The parameters of `sweep.cuh`, and the rank of their walk.
    fn params(
        &self,
        launch: &Launch,
        bindings: &Bindings<'_>,
        sweep: &Sweep,
        pass: Pass,
    ) -> Result<(Params, usize)> {
        let (Folding { epsilon, weight, bias, .. }, mut params) = (self.folding, Params::default());
        let operands =
            [Some(OUT), Some(X), weight, bias].map(|operand| operand.map(|at| &launch.windows[at]));
        let states = launch.workspace.as_ref();
        for window in operands.into_iter().chain([states, launch.carry.as_ref().or(states)]) {
            params.words([address(window, bindings)?]);
        }
        params.signed(sweep.steps).words([sweep.length, self.team.chunking.chunk, sweep.rows, sweep.chunks]);
        params.words([sweep.first_chunk, sweep.first_position]);
        params.words([launch.resumes, sweep.ends_rows, launch.carry.is_some()].map(u64::from));
        params.words([pass.block(), epsilon.to_bits()]);
        let (dims, unit) = (sweep.dims_of(pass).count(), ChunkDim { extent: 1, ..ChunkDim::default() });
        let rank = dims.next_power_of_two();
        let padded = || repeat_n(unit, rank - dims).chain(sweep.dims_of(pass));
        params.divisors(padded().map(|dim| dim.extent));
        params.signed((0..track::COUNT).flat_map(|track| padded().map(move |dim| dim.strides[track])));
        Ok((params, rank))
    }
}

impl Recipe for Fold<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.team.chunking.states(extents).saturating_mul(state_bytes(self.folding))
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (folding, chunking) = (self.folding, self.team.chunking);
        let sweep = &Sweep::new(self.problem, folding, chunking.chunk, state_bytes(folding), launch);
        let sharers = if folding.reduction.scans() { 32 } else { 1 };
        for pass in sweep.passes(folding, chunking) {
            let (params, rank) = self.params(launch, bindings, sweep, pass)?;
            let joining =
                |joins: u64| ((joins * sharers).div_ceil(JOIN_THREADS).min(launch.groups), JOIN_THREADS);
            let (groups, threads) = sweep.joiners(pass).map_or((launch.groups, THREADS), joining);
            submit(Command::new(self.program(sweep, pass, rank), groups, threads, params))?;
        }
        Ok(())
    }
}
