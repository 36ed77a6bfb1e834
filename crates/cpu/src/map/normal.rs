//! Normal deviates from Philox4x32-10 and the Box-Muller transform.
//!
//! The arithmetic has no fused steps and calls no library, so every instruction set gives the
//! same bits.

use std::f64::consts::{LN_2, TAU};
use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Neg};

use truespan_core::{DType, Result};

use super::cast;
use super::elementwise::Elementwise;
use crate::Isa;
use crate::autovec::{Compiled, Routine, compiled, store};
use crate::element::Element;
use crate::walk::{Buffer, Nest};

/// Values that one counter gives.
const GROUP: usize = 4;
/// Counters that are worked on together.
const BATCH: usize = 64;

/// Packed values to write: `count` of them at `address`, from position `first` on.
#[derive(Clone, Copy)]
struct Draw {
    seed: u64,
    address: usize,
    first: usize,
    count: usize,
}

pub(super) struct Normal {
    seed: u64,
    draw: Compiled<Draw>,
    drawn_size: usize,
    /// From the type drawn to the output's.
    cast: Elementwise<2>,
}

impl Normal {
    pub const TILE_POINTS: usize = Buffer::BYTES / size_of::<f64>();
    /// A value takes about as long as moving this many bytes.
    pub const COST_BYTES: usize = 4;

    pub fn new(isa: Isa, dtype: DType, seed: u64) -> Result<Self> {
        let (drawn, draw) = match dtype {
            DType::F64 => (DType::F64, compiled::<Deviates<f64>, _, _>(isa)),
            _ => (DType::F32, compiled::<Deviates<f32>, _, _>(isa)),
        };
        Ok(Self { seed, draw, drawn_size: drawn.size() as usize, cast: cast::between(isa, dtype, drawn)? })
    }

    /// Writes a tile whose operands are the output and the position.
    ///
    /// # Safety
    /// The tile must be writable and have at most [`Self::TILE_POINTS`] points.
    pub unsafe fn write(&self, tile: Nest<2>) {
        let (tile, mut buffer) = (tile.in_order_of(1), Buffer::new());
        let mut runs = tile.clone().packed(0, buffer.address(), self.drawn_size).joined();
        let count = if runs.inner().steps[1] == 1 { runs.loops.pop().map_or(1, |run| run.extent) } else { 1 };
        // SAFETY: the runs fill the start of the buffer, and the cast reads just that.
        unsafe {
            runs.for_each_point(|[address, first]| {
                (self.draw)(Draw { seed: self.seed, address, first, count })
            });
            self.cast.apply(tile.packed(1, buffer.address(), self.drawn_size).in_order_of(0));
        }
    }
}

/// The words are held in 64 bits, whose upper halves are ignored, as vector multiplies want them.
#[inline(always)]
pub(super) fn philox(seed: u64, counter: u64) -> [u32; GROUP] {
    let times = |word: u64, multiplier: u32| u64::from(word as u32) * u64::from(multiplier);
    let (mut words, mut key) = ([counter, counter >> 32, 0, 0], [seed, seed >> 32]);
    for _ in 0..10 {
        let (a, b) = (times(words[0], 0xd251_1f53), times(words[2], 0xcd9e_8d57));
        words = [b >> 32 ^ words[1] ^ key[0], b, a >> 32 ^ words[3] ^ key[1], a];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    [words[0] as u32, words[1] as u32, words[2] as u32, words[3] as u32]
}

trait Real: Element + Add<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self> {
    /// Terms of the logarithm's series, and of the sine's and cosine's, that reach the last place.
    const TERMS: (usize, usize);
    fn root(self) -> Self;
}

macro_rules! reals {
    ($($real:ty: $terms:expr),+) => {$(
        impl Real for $real {
            const TERMS: (usize, usize) = $terms;
            #[inline(always)]
            fn root(self) -> Self {
                self.sqrt()
            }
        }
    )+};
}
reals!(f32: (5, 6), f64: (11, 9));

const MOST_TERMS: usize = 11;

/// The coefficients of the series in `x²` for `atanh(x) / x`, `cos x` and `sin(x) / x`.
const SERIES: [[f64; MOST_TERMS]; 3] = {
    let (mut series, mut term) = ([[1.0; MOST_TERMS]; 3], 1);
    while term < MOST_TERMS {
        let even = 2.0 * term as f64;
        series[0][term] = 1.0 / (even + 1.0);
        series[1][term] = -series[2][term - 1] / even;
        series[2][term] = series[1][term] / (even + 1.0);
        term += 1;
    }
    series
};

#[inline(always)]
fn polynomial<R: Real>(coefficients: &[f64], x: R) -> R {
    let mut sum = R::from_f64(coefficients[coefficients.len() - 1]);
    for &coefficient in coefficients.iter().rev().skip(1) {
        sum = sum * x + R::from_f64(coefficient);
    }
    sum
}

/// `sqrt(-2 ln u)` for the uniform value that `word` stands for.
#[inline(always)]
fn radius<R: Real>(word: u32) -> R {
    let uniform = (word as f32 + 0.5) * const { 1.0 / (1u64 << 32) as f32 };
    // Split it into a power of two and a factor between sqrt(1/2) and sqrt(2).
    let bits = uniform.to_bits() as i32;
    let exponent = (bits - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let factor = R::from_f32(f32::from_bits((bits - (exponent << 23)) as u32));
    let x = (factor + R::from_f64(-1.0)) / (factor + R::from_f64(1.0));
    let atanh = x * polynomial(&SERIES[0][..R::TERMS.0], x * x);
    (R::from_i32(exponent) * R::from_f64(-2.0 * LN_2) + atanh * R::from_f64(-4.0)).root()
}

/// The cosine and sine of the angle that `word` stands for.
#[inline(always)]
fn direction<R: Real>(word: u32) -> [R; 2] {
    // A turn is 2^24 steps. Measure from the nearest quarter turn, exactly.
    let steps = (word >> 8) as i32;
    let quarters = (steps + (1 << 21)) >> 22;
    let x = R::from_i32(steps - (quarters << 22)) * R::from_f64(TAU / f64::from(1 << 24));
    let cos = polynomial(&SERIES[1][..R::TERMS.1], x * x);
    let sin = x * polynomial(&SERIES[2][..R::TERMS.1], x * x);
    let (cos, sin) = if quarters & 1 == 0 { (cos, sin) } else { (-sin, cos) };
    if quarters & 2 == 0 { [cos, sin] } else { [-cos, -sin] }
}

struct Deviates<R>(PhantomData<R>);

impl<R: Real> Routine<Draw> for Deviates<R> {
    #[inline(always)]
    unsafe fn run(Draw { seed, address, first, count }: Draw) {
        let mut words = [[0; GROUP]; BATCH];
        let mut pairs = [[R::from_i32(0); 2]; 2 * BATCH];
        let mut done = 0;
        while done < count {
            let (counter, skipped) = ((first + done) / GROUP, (first + done) % GROUP);
            let wanted = (count - done).min(BATCH * GROUP - skipped);
            let groups = &mut words[..(skipped + wanted).div_ceil(GROUP)];
            for (at, group) in groups.iter_mut().enumerate() {
                *group = philox(seed, (counter + at) as u64);
            }
            for (pair, &[length, angle]) in pairs.iter_mut().zip(groups.as_flattened().as_chunks().0) {
                let (radius, [cos, sin]) = (radius::<R>(length), direction::<R>(angle));
                *pair = [radius * cos, radius * sin];
            }
            for (at, &value) in pairs.as_flattened()[skipped..][..wanted].iter().enumerate() {
                // SAFETY: there is room for `count` values.
                unsafe { store(address, done + at, value) };
            }
            done += wanted;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn philox_gives_its_published_answer_for_zeros() {
        assert_eq!(philox(0, 0), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    }

    #[test]
    fn the_series_reach_the_last_places() {
        for word in (0..=u32::MAX).step_by(65_521).chain(0..300).chain(u32::MAX - 999..=u32::MAX) {
            let uniform = (f64::from(word as f32) + 0.5) as f32 / 2f32.powi(32);
            let expected = (-2.0 * f64::from(uniform).ln()).sqrt();
            assert!((f64::from(radius::<f32>(word)) - expected).abs() <= 2e-7 * expected, "{word}");
            assert!((radius::<f64>(word) - expected).abs() <= 5e-16 * expected, "{word}");
            let angle = TAU * f64::from(word >> 8) / 2f64.powi(24);
            for (at, expected) in [angle.cos(), angle.sin()].into_iter().enumerate() {
                assert!((f64::from(direction::<f32>(word)[at]) - expected).abs() <= 1.5e-7, "{word}");
                assert!((direction::<f64>(word)[at] - expected).abs() <= 1e-15, "{word}");
            }
        }
    }
}
