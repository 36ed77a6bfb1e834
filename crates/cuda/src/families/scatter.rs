//! `scatter.cu`. A few updates land in order. Of many, the last of each position is found by marks, and
//! additions are sorted.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::index::{EARLIER, INDICES, IndexOp, Landing, OUT, SOURCE, Side, Step};
use truespan_core::{Bindings, DType, KernelSpec, PerAxis, Result};

use super::map::{THREADS, address, strides};
use super::sorted_updates::{self, Sorted};
use super::take::vector;
use super::{Recipe, Submit};
use crate::command::{Command, Params};
use crate::program::{Program, Value};

const ROUNDS: u64 = 2;
/// Warps that keep a large card busy. Each looks through all the indices, so more would cost time.
const SCATTERING_WARPS: u64 = 8192;
/// Up to this many updates, looking through them all costs less than marking or sorting them.
const FEW_UPDATES: u64 = 256;
const MARK_BYTES: u64 = 4;

/// One kernel of a scatter. The numbers are those of `scatter.cu`.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Copies or casts every position, to start or end the totals.
    Copy = 0,
    /// Does so to the positions that the indices name.
    CopyNamed = 1,
    /// Lands a few updates.
    InOrder = 2,
    /// Clears the marks of the positions that the indices name, and of no others.
    Unmark = 3,
    Mark = 4,
    /// These write each position's last update. One looks through the updates, and the other through the positions.
    LastByUpdate = 5,
    LastByPosition = 6,
    /// Adds the sorted updates.
    Sorted = 7,
}

pub(super) struct Scatter<'a> {
    problem: &'a Problem,
    adds: bool,
    vector: u64,
    spec: KernelSpec,
}

/// A tensor of a scatter: its address, its dtype, and its strides along the columns and then one more axis.
struct Track(u64, DType, PerAxis<i64>);

impl<'a> Scatter<'a> {
    pub fn new(problem: &'a Problem, adds: bool) -> Self {
        let op = IndexOp::Scatter { adds };
        let vector = vector(problem, op);
        let mut spec = KernelSpec {
            tiles_per_group: THREADS / 32,
            least_groups: sorted_updates::MOST_SEGMENTS,
            ..op.spec(problem, vector, if adds { sorted_updates::MOST_UPDATES } else { u32::MAX.into() })
        };
        spec.axes[op.axis(problem)].most = sorted_updates::MOST_POSITIONS;
        Self { problem, adds, vector, spec }
    }

    fn op(&self) -> IndexOp {
        IndexOp::Scatter { adds: self.adds }
    }

    /// Sorted updates are summed in registers, so that only a carry has totals in memory.
    fn sorts(&self) -> bool {
        self.adds && self.problem.axes.last().is_some_and(|updates| updates.extent > FEW_UPDATES)
    }

    fn pass(
        &self,
        launch: &Launch,
        bindings: &Bindings<'_>,
        [to, from]: [&Track; 2],
        pass: Pass,
        sorted: Sorted,
    ) -> Result<Command> {
        let (op, indices, extents) = (self.op(), &launch.windows[INDICES], &launch.piece.extents);
        let (axis, [held, updates]) = (op.axis(self.problem), IndexOp::counts(extents));
        let (rank, mut walk, mut params) = (axis.next_power_of_two(), Params::default(), Params::default());
        let columns = [to, from].map(|side| side.2[..axis].iter().copied());
        let vectors = walk.walk(rank, &extents[..axis], self.vector, columns);
        let owners = 1 << (SCATTERING_WARPS / vectors.div_ceil(32)).min(held).min(updates).max(1).ilog2();
        let marks = address(launch.workspace.as_ref(), bindings)?;
        params.words([to.0, from.0, bindings.address(indices)?, marks, sorted.entries, sorted.kept]);
        params.words(op.held(self.problem, launch)).signed([
            to.2[axis],
            from.2[axis],
            indices.dims()[0].stride,
        ]);
        params.words([updates, owners]).divisors([vectors]).words(walk.as_words().iter().copied());

        let name = |dtype: DType| if self.adds { dtype.into() } else { Value::bits_of(dtype) };
        let program = Program::new("scatter.cu")
            .with("Given", indices.dtype())
            .with("RANK", rank as u64)
            .with("VECTOR", self.vector)
            .with("To", name(to.1))
            .with("From", name(from.1))
            .with("Total", name(op.total_dtype(self.problem).unwrap_or(to.1)))
            .with("ADDS", self.adds && !matches!(pass, Pass::Copy | Pass::CopyNamed))
            .with("UPDATE_BITS", sorted_updates::UPDATE_BITS)
            .with("PASS", pass as u64);
        let threads = match pass {
            Pass::Copy | Pass::LastByPosition => vectors * held,
            Pass::Unmark | Pass::Mark => updates,
            Pass::CopyNamed | Pass::LastByUpdate | Pass::Sorted => {
                vectors.saturating_mul(updates).div_ceil(ROUNDS)
            }
            Pass::InOrder => vectors.next_multiple_of(32) * owners,
        };
        let clears = (pass == Pass::Mark && updates > held).then_some((marks, held * MARK_BYTES));
        let blocks = threads.div_ceil(THREADS).min(launch.groups);
        Ok(Command { clears, ..Command::new(program, blocks, THREADS, params) })
    }

    fn track(&self, launch: &Launch, bindings: &Bindings<'_>, side: Side) -> Result<Track> {
        let window = &launch.windows[match side {
            Side::Out => OUT,
            Side::Earlier => EARLIER,
            Side::Updates => SOURCE,
            Side::Totals => {
                let (window, dtype, strides) = self.op().totals(self.problem, launch)?;
                return Ok(Track(bindings.address(window)?, dtype, strides));
            }
        }];
        Ok(Track(bindings.address(window)?, window.dtype(), strides(Some(window))))
    }

    fn sort(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<Sorted> {
        let (indices, held) = (&launch.windows[INDICES], self.op().held(self.problem, launch));
        let workspace = address(launch.workspace.as_ref(), bindings)?;
        sorted_updates::sort(launch, (indices, bindings.address(indices)?), held, workspace, submit)
    }
}

impl Recipe for Scatter<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        match IndexOp::counts(extents) {
            [_, ..=FEW_UPDATES] if self.sorts() => 0,
            [_, ..=FEW_UPDATES] => self.op().workspace(self.problem, extents),
            [_, updates] if self.adds => sorted_updates::workspace(updates),
            [held, _] => held.saturating_mul(MARK_BYTES),
        }
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (track, [held, updates]) =
            (|side| self.track(launch, bindings, side), IndexOp::counts(&launch.piece.extents));
        let in_place = track(Side::Out)?.0 == track(Side::Earlier)?.0;
        let landing = match self.sorts() && launch.carry.is_none() {
            true => Landing::Out,
            false => self.op().landing(self.problem, launch),
        };
        for (step, to, from) in landing.steps(launch, in_place) {
            let passes: &[Pass] = match step {
                Step::Copy => &[Pass::Copy],
                Step::CopyNamed => &[Pass::CopyNamed],
                Step::Land if updates <= FEW_UPDATES => &[Pass::InOrder],
                Step::Land if self.adds => &[Pass::Sorted],
                Step::Land if updates > held => &[Pass::Mark, Pass::LastByPosition],
                Step::Land => &[Pass::Unmark, Pass::Mark, Pass::LastByUpdate],
            };
            for &pass in passes {
                let sorted = if pass == Pass::Sorted {
                    self.sort(launch, bindings, submit)?
                } else {
                    Sorted::default()
                };
                submit(self.pass(launch, bindings, [&track(to)?, &track(from)?], pass, sorted)?)?;
            }
        }
        Ok(())
    }
}
