//! Chunks that lie in runs, one at a time. Element `i` goes to strand `i % 128`; each strand folds its
//! terms in order, and the strands are folded by halves.

use std::marker::PhantomData;

use truespan_core::formula::{Reduction, State};
use truespan_core::problem::fold::track;

use super::{FoldRuns, Kept, LINES, Task};
use crate::autovec::{Routine, load, store};
use crate::number::Plain;
use crate::walk::{Buffer, Nest};

/// So many that the compiler vectorises a loop over them, and does not unroll it first.
const STRANDS: usize = 128;

/// Takes the address of a [`Task`].
pub(super) struct Along<N>(PhantomData<N>);

impl<N: Plain> Routine<usize> for Along<N> {
    #[inline(always)]
    unsafe fn run(task: usize) {
        // SAFETY: it is a task's address, and the task's chunks exist and fit a buffer.
        let task = unsafe { &*(task as *const Task<'_, N>) };
        let (mut places, mut count) = ([[0; track::COUNT]; LINES], 0);
        task.chunks.for_each_point(|place| {
            places[count] = place;
            count += 1;
        });
        if let Some(fold_runs) = task.fold.fold_runs {
            // SAFETY: as above, and the routine is for numbers of this type.
            return unsafe { stream(task, fold_runs, &places[..count]) };
        }
        task.fold.folding.reduction.specialised(
            #[inline(always)]
            // SAFETY: as above.
            |reduction| unsafe { run(task, reduction, &places[..count]) },
        );
    }
}

unsafe fn stream<N: Plain>(task: &Task<'_, N>, fold_runs: FoldRuns, places: &[[usize; track::COUNT]]) {
    let (fold, length, step) = (task.fold, task.length, task.steps[track::X]);
    let Some(converter) = fold.converters[track::X] else { return };
    let is_in_place = converter.is_direct() && step == size_of::<N>() as isize;
    let (mut room, mut totals, mut line) = (Buffer::new(), [N::default(); LINES], 0);
    // SAFETY: the caller's, and there is a total for each place.
    unsafe {
        for group in places.chunk_by(|earlier, later| {
            is_in_place && later[track::X] == earlier[track::X] + length * size_of::<N>()
        }) {
            let x = converter.read(&Nest::of(group[0][track::X], [(length, step)]), room.address());
            fold_runs(x, [group.len(), length], totals[line..].as_mut_ptr() as usize);
            line += group.len();
        }
        let (reduction, count) = (fold.folding.reduction, N::from_count(length));
        let total_of = |line: usize| {
            task.kept(
                [count, reduction.settled(totals[line], count)[0], count, count],
                places[line][track::CHUNK],
            )
        };
        if fold.chunking.is_fused {
            return fold.conclude(reduction, task.chunks, total_of);
        }
        for (line, place) in places.iter().enumerate() {
            store(place[track::STATE], 0, total_of(line));
        }
    }
}

#[inline(always)]
unsafe fn run<N: Plain>(task: &Task<'_, N>, reduction: Reduction, places: &[[usize; track::COUNT]]) {
    let (fold, length) = (task.fold, task.length);
    let ([x_room, out_room, weight_room, bias_room], mut totals) =
        (&mut [const { Buffer::new() }; 4], [Kept::default(); LINES]);
    let run_of = |place: &[usize; track::COUNT], at: usize| Nest::of(place[at], [(length, task.steps[at])]);
    // The weight and the bias, and where they were read from.
    let mut affine = [(0, None); 2];
    // SAFETY: the caller's.
    unsafe {
        let read = |place: &_, at: usize, room: &mut Buffer| {
            fold.converters[at].map(|converter| converter.read(&run_of(place, at), room.address()))
        };
        for (place, total) in places.iter().zip(&mut totals) {
            let (Some(x), Some(writer)) = (read(place, track::X, x_room), fold.converters[track::OUT]) else {
                return;
            };
            if task.gathers {
                *total = task.kept(gather(reduction, x, length), place[track::CHUNK]);
            } else if !fold.chunking.is_fused {
                *total = task.total(*place);
            }
            if !task.spreads {
                if !fold.chunking.is_fused {
                    store(place[track::STATE], 0, *total);
                }
                continue;
            }
            let out = writer.target(&run_of(place, track::OUT), out_room.address());
            if reduction.scans() {
                let mut sum = N::Total::from_bits(total.position);
                for at in 0..length {
                    sum = sum + load::<N>(x, at).widen();
                    store(out, at, N::narrow(sum));
                }
            } else if reduction.applies() {
                for ((held, at), room) in
                    affine.iter_mut().zip(track::WEIGHT..).zip([&mut *weight_room, &mut *bias_room])
                {
                    if held.0 != place[at] {
                        *held = (place[at], read(place, at, room));
                    }
                }
                spread(
                    reduction,
                    [out, x],
                    affine.map(|held| held.1),
                    length,
                    reduction.finished(total.state, task.epsilon()),
                );
            }
            writer.write(&run_of(place, track::OUT), out);
        }
        if fold.chunking.is_fused && !task.spreads {
            fold.conclude(reduction, task.chunks, |row| totals[row]);
        }
    }
}

#[inline(always)]
unsafe fn gather<N: Plain>(reduction: Reduction, x: usize, length: usize) -> State<N> {
    let mut state = [N::from_count(length); 4];
    // SAFETY: the caller's.
    unsafe {
        take_step::<N, 0>(reduction, x, length, &mut state);
        if reduction.locates() {
            state[2] = N::from_index(position(x, length, state[1]) as i32);
            return state;
        }
        take_step::<N, 1>(reduction, x, length, &mut state);
        take_step::<N, 2>(reduction, x, length, &mut state);
    }
    state
}

/// Where the run first holds `best`, or NaN. A search stops there, and so costs less than a fold.
#[inline(always)]
unsafe fn position<N: Plain>(x: usize, length: usize, best: N) -> usize {
    // SAFETY: the caller's, and every `at` below is less than `length`.
    let element = |at| unsafe { load::<N>(x, at) };
    let is_it = |at| (element(at) == best) | (element(at).is_nan() != N::default());
    let mut first = 0;
    while first + STRANDS < length {
        let mut count = 0u32;
        for at in 0..STRANDS {
            count += u32::from(is_it(first + at));
        }
        if count > 0 {
            break;
        }
        first += STRANDS;
    }
    (first..length).find(|&at| is_it(at)).unwrap_or(0)
}

#[inline(always)]
unsafe fn take_step<N: Plain, const STEP: usize>(
    reduction: Reduction,
    x: usize,
    length: usize,
    state: &mut State<N>,
) {
    let Some(&fold) = reduction.folds().get(STEP) else { return };
    let (mut strands, found) = ([N::neutral(fold); STRANDS], *state);
    // Whole rounds have a constant length, which spares their loop all its checks.
    let whole = length - length % STRANDS;
    for first in (0..whole).step_by(STRANDS) {
        for (at, strand) in strands.iter_mut().enumerate() {
            // SAFETY: the caller's.
            *strand = fold.combine(*strand, unsafe { term::<N, STEP>(reduction, x, first + at, found) });
        }
    }
    for (at, strand) in (whole..length).zip(&mut strands) {
        // SAFETY: the caller's.
        *strand = fold.combine(*strand, unsafe { term::<N, STEP>(reduction, x, at, found) });
    }
    let mut half = length.next_power_of_two().min(STRANDS) / 2;
    while half > 0 {
        let (earlier, later) = strands.split_at_mut(half);
        for (earlier, later) in earlier.iter_mut().zip(later) {
            *earlier = fold.combine(*earlier, *later);
        }
        half /= 2;
    }
    state[1 + STEP] = reduction.settled(strands[0], found[0])[STEP];
}

#[inline(always)]
unsafe fn term<N: Plain, const STEP: usize>(reduction: Reduction, x: usize, at: usize, found: State<N>) -> N {
    // SAFETY: the caller's.
    reduction.terms(unsafe { load(x, at) }, N::from_index(at as i32), found)[STEP]
}

#[inline(always)]
unsafe fn spread<N: Plain>(
    reduction: Reduction,
    [out, x]: [usize; 2],
    affine: [Option<usize>; 2],
    length: usize,
    found: [N; 3],
) {
    // SAFETY: the caller's.
    unsafe {
        for at in 0..length {
            store(out, at, reduction.applied(load::<N>(x, at), found));
        }
        super::across::weigh::<N>(out, affine, length);
    }
}
