//! DLPack capsules, in both directions.

use std::ffi::c_void;

use dlpark::ffi::{
    DLDataType, DLDataTypeCode as Code, DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned,
};
use dlpark::metadata::Dynamic;
use dlpark::python::{ExportAbi, ImportedDlpack, from_dlpack};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use truespan::{DType, Device, DeviceKind, Tensor};
use truespan_core::{PerAxis, error};

use crate::array::{Description, exported_address, exported_strides};
use crate::failure::{Result, refusal};
use crate::{Object, dtype};

const fn scalar(code: Code, bits: u8) -> DLDataType {
    DLDataType { code, bits, lanes: 1 }
}

const DTYPES: [(&str, DLDataType); 24] = [
    ("float32", scalar(Code::FLOAT, 32)),
    ("bfloat16", scalar(Code::BFLOAT, 16)),
    ("float16", scalar(Code::FLOAT, 16)),
    ("float64", scalar(Code::FLOAT, 64)),
    ("bool", scalar(Code::BOOL, 8)),
    ("uint8", scalar(Code::UINT, 8)),
    ("uint16", scalar(Code::UINT, 16)),
    ("uint32", scalar(Code::UINT, 32)),
    ("uint64", scalar(Code::UINT, 64)),
    ("int8", scalar(Code::INT, 8)),
    ("int16", scalar(Code::INT, 16)),
    ("int32", scalar(Code::INT, 32)),
    ("int64", scalar(Code::INT, 64)),
    ("complex32", scalar(Code::COMPLEX, 32)),
    ("complex64", scalar(Code::COMPLEX, 64)),
    ("float8_e3m4", scalar(Code::FLOAT8_E3M4, 8)),
    ("float8_e4m3", scalar(Code::FLOAT8_E4M3, 8)),
    ("float8_e4m3b11fnuz", scalar(Code::FLOAT8_E4M3B11FNUZ, 8)),
    ("float8_e4m3fn", scalar(Code::FLOAT8_E4M3FN, 8)),
    ("float8_e4m3fnuz", scalar(Code::FLOAT8_E4M3FNUZ, 8)),
    ("float8_e5m2", scalar(Code::FLOAT8_E5M2, 8)),
    ("float8_e5m2fnuz", scalar(Code::FLOAT8_E5M2FNUZ, 8)),
    ("float8_e8m0fnu", scalar(Code::FLOAT8_E8M0FNU, 8)),
    ("float4_e2m1fn_x2", DLDataType { code: Code::FLOAT4_E2M1FN, bits: 4, lanes: 2 }),
];

fn dtype_of(given: DLDataType) -> truespan::Result<DType> {
    let bits = u32::from(given.bits) * u32::from(given.lanes);
    let code = given.code.0;
    let unknown =
        || error!(DType, "elements of {bits} bits with DLPack's code {code} are not taken; cast them");
    let (name, _) = DTYPES.iter().find(|row| row.1 == given).ok_or_else(unknown)?;
    dtype::named(name, (bits / 8) as u8)
}

fn device_of(given: DLDevice) -> truespan::Result<Device> {
    match (given.device_type, usize::try_from(given.device_id)) {
        (DLDeviceType::CPU | DLDeviceType::CUDAHOST, _) => Device::cpu(),
        (DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED, Ok(ordinal)) => Device::cuda(ordinal),
        // Its `data` is the handle of a buffer, not an address.
        (DLDeviceType::METAL, _) => {
            Err(error!(Device, "the array gave a Metal buffer and no host pointer; move it to the CPU"))
        }
        (DLDeviceType(kind), _) => Err(error!(
            Device,
            "there is no back end for DLPack's device type {kind}; move the array to the CPU"
        )),
    }
}

pub fn device(device: Device) -> DLDevice {
    let device_type = match device.kind() {
        DeviceKind::Cpu => DLDeviceType::CPU,
        DeviceKind::Cuda => DLDeviceType::CUDA,
        _ => DLDeviceType::WEBGPU,
    };
    DLDevice { device_type, device_id: device.ordinal() as i32 }
}

/// Consumes a capsule. The second part owns the memory.
pub fn import(capsule: &Object<'_>) -> Result<(Description, ImportedDlpack)> {
    let owner = from_dlpack(capsule.as_borrowed(), None, None);
    let owner = owner.map_err(|cause| refusal(capsule.py(), "the DLPack capsule cannot be read", cause))?;
    let malformed = |cause| error!(Shape, "the DLPack tensor is malformed: {cause}");
    let tensor = owner.validate().map_err(malformed)?;
    let described = Description {
        address: (tensor.data_ptr() as u64).wrapping_add(tensor.byte_offset()),
        dtype: dtype_of(tensor.dtype())?,
        shape: tensor.shape().iter().map(|extent| extent.cast_unsigned()).collect(),
        strides: PerAxis::from_slice(&tensor.strides_or_compact().map_err(malformed)?),
        device: device_of(tensor.device())?,
        writable: !owner.flags().contains(DlpackFlags::READ_ONLY),
    };
    Ok((described, owner))
}

/// A capsule over the tensor's memory. `copied` says that nothing else holds that memory.
pub fn export<'py>(py: Python<'py>, tensor: Tensor, abi: ExportAbi, copied: bool) -> Result<Object<'py>> {
    let mut flags = DlpackFlags::empty();
    flags.set(DlpackFlags::READ_ONLY, !tensor.is_writable());
    flags.set(DlpackFlags::IS_COPIED, copied);
    Ok(match abi {
        ExportAbi::Versioned => managed::<DLManagedTensorVersioned>(tensor, flags)?.into_pyobject(py)?,
        ExportAbi::Legacy if tensor.is_writable() => {
            managed::<DLManagedTensor>(tensor, flags)?.into_pyobject(py)?
        }
        ExportAbi::Legacy => {
            return Err(PyBufferError::new_err("a read-only tensor needs DLPack 1.0; copy it first").into());
        }
    })
}

fn managed<M: ManagedTensorBase>(tensor: Tensor, flags: DlpackFlags) -> Result<Managed<M>> {
    let name = dtype::name(tensor.dtype());
    let row = DTYPES.iter().find(|row| row.0 == name);
    let &(_, dtype) = row.ok_or_else(|| PyBufferError::new_err(format!("DLPack has no dtype {name}")))?;
    let (address, device) = (exported_address(&tensor)?, device(tensor.device()));
    let prepared = Dynamic::new(tensor.shape(), &exported_strides(&tensor)[..]).prepare_as::<M>();
    let prepared = prepared.map_err(|cause| PyBufferError::new_err(cause.to_string()))?;
    let mut export = prepared.initialize(Box::new(tensor));
    export.set_data(address as *mut c_void).set_device(device).set_dtype(dtype);
    // SAFETY: the fields and flags describe the tensor, which the export now owns.
    unsafe {
        export.set_flags_unchecked(flags);
        Ok(export.finish())
    }
}
