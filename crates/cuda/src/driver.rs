//! The NVIDIA driver: loading it, its errors, and a device's context.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};
use truespan_core::{Error, ErrorKind, Result, Stream, ensure, error};

/// Tensor maps, and every other call made here, are in CUDA 12.0.
const LEAST_DRIVER: c_int = 12000;

/// Turns a driver status into an error that says what was being done.
pub(crate) fn checked(status: CUresult, doing: &str) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    ensure!(
        status != CUresult::CUDA_ERROR_NOT_INITIALIZED,
        Device,
        "CUDA failed while {doing}: it is not initialised, as in a forked child; start that process with spawn"
    );
    let mut text = ptr::null();
    // SAFETY: the driver stores a pointer to a static C string, or leaves it null.
    let text = unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    let kind =
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Device };
    Err(Error::new(kind, format_args!("CUDA failed while {doing}: {} ({status:?})", text.to_string_lossy())))
}

/// Calls a driver function that stores its answer through its first argument.
pub(crate) fn query<T>(mut answer: T, doing: &str, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    checked(call(&mut answer), doing)?;
    Ok(answer)
}

pub(crate) fn raw_stream(stream: Stream) -> sys::CUstream {
    stream.0 as sys::CUstream
}

/// What the loaded driver offers.
#[derive(Clone, Copy)]
pub(crate) struct Driver {
    /// The newest major version of CUDA whose code it runs.
    pub cuda_major: i32,
    pub devices: usize,
}

impl Driver {
    pub fn get() -> Result<Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        DRIVER.get_or_init(Self::load).clone()
    }

    fn load() -> Result<Self> {
        // SAFETY: this loads NVIDIA's driver library, as every CUDA program does.
        let present = unsafe { sys::is_culib_present() };
        ensure!(
            present,
            Device,
            "the NVIDIA driver (libcuda) was not found; install it, or use the cpu device"
        );
        // SAFETY: the library is present, and the pointer is to a live integer.
        let version = query(0, "reading its version", |version| unsafe { sys::cuDriverGetVersion(version) })?;
        let cuda_major = version / 1000;
        ensure!(
            version >= LEAST_DRIVER,
            Device,
            "the NVIDIA driver is for CUDA {cuda_major}; install one for 12 or later"
        );
        // SAFETY: zero is the only valid flag.
        checked(unsafe { sys::cuInit(0) }, "starting the driver")?;
        // SAFETY: the driver has started, and the pointer is to a live integer.
        let devices = query(0, "counting devices", |count| unsafe { sys::cuDeviceGetCount(count) })?;
        Ok(Self { cuda_major, devices: devices as usize })
    }
}

/// A device's primary context, which other libraries in the process share. It is never released.
#[derive(Clone, Copy)]
pub(crate) struct DeviceContext {
    device: sys::CUdevice,
    context: sys::CUcontext,
}

// SAFETY: a context may be made current on any number of threads.
unsafe impl Send for DeviceContext {}
// SAFETY: as above.
unsafe impl Sync for DeviceContext {}

/// Keeps a context current, and gives the thread its former one back.
pub(crate) struct Entered {
    pushed: bool,
}

impl DeviceContext {
    pub fn open(driver: Driver, ordinal: usize) -> Result<Self> {
        let count = driver.devices;
        ensure!(
            ordinal < count,
            Device,
            "the driver sees {count} GPUs; use a lower number, or check CUDA_VISIBLE_DEVICES"
        );
        // SAFETY: the driver has started, and the pointer is to a live handle.
        let device =
            query(0, "opening the device", |device| unsafe { sys::cuDeviceGet(device, ordinal as c_int) })?;
        // SAFETY: as above, and the device is valid.
        let retain = |context| unsafe { sys::cuDevicePrimaryCtxRetain(context, device) };
        Ok(Self { device, context: query(ptr::null_mut(), "creating its context", retain)? })
    }

    pub fn enter(self) -> Result<Entered> {
        // SAFETY: the pointer is to a live handle.
        let current = query(ptr::null_mut(), "finding the context", |current| unsafe {
            sys::cuCtxGetCurrent(current)
        })?;
        if current != self.context {
            // SAFETY: the context is retained for good.
            checked(unsafe { sys::cuCtxPushCurrent_v2(self.context) }, "entering the context")?;
        }
        Ok(Entered { pushed: current != self.context })
    }

    pub fn ordinal(self) -> c_int {
        self.device
    }

    pub fn attribute(self, attribute: sys::CUdevice_attribute) -> Result<u64> {
        // SAFETY: the device is valid, and the pointer is to a live integer.
        let read = |value| unsafe { sys::cuDeviceGetAttribute(value, attribute, self.device) };
        u64::try_from(query(0, "reading an attribute", read)?)
            .map_err(|_| error!(Device, "{attribute:?} is negative"))
    }

    pub fn name(self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most the given length, which leaves the last zero in place.
        let status = unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast::<c_char>(), 255, self.device) };
        checked(status, "reading its name")?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// Free and total bytes.
    pub fn memory(self) -> Result<(u64, u64)> {
        let _entered = self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: a context is current, and both pointers are to live integers.
        checked(unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }, "reading its free memory")?;
        Ok((free as u64, total as u64))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this thread pushed the context, and the pointer is to a live handle.
            unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
        }
    }
}
