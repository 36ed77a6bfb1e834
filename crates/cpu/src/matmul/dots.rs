//! Rows that are runs, times a few columns: each result is a dot product along the lanes.
//!
//! Within a chunk each lane sums its own words, and then the lanes are added. The chunks are
//! added in f64.

use std::array::from_fn;
use std::ops::Range;

use super::batch::Item;
use crate::gemm::crew::{Regions, Shares, Worker};
use crate::gemm::load::Source;
use crate::gemm::matrix::Matrix;
use crate::gemm::output::Totals;
use crate::gemm::size::{Size, Unit};
use crate::gemm::{Order, Routines, ahead, blocks, even_block, halve};
use crate::simd::{CACHE_LINE, Element, Lane, Real};

/// Vectors in a chunk.
const CHUNK_VECTORS: usize = 128;

/// Bytes of packed columns that stay in the second-level cache.
const BLOCK_BYTES: usize = 256 << 10;

/// The most rows in a unit, and the step in which they come: whole groups for every width.
const MOST_ROWS: usize = 384;
const ROW_STEP: usize = 12;

const TOTAL: usize = size_of::<f64>();

pub type DotRoutine = unsafe fn(&Block);

pub fn order(routines: &Routines) -> Order {
    Order { chunk: CHUNK_VECTORS * routines.lanes * routines.per_word, wide: true }
}

pub struct Dots<'a> {
    routines: &'a Routines,
    routine: DotRoutine,
    size: Size,
    workers: usize,
    pub tile: [usize; 2],
    /// The depth of the columns that is packed at once.
    depth: usize,
}

impl<'a> Dots<'a> {
    pub fn new(
        routines: &'a Routines,
        routine: DotRoutine,
        size: Size,
        threads: usize,
        budget: usize,
    ) -> Self {
        let (workers, chunk) = (size.workers(threads), order(routines).chunk);
        let parts = workers.div_ceil(size.items);
        let rows = even_block(
            size.rows.div_ceil(parts),
            MOST_ROWS,
            if size.rows > parts * ROW_STEP { ROW_STEP } else { 1 },
        );
        let depth = (BLOCK_BYTES / size.columns / routines.word * routines.per_word).next_multiple_of(chunk);
        let mut dots = Self {
            routines,
            routine,
            size,
            workers,
            tile: [rows, size.columns],
            depth: depth.min(size.depth),
        };
        while dots.shares().total_bytes() > budget {
            match &mut dots {
                Self { depth, .. } if *depth > chunk => *depth = halve(*depth, chunk),
                Self { workers: workers @ 2.., .. } => *workers /= 2,
                Self { tile: [rows, _], .. } if *rows > ROW_STEP => *rows = halve(*rows, ROW_STEP),
                Self { tile: [_, columns @ (2..)], .. } => *columns /= 2,
                _ => break,
            }
        }
        dots
    }

    /// A bound on the workspace of the smallest blocking, which grows with the depth alone.
    pub fn least_bytes(routines: &Routines, depth: usize) -> usize {
        routines.row_pitch(depth.min(order(routines).chunk)) + (ROW_STEP * TOTAL).next_multiple_of(CACHE_LINE)
    }

    pub fn shares(&self) -> Shares {
        self.size.shares(self.tile, self.workers, self.regions().bytes())
    }

    /// The packed columns and the totals.
    fn regions(&self) -> Regions<2> {
        let [rows, columns] = self.tile;
        Regions([columns * self.routines.row_pitch(self.depth), rows * columns * TOTAL])
    }

    /// # Safety
    /// The item must exist over the size, with rows that are runs, and the worker must have the
    /// bytes of [`Self::shares`].
    pub unsafe fn run(&self, item: &Item, unit: &Unit, worker: &Worker<'_>) {
        let routines = self.routines;
        let [packed, totals] = self.regions().carve(worker.workspace);
        let extents @ [rows, columns] = [unit.rows.len(), unit.columns.len()];
        let totals = Totals { matrix: Matrix::new(totals, [columns * TOTAL, TOTAL]), wide: true };
        let target = item.target.from(unit.rows.start, unit.columns.start);
        // SAFETY: the caller's; the regions hold a block of the columns and the unit's totals.
        unsafe {
            if item.stage.resumes {
                target.resume(totals, extents);
            } else {
                totals.matrix.first.clear(rows * columns * TOTAL);
            }
            for depth in blocks(0..unit.depth, self.depth) {
                if depth.start > 0 && worker.must_stop() {
                    return;
                }
                let right = item.right.from(unit.columns.start, depth.start);
                let right = routines.rows_of(right, [columns, depth.len()], packed);
                let left = item.left.from(unit.rows.start, depth.start);
                (self.routine)(&Block { left, right, extents, depth: depth.len(), totals: totals.matrix });
            }
            target.deliver(routines, item.stage, totals, extents);
        }
    }
}

pub struct Block {
    /// Rows of adjoining elements.
    left: Matrix,
    /// Rows of adjoining words.
    right: Matrix,
    extents: [usize; 2],
    depth: usize,
    totals: Matrix,
}

/// Adds a block's products to its totals.
///
/// # Safety
/// The processor must have `V`, and everything that `block` describes must exist.
pub unsafe fn block<V: Real, E: Element<V>>(block: &Block) {
    // SAFETY: the caller's.
    unsafe {
        match block.extents[1] {
            1 => groups::<V, E, 4, 1>(block),
            2 => groups::<V, E, 4, 2>(block),
            columns if const { V::REGISTERS >= 32 } && columns > 4 => groups::<V, E, 3, 8>(block),
            _ => groups::<V, E, 3, 4>(block),
        }
    }
}

/// Takes `R` rows by `C` columns at a time. A group at the edge repeats its last row or column.
unsafe fn groups<V: Real, E: Element<V>, const R: usize, const C: usize>(block: &Block) {
    let &Block { left, right, extents: [rows, columns], depth, totals } = block;
    let words = depth.div_ceil(V::PER_WORD);
    // With over two columns, each pass over a chunk fetches its share of the next, so that memory never idles.
    let passes = if C > 2 { columns.div_ceil(C).max(1) } else { 1 };
    let word_bytes = V::PER_WORD * E::SIZE;
    let fetched = (V::LANES * word_bytes).div_ceil(passes);
    let lag = V::LANES * word_bytes - fetched;
    let distance = move |chunk: &Range<usize>| match C {
        1 | 2 => ahead::distance(R, depth * E::SIZE, left.strides[0]),
        _ => ahead::distance_to_chunk(
            R,
            depth * E::SIZE,
            left.strides[0],
            chunk.start * word_bytes..chunk.end * word_bytes,
        ),
    };
    // SAFETY: the caller's; every index stays inside the extents.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for group in blocks(0..rows, R) {
                    let lines: [_; R] = from_fn(|at| left.from((group.start + at).min(group.end - 1), 0));
                    for chunk in blocks(0..words, CHUNK_VECTORS * V::LANES) {
                        let (next, share) = (distance(&chunk), chunk.len() / V::LANES * fetched);
                        for (pass, columns) in blocks(0..columns, C).enumerate() {
                            let mut ahead = next.wrapping_add_unsigned(pass * share);
                            let others: [_; C] =
                                from_fn(|at| right.from((columns.start + at).min(columns.end - 1), 0));
                            let mut sums = [[V::zero(); C]; R];
                            let mut word = chunk.start;
                            while word + V::LANES <= chunk.end.min(depth / V::PER_WORD) {
                                step::<V, E, R, C>(
                                    &lines,
                                    &others,
                                    ahead,
                                    word,
                                    V::LANES * V::PER_WORD,
                                    &mut sums,
                                );
                                word += V::LANES;
                                ahead = ahead.wrapping_sub_unsigned(lag);
                            }
                            if word < chunk.end {
                                step::<V, E, R, C>(
                                    &lines,
                                    &others,
                                    ahead,
                                    word,
                                    depth - word * V::PER_WORD,
                                    &mut sums,
                                );
                            }
                            let mut lanes = [[0.0; C]; R];
                            for (lane, sum) in lanes.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                                *lane = sum.sum().widen();
                            }
                            for (row, lanes) in group.clone().zip(lanes) {
                                for (column, lane) in columns.clone().zip(lanes) {
                                    let total = totals.at(row, column);
                                    total.write(total.read::<f64>() + lane);
                                }
                            }
                        }
                    }
                }
            },
        );
    }
}

/// Adds the products of `count` elements, from `word` on.
#[inline(always)]
unsafe fn step<V: Real, E: Element<V>, const R: usize, const C: usize>(
    lines: &[Matrix; R],
    others: &[Matrix; C],
    ahead: isize,
    word: usize,
    count: usize,
    sums: &mut [[V; C]; R],
) {
    let words = count.div_ceil(V::PER_WORD);
    // SAFETY: the caller's.
    unsafe {
        let mut factors = [V::zero(); R];
        for (factor, line) in factors.iter_mut().zip(lines) {
            let first = line.first.plus(word * V::PER_WORD * E::SIZE);
            let line = Source::<V, E, true>::adjoining(Matrix { first, ..*line }, count);
            line.prefetch(0, 0, ahead);
            *factor = line.load(0, 0, words);
        }
        for (column, other) in others.iter().enumerate() {
            let other = V::load(other.first.plus(word * V::WORD), words);
            for (sums, factor) in sums.iter_mut().zip(factors) {
                sums[column] = factor.dot(other, sums[column]);
            }
        }
    }
}
