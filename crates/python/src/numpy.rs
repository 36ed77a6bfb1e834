//! NumPy's C array interface, `__array_struct__`, in both directions.

use std::ffi::{c_char, c_int, c_void};
use std::{ptr, slice};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCapsule;
use pyo3::{ffi, intern};
use truespan::{Device, Tensor};
use truespan_core::PerAxis;

use crate::array::{Description, element_strides, exported_address, exported_strides};
use crate::failure::{Result, ensure, refusal};
use crate::{Object, dtype};

const NOT_SWAPPED: c_int = 0x200;
const WRITEABLE: c_int = 0x400;
const HAS_DESCR: c_int = 0x800;

/// NumPy's `PyArrayInterface`. Its `intp` is an `i64` wherever truespan builds.
#[repr(C)]
struct Interface {
    two: c_int,
    rank: c_int,
    kind: c_char,
    item_size: c_int,
    flags: c_int,
    shape: *const i64,
    strides: *const i64,
    data: *mut c_void,
    dtype: *mut ffi::PyObject,
}

const _: () = assert!(size_of::<isize>() == size_of::<i64>());

pub fn describe(array: &Object<'_>) -> Result<Description> {
    let py = array.py();
    let dtype = dtype::from_python(&array.getattr(intern!(py, "dtype"))?)?;
    let capsule =
        array.getattr(intern!(py, "__array_struct__"))?.cast_into::<PyCapsule>().map_err(PyErr::from)?;
    // SAFETY: by the protocol, the capsule holds this struct for as long as it lives.
    let interface = unsafe { capsule.pointer_checked(None)?.cast::<Interface>().as_ref() };
    let per_axis = |values| match interface.rank {
        0 => &[][..],
        // SAFETY: NumPy fills both lists, with one value for each axis.
        rank => unsafe { slice::from_raw_parts(values, rank as usize) },
    };
    let shape: PerAxis<u64> = per_axis(interface.shape).iter().map(|extent| extent.cast_unsigned()).collect();
    let strides = element_strides(&shape, per_axis(interface.strides), dtype)?;
    // NumPy clears all the flags of a structured array here.
    let writable = interface.flags & WRITEABLE != 0
        || (interface.kind == b'V' as c_char && array.getattr("flags")?.getattr("writeable")?.is_truthy()?);
    Ok(Description {
        address: interface.data as u64,
        dtype,
        shape,
        strides,
        device: Device::cpu()?,
        writable,
    })
}

/// The base of a NumPy array over a tensor's memory. It owns all that its interface points at.
#[pyclass(frozen, module = "truespan._native")]
struct HostMemory {
    interface: Interface,
    _owners: (Vec<i64>, Py<PyAny>, Tensor),
}

// SAFETY: nothing writes to an interface, and its pointers lead only to what its holder owns.
unsafe impl Send for Interface {}
// SAFETY: as above.
unsafe impl Sync for Interface {}

#[pymethods]
impl HostMemory {
    #[getter]
    fn __array_struct__<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let interface = ptr::from_ref(&self.interface).cast_mut().cast();
        // SAFETY: NumPy only reads the interface, and keeps this object for as long as the capsule.
        unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(interface, ptr::null(), None)) }
    }
}

/// A NumPy array over the memory of a host tensor.
pub fn view<'py>(py: Python<'py>, tensor: &Tensor) -> Result<Object<'py>> {
    static ASARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    ensure!(tensor.device() == Device::cpu()?, Device, "NumPy cannot view memory on {}", tensor.device());
    let (dtype, size) = (dtype::to_numpy(py, tensor.dtype())?, tensor.dtype().size());
    let shape = tensor.shape().iter().map(|extent| extent.cast_signed());
    let strides =
        exported_strides(tensor).into_iter().map(|stride| stride.saturating_mul(size.cast_signed()));
    let dims: Vec<i64> = shape.chain(strides).collect();
    // As in NumPy, a broadcast is read-only.
    let repeats = tensor.count() > 0
        && tensor.shape().iter().zip(tensor.strides()).any(|dim| *dim.0 > 1 && *dim.1 == 0);
    let interface = Interface {
        two: 2,
        rank: tensor.rank() as c_int,
        kind: b'V' as c_char,
        item_size: size as c_int,
        flags: NOT_SWAPPED | HAS_DESCR | if tensor.is_writable() && !repeats { WRITEABLE } else { 0 },
        shape: dims.as_ptr(),
        strides: dims[tensor.rank()..].as_ptr(),
        data: exported_address(tensor)? as *mut c_void,
        dtype: dtype.as_ptr(),
    };
    let memory = HostMemory { interface, _owners: (dims, dtype.unbind(), tensor.clone()) };
    let array = ASARRAY.import(py, "numpy", "asarray")?.call1((memory,));
    array.map_err(|cause| refusal(py, "NumPy cannot hold the array", cause))
}
