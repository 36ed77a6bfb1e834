//! `stencil.wgsl`.

use truespan_core::formula::Domain;
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::conv::{BIAS, SPACE, W, X};
use truespan_core::problem::stencil::{self, StencilOp, TAPS};
use truespan_core::{KernelSpec, Result};

use super::edges::{edge, ensure_narrow_reach, push_sampling};
use super::walk::{RUN, Track, Walk};
use super::{MOST_TURNS, Recipe, Submit, THREADS};
use crate::dispatch::{Params, Slots};
use crate::shader::{Shader, Value};

const _: () = assert!(stencil::MOST_TAPS <= MOST_TURNS);

pub(super) struct Stencil<'a> {
    problem: &'a Problem,
    op: StencilOp,
    /// The elements that a thread takes.
    width: u64,
    spec: KernelSpec,
}

impl<'a> Stencil<'a> {
    pub fn new(problem: &'a Problem, op: StencilOp) -> Result<Self> {
        let taps = TAPS.iter().fold(1u64, |taps, &axis| taps.saturating_mul(problem.axes[axis].extent));
        ensure_narrow_reach(problem)?;
        let width = if taps * RUN <= MOST_TURNS { RUN } else { 1 };
        let spec = KernelSpec {
            tiles_per_group: THREADS,
            ..KernelSpec::new(op.name(), stencil::tilings(problem, width))
        };
        Ok(Self { problem, op, width, spec })
    }
}

impl Recipe for Stencil<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (problem, extents, mut params) = (self.problem, &launch.piece.extents, Params::default());
        push_sampling(&mut params, problem, launch)?;
        for operand in [X, W] {
            params.numbers(stencil::spatial_strides(launch, operand))?.align();
        }
        params.numbers(TAPS.map(|axis| extents[axis]))?.bits([(launch.windows.len() > BIAS).into()]);

        let order = stencil::order(problem);
        let operands = stencil::tracks(problem, launch).into_iter().enumerate();
        let operands = operands
            .map(|(at, strides)| Track { strides: strides[..].into(), ..Track::of(launch, slots, at) });
        let coordinates = SPACE
            .map(|own| Track { first: 0, strides: order.iter().map(|&axis| (axis == own).into()).collect() });
        let (dtype, moves) = (problem.dtype(), self.op == StencilOp::Nearest);
        let shader = Shader::new("stencil.wgsl", THREADS)
            .computing(Domain::of((!moves).then_some(dtype)), None)
            .with("T", if moves { Value::bits_of(dtype) } else { dtype.into() })
            .with("OP", self.op as u64)
            .with("TAPS_IN_A_RUN", stencil::TAPS_IN_A_RUN)
            .with("EDGE", edge(problem)?)
            .with("DIVIDES", moves || self.op == StencilOp::Linear);
        let walked = order.map(|axis| extents[axis]);
        submit(Walk::new(&walked, self.width, operands.chain(coordinates)).dispatch(
            shader,
            launch.groups,
            params,
        )?)
    }
}
