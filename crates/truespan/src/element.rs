//! Rust types that are tensor elements.

use half::{bf16, f16};
use truespan_core::DType;

/// A Rust type with a matching [`DType`]. Every bit pattern is a value, so a bool tensor is read
/// and written as `u8` through [`Tensor::reinterpret`](crate::Tensor::reinterpret).
pub trait Element: Copy + Default + Send + Sync + 'static + sealed::Plain {
    /// The matching dtype.
    const DTYPE: DType;
}

mod sealed {
    /// No padding, and no invalid bit patterns.
    pub trait Plain {}
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),+) => {$(
        impl sealed::Plain for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}
elements!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64, i64 => I64);
elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);

pub(crate) fn as_bytes<T: Element>(values: &[T]) -> &[u8] {
    // SAFETY: an `Element` has no padding, so all its bytes are initialised.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

pub(crate) fn as_bytes_mut<T: Element>(values: &mut [T]) -> &mut [u8] {
    // SAFETY: as above, and any bytes written make a valid `Element`.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}
