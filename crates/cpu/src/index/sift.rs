//! Finds the indices that name some positions, without a branch that chance would decide.

use crate::Isa;
use crate::autovec::{Compiled, Routine, compiled, load};

/// The indices that are sifted at a time.
const SIFTED: usize = u64::BITS as usize;

#[derive(Clone, Copy)]
pub(super) struct Wanted {
    /// That of the indexed axis, from whose end negative indices count.
    pub length: u64,
    pub start: u64,
    pub count: u64,
}

/// Takes the address of [`SIFTED`] neighbouring indices of i64, and gives a bit for each that is wanted.
pub(super) type Sift = Compiled<(usize, Wanted), u64>;

pub(super) fn sifting(isa: Isa) -> Sift {
    compiled::<Sieve, _, _>(isa)
}

/// Visits `0..turns` in order, but for some that are unwanted. `sift` gives the bits of [`SIFTED`] from a turn on.
#[inline(always)]
pub(super) fn for_each_turn(turns: usize, sift: Option<impl Fn(usize) -> u64>, visit: impl Fn(usize)) {
    let mut first = 0;
    while let Some(sift) = sift.as_ref().filter(|_| first + SIFTED <= turns) {
        let mut wanted = sift(first);
        while wanted != 0 {
            visit(first + wanted.trailing_zeros() as usize);
            wanted &= wanted - 1;
        }
        first += SIFTED;
    }
    for turn in first..turns {
        visit(turn);
    }
}

struct Sieve;

impl Routine<(usize, Wanted), u64> for Sieve {
    #[inline(always)]
    unsafe fn run((indices, Wanted { length, start, count }): (usize, Wanted)) -> u64 {
        let mut bits = 0;
        for at in 0..SIFTED {
            // SAFETY: the caller's.
            let index = unsafe { load::<i64>(indices, at) };
            let position = index.cast_unsigned().wrapping_add(if index < 0 { length } else { 0 });
            bits |= u64::from(position.wrapping_sub(start) < count) << at;
        }
        bits
    }
}
