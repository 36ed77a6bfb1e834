//! `elementwise.wgsl`.

use truespan_core::formula::script::Script;
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::elementwise::Formula;
use truespan_core::{DType, KernelSpec, Result, Tiling};

use super::walk::{RUN, Track, Walk};
use super::{Recipe, Submit, THREADS};
use crate::dispatch::{Params, Slots};
use crate::shader::Shader;

const ROUNDS: u64 = 8;

pub(super) struct Elementwise<'a> {
    problem: &'a Problem,
    formula: Formula,
    spec: KernelSpec,
}

impl<'a> Elementwise<'a> {
    pub fn new(problem: &'a Problem, formula: Formula) -> Self {
        let rank = problem.axes.len();
        let axes = (1..=rank).map(|axis| Tiling::tiles(if axis == rank { RUN } else { 1 }));
        let spec = KernelSpec { tiles_per_group: THREADS * ROUNDS, ..KernelSpec::new("elementwise", axes) };
        Self { problem, formula, spec }
    }
}

impl Recipe for Elementwise<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (Formula { function, domain, arguments }, mut params) = (self.formula, Params::default());
        for [first, second] in arguments.map(|argument| argument.encoded().1) {
            params.wide(first).wide(second);
        }
        let tracks = (0..launch.windows.len()).map(|operand| Track::of(launch, slots, operand));
        let position = self.problem.position.as_ref();
        let walk = Walk::new(&launch.piece.extents, RUN, tracks).counting(position, &launch.piece.start);
        let dtype = |operand: usize| launch.windows.get(operand).map_or(DType::U8, |window| window.dtype());
        let shader = ["OUT", "IN0", "IN1", "IN2", "IN3"]
            .into_iter()
            .enumerate()
            .fold(Shader::new("elementwise.wgsl", THREADS), |shader, (at, name)| shader.with(name, dtype(at)))
            .computing(domain, Some(Script::Function(function, domain)))
            .with("ARGUMENTS", self.formula.encoded_kinds())
            .with("ARITY", function.arity() as u64)
            .with("DRAWS", position.is_some())
            .with("ROUNDS", ROUNDS);
        submit(walk.dispatch(shader, launch.groups, params)?)
    }
}
