//! The sums and extremes of runs of floats. They wait only for memory, which a loop of few, narrow vectors
//! streams a tenth faster than the general fold does.

use truespan_core::formula::Reduction;

use crate::autovec::{load, store};
use crate::simd::{Address, Element, Float, Form, Lane, Real, Vector};

/// In a sum, element `i` goes to strand `i % 32` on every instruction set, so all give the same bits.
const STRANDS: usize = 32;

/// Runs that are read side by side. A processor fetches ahead only so far in each stream, so several that lie
/// far apart arrive faster than one. Asking for lines ahead only slows them.
const STREAMS: usize = 4;

/// Takes the address of some runs that lie end to end, their number and length, and the address of their totals.
/// Memory idles between two calls, so one call takes as many runs as it can.
pub(super) type FoldRuns = unsafe fn(usize, [usize; 2], usize);

pub(super) struct Streams {
    sum: FoldRuns,
    max: FoldRuns,
    min: FoldRuns,
}

impl Form for Streams {
    fn of_floats<V: Real, E: Element<V>>() -> Self {
        Self { sum: fold::<V, Sum>, max: fold::<V, Extreme<1>>, min: fold::<V, Extreme<-1>> }
    }
}

impl Streams {
    pub fn of(self, reduction: Reduction) -> Option<FoldRuns> {
        match reduction {
            Reduction::Sum | Reduction::Mean => Some(self.sum),
            Reduction::Max => Some(self.max),
            Reduction::Min => Some(self.min),
            _ => None,
        }
    }
}

trait Abreast {
    /// Stores the totals of the runs with these numbers.
    unsafe fn fold<V: Real, const RUNS: usize>(x: usize, runs: [usize; RUNS], length: usize, totals: usize);
}

unsafe fn fold<V: Real, A: Abreast>(x: usize, [runs, length]: [usize; 2], totals: usize) {
    let apart = runs / STREAMS;
    // SAFETY: the caller vouches for the instruction set and for both addresses, and each run is below `runs`.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for first in 0..apart {
                    let abreast = std::array::from_fn(|stream| first + stream * apart);
                    A::fold::<V, STREAMS>(x, abreast, length, totals);
                }
                for run in apart * STREAMS..runs {
                    A::fold::<V, 1>(x, [run], length, totals);
                }
            },
        );
    }
}

#[inline(always)]
fn at<V: Vector>(first: usize, index: usize) -> Address {
    Address::new((first + index * V::WORD) as u64)
}

struct Sum;

impl Abreast for Sum {
    #[inline(always)]
    unsafe fn fold<V: Real, const RUNS: usize>(x: usize, runs: [usize; RUNS], length: usize, totals: usize) {
        let (whole, vectors) = (length - length % STRANDS, STRANDS / V::LANES);
        // SAFETY: the caller's, and `strands` holds all the vectors.
        unsafe {
            let mut sums = [[V::zero(); STRANDS]; RUNS];
            for first in (0..whole).step_by(STRANDS) {
                for (sums, run) in sums.iter_mut().zip(runs) {
                    for (vector, sum) in sums[..vectors].iter_mut().enumerate() {
                        *sum =
                            sum.add(V::load(at::<V>(x, run * length + first + vector * V::LANES), V::LANES));
                    }
                }
            }
            // A loop of its own is unrolled, and only then do the sums stay in registers.
            let mut strands = [[V::Lane::default(); STRANDS]; RUNS];
            for (sums, strands) in sums.iter().zip(&mut strands) {
                for (vector, sum) in sums[..vectors].iter().enumerate() {
                    sum.store(at::<V>(strands.as_mut_ptr() as usize, vector * V::LANES), V::LANES);
                }
            }
            for (strands, run) in strands.iter_mut().zip(runs) {
                for (index, strand) in (whole..length).zip(strands.iter_mut()) {
                    *strand = strand.plus(load(x, run * length + index));
                }
                for half in [16, 8, 4, 2, 1] {
                    (0..half).for_each(|at| strands[at] = strands[at].plus(strands[at + half]));
                }
                store(totals, run, strands[0]);
            }
        }
    }
}

/// The greatest of the elements times `SIGN`, times `SIGN`.
struct Extreme<const SIGN: i8>;

impl<const SIGN: i8> Abreast for Extreme<SIGN> {
    #[inline(always)]
    unsafe fn fold<V: Real, const RUNS: usize>(x: usize, runs: [usize; RUNS], length: usize, totals: usize) {
        let (whole, sign) = (length - length % V::LANES, V::Lane::nearest(SIGN.into()));
        // SAFETY: the caller's, and `lanes` holds a vector.
        unsafe {
            let (mut peaks, mut sums) =
                ([V::splat(V::Lane::nearest(f64::NEG_INFINITY)); RUNS], [V::zero(); RUNS]);
            for first in (0..whole).step_by(V::LANES) {
                for ((peak, sum), run) in peaks.iter_mut().zip(&mut sums).zip(runs) {
                    let elements = V::load(at::<V>(x, run * length + first), V::LANES);
                    (*peak, *sum) = (peak.max(elements.mul(V::splat(sign))), sum.add(elements));
                }
            }
            for ((peak, sum), run) in peaks.into_iter().zip(sums).zip(runs) {
                let mut lanes = [V::Lane::default(); STRANDS];
                peak.store(at::<V>(lanes.as_mut_ptr() as usize, 0), V::LANES);
                // A vector's maximum may lose a NaN, but a sum keeps it. Such a run is read again.
                let unread = if sum.sum().widen().is_nan() { 0 } else { whole };
                let rest = (unread..length).map(|index| load::<V::Lane>(x, run * length + index).times(sign));
                let greater = |a: V::Lane, b: V::Lane| if a > b || a.widen().is_nan() { a } else { b };
                let peak = lanes[..V::LANES].iter().copied().chain(rest).fold(lanes[0], greater);
                store(totals, run, peak.times(sign));
            }
        }
    }
}
