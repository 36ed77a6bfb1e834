//! `elementwise.cu`.

use truespan_core::formula::script::Script;
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::elementwise::Formula;
use truespan_core::{Bindings, DType, KernelSpec, Result, Tiling};

use super::map::{THREADS, VECTOR_BYTES, address, index_type, strides};
use super::{Recipe, Submit};
use crate::command::{Command, Params};
use crate::program::{Program, Value};

const ROUNDS: u64 = 2;

pub(super) struct Elementwise<'a> {
    problem: &'a Problem,
    formula: Formula,
    vector: u64,
    spec: KernelSpec,
}

impl<'a> Elementwise<'a> {
    pub fn new(problem: &'a Problem, formula: Formula) -> Self {
        let widest = problem.operands.iter().map(|operand| operand.dtype.size()).fold(1, u64::max);
        let (rank, columns) = (problem.axes.len(), problem.axes.last().map_or(1, |axis| axis.extent));
        // A wider operand, such as an f32 table beside halves, may take two loads.
        let vector = (VECTOR_BYTES / problem.dtype().size())
            .min(2 * VECTOR_BYTES / widest)
            .min(columns.next_power_of_two());
        let axes = (1..=rank).map(|axis| Tiling::tiles(if axis == rank { vector } else { 1 }));
        let spec = KernelSpec { tiles_per_group: THREADS * ROUNDS, ..KernelSpec::new("elementwise", axes) };
        Self { problem, formula, vector, spec }
    }
}

impl Recipe for Elementwise<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (Formula { function, domain, arguments }, extents) = (self.formula, &launch.piece.extents);
        let (windows, position) =
            ([0, 1, 2, 3, 4].map(|at| launch.windows.get(at)), self.problem.position.as_ref());
        let mut params = Params::default();
        for window in windows {
            params.words([address(window, bindings)?]);
        }
        params.words([position.map_or(0, |position| position.at(&launch.piece.start))]);
        params.words(arguments.iter().flat_map(|argument| argument.encoded().1));
        let weights = position.map(|position| position.weights.clone()).unwrap_or_default();
        let rank = extents.len().next_power_of_two();
        let vectors =
            params.walk(rank, extents, self.vector, windows.map(strides).into_iter().chain([weights]));

        let dtypes = ["Out", "In1", "In2", "In3", "In4"].into_iter().zip(windows);
        let program = dtypes
            .fold(Program::new("elementwise.cu"), |program, (name, window)| {
                program.with(name, window.map_or(DType::U8, |window| window.dtype()))
            })
            .with("Number", domain.dtype())
            .with("FORMULAS", Value::Script(Script::Function(function, domain)))
            .with("ARGUMENTS", self.formula.encoded_kinds())
            .with("RANK", rank as u64)
            .with("VECTOR", self.vector)
            .with("ROUNDS", ROUNDS)
            .with("Index", index_type([vectors * self.vector / 2]));
        submit(Command::new(program, launch.groups, THREADS, params))
    }
}
