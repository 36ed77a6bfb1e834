//! Matrix products.

use pyo3::prelude::*;

use super::{Given, Optional};
use crate::Object;
use crate::invocation::{Gives, invoke};

/// `a @ b` by NumPy's rules: leading axes broadcast, and either side may be a vector.
#[pyfunction]
#[pyo3(signature = (a, b, *, out=None, device=None))]
pub fn matmul<'py>(
    a: Given<'_, 'py>,
    b: Given<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(a.py(), ("matmul", Gives::LikeFirst), &[Some(a), Some(b)], out, device, |op| {
        Ok(truespan::matmul(op.input(0), op.input(1)))
    })
}

/// `x @ w.T + bias`, rounded once, for x [..., K], w [N, K] and bias [N].
#[pyfunction]
#[pyo3(signature = (x, w, bias=None, *, out=None, device=None))]
pub fn linear<'py>(
    x: Given<'_, 'py>,
    w: Given<'_, 'py>,
    bias: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("linear", Gives::LikeFirst), &[Some(x), Some(w), bias], out, device, |op| {
        Ok(truespan::linear(op.input(0), op.input(1), op.optional_input(2)))
    })
}
