//! Arguments that are not arrays. Each reader takes the argument's name, for its errors.

use std::str::FromStr;

use pyo3::exceptions::PyOverflowError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyComplex, PyDict, PyInt, PyList, PySlice, PyString, PyTuple};
use truespan::{DType, Device, Index, Scalar};
use truespan_core::{PerAxis, error};

use crate::failure::{Failure, Result, ensure};
use crate::tensor::{PyTensor, on_host};
use crate::{Object, dtype};

/// NumPy's most axes. No list in an argument is longer.
const MOST_AXES: usize = 64;

/// The start of a value's `repr`.
pub fn shown(value: &Object<'_>) -> String {
    let text = value.repr().map_or_else(|_| "this value".to_owned(), |text| text.to_string());
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

fn wrong_type(value: &Object<'_>, name: &str, wanted: &str) -> Failure {
    error!(DType, "{name} must be {wanted}, not {}", shown(value)).into()
}

/// The value of any object with `__index__`, saturated.
fn as_integer(value: &Object<'_>) -> Option<i128> {
    match value.extract::<i64>() {
        Ok(small) => Some(small.into()),
        Err(cause) if cause.is_instance_of::<PyOverflowError>(value.py()) => {
            let extreme = if value.lt(0).ok()? { i128::MIN } else { i128::MAX };
            Some(value.extract().unwrap_or(extreme))
        }
        Err(_) => None,
    }
}

pub fn integer(value: &Object<'_>, name: &str) -> Result<i128> {
    as_integer(value).ok_or_else(|| wrong_type(value, name, "an integer"))
}

/// An integer from 0 to below 2^64.
pub fn unsigned(value: &Object<'_>, name: &str) -> Result<u64> {
    let whole = integer(value, name)?;
    ensure!(whole >= 0, Shape, "{name} cannot be negative, but holds {}", shown(value));
    let too_large = |_| error!(Shape, "{name} holds {}, which overflows 64 bits; use less", shown(value));
    Ok(u64::try_from(whole).map_err(too_large)?)
}

/// An integer of 64 bits, or the nearest that is. No axis is that long.
pub fn signed(value: &Object<'_>, name: &str) -> Result<i64> {
    integer(value, name).map(|whole| whole.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

pub fn real(value: &Object<'_>, name: &str) -> Result<f64> {
    // NumPy's complex scalars would drop their imaginary part.
    let complex = value.is_instance_of::<PyComplex>() || value.get_type().name()?.contains("complex")?;
    let converted = if complex { None } else { value.extract().ok() };
    converted.ok_or_else(|| wrong_type(value, name, "a real number"))
}

pub fn number(value: &Object<'_>, name: &str) -> Result<Scalar> {
    match as_integer(value) {
        Some(whole) if whole != i128::MIN && whole != i128::MAX => Ok(Scalar::Int(whole)),
        _ => real(value, name).map(Scalar::Float),
    }
}

/// A value for an array of `dtype`.
pub fn element(value: &Object<'_>, dtype: DType, name: &str) -> Result<Scalar> {
    match dtype {
        DType::Opaque(_) if as_integer(value) != Some(0) => {
            Ok(Scalar::Bits(dtype::element_bits(value, dtype)?))
        }
        _ => number(value, name),
    }
}

pub fn flag(value: &Object<'_>, name: &str) -> Result<bool> {
    match as_integer(value) {
        Some(whole @ 0..=1) => Ok(whole == 1),
        _ => value.extract().map_err(|_| wrong_type(value, name, "True or False")),
    }
}

pub fn text(value: &Object<'_>, name: &str) -> Result<String> {
    let text = value.cast::<PyString>().map_err(|_| wrong_type(value, name, "a string"))?;
    Ok(text.to_string_lossy().into_owned())
}

/// One of a few choices, by its name.
pub fn named<T: FromStr<Err = truespan::Error>>(value: &Object<'_>, name: &str) -> Result<T> {
    Ok(text(value, name)?.parse()?)
}

/// A device's name, or an object that prints as one.
pub fn device(value: &Object<'_>) -> Result<Device> {
    let name = value.str()?.to_string_lossy().into_owned();
    // The first use of a GPU starts its driver.
    Ok(value.py().detach(|| name.parse())?)
}

/// The items of a sequence or an array, or else the value alone.
pub fn items<'py>(value: &Object<'py>, name: &str) -> Result<PerAxis<Object<'py>>> {
    let alone = value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyDict>();
    let Some(length) = (if alone { None } else { value.len().ok() }) else {
        return Ok([value.clone()].into_iter().collect());
    };
    ensure!(length <= MOST_AXES, Shape, "{name} has {length} entries; arrays have {MOST_AXES} axes at most");
    (0..length).map(|at| value.get_item(at).map_err(|_| wrong_type(value, name, "a sequence"))).collect()
}

/// The items of a list or a tuple of any length.
pub fn list<'py>(value: &Object<'py>, name: &str) -> Result<Vec<Object<'py>>> {
    if !value.is_instance_of::<PyList>() && !value.is_instance_of::<PyTuple>() {
        return Err(wrong_type(value, name, "a list or a tuple"));
    }
    Ok(value.try_iter()?.collect::<PyResult<_>>()?)
}

/// The numbers of a sequence, or of an array on any device, of any length.
pub fn many<T>(value: &Object<'_>, name: &str, read: fn(&Object<'_>, &str) -> Result<T>) -> Result<Vec<T>> {
    let on_host = match value.cast::<PyTensor>() {
        Ok(ours) => on_host(ours)?.into_any(),
        Err(_) if value.hasattr("tolist")? => value.call_method0("tolist")?,
        Err(_) => value.clone(),
    };
    let wrong = |_| wrong_type(value, name, "a sequence of integers");
    let items = on_host.len().and_then(|_| on_host.try_iter()).map_err(wrong)?;
    items.map(|item| read(&item?, name)).collect()
}

/// One axis, or a sequence of them.
pub fn axes(value: &Object<'_>) -> Result<PerAxis<i64>> {
    items(value, "axis")?.iter().map(|item| signed(item, "axis")).collect()
}

pub fn axis_or(value: Option<&Object<'_>>, default: i64) -> Result<i64> {
    value.map_or(Ok(default), |value| signed(value, "axis"))
}

/// One real number, or a sequence of them.
pub fn reals(value: &Object<'_>, name: &str) -> Result<PerAxis<f64>> {
    items(value, name)?.iter().map(|item| real(item, name)).collect()
}

/// One integer, or a sequence of them.
pub fn integers(value: &Object<'_>, name: &str) -> Result<PerAxis<i128>> {
    items(value, name)?.iter().map(|item| integer(item, name)).collect()
}

/// One size, or a sequence of them.
pub fn sizes(value: &Object<'_>, name: &str) -> Result<PerAxis<u64>> {
    items(value, name)?.iter().map(|item| unsigned(item, name)).collect()
}

/// `(before, after)`, or one size for both.
fn pair(value: &Object<'_>, name: &str) -> Result<(u64, u64)> {
    match *sizes(value, name)? {
        [both] => Ok((both, both)),
        [before, after] => Ok((before, after)),
        _ => Err(error!(Shape, "{name} holds {}; give one size or (before, after)", shown(value)).into()),
    }
}

/// One size, or for each axis a size or a pair.
pub fn pairs(value: &Object<'_>, name: &str) -> Result<PerAxis<(u64, u64)>> {
    items(value, name)?.iter().map(|item| pair(item, name)).collect()
}

/// The widths of `numpy.pad`. Unlike in [`pairs`], a flat list of two is one pair for all axes.
pub fn widths(value: &Object<'_>, rank: usize) -> Result<PerAxis<(u64, u64)>> {
    if let Ok(by_axis) = value.cast::<PyDict>() {
        let mut widths = PerAxis::from_elem((0, 0), rank);
        for (key, width) in by_axis.copy()? {
            widths[axis(integer(&key, "a key of widths")?, rank)?] = pair(&width, "widths")?;
        }
        return Ok(widths);
    }
    let entries = items(value, "widths")?;
    if !entries.is_empty() && entries.iter().all(|entry| entry.len().is_err()) {
        return Ok(PerAxis::from_elem(pair(value, "widths")?, rank));
    }
    pairs(value, "widths")
}

/// An axis, counted from the end if negative.
pub fn axis(axis: i128, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { axis + rank as i128 } else { axis };
    ensure!((0..rank as i128).contains(&from_start), Shape, "there is no axis {axis} among {rank}");
    Ok(from_start as usize)
}

/// A subscript of integers, slices, `None` and `...`.
pub fn subscript(key: &Object<'_>) -> Result<PerAxis<Index>> {
    match key.cast::<PyTuple>() {
        Ok(entries) => entries.iter().map(|entry| index(&entry)).collect(),
        Err(_) => Ok([index(key)?].into_iter().collect()),
    }
}

fn index(entry: &Object<'_>) -> Result<Index> {
    let py = entry.py();
    if entry.is_none() {
        return Ok(Index::NewAxis);
    }
    if entry.is(py.Ellipsis()) {
        return Ok(Index::Ellipsis);
    }
    if entry.is_instance_of::<PySlice>() {
        let part = |name| -> Result<Option<i64>> {
            let part = entry.getattr(name)?;
            Ok(if part.is_none() { None } else { Some(signed(&part, "a slice's part")?) })
        };
        let (start, stop) = (part(intern!(py, "start"))?, part(intern!(py, "stop"))?);
        return Ok(Index::Slice { start, stop, step: part(intern!(py, "step"))?.unwrap_or(1) });
    }
    // To NumPy a bool is a mask, and an array of one index is not that index.
    let position = as_integer(entry).filter(|_| !entry.is_instance_of::<PyBool>() && entry.len().is_err());
    let unknown = || error!(BadIndex, "{} is not an index; use integers, slices, None and ...", shown(entry));
    position.ok_or_else(unknown)?;
    signed(entry, "an index").map(Index::At)
}
