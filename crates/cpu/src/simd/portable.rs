//! Plain arrays, for the compiler to vectorise as it can. Products are rounded before they are added.

use std::array::from_fn;
use std::ops::{Div, Sub};

use half::{bf16, f16};

use super::address::{read_part, write_part};
use super::{Address, Float, Lane, Real, Single, Square, Vector};

#[derive(Clone, Copy)]
pub struct Lanes<T, const N: usize>(pub [T; N]);

impl<T: Copy, const N: usize> Lanes<T, N> {
    #[inline(always)]
    fn zip(self, other: Self, combine: impl Fn(T, T) -> T) -> Self {
        Self(from_fn(|lane| combine(self.0[lane], other.0[lane])))
    }
}

impl<T: Lane, const N: usize> Vector for Lanes<T, N> {
    type Lane = T;
    const LANES: usize = N;
    const REGISTERS: usize = 16;

    intrinsics! {
        fn splat(value: T) -> Self { Self([value; N]) }
        fn load(from: Address, count: usize) -> Self { read_part(from, count, Self::WORD) }
        fn store(self, to: Address, count: usize) { write_part(self, to, count, Self::WORD) }
        fn add(self, other: Self) -> Self { self.zip(other, T::plus) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { self.zip(factor, T::times).add(addend) }

        fn evens(self, next: Self) -> Self { Self(from_fn(|lane| [self.0, next.0].as_flattened()[2 * lane])) }

        fn transpose(square: &mut Square<Self>) {
            let columns: [Self; N] = from_fn(|column| Self(from_fn(|row| square[row].0[column])));
            square[..N].copy_from_slice(&columns);
        }
    }
}

impl<T: Float + Sub<Output = T> + Div<Output = T>, const N: usize> Real for Lanes<T, N> {
    intrinsics! {
        fn sub(self, other: Self) -> Self { self.zip(other, T::sub) }
        fn mul(self, other: Self) -> Self { self.zip(other, T::times) }
        fn div(self, other: Self) -> Self { self.zip(other, T::div) }
        fn max(self, other: Self) -> Self { self.zip(other, |a, b| if a > b { a } else { b }) }
        fn shift_to_exponent(self) -> Self { Self(self.0.map(T::shift_to_exponent)) }
        fn sum(self) -> T { self.0.into_iter().fold(T::default(), T::plus) }
    }
}

impl Single for Lanes<f32, 4> {
    intrinsics! {
        fn load_f16(from: Address, count: usize) -> Self {
            Self(read_part::<[f16; 4]>(from, count, 2).map(f16::to_f32))
        }

        fn load_bf16(from: Address, count: usize) -> Self {
            Self(read_part::<[u16; 4]>(from, count, 2).map(|bits| f32::from_bits(u32::from(bits) << 16)))
        }

        fn store_f16(self, to: Address, count: usize) { write_part(self.0.map(f16::from_f32), to, count, 2) }
        fn store_bf16(self, to: Address, count: usize) { write_part(self.0.map(bf16::from_f32), to, count, 2) }
    }
}
