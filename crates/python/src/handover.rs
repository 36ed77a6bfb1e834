//! `Tensor.__dlpack__`: what a consumer gets, and when its stream may use it.

use dlpark::python::{CudaStreamRequest, ExportRequest};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use truespan::{Device, DeviceKind, Stream};

use crate::array::gpu_number;
use crate::failure::Result;
use crate::tensor::{This, copied, on_host};
use crate::{Object, dlpack};

/// CUDA's handle for the calling thread's default stream.
const PER_THREAD: Stream = Stream(2);

pub fn capsule<'py>(this: &This<'py>, request: &ExportRequest<'_>) -> Result<Object<'py>> {
    let source = requested(this, request)?;
    order_consumer(&source, request)?;
    dlpack::export(this.py(), source.get().tensor.clone(), request.abi(), !source.is(this))
}

/// PyTorch aborts the process on a negative stride, and DLPack gives a consumer no way to say so.
fn would_abort_the_consumer(this: &This<'_>) -> bool {
    let caller = || -> PyResult<String> {
        let frame = this.py().import("sys")?.call_method0("_getframe")?;
        frame.getattr("f_globals")?.get_item("__name__")?.extract()
    };
    this.get().tensor.strides().iter().any(|&stride| stride < 0)
        && caller().is_ok_and(|module| module.starts_with("torch."))
}

/// The tensor that an export shows: this one, or a copy if the request needs and allows one.
fn requested<'py>(this: &This<'py>, request: &ExportRequest<'_>) -> Result<This<'py>> {
    let own = dlpack::device(this.get().tensor.device());
    let target = request.device().unwrap_or(own);
    let moves = target != own;
    if moves && target != dlpack::device(Device::cpu()?) {
        return Err(PyBufferError::new_err("the tensor lies on another device; use asarray").into());
    }
    if !moves && this.get().tensor.device().kind() == DeviceKind::Wgpu {
        let advice = "wgpu's memory cannot be shared; ask for a copy on the CPU, or use asarray(x, \"cpu\")";
        return Err(PyBufferError::new_err(advice).into());
    }
    let unusable = would_abort_the_consumer(this);
    if (moves || unusable) && request.copy() == Some(false) {
        return Err(PyBufferError::new_err("the consumer can only take a copy of this tensor").into());
    }
    let source =
        if unusable || (request.copy() == Some(true) && !moves) { copied(this)? } else { this.clone() };
    if moves { on_host(&source) } else { Ok(source) }
}

/// Makes the consumer's stream wait for the work queued on the tensor.
fn order_consumer(this: &This<'_>, request: &ExportRequest<'_>) -> Result<()> {
    let device = this.get().tensor.device();
    if gpu_number(device).is_none() {
        return Ok(());
    }
    // The protocol forbids 0, but some consumers write the default stream so.
    let zero = request.stream().is_some_and(|stream| matches!(stream.extract(), Ok(0)));
    let consumer = match if zero { CudaStreamRequest::LegacyDefault } else { request.cuda_stream()? } {
        CudaStreamRequest::NoSync => return Ok(()),
        CudaStreamRequest::Omitted | CudaStreamRequest::LegacyDefault => Stream::default(),
        CudaStreamRequest::PerThreadDefault => PER_THREAD,
        CudaStreamRequest::Pointer(handle) => Stream(handle as u64),
    };
    let owner = this.get().adapter(this.py());
    let producer = owner.map_or(Ok(Stream::default()), |adapter| adapter.stream(device))?;
    if producer != consumer {
        // SAFETY: one is a framework's current stream, and DLPack requires the other to be live.
        unsafe { device.order_streams(producer, consumer) }?;
    }
    Ok(())
}
