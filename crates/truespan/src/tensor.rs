//! Tensors and their views.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use truespan_core::overlap::Located;
use truespan_core::problem::View;
use truespan_core::storage::adopt;
use truespan_core::{DType, Index, Layout, Result, Storage, Stream, ensure, error};

use crate::access::Tenure;
use crate::element::{as_bytes, as_bytes_mut};
use crate::memory::Source;
use crate::{Device, DeviceKind, Element, RawView, transfer};

/// A strided view of memory on one device. Clones and views share that memory.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) shared: Arc<Shared>,
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
}

pub(crate) struct Shared {
    pub storage: Storage,
    pub device: Device,
    pub writable: bool,
    /// Whether truespan allocated it. Such memory is ordered on the device's default stream.
    pub native: bool,
    /// Held while an op reads or writes the storage, so that threads cannot race on it.
    pub access: RwLock<Tenure>,
}

impl Tensor {
    pub(crate) fn new(
        storage: Storage,
        layout: Layout,
        dtype: DType,
        device: Device,
        writable: bool,
        native: bool,
    ) -> Self {
        Self {
            shared: Arc::new(Shared {
                storage,
                device,
                writable,
                native,
                access: RwLock::new(Tenure::Whole),
            }),
            layout,
            dtype,
        }
    }

    /// A tensor whose contents are unspecified until an op has written all of it.
    pub(crate) fn allocate(
        layout: Layout,
        dtype: DType,
        source: &Source<'_>,
        segment_bytes: u64,
        stream: Stream,
    ) -> Result<Self> {
        let native = source.allocator.is_none();
        let stream = if native { Stream::default() } else { stream };
        let storage = Storage::allocate(source, span_bytes(&layout, dtype)?, segment_bytes, stream)?;
        Ok(Self::new(storage, layout, dtype, source.device, true, native))
    }

    pub(crate) fn unbacked(layout: Layout, dtype: DType, device: Device) -> Result<Self> {
        Ok(Self::new(Storage::unbacked(span_bytes(&layout, dtype)?), layout, dtype, device, true, false))
    }

    /// A contiguous tensor with no memory behind it, to [`explain`](crate::Call::explain) a call with.
    pub fn placeholder(shape: &[u64], dtype: DType, device: Device) -> Result<Self> {
        Self::unbacked(Layout::contiguous(shape)?, dtype, device)
    }

    /// A copy of `values`, in row-major order, on the host.
    pub fn from_slice<T: Element>(values: &[T], shape: &[u64]) -> Result<Self> {
        Self::from_bytes(as_bytes(values), shape, T::DTYPE)
    }

    /// A copy of the elements in `bytes`, in row-major order, on the host.
    pub fn from_bytes(bytes: &[u8], shape: &[u64], dtype: DType) -> Result<Self> {
        let layout = Layout::contiguous(shape)?;
        let (given, needed) = (bytes.len() as u64, layout.dense_bytes(dtype.size())?);
        ensure!(given == needed, Shape, "{dtype}{shape:?} takes {needed} bytes, not {given}");
        let source = Source { device: Device::cpu()?, allocator: None, flat: true };
        let tensor = Self::allocate(layout, dtype, &source, u64::MAX, Stream::default())?;
        transfer::write_bytes(&tensor, bytes)?;
        Ok(tensor)
    }

    /// A view of someone else's memory, without a copy. Its span is derived from the view.
    ///
    /// # Safety
    /// Every element of `view` must be valid memory of its device, writable if it says so, for as
    /// long as `owner` lives. Nothing else may write to it while an op reads it, or touch it while
    /// an op writes it.
    pub unsafe fn from_raw(view: RawView<'_>, owner: impl Any + Send + Sync) -> Result<Self> {
        let RawView { address, dtype, shape, strides, device, writable } = view;
        ensure!(
            device.has_addresses(),
            Device,
            "{device} has no addresses; give a host view, and run on {device}"
        );
        let layout = Layout::from_lowest(shape, strides)?;
        let bytes = span_bytes(&layout, dtype)?;
        let lowest = address.checked_sub(layout.offset() * dtype.size());
        let lowest =
            lowest.filter(|&lowest| layout.is_empty() || (lowest > 0 && lowest.checked_add(bytes).is_some()));
        let lowest = lowest
            .ok_or_else(|| error!(Shape, "{dtype}{shape:?} at {address:#x} leaves the address space"))?;
        let aligned = device.kind() == DeviceKind::Cpu || address.is_multiple_of(dtype.size());
        ensure!(
            aligned,
            Device,
            "{dtype} at {address:#x} is not aligned to its own size, as {device} needs; copy it"
        );
        Ok(Self::new(
            Storage::from_block(adopt(lowest, bytes, owner)),
            layout,
            dtype,
            device,
            writable,
            false,
        ))
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[u64] {
        self.layout.shape()
    }

    /// In elements. An axis of length 1 has stride 0, as has every axis of an empty tensor.
    pub fn strides(&self) -> &[i64] {
        self.layout.strides()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    pub fn count(&self) -> u64 {
        self.layout.count()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the elements lie.
    pub fn device(&self) -> Device {
        self.shared.device
    }

    /// Whether the memory may be written.
    pub fn is_writable(&self) -> bool {
        self.shared.writable
    }

    /// Whether the elements lie in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_contiguous()
    }

    /// The address of the element at coordinates zero; zero for an empty tensor. There is none
    /// for a placeholder, or for a tensor that lies on wgpu or in several buffers.
    pub fn address(&self) -> Option<u64> {
        match self.shared.storage.segments() {
            _ if self.layout.is_empty() => Some(0),
            [only] if self.device().has_addresses() => {
                Some(only.address() + self.layout.offset() * self.dtype.size())
            }
            _ => None,
        }
    }

    /// The view that a NumPy-style subscript selects.
    pub fn slice(&self, subscript: &[Index]) -> Result<Self> {
        self.viewed("slice", self.layout.slice(subscript))
    }

    /// The view of `length` positions of one axis, from `start`.
    pub fn narrow(&self, axis: usize, start: u64, length: u64) -> Result<Self> {
        self.viewed("narrow", self.layout.narrow(axis, start, length))
    }

    /// The view whose axis `i` is this one's `axes[i]`.
    pub fn transpose(&self, axes: &[usize]) -> Result<Self> {
        self.viewed("transpose", self.layout.transpose(axes))
    }

    /// The view that repeats this one to fill `shape`.
    pub fn broadcast_to(&self, shape: &[u64]) -> Result<Self> {
        self.viewed("broadcast_to", self.layout.broadcast_to(shape))
    }

    /// The same elements in another shape: a view where strides allow one, else a copy.
    pub fn reshape(&self, shape: &[u64]) -> Result<Self> {
        match self.layout.reshape(shape).transpose() {
            Some(layout) => self.viewed("reshape", layout),
            None => crate::copy(self).flat().run()?.reshape(shape),
        }
    }

    /// Any view inside this one's span. `offset` counts elements from the one at coordinates zero.
    pub fn as_strided(&self, shape: &[u64], strides: &[i64], offset: i64) -> Result<Self> {
        ensure!(
            *self.shared.access.read().unwrap_or_else(PoisonError::into_inner) != Tenure::ElementsOnly,
            Shape,
            "as_strided({self}): the gaps of a borrowed view were not lent; borrow its parent"
        );
        let own = self.layout.span();
        let outside =
            || error!(Shape, "shape {shape:?}, strides {strides:?} and offset {offset} leave the tensor");
        let layout = self.layout.offset().checked_add_signed(offset).ok_or_else(outside).and_then(|offset| {
            let layout = Layout::new(shape, strides, offset)?;
            let inside =
                layout.is_empty() || (own.start <= layout.span().start && layout.span().end <= own.end);
            if inside { Ok(layout) } else { Err(outside()) }
        });
        self.viewed("as_strided", layout)
    }

    /// The same bytes as another dtype of the same size.
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        ensure!(
            dtype.size() == self.dtype.size(),
            DType,
            "reinterpret({self}): {dtype} has another size; cast instead"
        );
        Ok(Self { dtype, ..self.clone() })
    }

    /// This tensor if it lies on `device`, else a copy there. A broadcast or thin view travels as
    /// its own elements, and keeps the order of its axes in memory.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        crate::ops::copy::asarray(self, device).run()
    }

    /// The elements in row-major order, once the device has finished with them.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(
            T::DTYPE == self.dtype,
            DType,
            "to_vec({self}): the elements are not {}; cast them first",
            T::DTYPE
        );
        self.download(self.count())
    }

    /// The bytes of the elements in row-major order, once the device has finished with them.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.download(self.layout.dense_bytes(self.dtype.size())?)
    }

    fn download<T: Element>(&self, length: u64) -> Result<Vec<T>> {
        truespan_cpu::ensure_available(self.layout.dense_bytes(self.dtype.size())?)?;
        let mut values = vec![T::default(); length as usize];
        let bytes = as_bytes_mut(&mut values);
        let layout = Layout::contiguous(self.shape())?;
        let block = adopt(bytes.as_mut_ptr() as u64, bytes.len() as u64, ());
        let target = Self::new(Storage::from_block(block), layout, self.dtype, Device::cpu()?, true, false);
        crate::ops::copy::asarray(self, target.device()).out(&target).run()?;
        Ok(values)
    }

    pub(crate) fn view(&self) -> View<'_> {
        View { layout: &self.layout, dtype: self.dtype }
    }

    /// The two as views of one address space, if they could share memory.
    pub(crate) fn beside<'t>(&'t self, other: &'t Self) -> Option<[Located<'t>; 2]> {
        let bases = match (self.shared.storage.segments(), other.shared.storage.segments()) {
            _ if Arc::ptr_eq(&self.shared, &other.shared) => [0, 0],
            ([own], [others]) if self.device() == other.device() => [own.address(), others.address()],
            _ => return None,
        };
        let located =
            |tensor: &'t Self, base| Located { layout: &tensor.layout, base, size: tensor.dtype.size() };
        Some([located(self, bases[0]), located(other, bases[1])])
    }

    /// Whether each element of `other`, broadcast to this one's shape, is this one's own.
    pub(crate) fn is_exactly(&self, other: &Self) -> bool {
        self.beside(other).is_some_and(|views| {
            let [own, others] = views.map(|view| (view.base + view.layout.offset() * view.size, view.size));
            let spread = other.layout.broadcast_to(self.shape());
            own == others && spread.is_ok_and(|spread| spread.strides() == self.strides())
        })
    }

    /// `layout` must lie inside this tensor's storage.
    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        Self { shared: Arc::clone(&self.shared), layout, dtype: self.dtype }
    }

    fn viewed(&self, name: &str, layout: Result<Layout>) -> Result<Self> {
        layout
            .map(|layout| self.with_layout(layout))
            .map_err(|cause| cause.within(format_args!("{name}({self})")))
    }
}

fn span_bytes(layout: &Layout, dtype: DType) -> Result<u64> {
    let bytes = layout.span().end.checked_mul(dtype.size()).filter(|&bytes| i64::try_from(bytes).is_ok());
    bytes.ok_or_else(|| {
        error!(Shape, "the bytes of {dtype}{:?} overflow 63 bits; use a smaller shape", layout.shape())
    })
}

impl fmt::Display for Tensor {
    /// The dtype and shape, as in `f32[2, 3]`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({self}, strides {:?}, on {})", self.strides(), self.device())
    }
}
