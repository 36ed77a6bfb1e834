//! NEON: 32 registers of 16 bytes, which every AArch64 target has.

use std::arch::aarch64::*;

use super::address::{read_part, write_part};
use super::{Address, Real, Single, Square, Vector};

#[derive(Clone, Copy)]
pub struct F32x4(float32x4_t);

#[derive(Clone, Copy)]
pub struct F64x2(float64x2_t);

impl Vector for F32x4 {
    type Lane = f32;
    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    intrinsics! {
        fn splat(value: f32) -> Self { Self(vdupq_n_f32(value)) }
        fn load(from: Address, count: usize) -> Self { read_part(from, count, 4) }
        fn store(self, to: Address, count: usize) { write_part(self, to, count, 4) }
        fn add(self, other: Self) -> Self { Self(vaddq_f32(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f32(addend.0, self.0, factor.0)) }

        fn evens(self, next: Self) -> Self { Self(vuzp1q_f32(self.0, next.0)) }

        fn transpose(square: &mut Square<Self>) {
            let (ac, bd) = (vzipq_f32(square[0].0, square[2].0), vzipq_f32(square[1].0, square[3].0));
            let (low, high) = (vzipq_f32(ac.0, bd.0), vzipq_f32(ac.1, bd.1));
            square[..4].copy_from_slice(&[Self(low.0), Self(low.1), Self(high.0), Self(high.1)]);
        }
    }
}

impl Real for F32x4 {
    intrinsics! {
        fn sub(self, other: Self) -> Self { Self(vsubq_f32(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(vmulq_f32(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(vdivq_f32(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(vmaxq_f32(self.0, other.0)) }
        fn sum(self) -> f32 { vaddvq_f32(self.0) }

        fn shift_to_exponent(self) -> Self {
            Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0))))
        }
    }
}

impl Single for F32x4 {
    intrinsics! {
        fn load_f16(from: Address, count: usize) -> Self { Self(vcvt_f32_f16(read_part(from, count, 2))) }
        fn store_f16(self, to: Address, count: usize) { write_part(vcvt_f16_f32(self.0), to, count, 2) }

        fn load_bf16(from: Address, count: usize) -> Self {
            Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(read_part(from, count, 2))))
        }

        fn store_bf16(self, to: Address, count: usize) {
            let bits = vreinterpretq_u32_f32(self.0);
            let odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
            let rounded = vaddq_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7fff)));
            let kept = vbslq_u32(vceqq_f32(self.0, self.0), rounded, vorrq_u32(bits, vdupq_n_u32(0x40_0000)));
            write_part(vshrn_n_u32::<16>(kept), to, count, 2);
        }
    }
}

impl Vector for F64x2 {
    type Lane = f64;
    const LANES: usize = 2;
    const REGISTERS: usize = 32;

    intrinsics! {
        fn splat(value: f64) -> Self { Self(vdupq_n_f64(value)) }
        fn load(from: Address, count: usize) -> Self { read_part(from, count, 8) }
        fn store(self, to: Address, count: usize) { write_part(self, to, count, 8) }
        fn add(self, other: Self) -> Self { Self(vaddq_f64(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f64(addend.0, self.0, factor.0)) }

        fn evens(self, next: Self) -> Self { Self(vuzp1q_f64(self.0, next.0)) }

        fn transpose(square: &mut Square<Self>) {
            let (a, b) = (square[0].0, square[1].0);
            (square[0], square[1]) = (Self(vzip1q_f64(a, b)), Self(vzip2q_f64(a, b)));
        }
    }
}

impl Real for F64x2 {
    intrinsics! {
        fn sub(self, other: Self) -> Self { Self(vsubq_f64(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(vmulq_f64(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(vdivq_f64(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(vmaxq_f64(self.0, other.0)) }
        fn sum(self) -> f64 { vaddvq_f64(self.0) }

        fn shift_to_exponent(self) -> Self {
            Self(vreinterpretq_f64_u64(vshlq_n_u64::<52>(vreinterpretq_u64_f64(self.0))))
        }
    }
}
