//! `stencil.cu`.

use truespan_core::formula::Domain;
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::conv::{self, SPACE, W, X};
use truespan_core::problem::stencil::{self, CHANNELS, HEIGHT, StencilOp, TAPS, WIDTH};
use truespan_core::{Bindings, KernelSpec, Result};

use super::map::{THREADS, VECTOR_BYTES, address, edge, index_type};
use super::{Recipe, Submit};
use crate::command::{Command, Params};
use crate::program::{Program, Value};

const MOST_IN_VECTOR: u64 = 8;

pub(super) struct Stencil<'a> {
    problem: &'a Problem,
    op: StencilOp,
    vector: u64,
    spec: KernelSpec,
}

impl<'a> Stencil<'a> {
    pub fn new(problem: &'a Problem, op: StencilOp) -> Self {
        let vector = (VECTOR_BYTES / problem.dtype().size()).min(MOST_IN_VECTOR);
        let spec = KernelSpec {
            tiles_per_group: THREADS,
            ..KernelSpec::new(op.name(), stencil::tilings(problem, vector))
        };
        Self { problem, op, vector, spec }
    }
}

impl Recipe for Stencil<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (problem, dtype) = (self.problem, self.problem.dtype());
        let program = Program::new("stencil.cu")
            .with("T", if self.op == StencilOp::Nearest { Value::bits_of(dtype) } else { dtype.into() })
            .with("Number", Domain::of((self.op != StencilOp::Nearest).then_some(dtype)).dtype())
            .with("OP", self.op as u64)
            .with("TAPS_IN_A_RUN", stencil::TAPS_IN_A_RUN)
            .with("VECTOR", self.vector)
            .with("DIVIDES", conv::reads(problem, launch)?.iter().any(|read| read.divisor > 1));
        let (program, params) = walking(program, problem, launch, bindings, [1; 5], self.vector)?;
        submit(Command::new(program, launch.groups, THREADS, params))
    }
}

/// `program` with what `stencil.cuh` needs, and its parameters. The walk counts each axis in tiles, and the inner one in vectors.
pub(super) fn walking(
    program: Program,
    problem: &Problem,
    launch: &Launch,
    bindings: &Bindings<'_>,
    tile: [u64; 5],
    vector: u64,
) -> Result<(Program, Params)> {
    let (extents, reads) = (&launch.piece.extents, conv::reads(problem, launch)?);
    let mut params = Params::default();
    for operand in 0..4 {
        params.words([address(launch.windows.get(operand), bindings)?]);
    }
    params.reads(&reads).words([extents[HEIGHT], extents[WIDTH]]).words(TAPS.map(|axis| extents[axis]));
    params.signed([X, W].into_iter().flat_map(|operand| stencil::spatial_strides(launch, operand)));
    let steps = stencil::order(problem).map(|axis| extents[axis].div_ceil(tile[axis]));
    let vectors = params.walk(5, &steps, vector, stencil::tracks(problem, launch));
    let reaches = (0..3).flat_map(|axis| {
        let read = reads[axis];
        let steps = [(SPACE[axis], read.step), (TAPS[axis], read.dilation)]
            .map(|(axis, step)| extents[axis].saturating_mul(step));
        steps.into_iter().chain([read.shift.unsigned_abs(), read.length])
    });
    let program = program
        .with("FORMULAS", "")
        .with("EDGE", edge(problem))
        .with("ALONG_CHANNELS", stencil::inner_axis(problem) == CHANNELS)
        .with("Index", index_type(reaches.chain([vectors, extents[CHANNELS]])));
    Ok((program, params))
}
