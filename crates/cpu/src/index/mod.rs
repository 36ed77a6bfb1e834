//! The index family: take and scatter.

mod land;
mod lookup;
mod sift;

use std::ops::Range;

use smallvec::smallvec;
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::index::{EARLIER, INDICES, IndexOp, OUT, SOURCE, Side, Step};
use truespan_core::{Bindings, Context, DType, Kernel, KernelSpec, Result};

use self::land::{adding, casting, replacing};
use self::lookup::{Land, Lookup, Widen, widening};
use self::sift::sifting;
use crate::Cpu;
use crate::map::cast::Converter;
use crate::walk::{Loop, Mover, Nest, Room, TILE_BYTES, Tiles, Track};

/// What the planner counts as one group.
const GROUP_POINTS: u64 = 1024;
/// The most updates in a launch, between two of which a call can be stopped.
const MOST_UPDATES: u64 = 1 << 22;
/// Rows of a scatter at least this long land whole.
const LONG_ROW: usize = 16;
/// The least part of the axis that is worth an owner of shorter ones. Within a core's own cache they land about as
/// fast as their indices are sifted.
const OWNED_BYTES: u64 = 256 << 10;

struct Indexing<'a> {
    cpu: &'a Cpu,
    problem: &'a Problem,
    spec: KernelSpec,
    op: IndexOp,
    mover: Mover,
    widen: Option<Widen>,
}

pub(crate) fn select<'a>(cpu: &'a Cpu, problem: &'a Problem, op: IndexOp) -> Result<Box<dyn Kernel + 'a>> {
    let dtype = problem.dtype();
    let widen = widening(cpu.isa(), problem.operands[INDICES].dtype)?;
    let spec = KernelSpec { tiles_per_group: GROUP_POINTS, ..op.spec(problem, 1, MOST_UPDATES) };
    Ok(Box::new(Indexing { cpu, problem, spec, op, mover: Mover::new(cpu.isa(), dtype.size()), widen }))
}

/// What an index names: the inner loop, which then leaves the nest, or else one element.
fn take_row(nest: &mut Nest<3>, is_inner: bool) -> Loop<2> {
    let row = is_inner.then(|| nest.loops.pop()).flatten().unwrap_or(Loop::ONCE);
    Loop { extent: row.extent, steps: [row.steps[OUT], row.steps[SOURCE]] }
}

impl Indexing<'_> {
    /// Every position that the launch holds.
    fn lookup(&self, launch: &Launch, steps: [isize; 2], row: Loop<2>) -> Lookup {
        let [length, first, held] = self.op.held(self.problem, launch);
        Lookup {
            widen: self.widen,
            sift: sifting(self.cpu.isa()),
            length,
            first,
            wanted: 0..held,
            repeats: None,
            steps,
            row,
        }
    }

    fn take(&self, launch: &Launch, [out, indices, source]: [Track; 3], context: &Context<'_>) -> Result<()> {
        let axis = self.op.axis(self.problem);
        let steps = [0, source.steps[axis]];
        let nest = Nest::new(&launch.piece.extents[..axis], [out, indices, source]).joined();
        let tiles = Tiles::new(&nest.only([OUT]), TILE_BYTES / self.mover.size());
        let land = replacing(self.problem.dtype());
        tiles.for_each(self.cpu, context, &|ranges| {
            let mut tile = nest.part(ranges);
            let shares_index = tile.inner().steps[INDICES] == 0 && tile.inner().extent > 1;
            let row = take_row(&mut tile, shares_index);
            // SAFETY: the tiles are disjoint parts of windows that the checker has passed, and the
            // positions lie in the source's.
            unsafe { self.lookup(launch, steps, row).follow(&tile, land) }
        })
    }

    /// A byte for each position, where counting its updates costs little beside the totals that it spares.
    fn count_bytes(&self, extents: &[u64]) -> u64 {
        match extents {
            [.., row, held, _] if self.spec.carry_bytes > 0 && *row >= LONG_ROW as u64 => *held,
            _ => 0,
        }
    }

    /// Counts the updates of each position that has any, up to 255. Gives the address of the counts and
    /// whether any is over 1, or nothing if the workspace has no room for counts.
    fn count_updates(&self, launch: &Launch, bindings: &Bindings<'_>) -> Result<Option<(usize, bool)>> {
        let (axis, extents) = (self.op.axis(self.problem), &launch.piece.extents);
        let Some(workspace) = launch.workspace.as_ref().filter(|_| self.count_bytes(extents) > 0) else {
            return Ok(None);
        };
        let counts = (bindings.address(workspace)? + self.op.workspace(self.problem, extents)) as usize;
        let indices = Track::of_window(&launch.windows[INDICES], bindings)?;
        let along = Loop { extent: extents[axis + 1] as usize, steps: [0, indices.steps[0], 0] };
        let nest = |first| Nest { firsts: [first, indices.first, 0], loops: smallvec![along] };
        let (each, mut repeated) = (self.lookup(launch, [1, 0], Loop::ONCE), 0u8);
        // This one counts all the repeats together, in `repeated`.
        let all = Lookup { repeats: Some((counts, true)), ..self.lookup(launch, [0, 0], Loop::ONCE) };
        // SAFETY: the indices' window has passed the checker, and the workspace has a byte for each position.
        unsafe {
            each.follow(&nest(counts), land::clear_count);
            each.follow(&nest(counts), land::raise_count);
            all.follow(&nest(&raw mut repeated as usize), land::raise_count);
        }
        Ok(Some((counts, repeated > 0)))
    }

    /// Any step but the copy of every position. Each task owns some columns, or else some positions, and looks
    /// through all the indices for those.
    fn scatter(
        &self,
        launch: &Launch,
        (step, land): (Step, Land),
        [to, indices, from]: [Track; 3],
        counts: Option<usize>,
        context: &Context<'_>,
    ) -> Result<()> {
        let axis = self.op.axis(self.problem);
        let (held, updates) = (launch.piece.extents[axis], launch.piece.extents[axis + 1] as usize);
        let (by_update, by_position) = match step {
            Step::CopyRepeated => (0, from.steps[axis]),
            _ => (from.steps[axis], 0),
        };
        let (along, steps) = (
            Loop { extent: updates, steps: [0, indices.steps[0], by_update] },
            [to.steps[axis], by_position],
        );
        let mut nest =
            Nest::new(&launch.piece.extents[..axis], [to, Track::constant(indices.first, axis), from])
                .joined();
        let is_small = updates * nest.points() < TILE_BYTES;
        let is_wide = nest.inner().extent >= LONG_ROW || nest.points() < LONG_ROW;
        // A row that is less dense than the updates would draw in a cache line for each element.
        let is_dense =
            updates < LONG_ROW || nest.inner().steps[OUT].unsigned_abs() <= steps[0].unsigned_abs();
        let row = take_row(&mut nest, is_wide && is_dense);
        let repeats = counts.map(|counts| (counts, step != Step::LandUnrepeated));
        let follow = |mut columns: Nest<3>, wanted| {
            columns.loops.push(along);
            // SAFETY: the windows have passed the checker, and no other task has these positions of these columns.
            unsafe { Lookup { wanted, repeats, ..self.lookup(launch, steps, row) }.follow(&columns, land) }
        };
        let threads = self.cpu.threads();
        if !is_dense && nest.points() >= threads {
            let tiles = Tiles::new(&nest.only([OUT]), TILE_BYTES.div_ceil(updates * size_of::<i64>()));
            return tiles
                .costing(updates * size_of::<i64>())
                .for_each(self.cpu, context, &|ranges| follow(nest.part(ranges), 0..held));
        }
        let owners = match row.extent {
            _ if is_small => 1,
            LONG_ROW.. => threads,
            _ => (held * steps[0].unsigned_abs() as u64 / OWNED_BYTES).clamp(1, threads as u64) as usize,
        };
        let share = held.div_ceil(owners as u64);
        self.cpu.for_each_task(owners as u64, owners, context, &|_, owner| {
            follow(nest.clone(), owner * share..held.min((owner + 1) * share));
        })
    }

    /// Copies a box of the output's dtype to or from the totals, in the given order.
    fn convert(&self, nest: &Nest<2>, dtypes: [DType; 2], context: &Context<'_>) -> Result<()> {
        if dtypes[0] == dtypes[1] {
            // SAFETY: the tiles are disjoint parts of windows that the checker has passed.
            let copy = |ranges: &[Range<usize>]| unsafe { self.mover.copy(nest.part(ranges)) };
            return Tiles::new(nest, TILE_BYTES / self.mover.size()).for_each(self.cpu, context, &copy);
        }
        let total = if dtypes[0] == self.problem.dtype() { dtypes[1] } else { dtypes[0] };
        let [to, from] = dtypes.map(|dtype| Converter::new(self.cpu.isa(), dtype, total));
        let (to, from) = (to?, from?);
        Tiles::new(nest, Room::BYTES / total.size() as usize).for_each(self.cpu, context, &|ranges| {
            let (tile, mut room) = (nest.part(ranges), Room::new());
            // SAFETY: as above, and the tiles fit the room.
            unsafe { to.write(&tile.only([0]), from.read(&tile.only([1]), room.address())) }
        })
    }
}

impl Kernel for Indexing<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.op.workspace(self.problem, extents).saturating_add(self.count_bytes(extents))
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        let track = |operand: usize| Track::of_window(&launch.windows[operand], bindings);
        if self.op == IndexOp::Take {
            return self.take(launch, [track(OUT)?, track(INDICES)?, track(SOURCE)?], context);
        }
        let operand = |operand: usize| track(operand).map(|track| (track, self.problem.dtype()));
        let tensor = |side| match side {
            Side::Out => operand(OUT),
            Side::Earlier => operand(EARLIER),
            Side::Updates => operand(SOURCE),
            Side::Totals => {
                let (window, dtype, strides) = self.op.totals(self.problem, launch)?;
                let steps = strides.iter().map(|&stride| stride as isize * dtype.size() as isize).collect();
                Ok((Track { first: bindings.address(window)? as usize, steps }, dtype))
            }
        };
        let mut counts = None;
        for (step, to, from) in
            self.op.steps(self.problem, launch, track(OUT)?.first == track(EARLIER)?.first)
        {
            let ((to, to_dtype), (from, from_dtype)) = (tensor(to)?, tensor(from)?);
            let land = match step {
                Step::Copy => {
                    let extents = &launch.piece.extents[..launch.piece.extents.len() - 1];
                    self.convert(&Nest::new(extents, [to, from]), [to_dtype, from_dtype], context)?;
                    continue;
                }
                Step::CopyRepeated => casting(to_dtype, from_dtype)?,
                _ if self.op == (IndexOp::Scatter { adds: true }) => adding(to_dtype, from_dtype)?,
                _ => replacing(to_dtype),
            };
            if step == Step::LandUnrepeated {
                match self.count_updates(launch, bindings)? {
                    None => continue,
                    Some((address, true)) => counts = Some(address),
                    // The steps after this one are all for repeated positions.
                    Some((_, false)) => {
                        return self.scatter(
                            launch,
                            (step, land),
                            [to, track(INDICES)?, from],
                            None,
                            context,
                        );
                    }
                }
            }
            self.scatter(launch, (step, land), [to, track(INDICES)?, from], counts, context)?;
        }
        Ok(())
    }
}
