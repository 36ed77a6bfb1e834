//! Memory that comes from outside: other frameworks' arrays and allocators.

use std::any::Any;

use truespan_core::storage::adopt;
use truespan_core::{Block, DType, Result, Stream};

use crate::Device;

/// A block of a device's memory, released when dropped.
pub struct Memory(pub(crate) Block);

impl Memory {
    /// # Safety
    /// `address` must start `bytes` readable and writable bytes of the device that they are given
    /// to, aligned to 256, which nothing else uses while `owner` lives. Work may still be queued
    /// on them when `owner` drops, on the stream that they were allocated for.
    pub unsafe fn from_raw(address: u64, bytes: u64, owner: impl Any + Send + Sync) -> Self {
        Self(adopt(address, bytes, owner))
    }
}

/// A source of outputs and scratch, so that truespan can share a framework's pool. It is not asked
/// for wgpu's memory, which has no addresses.
pub trait Allocator: Send + Sync {
    /// At least `bytes` bytes on `device`, for work ordered on `stream`. `bytes` is never zero.
    fn allocate(&self, device: Device, bytes: u64, stream: Stream) -> Result<Memory>;
}

/// Where one call gets its memory on one device.
pub(crate) struct Source<'a> {
    pub device: Device,
    pub allocator: Option<&'a dyn Allocator>,
    pub flat: bool,
}

impl Source<'_> {
    /// The caller's allocator, where it can serve.
    fn foreign(&self) -> Option<&dyn Allocator> {
        self.allocator.filter(|_| self.device.has_addresses())
    }

    /// Whether a large tensor comes in segments of the device's own memory.
    pub fn gives_own_segments(&self) -> bool {
        self.foreign().is_none() && !truespan_core::Allocator::is_flat(self)
    }
}

impl truespan_core::Allocator for Source<'_> {
    fn allocate(&self, bytes: u64, stream: Stream) -> Result<Block> {
        if let Some(allocator) = self.foreign() {
            return allocator.allocate(self.device, bytes, stream).map(|memory| memory.0);
        }
        let block = self.device.backend.allocator().allocate(bytes, stream)?;
        #[cfg(feature = "testing")]
        crate::testing::poison_if_asked(&block, self.device)?;
        Ok(block)
    }

    fn is_flat(&self) -> bool {
        self.flat && self.device.has_addresses()
    }
}

/// Someone else's array, as DLPack describes one.
#[derive(Clone, Copy, Debug)]
pub struct RawView<'a> {
    /// The address of the element at coordinates zero. On the host it need not be aligned.
    pub address: u64,
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: &'a [u64],
    /// In elements; they may be zero or negative.
    pub strides: &'a [i64],
    /// The device whose memory it lies in.
    pub device: Device,
    /// Whether it may be an op's output.
    pub writable: bool,
}
