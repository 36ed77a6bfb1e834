//! Opens the GPU back ends that this build has.

#![cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(dead_code))]

use std::sync::{PoisonError, RwLock};

use truespan_core::{Backend, Result, error};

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

#[cfg(feature = "cuda")]
pub(crate) fn cuda(ordinal: usize) -> Result<&'static dyn Backend> {
    use truespan_cuda::{Cores, Gpu};

    static OPEN: Opened<Gpu> = Opened::new("cuda");
    let most = || match std::env::var("TRUESPAN_CUDA_KERNELS").unwrap_or_default().as_str() {
        "" | "hopper" => Ok(Cores::Hopper),
        "mma" => Ok(Cores::Mma),
        "general" => Ok(Cores::General),
        other => Err(error!(Device, "TRUESPAN_CUDA_KERNELS is {other:?}; use hopper, mma or general")),
    };
    Ok(OPEN.get(ordinal, || Gpu::open(ordinal, most()?))?)
}

/// The adapter, and whether it is software.
#[cfg(feature = "wgpu")]
pub(crate) fn wgpu(ordinal: usize) -> Result<(&'static dyn Backend, bool)> {
    wgpu_adapter(ordinal).map(|adapter| (adapter as _, adapter.is_software()))
}

#[cfg(feature = "wgpu")]
pub(crate) fn wgpu_adapter(ordinal: usize) -> Result<&'static truespan_wgpu::Gpu> {
    static OPEN: Opened<truespan_wgpu::Gpu> = Opened::new("wgpu");
    OPEN.get(ordinal, || truespan_wgpu::Gpu::open(ordinal, host_memory()?))
}

#[cfg(feature = "wgpu")]
pub(crate) fn host_memory() -> Result<truespan_wgpu::HostMemory> {
    use crate::Device;

    let free_bytes = || Device::cpu().map_or(0, Device::free_memory);
    Ok(truespan_wgpu::HostMemory { total_bytes: Device::cpu()?.total_memory(), free_bytes })
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn cuda(ordinal: usize) -> Result<&'static dyn Backend> {
    Err(left_out("cuda", ordinal))
}

#[cfg(not(feature = "wgpu"))]
pub(crate) fn wgpu(ordinal: usize) -> Result<(&'static dyn Backend, bool)> {
    Err(left_out("wgpu", ordinal))
}

#[cfg(not(all(feature = "cuda", feature = "wgpu")))]
fn left_out(family: &str, ordinal: usize) -> truespan_core::Error {
    error!(Device, "{family}:{ordinal} is absent: this build lacks it; enable the cargo feature {family}")
}
