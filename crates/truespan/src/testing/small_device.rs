//! A device for machines that have none: the host's kernels, on a small memory of their own.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::storage::adopt;
use truespan_core::{
    Allocator, Arrival, Backend, Bindings, Block, Context, DeviceInfo, Kernel, KernelSpec, Limits, Result,
    Stream, ensure,
};

use super::poison::POISON;
use crate::{Device, DeviceKind};

/// Something that a [`SmallDevice`] was asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Upload(u64),
    Launch,
    /// A download of so many bytes has started.
    Download(u64),
    /// The host has waited for the download.
    Wait,
}

/// It refuses to allocate past its capacity or to launch on the host's memory, and it holds a
/// download's bytes back until they are waited for.
pub struct SmallDevice {
    host: &'static dyn Backend,
    ordinal: usize,
    capacity: u64,
    ledger: Arc<Mutex<Ledger>>,
}

#[derive(Default)]
struct Ledger {
    blocks: Vec<Range<u64>>,
    peak: u64,
    events: Vec<Event>,
}

impl Ledger {
    fn used(&self) -> u64 {
        self.blocks.iter().map(|block| block.end - block.start).sum()
    }
}

fn locked(ledger: &Mutex<Ledger>) -> MutexGuard<'_, Ledger> {
    ledger.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SmallDevice {
    /// A new device with `capacity` bytes. It is leaked.
    pub fn with_memory(capacity: u64) -> Result<&'static Self> {
        // Ordinals that no real GPU has keep it apart from every other device.
        static ORDINAL: AtomicUsize = AtomicUsize::new(1 << 16);
        let (host, ordinal) = (Device::cpu()?.backend, ORDINAL.fetch_add(1, Ordering::Relaxed));
        Ok(Box::leak(Box::new(Self { host, ordinal, capacity, ledger: Arc::default() })))
    }

    pub fn device(&'static self) -> Device {
        Device::new(DeviceKind::Cuda, self.ordinal, self)
    }

    /// The most bytes that it has held at once.
    pub fn peak(&self) -> u64 {
        locked(&self.ledger).peak
    }

    /// What it has been asked to do since this was last called.
    pub fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut locked(&self.ledger).events)
    }

    fn record(&self, event: Event) {
        locked(&self.ledger).events.push(event);
    }

    fn ensure_own(&self, address: u64) -> Result<()> {
        let is_own = locked(&self.ledger).blocks.iter().any(|block| block.contains(&address));
        ensure!(is_own, Internal, "{address:#x} is not the device's memory");
        Ok(())
    }
}

struct Allocation {
    block: Block,
    ledger: Arc<Mutex<Ledger>>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        locked(&self.ledger).blocks.retain(|block| block.start != self.block.address());
    }
}

impl Allocator for SmallDevice {
    fn allocate(&self, bytes: u64, stream: Stream) -> Result<Block> {
        let mut ledger = locked(&self.ledger);
        let free = self.capacity - ledger.used();
        ensure!(bytes <= free, OutOfMemory, "{bytes} bytes are needed on a device that has {free} free");
        let block = self.host.allocator().allocate(bytes, stream)?;
        self.host.upload(&vec![POISON; bytes as usize], &block, 0, Context::default())?;
        ledger.blocks.push(block.address()..block.address() + bytes);
        ledger.peak = ledger.peak.max(ledger.used());
        Ok(adopt(block.address(), bytes, Allocation { block, ledger: Arc::clone(&self.ledger) }))
    }
}

impl Backend for SmallDevice {
    fn info(&self) -> DeviceInfo {
        DeviceInfo { name: "small device".into(), total_memory: self.capacity, ..self.host.info() }
    }

    fn limits(&self) -> Limits {
        Limits { scratch: Limits::default_scratch(self.free_memory()), ..Limits::NONE }
    }

    fn free_memory(&self) -> u64 {
        self.capacity - locked(&self.ledger).used()
    }

    fn allocator(&self) -> &dyn Allocator {
        self
    }

    fn select<'a>(&'a self, problem: &'a Problem, limits: &Limits) -> Result<Box<dyn Kernel + 'a>> {
        Ok(Box::new(Watched { device: self, kernel: self.host.select(problem, limits)? }))
    }

    fn upload(&self, source: &[u8], block: &Block, offset: u64, context: Context<'_>) -> Result<()> {
        self.ensure_own(block.address())?;
        self.record(Event::Upload(source.len() as u64));
        self.host.upload(source, block, offset, context)
    }

    fn download(&self, block: &Block, offset: u64, target: &mut [u8], context: Context<'_>) -> Result<()> {
        self.start_download(block, offset, target, context)?()
    }

    fn start_download<'t>(
        &'t self,
        block: &Block,
        offset: u64,
        target: &'t mut [u8],
        context: Context<'t>,
    ) -> Result<Arrival<'t>> {
        self.ensure_own(block.address())?;
        self.record(Event::Download(target.len() as u64));
        let mut under_way = vec![0; target.len()];
        self.host.download(block, offset, &mut under_way, context)?;
        Ok(Box::new(move || {
            self.record(Event::Wait);
            target.copy_from_slice(&under_way);
            Ok(())
        }))
    }

    fn order(&self, _: Stream, _: Stream) -> Result<()> {
        Ok(())
    }

    fn synchronize(&self, _: Context<'_>) -> Result<()> {
        self.record(Event::Wait);
        Ok(())
    }
}

struct Watched<'a> {
    device: &'a SmallDevice,
    kernel: Box<dyn Kernel + 'a>,
}

impl Kernel for Watched<'_> {
    fn spec(&self) -> &KernelSpec {
        self.kernel.spec()
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.kernel.workspace(extents)
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        for window in launch.all_windows().filter(|window| window.span() > 0) {
            self.device.ensure_own(bindings.address(window)?)?;
        }
        self.device.record(Event::Launch);
        self.kernel.launch(launch, bindings, context)
    }
}
