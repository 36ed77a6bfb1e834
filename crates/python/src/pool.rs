//! A framework's pool of GPU memory, so that two pools never fight over one card.

use pyo3::prelude::*;
use truespan::{Allocator, DType, Device, Memory, Stream};

use crate::array::{Adapter, exported_address};
use crate::failure::ensure;
use crate::reentry::Reentry;

const ALIGNMENT: u64 = 256;

/// It allocates for the framework's current stream, which must be the call's.
pub struct Pool<'a> {
    pub adapter: &'a Py<PyAny>,
    pub reentry: &'a Reentry,
}

impl Allocator for Pool<'_> {
    fn allocate(&self, device: Device, bytes: u64, _: Stream) -> truespan::Result<Memory> {
        self.reentry.attach(|py| {
            let block = Adapter(self.adapter.bind(py).clone()).empty(&[bytes], DType::U8, device)?.tensor;
            let address = exported_address(&block)?;
            ensure!(
                address.is_multiple_of(ALIGNMENT),
                Device,
                "the framework's allocator does not align to {ALIGNMENT} bytes; use its default one"
            );
            // SAFETY: the block is new, aligned and of that length, and only its owner refers to it.
            Ok(unsafe { Memory::from_raw(address, bytes, block) })
        })
    }
}
