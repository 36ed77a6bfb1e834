//! How much more memory this process may take.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use truespan_core::{Result, ensure};

use super::{mapping, system};
use crate::per_process::PerProcess;

/// How long a reading serves. Taking one costs tens of microseconds.
const FRESH_MILLISECONDS: u64 = 250;
/// How long it serves for an estimate, and for requests too small to matter.
const RECENT_MILLISECONDS: u64 = 5000;
const SMALL_BYTES: u64 = 1 << 20;
/// Requests may add up to one part in this many of a reading before the next is taken.
const CREDIT_SHARE: u64 = 16;

static READING: AtomicU64 = AtomicU64::new(0);
static READ_AT: AtomicU64 = AtomicU64::new(0);
static CREDIT: AtomicU64 = AtomicU64::new(0);

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
}

fn was_read_within(milliseconds: u64) -> bool {
    now().abs_diff(READ_AT.load(Relaxed)) < milliseconds
}

/// What the system has, less a margin for page tables, stacks and other processes.
fn read() -> u64 {
    let free = system::available();
    let usable = free.saturating_sub((free / 64).max(32 << 20));
    READING.store(usable, Relaxed);
    READ_AT.store(now(), Relaxed);
    CREDIT.store(usable.saturating_sub(mapping::promised()) / CREDIT_SHARE, Relaxed);
    usable
}

/// Bytes that could be allocated now.
pub(crate) fn available() -> u64 {
    let untouched = mapping::untouched();
    (read() + mapping::spare()).saturating_sub(untouched)
}

/// A cheap estimate of [`available`].
pub(crate) fn recently_available() -> u64 {
    if was_read_within(RECENT_MILLISECONDS) { READING.load(Relaxed) } else { read() }
}

/// Fails with `OutOfMemory` unless `bytes` more bytes can be allocated and written.
pub fn ensure_available(bytes: u64) -> Result<()> {
    let on_credit = || CREDIT.fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(bytes)).is_ok();
    let age = if bytes < SMALL_BYTES { RECENT_MILLISECONDS } else { FRESH_MILLISECONDS };
    if was_read_within(age) && on_credit() {
        return Ok(());
    }
    if bytes > read().saturating_sub(mapping::promised()) {
        mapping::release_spares();
        let available = available();
        ensure!(
            bytes <= available,
            OutOfMemory,
            "{bytes} bytes are needed and {available} are available; free some memory or work in smaller parts"
        );
    }
    if !on_credit() {
        CREDIT.store(0, Relaxed);
    }
    Ok(())
}

/// Runs `map` if `bytes` are available. No other thread is granted the same bytes meanwhile.
pub(super) fn reserve<T>(bytes: u64, map: impl FnOnce() -> Result<T>) -> Result<T> {
    static TURN: PerProcess<Mutex<()>> = PerProcess::new();
    let _turn = TURN.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner);
    ensure_available(bytes)?;
    map()
}
