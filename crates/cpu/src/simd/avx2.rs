//! AVX2 with FMA and F16C: 16 registers of 32 bytes.

use std::arch::x86_64::*;

use super::address::{read_part, write_part};
use super::{Address, Real, Single, Square, Vector};

#[derive(Clone, Copy)]
pub struct F32x8(__m256);

#[derive(Clone, Copy)]
pub struct F64x4(__m256d);

#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
    body()
}

intrinsics! {
    // A mask of the first `count` 32-bit lanes.
    fn first(count: usize) -> __m256i {
        _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
    }
}

impl Vector for F32x8 {
    type Lane = f32;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    #[inline(always)]
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        // SAFETY: the caller vouches for the instruction set.
        unsafe { with_avx2(body) }
    }

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }
        fn add(self, other: Self) -> Self { Self(_mm256_add_ps(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }

        fn load(from: Address, count: usize) -> Self {
            if count == 8 { from.read() } else { Self(_mm256_maskload_ps(from.pointer(), first(count))) }
        }

        fn store(self, to: Address, count: usize) {
            if count == 8 { to.write(self) } else { _mm256_maskstore_ps(to.pointer(), first(count), self.0) }
        }

        fn evens(self, next: Self) -> Self {
            let by_halves = _mm256_castps_pd(_mm256_shuffle_ps::<0x88>(self.0, next.0));
            Self(_mm256_castpd_ps(_mm256_permute4x64_pd::<0xd8>(by_halves)))
        }

        fn transpose(square: &mut Square<Self>) {
            let mut fours = [[_mm256_setzero_ps(); 4]; 2];
            for (four, [a, b, c, d]) in fours.iter_mut().zip(square.as_chunks::<4>().0) {
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a.0, b.0), _mm256_unpackhi_ps(a.0, b.0));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c.0, d.0), _mm256_unpackhi_ps(c.0, d.0));
                *four = [
                    _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
                ];
            }
            for lane in 0..4 {
                square[lane] = Self(_mm256_permute2f128_ps::<0x20>(fours[0][lane], fours[1][lane]));
                square[lane + 4] = Self(_mm256_permute2f128_ps::<0x31>(fours[0][lane], fours[1][lane]));
            }
        }
    }
}

impl Real for F32x8 {
    intrinsics! {
        fn sub(self, other: Self) -> Self { Self(_mm256_sub_ps(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(_mm256_mul_ps(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(_mm256_div_ps(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(_mm256_max_ps(self.0, other.0)) }

        fn shift_to_exponent(self) -> Self {
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))))
        }

        fn sum(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }
}

impl Single for F32x8 {
    intrinsics! {
        fn load_f16(from: Address, count: usize) -> Self { Self(_mm256_cvtph_ps(read_part(from, count, 2))) }

        fn load_bf16(from: Address, count: usize) -> Self {
            let bits = _mm256_cvtepu16_epi32(read_part(from, count, 2));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(bits)))
        }

        fn store_f16(self, to: Address, count: usize) {
            write_part(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0), to, count, 2);
        }

        fn store_bf16(self, to: Address, count: usize) {
            let bits = _mm256_castps_si256(self.0);
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
            let nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0));
            let quiet = _mm256_or_si256(bits, _mm256_set1_epi32(0x40_0000));
            let kept = _mm256_srli_epi32::<16>(_mm256_blendv_epi8(rounded, quiet, nan));
            let halves = _mm_packus_epi32(_mm256_castsi256_si128(kept), _mm256_extracti128_si256::<1>(kept));
            write_part(halves, to, count, 2);
        }
    }
}

impl Vector for F64x4 {
    type Lane = f64;
    const LANES: usize = 4;
    const REGISTERS: usize = 16;

    #[inline(always)]
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        // SAFETY: the caller vouches for the instruction set.
        unsafe { with_avx2(body) }
    }

    intrinsics! {
        fn splat(value: f64) -> Self { Self(_mm256_set1_pd(value)) }
        fn load(from: Address, count: usize) -> Self { Self(_mm256_castps_pd(F32x8::load(from, 2 * count).0)) }
        fn store(self, to: Address, count: usize) { F32x8(_mm256_castpd_ps(self.0)).store(to, 2 * count) }
        fn add(self, other: Self) -> Self { Self(_mm256_add_pd(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_pd(self.0, factor.0, addend.0)) }

        fn evens(self, next: Self) -> Self {
            Self(_mm256_permute4x64_pd::<0xd8>(_mm256_unpacklo_pd(self.0, next.0)))
        }

        fn transpose(square: &mut Square<Self>) {
            let [a, b, c, d] = [square[0].0, square[1].0, square[2].0, square[3].0];
            let ab = [_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b)];
            let cd = [_mm256_unpacklo_pd(c, d), _mm256_unpackhi_pd(c, d)];
            for lane in 0..2 {
                square[lane] = Self(_mm256_permute2f128_pd::<0x20>(ab[lane], cd[lane]));
                square[lane + 2] = Self(_mm256_permute2f128_pd::<0x31>(ab[lane], cd[lane]));
            }
        }
    }
}

impl Real for F64x4 {
    intrinsics! {
        fn sub(self, other: Self) -> Self { Self(_mm256_sub_pd(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(_mm256_mul_pd(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(_mm256_div_pd(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(_mm256_max_pd(self.0, other.0)) }

        fn shift_to_exponent(self) -> Self {
            Self(_mm256_castsi256_pd(_mm256_slli_epi64::<52>(_mm256_castpd_si256(self.0))))
        }

        fn sum(self) -> f64 {
            let two = _mm_add_pd(_mm256_castpd256_pd128(self.0), _mm256_extractf128_pd::<1>(self.0));
            _mm_cvtsd_f64(_mm_add_sd(two, _mm_unpackhi_pd(two, two)))
        }
    }
}
