//! Element types.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, ensure, error};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// One byte; any value but zero is true.
    Bool,
    U8,
    I8,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
    /// Moved, never computed on.
    I16,
    /// Moved, never computed on.
    U16,
    /// Moved, never computed on.
    U32,
    /// Moved, never computed on.
    U64,
    /// Any other type of 1, 2, 4 or 8 bytes: moved, never read.
    Opaque(OpaqueType),
}

/// An element type that truespan knows only by its size and a tag of the caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OpaqueType {
    tag: u32,
    size: u8,
}

impl OpaqueType {
    /// The tag that tells this type from others of its size.
    pub fn tag(self) -> u32 {
        self.tag
    }
}

const NAMES: [(DType, &str, &str); 13] = [
    (DType::Bool, "bool", "bool"),
    (DType::U8, "u8", "uint8"),
    (DType::I8, "i8", "int8"),
    (DType::I16, "i16", "int16"),
    (DType::U16, "u16", "uint16"),
    (DType::I32, "i32", "int32"),
    (DType::U32, "u32", "uint32"),
    (DType::I64, "i64", "int64"),
    (DType::U64, "u64", "uint64"),
    (DType::F16, "f16", "float16"),
    (DType::BF16, "bf16", "bfloat16"),
    (DType::F32, "f32", "float32"),
    (DType::F64, "f64", "float64"),
];

impl DType {
    /// The types that ops compute on.
    pub const NUMERIC: &[Self] =
        &[Self::Bool, Self::U8, Self::I8, Self::I32, Self::I64, Self::F16, Self::BF16, Self::F32, Self::F64];

    /// A type of `size` bytes that can be moved but not computed on.
    pub fn opaque(tag: u32, size: u8) -> Result<Self> {
        ensure!(matches!(size, 1 | 2 | 4 | 8), DType, "elements of {size} bytes; use 1, 2, 4 or 8");
        Ok(Self::Opaque(OpaqueType { tag, size }))
    }

    /// Bytes in one element.
    pub const fn size(self) -> u64 {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::Opaque(opaque) => opaque.size as u64,
        }
    }

    /// Whether this is f16, bf16, f32 or f64.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether ops compute on this type, rather than only move it.
    pub fn is_numeric(self) -> bool {
        Self::NUMERIC.contains(&self)
    }

    /// NumPy's name for the type, if it has one here.
    pub fn long_name(self) -> Option<&'static str> {
        NAMES.iter().find(|row| row.0 == self).map(|row| row.2)
    }

    /// The least and greatest value of an integer type.
    #[doc(hidden)]
    pub fn integer_range(self) -> Option<(i128, i128)> {
        Some(match self {
            Self::Bool => (0, 1),
            Self::U8 => (0, u8::MAX.into()),
            Self::U16 => (0, u16::MAX.into()),
            Self::U32 => (0, u32::MAX.into()),
            Self::U64 => (0, u64::MAX.into()),
            Self::I8 => (i8::MIN.into(), i8::MAX.into()),
            Self::I16 => (i16::MIN.into(), i16::MAX.into()),
            Self::I32 => (i32::MIN.into(), i32::MAX.into()),
            Self::I64 => (i64::MIN.into(), i64::MAX.into()),
            _ => return None,
        })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|row| row.0 == *self) {
            Some(row) => f.pad(row.1),
            None => write!(f, "opaque{}", self.size().saturating_mul(8)),
        }
    }
}

impl FromStr for DType {
    type Err = Error;

    /// Takes the short names (`bf16`) and NumPy's (`bfloat16`).
    fn from_str(name: &str) -> Result<Self> {
        NAMES.iter().find(|row| row.1 == name || row.2 == name).map(|row| row.0).ok_or_else(|| {
            error!(DType, "unknown dtype {name:?}; use one of {}", NAMES.map(|row| row.1).join(", "))
        })
    }
}
