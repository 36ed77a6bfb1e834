//! Devices, and finding them.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use truespan_core::{Backend, Context, Error, Result, Stream, error};
use truespan_cpu::Cpu;

use crate::gpus;

/// A family of devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's processors and memory.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
    /// A GPU reached through Metal or Vulkan.
    Wgpu,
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
        Ok(Self::new(DeviceKind::Cuda, ordinal, gpus::cuda(ordinal)?))
    }

    /// A Metal or Vulkan adapter, or the reason why it cannot be used. They are numbered best first.
    pub fn wgpu(ordinal: usize) -> Result<Self> {
        Ok(Self::new(DeviceKind::Wgpu, ordinal, gpus::wgpu(ordinal)?.0))
    }

    /// The first CUDA GPU, else the first wgpu adapter that is not software, else the host.
    pub fn best() -> Result<Self> {
        match Self::cuda(0) {
            Err(_) if gpus::wgpu(0).is_ok_and(|(_, is_software)| !is_software) => Self::wgpu(0),
            cuda => cuda.or_else(|_| Self::cpu()),
        }
    }

    /// Whether its memory has addresses that other code can use.
    pub(crate) fn has_addresses(self) -> bool {
        self.kind != DeviceKind::Wgpu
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
        self.backend.synchronize(Context::default())
    }

    /// The same, but it fails as soon as `stopped` says so, and leaves the work queued.
    pub fn synchronize_unless(self, stopped: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        self.backend.synchronize(Context { interrupt: Some(stopped), ..Context::default() })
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
            DeviceKind::Wgpu => f.pad(&format!("wgpu:{}", self.ordinal)),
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

    /// Takes `cpu`, `cuda`, `cuda:N`, `wgpu`, `wgpu:N` and `best`.
    fn from_str(name: &str) -> Result<Self> {
        let (family, ordinal) = name.split_once(':').unwrap_or((name, "0"));
        match (family, ordinal.parse()) {
            _ if name == "best" => Self::best(),
            ("cpu", Ok(0)) => Self::cpu(),
            ("cuda", Ok(ordinal)) => Self::cuda(ordinal),
            ("wgpu", Ok(ordinal)) => Self::wgpu(ordinal),
            _ => Err(error!(Device, "unknown device {name:?}; use cpu, cuda, cuda:N, wgpu or wgpu:N")),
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
    let numbered = |family, open: fn(usize) -> Result<Device>| {
        let gpus = (0..).map(open).enumerate().take_while(|(ordinal, gpu)| *ordinal == 0 || gpu.is_ok());
        gpus.map(move |(_, gpu)| (family, gpu))
    };
    let found = [("cpu", Device::cpu())]
        .into_iter()
        .chain(numbered("cuda", Device::cuda))
        .chain(numbered("wgpu", Device::wgpu));
    let report = |(family, device): (&str, Result<Device>)| {
        let name = device.as_ref().map_or_else(|_| family.to_owned(), Device::to_string);
        DeviceReport { name, device }
    };
    found.map(report).collect()
}
