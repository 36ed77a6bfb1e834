//! `explain`: an op's own function reads the arguments, and plans instead of running.

use std::cell::Cell;

use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict, PyTuple};
use truespan::Explanation;

use crate::failure::{ensure, guarded};
use crate::{Object, arguments};

/// The module's functions that make no plan.
const NOT_OPS: [&str; 5] = ["command_line", "explain", "split", "synchronize", "usable_devices"];

thread_local! {
    static REQUESTED: Cell<bool> = const { Cell::new(false) };
}

/// Whether the op that is starting on this thread was called by `explain`.
pub fn take_request() -> bool {
    REQUESTED.take()
}

/// What `op(*args, **kwargs)` would do. Nothing runs, and nothing is allocated.
#[pyfunction]
#[pyo3(signature = (op, /, *args, **kwargs))]
pub fn explain<'py>(
    op: &Object<'py>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Object<'py>> {
    guarded(op.py(), "explain", || {
        let module = op.py().import("truespan._native")?;
        let name = op
            .cast::<PyCFunction>()
            .ok()
            .and_then(|op| op.getattr("__name__").ok())
            .map(|name| name.to_string());
        let is_ours =
            |name: String| !NOT_OPS.contains(&&*name) && module.getattr(name).is_ok_and(|ours| ours.is(op));
        let known = name.is_some_and(is_ours);
        ensure!(
            known,
            DType,
            "{} is not an op of truespan; give one such as ts.matmul",
            arguments::shown(op)
        );
        Ok(())
    })?;
    REQUESTED.set(true);
    let plan = op.call(args, kwargs);
    // The op never starts if the arguments do not fit its signature.
    REQUESTED.set(false);
    plan
}

/// What a call will do. It prints as a short table.
#[pyclass(frozen, module = "truespan")]
pub struct Plan(pub Explanation);

#[pymethods]
impl Plan {
    /// The kernel's name. Names may change between releases.
    #[getter]
    fn kernel(&self) -> &str {
        &self.0.kernel
    }

    /// How many launches it takes, the copies that stage operands included.
    #[getter]
    fn launches(&self) -> u64 {
        self.0.launches
    }

    /// Bytes of temporary memory on the device.
    #[getter]
    fn scratch_bytes(&self) -> u64 {
        self.0.scratch_bytes
    }

    /// Bytes of temporary memory on the host, in which the pieces of streamed views are packed.
    #[getter]
    fn host_scratch_bytes(&self) -> u64 {
        self.0.host_scratch_bytes
    }

    /// Whether host arrays pass through the device in pieces.
    #[getter]
    fn streamed(&self) -> bool {
        self.0.cuts.streamed
    }

    /// The most bytes that a launch addresses in one operand.
    #[getter]
    fn window_bytes(&self) -> u64 {
        self.0.window_bytes
    }

    /// Bytes that travel between devices, both ways together.
    #[getter]
    fn transfer_bytes(&self) -> u64 {
        self.0.transfer_bytes
    }

    /// Where it runs.
    #[getter]
    fn device(&self) -> String {
        self.0.device.to_string()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
