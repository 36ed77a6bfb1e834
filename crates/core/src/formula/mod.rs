//! The arithmetic of the elementwise ops and the reductions, written once for every back end.
//!
//! A formula is ordinary code that is generic over [`Number`]. The CPU compiles it for its own numbers,
//! and the GPUs run it on symbols, which [`script`] writes down as source code.

#![expect(clippy::arithmetic_side_effects, reason = "a Number rounds or wraps, and never panics")]

mod function;
mod reduction;
pub mod script;
mod series;

use std::ops::{Add, Div, Mul, Neg, Sub};

pub use function::{Function, MOST_ARGUMENTS, Takes};
pub use reduction::{Fold, Reduction, State};

use crate::DType;

/// The type that a kernel computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Domain {
    /// i64, which wraps.
    Whole,
    Single,
    Double,
}

impl Domain {
    /// The one that holds every value of these dtypes, if any is a float, and otherwise the integers.
    pub fn of(dtypes: impl IntoIterator<Item = DType>) -> Self {
        dtypes.into_iter().fold(Self::Whole, |domain, dtype| match dtype {
            DType::F64 => Self::Double,
            _ if dtype.is_float() && domain == Self::Whole => Self::Single,
            _ => domain,
        })
    }

    pub const fn dtype(self) -> DType {
        match self {
            Self::Whole => DType::I64,
            Self::Single => DType::F32,
            Self::Double => DType::F64,
        }
    }
}

/// What formulas compute on. Each operation rounds once, and none is fused with another. A truth is
/// 1 or 0. Division and the functions of analysis mean something only for floats.
pub trait Number:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    /// A finite constant of this number's type.
    fn constant(self, value: f64) -> Self;
    /// The largest finite number of this one's type.
    fn largest(self) -> Self;
    fn abs(self) -> Self;
    /// NaN if either is.
    fn max(self, other: Self) -> Self;
    /// NaN if either is.
    fn min(self, other: Self) -> Self;
    fn is_less(self, other: Self) -> Self;
    fn is_equal(self, other: Self) -> Self;
    /// `yes` unless this is zero.
    fn choose(self, yes: Self, no: Self) -> Self;
    fn exp(self) -> Self;
    fn log(self) -> Self;
    fn sqrt(self) -> Self;

    /// `self * factor + term`, which a back end may round once or twice, but always alike.
    #[inline(always)]
    fn times_plus(self, factor: Self, term: Self) -> Self {
        self * factor + term
    }

    /// This form has the precision of f32.
    #[inline(always)]
    fn tanh(self) -> Self {
        series::tanh(self)
    }

    /// This form has the precision of f32.
    #[inline(always)]
    fn erfc(self) -> Self {
        series::erfc(self)
    }

    #[inline(always)]
    fn not(self) -> Self {
        self.is_equal(self.constant(0.0))
    }

    #[inline(always)]
    fn is_nan(self) -> Self {
        self.is_equal(self).not()
    }
}
