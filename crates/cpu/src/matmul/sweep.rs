//! A few rows times a large matrix, which is read once, where it lies.
//!
//! Each result is summed by one lane in the order of [`crate::gemm`], so a row has the same bits
//! here as among many.

use super::batch::Item;
use super::method::Forms;
use crate::gemm::crew::{Regions, Shares, Worker, product};
use crate::gemm::load::Source;
use crate::gemm::matrix::Matrix;
use crate::gemm::output::Totals;
use crate::gemm::size::{Size, Unit};
use crate::gemm::{Order, Routines, ahead, blocks, even_block, halve};
use crate::simd::{CACHE_LINE, Element, MOST_LANES, Vector};

/// The most rows that are swept.
pub const MOST_ROWS: usize = 8;

/// Bytes of sums that stay in cache while the matrix streams past across its lines.
const SUMS_BYTES: usize = 128 << 10;

/// The most lines in a unit that reads along them.
const MOST_LINES_ALONG: usize = 256;

/// A matrix up to this size is likely in cache. Then two vectors of lines are read in turn, so
/// that their sums overlap in time; from memory, so many runs at once are slower.
const CACHED_BYTES: usize = 16 << 20;

/// Bytes of the few rows that are packed at once.
const PACKED_BYTES: usize = 128 << 10;

/// Runs of the matrix that are read side by side, across its lines.
const RUNS: usize = 8;

pub type SweepRoutine = unsafe fn(&Chunk);

pub struct Sweep<'a> {
    forms: &'a Forms,
    order: Order,
    size: Size,
    /// Whether the matrix is read along its lines, and not across them.
    along: bool,
    workers: usize,
    pub tile: [usize; 2],
    /// The depth of the rows that is packed at once.
    depth: usize,
}

impl<'a> Sweep<'a> {
    pub fn new(
        forms: &'a Forms,
        order: Order,
        size: Size,
        along: bool,
        threads: usize,
        budget: usize,
    ) -> Self {
        let Routines { lanes, word, per_word, .. } = forms.gemm;
        let workers = size.workers(threads);
        let most = if along { MOST_LINES_ALONG } else { SUMS_BYTES / word / size.rows };
        let columns = even_block(size.columns.div_ceil(workers.div_ceil(size.items)), most, lanes);
        let depth =
            (PACKED_BYTES / size.rows / word * per_word).next_multiple_of(order.chunk).min(size.depth);
        let mut sweep = Self { forms, order, size, along, workers, tile: [size.rows, columns], depth };
        while sweep.shares().total_bytes() > budget {
            match &mut sweep {
                Self { depth, .. } if *depth > order.chunk => *depth = halve(*depth, order.chunk),
                Self { tile: [_, columns], .. } if *columns > lanes => *columns = halve(*columns, lanes),
                Self { workers: workers @ 2.., .. } => *workers /= 2,
                Self { tile: [rows @ (2..), _], .. } => *rows /= 2,
                _ => break,
            }
        }
        sweep
    }

    /// A bound on the workspace of the smallest blocking, which grows with the depth alone.
    pub fn least_bytes(routines: &Routines, order: Order, depth: usize) -> usize {
        routines.row_pitch(depth.min(order.chunk)) + 3 * CACHE_LINE
    }

    pub fn shares(&self) -> Shares {
        self.size.shares(self.tile, self.workers, self.regions().bytes())
    }

    /// Lines that share one pass over the depth.
    fn width(&self) -> usize {
        let routines = &self.forms.gemm;
        let is_cached = product([self.size.elements(), routines.element]) <= CACHED_BYTES;
        if self.along {
            self.tile[1].min(routines.lanes * if is_cached { 2 } else { 1 })
        } else {
            self.tile[1]
        }
    }

    /// The packed rows, one chunk's sums and the totals.
    fn regions(&self) -> Regions<3> {
        let (routines, [rows, columns]) = (&self.forms.gemm, self.tile);
        Regions([
            rows * routines.row_pitch(self.depth),
            rows * routines.row_pitch(self.width() * routines.per_word),
            rows * columns * routines.total_bytes(self.order),
        ])
    }

    /// # Safety
    /// The item must exist over the size, and the worker must have the bytes of [`Self::shares`].
    pub unsafe fn run(&self, item: &Item, unit: &Unit, worker: &Worker<'_>) {
        let (routines, total) = (&self.forms.gemm, self.forms.gemm.total_bytes(self.order));
        let [packed, sums, totals] = self.regions().carve(worker.workspace);
        let sums_pitch = routines.row_pitch(self.width() * routines.per_word);
        let sums = Matrix::new(sums, [sums_pitch, routines.word]);
        let totals =
            Totals { matrix: Matrix::new(totals, [self.tile[1] * total, total]), wide: self.order.wide };
        let extents @ [rows, columns] = [unit.rows.len(), unit.columns.len()];
        let target = item.target.from(unit.rows.start, unit.columns.start);
        // SAFETY: the caller's; the regions hold a block of the rows, and the unit's sums and totals.
        unsafe {
            if item.stage.resumes {
                target.resume(totals, extents);
            }
            for depth in blocks(0..unit.depth, self.depth) {
                let few = item.left.from(unit.rows.start, depth.start);
                let few = routines.rows_of(few, [rows, depth.len()], packed);
                let ahead = if self.along {
                    ahead::distance(self.width(), depth.len() * routines.element, item.right.strides[0])
                } else {
                    ahead::distance(
                        RUNS * routines.per_word,
                        columns * routines.element,
                        item.right.strides[1],
                    )
                };
                for lines in blocks(0..columns, self.width()) {
                    for chunk in blocks(depth.clone(), self.order.chunk) {
                        if chunk.start > 0
                            && (!self.along || chunk.start == depth.start)
                            && worker.must_stop()
                        {
                            return;
                        }
                        sums.first.clear(rows * sums_pitch);
                        (self.forms.sweep)(&Chunk {
                            few: few.from(0, routines.words(chunk.start - depth.start)),
                            many: item.right.from(unit.columns.start + lines.start, chunk.start),
                            along: self.along,
                            extents: [rows, lines.len()],
                            depth: chunk.len(),
                            ahead,
                            sums,
                        });
                        let replaces = chunk.start == 0 && !item.stage.resumes;
                        for row in 0..rows {
                            (routines.accumulate)(
                                sums.at(row, 0),
                                totals.from(row, lines.start),
                                lines.len(),
                                replaces,
                            );
                        }
                    }
                }
            }
            target.deliver(routines, item.stage, totals, extents);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Chunk {
    /// Rows of adjoining words.
    few: Matrix,
    /// Lines by depth.
    many: Matrix,
    along: bool,
    extents: [usize; 2],
    depth: usize,
    /// See [`ahead::distance`].
    ahead: isize,
    /// Rows of whole vectors.
    sums: Matrix,
}

/// Adds a chunk's products to its sums.
///
/// # Safety
/// The processor must have `V`, and everything that `chunk` describes must exist.
pub unsafe fn chunk<V: Vector, E: Element<V>>(chunk: &Chunk) {
    let &Chunk { many, extents: [_, lines], depth, .. } = chunk;
    let (words, whole_words) = (depth.div_ceil(V::PER_WORD), depth / V::PER_WORD);
    let chunk = *chunk;
    // SAFETY: the caller's; every index stays inside the extents.
    unsafe {
        if chunk.along {
            V::enter(
                #[inline(always)]
                move || {
                    for words in blocks(0..words, V::LANES) {
                        let start = words.start * V::PER_WORD;
                        let is_whole =
                            words.start + V::LANES <= whole_words && many.is_run(1, depth, E::SIZE);
                        for lines in blocks(0..lines, V::LANES) {
                            let (first, at) = (many.from(lines.start, start), [lines.start, words.start]);
                            if is_whole && lines.len() == V::LANES {
                                let source = Source::adjoining(first, V::LANES * V::PER_WORD);
                                along::<V, E>(&chunk, &source, at, [V::LANES; 2]);
                            } else {
                                let source = Source::strided(first, depth - start);
                                along::<V, E>(&chunk, &source, at, [lines.len(), words.len()]);
                            }
                        }
                    }
                },
            );
        } else {
            V::enter(
                #[inline(always)]
                move || {
                    let mut word = 0;
                    while word + RUNS <= whole_words && many.is_run(0, lines, E::SIZE) {
                        let source = Source::adjoining(many.from(0, word * V::PER_WORD), RUNS * V::PER_WORD);
                        across::<V, E, RUNS>(&chunk, &source, word);
                        word += RUNS;
                    }
                    for word in word..words {
                        let start = word * V::PER_WORD;
                        across::<V, E, 1>(&chunk, &Source::strided(many.from(0, start), depth - start), word);
                    }
                },
            );
        }
    }
}

/// Takes a square of `[lines, words]` from the start of `source`, which is at `line` and `word`.
#[inline(always)]
unsafe fn along<V: Vector, E: Element<V>>(
    chunk: &Chunk,
    source: &Source<V, E, true>,
    [line, word]: [usize; 2],
    [lines, words]: [usize; 2],
) {
    // SAFETY: the caller's.
    unsafe {
        let mut square = [V::zero(); MOST_LANES];
        for (at, vector) in square[..lines].iter_mut().enumerate() {
            source.prefetch(at, 0, chunk.ahead);
            *vector = source.load(at, 0, words);
        }
        V::transpose(&mut square);
        add_products(chunk, &square[..words], word, line);
    }
}

/// Takes `WORDS` words of every line from the start of `source`, which is the chunk's `word`.
#[inline(always)]
unsafe fn across<V: Vector, E: Element<V>, const WORDS: usize>(
    chunk: &Chunk,
    source: &Source<V, E, false>,
    word: usize,
) {
    // SAFETY: the caller's.
    unsafe {
        let (lines, mut vectors) = (chunk.extents[1], [V::zero(); WORDS]);
        let whole = lines - lines % V::LANES;
        for line in (0..whole).step_by(V::LANES) {
            for (at, vector) in vectors.iter_mut().enumerate() {
                source.prefetch(at, line, chunk.ahead);
                *vector = source.load(at, line, V::LANES);
            }
            add_products(chunk, &vectors, word, line);
        }
        if whole < lines {
            for (at, vector) in vectors.iter_mut().enumerate() {
                *vector = source.load(at, whole, lines - whole);
            }
            add_products(chunk, &vectors, word, whole);
        }
    }
}

/// Adds to each row's sums at `line` its products with `vectors`, which are the words from `word` on.
#[inline(always)]
unsafe fn add_products<V: Vector>(chunk: &Chunk, vectors: &[V], word: usize, line: usize) {
    for row in 0..chunk.extents[0] {
        let (factors, place) = (chunk.few.at(row, word), chunk.sums.at(row, line));
        // SAFETY: the caller's.
        unsafe {
            let mut sum = V::load(place, V::LANES);
            for (at, &vector) in vectors.iter().enumerate() {
                sum = V::splat(factors.plus(at * V::WORD).read()).dot(vector, sum);
            }
            sum.store(place, V::LANES);
        }
    }
}
