//! Copies a factor into the words and the layout that the tiles read.

use super::load::Source;
use super::matrix::Matrix;
use crate::simd::{Element, MOST_LANES, Vector};

/// How many runs ahead of the one being copied the cache is asked for.
const AHEAD: usize = 16;

/// Converts `[lines, depth]` elements of `from` to the lines and words of `to`, which adjoin in
/// one of its dims. An odd depth is padded with a zero where words are pairs.
///
/// # Safety
/// The processor must have `V`, and both matrices must exist.
pub unsafe fn pack<V: Vector, E: Element<V>>(from: Matrix, [lines, depth]: [usize; 2], to: Matrix) {
    let words = depth.div_ceil(V::PER_WORD);
    let writes_along = to.strides[1] == V::WORD as isize;
    // Loads are whole vectors at these strides, and single elements at any other.
    let cost = from
        .strides
        .map(|stride| [1, 2].into_iter().find(|&step| stride == step * E::SIZE as isize).unwrap_or(3));
    let reads_along = if cost[0] == cost[1] { writes_along } else { cost[1] < cost[0] };
    // SAFETY: the caller's.
    unsafe {
        if reads_along {
            copy(Source::<V, E, true>::strided(from, depth), [lines, words], to);
        } else {
            copy(Source::<V, E, false>::strided(from, depth), [words, lines], to.transposed());
        }
    }
}

/// Copies `outers` runs of `inners` words to the rows of `to`.
unsafe fn copy<V: Vector, E: Element<V>, const ALONG: bool>(
    from: Source<V, E, ALONG>,
    [outers, inners]: [usize; 2],
    to: Matrix,
) {
    // SAFETY: the caller's; every count stays inside the extents.
    unsafe {
        if to.strides[1] == V::WORD as isize {
            V::enter(
                #[inline(always)]
                move || {
                    let whole = inners - inners % V::LANES;
                    for outer in 0..outers {
                        let row = to.at(outer, 0);
                        for inner in (0..whole).step_by(V::LANES) {
                            from.prefetch(outer + AHEAD, inner, 0);
                            from.load(outer, inner, V::LANES).store(row.plus(inner * V::WORD), V::LANES);
                        }
                        if whole < inners {
                            let rest = inners - whole;
                            from.load(outer, whole, rest).store(row.plus(whole * V::WORD), rest);
                        }
                    }
                },
            );
        } else {
            V::enter(
                #[inline(always)]
                move || {
                    for outer in (0..outers).step_by(V::LANES) {
                        for inner in (0..inners).step_by(V::LANES) {
                            let counts = [V::LANES.min(outers - outer), V::LANES.min(inners - inner)];
                            if counts == [V::LANES; 2] {
                                transpose(&from, [outer, inner], [V::LANES; 2], to);
                            } else {
                                transpose(&from, [outer, inner], counts, to);
                            }
                        }
                    }
                },
            );
        }
    }
}

#[inline(always)]
unsafe fn transpose<V: Vector, E: Element<V>, const ALONG: bool>(
    from: &Source<V, E, ALONG>,
    [outer, inner]: [usize; 2],
    [outers, inners]: [usize; 2],
    to: Matrix,
) {
    // SAFETY: the caller's.
    unsafe {
        let mut square = [V::zero(); MOST_LANES];
        for (at, vector) in square[..outers].iter_mut().enumerate() {
            from.prefetch(outer + at + AHEAD, inner, 0);
            *vector = from.load(outer + at, inner, inners);
        }
        V::transpose(&mut square);
        for (at, vector) in square[..inners].iter().enumerate() {
            vector.store(to.at(outer, inner + at), outers);
        }
    }
}
