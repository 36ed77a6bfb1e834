//! Single values, and their conversion to a dtype.

use half::{bf16, f16};

use crate::{DType, Result, ensure, error};

/// A value that takes the dtype of the tensor it is used with.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    Int(i128),
    Float(f64),
    /// One element's bytes as a little-endian integer, for dtypes that truespan only moves.
    Bits(u64),
}

macro_rules! scalar_from {
    ($variant:ident: $($source:ty),+) => {$(
        impl From<$source> for Scalar {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}
scalar_from!(Int: bool, u8, i8, u16, i16, u32, i32, u64, i64);
scalar_from!(Float: f16, bf16, f32, f64);

/// Narrows to f32 and marks an inexact result in the last bit, so that a second rounding to
/// f16 or bf16 gives what one rounding would.
#[expect(clippy::cast_possible_truncation, reason = "rounding a float is the purpose")]
#[inline]
pub fn narrow_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if value.is_nan() || f64::from(nearest) == value {
        return nearest;
    }
    let overshot = f64::from(nearest).abs() > value.abs();
    f32::from_bits(nearest.to_bits().saturating_sub(overshot.into()) | 1)
}

impl Scalar {
    /// The value as one element of `dtype`, in the low bytes. Floats round to nearest; integer
    /// dtypes drop a fraction and refuse a value out of their range.
    #[doc(hidden)]
    #[expect(clippy::cast_possible_truncation, reason = "rounding a float is the purpose")]
    pub fn to_bits(self, dtype: DType) -> Result<u64> {
        let mask = u64::MAX >> 64u64.saturating_sub(dtype.size().saturating_mul(8));
        let real = match self {
            Self::Bits(bits) => {
                ensure!(bits <= mask, DType, "the bits {bits:#x} do not fit one {dtype}");
                return Ok(bits);
            }
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        };
        match dtype {
            DType::Bool => Ok((real != 0.0).into()),
            DType::F16 => Ok(f16::from_f32(narrow_to_odd(real)).to_bits().into()),
            DType::BF16 => Ok(bf16::from_f32(narrow_to_odd(real)).to_bits().into()),
            DType::F32 => Ok((real as f32).to_bits().into()),
            DType::F64 => Ok(real.to_bits()),
            DType::Opaque(_) => {
                ensure!(real == 0.0, DType, "{real} has no known form in {dtype}; give the value as bits");
                Ok(0)
            }
            _ => {
                let whole = if let Self::Int(value) = self { value } else { real as i128 };
                let fits = dtype.integer_range().is_some_and(|(low, high)| (low..=high).contains(&whole));
                ensure!(fits && !real.is_nan(), DType, "{real} does not fit {dtype}; use a wider dtype");
                u64::try_from(whole & i128::from(mask)).map_err(|cause| error!(Internal, "{cause}"))
            }
        }
    }

    /// The value after rounding to the float type `dtype`.
    #[doc(hidden)]
    pub fn rounded(self, dtype: DType) -> Result<f64> {
        let [a, b, c, d, ..] = self.to_bits(dtype)?.to_le_bytes();
        Ok(match dtype {
            DType::F16 => f16::from_le_bytes([a, b]).into(),
            DType::BF16 => bf16::from_le_bytes([a, b]).into(),
            DType::F32 => f32::from_le_bytes([a, b, c, d]).into(),
            _ => f64::from_bits(self.to_bits(dtype)?),
        })
    }

    /// The value as an integer, with `round` applied to a float first.
    #[expect(clippy::cast_possible_truncation, reason = "the cast saturates, as a bound should")]
    pub(crate) fn whole(self, round: fn(f64) -> f64) -> i128 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => round(value) as i128,
            Self::Bits(bits) => bits.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn halves_are_rounded_once() {
        let just_past_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
        assert_eq!(Scalar::Float(just_past_a_tie).to_bits(DType::F16).unwrap(), 0x3c01);
        assert_eq!(Scalar::Float(1e300).to_bits(DType::BF16).unwrap(), 0x7f80);
    }

    #[test]
    fn integers_keep_their_range() {
        assert_eq!(Scalar::Int(-1).to_bits(DType::I8).unwrap(), 0xff);
        assert_eq!(Scalar::from(i64::MAX).to_bits(DType::I64).unwrap(), u64::MAX >> 1);
        for value in [Scalar::Int(256), Scalar::Int(-1), Scalar::Float(f64::NAN)] {
            assert_eq!(value.to_bits(DType::U8).unwrap_err().kind(), ErrorKind::DType);
        }
    }
}
