//! Vector registers behind one trait, so that each kernel is written once.
//!
//! A kernel is generic over a [`Vector`] and an [`Element`], runs its body inside
//! [`Vector::enter`], and is picked at run time through [`instantiate`]. Whatever it calls in
//! there must be `#[inline(always)]`, or it is compiled without the vector's instructions.

/// Defines always-inlined unsafe methods whose bodies are intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($arguments:tt)*) $(-> $output:ty)? $body:block)+) => {$(
        #[inline(always)]
        unsafe fn $name($($arguments)*) $(-> $output)? {
            // SAFETY: the caller vouches for the instruction set and for each address.
            #[allow(unused_unsafe)]
            unsafe { $body }
        }
    )+};
}

mod address;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod element;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(test)]
mod tests;

pub use address::{Address, CACHE_LINE, Spill};
pub use element::Element;
use element::{Bf16, Bool, F16, Native, Wrapping};
use portable::Lanes;
use truespan_core::DType;

use crate::Isa;

/// The most lanes of any vector.
pub const MOST_LANES: usize = 16;

/// A square of lanes. A vector with fewer than the most lanes uses its first rows.
pub type Square<V> = [V; MOST_LANES];

/// A number that sums are kept in. Integers wrap.
pub trait Lane: Copy + Default + 'static {
    /// What long sums are kept in. It has 8 bytes.
    type Wide: Lane;
    const ONE: Self;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn widen(self) -> Self::Wide;
}

/// A floating-point lane.
pub trait Float: Lane<Wide = f64> + PartialOrd {
    const MAX: Self;
    const MIN_POSITIVE: Self;
    const MANTISSA_BITS: u32;
    const EXPONENT_BIAS: u32;

    fn nearest(value: f64) -> Self;
    /// The number whose bits are these, moved up by the width of the mantissa.
    fn shift_to_exponent(self) -> Self;
}

macro_rules! float {
    ($float:ty) => {
        impl Lane for $float {
            type Wide = f64;
            const ONE: Self = 1.0;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn widen(self) -> f64 {
                self.into()
            }
        }

        impl Float for $float {
            const MAX: Self = Self::MAX;
            const MIN_POSITIVE: Self = Self::MIN_POSITIVE;
            const MANTISSA_BITS: u32 = Self::MANTISSA_DIGITS - 1;
            const EXPONENT_BIAS: u32 = Self::MAX_EXP as u32 - 1;

            #[inline(always)]
            fn nearest(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn shift_to_exponent(self) -> Self {
                Self::from_bits(self.to_bits() << Self::MANTISSA_BITS)
            }
        }
    };
}

float!(f32);
float!(f64);

impl Lane for i64 {
    type Wide = Self;
    const ONE: Self = 1;

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    #[inline(always)]
    fn widen(self) -> Self {
        self
    }
}

/// One register of lanes.
///
/// A lane of a factor is a *word*: one number, or two bf16 where the vector is
/// [`PAIRED`](Self::PAIRED).
///
/// # Safety
/// Every method needs a processor with the vector's instructions. A load or a store touches
/// exactly `count` elements, from 1 to a full register, at any alignment; a load zeroes the rest.
pub trait Vector: Copy + 'static {
    type Lane: Lane;
    const LANES: usize;
    const REGISTERS: usize;
    const PAIRED: bool = false;
    /// Bytes in a word.
    const WORD: usize = size_of::<Self::Lane>();
    /// Elements in a word.
    const PER_WORD: usize = if Self::PAIRED { 2 } else { 1 };

    /// Runs `body`, compiled for this vector's instructions.
    #[inline(always)]
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    unsafe fn splat(value: Self::Lane) -> Self;
    unsafe fn load(from: Address, count: usize) -> Self;
    unsafe fn store(self, to: Address, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    /// `self * factor + addend`
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    unsafe fn transpose(square: &mut Square<Self>);
    /// The even lanes of `self`, and then those of `next`.
    unsafe fn evens(self, next: Self) -> Self;

    intrinsics! {
        fn zero() -> Self { Self::splat(Self::Lane::default()) }
    }

    /// `sum` plus the products of the words of `self` and `other`.
    #[inline(always)]
    unsafe fn dot(self, other: Self, sum: Self) -> Self {
        // SAFETY: the caller's.
        unsafe { self.mul_add(other, sum) }
    }

    /// Words from `count` adjacent elements of a paired vector.
    unsafe fn load_pairs(_from: Address, _count: usize) -> Self {
        unreachable!("only a paired vector holds pairs")
    }

    /// The words of a paired vector, from the nearest bf16 to each lane of `self` and `second`.
    unsafe fn pair(self, _second: Self) -> Self {
        unreachable!("only a paired vector holds pairs")
    }
}

/// A vector of floats.
///
/// # Safety
/// As for [`Vector`].
pub trait Real: Vector<Lane: Float> {
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn div(self, other: Self) -> Self;
    /// The greater of each pair of lanes; NaN where `other` is, and either lane where `self` is.
    unsafe fn max(self, other: Self) -> Self;
    /// [`Float::shift_to_exponent`] of each lane.
    unsafe fn shift_to_exponent(self) -> Self;
    /// The sum of the lanes, in a fixed order.
    unsafe fn sum(self) -> Self::Lane;
}

/// A vector of f32 that converts from and to the 16-bit floats, rounding to nearest even.
///
/// # Safety
/// As for [`Vector`].
pub trait Single: Real<Lane = f32> {
    unsafe fn load_f16(from: Address, count: usize) -> Self;
    unsafe fn load_bf16(from: Address, count: usize) -> Self;
    unsafe fn store_f16(self, to: Address, count: usize);
    unsafe fn store_bf16(self, to: Address, count: usize);
}

/// Something that exists once for each vector and dtype, such as a table of kernels.
pub trait Form: Sized {
    fn of_floats<V: Real, E: Element<V>>() -> Self;

    fn of_integers<V: Vector, E: Element<V>>() -> Option<Self> {
        None
    }
}

/// The form for `dtype` on `isa`, if there is one.
pub fn instantiate<F: Form>(isa: Isa, dtype: DType) -> Option<F> {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512Bf16 => on::<F, avx512::F32x16<false>, avx512::F32x16<true>, avx512::F64x8>(dtype),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => on::<F, avx512::F32x16<false>, avx512::F32x16<false>, avx512::F64x8>(dtype),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => on::<F, avx2::F32x8, avx2::F32x8, avx2::F64x4>(dtype),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => on::<F, neon::F32x4, neon::F32x4, neon::F64x2>(dtype),
        _ => on::<F, Lanes<f32, 4>, Lanes<f32, 4>, Lanes<f64, 2>>(dtype),
    }
}

fn on<F: Form, S: Single, Brain: Single, Double: Real<Lane = f64>>(dtype: DType) -> Option<F> {
    type Integers = Lanes<i64, 2>;
    match dtype {
        DType::F32 => Some(F::of_floats::<S, Native>()),
        DType::F16 => Some(F::of_floats::<S, F16>()),
        DType::BF16 => Some(F::of_floats::<Brain, Bf16>()),
        DType::F64 => Some(F::of_floats::<Double, Native>()),
        DType::Bool => F::of_integers::<Integers, Bool>(),
        DType::U8 | DType::I8 => F::of_integers::<Integers, Wrapping<1>>(),
        DType::I32 => F::of_integers::<Integers, Wrapping<4>>(),
        DType::I64 => F::of_integers::<Integers, Wrapping<8>>(),
        _ => None,
    }
}
