//! Memory on a device, in one or more segments.

use std::any::Any;

use smallvec::{SmallVec, smallvec};

use crate::plan::Placement;
use crate::wide::quotient;
use crate::{Limits, Result, Stream, ensure, error};

/// One allocation. Dropping it releases the memory.
pub struct Block {
    address: u64,
    bytes: u64,
    owner: Box<dyn Any + Send + Sync>,
}

/// A block of `bytes` bytes at `address`, which stay valid for as long as `owner` lives.
///
/// Back ends read and write through that address, so the claim must be true. The public API
/// reaches this only through `unsafe` functions.
pub fn adopt(address: u64, bytes: u64, owner: impl Any + Send + Sync) -> Block {
    Block { address, bytes, owner: Box::new(owner) }
}

impl Block {
    /// The address of the first byte, in the device's address space.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The length in bytes.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whatever keeps the memory alive.
    pub fn owner(&self) -> &(dyn Any + Send + Sync) {
        self.owner.as_ref()
    }
}

/// Where outputs and scratch come from.
pub trait Allocator: Send + Sync {
    /// A block of at least `bytes` bytes, aligned to 256, for work ordered on `stream`.
    /// Its contents are unspecified. `bytes` is never zero.
    fn allocate(&self, bytes: u64, stream: Stream) -> Result<Block>;

    /// Whether a tensor from this allocator must be one block, as arrays of other frameworks are.
    fn is_flat(&self) -> bool {
        false
    }
}

/// The bytes behind a tensor. Every segment but the last has the same length.
pub struct Storage {
    segments: SmallVec<[Block; 1]>,
    segment_bytes: u64,
    bytes: u64,
}

impl Storage {
    pub fn from_block(block: Block) -> Self {
        Self { segment_bytes: u64::MAX, bytes: block.bytes, segments: smallvec![block] }
    }

    /// Storage that has a size but no memory: enough to plan with.
    pub fn unbacked(bytes: u64) -> Self {
        Self { segments: SmallVec::new(), segment_bytes: u64::MAX, bytes }
    }

    /// Reserves `bytes` bytes in segments of at most `segment_bytes`.
    pub fn allocate(
        allocator: &dyn Allocator,
        bytes: u64,
        segment_bytes: u64,
        stream: Stream,
    ) -> Result<Self> {
        let segment_bytes =
            if allocator.is_flat() || bytes <= segment_bytes { u64::MAX } else { segment_bytes };
        ensure!(segment_bytes > 0, Limits, "the buffer limit holds no element; raise it to 8 bytes or more");
        let mut segments = SmallVec::new();
        let mut left = bytes;
        while left > 0 {
            let wanted = left.min(segment_bytes);
            let block = allocator.allocate(wanted, stream)?;
            ensure!(block.bytes >= wanted, Device, "the allocator gave {} bytes for {wanted}", block.bytes);
            segments.push(block);
            left = left.saturating_sub(wanted);
        }
        Ok(Self { segments, segment_bytes, bytes })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn segments(&self) -> &[Block] {
        &self.segments
    }

    /// Whether there is memory behind every byte.
    pub fn is_backed(&self) -> bool {
        self.bytes == 0 || !self.segments.is_empty()
    }

    /// The block that holds the byte at `offset`, and the byte's offset inside it.
    pub fn locate(&self, offset: u64) -> Result<(&Block, u64)> {
        let segment = usize::try_from(quotient(offset, self.segment_bytes)).ok();
        let block = segment.and_then(|segment| self.segments.get(segment));
        let block =
            block.ok_or_else(|| error!(Internal, "byte {offset} is outside a storage of {}", self.bytes))?;
        Ok((block, offset.checked_rem(self.segment_bytes).unwrap_or(offset)))
    }

    /// How many bytes from `offset` on lie in the same segment.
    pub fn run_from(&self, offset: u64) -> u64 {
        let inside = offset.checked_rem(self.segment_bytes).unwrap_or(offset);
        self.segment_bytes.saturating_sub(inside).min(self.bytes.saturating_sub(offset))
    }

    /// What the planner needs to know of this storage. One block that is larger than the buffer
    /// limit is planned as if it were cut into segments.
    pub fn placement(&self, limits: &Limits) -> Placement {
        let segment_bytes = match self.segments.len() {
            0 | 1 if self.bytes > limits.buffer => limits.segment_bytes(),
            _ => self.segment_bytes,
        };
        Placement { bytes: self.bytes, segment_bytes, base: self.segments.first().map_or(0, Block::address) }
    }
}
