//! `take.cu`.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::index::{INDICES, IndexOp, OUT, SOURCE};
use truespan_core::{Bindings, KernelSpec, Result};

use super::map::{THREADS, VECTOR_BYTES, index_type, strides};
use super::{Recipe, Submit};
use crate::command::{Command, Params};
use crate::program::{Program, Value};

const ROUNDS: u64 = 2;

pub(super) struct Take<'a> {
    problem: &'a Problem,
    vector: u64,
    spec: KernelSpec,
}

/// The neighbours that a thread moves at once, of those just before the indexed axis.
pub(super) fn vector(problem: &Problem, op: IndexOp) -> u64 {
    let columns = problem.axes[..op.axis(problem)].last().map_or(1, |axis| axis.extent);
    (VECTOR_BYTES / problem.dtype().size()).min(columns.next_power_of_two())
}

impl<'a> Take<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let vector = vector(problem, IndexOp::Take);
        let spec = KernelSpec { tiles_per_group: THREADS * ROUNDS, ..IndexOp::Take.spec(problem, vector, 0) };
        Self { problem, vector, spec }
    }
}

impl Recipe for Take<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (axis, mut params) = (IndexOp::Take.axis(self.problem), Params::default());
        for window in &launch.windows {
            params.words([bindings.address(window)?]);
        }
        let tracks = [OUT, INDICES, SOURCE].map(|operand| strides(launch.windows.get(operand)));
        let rank = axis.next_power_of_two();
        params.words(IndexOp::Take.held(self.problem, launch)).signed([tracks[SOURCE][axis]]);
        let vectors = params.walk(rank, &launch.piece.extents[..axis], self.vector, tracks);
        let program = Program::new("take.cu")
            .with("Given", self.problem.operands[INDICES].dtype)
            .with("RANK", rank as u64)
            .with("VECTOR", self.vector)
            .with("T", Value::bits_of(self.problem.dtype()))
            .with("ROUNDS", ROUNDS)
            .with("Index", index_type([vectors * self.vector]));
        submit(Command::new(program, launch.groups, THREADS, params))
    }
}
