//! `take.wgsl` and `scatter.wgsl`.

use truespan_core::formula::Domain;
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::index::{EARLIER, INDICES, IndexOp, OUT, SOURCE};
use truespan_core::{DType, KernelSpec, Result};

use super::product::WORD;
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
struct Side(Slot, DType, Track);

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

    /// One pass of a scatter: its updates, or else a copy of every position.
    fn pass(
        &self,
        launch: &Launch,
        slots: &Slots<'_>,
        [to, from]: [&Side; 2],
        copies: bool,
    ) -> Result<Dispatch> {
        let (axis, (shader, mut params)) = (self.op.axis(self.problem), self.indexed("scatter.wgsl", launch));
        let (extents, indices) = (&launch.piece.extents, Track::of(launch, slots, INDICES));
        let walk = Walk::new(&extents[..axis], 1, [to, from].map(|side| side.2.clone()));
        let (columns, held, updates) = (walk.steps(), extents[axis], extents[axis + 1]);
        let sharers = (SCATTERING_THREADS / columns).min(held).min(updates).clamp(1, MOST_OWNERS);
        let owners = if copies { held } else { 1 << sharers.ilog2() };
        params.numbers([updates, owners])?.numbers([to, from].map(|side| side.2.strides[axis]))?;
        params.numbers([indices.first.cast_signed(), indices.strides[0]])?;
        let adds = self.op == IndexOp::Scatter { adds: true };
        let name = |side: &Side| if adds { side.1.into() } else { Value::bits_of(side.1) };
        let shader = shader
            .computing(Domain::of(adds.then_some(to.1)), None)
            .with("TO", name(to))
            .with("FROM", name(from))
            .with("ADDS", adds && !copies)
            .with("COPIES", copies);
        let dispatch = walk.dispatch(shader, (columns * owners).div_ceil(THREADS), params)?;
        Ok(Dispatch { operands: Some([to.0, from.0, Slot::Operand(INDICES)]), ..dispatch })
    }
}

impl Recipe for Indexing<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.op.workspace(self.problem.dtype(), extents)
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        if self.op == IndexOp::Take {
            return submit(self.take(launch, slots)?);
        }
        let [out, earlier, updates] = [OUT, EARLIER, SOURCE]
            .map(|at| Side(Slot::Operand(at), self.problem.dtype(), Track::of(launch, slots, at)));
        let apart = self.op.totals(launch)?.map(|(_, strides)| {
            let slot = if launch.carry.is_some() { Slot::Carry } else { Slot::Workspace };
            Side(
                slot,
                DType::F32,
                Track { first: slots.get(slot).map_or(0, |bound| bound.first / WORD), strides },
            )
        });
        let totals = apart.as_ref().unwrap_or(&out);
        if !launch.resumes && !slots.are_one(totals.0, earlier.0) {
            submit(self.pass(launch, slots, [totals, &earlier], true)?)?;
        }
        submit(self.pass(launch, slots, [totals, &updates], false)?)?;
        if launch.finishes && apart.is_some() {
            submit(self.pass(launch, slots, [&out, totals], true)?)
        } else {
            Ok(())
        }
    }
}
