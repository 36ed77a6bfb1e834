//! `explain` and its plans.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use truespan::Explanation;

use crate::Object;
use crate::request::{Request, ask};

/// What `op(*args, **kwargs)` would do. Nothing runs, and nothing is allocated.
#[pyfunction]
#[pyo3(signature = (op, /, *args, **kwargs))]
pub fn explain<'py>(
    op: &Object<'py>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Object<'py>> {
    ask(("explain", Request::Explain), op, args, kwargs)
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
