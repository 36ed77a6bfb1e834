//! Poison for memory that has no addresses, and so cannot come from a test's own allocator.

use std::cell::Cell;

use truespan_core::{Block, Context, Result};

use crate::Device;

/// NaN in every float dtype. It stands wherever nothing has been written yet.
pub(super) const POISON: u8 = 0xff;

thread_local! {
    /// The bytes poisoned so far, while this thread asks for it.
    static POISONED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Runs `work`, and fills each block without an address that it allocates with NaN. Also returns
/// the bytes of those blocks.
pub fn poisoning<T>(work: impl FnOnce() -> T) -> (T, u64) {
    POISONED.set(Some(0));
    let outcome = work();
    (outcome, POISONED.take().unwrap_or(0))
}

pub(crate) fn poison_if_asked(block: &Block, device: Device) -> Result<()> {
    let Some(so_far) = POISONED.get().filter(|_| !device.has_addresses()) else { return Ok(()) };
    POISONED.set(Some(so_far + block.bytes()));
    device.backend.upload(&vec![POISON; block.bytes() as usize], block, 0, Context::default())
}
