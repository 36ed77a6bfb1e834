//! Ops with no input.

use pyo3::prelude::*;
use truespan::{Call, DType, ops, random};

use super::{Given, Optional};
use crate::failure::Result;
use crate::invocation::{Gives, invoke};
use crate::{Object, arguments, dtype};

/// A `Tensor` that holds `value` everywhere.
#[pyfunction]
#[pyo3(signature = (shape, value, dtype, *, out=None, device=None))]
pub fn full<'py>(
    shape: Given<'_, 'py>,
    value: Given<'_, 'py>,
    dtype: Given<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(shape.py(), ("full", Gives::Tensor), &[], out, device, |_| {
        let (shape, dtype) = (arguments::sizes(shape, "shape")?, dtype::from_python(dtype)?);
        Ok(truespan::full(&shape, arguments::element(value, dtype, "value")?, dtype))
    })
}

/// A `Tensor` of the integers from 0 to below `n`.
#[pyfunction]
#[pyo3(signature = (n, dtype=None, *, out=None, device=None), text_signature = "(n, dtype='int64', *, out=None, device=None)")]
pub fn arange<'py>(
    n: Given<'_, 'py>,
    dtype: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(n.py(), ("arange", Gives::Tensor), &[], out, device, |_| {
        Ok(truespan::arange(arguments::unsigned(n, "n")?, dtype.map_or(Ok(DType::I64), dtype::from_python)?))
    })
}

/// Reads the arguments that every distribution has.
fn drawn<'a>(
    draw: impl FnOnce(&[u64], u64) -> Call<'a, ops::Random>,
    [shape, seed]: [Given<'_, '_>; 2],
    [offset, dtype]: [Optional<'_, '_>; 2],
) -> Result<Call<'a, ops::Random>> {
    let call = draw(&arguments::sizes(shape, "shape")?, arguments::unsigned(seed, "seed")?);
    Ok(with!(call; offset => arguments::unsigned(offset, "offset")?, dtype => dtype::from_python(dtype)?))
}

macro_rules! of_floats {
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        ///
        /// An element depends only on `seed`, and on `offset` plus its row-major index.
        #[pyfunction]
        #[pyo3(
            signature = (shape, *, seed, offset=None, dtype=None, out=None, device=None),
            text_signature = "(shape, *, seed, offset=0, dtype='float32', out=None, device=None)"
        )]
        pub fn $name<'py>(
            shape: Given<'_, 'py>,
            seed: Given<'_, 'py>,
            offset: Optional<'_, 'py>,
            dtype: Optional<'_, 'py>,
            out: Optional<'_, 'py>,
            device: Optional<'_, 'py>,
        ) -> PyResult<Object<'py>> {
            invoke(shape.py(), (concat!("random.", stringify!($name)), Gives::Tensor), &[], out, device, |_| {
                drawn(random::$name, [shape, seed], [offset, dtype])
            })
        }
    )+};
}

of_floats! {
    /// A `Tensor` of standard normal values from Philox4x32-10.
    normal;
    /// A `Tensor` of values from 0 to below 1, from Philox4x32-10.
    uniform;
}

/// A `Tensor` of integers from `low` to below `high`, all equally likely, from Philox4x32-10.
///
/// An element depends only on `seed`, and on `offset` plus its row-major index.
#[pyfunction]
#[pyo3(
    signature = (low, high, shape, *, seed, offset=None, dtype=None, out=None, device=None),
    text_signature = "(low, high, shape, *, seed, offset=0, dtype='int64', out=None, device=None)"
)]
pub fn integers<'py>(
    low: Given<'_, 'py>,
    high: Given<'_, 'py>,
    shape: Given<'_, 'py>,
    seed: Given<'_, 'py>,
    offset: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(shape.py(), ("random.integers", Gives::Tensor), &[], out, device, |_| {
        let (low, high) = (arguments::integer(low, "low")?, arguments::integer(high, "high")?);
        drawn(|shape, seed| random::integers(low, high, shape, seed), [shape, seed], [offset, dtype])
    })
}
