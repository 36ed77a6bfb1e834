//! The matrix product that matmul, conv and attention are built on.
//!
//! Both factors are *lines* by *depth*: the left one's lines are the product's rows, and the right
//! one's its columns. Each result is summed in one [`Order`] by a lane of its own, so neither the
//! blocking, nor the threads, nor which factor is on the left changes its bits.

pub mod ahead;
pub mod blocked;
pub mod blocking;
pub mod crew;
pub mod load;
pub mod matrix;
pub mod output;
mod pack;
pub mod size;
pub mod tile;

use std::ops::Range;

use truespan_core::problem::matmul::LONGEST_F32_SUM;
use truespan_core::{DType, Result, error};

use self::matrix::Matrix;
use self::output::{Target, Totals};
use self::tile::Product;
use crate::Isa;
use crate::simd::{Address, CACHE_LINE, Element, Form, Real, Vector, instantiate};

/// Words in a chunk: few enough to keep f32 accurate, and enough to hide the cost of its end.
pub const CHUNK_WORDS: usize = 256;

/// The longest sum that f32 totals keep accurate enough for an f32 result.
const LONGEST_EXACTING_SUM: u64 = 1 << 14;

/// How a result is summed: each chunk in index order from zero, then the chunks in order.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    /// Elements in a chunk.
    pub chunk: usize,
    /// Whether the total of the chunks has 8 bytes, where a lane has 4.
    pub wide: bool,
}

impl Order {
    pub fn new(dtype: DType, chunk: usize, terms: u64) -> Self {
        let wide = match dtype {
            DType::F32 => terms > LONGEST_EXACTING_SUM,
            DType::F16 | DType::BF16 => terms > LONGEST_F32_SUM,
            _ => false,
        };
        Self { chunk, wide }
    }
}

/// The inner loops for one dtype on one instruction set, which the processor must have.
#[derive(Clone, Copy)]
pub struct Routines {
    pub lanes: usize,
    /// Columns in a full panel of the right factor.
    pub panel: usize,
    /// Bytes in a word, and in a lane.
    pub word: usize,
    /// Elements in a word.
    pub per_word: usize,
    /// Bytes in an element.
    pub element: usize,
    /// See [`pack::pack`].
    pub pack: unsafe fn(Matrix, [usize; 2], Matrix),
    /// See [`tile::multiply`].
    pub multiply: unsafe fn(&Product<'_>),
    /// See [`output::accumulate`].
    pub accumulate: unsafe fn(Address, Totals, usize, bool),
    /// See [`output::round`].
    pub round: unsafe fn(Totals, &Target, [usize; 2]),
}

impl Routines {
    pub fn new<V: Vector, E: Element<V>>() -> Self {
        Self {
            lanes: V::LANES,
            panel: tile::panel::<V>(),
            word: V::WORD,
            per_word: V::PER_WORD,
            element: E::SIZE,
            pack: pack::pack::<V, E>,
            multiply: tile::multiply::<V>,
            accumulate: output::accumulate::<V>,
            round: output::round::<V, E>,
        }
    }

    /// Words that hold `depth` elements.
    pub fn words(&self, depth: usize) -> usize {
        if self.per_word == 1 { depth } else { depth.div_ceil(2) }
    }

    /// Bytes from one packed row of `depth` elements to the next. It is an odd number of cache
    /// lines, so that rows fall in different sets of the cache.
    pub fn row_pitch(&self, depth: usize) -> usize {
        ((self.words(depth) * self.word).div_ceil(CACHE_LINE) | 1) * CACHE_LINE
    }

    /// Bytes in one total.
    pub fn total_bytes(&self, order: Order) -> usize {
        if order.wide { 8 } else { self.word }
    }

    /// The first `depth` elements of each line of `matrix` as rows of words, if they lie so.
    #[inline]
    pub fn in_place(&self, matrix: Matrix, depth: usize) -> Option<Matrix> {
        let fills_words = self.words(depth) * self.per_word == depth;
        let stores_words = self.element * self.per_word == self.word;
        (stores_words && fills_words && matrix.is_run(1, depth, self.element))
            .then_some(Matrix { strides: [matrix.strides[0], self.word as isize], ..matrix })
    }

    /// `[lines, depth]` of `matrix` as rows of words: where they lie, or else packed into `room`.
    ///
    /// # Safety
    /// The matrix must exist, and the room must hold the lines at their [`Self::row_pitch`].
    #[inline]
    pub unsafe fn rows_of(&self, matrix: Matrix, extents: [usize; 2], room: Address) -> Matrix {
        self.in_place(matrix, extents[1]).unwrap_or_else(|| {
            let packed = Matrix::new(room, [self.row_pitch(extents[1]), self.word]);
            // SAFETY: the caller's.
            unsafe { (self.pack)(matrix, extents, packed) };
            packed
        })
    }
}

impl Form for Routines {
    fn of_floats<V: Real, E: Element<V>>() -> Self {
        Self::new::<V, E>()
    }

    fn of_integers<V: Vector, E: Element<V>>() -> Option<Self> {
        Some(Self::new::<V, E>())
    }
}

/// The form `F` of a family's kernels, or the error for a dtype that the family does not take.
pub fn form<F: Form>(family: &str, isa: Isa, dtype: DType) -> Result<F> {
    instantiate(isa, dtype)
        .ok_or_else(|| error!(DType, "the CPU has no {family} for {dtype}; cast to a float"))
}

/// `range` in blocks of `size`, of which the last may be shorter.
#[inline(always)]
pub fn blocks(rest: Range<usize>, size: usize) -> Blocks {
    Blocks { rest, size }
}

#[derive(Clone)]
pub struct Blocks {
    rest: Range<usize>,
    size: usize,
}

impl Iterator for Blocks {
    type Item = Range<usize>;

    #[inline(always)]
    fn next(&mut self) -> Option<Range<usize>> {
        let start = self.rest.start;
        self.rest.start += self.size.min(self.rest.len());
        (start < self.rest.end).then_some(start..self.rest.start)
    }
}

/// The least multiple of `unit` that covers `extent` in as few blocks as `most` does.
pub fn even_block(extent: usize, most: usize, unit: usize) -> usize {
    extent.div_ceil(extent.div_ceil(most)).next_multiple_of(unit)
}

/// Half of `extent`, as a multiple of `unit`.
pub fn halve(extent: usize, unit: usize) -> usize {
    (extent / 2).next_multiple_of(unit).max(unit)
}
