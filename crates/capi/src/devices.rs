//! The library and its devices.

use std::ffi::c_char;

use truespan_core::error;

use crate::pointers::{self, Growing, fixed, report};
use crate::status::{TruespanStatus, guarded};

/// A device that can be used.
#[repr(C)]
pub struct TruespanDevice {
    /// `sizeof(TruespanDevice)`.
    pub size: usize,
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// What selects it, such as `cuda:0`.
    pub name: [c_char; 32],
    pub hardware: [c_char; 256],
}

// SAFETY: it starts with its size, and holds only numbers.
unsafe impl Growing for TruespanDevice {
    const FIRST_SIZE: usize = 312;
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn truespan_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Opens the device of this `name`, as `TruespanCall` takes it, or says why it is absent. `found` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_device(name: *const c_char, found: *mut TruespanDevice) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    guarded("device", || unsafe {
        let device: truespan::Device =
            pointers::text(name, "name")?.ok_or_else(|| error!(Shape, "name is null"))?.parse()?;
        let described = TruespanDevice {
            size: 0,
            total_bytes: device.total_memory(),
            free_bytes: device.free_memory(),
            name: fixed(&device.to_string()),
            hardware: fixed(&device.name()),
        };
        report(found, "found", &described)
    })
}
