//! Words from a factor as it lies in memory.

use std::marker::PhantomData;

use super::matrix::Matrix;
use crate::simd::{Element, Spill, Vector};

/// A factor whose vectors run along the depth of one line if `ALONG`, and otherwise across lines.
pub struct Source<V, E, const ALONG: bool> {
    matrix: Matrix,
    /// In elements.
    depth: usize,
    form: PhantomData<(V, E)>,
}

impl<V: Vector, E: Element<V>, const ALONG: bool> Source<V, E, ALONG> {
    #[inline(always)]
    pub fn strided(matrix: Matrix, depth: usize) -> Self {
        Self { matrix, depth, form: PhantomData }
    }

    /// For a matrix whose elements adjoin in the vectors' direction. It spares each load a test.
    #[inline(always)]
    pub fn adjoining(mut matrix: Matrix, depth: usize) -> Self {
        matrix.strides[usize::from(ALONG)] = E::SIZE as isize;
        Self::strided(matrix, depth)
    }

    /// `count` words from the `inner`th on, in the vectors' direction, at `outer` in the other.
    ///
    /// # Safety
    /// The processor must have `V`, and the words must start inside the matrix.
    #[inline(always)]
    pub unsafe fn load(&self, outer: usize, inner: usize, count: usize) -> V {
        let [line_stride, depth_stride] = self.matrix.strides;
        // SAFETY: the caller's; the second half of a last, odd word is not read.
        unsafe {
            if !ALONG {
                let from = self.matrix.at(inner, outer * V::PER_WORD);
                let first = E::load_strided(from, line_stride, count);
                if !V::PAIRED {
                    first
                } else if 2 * outer + 1 < self.depth {
                    first.pair(E::load_strided(from.step(1, depth_stride), line_stride, count))
                } else {
                    first.pair(V::zero())
                }
            } else if V::PAIRED {
                let (from, count) =
                    (self.matrix.at(outer, 2 * inner), (2 * count).min(self.depth - 2 * inner));
                if depth_stride == E::SIZE as isize {
                    V::load_pairs(from, count)
                } else {
                    V::load(Spill::gather(from, depth_stride, count, E::SIZE).address(), V::LANES)
                }
            } else {
                E::load_strided(self.matrix.at(outer, inner), depth_stride, count)
            }
        }
    }

    /// Asks the cache for what lies `distance` bytes beyond what [`Self::load`] reads.
    #[inline(always)]
    pub fn prefetch(&self, outer: usize, inner: usize, distance: isize) {
        if ALONG {
            self.matrix.at(outer, inner * V::PER_WORD).step(1, distance).prefetch();
        } else {
            for half in 0..V::PER_WORD {
                self.matrix.at(inner, outer * V::PER_WORD + half).step(1, distance).prefetch();
            }
        }
    }
}
