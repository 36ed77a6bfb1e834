//! Products whose right factor fits the first-level cache, and whose depth is one chunk.
//!
//! Factors are read where they lie if they can be, and results go from registers to the output.

use std::array::from_fn;
use std::ops::Range;

use super::batch::Item;
use super::method::Forms;
use crate::gemm::crew::{Regions, Shares, Worker};
use crate::gemm::matrix::Matrix;
use crate::gemm::output::{Target, biased};
use crate::gemm::size::{Size, Unit};
use crate::gemm::{CHUNK_WORDS, Routines, blocks, even_block, halve};
use crate::simd::{CACHE_LINE, Element, Vector};

/// The most columns and depth: beyond them, packing aligned panels is faster.
pub const MOST_COLUMNS: u64 = 32;
pub const MOST_DEPTH: u64 = 64;
const _: () = assert!(MOST_DEPTH <= CHUNK_WORDS as u64, "the depth must never be cut");

/// Small matrices mostly follow each other in memory, so the cache is asked for what lies this
/// many bytes further on.
const AHEAD: usize = 4 << 10;

/// The most rows in a unit.
const MOST_ROWS: usize = 256;

/// Rows that are summed together.
const GROUP: usize = 8;

pub type SmallRoutine = unsafe fn(&Product);

pub struct Small<'a> {
    forms: &'a Forms,
    size: Size,
    workers: usize,
    pub tile: [usize; 2],
}

impl<'a> Small<'a> {
    pub fn new(forms: &'a Forms, size: Size, threads: usize, budget: usize) -> Self {
        let lanes = forms.gemm.lanes;
        let tile = [even_block(size.rows, MOST_ROWS, GROUP), size.columns.next_multiple_of(lanes)];
        let mut small = Self { forms, size, workers: size.workers(threads), tile };
        while small.shares().total_bytes() > budget {
            match &mut small {
                Self { tile: [rows, _], .. } if *rows > GROUP => *rows = halve(*rows, GROUP),
                Self { workers: workers @ 2.., .. } => *workers /= 2,
                Self { tile: [_, columns], .. } if *columns > lanes => *columns = halve(*columns, lanes),
                _ => break,
            }
        }
        small
    }

    /// The workspace of the smallest blocking.
    pub fn least_bytes(routines: &Routines, depth: usize) -> usize {
        regions(routines, [GROUP, routines.lanes], depth).bytes()
    }

    pub fn shares(&self) -> Shares {
        self.size.shares(
            self.tile,
            self.workers,
            regions(&self.forms.gemm, self.tile, self.size.depth).bytes(),
        )
    }

    /// # Safety
    /// The item must exist over the unit, and the worker must have the bytes of [`Self::shares`].
    #[inline]
    pub unsafe fn run(&self, item: &Item, unit: &Unit, worker: &Worker<'_>) {
        let routines = &self.forms.gemm;
        let [left_room, right_room] = regions(routines, self.tile, self.size.depth).carve(worker.workspace);
        let (mut left, mut right) =
            (item.left.from(unit.rows.start, 0), item.right.from(unit.columns.start, 0));
        let extents @ [rows, columns] = [unit.rows.len(), unit.columns.len()];
        let stores_lanes = routines.element == routines.word;
        // SAFETY: the caller's; the regions hold both factors.
        unsafe {
            if !stores_lanes {
                left = routines.rows_of(left, [rows, unit.depth], left_room);
            }
            if !(stores_lanes && right.is_run(0, columns, routines.word)) {
                let packed = Matrix::new(right_room, [routines.word, self.tile[1] * routines.word]);
                (routines.pack)(right, [columns, unit.depth], packed);
                right = packed;
            }
            let target = item.target.from(unit.rows.start, unit.columns.start);
            (self.forms.small)(&Product { left, right, extents, words: routines.words(unit.depth), target });
        }
    }
}

/// The packed left and right factors.
#[inline]
fn regions(routines: &Routines, [rows, columns]: [usize; 2], depth: usize) -> Regions<2> {
    Regions([rows * routines.row_pitch(depth), columns * routines.words(depth) * routines.word])
}

pub struct Product {
    /// Lines by words, with any strides.
    left: Matrix,
    /// Adjoining lines by words.
    right: Matrix,
    extents: [usize; 2],
    words: usize,
    target: Target,
}

/// # Safety
/// The processor must have `V`, and everything that `product` describes must exist.
pub unsafe fn multiply<V: Vector, E: Element<V>>(product: &Product) {
    // SAFETY: the caller's.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for rows in blocks(0..product.extents[0], GROUP) {
                    if rows.len() > GROUP / 2 {
                        group::<V, E, GROUP>(product, rows);
                    } else {
                        group::<V, E, { GROUP / 2 }>(product, rows);
                    }
                }
            },
        );
    }
}

/// Takes up to `R` rows, repeating the last if there are fewer.
#[inline(always)]
unsafe fn group<V: Vector, E: Element<V>, const R: usize>(product: &Product, rows: Range<usize>) {
    let &Product { left, right, extents: [_, columns], words, target: Target { mut out, bias, .. } } =
        product;
    if columns == 1 {
        out.strides[1] = E::SIZE as isize;
    }
    let lines: [_; R] = from_fn(|at| left.at((rows.start + at).min(rows.end - 1), 0));
    // SAFETY: the caller's; every count stays inside the extents.
    unsafe {
        for columns in blocks(0..columns, V::LANES) {
            let (column, count) = (columns.start, columns.len());
            let mut sums = [V::zero(); R];
            for line in lines.iter().filter(|_| column == 0) {
                (0..words * V::WORD).step_by(CACHE_LINE).for_each(|at| line.plus(at + AHEAD).prefetch());
            }
            for word in 0..words {
                if rows.start == 0 {
                    right.at(column, word).plus(AHEAD).prefetch();
                }
                let others = V::load(right.at(column, word), count);
                for (sum, line) in sums.iter_mut().zip(lines) {
                    *sum = V::splat(line.step(word, left.strides[1]).read()).dot(others, *sum);
                }
            }
            for (at, sum) in sums.into_iter().enumerate() {
                let row = (rows.start + at).min(rows.end - 1);
                out.at(row, column).plus(AHEAD).prefetch();
                let value = biased::<V, E>(sum, bias, [row, column], count);
                E::store_strided(value, out.at(row, column), out.strides[1], count);
            }
        }
    }
}
