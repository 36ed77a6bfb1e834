//! `ts.Tensor`.

use dlpark::python::ExportRequest;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::{IntoPyDict, PyFloat, PyInt, PyTuple};
use truespan::ops::asarray;
use truespan::{DType, Device, DeviceKind, Tensor};
use truespan_core::{Layout, PerAxis, error};

use crate::array::{Adapter, exported_strides};
use crate::failure::{Result, ensure, guarded};
use crate::invocation::{Gives, Invocation};
use crate::ops::{elementwise, generate, moves, products};
use crate::{Object, arguments, dlpack, dtype, handover, numpy};

/// A strided view of memory that stays on one device. Make one with `asarray`.
#[pyclass(frozen, weakref, name = "Tensor", module = "truespan")]
pub struct PyTensor {
    pub tensor: Tensor,
    /// The adapter of the framework that owns the memory, whose current stream its work follows.
    owner: Option<Py<PyAny>>,
}

pub type This<'py> = Bound<'py, PyTensor>;

impl PyTensor {
    pub fn new(tensor: Tensor, owner: Option<&Adapter<'_>>) -> Self {
        Self { tensor, owner: owner.map(|adapter| adapter.0.clone().unbind()) }
    }

    pub fn adapter<'py>(&self, py: Python<'py>) -> Option<Adapter<'py>> {
        self.owner.as_ref().map(|adapter| Adapter(adapter.bind(py).clone()))
    }

    fn viewed(&self, py: Python<'_>, view: truespan::Result<Tensor>) -> Result<Self> {
        Ok(Self::new(view?, self.adapter(py).as_ref()))
    }
}

pub fn copied<'py>(this: &This<'py>) -> Result<This<'py>> {
    let copy = Invocation::on(this, None)?.finish(Gives::LikeFirst, |op| Ok(truespan::copy(op.input(0))))?;
    Ok(copy.cast_into().map_err(PyErr::from)?)
}

pub fn on_host<'py>(this: &This<'py>) -> Result<This<'py>> {
    let host = Device::cpu()?;
    if this.get().tensor.device() == host {
        return Ok(this.clone());
    }
    let moved =
        Invocation::on(this, Some(host))?.finish(Gives::Tensor, |op| Ok(asarray(op.input(0), host)))?;
    Ok(moved.cast_into().map_err(PyErr::from)?)
}

/// The sequence in `f((1, 2))` or `f(1, 2)`.
fn spread<'py>(arguments: &Bound<'py, PyTuple>) -> PyResult<Object<'py>> {
    if arguments.len() == 1 { arguments.get_item(0) } else { Ok(arguments.clone().into_any()) }
}

/// `shape` with its one -1, if it has one, replaced so that it holds `count` elements.
fn resolved(shape: &[i128], count: u64) -> Result<PerAxis<u64>> {
    let misfit =
        || error!(Shape, "{count} elements do not fit shape {shape:?}; give sizes and at most one -1");
    let size =
        |&extent: &i128| if extent == -1 { Ok(1) } else { u64::try_from(extent).map_err(|_| misfit()) };
    let mut sizes = shape.iter().map(size).collect::<truespan::Result<PerAxis<u64>>>()?;
    if let Some(unknown) = shape.iter().position(|&extent| extent == -1) {
        let known = Layout::contiguous(&sizes)?.count();
        if known == 0 || !count.is_multiple_of(known) || shape[unknown + 1..].contains(&-1) {
            return Err(misfit().into());
        }
        sizes[unknown] = count / known;
    }
    Ok(sizes)
}

#[pymethods]
impl PyTensor {
    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.tensor.shape())
    }

    /// The step along each axis, in bytes.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let size = i128::from(self.tensor.dtype().size());
        PyTuple::new(py, exported_strides(&self.tensor).into_iter().map(|stride| i128::from(stride) * size))
    }

    /// The type of the elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        dtype::to_python(py, self.tensor.dtype())
    }

    /// Under this name NumPy and JAX look for it.
    #[getter(__numpy_dtype__)]
    fn numpy_dtype<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.dtype(py)?.getattr("dtype")
    }

    /// Where the elements lie, such as "cpu", "cuda:0" or "wgpu:0".
    #[getter]
    fn device(&self) -> String {
        self.tensor.device().to_string()
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.tensor.rank()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> u64 {
        self.tensor.count()
    }

    /// Bytes in a contiguous copy.
    #[getter]
    fn nbytes(&self) -> u128 {
        u128::from(self.tensor.count()) * u128::from(self.tensor.dtype().size())
    }

    /// The view with the axes reversed.
    #[getter(T)]
    fn reversed_axes(&self, py: Python<'_>) -> PyResult<Self> {
        self.transpose(&PyTuple::empty(py))
    }

    /// The same elements in another shape: a view where strides allow one, else a copy.
    #[pyo3(signature = (*shape))]
    fn reshape(this: &Bound<'_, Self>, shape: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let (py, tensor) = (this.py(), &this.get().tensor);
        guarded(py, "reshape", || {
            let shape = resolved(&arguments::integers(&spread(shape)?, "shape")?, tensor.count())?;
            let is_view = Layout::from_lowest(tensor.shape(), tensor.strides())?.reshape(&shape)?.is_some();
            // The copy is made here so that it follows the caller's stream, limits and Ctrl-C.
            let source = if is_view { this.clone() } else { copied(this)? };
            source.get().viewed(py, source.get().tensor.reshape(&shape))
        })
    }

    /// The view whose axis `i` is this one's `axes[i]`. With no axes, they are reversed.
    #[pyo3(signature = (*axes))]
    fn transpose(&self, axes: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let rank = self.tensor.rank();
        guarded(axes.py(), "transpose", || {
            let given = spread(axes)?;
            let order: PerAxis<usize> = if axes.is_empty() || given.is_none() {
                (0..rank).rev().collect()
            } else {
                let given = arguments::integers(&given, "axes")?;
                given.into_iter().map(|axis| arguments::axis(axis, rank)).collect::<Result<_>>()?
            };
            self.viewed(axes.py(), self.tensor.transpose(&order))
        })
    }

    /// The view that repeats this one to fill `shape`.
    #[pyo3(signature = (*shape))]
    fn broadcast_to(&self, shape: &Bound<'_, PyTuple>) -> PyResult<Self> {
        guarded(shape.py(), "broadcast_to", || {
            self.viewed(shape.py(), self.tensor.broadcast_to(&arguments::sizes(&spread(shape)?, "shape")?))
        })
    }

    /// A NumPy array: a view of host memory, or a copy of a GPU's once its work is done.
    fn numpy<'py>(this: &This<'py>) -> PyResult<Object<'py>> {
        guarded(this.py(), "numpy", || numpy::view(this.py(), &on_host(this)?.get().tensor))
    }

    /// The only element, as a Python scalar.
    fn item<'py>(this: &This<'py>) -> PyResult<Object<'py>> {
        let tensor = &this.get().tensor;
        guarded(this.py(), "item", || {
            ensure!(tensor.count() == 1, Shape, "{tensor} is not one element; index it first");
            Ok(())
        })?;
        Self::numpy(this)?.call_method0("item")
    }

    fn __bool__(this: &This<'_>) -> PyResult<bool> {
        Self::item(this)?.is_truthy()
    }

    fn __int__<'py>(this: &This<'py>) -> PyResult<Object<'py>> {
        Self::item(this)?.call_method0("__int__")
    }

    /// Through this, a 64-bit integer keeps all its bits as another op's scalar.
    fn __index__(this: &This<'_>) -> PyResult<i128> {
        let tensor = &this.get().tensor;
        if tensor.rank() > 0 || tensor.dtype() == DType::Bool {
            return Err(PyTypeError::new_err(format!("{tensor} is not one integer")));
        }
        Self::item(this)?.extract()
    }

    fn __float__(this: &This<'_>) -> PyResult<f64> {
        Self::item(this)?.extract()
    }

    fn __getitem__(&self, key: &Object<'_>) -> PyResult<Self> {
        guarded(key.py(), "slice", || self.viewed(key.py(), self.tensor.slice(&arguments::subscript(key)?)))
    }

    fn __setitem__(&self, key: &Object<'_>, value: &Object<'_>) -> PyResult<()> {
        let py = key.py();
        let out = Bound::new(py, self.__getitem__(key)?)?;
        let (shape, device) = (out.getattr("shape")?, out.getattr("device")?);
        let written = if value.getattr("shape").is_ok_and(|shape| shape.len().is_ok_and(|rank| rank > 0)) {
            let source = moves::asarray(value, None, None)?.call_method1("broadcast_to", (shape,))?;
            moves::copy(&source, None, Some(&out), Some(&device))
        } else {
            generate::full(&shape, value, &out.getattr("dtype")?, Some(&out), None)
        };
        written.map(drop)
    }

    fn __matmul__<'py>(this: &This<'py>, other: &Object<'py>) -> PyResult<Object<'py>> {
        products::matmul(this, other, None, None)
    }

    fn __rmatmul__<'py>(this: &This<'py>, other: &Object<'py>) -> PyResult<Object<'py>> {
        products::matmul(other, this, None, None)
    }

    /// Element by element, as in NumPy.
    fn __richcmp__<'py>(this: &This<'py>, other: &Object<'py>, op: CompareOp) -> PyResult<Object<'py>> {
        let py = this.py();
        if !(other.is_instance_of::<PyInt>()
            || other.is_instance_of::<PyFloat>()
            || other.hasattr("shape")?)
        {
            return Ok(py.NotImplemented().into_bound(py));
        }
        let compare = match op {
            CompareOp::Eq => elementwise::equal,
            CompareOp::Ne => elementwise::not_equal,
            CompareOp::Lt => elementwise::less,
            CompareOp::Le => elementwise::less_equal,
            CompareOp::Gt => elementwise::greater,
            CompareOp::Ge => elementwise::greater_equal,
        };
        compare(py, this, other, None, None)
    }

    /// By identity, as in PyTorch.
    fn __hash__(this: &This<'_>) -> usize {
        this.as_ptr() as usize >> 4
    }

    fn __len__(&self) -> PyResult<usize> {
        let length = self.tensor.shape().first().map(|&length| length as usize);
        length.ok_or_else(|| PyTypeError::new_err("a tensor with no axes has no length"))
    }

    fn __iter__<'py>(this: &This<'py>) -> PyResult<Object<'py>> {
        let builtins = this.py().import("builtins")?;
        let positions = builtins.call_method1("range", (this.len()?,))?;
        builtins.call_method1("map", (this.getattr("__getitem__")?, positions))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let dtype = dtype::name(self.tensor.dtype());
        Ok(format!("Tensor(shape={}, dtype={dtype}, device='{}')", self.shape(py)?, self.tensor.device()))
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        this: &This<'py>,
        dtype: Option<&Object<'py>>,
        copy: Option<bool>,
    ) -> PyResult<Object<'py>> {
        let (py, device) = (this.py(), this.get().tensor.device());
        let on_gpu = device.kind() != DeviceKind::Cpu;
        guarded(py, "__array__", || {
            ensure!(!on_gpu || copy != Some(false), Shape, "only a copy brings memory on {device} to NumPy");
            Ok(())
        })?;
        let arguments = (Self::numpy(this)?, dtype);
        match copy.filter(|_| !on_gpu) {
            Some(copy) => {
                py.import("numpy")?.call_method("array", arguments, Some(&[("copy", copy)].into_py_dict(py)?))
            }
            None => py.import("numpy")?.call_method1("asarray", arguments),
        }
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        this: &This<'py>,
        stream: Option<&Object<'py>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Object<'py>> {
        guarded(this.py(), "__dlpack__", || {
            handover::capsule(this, &ExportRequest::parse(stream, max_version, dl_device, copy)?)
        })
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        let device = dlpack::device(self.tensor.device());
        (device.device_type.0, device.device_id)
    }
}
