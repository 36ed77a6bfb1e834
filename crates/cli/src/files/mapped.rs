//! Files as memory.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::Arc;

use memmap2::{Mmap, MmapOptions};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use truespan::{DType, Device, RawView, Tensor};

use crate::Failure;

/// A file's bytes, which the system reads in and drops again as memory allows.
#[derive(Clone)]
pub struct Mapped(Arc<Mmap>);

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the manual asks that no program changes a file while it is being read.
        Ok(Self(Arc::new(unsafe { Mmap::map(file) }?)))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The row-major tensor that starts at `offset`.
    pub fn tensor(&self, offset: u64, shape: &[u64], dtype: DType) -> Result<Tensor, Failure> {
        let bytes = self.bytes().get(offset as usize..).unwrap_or_default();
        // SAFETY: the bytes are mapped for as long as the owner lives, and are only read.
        unsafe { dense((bytes.as_ptr(), bytes.len()), shape, dtype, false, self.clone()) }
    }
}

/// A writable row-major tensor from `offset` to the new end of `file`, which nothing else may use meanwhile.
pub fn grow(file: &File, offset: u64, shape: &[u64], dtype: DType) -> Result<Tensor, Failure> {
    let length = Tensor::placeholder(shape, dtype, Device::cpu()?)?.count() * dtype.size();
    // A full disk is an error now, and not a bus error on some later write to the mapping.
    match fallocate(file, FallocateFlags::empty(), 0, (offset + length).max(1)) {
        Err(Errno::OPNOTSUPP) => write_zeros(file, length)?,
        reserved => reserved.map_err(io::Error::from)?,
    }
    file.set_len(offset + length)?;
    let map = MmapOptions::new().offset(offset).len(length as usize).map_raw(file)?;
    // SAFETY: the bytes are mapped for as long as the owner lives, and the file is the caller's own draft.
    unsafe { dense((map.as_mut_ptr(), map.len()), shape, dtype, true, map) }
}

fn write_zeros(mut file: &File, length: u64) -> io::Result<()> {
    io::copy(&mut io::Read::take(io::repeat(0), length), &mut file).map(drop)
}

/// # Safety
/// `owner` must keep `length` bytes valid from `first` on.
unsafe fn dense(
    (first, length): (*const u8, usize),
    shape: &[u64],
    dtype: DType,
    writable: bool,
    owner: impl Send + Sync + 'static,
) -> Result<Tensor, Failure> {
    let device = Device::cpu()?;
    let form = Tensor::placeholder(shape, dtype, device)?;
    let needed = form.count() * dtype.size();
    if needed > length as u64 {
        return Err(format!("it is truncated: {form} takes {needed} bytes, and {length} are there").into());
    }
    let view = RawView { address: first as u64, dtype, shape, strides: form.strides(), device, writable };
    // SAFETY: every element lies in those bytes.
    Ok(unsafe { Tensor::from_raw(view, owner) }?)
}
