//! Hooks for this project's own suite.

mod poison;
mod small_device;

use truespan_core::problem::View;
use truespan_core::{DType, Layout, Result, Storage, Stream};
use truespan_cpu::{Cpu, Isa};
use truespan_cuda::{Cores, Gpu};
use truespan_oracle::{self as oracle, Expected};

pub(crate) use self::poison::poison_if_asked;
pub use self::poison::poisoning;
pub use self::small_device::{Event, SmallDevice};
pub use truespan_wgpu::Fault;

use crate::audit::Given;
use crate::gpus::{host_memory, wgpu_adapter};
use crate::memory::Source;
use crate::{Call, Device, DeviceKind, Op, Tensor};

/// A device that is forced to one set of kernels.
pub struct Variant {
    pub name: String,
    pub device: Device,
}

/// One variant for each set of kernels that this machine can run. Each call leaks its back ends.
pub fn variants() -> Result<Vec<Variant>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let on_cpu =
        |isa: Isa| Ok(Variant { name: format!("cpu-{isa}"), device: leak_cpu(Cpu::new(isa, threads)?) });
    let mut variants = Isa::available().into_iter().map(on_cpu).collect::<Result<Vec<_>>>()?;
    if let Ok(device) = Device::cuda(0) {
        variants.push(Variant { name: "cuda".into(), device });
        for (name, cores) in [("cuda-mma", Cores::Mma), ("cuda-general", Cores::General)] {
            let gpu = Box::leak(Box::new(Gpu::open(0, cores)?));
            variants.push(Variant { name: name.into(), device: Device::new(DeviceKind::Cuda, 0, gpu) });
        }
    }
    if let Ok(device) = Device::wgpu(0) {
        variants.push(Variant { name: "wgpu".into(), device });
        let plain = Box::leak(Box::new(wgpu_adapter(0)?.plain()));
        variants.push(Variant { name: "wgpu-plain".into(), device: Device::new(DeviceKind::Wgpu, 0, plain) });
    }
    Ok(variants)
}

/// What the suite must know of the first wgpu adapter.
pub struct WgpuFacts {
    pub is_software: bool,
    pub shares_host_memory: bool,
    /// The dtypes that its cooperative matrices serve.
    pub cooperative: Vec<DType>,
    /// The most bytes in one window, and in one segment of a tensor.
    pub window: u64,
    pub segment: u64,
}

pub fn wgpu_facts() -> Result<WgpuFacts> {
    let (gpu, limits) = (wgpu_adapter(0)?, Device::wgpu(0)?.backend.limits());
    Ok(WgpuFacts {
        is_software: gpu.is_software(),
        shares_host_memory: gpu.shares_host_memory(),
        cooperative: DType::NUMERIC.iter().copied().filter(|&dtype| gpu.has_matrices_for(dtype)).collect(),
        window: limits.window,
        segment: limits.segment_bytes(),
    })
}

/// The first wgpu adapter, opened once more so that its faults harm no other test.
pub fn faulty_wgpu() -> Result<(Device, impl Fn(Fault) -> Result<()>)> {
    let gpu = &*Box::leak(Box::new(truespan_wgpu::Gpu::open(0, host_memory()?)?));
    Ok((Device::new(DeviceKind::Wgpu, 0, gpu), |fault| gpu.inject(fault)))
}

/// The host, with the named instruction set and a given number of threads.
pub fn cpu_with_threads(isa: &str, threads: usize) -> Result<Device> {
    let isa = isa.parse::<Isa>().map_err(|cause| truespan_core::error!(Device, "{cause}"))?;
    Ok(leak_cpu(Cpu::new(isa, threads)?))
}

fn leak_cpu(cpu: Cpu) -> Device {
    Device::new(DeviceKind::Cpu, 0, Box::leak(Box::new(cpu)))
}

/// A contiguous tensor that nothing has written, so that its host pages cost nothing yet.
pub fn untouched(shape: &[u64], dtype: DType, device: Device) -> Result<Tensor> {
    let source = Source { device, allocator: None, flat: true };
    Tensor::allocate(
        Layout::contiguous(shape)?,
        dtype,
        &source,
        device.backend.limits().segment_bytes(),
        Stream::default(),
    )
}

/// Bytes on the first wgpu adapter that may be more than it has. A software adapter pays only for
/// those that are touched.
pub fn overcommitted(bytes: u64) -> Result<Tensor> {
    let (device, allocator) = (Device::wgpu(0)?, wgpu_adapter(0)?.overcommitting());
    let storage =
        Storage::allocate(&allocator, bytes, device.backend.limits().segment_bytes(), Stream::default())?;
    Ok(Tensor::new(storage, Layout::contiguous(&[bytes])?, DType::U8, device, true, true))
}

/// The storage of `parent` as one row of `dtype`.
pub fn retyped(parent: &Tensor, dtype: DType) -> Result<Tensor> {
    let layout = Layout::contiguous(&[parent.shared.storage.bytes() / dtype.size()])?;
    Ok(Tensor { layout, dtype, ..parent.clone() })
}

/// The oracle's answer for each element of a call's result, in row-major order, from other `sources`.
pub fn answers(call: &Call<'_, impl Op>, sources: &[&(dyn oracle::Source + Sync)]) -> Result<Vec<Expected>> {
    let output = call.site.output(&call.op)?;
    let views: Vec<_> = call.site.inputs.iter().map(|input| input.view()).collect();
    let given = Given::new(&views, sources, View { layout: &output.layout, dtype: output.dtype });
    (0..output.layout.count()).map(|at| call.op.expected(&given, &output.layout.coordinates(at))).collect()
}

/// The number of buffers that a tensor's storage lies in.
pub fn segments(tensor: &Tensor) -> usize {
    tensor.shared.storage.segments().len()
}
