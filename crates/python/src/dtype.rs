//! Dtypes by name. The package's `_dtypes` knows every framework's form of them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use truespan::{DType, Error, ErrorKind};

use crate::Object;
use crate::failure::{Result, refusal};

const MODULE: &str = "truespan._dtypes";

/// The names of the dtypes that are only moved. A tag is a position here.
fn opaque_names() -> MutexGuard<'static, Vec<String>> {
    static NAMES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The dtype that NumPy would call `name`.
pub fn named(name: &str, size: u8) -> truespan::Result<DType> {
    name.parse().or_else(|_| {
        let mut names = opaque_names();
        let tag = names.iter().position(|known| known == name).unwrap_or_else(|| {
            names.push(name.to_owned());
            names.len() - 1
        });
        DType::opaque(tag as u32, size)
    })
}

pub fn name(dtype: DType) -> std::borrow::Cow<'static, str> {
    match dtype {
        DType::Opaque(opaque) => opaque_names()[opaque.tag() as usize].clone().into(),
        _ => dtype.long_name().map_or_else(|| dtype.to_string().into(), Into::into),
    }
}

/// Reads a dtype in any framework's form.
pub fn from_python(dtype: &Object<'_>) -> Result<DType> {
    static IDENTIFY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = dtype.py();
    let identity = IDENTIFY.import(py, MODULE, "identify")?.call1((dtype,));
    let identity = identity.map_err(|cause| refusal(py, "that is not a dtype", cause))?;
    let (name, size): (&str, u8) = identity.extract()?;
    Ok(named(name, size)?)
}

/// The package's `DType`.
pub fn to_python(py: Python<'_>, dtype: DType) -> PyResult<Object<'_>> {
    static NAMED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    NAMED.import(py, MODULE, "named")?.call1((name(dtype), dtype.size()))
}

pub fn to_numpy(py: Python<'_>, dtype: DType) -> PyResult<Object<'_>> {
    static TO_NUMPY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    TO_NUMPY.import(py, MODULE, "to_numpy")?.call1((name(dtype),))
}

/// The bytes of `value` as one element of `dtype`.
pub fn element_bits(value: &Object<'_>, dtype: DType) -> PyResult<u64> {
    value.py().import(MODULE)?.call_method1("element_bits", (value, name(dtype)))?.extract()
}

/// Adds the names of the opaque ones among `dtypes` to an error about dtypes.
pub fn with_names(error: Error, dtypes: impl Iterator<Item = DType>) -> Error {
    let opaque = dtypes.filter(|dtype| matches!(dtype, DType::Opaque(_)));
    let mut names: Vec<String> = opaque.map(|dtype| format!("{dtype} is {}", name(dtype))).collect();
    names.dedup();
    if error.kind() != ErrorKind::DType || names.is_empty() {
        return error;
    }
    Error::new(error.kind(), format_args!("{error} (here {})", names.join(" and ")))
}
