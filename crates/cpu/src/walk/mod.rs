//! Walks strided memory in tiles, on all cores. The map and reduce families are built on this.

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
#[repr(align(64))]
pub(crate) struct Buffer([MaybeUninit<u8>; Self::BYTES]);

impl Buffer {
    pub const BYTES: usize = 32 << 10;

    #[inline(always)]
    pub const fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; Self::BYTES])
    }

    #[inline(always)]
    pub fn address(&mut self) -> usize {
        self.0.as_mut_ptr() as usize
    }
}
