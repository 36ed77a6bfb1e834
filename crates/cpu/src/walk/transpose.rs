//! Planes whose target is packed along the columns and whose source is packed along the rows.

use std::ptr;

use super::Buffer;
use super::mover::Plane;
use crate::autovec::{LINE_BYTES, load, prefetch, store};

const VECTOR_BYTES: usize = 16;
/// The length of a row of the block that is turned in the buffer.
const BLOCK_ROW_BYTES: usize = 256;

type Vector = [u8; VECTOR_BYTES];

/// An element known only by its size.
pub(super) trait Word: Copy {
    /// As many copies as fill 64 bits.
    fn repeated(self) -> u64;

    /// The elements of `a` and `b` taken in turn.
    fn zip(a: Vector, b: Vector) -> [Vector; 2];
}

macro_rules! words {
    ($($word:ty: $x86:tt, $neon:tt;)+) => {$(
        impl Word for $word {
            #[inline(always)]
            fn repeated(self) -> u64 {
                u64::from(self) * (u64::MAX / u64::from(Self::MAX))
            }

            #[inline(always)]
            fn zip(a: Vector, b: Vector) -> [Vector; 2] {
                #[cfg(target_arch = "x86_64")]
                return zip_with!(x86_64, $x86, a, b);
                #[cfg(target_arch = "aarch64")]
                return zip_with!(aarch64, $neon, a, b);
                #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
                [0, VECTOR_BYTES].map(|start| std::array::from_fn(|at| {
                    let (element, byte) = ((start + at) / size_of::<Self>(), at % size_of::<Self>());
                    [a, b][element % 2][element / 2 * size_of::<Self>() + byte]
                }))
            }
        }
    )+};
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! zip_with {
    ($arch:ident, [$($half:ident),+], $a:ident, $b:ident) => {
        // SAFETY: every processor of the architecture has these instructions, and their operands
        // are 16 plain bytes.
        unsafe {
            use std::mem::transmute_copy as cast;
            [$(cast(&std::arch::$arch::$half(cast(&$a), cast(&$b)))),+]
        }
    };
}

words! {
    u8: [_mm_unpacklo_epi8, _mm_unpackhi_epi8], [vzip1q_u8, vzip2q_u8];
    u16: [_mm_unpacklo_epi16, _mm_unpackhi_epi16], [vzip1q_u16, vzip2q_u16];
    u32: [_mm_unpacklo_epi32, _mm_unpackhi_epi32], [vzip1q_u32, vzip2q_u32];
    u64: [_mm_unpacklo_epi64, _mm_unpackhi_epi64], [vzip1q_u64, vzip2q_u64];
}

/// Copies the plane if there is a better way than one element at a time, and says whether it did.
#[inline(always)]
pub(super) unsafe fn transpose<W: Word>(plane: Plane) -> bool {
    let (Plane { rows, columns, .. }, size) = (plane, size_of::<W>());
    let woven = if rows.steps[0] == (columns.extent * size) as isize { columns.extent } else { 0 };
    let unwoven = if columns.steps[1] == (rows.extent * size) as isize { rows.extent } else { 0 };
    // SAFETY: each arm touches only the plane's points, given the shape that it tests for.
    unsafe {
        match (woven, unwoven) {
            (2, _) => weave::<W, 2>(plane),
            (3, _) => weave::<W, 3>(plane),
            (4, _) => weave::<W, 4>(plane),
            (_, 2) => unweave::<W, 2>(plane),
            (_, 3) => unweave::<W, 3>(plane),
            (_, 4) => unweave::<W, 4>(plane),
            _ if rows.extent.min(columns.extent) * size >= VECTOR_BYTES => turn_blocks::<W>(plane),
            _ => return false,
        }
    }
    true
}

/// `WAYS` runs of the source become one run of the target, as planes become pixels.
#[inline(always)]
unsafe fn weave<W: Word, const WAYS: usize>(Plane { firsts, rows, columns }: Plane) {
    let sources: [usize; WAYS] = std::array::from_fn(|way| columns.advance(firsts, way)[1]);
    for row in 0..rows.extent {
        for (way, source) in sources.into_iter().enumerate() {
            // SAFETY: this is a point of the plane.
            unsafe { store(firsts[0], row * WAYS + way, load::<W>(source, row)) };
        }
    }
}

/// One run of the source becomes `WAYS` runs of the target.
#[inline(always)]
unsafe fn unweave<W: Word, const WAYS: usize>(Plane { firsts, rows, columns }: Plane) {
    let targets: [usize; WAYS] = std::array::from_fn(|way| rows.advance(firsts, way)[0]);
    for column in 0..columns.extent {
        for (way, target) in targets.into_iter().enumerate() {
            // SAFETY: this is a point of the plane.
            unsafe { store(target, column, load::<W>(firsts[1], column * WAYS + way)) };
        }
    }
}

/// The starts of spans of `length` that cover `extent`; the last may overlap the one before it.
#[inline(always)]
fn cover(extent: usize, length: usize) -> impl Iterator<Item = usize> {
    (0..extent.div_ceil(length)).map(move |span| (span * length).min(extent - length))
}

/// Turns blocks in a buffer, so that memory sees only whole runs. Strides that are powers of two
/// would otherwise evict each line before the rest of it was used.
#[inline(always)]
unsafe fn turn_blocks<W: Word>(Plane { firsts, rows, columns }: Plane) {
    let (size, side) = (size_of::<W>(), VECTOR_BYTES / size_of::<W>());
    let even = |extent: usize, most: usize| extent.div_ceil(extent.div_ceil(most));
    let height = even(rows.extent, Buffer::BYTES / BLOCK_ROW_BYTES);
    let width = even(columns.extent, BLOCK_ROW_BYTES / size);
    let mut buffer = Buffer::new();
    let block = buffer.address();
    for top in cover(rows.extent, height) {
        for left in cover(columns.extent, width) {
            let corner = columns.advance(rows.advance(firsts, top), left);
            for column in cover(width, side) {
                for ahead in 0..side {
                    let source = columns.advance(corner, column + ahead + 16)[1];
                    (0..height * size).step_by(LINE_BYTES).for_each(|at| prefetch(source.wrapping_add(at)));
                }
                for row in cover(height, side) {
                    let source = columns.advance(corner, column)[1] + row * size;
                    let target = block + row * BLOCK_ROW_BYTES + column * size;
                    // SAFETY: the square lies inside the block, in the source and in the buffer.
                    unsafe { turn_square::<W>(target, source, columns.steps[1]) };
                }
            }
            for row in 0..height {
                let (target, source) = (rows.advance(corner, row)[0], block + row * BLOCK_ROW_BYTES);
                // SAFETY: a row of the block, which the squares have filled.
                unsafe { ptr::copy_nonoverlapping(source as *const u8, target as *mut u8, width * size) };
            }
        }
    }
}

/// Transposes a square that is one vector wide. Zipping its upper half with its lower half turns
/// the bits of each element's index by one place; half a turn swaps row and column.
#[inline(always)]
unsafe fn turn_square<W: Word>(target: usize, source: usize, source_step: isize) {
    let side = VECTOR_BYTES / size_of::<W>();
    let mut square = [Vector::default(); VECTOR_BYTES];
    for (at, vector) in square[..side].iter_mut().enumerate() {
        // SAFETY: the caller's square.
        *vector = unsafe { load(source.wrapping_add_signed(at as isize * source_step), 0) };
    }
    for _ in 0..side.ilog2() {
        let before = square;
        for at in 0..side / 2 {
            [square[2 * at], square[2 * at + 1]] = W::zip(before[at], before[at + side / 2]);
        }
    }
    for (at, &vector) in square[..side].iter().enumerate() {
        // SAFETY: the caller's square.
        unsafe { store(target + at * BLOCK_ROW_BYTES, 0, vector) };
    }
}
