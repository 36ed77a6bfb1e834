//! Moves a view's own elements between devices, in bounded pieces.

use std::slice;

use truespan_core::{Block, Context, Index, Layout, PerAxis, Result};

use crate::execute::{self, Setting};
use crate::ops::copy::Copy;
use crate::{Device, DeviceKind, Tensor};

/// The most bytes moved between two looks at the caller's interrupt, and packed at once.
const LARGEST_PIECE: u64 = 64 << 20;

/// `x` on `device`: in `out` if there is one, else `x` itself if it lies there, else a compact copy.
pub(crate) fn asarray(
    x: &Tensor,
    out: Option<&Tensor>,
    device: Device,
    setting: &Setting<'_>,
) -> Result<Tensor> {
    if let Some(out) = out {
        between_devices(x, out, setting)?;
        return Ok(out.clone());
    }
    if x.device() == device {
        return Ok(x.clone());
    }
    let moved = setting.allocate(x.layout.compacted()?, x.dtype(), device)?;
    let once = |tensor: &Tensor| Ok(tensor.with_layout(tensor.layout.without_repeats()?));
    between_devices(&once(x)?, &once(&moved)?, setting)?;
    Ok(moved)
}

/// Copies `from` into `to`, which has its shape and dtype.
pub(crate) fn between_devices(from: &Tensor, to: &Tensor, setting: &Setting<'_>) -> Result<()> {
    if from.device() == to.device() || to.layout.is_empty() {
        return copy_within(from, to, setting);
    }
    let order = to.layout.memory_order();
    let forwards: PerAxis<Index> =
        order.iter().map(|&axis| Index::step(if to.strides()[axis] < 0 { -1 } else { 1 })).collect();
    let [from, to] = [from, to].map(|tensor| tensor.transpose(&order)?.slice(&forwards));
    let (from, to) = (from?, to?);
    let scratch = setting.limits_on(from.device()).scratch.min(setting.limits_on(to.device()).scratch);
    let largest =
        if from.is_contiguous() && to.is_contiguous() { LARGEST_PIECE } else { LARGEST_PIECE.min(scratch) };
    in_pieces(&from, &to, largest, &Setting { flat: true, ..*setting })
}

fn copy_within(from: &Tensor, to: &Tensor, setting: &Setting<'_>) -> Result<()> {
    execute::run(&Copy::SAME_DTYPE, slice::from_ref(from), to, to.device(), setting)
}

fn in_pieces(from: &Tensor, to: &Tensor, largest: u64, setting: &Setting<'_>) -> Result<()> {
    setting.context.poll()?;
    let too_large = to.count() * to.dtype().size() > largest;
    if let Some(axis) = to.shape().iter().position(|&extent| too_large && extent > 1) {
        let (extent, half) = (to.shape()[axis], to.shape()[axis] / 2);
        return [(0, half), (half, extent - half)].into_iter().try_for_each(|(start, length)| {
            in_pieces(&from.narrow(axis, start, length)?, &to.narrow(axis, start, length)?, largest, setting)
        });
    }
    let dense_on = |device| setting.allocate(Layout::contiguous(to.shape())?, to.dtype(), device);
    if !from.is_contiguous() {
        let packed = dense_on(from.device())?;
        copy_within(from, &packed, setting)?;
        return in_pieces(&packed, to, largest, setting);
    }
    let both_on_gpus = from.device().kind() != DeviceKind::Cpu && to.device().kind() != DeviceKind::Cpu;
    if both_on_gpus || !to.is_contiguous() {
        let between = dense_on(if both_on_gpus { Device::cpu()? } else { to.device() })?;
        in_pieces(from, &between, largest, setting)?;
        return between_devices(&between, to, setting);
    }
    setting.on_stream([from, to].into_iter(), || move_bytes(from, to, setting.context))
}

/// Both are contiguous, and one lies on the host.
fn move_bytes(from: &Tensor, to: &Tensor, context: Context<'_>) -> Result<()> {
    let uploading = from.device().kind() == DeviceKind::Cpu;
    let (host, gpu) = if uploading { (from, to) } else { (to, from) };
    let size = host.dtype().size();
    for_each_run(host, 0, host.count() * size, |host_block, inside, done, bytes| {
        let start = (host_block.address() + inside) as *mut u8;
        for_each_run(gpu, done, bytes, |block, offset, moved, bytes| {
            let (at, length) = (start.wrapping_add(moved as usize), bytes as usize);
            if uploading {
                // SAFETY: the run lies inside a host block, which the call holds for reading.
                gpu.device().backend.upload(
                    unsafe { slice::from_raw_parts(at, length) },
                    block,
                    offset,
                    context,
                )
            } else {
                // SAFETY: the run lies inside a host block, to which the call has sole access.
                gpu.device().backend.download(
                    block,
                    offset,
                    unsafe { slice::from_raw_parts_mut(at, length) },
                    context,
                )
            }
        })
    })
}

/// Fills a contiguous tensor from host bytes.
pub(crate) fn write_bytes(to: &Tensor, source: &[u8]) -> Result<()> {
    for_each_run(to, 0, source.len() as u64, |block, offset, done, bytes| {
        to.device().backend.upload(
            &source[done as usize..][..bytes as usize],
            block,
            offset,
            Context::default(),
        )
    })
}

/// Reads a contiguous tensor into host bytes, after the work queued on the stream.
pub(crate) fn read_bytes(from: &Tensor, target: &mut [u8], context: Context<'_>) -> Result<()> {
    for_each_run(from, 0, target.len() as u64, |block, offset, done, bytes| {
        from.device().backend.download(block, offset, &mut target[done as usize..][..bytes as usize], context)
    })
}

/// Visits `bytes` bytes of a contiguous tensor, from its byte `start`, one segment at a time:
/// the block, the offset in it, the bytes visited so far and the length of the run.
fn for_each_run(
    tensor: &Tensor,
    start: u64,
    bytes: u64,
    mut visit: impl FnMut(&Block, u64, u64, u64) -> Result<()>,
) -> Result<()> {
    let (storage, first) = (&tensor.shared.storage, tensor.layout.offset() * tensor.dtype().size() + start);
    let mut done = 0;
    while done < bytes {
        let (block, inside) = storage.locate(first + done)?;
        let run = storage.run_from(first + done).min(bytes - done);
        visit(block, inside, done, run)?;
        done += run;
    }
    Ok(())
}
