//! `take.wgsl` and `scatter.wgsl`.

use truespan_core::formula::Domain;
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::index::{EARLIER, INDICES, IndexOp, OUT, SOURCE, Side, Step};
use truespan_core::{DType, KernelSpec, Result};

use super::walk::{RUN, Track, Walk};
use super::{MOST_TURNS, Recipe, Submit, THREADS};
use crate::dispatch::{Dispatch, Params, Slot, Slots};
use crate::shader::{Shader, Value};

const ROUNDS: u64 = 8;
/// Threads that keep a large GPU busy, and the most that share a column. Each looks through all the
/// indices, so more would cost time.
const SCATTERING_THREADS: u64 = 1 << 16;
const MOST_OWNERS: u64 = 64;

pub(super) struct Indexing<'a> {
    problem: &'a Problem,
    op: IndexOp,
    spec: KernelSpec,
}

/// A tensor of a scatter. Its track runs along the columns and then one more axis.
struct Tensor(Slot, DType, Track);

impl<'a> Indexing<'a> {
    pub fn new(problem: &'a Problem, op: IndexOp) -> Self {
        let tiles_per_group = if op == IndexOp::Take { THREADS * ROUNDS } else { THREADS };
        Self { problem, op, spec: KernelSpec { tiles_per_group, ..op.spec(problem, RUN, MOST_TURNS) } }
    }

    /// A shader that includes `indexed.wgsl`, and parameters that start with its `Indexed`.
    fn indexed(&self, file: &'static str, launch: &Launch) -> (Shader, Params) {
        let mut params = Params::default();
        for number in self.op.held(self.problem, launch) {
            params.wide(number);
        }
        params.align();
        (Shader::new(file, THREADS).with("GIVEN", self.problem.operands[INDICES].dtype), params)
    }

    fn take(&self, launch: &Launch, slots: &Slots<'_>) -> Result<Dispatch> {
        let (axis, (shader, mut params)) = (self.op.axis(self.problem), self.indexed("take.wgsl", launch));
        let tracks = [OUT, INDICES, SOURCE].map(|operand| Track::of(launch, slots, operand));
        params.numbers([tracks[SOURCE].strides[axis]])?;
        let shader = shader.with("T", Value::bits_of(self.problem.dtype())).with("ROUNDS", ROUNDS);
        Walk::new(&launch.piece.extents[..axis], RUN, tracks).dispatch(shader, launch.groups, params)
    }

    fn step(
        &self,
        launch: &Launch,
        slots: &Slots<'_>,
        [to, from]: [&Tensor; 2],
        step: Step,
    ) -> Result<Dispatch> {
        let (axis, (shader, mut params)) = (self.op.axis(self.problem), self.indexed("scatter.wgsl", launch));
        let (extents, indices) = (&launch.piece.extents, Track::of(launch, slots, INDICES));
        let walk = Walk::new(&extents[..axis], 1, [to, from].map(|side| side.2.clone()));
        let (columns, held, updates) = (walk.steps(), extents[axis], extents[axis + 1]);
        let sharers = (SCATTERING_THREADS / columns).min(held).min(updates).clamp(1, MOST_OWNERS);
        let owners = if step == Step::Copy { held } else { 1 << sharers.ilog2() };
        params.numbers([updates, owners])?.numbers([to, from].map(|side| side.2.strides[axis]))?;
        params.numbers([indices.first.cast_signed(), indices.strides[0]])?;
        let adds = self.op == IndexOp::Scatter { adds: true };
        let name = |side: &Tensor| if adds { side.1.into() } else { Value::bits_of(side.1) };
        let shader = shader
            .computing(Domain::of(adds.then_some(self.problem.dtype())), None)
            .with("TO", name(to))
            .with("FROM", name(from))
            .with("ADDS", adds && step == Step::Land)
            .with("TO_PAIRS", adds && to.1 == DType::F64)
            .with("FROM_PAIRS", adds && from.1 == DType::F64)
            .with("COPIES_ALL", step == Step::Copy)
            .with("COPIES_NAMED", step == Step::CopyNamed);
        let dispatch = walk.dispatch(shader, (columns * owners).div_ceil(THREADS), params)?;
        Ok(Dispatch { operands: Some([to.0, from.0, Slot::Operand(INDICES)]), ..dispatch })
    }
}

impl Recipe for Indexing<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.op.workspace(self.problem, extents)
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        if self.op == IndexOp::Take {
            return submit(self.take(launch, slots)?);
        }
        let operand = |at| Tensor(Slot::Operand(at), self.problem.dtype(), Track::of(launch, slots, at));
        let tensor = |side| match side {
            Side::Out => Ok(operand(OUT)),
            Side::Earlier => Ok(operand(EARLIER)),
            Side::Updates => Ok(operand(SOURCE)),
            Side::Totals => self.op.totals(self.problem, launch).map(|(_, dtype, strides)| {
                let slot = if launch.carry.is_some() { Slot::Carry } else { Slot::Workspace };
                let first = slots.get(slot).map_or(0, |bound| bound.first / dtype.size());
                Tensor(slot, dtype, Track { first, strides })
            }),
        };
        let in_place = slots.are_one(Slot::Operand(OUT), Slot::Operand(EARLIER));
        for (step, to, from) in self.op.landing(self.problem, launch).steps(launch, in_place) {
            submit(self.step(launch, slots, [&tensor(to)?, &tensor(from)?], step)?)?;
        }
        Ok(())
    }
}
