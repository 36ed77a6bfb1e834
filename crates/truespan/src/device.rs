//! Devices, and finding them.

use std::fmt;
use std::str::FromStr;
use std::sync::{OnceLock, PoisonError, RwLock};

use truespan_core::{Backend, Error, Result, Stream, error};
use truespan_cpu::Cpu;
use truespan_cuda::{Cores, Gpu};
use truespan_wgpu::HostMemory;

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
        static OPEN: Opened<Gpu> = Opened::new("cuda");
        Ok(Self::new(DeviceKind::Cuda, ordinal, OPEN.get(ordinal, || Gpu::open(ordinal, Cores::Hopper))?))
    }

    /// A Metal or Vulkan adapter, or the reason why it cannot be used. They are numbered best first.
    pub fn wgpu(ordinal: usize) -> Result<Self> {
        Ok(Self::new(DeviceKind::Wgpu, ordinal, wgpu_adapter(ordinal)?))
    }

    /// The first CUDA GPU, else the first wgpu adapter that is not software, else the host.
    pub fn best() -> Result<Self> {
        match Self::cuda(0) {
            Err(_) if wgpu_adapter(0).is_ok_and(|adapter| !adapter.is_software()) => Self::wgpu(0),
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

/// The devices of one back end that have been opened. They stay open for good.
struct Opened<B: 'static> {
    family: &'static str,
    devices: RwLock<Vec<(usize, &'static B)>>,
}

impl<B> Opened<B> {
    const fn new(family: &'static str) -> Self {
        Self { family, devices: RwLock::new(Vec::new()) }
    }

    fn get(&self, ordinal: usize, open: impl FnOnce() -> Result<B>) -> Result<&'static B> {
        let find = |devices: &[(usize, &'static B)]| {
            devices.iter().find(|device| device.0 == ordinal).map(|device| device.1)
        };
        if let Some(device) = find(&self.devices.read().unwrap_or_else(PoisonError::into_inner)) {
            return Ok(device);
        }
        let mut devices = self.devices.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = find(&devices) {
            return Ok(device);
        }
        let device =
            open().map_err(|cause| error!(Device, "{}:{ordinal} is absent: {cause}", self.family))?;
        let device = &*Box::leak(Box::new(device));
        devices.push((ordinal, device));
        Ok(device)
    }
}

pub(crate) fn wgpu_adapter(ordinal: usize) -> Result<&'static truespan_wgpu::Gpu> {
    static OPEN: Opened<truespan_wgpu::Gpu> = Opened::new("wgpu");
    OPEN.get(ordinal, || truespan_wgpu::Gpu::open(ordinal, host_memory()?))
}

pub(crate) fn host_memory() -> Result<HostMemory> {
    let free_bytes = || Device::cpu().map_or(0, Device::free_memory);
    Ok(HostMemory { total_bytes: Device::cpu()?.total_memory(), free_bytes })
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

    /// Takes `cpu`, `cuda`, `cuda:N`, `wgpu` and `wgpu:N`.
    fn from_str(name: &str) -> Result<Self> {
        let (family, ordinal) = name.split_once(':').unwrap_or((name, "0"));
        match (family, ordinal.parse()) {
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
