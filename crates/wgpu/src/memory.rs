//! Buffers, and how many of them a device has room for.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use truespan_core::storage::adopt;
use truespan_core::{Block, Context, ErrorKind, Result, ensure, error};
use wgpu::BufferUsages as Usage;

use crate::adapter::HostMemory;
use crate::dispatch::{BINDING_ALIGNMENT, VECTOR_BYTES};
use crate::ledger::Epoch;
use crate::session::Session;

/// Asking the host for its free memory costs more than allocating this little.
const SMALL_BYTES: u64 = 1 << 20;

/// What a block of this back end holds.
pub(crate) struct Buffer {
    pub raw: wgpu::Buffer,
    session: Arc<Session>,
    last_written: Mutex<Epoch>,
    held: Arc<AtomicU64>,
}

impl Buffer {
    /// The buffer behind a block, if its contents can be trusted.
    pub fn of<'b>(block: &'b Block, session: &Session) -> Result<&'b Self> {
        let buffer: &Self = block
            .owner()
            .downcast_ref()
            .ok_or_else(|| error!(Device, "wgpu works only on memory that it allocated"))?;
        buffer.session.ensure_alive()?;
        ensure!(std::ptr::eq(&*buffer.session, session), Device, "the tensor lies on another adapter");
        buffer.epoch().ensure_sound().map(|()| buffer)
    }

    pub fn epoch(&self) -> Epoch {
        self.last_written.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn note_written(&self, epoch: &Epoch) {
        *self.last_written.lock().unwrap_or_else(PoisonError::into_inner) = epoch.clone();
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.held.fetch_sub(self.raw.size(), Ordering::Relaxed);
        self.session.pool.keep(self.raw.clone());
    }
}

pub(crate) struct Memory {
    /// Bytes that the adapter has, or may take of the host's.
    pub total_bytes: u64,
    shared_with: Option<HostMemory>,
    held: Arc<AtomicU64>,
    /// Buffers have no addresses, so each gets a range of its own, by which overlaps are found.
    next_address: Arc<AtomicU64>,
}

impl Memory {
    pub fn new(own_bytes: Option<u64>, host: HostMemory) -> Self {
        // macOS lets a GPU work on about three quarters of the host's memory.
        let total_bytes = own_bytes.unwrap_or(host.total_bytes / 4 * 3);
        Self {
            total_bytes,
            shared_with: own_bytes.is_none().then_some(host),
            held: Arc::default(),
            next_address: Arc::new(BINDING_ALIGNMENT.into()),
        }
    }

    /// Bytes that our own buffers leave. wgpu cannot tell what other programs hold.
    pub fn unheld_bytes(&self) -> u64 {
        self.total_bytes.saturating_sub(self.held.load(Ordering::Relaxed))
    }

    pub fn free_bytes(&self) -> u64 {
        self.shared_with.map_or(u64::MAX, |host| (host.free_bytes)()).min(self.unheld_bytes())
    }

    pub fn is_the_hosts(&self) -> bool {
        self.shared_with.is_some()
    }

    /// The same addresses, with no bound and no account of what is held.
    pub fn overcommitted(&self) -> Self {
        let next_address = Arc::clone(&self.next_address);
        Self { total_bytes: u64::MAX, shared_with: None, held: Arc::default(), next_address }
    }

    pub fn allocate(&self, session: &Arc<Session>, bytes: u64) -> Result<Block> {
        let size = bytes.next_multiple_of(VECTOR_BYTES);
        let create = || {
            let free = if size > SMALL_BYTES { self.free_bytes() } else { self.unheld_bytes() };
            ensure!(
                size <= free,
                OutOfMemory,
                "{size} more bytes are needed on the GPU, which has {free} free; free some, or work in parts"
            );
            let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
            session.guarded("allocating a buffer", || Ok(session.pool.take(&session.device, size, usage)))
        };
        let raw = create().or_else(|refusal| {
            if refusal.kind() != ErrorKind::OutOfMemory {
                return Err(refusal);
            }
            session.pool.clear();
            // A dropped buffer's memory comes back only once the work queued on it has run.
            let drain =
                || session.flush(&mut session.order()).and_then(|()| session.wait(None, Context::default()));
            session.guarded("waiting for freed memory", drain).and_then(|()| create())
        })?;
        self.held.fetch_add(size, Ordering::Relaxed);
        let address =
            self.next_address.fetch_add(size.next_multiple_of(BINDING_ALIGNMENT), Ordering::Relaxed);
        let buffer = Buffer {
            raw,
            session: Arc::clone(session),
            last_written: Mutex::default(),
            held: Arc::clone(&self.held),
        };
        Ok(adopt(address, bytes, buffer))
    }
}
