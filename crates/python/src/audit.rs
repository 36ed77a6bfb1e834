//! What the package's `verify` and `patch` are built on.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use truespan::{Device, Tensor};
use truespan_core::Layout;

use crate::array::{Array, Purpose};
use crate::failure::guarded;
use crate::request::{Request, ask};
use crate::tensor::PyTensor;
use crate::{Object, dtype};

type Args<'a, 'py> = &'a Bound<'py, PyTuple>;
type Kwargs<'a, 'py> = &'a Bound<'py, PyDict>;

/// Holds `results` against the call, and returns how many elements were recomputed.
#[pyfunction]
pub fn verify<'py>(
    op: &Object<'py>,
    args: Args<'_, 'py>,
    kwargs: Kwargs<'_, 'py>,
    results: Vec<Py<PyAny>>,
    tf32: bool,
) -> PyResult<Object<'py>> {
    ask(("verify", Request::Verify(results, tf32)), op, args, Some(kwargs))
}

/// The result's shape, and the bytes of the widest array of the call, hidden ones included.
#[pyfunction]
pub fn measure<'py>(op: &Object<'py>, args: Args<'_, 'py>, kwargs: Kwargs<'_, 'py>) -> PyResult<Object<'py>> {
    ask(("patch", Request::Measure), op, args, Some(kwargs))
}

/// For each part of the call that fits the window, its ranges in the result and in each input.
#[pyfunction]
pub fn parts<'py>(
    op: &Object<'py>,
    args: Args<'_, 'py>,
    kwargs: Kwargs<'_, 'py>,
    window: u64,
) -> PyResult<Object<'py>> {
    ask(("patch", Request::Parts(window)), op, args, Some(kwargs))
}

/// A tensor with no memory behind it. The strides count elements.
#[pyfunction]
pub fn placeholder(shape: Vec<u64>, strides: Vec<i64>, dtype: &Object<'_>) -> PyResult<PyTensor> {
    guarded(dtype.py(), "patch", || {
        let layout = Layout::from_lowest(&shape, &strides)?;
        let parent = Tensor::placeholder(&[layout.span().end], dtype::from_python(dtype)?, Device::cpu()?)?;
        Ok(PyTensor::new(parent.as_strided(&shape, &strides, layout.offset().cast_signed())?, None))
    })
}

/// A writable view of an array that nothing else has seen yet, even if its framework's are immutable.
#[pyfunction]
pub fn writable(array: &Object<'_>) -> PyResult<PyTensor> {
    guarded(array.py(), "patch", || {
        let array = Array::import(array, Purpose::Fresh)?;
        Ok(PyTensor::new(array.tensor, array.adapter.as_ref()))
    })
}

fn length(shape: Args<'_, '_>, axis: usize) -> PyResult<f64> {
    shape.get_borrowed_item(axis)?.extract::<u64>().map(|length| length as f64)
}

/// The axis of the channels, and the first of space.
fn first_axes(shape: Args<'_, '_>, channels_last: bool) -> (usize, usize) {
    if channels_last { (shape.len().saturating_sub(1), 1) } else { (1, 2) }
}

/// Bytes that a conv's padded input, unfolded input and result do not pass, at 4 to an element. Each axis
/// is counted with the least `stride`, and with the most `padding` on both sides. A patch asks this of every
/// conv, which in Python would double its detour.
#[pyfunction]
pub fn conv_bound(
    x: Args<'_, '_>,
    w: Args<'_, '_>,
    stride: u64,
    padding: u64,
    channels_last: bool,
) -> PyResult<f64> {
    let (channel, space) = first_axes(x, channels_last);
    let (mut padded, mut positions, mut taps) = (length(x, 0)?, length(x, 0)?, 1.0);
    for axis in (space..).take(x.len().saturating_sub(2)) {
        let length_with_padding = length(x, axis)? + 2.0 * padding as f64;
        padded *= length_with_padding;
        positions *= (length_with_padding / stride as f64).ceil();
        taps *= length(w, axis)?;
    }
    let channels = length(x, channel)?;
    Ok(4.0 * (padded * (channels + 15.0)).max(positions * (channels * taps).max(length(w, 0)?)))
}

/// As [`conv_bound`], for a transposed conv with at most this `stride` and `dilation` on each axis.
#[pyfunction]
pub fn conv_transpose_bound(
    x: Args<'_, '_>,
    w: Args<'_, '_>,
    stride: u64,
    dilation: u64,
    groups: u64,
    channels_last: bool,
) -> PyResult<f64> {
    let (channel, space) = first_axes(x, channels_last);
    let (mut positions, mut taps) = (length(x, 0)?, 1.0);
    for axis in (space..).take(x.len().saturating_sub(2)) {
        positions *= length(x, axis)? * stride as f64 + 2.0 * length(w, axis)? * dilation as f64;
        taps *= length(w, axis)?;
    }
    let channels = length(w, 0)?.max(length(w, channel)?) * groups as f64;
    Ok(4.0 * positions * (channels * taps + 15.0))
}
