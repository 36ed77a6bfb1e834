//! The sum of one run of floats. It waits only for memory, which a loop of few, narrow vectors streams a
//! tenth faster than the general fold does.

use crate::autovec::{LINE_BYTES, load, prefetch_pages_ahead, store};
use crate::simd::{Address, Element, Form, Lane, Real, Vector};

/// Element `i` goes to strand `i % 32` on every instruction set, so all give the same bits.
const STRANDS: usize = 32;

/// Takes the address of the run, its length, whether what follows it is read next, and the address of the sum.
#[derive(Clone, Copy)]
pub(super) struct PlainSum(pub unsafe fn(usize, usize, bool, usize));

impl Form for PlainSum {
    fn of_floats<V: Real, E: Element<V>>() -> Self {
        Self(sum::<V>)
    }
}

unsafe fn sum<V: Vector>(x: usize, length: usize, is_streamed: bool, total: usize) {
    let mut strands = [V::Lane::default(); STRANDS];
    let whole = length - length % STRANDS;
    let at = |first: usize, index: usize| Address::new((first + index * V::WORD) as u64);
    // SAFETY: the caller vouches for the instruction set and for both addresses, and `strands` holds
    // all the vectors.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                let (mut sums, vectors) = ([V::zero(); STRANDS], STRANDS / V::LANES);
                for first in (0..whole).step_by(STRANDS) {
                    for line in (0..STRANDS * V::WORD).step_by(LINE_BYTES).filter(|_| is_streamed) {
                        prefetch_pages_ahead(x + first * V::WORD + line);
                    }
                    for (vector, sum) in sums[..vectors].iter_mut().enumerate() {
                        *sum = sum.add(V::load(at(x, first + vector * V::LANES), V::LANES));
                    }
                }
                for (vector, sum) in sums[..vectors].iter().enumerate() {
                    sum.store(at(strands.as_mut_ptr() as usize, vector * V::LANES), V::LANES);
                }
            },
        );
        for (index, strand) in (whole..length).zip(&mut strands) {
            *strand = strand.plus(load(x, index));
        }
        for half in [16, 8, 4, 2, 1] {
            (0..half).for_each(|at| strands[at] = strands[at].plus(strands[at + half]));
        }
        store(total, 0, strands[0]);
    }
}
