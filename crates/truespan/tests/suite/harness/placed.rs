//! An array on a device, between guard bands.
//!
//! Only whole runs of bytes travel, so no strided kernel has a part in setting up or reading back.

use std::ops::Range;

use truespan::{DType, Device, Limits, RawView, Result, Tensor, ops, testing};
use truespan_oracle::for_each_point;

use super::arrangement::{GUARD, Geometry};
use super::{Arrangement, Array, Verdict};
use crate::require;

/// Each is NaN in every float dtype. They differ, so that a gap copied into a gap shows.
const INPUT_POISON: [u8; 2] = [0xff, 0xff];
const OUTPUT_POISON: [u8; 2] = [0xfb, 0xff];

pub struct Placed {
    pub view: Tensor,
    /// The runs of the device's memory that `image` stands for, in order.
    runs: Vec<Tensor>,
    /// What was sent: the elements, the gaps and the guards.
    image: Vec<u8>,
    geometry: Geometry,
}

/// The bytes of `parent` from `start` on, as one row of `dtype`.
pub fn retyped(parent: &Tensor, start: u64, dtype: DType) -> Result<Tensor> {
    let shape = &[(parent.count() - start) / dtype.size()];
    let Some(address) = parent.address().map(|address| address + start) else {
        return testing::retyped(parent, dtype)?.narrow(0, start / dtype.size(), shape[0]);
    };
    let view = RawView { address, dtype, shape, strides: &[1], device: parent.device(), writable: true };
    // SAFETY: the row lies inside the parent, which it keeps alive and which one test uses at a time.
    unsafe { Tensor::from_raw(view, parent.clone()) }
}

/// Fills a contiguous tensor with `bytes`.
pub fn upload(bytes: &[u8], to: &Tensor) -> Result<()> {
    assert!(to.is_contiguous() && to.count() * to.dtype().size() == bytes.len() as u64);
    let (address, device) = (bytes.as_ptr() as u64, Device::cpu()?);
    let view = RawView {
        address,
        dtype: to.dtype(),
        shape: to.shape(),
        strides: to.strides(),
        device,
        writable: false,
    };
    // SAFETY: the view covers exactly `bytes`, and is dropped before they are.
    let from = unsafe { Tensor::from_raw(view, ()) }?;
    ops::asarray(&from, to.device()).out(to).run().map(drop)
}

impl Placed {
    pub fn input(array: &Array, arrangement: &Arrangement, device: Device) -> Result<Self> {
        let geometry = arrangement.geometry(&array.shape);
        let mut image = poison(INPUT_POISON, geometry.length * array.dtype.size());
        for_each_run(&array.shape, &geometry, array.size(), |dense, spread| {
            image[spread].copy_from_slice(&array.bytes[dense]);
        });
        Self::send(&array.shape, array.dtype, arrangement, geometry, image, device)
    }

    pub fn output(shape: &[u64], dtype: DType, arrangement: &Arrangement, device: Device) -> Result<Self> {
        let geometry = arrangement.geometry(shape);
        let image = poison(OUTPUT_POISON, geometry.length * dtype.size());
        Self::send(shape, dtype, arrangement, geometry, image, device)
    }

    fn send(
        shape: &[u64],
        dtype: DType,
        arrangement: &Arrangement,
        geometry: Geometry,
        image: Vec<u8>,
        device: Device,
    ) -> Result<Self> {
        let (mut strides, mut offset) = (geometry.strides.clone(), geometry.offset);
        let mut runs = Vec::new();
        let on_host = || Tensor::from_bytes(&image, &[geometry.length], dtype);
        let parent = match *arrangement {
            Arrangement::Thin { ref parent, axis, stride } => {
                let (parent, length) = (retyped(parent, 0, dtype)?, geometry.length / shape[axis]);
                for (at, bytes) in (0..).zip(image.chunks((length * dtype.size()) as usize)) {
                    runs.push(parent.narrow(0, at * stride.unsigned_abs(), length)?);
                    upload(bytes, &runs[at as usize])?;
                }
                (strides[axis], offset) = (stride, GUARD + offset / length * stride.unsigned_abs());
                parent
            }
            Arrangement::ByteShifted => {
                let shifted = [&[0], &image[..]].concat();
                retyped(&Tensor::from_slice(&shifted, &[shifted.len() as u64])?, 1, dtype)?
            }
            Arrangement::Segmented => {
                let (flat, limits) = (on_host()?, Limits::NONE.buffer(image.len() as u64 * 2 / 7));
                let parent = if device == flat.device() {
                    truespan::copy(&flat).limits(limits).run()?
                } else {
                    truespan::limits(limits, || flat.to_device(device))?
                };
                assert!(testing::segments(&parent) > 1, "a buffer limit must give segments");
                parent
            }
            _ => on_host()?.to_device(device)?,
        };
        let view = parent.as_strided(shape, &strides, offset as i64)?;
        if runs.is_empty() {
            runs.push(parent);
        }
        Ok(Self { view, runs, image, geometry })
    }

    fn fetch(&self) -> Result<Vec<u8>> {
        let mut bytes = self.runs[0].to_bytes()?;
        for run in &self.runs[1..] {
            bytes.append(&mut run.to_bytes()?);
        }
        Ok(bytes)
    }

    /// Fails if any byte has changed.
    pub fn require_untouched(&self) -> Verdict {
        self.require_as_sent(&self.fetch()?)
    }

    /// The elements as they are now. Fails if a gap or a guard has changed.
    pub fn read(&self) -> Verdict<Array> {
        let (mut now, shape, dtype) = (self.fetch()?, self.view.shape(), self.view.dtype());
        let mut bytes = vec![0; (self.view.count() * dtype.size()) as usize];
        for_each_run(shape, &self.geometry, dtype.size() as usize, |dense, spread| {
            bytes[dense].copy_from_slice(&now[spread.clone()]);
            now[spread.clone()].copy_from_slice(&self.image[spread]);
        });
        self.require_as_sent(&now)?;
        Ok(Array::new(shape, dtype, bytes))
    }

    fn require_as_sent(&self, now: &[u8]) -> Verdict {
        let distance = || {
            let byte = now.iter().zip(&self.image).take_while(|(now, sent)| now == sent).count() as u64;
            (byte / self.view.dtype().size()) as i64 - self.geometry.offset as i64
        };
        require!(
            now == self.image,
            "a stray write {} elements from the first of {:?}",
            distance(),
            self.view
        );
        Ok(())
    }
}

fn poison(pattern: [u8; 2], bytes: u64) -> Vec<u8> {
    let mut image = pattern.repeat(bytes.div_ceil(2) as usize);
    image.truncate(bytes as usize);
    image
}

/// Visits each run of bytes as it lies in the dense array and in the image.
fn for_each_run(
    shape: &[u64],
    Geometry { strides, offset, .. }: &Geometry,
    size: usize,
    mut visit: impl FnMut(Range<usize>, Range<usize>),
) {
    let Some((&columns, rows)) = shape.split_last() else {
        return visit(0..size, *offset as usize * size..(*offset as usize + 1) * size);
    };
    let step = strides[rows.len()];
    let (runs, bytes) = if step == 1 { (1, columns as usize * size) } else { (columns as i64, size) };
    let mut dense = 0;
    for_each_point(rows, |at| {
        let row = at.iter().zip(strides).fold(*offset as i64, |sum, (&at, stride)| sum + at as i64 * stride);
        for run in 0..runs {
            let spread = (row + run * step) as usize * size;
            visit(dense..dense + bytes, spread..spread + bytes);
            dense += bytes;
        }
    });
}
