//! Keeps other frameworks' memory alive for as long as it is used, and no longer.

use std::any::Any;
use std::sync::OnceLock;
use std::sync::mpsc::{Sender, channel};
use std::thread;

use pyo3::ffi;
use pyo3::prelude::*;
use truespan::Device;

type Owner = Box<dyn Any + Send + Sync>;

/// Runs `work` with the GIL, for code that a framework calls, unless the interpreter has gone.
///
/// pyo3 alone would take the GIL for held whenever one of our functions is further up the stack,
/// though the framework may have released it since.
pub fn attach_anew<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    // SAFETY: any thread may ask this, and may take the GIL of a living interpreter, even if it has it.
    let state = unsafe { (ffi::Py_IsInitialized() != 0).then(|| ffi::PyGILState_Ensure()) };
    let result = Python::try_attach(work);
    if let Some(state) = state {
        // SAFETY: this thread took it above.
        unsafe { ffi::PyGILState_Release(state) };
    }
    result
}

/// Something whose release runs Python code. It may be dropped on any thread.
pub struct Attached<T>(Option<T>);

impl<T> Attached<T> {
    pub fn new(owner: T) -> Self {
        Self(Some(owner))
    }
}

impl<T> Drop for Attached<T> {
    fn drop(&mut self) {
        attach_anew(|_| drop(self.0.take()));
        // It is still here only if the interpreter has gone.
        std::mem::forget(self.0.take());
    }
}

/// GPU memory whose framework knows nothing of our streams, and would reuse it at once. It is
/// released when the device's default stream has finished the work queued before the drop.
pub struct UntilDone(Option<(Device, Owner)>);

impl UntilDone {
    pub fn new(device: Device, owner: impl Any + Send + Sync) -> Self {
        Self(Some((device, Box::new(owner))))
    }
}

fn release((device, _owner): (Device, Owner)) {
    // A device that has failed runs nothing more, so the memory is free either way.
    let _ = device.synchronize();
}

/// The queue of a thread that does the waiting, so that no caller has to.
fn releaser() -> &'static Sender<(Device, Owner)> {
    static QUEUE: OnceLock<Sender<(Device, Owner)>> = OnceLock::new();
    QUEUE.get_or_init(|| {
        let (queue, waiting) = channel();
        // Without the thread, sending fails and the sender waits for itself.
        let _ = thread::Builder::new()
            .name("truespan-release".into())
            .spawn(|| waiting.into_iter().for_each(release));
        queue
    })
}

impl Drop for UntilDone {
    fn drop(&mut self) {
        if let Some(Err(unsent)) = self.0.take().map(|held| releaser().send(held)) {
            release(unsent.0);
        }
    }
}
