//! `take.cu` and `scatter.cu`.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::index::{EARLIER, INDICES, IndexOp, OUT, SOURCE, Side, Step};
use truespan_core::{Bindings, DType, KernelSpec, PerAxis, Result};

use super::map::{THREADS, VECTOR_BYTES, address, index_type, strides};
use super::{Recipe, Submit};
use crate::command::{Command, Params};
use crate::program::{Program, Value};

const ROUNDS: u64 = 2;
/// Warps that keep a large card busy. Each looks through all the indices, so more would cost time.
const SCATTERING_WARPS: u64 = 8192;

/// Up to this many updates, looking through them all costs less than marking their positions.
const FEW_UPDATES: u64 = 256;
const MARK_BYTES: u64 = 4;
/// The longest list of one position's updates. Each warp of a row walks it once for each of them, so rows of
/// many warps take shorter lists.
const LONGEST_LIST: u64 = 256;
const MOST_STEPS_PER_UPDATE: u64 = 1024;

/// One kernel of a scatter. The numbers are those of `scatter.cu`.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Copies or casts every position, to start or end the totals.
    Copy = 0,
    /// Clears the marks of the positions that the indices name, and of no others.
    Unmark = 1,
    Mark = 2,
    /// Lands the updates that no other has to come before or after.
    Alone = 3,
    /// Lands those of the positions that have a few.
    Listed = 4,
    /// Lands the others, or without marks all of them.
    InOrder = 5,
    /// Copies or casts the positions that have several.
    CopyRepeated = 6,
}

pub(super) struct Indexing<'a> {
    problem: &'a Problem,
    op: IndexOp,
    vector: u64,
    spec: KernelSpec,
}

/// A tensor of a scatter: its address, its dtype, and its strides along the columns and then one more axis.
struct Track(u64, DType, PerAxis<i64>);

impl<'a> Indexing<'a> {
    pub fn new(problem: &'a Problem, op: IndexOp) -> Self {
        let (dtype, columns) =
            (problem.dtype(), problem.axes[..op.axis(problem)].last().map_or(1, |axis| axis.extent));
        let vector = (VECTOR_BYTES / dtype.size()).min(columns.next_power_of_two());
        let tiles_per_group = if op == IndexOp::Take { THREADS * ROUNDS } else { THREADS / 32 };
        Self {
            problem,
            op,
            vector,
            spec: KernelSpec { tiles_per_group, ..op.spec(problem, vector, u32::MAX.into()) },
        }
    }

    fn program(&self, file: &'static str, rank: usize) -> Program {
        Program::new(file)
            .with("Given", self.problem.operands[INDICES].dtype)
            .with("RANK", rank as u64)
            .with("VECTOR", self.vector)
    }

    fn take(&self, launch: &Launch, bindings: &Bindings<'_>) -> Result<Command> {
        let (axis, mut params) = (self.op.axis(self.problem), Params::default());
        for window in &launch.windows {
            params.words([bindings.address(window)?]);
        }
        let (tracks, rank) = (
            [OUT, INDICES, SOURCE].map(|operand| strides(launch.windows.get(operand))),
            axis.next_power_of_two(),
        );
        params.words(self.op.held(self.problem, launch)).signed([tracks[SOURCE][axis]]);
        let vectors = params.walk(rank, &launch.piece.extents[..axis], self.vector, tracks);
        let program = self
            .program("take.cu", rank)
            .with("T", Value::bits_of(self.problem.dtype()))
            .with("ROUNDS", ROUNDS);
        Ok(Command::new(
            program.with("Index", index_type([vectors * self.vector])),
            launch.groups,
            THREADS,
            params,
        ))
    }

    fn adds(&self) -> bool {
        self.op == IndexOp::Scatter { adds: true }
    }

    /// The marks and their two flags, and then the lists' heads and links.
    fn mark_bytes(&self, extents: &[u64]) -> u64 {
        match extents {
            [.., held, updates] if self.op != IndexOp::Take && *updates > FEW_UPDATES => {
                let lists = if self.adds() { held.saturating_add(*updates) } else { 0 };
                held.saturating_add(2).saturating_add(lists).saturating_mul(MARK_BYTES)
            }
            _ => 0,
        }
    }

    fn pass(
        &self,
        launch: &Launch,
        bindings: &Bindings<'_>,
        [to, from]: [&Track; 2],
        pass: Pass,
    ) -> Result<Command> {
        let (axis, indices, extents) =
            (self.op.axis(self.problem), &launch.windows[INDICES], &launch.piece.extents);
        let (rank, held, updates) = (axis.next_power_of_two(), extents[axis], extents[axis + 1]);
        let mut walk = Params::default();
        let vectors = walk.walk(
            rank,
            &extents[..axis],
            self.vector,
            [to, from].map(|side| side.2[..axis].iter().copied()),
        );
        let owners = 1 << (SCATTERING_WARPS / vectors.div_ceil(32)).min(held).min(updates).max(1).ilog2();
        let mut params = Params::default();
        let marks = address(launch.workspace.as_ref(), bindings)? + self.op.workspace(self.problem, extents);
        let heads = marks + (held + 2) * MARK_BYTES;
        let few = (MOST_STEPS_PER_UPDATE / vectors.div_ceil(32)).clamp(1, LONGEST_LIST);
        params
            .words([to.0, from.0, bindings.address(indices)?, marks, heads, heads + held * MARK_BYTES])
            .words(self.op.held(self.problem, launch));
        params
            .signed([to.2[axis], from.2[axis], indices.dims()[0].stride])
            .words([updates, owners, few])
            .divisors([vectors]);
        params.words(walk.as_words().iter().copied());
        let adds = self.adds();
        let name = |side: &Track| if adds { side.1.into() } else { Value::bits_of(side.1) };
        let program = self.program("scatter.cu", rank).with("To", name(to)).with("From", name(from));
        let threads = match pass {
            Pass::Copy => vectors * held,
            Pass::Unmark | Pass::Mark => updates,
            Pass::Alone | Pass::Listed | Pass::CopyRepeated => {
                vectors.saturating_mul(updates).div_ceil(ROUNDS)
            }
            Pass::InOrder => vectors.next_multiple_of(32) * owners,
        };
        let program = program
            .with("ADDS", adds && !matches!(pass, Pass::Copy | Pass::CopyRepeated))
            .with(
                "MARKED",
                matches!(pass, Pass::Listed | Pass::InOrder | Pass::CopyRepeated)
                    && self.mark_bytes(extents) > 0,
            )
            .with("PASS", pass as u64);
        Ok(Command::new(program, threads.div_ceil(THREADS).min(launch.groups), THREADS, params))
    }
}

impl Recipe for Indexing<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.op.workspace(self.problem, extents).saturating_add(self.mark_bytes(extents))
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        if self.op == IndexOp::Take {
            return submit(self.take(launch, bindings)?);
        }
        let operand = |operand: usize| {
            let window = &launch.windows[operand];
            bindings.address(window).map(|address| Track(address, window.dtype(), strides(Some(window))))
        };
        let track = |side| match side {
            Side::Out => operand(OUT),
            Side::Earlier => operand(EARLIER),
            Side::Updates => operand(SOURCE),
            Side::Totals => {
                let (window, dtype, strides) = self.op.totals(self.problem, launch)?;
                Ok(Track(bindings.address(window)?, dtype, strides))
            }
        };
        let has_marks = self.mark_bytes(&launch.piece.extents) > 0;
        for (step, to, from) in self.op.steps(self.problem, launch, operand(OUT)?.0 == operand(EARLIER)?.0) {
            let passes: &[Pass] = match (step, has_marks) {
                (Step::Copy, _) => &[Pass::Copy],
                (Step::CopyRepeated, _) => &[Pass::CopyRepeated],
                (Step::Land | Step::LandRepeated, false) => &[Pass::InOrder],
                (Step::LandRepeated, true) => &[Pass::Listed, Pass::InOrder],
                (Step::LandUnrepeated, false) => &[],
                (Step::Land, true) if self.adds() => {
                    &[Pass::Unmark, Pass::Mark, Pass::Alone, Pass::Listed, Pass::InOrder]
                }
                (Step::Land | Step::LandUnrepeated, true) => &[Pass::Unmark, Pass::Mark, Pass::Alone],
            };
            for &pass in passes {
                submit(self.pass(launch, bindings, [&track(to)?, &track(from)?], pass)?)?;
            }
        }
        Ok(())
    }
}
