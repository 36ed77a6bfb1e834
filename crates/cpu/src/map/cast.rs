//! Casts between the numeric dtypes.

use std::marker::PhantomData;

use truespan_core::{DType, Result};

use super::elementwise::{Elementwise, Run};
use crate::Isa;
use crate::autovec::{Compiled, Routine, compiled, load, store};
use crate::element::{Element, with_element};
use crate::walk::{Buffer, Mover, Nest};

fn routine(isa: Isa, to: DType, from: DType) -> Result<Compiled<Run<2>>> {
    with_element!(to, To => with_element!(from, From => compiled::<Cast<To, From>, _, _>(isa))?)
}

pub(super) fn between(isa: Isa, to: DType, from: DType) -> Result<Elementwise<2>> {
    Ok(Elementwise::new(isa, [to, from], routine(isa, to, from)?))
}

/// Brings tiles of an operand to and from packed numbers of another dtype.
#[derive(Clone, Copy)]
pub(crate) struct Converter {
    mover: Mover,
    /// To the numbers and back; none if the dtypes are one.
    casts: Option<[Compiled<Run<2>>; 2]>,
}

impl Converter {
    pub fn new(isa: Isa, own: DType, numbers: DType) -> Result<Self> {
        let casts = (own != numbers).then(|| Ok([routine(isa, numbers, own)?, routine(isa, own, numbers)?]));
        Ok(Self { mover: Mover::new(isa, own.size()), casts: casts.transpose()? })
    }

    /// Whether the operand's elements are the numbers themselves.
    pub fn is_direct(&self) -> bool {
        self.casts.is_none()
    }

    /// The address of a tile's numbers, packed in loop order: where they lie, or else in `room`.
    ///
    /// # Safety
    /// The tile must be readable. Its numbers must fit `room`, and its elements a [`Buffer`].
    pub unsafe fn read(&self, tile: &Nest<1>, room: usize) -> usize {
        let size = self.mover.size();
        // SAFETY: the caller's.
        unsafe {
            match self.casts {
                Some([widen, _]) => {
                    let mut buffer = Buffer::new();
                    widen(([room, self.mover.gather(tile, 0, &mut buffer)], tile.points()));
                }
                None if tile.is_packed(0, size) => return tile.firsts[0],
                None => self.mover.copy(tile.only([0; 2]).packed(0, room, size)),
            }
        }
        room
    }

    /// Where to pack the numbers for [`Self::write`]: in the tile itself if they can be, else in `room`.
    pub fn target(&self, tile: &Nest<1>, room: usize) -> usize {
        if self.is_direct() && tile.is_packed(0, self.mover.size()) { tile.firsts[0] } else { room }
    }

    /// Writes a tile from its packed numbers.
    ///
    /// # Safety
    /// The tile must be writable, and its elements must fit a [`Buffer`].
    pub unsafe fn write(&self, tile: &Nest<1>, numbers: usize) {
        let (size, mut buffer) = (self.mover.size(), Buffer::new());
        // SAFETY: the caller's.
        unsafe {
            let elements = self.casts.map_or(numbers, |[_, narrow]| {
                let elements = if tile.is_packed(0, size) { tile.firsts[0] } else { buffer.address() };
                narrow(([elements, numbers], tile.points()));
                elements
            });
            if elements != tile.firsts[0] {
                self.mover.copy(tile.only([0; 2]).packed(1, elements, size));
            }
        }
    }
}

struct Cast<To, From>(PhantomData<(To, From)>);

impl<To: Element, From: Element> Routine<Run<2>> for Cast<To, From> {
    #[inline(always)]
    unsafe fn run(([out, x], count): Run<2>) {
        for at in 0..count {
            // SAFETY: both runs hold `count` elements.
            unsafe { store(out, at, load::<From>(x, at).cast::<To>()) };
        }
    }
}
