//! Ops that move elements.

use pyo3::prelude::*;
use pyo3::types::{PyList, PySlice, PyTuple};
use truespan::Sections;
use truespan_core::error;

use super::{Given, Optional};
use crate::array::{Array, Purpose};
use crate::failure::{Result, guarded};
use crate::invocation::{Gives, invoke};
use crate::tensor::PyTensor;
use crate::{Object, arguments, dtype};

/// `x` as a `Tensor`: a view if it already lies on `device`, else a copy there.
#[pyfunction]
#[pyo3(signature = (x, device=None, *, out=None))]
pub fn asarray<'py>(
    x: Given<'_, 'py>,
    device: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("asarray", Gives::Tensor), &[Some(x)], out, device, |op| {
        let x = op.input(0);
        Ok(truespan::ops::asarray(x, op.device().unwrap_or(x.device())))
    })
}

/// A contiguous copy of `x`, cast to `dtype` if one is given. With `out`, a write into a view.
#[pyfunction]
#[pyo3(signature = (x, dtype=None, *, out=None, device=None))]
pub fn copy<'py>(
    x: Given<'_, 'py>,
    dtype: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("copy", Gives::LikeFirst), &[Some(x)], out, device, |op| {
        let dtype = dtype.map_or(Ok(op.input(0).dtype()), dtype::from_python)?;
        Ok(truespan::copy(op.input(0)).dtype(dtype))
    })
}

/// `x` extended by `widths`, as `numpy.pad`.
///
/// `mode` is "constant", which adds `value`, "edge", "reflect", "symmetric" or "wrap".
#[pyfunction]
#[pyo3(
    signature = (x, widths, mode=None, value=None, *, out=None, device=None),
    text_signature = "(x, widths, mode='constant', value=0, *, out=None, device=None)"
)]
pub fn pad<'py>(
    x: Given<'_, 'py>,
    widths: Given<'_, 'py>,
    mode: Optional<'_, 'py>,
    value: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("pad", Gives::LikeFirst), &[Some(x)], out, device, |op| {
        let x = op.input(0);
        let mut call = truespan::pad(x, &arguments::widths(widths, x.rank())?);
        if let Some(mode) = mode {
            call = call.mode(arguments::text(mode, "mode")?.parse()?);
        }
        if let Some(value) = value {
            call = call.value(arguments::element(value, x.dtype(), "value")?);
        }
        Ok(call)
    })
}

/// The `arrays`, one after another along `axis`.
#[pyfunction]
#[pyo3(signature = (arrays, axis=None, *, out=None, device=None), text_signature = "(arrays, axis=0, *, out=None, device=None)")]
pub fn concat<'py>(
    arrays: Given<'_, 'py>,
    axis: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    let (py, arrays) = (arrays.py(), guarded(arrays.py(), "concat", || arguments::list(arrays, "arrays"))?);
    invoke(
        py,
        ("concat", Gives::LikeFirst),
        &arrays.iter().map(Some).collect::<Vec<_>>(),
        out,
        device,
        |op| Ok(truespan::concat((0..arrays.len()).map(|at| op.input(at)), arguments::axis_or(axis, 0)?)),
    )
}

/// Views of the parts of `x` along `axis`: that many equal ones, or those between the indices.
#[pyfunction]
#[pyo3(signature = (x, sections_or_indices, axis=None), text_signature = "(x, sections_or_indices, axis=0)")]
pub fn split<'py>(
    x: Given<'_, 'py>,
    sections_or_indices: Given<'_, 'py>,
    axis: Optional<'_, 'py>,
) -> PyResult<Bound<'py, PyList>> {
    let (py, name) = (x.py(), "sections_or_indices");
    guarded(py, "split", || {
        let (array, axis) = (Array::import(x, Purpose::Lasting)?, arguments::axis_or(axis, 0)?);
        let indices = sections_or_indices
            .len()
            .is_ok()
            .then(|| arguments::many(sections_or_indices, name, arguments::signed));
        let indices = indices.transpose()?;
        let sections = match &indices {
            Some(indices) => Sections::At(indices),
            None => Sections::Equal(arguments::unsigned(sections_or_indices, name)?),
        };
        let (parts, axis) = (
            truespan::split(&array.tensor, sections, axis)?,
            arguments::axis(axis.into(), array.tensor.rank())?,
        );
        let is_sliced = array.kind().is_some() && x.hasattr("__getitem__")?;
        let view = |(at, part): (usize, truespan::Tensor)| -> Result<Object<'py>> {
            if !is_sliced {
                return Ok(Bound::new(py, PyTensor::new(part, array.adapter.as_ref()))?.into_any());
            }
            let (whole, length) =
                (array.tensor.shape()[axis].cast_signed(), part.shape()[axis].cast_signed());
            let index = indices.as_ref().map(|indices| at.checked_sub(1).map_or(0, |before| indices[before]));
            let start = index.map_or(at as i64 * length, |index| {
                if index < 0 { (index + whole).max(0) } else { index.min(whole) }
            });
            let mut subscript = vec![PySlice::full(py); axis];
            subscript.push(PySlice::new(py, start as isize, (start + length) as isize, 1));
            Ok(x.get_item(PyTuple::new(py, subscript)?)?)
        };
        Ok(PyList::new(py, parts.into_iter().enumerate().map(view).collect::<Result<Vec<_>>>()?)?)
    })
}

/// The positions `indices` of one axis of `x`, as `numpy.take`. It waits for the indices, to check them.
#[pyfunction]
#[pyo3(signature = (x, indices, axis=None, *, out=None, device=None), text_signature = "(x, indices, axis=0, *, out=None, device=None)")]
pub fn take<'py>(
    x: Given<'_, 'py>,
    indices: Given<'_, 'py>,
    axis: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("take", Gives::LikeFirst), &[Some(x), Some(indices)], out, device, |op| {
        Ok(truespan::take(op.input(0), op.input(1), arguments::axis_or(axis, 0)?))
    })
}

/// `x` with `updates` at the positions that `take` would read, or with `reduce="add"`, added there.
///
/// Where an index repeats, its updates land in order. `out` may be `x` itself.
#[pyfunction]
#[pyo3(
    signature = (x, indices, updates, axis=None, reduce=None, *, out=None, device=None),
    text_signature = "(x, indices, updates, axis=0, reduce=None, *, out=None, device=None)"
)]
pub fn scatter<'py>(
    x: Given<'_, 'py>,
    indices: Given<'_, 'py>,
    updates: Given<'_, 'py>,
    axis: Optional<'_, 'py>,
    reduce: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(
        x.py(),
        ("scatter", Gives::LikeFirst),
        &[Some(x), Some(indices), Some(updates)],
        out,
        device,
        |op| {
            let call = truespan::scatter(op.input(0), op.input(1), op.input(2), arguments::axis_or(axis, 0)?);
            match reduce.map(|reduce| arguments::text(reduce, "reduce")).transpose()?.as_deref() {
                None => Ok(call),
                Some("add") => Ok(call.adding()),
                Some(other) => Err(error!(Shape, "unknown reduce {other:?}; use None or add").into()),
            }
        },
    )
}
