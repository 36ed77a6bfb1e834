//! Devices, and finding them.

use std::fmt;
use std::str::FromStr;
use std::sync::{OnceLock, PoisonError, RwLock};

use truespan_core::{Backend, Error, Result, Stream, error};
use truespan_cpu::Cpu;
use truespan_cuda::{Gpu, Kernels};

/// A family of devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's processors and memory.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
}

/// Where a tensor lies or an op runs. Two devices are equal if they share their memory.
#[derive(Clone, Copy)]
pub struct Device {
    kind: DeviceKind,
    ordinal: usize,
    pub(crate) backend: &'static dyn Backend,
}

impl Device {
    pub(crate) fn new(kind: DeviceKind, ordinal: usize, backend: &'static dyn Backend) -> Self {
        Self { kind, ordinal, backend }
    }

    /// The host. It fails only if `TRUESPAN_CPU_ISA` or `TRUESPAN_THREADS` is set wrongly.
    pub fn cpu() -> Result<Self> {
        static CPU: OnceLock<Result<Cpu>> = OnceLock::new();
        let cpu = CPU.get_or_init(Cpu::detect).as_ref().map_err(Error::clone)?;
        Ok(Self::new(DeviceKind::Cpu, 0, cpu))
    }

    /// An NVIDIA GPU, or the reason why it cannot be used.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        static OPEN: RwLock<Vec<Device>> = RwLock::new(Vec::new());
        let find = |open: &[Self]| open.iter().copied().find(|device| device.ordinal == ordinal);
        if let Some(device) = find(&OPEN.read().unwrap_or_else(PoisonError::into_inner)) {
            return Ok(device);
        }
        let mut open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = find(&open) {
            return Ok(device);
        }
        let gpu = Gpu::open(ordinal, Kernels::Best);
        let gpu = gpu.map_err(|cause| error!(Device, "cuda:{ordinal} is absent: {cause}"))?;
        let device = Self::new(DeviceKind::Cuda, ordinal, Box::leak(Box::new(gpu)));
        open.push(device);
        Ok(device)
    }

    /// The first GPU if there is one, else the host.
    pub fn best() -> Result<Self> {
        Self::cuda(0).or_else(|_| Self::cpu())
    }

    /// The device's family.
    pub fn kind(self) -> DeviceKind {
        self.kind
    }

    /// Its number within that family.
    pub fn ordinal(self) -> usize {
        self.ordinal
    }

    /// The hardware's own name.
    pub fn name(self) -> String {
        self.backend.info().name
    }

    /// What its kernels run on: the instruction set and threads, or the architecture and compiler.
    pub fn detail(self) -> String {
        self.backend.info().detail
    }

    /// Bytes of memory that it has.
    pub fn total_memory(self) -> u64 {
        self.backend.info().total_memory
    }

    /// Bytes that could be allocated now.
    pub fn free_memory(self) -> u64 {
        self.backend.free_memory()
    }

    /// Waits for the work on the device's default stream.
    pub fn synchronize(self) -> Result<()> {
        self.backend.synchronize(Stream::default())
    }

    /// Makes work queued on `later` from now on wait for the work now queued on `earlier`.
    ///
    /// # Safety
    /// Both must be the default stream or live streams of this device.
    pub unsafe fn order_streams(self, earlier: Stream, later: Stream) -> Result<()> {
        self.backend.order(earlier, later)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.ordinal) == (other.kind, other.ordinal)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            DeviceKind::Cpu => f.pad("cpu"),
            DeviceKind::Cuda => f.pad(&format!("cuda:{}", self.ordinal)),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Device {
    type Err = Error;

    /// Takes `cpu`, `cuda` and `cuda:N`.
    fn from_str(name: &str) -> Result<Self> {
        let (family, ordinal) = name.split_once(':').unwrap_or((name, "0"));
        match (family, ordinal.parse()) {
            ("cpu", Ok(0)) => Self::cpu(),
            ("cuda", Ok(ordinal)) => Self::cuda(ordinal),
            _ => Err(error!(Device, "unknown device {name:?}; use cpu, cuda or cuda:N")),
        }
    }
}

/// A device, or why a back end has none.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceReport {
    /// The name that selects it, such as `cuda:0`.
    pub name: String,
    /// The device, or the reason for its absence.
    pub device: Result<Device>,
}

/// Every usable device, and for each back end without one, the reason.
pub fn devices() -> Vec<DeviceReport> {
    let gpus = (0..).map(Device::cuda).enumerate().take_while(|(ordinal, gpu)| *ordinal == 0 || gpu.is_ok());
    let found = [("cpu", Device::cpu())].into_iter().chain(gpus.map(|(_, gpu)| ("cuda", gpu)));
    let report = |(family, device): (&str, Result<Device>)| {
        let name = device.as_ref().map_or_else(|_| family.to_owned(), Device::to_string);
        DeviceReport { name, device }
    };
    found.map(report).collect()
}
