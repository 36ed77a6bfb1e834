//! Compiles, loads and queues commands.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use cudarc::driver::sys;
use smallvec::SmallVec;
use truespan_core::plan::Window;
use truespan_core::{Result, Stream, error};

use crate::cache::Cache;
use crate::command::Command;
use crate::driver::{checked, query, raw_stream};
use crate::nvrtc::Nvrtc;
use crate::program::Program;

/// A loaded kernel. Its module is never unloaded.
#[derive(Clone, Copy)]
struct Function(sys::CUfunction);

// SAFETY: a function may be launched from any thread on which its context is current.
unsafe impl Send for Function {}

/// Empty until the program has loaded. Its own lock lets other programs compile meanwhile.
type Slot = Arc<Mutex<Option<Function>>>;

/// The kernels of one device. Every method needs that device's context to be current.
pub(crate) struct Queue {
    pub nvrtc: Nvrtc,
    capability: u64,
    cache: Cache,
    loaded: RwLock<HashMap<Program, Slot>>,
}

impl Queue {
    pub fn new(nvrtc: Nvrtc, capability: u64) -> Self {
        Self { nvrtc, capability, cache: Cache::from_environment(), loaded: RwLock::default() }
    }

    pub fn submit(&self, command: &Command, stream: Stream) -> Result<()> {
        let function = self.function(command)?;
        let maps = command.maps.iter().map(|map| map.encode()).collect::<Result<SmallVec<[_; 8]>>>()?;
        let mut arguments: SmallVec<[*mut c_void; 8]> =
            maps.iter().map(|map| ptr::from_ref(map).cast_mut().cast()).collect();
        arguments.push(command.params.as_words().as_ptr().cast_mut().cast());
        if let Some((address, bytes)) = command.clears {
            // SAFETY: the bytes are in the launch's output or its workspace, which the checker has passed.
            let status = unsafe { sys::cuMemsetD8Async(address, 0, bytes as usize, raw_stream(stream)) };
            checked(status, "clearing memory")?;
        }
        let [blocks, threads, shared] =
            [command.blocks, command.threads, command.shared_bytes].map(Window::narrow::<u32>);
        // SAFETY: the arguments are the kernel's, which checked their size when it compiled, and the
        // driver copies them before it returns. The kernel stays inside the launch's windows.
        let status = unsafe {
            let (stream, arguments) = (raw_stream(stream), arguments.as_mut_ptr());
            sys::cuLaunchKernel(
                function.0,
                blocks?,
                1,
                1,
                threads?,
                1,
                1,
                shared?,
                stream,
                arguments,
                ptr::null_mut(),
            )
        };
        checked(status, "launching a kernel").map_err(|cause| cause.within(command.program.file))
    }

    fn function(&self, command: &Command) -> Result<Function> {
        let known = self.loaded.read().unwrap_or_else(PoisonError::into_inner).get(&command.program).cloned();
        let slot = known.unwrap_or_else(|| {
            self.loaded
                .write()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(command.program.clone())
                .or_default()
                .clone()
        });
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        match *slot {
            Some(function) => Ok(function),
            None => Ok(*slot.insert(self.load(command)?)),
        }
    }

    fn load(&self, command: &Command) -> Result<Function> {
        let cubin = command.program.cubin(&self.nvrtc, self.capability, &self.cache)?;
        let entry = CString::new(command.program.entry()).map_err(|cause| error!(Internal, "{cause}"))?;
        // SAFETY: the image is a whole cubin, from the compiler or with a matching digest.
        let load = |module| unsafe { sys::cuModuleLoadData(module, cubin.as_ptr().cast()) };
        let module = query(ptr::null_mut(), "loading a kernel", load)?;
        // SAFETY: the module is loaded, and the name is a C string.
        let find = |function| unsafe { sys::cuModuleGetFunction(function, module, entry.as_ptr()) };
        let function = query(ptr::null_mut(), "finding a kernel", find)?;
        if command.shared_bytes > 0 {
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let bytes = Window::narrow(command.shared_bytes)?;
            // SAFETY: the function is loaded.
            checked(unsafe { sys::cuFuncSetAttribute(function, limit, bytes) }, "reserving shared memory")?;
        }
        Ok(Function(function))
    }
}
