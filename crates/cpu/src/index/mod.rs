//! The index family: take and scatter.

mod groups;
mod land;
mod lookup;
mod sift;
mod sum;

use std::ops::Range;

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::index::{EARLIER, INDICES, IndexOp, Landing, OUT, SOURCE, Side, Step};
use truespan_core::{Bindings, Context, DType, Kernel, KernelSpec, Limits, Result, error};

use self::groups::{Group, Groups};
use self::land::{adding, replacing};
use self::lookup::{Land, Lookup, Widen, widening};
use self::sift::sifting;
use self::sum::{Rows, summing};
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
/// A task takes at least so many of a row's columns, since it walks its groups' links anew.
const LEAST_COLUMNS: usize = 256;
/// Filling and rounding so many totals costs about as much as linking one update to its group.
const TOTALS_PER_LINK: u64 = 4;

struct Indexing<'a> {
    cpu: &'a Cpu,
    problem: &'a Problem,
    spec: KernelSpec,
    op: IndexOp,
    mover: Mover,
    widen: Option<Widen>,
    prefers_groups: bool,
}

pub(crate) fn select<'a>(
    cpu: &'a Cpu,
    problem: &'a Problem,
    op: IndexOp,
    limits: &Limits,
) -> Result<Box<dyn Kernel + 'a>> {
    let dtype = problem.dtype();
    let widen = widening(cpu.isa(), problem.operands[INDICES].dtype)?;
    let mut spec = KernelSpec { tiles_per_group: GROUP_POINTS, ..op.spec(problem, 1, MOST_UPDATES) };
    let prefers_groups = spec.carry_bytes > 0 && prefers_groups(problem, limits);
    if prefers_groups {
        spec.axes[op.axis(problem)].most = groups::NONE.into();
    }
    let mover = Mover::new(cpu.isa(), dtype.size());
    Ok(Box::new(Indexing { cpu, problem, spec, op, mover, widen, prefers_groups }))
}

/// Whether to sum a scatter's updates by groups, with the same bits and no totals in memory. Totals cost less where
/// they are few beside the updates and lie close together, and they suit any scratch without a carry.
fn prefers_groups(problem: &Problem, limits: &Limits) -> bool {
    let (Some(updates), [columns @ .., indexed]) = (problem.axes.last(), &problem.operands[OUT].dims[..])
    else {
        return false;
    };
    let (row, step) = columns.last().map_or((1, 0), |row| (row.extent, row.stride.unsigned_abs()));
    let is_sparse =
        updates.extent <= indexed.extent.min(indexed.extent.saturating_mul(row) / TOTALS_PER_LINK);
    let has_long_rows = row >= LONG_ROW as u64 && step <= indexed.stride.unsigned_abs();
    (is_sparse || has_long_rows) && Groups::workspace([1, updates.extent]) <= limits.scratch / 2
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

    /// Whether a piece has only some of the updates, and so must carry any totals.
    fn is_cut(&self, extents: &[u64]) -> bool {
        extents.last() != self.problem.axes.last().map(|updates| &updates.extent)
    }

    fn sums_groups(&self, extents: &[u64]) -> bool {
        self.prefers_groups && !self.is_cut(extents)
    }

    /// A scatter's columns, less the row that lands at once for each index, and whether they are dense enough for one.
    fn columns(&self, launch: &Launch, [to, from]: [Track; 2], middle: usize) -> (Nest<3>, Loop<2>, bool) {
        let (axis, [_, updates]) = (self.op.axis(self.problem), IndexOp::counts(&launch.piece.extents));
        let by_position = to.steps[axis].unsigned_abs();
        let mut nest =
            Nest::new(&launch.piece.extents[..axis], [to, Track::constant(middle, axis), from]).joined();
        let is_wide = nest.inner().extent >= LONG_ROW || nest.points() < LONG_ROW;
        // A row that is less dense than the updates would draw in a cache line for each element.
        let is_dense = updates < LONG_ROW as u64 || nest.inner().steps[OUT].unsigned_abs() <= by_position;
        let row = take_row(&mut nest, is_wide && is_dense);
        (nest, row, is_dense)
    }

    /// Each task owns some groups in some columns.
    fn sum_groups(
        &self,
        launch: &Launch,
        [to, indices, from]: [Track; 3],
        bindings: &Bindings<'_>,
        context: &Context<'_>,
    ) -> Result<()> {
        let kept = launch.workspace.as_ref().zip(self.op.total_dtype(self.problem));
        let (workspace, total) = kept.ok_or_else(|| error!(Internal, "the scatter has no groups"))?;
        let (axis, updates) =
            (self.op.axis(self.problem), IndexOp::counts(&launch.piece.extents)[1] as usize);
        let (held, workspace) =
            (self.lookup(launch, [0; 2], Loop::ONCE), bindings.address(workspace)? as usize);
        // SAFETY: the indices' window and the workspace have passed the checker.
        let Groups { address, count, links } = unsafe { Groups::new(held, &indices, updates, workspace) };
        if count == 0 {
            return Ok(());
        }
        let (sum, steps) =
            (summing(self.cpu.isa(), self.problem.dtype(), total)?, [to.steps[axis], from.steps[axis]]);
        let (mut nest, row, _) = self.columns(launch, [to, from], address);
        nest.loops.push(Loop { extent: count, steps: [0, size_of::<Group>() as isize, 0] });
        nest.loops.push(Loop { extent: row.extent, steps: [row.steps[0], 0, row.steps[1]] });
        let point_bytes = updates.div_ceil(count) * self.mover.size();
        let points = (TILE_BYTES / point_bytes).max(row.extent.min(LEAST_COLUMNS));
        Tiles::new(&nest.only([OUT]), points).costing(point_bytes).for_each(self.cpu, context, &|ranges| {
            let mut tile = nest.part(ranges);
            let (row, groups) = (take_row(&mut tile, true), tile.inner().extent);
            // SAFETY: the windows have passed the checker, and no other task has these positions of these columns.
            tile.for_each_row(|firsts| unsafe { sum(Rows { firsts, groups, links, steps, row }) });
        })
    }

    /// Each task owns some columns, or else some positions, and looks through all the indices for those.
    fn scatter(
        &self,
        launch: &Launch,
        land: Land,
        [to, indices, from]: [Track; 3],
        context: &Context<'_>,
    ) -> Result<()> {
        let (axis, [held, updates]) = (self.op.axis(self.problem), IndexOp::counts(&launch.piece.extents));
        let (updates, steps) = (updates as usize, [to.steps[axis], 0]);
        let along = Loop { extent: updates, steps: [0, indices.steps[0], from.steps[axis]] };
        let (nest, row, is_dense) = self.columns(launch, [to, from], indices.first);
        let is_small = updates * nest.points() * row.extent < TILE_BYTES;
        let follow = |mut columns: Nest<3>, wanted| {
            columns.loops.push(along);
            // SAFETY: the windows have passed the checker, and no other task has these positions of these columns.
            unsafe { Lookup { wanted, ..self.lookup(launch, steps, row) }.follow(&columns, land) }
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
        match self.sums_groups(extents) {
            true => Groups::workspace(IndexOp::counts(extents)),
            false if self.is_cut(extents) => 0,
            false => self.op.workspace(self.problem, extents),
        }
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
        let (extents, in_place) = (&launch.piece.extents, track(OUT)?.first == track(EARLIER)?.first);
        let has_totals = self.spec.carry_bytes > 0 && !self.sums_groups(extents);
        for (step, to, from) in
            if has_totals { Landing::Totals } else { Landing::Out }.steps(launch, in_place)
        {
            let ((to, to_dtype), (from, from_dtype)) = (tensor(to)?, tensor(from)?);
            if step == Step::Copy {
                let nest = Nest::new(&extents[..extents.len() - 1], [to, from]);
                self.convert(&nest, [to_dtype, from_dtype], context)?;
            } else if self.sums_groups(extents) {
                self.sum_groups(launch, [to, track(INDICES)?, from], bindings, context)?;
            } else {
                let adds = self.op == IndexOp::Scatter { adds: true };
                let land = if adds { adding(to_dtype, from_dtype)? } else { replacing(to_dtype) };
                self.scatter(launch, land, [to, track(INDICES)?, from], context)?;
            }
        }
        Ok(())
    }
}
