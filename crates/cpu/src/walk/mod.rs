//! Walks strided memory in tiles, on all cores. The families that multiply no matrices are built on this.

mod mover;
mod nest;
mod tiles;
mod transpose;

use std::mem::MaybeUninit;

pub(crate) use mover::Mover;
pub(crate) use nest::{Loop, Nest, Track};
pub(crate) use tiles::{Tiles, declared_tiling};

/// The size of a tile that needs no buffer: small enough for the second-level cache.
pub(crate) const TILE_BYTES: usize = 128 << 10;

/// Room on the stack for a tile of one operand, packed.
pub(crate) type Buffer = Space<{ 32 << 10 }>;
/// The same, where several must share the first-level cache.
pub(crate) type Room = Space<{ 8 << 10 }>;

#[repr(align(64))]
pub(crate) struct Space<const SIZE: usize>([MaybeUninit<u8>; SIZE]);

impl<const SIZE: usize> Space<SIZE> {
    pub const BYTES: usize = SIZE;

    #[inline(always)]
    pub const fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; SIZE])
    }

    #[inline(always)]
    pub fn address(&mut self) -> usize {
        self.0.as_mut_ptr() as usize
    }
}
