//! The index family: take and scatter.

use std::ops::Range;

use truespan_core::formula::Domain;
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::index::{EARLIER, INDICES, IndexOp, OUT, SOURCE};
use truespan_core::{Bindings, Context, DType, Kernel, KernelSpec, Result};

use crate::Cpu;
use crate::autovec::{load, store};
use crate::element::{Element, with_element};
use crate::map::cast::Converter;
use crate::walk::{Loop, Mover, Nest, Room, TILE_BYTES, Tiles, Track};

/// What the planner counts as one group.
const GROUP_POINTS: u64 = 1024;
/// The most updates in a launch, between two of which a call can be stopped.
const MOST_UPDATES: u64 = 1 << 22;
/// Rows of a scatter at least this long land whole.
const LONG_ROW: usize = 16;

/// Lands a row of updates on a row of totals: their addresses, and the loop over both.
type Land = unsafe fn([usize; 2], Loop<2>);

struct Indexing<'a> {
    cpu: &'a Cpu,
    problem: &'a Problem,
    spec: KernelSpec,
    op: IndexOp,
    mover: Mover,
    land: Land,
    read_index: unsafe fn(usize) -> i64,
}

pub(crate) fn select<'a>(cpu: &'a Cpu, problem: &'a Problem, op: IndexOp) -> Result<Box<dyn Kernel + 'a>> {
    let dtype = problem.dtype();
    let land: Land = match (op, dtype.size()) {
        (IndexOp::Scatter { adds: true }, _) if op.total_bytes(dtype) > 0 => {
            with_element!(dtype, T => add::<f32, T>as Land)?
        }
        (IndexOp::Scatter { adds: true }, _) => with_element!(dtype, T => add::<T, T> as Land)?,
        (_, 1) => replace::<u8>,
        (_, 2) => replace::<u16>,
        (_, 4) => replace::<u32>,
        _ => replace::<u64>,
    };
    let read_index =
        with_element!(problem.operands[INDICES].dtype, T => read_index::<T> as unsafe fn(usize) -> i64)?;
    let spec = KernelSpec { tiles_per_group: GROUP_POINTS, ..op.spec(problem, 1, MOST_UPDATES) };
    Ok(Box::new(Indexing {
        cpu,
        problem,
        spec,
        op,
        mover: Mover::new(cpu.isa(), dtype.size()),
        land,
        read_index,
    }))
}

unsafe fn read_index<T: Element>(address: usize) -> i64 {
    // SAFETY: the caller's.
    unsafe { load::<T>(address, 0).cast() }
}

#[inline(always)]
unsafe fn for_each_pair<Total, T>(firsts: [usize; 2], row: Loop<2>, land: impl Fn(usize, usize)) {
    if row.steps == [size_of::<Total>(), size_of::<T>()].map(|size| size as isize) {
        (0..row.extent)
            .for_each(|at| land(firsts[0] + at * size_of::<Total>(), firsts[1] + at * size_of::<T>()));
    } else {
        (0..row.extent).map(|at| row.advance(firsts, at)).for_each(|[total, update]| land(total, update));
    }
}

unsafe fn replace<T>(firsts: [usize; 2], row: Loop<2>) {
    // SAFETY: the caller's.
    unsafe { for_each_pair::<T, T>(firsts, row, |total, update| store(total, 0, load::<T>(update, 0))) }
}

#[inline(always)]
fn plus<Total: Element, T: Element>(total: Total, update: T) -> Total {
    let is_float = Total::from_f32(0.5).cast::<f32>() == 0.5;
    match size_of::<Total>() {
        4 if is_float => Total::from_f32(total.cast::<f32>() + update.cast::<f32>()),
        _ if is_float => Total::from_f64(total.cast::<f64>() + update.cast::<f64>()),
        _ => Total::from_i64(total.cast::<i64>().wrapping_add(update.cast())),
    }
}

unsafe fn add<Total: Element, T: Element>(firsts: [usize; 2], row: Loop<2>) {
    // SAFETY: the caller's.
    unsafe {
        for_each_pair::<Total, T>(firsts, row, |total, update| {
            store(total, 0, plus(load::<Total>(total, 0), load::<T>(update, 0)))
        });
    }
}

impl Indexing<'_> {
    /// The position, among those `held`, that the index at `address` names.
    unsafe fn position(&self, address: usize, held: &Range<u64>) -> Option<usize> {
        // SAFETY: the caller's.
        let index = unsafe { (self.read_index)(address) };
        let length = self.problem.axes[self.op.axis(self.problem)].extent;
        let position = index.cast_unsigned().wrapping_add(if index < 0 { length } else { 0 });
        held.contains(&position).then(|| (position - held.start) as usize)
    }

    fn take(&self, launch: &Launch, [out, indices, source]: [Track; 3], context: &Context<'_>) -> Result<()> {
        let axis = self.op.axis(self.problem);
        let (held, step) = (launch.piece.range(axis), source.steps[axis]);
        let nest = Nest::new(&launch.piece.extents[..axis], [out, indices, source]).joined();
        let tiles = Tiles::new(&nest.only([OUT]), TILE_BYTES / self.mover.size());
        tiles.for_each(self.cpu, context, &|ranges| {
            let mut tile = nest.part(ranges);
            let shares_index = tile.inner().steps[INDICES] == 0 && tile.inner().extent > 1;
            let row = shares_index.then(|| tile.loops.pop()).flatten().unwrap_or(Loop::ONCE);
            let row = Loop { extent: row.extent, steps: [row.steps[OUT], row.steps[SOURCE]] };
            // SAFETY: the tiles are disjoint parts of windows that the checker has passed, and the
            // position lies in the source's.
            tile.for_each_point(|[out, index, source]| unsafe {
                if let Some(position) = self.position(index, &held) {
                    (self.land)([out, source.wrapping_add(position.wrapping_mul(step as usize))], row);
                }
            });
        })
    }

    /// Each task owns some columns of some positions, and looks through all the indices for those.
    fn scatter(
        &self,
        launch: &Launch,
        [totals, indices, source]: [Track; 3],
        context: &Context<'_>,
    ) -> Result<()> {
        let axis = self.op.axis(self.problem);
        let (held, updates) = (launch.piece.range(axis), launch.piece.extents[axis + 1] as usize);
        let along = Loop { extent: updates, steps: [indices.steps[0], source.steps[axis]] };
        let step = totals.steps[axis];
        let columns = Nest::new(&launch.piece.extents[..axis], [totals, source]).joined();
        let is_wide = columns.inner().extent >= LONG_ROW || columns.points() < LONG_ROW;
        let owners = if updates * columns.points() < TILE_BYTES { 1 } else { self.cpu.threads() };
        let share = (held.end - held.start).div_ceil(owners as u64);
        self.cpu.for_each_task(owners as u64, owners, context, &|_, owner| {
            let own = held.start + owner * share..held.end.min(held.start + (owner + 1) * share);
            let row = if is_wide { columns.inner() } else { Loop::ONCE };
            let rows = Nest {
                firsts: columns.firsts,
                loops: columns.loops[..columns.loops.len().saturating_sub(is_wide.into())].into(),
            };
            rows.for_each_point(|[totals, source]| {
                for [index, update] in (0..updates).map(|at| along.advance([indices.first, source], at)) {
                    // SAFETY: the windows have passed the checker, and no other task has the position.
                    unsafe {
                        let Some(position) = self.position(index, &own) else { continue };
                        let position = position + (own.start - held.start) as usize;
                        (self.land)([totals.wrapping_add(position.wrapping_mul(step as usize)), update], row);
                    }
                }
            });
        })
    }

    /// Copies a box of the output's dtype to or from the totals, in the given order.
    fn convert(&self, nest: &Nest<2>, dtypes: [DType; 2], context: &Context<'_>) -> Result<()> {
        if dtypes[0] == dtypes[1] {
            // SAFETY: the tiles are disjoint parts of windows that the checker has passed.
            let copy = |ranges: &[Range<usize>]| unsafe { self.mover.copy(nest.part(ranges)) };
            return Tiles::new(nest, TILE_BYTES / self.mover.size()).for_each(self.cpu, context, &copy);
        }
        let [to, from] = dtypes.map(|dtype| Converter::new(self.cpu.isa(), dtype, Domain::Single.dtype()));
        let (to, from) = (to?, from?);
        Tiles::new(nest, Room::BYTES / size_of::<f32>()).for_each(self.cpu, context, &|ranges| {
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
        self.op.workspace(self.problem.dtype(), extents)
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        let track = |operand: usize| Track::of_window(&launch.windows[operand], bindings);
        if self.op == IndexOp::Take {
            return self.take(launch, [track(OUT)?, track(INDICES)?, track(SOURCE)?], context);
        }
        let (dtype, extents) =
            (self.problem.dtype(), &launch.piece.extents[..launch.piece.extents.len() - 1]);
        let totals = || match self.op.totals(launch)? {
            Some((window, strides)) => {
                let steps =
                    strides.iter().map(|&stride| stride as isize * size_of::<f32>() as isize).collect();
                Ok(Track { first: bindings.address(window)? as usize, steps })
            }
            None => track(OUT),
        };
        let total_dtype = if self.spec.carry_bytes > 0 { DType::F32 } else { dtype };
        if !launch.resumes && totals()?.first != track(EARLIER)?.first {
            self.convert(&Nest::new(extents, [totals()?, track(EARLIER)?]), [total_dtype, dtype], context)?;
        }
        self.scatter(launch, [totals()?, track(INDICES)?, track(SOURCE)?], context)?;
        if launch.finishes && total_dtype != dtype {
            self.convert(&Nest::new(extents, [track(OUT)?, totals()?]), [dtype, total_dtype], context)?;
        }
        Ok(())
    }
}
