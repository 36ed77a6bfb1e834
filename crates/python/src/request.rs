//! Requests about a call: an op's own function reads the arguments, and answers instead of running.

use std::cell::Cell;

use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict, PyTuple};

use crate::failure::{ensure, guarded};
use crate::{Object, arguments};

/// The module's functions that make no plan.
const NOT_OPS: [&str; 14] = [
    "command_line",
    "conv_bound",
    "conv_transpose_bound",
    "explain",
    "measure",
    "parts",
    "placeholder",
    "split",
    "synchronize",
    "unlimited",
    "usable_devices",
    "verify",
    "window_limit",
    "writable",
];

pub enum Request {
    Explain,
    /// The results, and whether f32 factors may have been cut to TF32.
    Verify(Vec<Py<PyAny>>, bool),
    Measure,
    /// The window, in bytes.
    Parts(u64),
}

thread_local! {
    static PENDING: Cell<Option<Request>> = const { Cell::new(None) };
}

/// What the op that is starting on this thread was called for, if not to run.
pub fn take() -> Option<Request> {
    PENDING.take()
}

/// Calls `op` for the function `asker`.
pub fn ask<'py>(
    (asker, request): (&str, Request),
    op: &Object<'py>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Object<'py>> {
    guarded(op.py(), asker, || {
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
    PENDING.set(Some(request));
    let answer = op.call(args, kwargs);
    // The op never starts if the arguments do not fit its signature.
    PENDING.set(None);
    answer
}
