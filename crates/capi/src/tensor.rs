//! DLPack's tensors as truespan's.

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code, DLDevice, DLDeviceType, DLTensor};
use truespan::{DType, Device, RawView, Result, Tensor};
use truespan_core::{Layout, PerAxis, ensure, error};

use crate::pointers::list;

/// The most axes that a tensor may have.
pub const TRUESPAN_MAX_RANK: usize = 64;

const DTYPES: [(DType, Code); 13] = [
    (DType::Bool, Code::BOOL),
    (DType::U8, Code::UINT),
    (DType::U16, Code::UINT),
    (DType::U32, Code::UINT),
    (DType::U64, Code::UINT),
    (DType::I8, Code::INT),
    (DType::I16, Code::INT),
    (DType::I32, Code::INT),
    (DType::I64, Code::INT),
    (DType::F16, Code::FLOAT),
    (DType::F32, Code::FLOAT),
    (DType::F64, Code::FLOAT),
    (DType::BF16, Code::BFLOAT),
];

fn dtype_of(DLDataType { code, bits, lanes }: DLDataType) -> Result<DType> {
    let width = u32::from(bits) * u32::from(lanes);
    ensure!(matches!(width, 8 | 16 | 32 | 64), DType, "its elements have {width} bits; use 8, 16, 32 or 64");
    let known = DTYPES.iter().find(|row| (row.1, row.0.size() * 8, 1) == (code, bits.into(), lanes));
    let tag = u32::from(code.0) << 16 | u32::from(lanes);
    known.map_or_else(|| DType::opaque(tag, (width / 8) as u8), |row| Ok(row.0))
}

pub(crate) fn dlpack_dtype(dtype: DType) -> DLDataType {
    let (code, lanes) = match dtype {
        DType::Opaque(opaque) => (Code((opaque.tag() >> 16) as u8), opaque.tag() as u16),
        _ => (DTYPES.iter().find(|row| row.0 == dtype).map_or(Code::UINT, |row| row.1), 1),
    };
    DLDataType { code, bits: (dtype.size() * 8 / u64::from(lanes)) as u8, lanes }
}

fn device_of(given: DLDevice) -> Result<Device> {
    match (given.device_type, usize::try_from(given.device_id)) {
        (DLDeviceType::CPU | DLDeviceType::CUDAHOST, _) => Device::cpu(),
        (DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED, Ok(ordinal)) => Device::cuda(ordinal),
        (DLDeviceType(kind), _) => Err(error!(
            Device,
            "it lies on DLPack's device {kind}:{}; give host or CUDA memory, such as a Metal buffer's contents",
            given.device_id
        )),
    }
}

/// A view of the caller's memory. If the call only plans, there need be none.
pub(crate) unsafe fn import(given: &DLTensor, writable: bool, only_plans: bool) -> Result<Tensor> {
    let rank = usize::try_from(given.ndim).ok().filter(|&rank| rank <= TRUESPAN_MAX_RANK);
    let rank = rank.ok_or_else(|| error!(Shape, "ndim is {}; give 0 to {TRUESPAN_MAX_RANK}", given.ndim))?;
    // SAFETY: DLPack's shape has `ndim` entries.
    let signed = unsafe { list(given.shape, rank, "shape") }?;
    ensure!(signed.iter().all(|&extent| extent >= 0), Shape, "shape {signed:?} has a negative length");
    let shape: PerAxis<u64> = signed.iter().map(|extent| extent.cast_unsigned()).collect();
    let dense = Layout::contiguous(&shape)?;
    let strides = match given.strides.is_null() {
        true => dense.strides(),
        // SAFETY: so have its strides.
        false => unsafe { list(given.strides, rank, "strides") }?,
    };
    let (dtype, device) = (dtype_of(given.dtype)?, device_of(given.device)?);
    if given.data.is_null() && !dense.is_empty() {
        ensure!(only_plans, Shape, "data is null; point it at the elements");
        let layout = Layout::from_lowest(&shape, strides)?;
        let parent = Tensor::placeholder(&[layout.span().end], dtype, device)?;
        return parent.as_strided(&shape, strides, layout.offset().cast_signed());
    }
    let address = (given.data as u64).checked_add(given.byte_offset);
    let address = address.ok_or_else(|| error!(Shape, "byte_offset leaves the address space"))?;
    // SAFETY: the caller keeps the elements valid, and to this call, until its work has ended.
    unsafe { Tensor::from_raw(RawView { address, dtype, shape: &shape, strides, device, writable }, ()) }
}
