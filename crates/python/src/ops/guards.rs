//! Ops that judge an array.

use pyo3::prelude::*;

use super::{Given, Optional};
use crate::invocation::{Gives, invoke};
use crate::{Object, arguments};

/// Returns `x`, or raises `BadTensor` if it holds NaN, infinity or a value outside [min, max].
///
/// It reads `x` once, and waits for the answer. `name` is what the error calls the array.
#[pyfunction]
#[pyo3(signature = (x, *, min=None, max=None, name=None, device=None))]
pub fn check<'py>(
    x: Given<'_, 'py>,
    min: Optional<'_, 'py>,
    max: Optional<'_, 'py>,
    name: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("check", Gives::First), &[Some(x)], None, device, |op| {
        Ok(with!(truespan::check(op.input(0));
            min => arguments::number(min, "min")?,
            max => arguments::number(max, "max")?,
            name => arguments::text(name, "name")?))
    })
}
