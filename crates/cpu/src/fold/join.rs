//! Joins the states of each row's chunks, in the order that [`truespan_core::problem::fold`] lays down.

use std::cell::Cell;

use truespan_core::formula::Reduction;
use truespan_core::plan::Launch;
use truespan_core::problem::fold::{LEVELS, RADIX, Sweep, track};
use truespan_core::{Context, Result};

use super::{Chunks, Fold, Kept, LINES};
use crate::autovec::{load, store};
use crate::number::Plain;
use crate::walk::Tiles;

type Levels<N> = [Kept<N>; LEVELS as usize];

/// Either may be empty.
#[inline(always)]
fn joined<N: Plain>(reduction: Reduction, earlier: Kept<N>, later: Kept<N>) -> Kept<N> {
    let is_true = |number: N| number.to_count() != 0;
    if !is_true(earlier.state[0]) || !is_true(later.state[0]) {
        return if is_true(earlier.state[0]) { earlier } else { later };
    }
    if reduction.locates() {
        return if is_true(reduction.is_better(earlier.state, later.state)) { later } else { earlier };
    }
    Kept { state: reduction.joined(earlier.state, later.state), position: 0 }
}

impl<N: Plain> Fold<'_, N> {
    /// Leaves each row's total or its unfinished blocks, and writes a reduction's results once they are known.
    pub(super) fn join(
        &self,
        rows: &Chunks,
        sweep: &Sweep,
        launch: &Launch,
        context: &Context<'_>,
    ) -> Result<()> {
        let reduction = self.folding.reduction;
        let lines = (LINES * LINES / sweep.chunks as usize).clamp(1, LINES);
        let tiles = Tiles::new(&rows.only([track::STATE]), lines).costing(sweep.chunks as usize * 64);
        tiles.for_each(self.cpu, context, &|ranges| {
            let (rows, mut totals) = (rows.part(ranges), Vec::with_capacity(LINES));
            // SAFETY: each row has states and a total of its own, in windows that the checker has passed.
            unsafe {
                rows.for_each_point(|place| match reduction.scans() {
                    true => add_up::<N>(place, sweep, launch),
                    false => {
                        let total = Cell::default();
                        reduction.specialised(
                            #[inline(always)]
                            |reduction| total.set(join_row(reduction, place, sweep, launch)),
                        );
                        totals.push(total.get());
                    }
                });
                if sweep.ends_rows && !reduction.applies() && !reduction.scans() {
                    self.conclude(reduction, &rows, |row| totals[row]);
                }
            }
        })
    }
}

#[inline(always)]
unsafe fn join_row<N: Plain>(
    reduction: Reduction,
    place: [usize; track::COUNT],
    sweep: &Sweep,
    launch: &Launch,
) -> Kept<N> {
    // SAFETY: the caller's; a launch that resumes, or that leaves rows unfinished, has a carry.
    unsafe {
        let mut levels: Levels<N> =
            if launch.resumes { load(place[track::TOTAL], 0) } else { Default::default() };
        for chunk in 0..sweep.chunks {
            levels[0] = joined(reduction, levels[0], load(place[track::STATE], chunk as usize));
            let mut done = sweep.first_chunk + chunk + 1;
            for level in 1..levels.len() {
                if !done.is_multiple_of(RADIX) {
                    break;
                }
                let block = std::mem::take(&mut levels[level - 1]);
                (levels[level], done) = (joined(reduction, levels[level], block), done / RADIX);
            }
        }
        if !sweep.ends_rows {
            store(place[track::TOTAL], 0, levels);
            return Kept::default();
        }
        let total =
            levels.into_iter().fold(Kept::default(), |later, earlier| joined(reduction, earlier, later));
        store(place[track::TOTAL], 0, total);
        total
    }
}

/// Leaves in each chunk's state the sum of all that come before it.
unsafe fn add_up<N: Plain>(place: [usize; track::COUNT], sweep: &Sweep, launch: &Launch) {
    let running = |state: usize| state + std::mem::offset_of!(Kept<N>, position);
    // SAFETY: the caller's; a total takes the 8 bytes of a position.
    unsafe {
        let mut sum: N::Total =
            if launch.resumes { load(running(place[track::TOTAL]), 0) } else { Default::default() };
        for state in
            (0..sweep.chunks as usize).map(|chunk| place[track::STATE] + chunk * size_of::<Kept<N>>())
        {
            store(running(state), 0, sum);
            sum = sum + load::<Kept<N>>(state, 0).state[1].widen();
        }
        if launch.carry.is_some() {
            store(running(place[track::TOTAL]), 0, sum);
        }
    }
}
