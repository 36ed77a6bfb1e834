//! Moves elements between any two layouts without looking at them.

use std::marker::PhantomData;
use std::ptr;

use super::transpose::{Word, transpose};
use super::{Buffer, Loop, Nest, TILE_BYTES, Tiles};
use crate::Isa;
use crate::autovec::{Compiled, Routine, compiled, load, store};

/// A loop shorter than this is better placed outside a longer one.
const SHORT: usize = 8;
/// A row of this many bytes repays a call of its own.
const LONG_ROW_BYTES: usize = 2048;

/// Two loops over the operands `[target, source]`.
#[derive(Clone, Copy)]
pub(super) struct Plane {
    pub firsts: [usize; 2],
    pub rows: Loop<2>,
    pub columns: Loop<2>,
}

impl Plane {
    #[inline(always)]
    fn row_starts(self) -> impl Iterator<Item = [usize; 2]> {
        (0..self.rows.extent).map(move |row| self.rows.advance(self.firsts, row))
    }
}

/// Copies elements of one size.
#[derive(Clone, Copy)]
pub(crate) struct Mover {
    size: usize,
    plane: Compiled<Plane>,
}

impl Mover {
    /// `size` is 1, 2, 4 or 8.
    pub fn new(isa: Isa, size: u64) -> Self {
        let plane = match size {
            1 => compiled::<MovePlane<u8>, _, _>(isa),
            2 => compiled::<MovePlane<u16>, _, _>(isa),
            4 => compiled::<MovePlane<u32>, _, _>(isa),
            _ => compiled::<MovePlane<u64>, _, _>(isa),
        };
        Self { size: size as usize, plane }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Copies a tile from operand 1 to operand 0.
    ///
    /// # Safety
    /// Every point of the source must be readable, and every point of the target writable. They
    /// are the same points or share none.
    pub unsafe fn copy(&self, tile: Nest<2>) {
        let mut outer = tile.in_order_of(0);
        let columns = outer.loops.pop().unwrap_or(Loop::ONCE);
        let rows = self.partner(&outer.loops, columns).map_or(Loop::ONCE, |at| outer.loops.remove(at));
        // SAFETY: the planes are the tile's points.
        outer.for_each_point(|firsts| unsafe { (self.plane)(Plane { firsts, rows, columns }) });
    }

    /// The loop that makes the best plane with `columns`.
    fn partner(&self, loops: &[Loop<2>], columns: Loop<2>) -> Option<usize> {
        let crosses = columns.steps[1].unsigned_abs() > self.size;
        let dense = loops.iter().position(|level| crosses && level.steps[1].unsigned_abs() == self.size);
        let natural = dense.or(loops.len().checked_sub(1))?;
        if loops[natural].extent * columns.extent >= SHORT * SHORT {
            return Some(natural);
        }
        (0..loops.len()).max_by_key(|&at| loops[at].extent)
    }

    /// The address of `operand`'s elements packed in loop order: where they lie if they are so
    /// already, and otherwise a copy in `buffer`.
    ///
    /// # Safety
    /// Every point of the operand must be readable, and they must fit the buffer.
    pub unsafe fn gather<const N: usize>(
        &self,
        tile: &Nest<N>,
        operand: usize,
        buffer: &mut Buffer,
    ) -> usize {
        if tile.is_packed(operand, self.size) {
            return tile.firsts[operand];
        }
        // SAFETY: the caller's promise.
        unsafe { self.copy(tile.only([operand; 2]).packed(0, buffer.address(), self.size)) };
        buffer.address()
    }

    /// Whether `operand`'s rows are best read where they lie.
    fn has_long_rows<const N: usize>(&self, nest: &Nest<N>, operand: usize) -> bool {
        let inner = nest.inner();
        inner.steps[operand] == self.size as isize && inner.extent * self.size >= LONG_ROW_BYTES
    }

    /// Tiles of `operand` for [`Self::for_each_run`]. One that outgrows a buffer has long rows.
    pub fn tiles_of_runs<const N: usize>(&self, nest: &Nest<N>, operand: usize) -> Tiles {
        let bytes = if self.has_long_rows(nest, operand) { 2 * TILE_BYTES } else { Buffer::BYTES };
        Tiles::new(&nest.only([operand]), bytes / self.size)
    }

    /// Calls `visit` with the address and length of packed runs that hold `operand`'s elements.
    ///
    /// # Safety
    /// The tile must be one of [`Self::tiles_of_runs`], and every point of the operand readable.
    pub unsafe fn for_each_run<const N: usize>(
        &self,
        tile: &Nest<N>,
        operand: usize,
        mut visit: impl FnMut(usize, usize),
    ) {
        if self.has_long_rows(tile, operand) {
            return tile.for_each_row(|firsts| visit(firsts[operand], tile.inner().extent));
        }
        let mut buffer = Buffer::new();
        // SAFETY: the caller's promise.
        visit(unsafe { self.gather(tile, operand, &mut buffer) }, tile.points());
    }
}

struct MovePlane<W>(PhantomData<W>);

impl<W: Word> Routine<Plane> for MovePlane<W> {
    #[inline(always)]
    unsafe fn run(mut plane: Plane) {
        let size = size_of::<W>() as isize;
        let [target_step, source_step] = plane.columns.steps;
        // SAFETY: each arm touches only the plane's points, given the steps that it tests for.
        unsafe {
            if target_step != size {
                move_each::<W>(plane);
            } else if source_step == size {
                move_rows::<W, false>(plane);
            } else if source_step == 0 {
                move_rows::<W, true>(plane);
            } else if source_step == -size && plane.columns.extent >= 2 * SHORT {
                reverse_rows::<W>(plane);
            } else {
                if plane.rows.steps[1] == -size {
                    plane.firsts = plane.rows.advance(plane.firsts, plane.rows.extent - 1);
                    plane.rows.steps = plane.rows.steps.map(|step| -step);
                }
                if plane.rows.steps[1] != size || !transpose::<W>(plane) {
                    move_each::<W>(plane);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn move_each<W: Word>(mut plane: Plane) {
    if plane.columns.extent < SHORT.min(plane.rows.extent) {
        std::mem::swap(&mut plane.rows, &mut plane.columns);
    }
    for row in plane.row_starts() {
        for column in 0..plane.columns.extent {
            let [target, source] = plane.columns.advance(row, column);
            // SAFETY: this is a point of the plane.
            unsafe { store(target, 0, load::<W>(source, 0)) };
        }
    }
}

/// The target's rows are packed, and the source's are packed backwards.
#[inline(always)]
unsafe fn reverse_rows<W: Word>(plane: Plane) {
    let last = plane.columns.extent - 1;
    for [target, source] in plane.row_starts() {
        let lowest = source - last * size_of::<W>();
        for column in 0..plane.columns.extent {
            // SAFETY: both rows hold `last + 1` elements.
            unsafe { store(target, column, load::<W>(lowest, last - column)) };
        }
    }
}

/// The target's rows are packed. The source's are too, or with `SPLAT` they repeat one element.
#[inline(always)]
unsafe fn move_rows<W: Word, const SPLAT: bool>(plane: Plane) {
    let bytes = plane.columns.extent * size_of::<W>();
    // SAFETY: each row is `bytes` long, and no shorter than the chunk chosen for it.
    unsafe {
        match bytes {
            LONG_ROW_BYTES.. if !SPLAT => {
                for [target, source] in plane.row_starts() {
                    ptr::copy(source as *const u8, target as *mut u8, bytes);
                }
            }
            64.. => move_chunks::<W, SPLAT, [u64; 8]>(plane, bytes),
            32.. => move_chunks::<W, SPLAT, [u64; 4]>(plane, bytes),
            16.. => move_chunks::<W, SPLAT, [u64; 2]>(plane, bytes),
            8.. => move_chunks::<W, SPLAT, u64>(plane, bytes),
            4.. => move_chunks::<W, SPLAT, u32>(plane, bytes),
            _ => move_chunks::<W, SPLAT, u16>(plane, bytes),
        }
    }
}

/// Covers each row with whole chunks, the last of which may overlap the one before it. A row
/// holds less than two chunks, unless they are the largest kind.
#[inline(always)]
unsafe fn move_chunks<W: Word, const SPLAT: bool, Chunk>(plane: Plane, bytes: usize) {
    let last = bytes - size_of::<Chunk>();
    for [target, source] in plane.row_starts() {
        // SAFETY: every chunk starts at most `last` bytes into its row, on an element's edge, and
        // the pattern is as long as the largest chunk.
        unsafe {
            let pattern = [if SPLAT { load::<W>(source, 0).repeated() } else { 0 }; 8];
            let chunk = |offset: usize| match SPLAT {
                true => pattern.as_ptr().cast::<Chunk>().read_unaligned(),
                false => load::<Chunk>(source + offset, 0),
            };
            store(target, 0, chunk(0));
            if size_of::<Chunk>() == 64 {
                let aligned = 64 - target % 64 / size_of::<W>() * size_of::<W>();
                (aligned..last).step_by(64).for_each(|offset| store(target + offset, 0, chunk(offset)));
            }
            store(target + last, 0, chunk(last));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Copies a plane at odd addresses, with steps in elements, and holds it against single moves.
    fn assert_moves(isa: Isa, size: usize, extents: [usize; 2], steps: [[isize; 2]; 2]) {
        let half = 1 + (2 * extents[0] + 1) * (2 * extents[1] + 1) * size;
        let source: Vec<u8> = (0..2 * half).map(|at| (at % 251) as u8).collect();
        let (mut target, mut expected) = (vec![255; 2 * half], vec![255; 2 * half]);
        let level =
            |at: usize| Loop { extent: extents[at], steps: steps[at].map(|step| step * size as isize) };
        let mut nest = Nest { firsts: [half; 2], loops: (0..2).map(level).collect() };
        nest.for_each_point(|[to, from]| expected[to..to + size].copy_from_slice(&source[from..from + size]));
        nest.firsts = [target.as_mut_ptr() as usize + half, source.as_ptr() as usize + half];
        // SAFETY: the indexing above has shown every point to lie in the vectors.
        unsafe { Mover::new(isa, size as u64).copy(nest) };
        assert!(target == expected, "{isa}, {size} bytes, {extents:?}, {steps:?}");
    }

    #[test]
    fn every_path_moves_just_its_own_points() {
        let lengths = [1, 2, 3, 4, 7, 16, 17, 45, 290];
        for (isa, size) in Isa::available().into_iter().flat_map(|isa| [1, 2, 4, 8].map(|size| (isa, size))) {
            for extents in lengths.into_iter().flat_map(|rows| lengths.map(|columns| [rows, columns])) {
                let [rows, columns] = extents.map(|extent| extent as isize);
                let sources =
                    [[columns, 1], [1, 0], [0, 1], [columns, -1], [1, rows], [-1, rows + 1], [2, 3]];
                for [down, across] in sources {
                    for [pitch, step] in [[columns, 1], [columns + 1, 1], [2 * columns, -2]] {
                        assert_moves(isa, size, extents, [[pitch, down], [step, across]]);
                    }
                }
            }
        }
    }
}
