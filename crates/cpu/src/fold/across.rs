//! Chunks side by side, each folding its terms in order.

use std::marker::PhantomData;
use std::ops::Range;

use truespan_core::formula::Reduction;
use truespan_core::problem::fold::track;

use super::{Kept, LINES, Task};
use crate::autovec::{Routine, load, prefetch_early, store};
use crate::gemm::blocks;
use crate::number::Plain;
use crate::walk::{Buffer, Loop, Nest};

/// Takes the address of a [`Task`].
pub(super) struct Across<N>(PhantomData<N>);

/// What each step has found, by step and then by chunk.
type Found<N> = [[N; LINES]; 3];

/// Where the numbers of a slab start, and the bytes from one term's to the next.
type Slab = (usize, isize);

/// How many terms ahead their lines are asked for. Far apart, no processor sees them coming.
const AHEAD: isize = 8;
/// The same for short runs that lie end to end.
const AHEAD_BYTES: usize = 8 << 10;

impl<N: Plain> Routine<usize> for Across<N> {
    #[inline(always)]
    unsafe fn run(task: usize) {
        // SAFETY: it is a task's address, and the task's chunks exist and are at most `LINES`.
        let task = unsafe { &*(task as *const Task<'_, N>) };
        task.fold.folding.reduction.specialised(
            #[inline(always)]
            // SAFETY: as above.
            |reduction| unsafe { run(task, reduction) },
        );
    }
}

impl<N: Plain> Task<'_, N> {
    /// As many terms of every chunk at a time as fill a buffer.
    fn slabs(&self) -> impl Iterator<Item = Range<usize>> {
        blocks(0..self.length, Buffer::BYTES / size_of::<N>() / self.chunks.points())
    }

    /// Whether chunks are runs of numbers that are read once, with nothing written for their elements.
    #[inline(always)]
    fn is_one_pass_in_place(&self, reduction: Reduction) -> bool {
        let is_direct = self.fold.converters[track::X].is_some_and(|converter| converter.is_direct());
        let are_runs = self.steps[track::X] == size_of::<N>() as isize;
        reduction.folds().len() == 1 && !self.spreads && is_direct && are_runs
    }

    /// Some terms of every chunk of one operand.
    fn slab(&self, operand: usize, terms: &Range<usize>) -> Nest<1> {
        let (mut slab, along) =
            (self.chunks.only([operand]), Loop { extent: terms.len(), steps: [self.steps[operand]] });
        slab.firsts = along.advance(slab.firsts, terms.start);
        slab.loops.insert(0, along);
        slab
    }

    unsafe fn read(&self, operand: usize, terms: &Range<usize>, room: &mut Buffer) -> Option<Slab> {
        let (converter, slab) = (self.fold.converters[operand]?, self.slab(operand, terms));
        if operand == track::X && converter.is_direct() && self.chunks.is_packed(operand, size_of::<N>()) {
            return Some((slab.firsts[0], self.steps[operand]));
        }
        // SAFETY: the caller's, and a slab fits a buffer.
        Some((
            unsafe { converter.read(&slab, room.address()) },
            (self.chunks.points() * size_of::<N>()) as isize,
        ))
    }
}

#[inline(always)]
unsafe fn run<N: Plain>(task: &Task<'_, N>, reduction: Reduction) {
    let (count, is_fused) = (N::from_count(task.length), task.fold.chunking.is_fused);
    let mut found: Found<N> = [[count; LINES]; 3];
    let mut line = 0;
    // SAFETY: the caller's.
    unsafe {
        // Short chunks are one slab, which is read once for all the steps.
        let mut room = Buffer::new();
        let in_place = task.is_one_pass_in_place(reduction);
        let only = task.slabs().next().filter(|terms| terms.end == task.length && !in_place);
        let held = only.and_then(|terms| task.read(track::X, &terms, &mut room));
        if in_place {
            fold_runs(task, reduction, &mut found[0]);
        } else if task.gathers {
            take_step::<N, 0>(task, reduction, held, &mut found);
            take_step::<N, 1>(task, reduction, held, &mut found);
            take_step::<N, 2>(task, reduction, held, &mut found);
        }
        let state = |found: &Found<N>, line: usize| [count, found[0][line], found[1][line], found[2][line]];
        if !task.spreads && is_fused {
            return task.fold.conclude(reduction, task.chunks, |line| task.kept(state(&found, line), 0));
        }
        if !task.spreads {
            return task.chunks.for_each_point(|place| {
                store(place[track::STATE], 0, task.kept(state(&found, line), place[track::CHUNK]));
                line += 1;
            });
        }
        let (mut sums, mut counts) = ([N::Total::default(); LINES], [count; LINES]);
        if !is_fused {
            task.chunks.for_each_point(|place| {
                let Kept { state, position } = task.total(place);
                [counts[line], found[0][line], found[1][line], found[2][line]] = state;
                sums[line] = N::Total::from_bits(position);
                line += 1;
            });
        }
        for line in 0..task.chunks.points().min(LINES) {
            let total = [counts[line], found[0][line], found[1][line], found[2][line]];
            [found[0][line], found[1][line], found[2][line]] = reduction.finished(total, task.epsilon());
        }
        spread(task, reduction, held, &found, &mut sums);
    }
}

/// Short runs that are read only once cost less to fold where they lie than to turn. The order is the same.
#[inline(always)]
unsafe fn fold_runs<N: Plain>(task: &Task<'_, N>, reduction: Reduction, found: &mut [N; LINES]) {
    /// Runs that are folded side by side, so that no addition waits for the one before.
    const ABREAST: usize = 8;
    let (fold, length, lines) = (reduction.folds()[0], task.length, task.chunks.points().min(LINES));
    let (count, runs) = (N::from_count(length), task.chunks.only([track::X]));
    let (mut firsts, mut line) = ([runs.firsts[0]; LINES], 0);
    let inner = runs.inner();
    runs.for_each_row(|[x]| {
        firsts[line] = x;
        line += inner.extent;
    });
    // Only this loop is compiled with the wider instructions.
    for row in firsts[..lines].chunks_exact_mut(inner.extent) {
        let start = [row[0]];
        for (turn, first) in row.iter_mut().enumerate() {
            [*first] = inner.advance(start, turn);
        }
    }
    let groups = firsts.as_chunks::<ABREAST>().0.iter().zip(found.as_chunks_mut::<ABREAST>().0);
    for (firsts, found) in groups.take(lines.div_ceil(ABREAST)) {
        firsts.iter().for_each(|x| prefetch_early(x.wrapping_add(AHEAD_BYTES), 1));
        let mut totals = [N::neutral(fold); ABREAST];
        for at in 0..length {
            for (total, &x) in totals.iter_mut().zip(firsts) {
                // SAFETY: the caller's; past the last run, the first is read again.
                *total = fold.combine(*total, reduction.terms(unsafe { load(x, at) }, count, [count; 4])[0]);
            }
        }
        for (found, total) in found.iter_mut().zip(totals) {
            *found = reduction.settled(total, count)[0];
        }
    }
}

#[inline(always)]
unsafe fn take_step<N: Plain, const STEP: usize>(
    task: &Task<'_, N>,
    reduction: Reduction,
    held: Option<Slab>,
    found: &mut Found<N>,
) {
    let Some(&fold) = reduction.folds().get(STEP) else { return };
    let (count, lines, mut room) =
        (N::from_count(task.length), task.chunks.points().min(LINES), Buffer::new());
    let mut totals = [N::neutral(fold); LINES];
    for terms in task.slabs() {
        // SAFETY: the caller's.
        let Some((mut x, pitch)) = held.or_else(|| unsafe { task.read(track::X, &terms, &mut room) }) else {
            return;
        };
        let bytes = lines * size_of::<N>();
        for index in terms.map(N::from_count) {
            if pitch.unsigned_abs() > bytes {
                prefetch_early(x.wrapping_add_signed(pitch.wrapping_mul(AHEAD)), bytes);
            }
            for line in 0..lines {
                // SAFETY: each term has a number for every line.
                let element = unsafe { load(x, line) };
                let term =
                    reduction.terms(element, index, [count, found[0][line], found[1][line], count])[STEP];
                totals[line] = fold.combine(totals[line], term);
            }
            x = x.wrapping_add_signed(pitch);
        }
    }
    for line in 0..lines {
        found[STEP][line] = reduction.settled(totals[line], count)[STEP];
    }
}

#[inline(always)]
unsafe fn spread<N: Plain>(
    task: &Task<'_, N>,
    reduction: Reduction,
    held: Option<Slab>,
    found: &Found<N>,
    sums: &mut [N::Total; LINES],
) {
    let (lines, [x_room, out_room, weight_room, bias_room]) =
        (task.chunks.points().min(LINES), &mut [const { Buffer::new() }; 4]);
    for terms in task.slabs() {
        // SAFETY: the caller's, and each term has a number for every line.
        unsafe {
            let (slab, writer) = (task.slab(track::OUT, &terms), task.fold.converters[track::OUT]);
            let (Some((mut x, pitch)), Some(writer)) =
                (held.or_else(|| task.read(track::X, &terms, x_room)), writer)
            else {
                return;
            };
            let out = writer.target(&slab, out_room.address());
            for first in (0..terms.len()).map(|term| term * lines) {
                for line in 0..lines {
                    let result = if reduction.scans() {
                        sums[line] = sums[line] + load::<N>(x, line).widen();
                        N::narrow(sums[line])
                    } else {
                        reduction.applied(load(x, line), [found[0][line], found[1][line], found[2][line]])
                    };
                    store(out, first + line, result);
                }
                x = x.wrapping_add_signed(pitch);
            }
            let affine =
                [task.read(track::WEIGHT, &terms, weight_room), task.read(track::BIAS, &terms, bias_room)];
            weigh::<N>(out, affine.map(|read| read.map(|read| read.0)), terms.len() * lines);
            writer.write(&slab, out);
        }
    }
}

/// Multiplies `count` packed numbers by their weights and adds their biases, where there are any.
#[inline(always)]
pub(super) unsafe fn weigh<N: Plain>(out: usize, [weight, bias]: [Option<usize>; 2], count: usize) {
    // SAFETY: the caller's.
    unsafe {
        if let Some(weight) = weight {
            for at in 0..count {
                store(out, at, load::<N>(out, at) * load(weight, at));
            }
        }
        if let Some(bias) = bias {
            for at in 0..count {
                store(out, at, load::<N>(out, at) + load(bias, at));
            }
        }
    }
}
