//! Large blocks: mapped on huge pages, and kept for a while after use to spare the page faults.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::system;
use crate::per_process::PerProcess;

pub(super) const HUGE_PAGE: u64 = 2 << 20;
/// The most that is kept for reuse.
const MOST_SPARE_BYTES: u64 = 256 << 20;

#[derive(Default)]
struct Ledger {
    /// Blocks in use that may have pages still to be faulted in.
    promised: Vec<Range<u64>>,
    /// Blocks out of use, oldest first.
    spare: Vec<Range<u64>>,
}

fn ledger() -> MutexGuard<'static, Ledger> {
    static LEDGER: PerProcess<Mutex<Ledger>> = PerProcess::new();
    LEDGER.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner)
}

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// A cheap upper bound of [`untouched`].
pub(super) fn promised() -> u64 {
    ledger().promised.iter().map(length).sum()
}

/// Bytes that were handed out and that the system does not yet count as used.
pub(super) fn untouched() -> u64 {
    let mut sum = 0;
    ledger().promised.retain(|range| {
        let missing = length(range).saturating_sub(system::resident(range.clone()));
        sum += missing;
        missing > HUGE_PAGE
    });
    sum
}

/// Bytes that [`release_spares`] would give back.
pub(super) fn spare() -> u64 {
    ledger().spare.iter().cloned().map(system::resident).sum()
}

pub(super) fn release_spares() {
    let spares = std::mem::take(&mut ledger().spare);
    // SAFETY: a spare block has no user, and these have left the ledger.
    spares.into_iter().for_each(|range| unsafe { unmap(range) });
}

/// # Safety
/// The range must be mapped by this module, and never be used again.
unsafe fn unmap(range: Range<u64>) {
    if !range.is_empty() {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(range.start as *mut _, length(&range) as usize) };
    }
}

/// A block that starts on a huge page.
pub(super) struct Mapping(Range<u64>);

impl Mapping {
    pub fn new(bytes: u64) -> Option<Self> {
        let kept = bytes.checked_next_multiple_of(system::page_bytes())?;
        let mapped = kept.checked_add(HUGE_PAGE)?;
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: a new anonymous mapping, at an address of the system's choice.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), mapped as usize, access, kind, -1, 0) };
        if base == libc::MAP_FAILED {
            return None;
        }
        let base = base as u64;
        let start = base.next_multiple_of(HUGE_PAGE);
        // SAFETY: all three ranges lie in the mapping just made, which nothing uses yet.
        unsafe {
            unmap(base..start);
            unmap(start + kept..base + mapped);
            #[cfg(target_os = "linux")]
            libc::madvise(start as *mut _, kept as usize, libc::MADV_HUGEPAGE);
        }
        ledger().promised.push(start..start + kept);
        Some(Self(start..start + kept))
    }

    /// The most recent spare block that holds `bytes` with little waste.
    pub fn recycled(bytes: u64) -> Option<Self> {
        let mut ledger = ledger();
        let suits = |range: &Range<u64>| (bytes..=bytes.saturating_add(bytes / 2)).contains(&length(range));
        let at = ledger.spare.iter().rposition(suits)?;
        let range = ledger.spare.remove(at);
        ledger.promised.push(range.clone());
        Some(Self(range))
    }

    pub fn address(&self) -> u64 {
        self.0.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut unwanted = Vec::new();
        let mut ledger = ledger();
        ledger.promised.retain(|range| *range != self.0);
        if length(&self.0) > MOST_SPARE_BYTES { &mut unwanted } else { &mut ledger.spare }
            .push(self.0.clone());
        while ledger.spare.iter().map(length).sum::<u64>() > MOST_SPARE_BYTES {
            unwanted.push(ledger.spare.remove(0));
        }
        drop(ledger);
        // SAFETY: these blocks have no user and have left the ledger.
        unwanted.into_iter().for_each(|range| unsafe { unmap(range) });
    }
}
