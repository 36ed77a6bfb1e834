//! Errors on their way to Python.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::{PyBufferError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use truespan::{Error, ErrorKind};
use truespan_core::error;

use crate::Object;

pub type Result<T> = std::result::Result<T, Failure>;

pub enum Failure {
    Native(Error),
    Python(PyErr),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Native(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

/// Returns a [`Failure`] of the given kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(truespan_core::error!($($error)+).into());
        }
    };
}
pub(crate) use ensure;

/// Runs the body of `op`. Any error of ours, a panic included, is raised with the op's name first.
pub fn guarded<T>(py: Python<'_>, op: &str, body: impl FnOnce() -> Result<T>) -> PyResult<T> {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(error!(Internal, "a fault in truespan, please report it: {text}").into())
    });
    outcome.map_err(|failure| raise(py, op, failure).unwrap_or_else(|unexpected| unexpected))
}

fn raise(py: Python<'_>, op: &str, failure: Failure) -> PyResult<PyErr> {
    match failure {
        Failure::Native(error) if error.to_string().starts_with(&format!("{op}(")) => exception(py, &error),
        Failure::Native(error) => exception(py, &error.within(op)),
        Failure::Python(error) => {
            if is_ours(py, &error) {
                let raised = error.value(py);
                raised.setattr("args", (format!("{op}: {raised}"),))?;
            }
            Ok(error)
        }
    }
}

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Object<'py>> {
    py.import("truespan._errors")?.getattr(name)
}

fn is_ours(py: Python<'_>, error: &PyErr) -> bool {
    class(py, "Error").is_ok_and(|base| error.is_instance(py, &base))
}

fn exception(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let name = match error.kind() {
        ErrorKind::Shape => "ShapeError",
        ErrorKind::DType => "DTypeError",
        ErrorKind::BadIndex => "BadIndex",
        ErrorKind::OutOfMemory => "OutOfMemory",
        ErrorKind::Limits => "LimitError",
        ErrorKind::Device => "DeviceError",
        ErrorKind::BadTensor => "BadTensor",
        ErrorKind::Mismatch => "Mismatch",
        _ => "Error",
    };
    let raised = class(py, name)?.call1((error.to_string(),))?;
    if let Some(findings) = error.findings() {
        raised.setattr("index", PyTuple::new(py, &findings.index)?)?;
        raised.setattr("nan", findings.nan)?;
        raised.setattr("infinite", findings.infinite)?;
        raised.setattr("out_of_range", findings.out_of_range)?;
    }
    if let Some(damage) = error.damage() {
        raised.setattr("index", PyTuple::new(py, &damage.index)?)?;
        raised.setattr("expected", damage.expected)?;
        raised.setattr("seen", damage.seen)?;
        raised.setattr("boundary", damage.boundaries.first())?;
    }
    Ok(PyErr::from_value(raised))
}

/// Turns a framework's refusal into a `DTypeError` that opens with `what`. Anything else, such as
/// a signal handler's exception, passes unchanged.
pub fn refusal(py: Python<'_>, what: &str, cause: PyErr) -> Failure {
    let refused = cause.is_instance_of::<PyTypeError>(py)
        || cause.is_instance_of::<PyValueError>(py)
        || cause.is_instance_of::<PyBufferError>(py)
        || cause.is_instance_of::<PyRuntimeError>(py);
    if !refused || is_ours(py, &cause) {
        return cause.into();
    }
    let ours = exception(py, &error!(DType, "{what}: {}", cause.value(py)));
    let ours = ours.unwrap_or_else(|unexpected| unexpected);
    ours.set_cause(py, Some(cause));
    ours.into()
}
