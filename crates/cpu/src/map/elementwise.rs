//! Runs a loop over packed elements on operands of any layout.

use truespan_core::DType;

use crate::Isa;
use crate::autovec::Compiled;
use crate::walk::{Buffer, Mover, Nest, TILE_BYTES};

/// Rows shorter than this are cheaper to pack together than to visit one by one.
const LEAST_ROW_POINTS: usize = 256;

/// The addresses of `N` packed operands, the output first, and their length.
pub(super) type Run<const N: usize> = ([usize; N], usize);

/// An op on `N` operands, the output first. All that an op supplies is its loop over a [`Run`].
pub(super) struct Elementwise<const N: usize> {
    run: Compiled<Run<N>>,
    movers: [Mover; N],
}

impl<const N: usize> Elementwise<N> {
    pub fn new(isa: Isa, dtypes: [DType; N], run: Compiled<Run<N>>) -> Self {
        Self { run, movers: dtypes.map(|dtype| Mover::new(isa, dtype.size())) }
    }

    fn has_packed_rows(&self, nest: &Nest<N>) -> bool {
        let inner = nest.inner();
        inner.steps == self.movers.map(|mover| mover.size() as isize)
            && (inner.extent >= LEAST_ROW_POINTS || inner.extent == nest.points())
    }

    /// The most points that a tile of `nest` may have.
    pub fn tile_points(&self, nest: &Nest<N>) -> usize {
        let bytes =
            if nest.loops.len() == 1 && self.has_packed_rows(nest) { TILE_BYTES } else { Buffer::BYTES };
        bytes / self.movers.iter().map(Mover::size).fold(1, usize::max)
    }

    /// # Safety
    /// Every point of the inputs must be readable, and every point of the output writable.
    pub unsafe fn apply(&self, tile: Nest<N>) {
        let (inner, points) = (tile.inner(), tile.points());
        if self.has_packed_rows(&tile) {
            // SAFETY: each row is packed in every operand.
            return tile.for_each_row(|firsts| unsafe { (self.run)((firsts, inner.extent)) });
        }
        let mut buffers = [const { Buffer::new() }; N];
        let out = &self.movers[0];
        let is_direct = tile.is_packed(0, out.size());
        let mut firsts = [if is_direct { tile.firsts[0] } else { buffers[0].address() }; N];
        // SAFETY: the tile fits the buffers, so each of `firsts` holds `points` packed elements.
        unsafe {
            for input in 1..N {
                firsts[input] = self.movers[input].gather(&tile, input, &mut buffers[input]);
            }
            (self.run)((firsts, points));
            if !is_direct {
                out.copy(tile.only([0; 2]).packed(1, firsts[0], out.size()));
            }
        }
    }
}
