//! An allocator whose blocks are full of NaN and lie between guard bands. wgpu asks no
//! allocator, so its blocks are poisoned and counted by a hook, and have no guards.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use truespan::{Allocator, DType, Device, Memory, Result, Stream, Tensor, testing};

use super::Verdict;
use crate::require;
use crate::table::AnyCall;

const GUARD: u64 = 1024;
const POISON: u8 = 0xff;

#[derive(Default)]
pub struct Arena {
    blocks: Mutex<Vec<Tensor>>,
    unguarded_bytes: AtomicU64,
}

impl Allocator for Arena {
    fn allocate(&self, device: Device, bytes: u64, _: Stream) -> Result<Memory> {
        let block =
            truespan::full(&[bytes.saturating_add(2 * GUARD)], POISON, DType::U8).on(device).flat().run()?;
        self.blocks.lock().unwrap().push(block.clone());
        let address = block.address().expect("the block is flat") + GUARD;
        // SAFETY: the bytes lie inside a new block, at a multiple of its alignment.
        Ok(unsafe { Memory::from_raw(address, bytes, block) })
    }
}

impl Arena {
    /// Runs a call whose allocator this is.
    pub fn run(&self, call: &dyn AnyCall) -> Result<Tensor> {
        let (result, bytes) = testing::poisoning(|| call.run());
        self.unguarded_bytes.fetch_add(bytes, Ordering::Relaxed);
        result
    }

    /// The bytes handed out so far. Fails if a guard has changed.
    pub fn audit(&self) -> Verdict<u64> {
        let mut total = self.unguarded_bytes.load(Ordering::Relaxed);
        for block in self.blocks.lock().unwrap().iter() {
            let bytes = block.count() - 2 * GUARD;
            for (side, start) in [("before", 0), ("after", GUARD + bytes)] {
                let guard = block.narrow(0, start, GUARD)?.to_bytes()?;
                require!(
                    guard.iter().all(|&byte| byte == POISON),
                    "a stray write {side} a block of {bytes} bytes"
                );
            }
            total += bytes;
        }
        Ok(total)
    }
}
