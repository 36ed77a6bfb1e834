//! AVX-512: 32 registers of 64 bytes, with masked loads and stores.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Address, Real, Single, Square, Vector};

/// With `PAIRED`, its words are pairs of bf16, which the BF16 instructions multiply. Those treat
/// subnormal numbers as zero.
#[derive(Clone, Copy)]
pub struct F32x16<const PAIRED: bool>(__m512);

#[derive(Clone, Copy)]
pub struct F64x8(__m512d);

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
fn with_avx512<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
fn with_bf16<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[inline(always)]
fn first(count: usize) -> u32 {
    ((1u64 << count) - 1) as u32
}

/// Interleaves the two halves of 32 elements.
const INTERLEAVE: [u16; 32] = {
    let (mut order, mut at) = ([0; 32], 0);
    while at < 32 {
        order[at] = (at / 2 + at % 2 * 16) as u16;
        at += 1;
    }
    order
};

intrinsics! {
    // Transposes the 128-bit quarters of four registers.
    fn transpose_quarters([a, b, c, d]: [__m512; 4]) -> [__m512; 4] {
        let (ab_even, ab_odd) = (_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b));
        let (cd_even, cd_odd) = (_mm512_shuffle_f32x4::<0x88>(c, d), _mm512_shuffle_f32x4::<0xdd>(c, d));
        [
            _mm512_shuffle_f32x4::<0x88>(ab_even, cd_even),
            _mm512_shuffle_f32x4::<0x88>(ab_odd, cd_odd),
            _mm512_shuffle_f32x4::<0xdd>(ab_even, cd_even),
            _mm512_shuffle_f32x4::<0xdd>(ab_odd, cd_odd),
        ]
    }

    // Transposes the lanes of four registers within each quarter.
    fn transpose_in_quarters([a, b, c, d]: [__m512; 4]) -> [__m512; 4] {
        let (ab_low, ab_high) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
        let (cd_low, cd_high) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
        [
            _mm512_shuffle_ps::<0x44>(ab_low, cd_low),
            _mm512_shuffle_ps::<0xee>(ab_low, cd_low),
            _mm512_shuffle_ps::<0x44>(ab_high, cd_high),
            _mm512_shuffle_ps::<0xee>(ab_high, cd_high),
        ]
    }
}

impl<const PAIRED: bool> Vector for F32x16<PAIRED> {
    type Lane = f32;
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const PAIRED: bool = PAIRED;

    #[inline(always)]
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        // SAFETY: the caller vouches for the instruction set.
        unsafe { if PAIRED { with_bf16(body) } else { with_avx512(body) } }
    }

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        fn load(from: Address, count: usize) -> Self { Self(_mm512_maskz_loadu_ps(first(count) as u16, from.pointer())) }
        fn store(self, to: Address, count: usize) { _mm512_mask_storeu_ps(to.pointer(), first(count) as u16, self.0) }
        fn add(self, other: Self) -> Self { Self(_mm512_add_ps(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }

        fn evens(self, next: Self) -> Self {
            let order = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            Self(_mm512_permutex2var_ps(self.0, order, next.0))
        }

        fn transpose(square: &mut Square<Self>) {
            let mut fours = [[_mm512_setzero_ps(); 4]; 4];
            for (four, rows) in fours.iter_mut().zip(square.as_chunks::<4>().0) {
                *four = transpose_in_quarters([rows[0].0, rows[1].0, rows[2].0, rows[3].0]);
            }
            for lane in 0..4 {
                let columns = transpose_quarters([fours[0][lane], fours[1][lane], fours[2][lane], fours[3][lane]]);
                for quarter in 0..4 {
                    square[4 * quarter + lane] = Self(columns[quarter]);
                }
            }
        }

        fn dot(self, other: Self, sum: Self) -> Self {
            if PAIRED {
                let (a, b) = (transmute::<__m512, __m512bh>(self.0), transmute::<__m512, __m512bh>(other.0));
                Self(_mm512_dpbf16_ps(sum.0, a, b))
            } else {
                self.mul_add(other, sum)
            }
        }

        fn load_pairs(from: Address, count: usize) -> Self {
            Self(_mm512_castsi512_ps(_mm512_maskz_loadu_epi16(first(count), from.pointer())))
        }

        fn pair(self, second: Self) -> Self {
            let halves = transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(second.0, self.0));
            Self(_mm512_castsi512_ps(_mm512_permutexvar_epi16(transmute::<[u16; 32], __m512i>(INTERLEAVE), halves)))
        }
    }
}

impl<const PAIRED: bool> Real for F32x16<PAIRED> {
    intrinsics! {
        fn sub(self, other: Self) -> Self { Self(_mm512_sub_ps(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(_mm512_mul_ps(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(_mm512_div_ps(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(_mm512_max_ps(self.0, other.0)) }
        fn sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }

        fn shift_to_exponent(self) -> Self {
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))))
        }
    }
}

impl<const PAIRED: bool> Single for F32x16<PAIRED> {
    intrinsics! {
        fn load_f16(from: Address, count: usize) -> Self {
            Self(_mm512_cvtph_ps(_mm256_maskz_loadu_epi16(first(count) as u16, from.pointer())))
        }

        fn load_bf16(from: Address, count: usize) -> Self {
            let bits = _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first(count) as u16, from.pointer()));
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits)))
        }

        fn store_f16(self, to: Address, count: usize) {
            let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0);
            _mm256_mask_storeu_epi16(to.pointer(), first(count) as u16, halves);
        }

        fn store_bf16(self, to: Address, count: usize) {
            let bits = _mm512_castps_si512(self.0);
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let rounded = _mm512_add_epi32(bits, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)));
            let nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0);
            let kept = _mm512_mask_or_epi32(rounded, nan, bits, _mm512_set1_epi32(0x40_0000));
            let halves = _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(kept));
            _mm256_mask_storeu_epi16(to.pointer(), first(count) as u16, halves);
        }
    }
}

impl Vector for F64x8 {
    type Lane = f64;
    const LANES: usize = 8;
    const REGISTERS: usize = 32;

    #[inline(always)]
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        // SAFETY: the caller vouches for the instruction set.
        unsafe { with_avx512(body) }
    }

    intrinsics! {
        fn splat(value: f64) -> Self { Self(_mm512_set1_pd(value)) }
        fn load(from: Address, count: usize) -> Self { Self(_mm512_maskz_loadu_pd(first(count) as u8, from.pointer())) }
        fn store(self, to: Address, count: usize) { _mm512_mask_storeu_pd(to.pointer(), first(count) as u8, self.0) }
        fn add(self, other: Self) -> Self { Self(_mm512_add_pd(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_pd(self.0, factor.0, addend.0)) }

        fn evens(self, next: Self) -> Self {
            Self(_mm512_permutex2var_pd(self.0, _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), next.0))
        }

        fn transpose(square: &mut Square<Self>) {
            let mut twos = [[_mm512_setzero_ps(); 4]; 2];
            for quarter in 0..4 {
                let (upper, lower) = (square[2 * quarter].0, square[2 * quarter + 1].0);
                twos[0][quarter] = _mm512_castpd_ps(_mm512_unpacklo_pd(upper, lower));
                twos[1][quarter] = _mm512_castpd_ps(_mm512_unpackhi_pd(upper, lower));
            }
            for lane in 0..2 {
                let columns = transpose_quarters(twos[lane]);
                for quarter in 0..4 {
                    square[2 * quarter + lane] = Self(_mm512_castps_pd(columns[quarter]));
                }
            }
        }
    }
}

impl Real for F64x8 {
    intrinsics! {
        fn sub(self, other: Self) -> Self { Self(_mm512_sub_pd(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(_mm512_mul_pd(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(_mm512_div_pd(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(_mm512_max_pd(self.0, other.0)) }
        fn sum(self) -> f64 { _mm512_reduce_add_pd(self.0) }

        fn shift_to_exponent(self) -> Self {
            Self(_mm512_castsi512_pd(_mm512_slli_epi64::<52>(_mm512_castpd_si512(self.0))))
        }
    }
}
