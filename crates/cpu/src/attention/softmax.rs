//! One block's scores become weights, relative to each row's greatest score so far.

use std::f64::consts::{LN_2, LOG2_E};
use std::ops::Range;

use truespan_core::problem::attention::Scores;

use super::state::State;
use crate::gemm::matrix::Matrix;
use crate::simd::{Address, Float, Lane, Real};

/// The Taylor series of `2^x`.
const EXP2: [f64; 14] = {
    let (mut terms, mut at) = ([1.0; 14], 1);
    while at < terms.len() {
        terms[at] = terms[at - 1] * LN_2 / at as f64;
        at += 1;
    }
    terms
};

/// Keys whose exponentials go side by side, since each is one long chain of dependent steps.
const ABREAST: usize = 4;

/// A weight is `2^(rate * (score - greatest))`. Scaling the difference, which is never positive,
/// keeps every scale from overflowing.
#[derive(Clone, Copy)]
pub struct Softmax {
    rate: f64,
    /// Whether scores are negated first, for a negative scale.
    negates: bool,
}

impl Softmax {
    /// An adjustment, where there is one, has already given the scores their sign.
    pub fn new(scores: Scores) -> Self {
        let scale = if scores.are_adjusted() { 1.0 } else { scores.scale };
        Self { rate: scale.abs() * LOG2_E, negates: scale < 0.0 && scores.mask.is_none() }
    }

    /// The logarithm of a row's sum of exponentials, from its greatest score and its sum of weights.
    pub fn lse(self, greatest: f64, sum: f64) -> f64 {
        if sum == 0.0 { f64::NEG_INFINITY } else { greatest * self.rate * LN_2 + sum.ln() }
    }

    /// Never zero and never infinite, so that closed keys and the greatest score stay numbers.
    #[inline(always)]
    pub fn rate<T: Float>(self) -> T {
        T::nearest(self.rate.clamp(T::MIN_POSITIVE.widen(), T::MAX.widen()))
    }
}

pub struct Step<'a> {
    pub softmax: Softmax,
    /// Keys by the state's rows. It is left as the weights' words.
    pub scores: Matrix,
    pub keys: usize,
    /// Which of the keys are open to each row, unless all are.
    pub open: Option<&'a [Range<usize>]>,
    pub state: State,
    /// Receives the factor by which each row's earlier sums shrink.
    pub shrink: Address,
}

/// # Safety
/// The processor must have `V`, and everything that `step` describes must exist, in whole vectors.
pub unsafe fn step<V: Real>(step: &Step<'_>) {
    let &Step { softmax, scores, keys, open, state, shrink } = step;
    // SAFETY: the caller's.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for row in (0..state.rows).step_by(V::LANES) {
                    let scores = scores.from(0, row);
                    if softmax.negates {
                        for key in 0..keys {
                            V::zero().sub(score(scores, key)).store(scores.at(key, 0), V::LANES);
                        }
                    }
                    for (lane, open) in
                        open.map_or(&[][..], |open| &open[row..]).iter().take(V::LANES).enumerate()
                    {
                        for key in (0..open.start.min(keys)).chain(open.end.max(open.start)..keys) {
                            scores.at(key, lane).write(V::Lane::nearest(f64::NEG_INFINITY));
                        }
                    }
                    let (rate, before) = (V::splat(softmax.rate()), V::load(state.greatest(row), V::LANES));
                    let greatest = greatest(scores, keys, before);
                    let [factor] = exp2([before.sub(greatest).mul(rate)], terms::<V>(false));
                    let sum = V::load(state.sum(row), V::LANES)
                        .mul_add(factor, weigh(scores, keys, greatest, rate));
                    greatest.store(state.greatest(row), V::LANES);
                    sum.store(state.sum(row), V::LANES);
                    factor.store(shrink.plus(row * V::WORD), V::LANES);
                }
            },
        );
    }
}

#[inline(always)]
unsafe fn score<V: Real>(scores: Matrix, key: usize) -> V {
    // SAFETY: the caller's.
    unsafe { V::load(scores.at(key, 0), V::LANES) }
}

#[inline(always)]
unsafe fn greatest<V: Real>(scores: Matrix, keys: usize, before: V) -> V {
    // SAFETY: the caller's.
    unsafe {
        let mut greatest = [before; 4];
        for key in (0..keys).step_by(greatest.len()) {
            for (at, greatest) in greatest.iter_mut().enumerate() {
                *greatest = score::<V>(scores, (key + at).min(keys - 1)).max(*greatest);
            }
        }
        greatest[0].max(greatest[1]).max(greatest[2].max(greatest[3]))
    }
}

/// Replaces scores by words of weights, and returns the sum of the weights as they were rounded.
#[inline(always)]
unsafe fn weigh<V: Real>(scores: Matrix, keys: usize, greatest: V, rate: V) -> V {
    // SAFETY: the caller's.
    unsafe {
        let (mut sum, whole) = (V::zero(), keys - keys % ABREAST);
        for key in (0..whole).step_by(ABREAST) {
            weigh_few(scores, key..key + ABREAST, greatest, rate, &mut sum);
        }
        if whole < keys {
            weigh_few(scores, whole..keys, greatest, rate, &mut sum);
        }
        sum
    }
}

/// Takes at most [`ABREAST`] keys, from the start of a word.
#[inline(always)]
unsafe fn weigh_few<V: Real>(scores: Matrix, keys: Range<usize>, greatest: V, rate: V, sum: &mut V) {
    // SAFETY: the caller's; a word is written only after its scores were read.
    unsafe {
        let (one, mut exponents) = (V::splat(V::Lane::ONE), [V::zero(); ABREAST]);
        for (at, exponent) in exponents.iter_mut().enumerate() {
            *exponent = score::<V>(scores, (keys.start + at).min(keys.end - 1)).sub(greatest).mul(rate);
        }
        let weights = exp2(exponents, terms::<V>(V::PAIRED));
        for at in (0..ABREAST).step_by(V::PER_WORD).take_while(|&at| at < keys.len()) {
            let mut word = weights[at];
            if V::PAIRED {
                word = word.pair(if at + 1 < keys.len() { weights[at + 1] } else { V::zero() });
                *sum = word.dot(one.pair(one), *sum);
            } else {
                *sum = sum.add(word);
            }
            word.store(scores.at((keys.start + at) / V::PER_WORD, 0), V::LANES);
        }
    }
}

/// How many terms of the series reach the precision of a lane, or of bf16.
const fn terms<V: Real>(for_bf16: bool) -> usize {
    match V::WORD {
        _ if for_bf16 => 5,
        4 => 8,
        _ => EXP2.len(),
    }
}

/// `2^x` for `x <= 0`: exactly 1 at 0, 0 below the normal numbers, and NaN for NaN.
#[inline(always)]
unsafe fn exp2<V: Real, const COUNT: usize>(mut x: [V; COUNT], terms: usize) -> [V; COUNT] {
    let bias = f64::from(V::Lane::EXPONENT_BIAS);
    // Adding this rounds to an integer, and leaves it as a biased exponent in the lowest bits.
    let rounder = (3u64 << (V::Lane::MANTISSA_BITS - 1)) as f64 + bias;
    // SAFETY: the caller's.
    unsafe {
        let [least, rounder] = [V::splat(V::Lane::nearest(-bias)), V::splat(V::Lane::nearest(rounder))];
        let mut fractions = x;
        for (x, fraction) in x.iter_mut().zip(&mut fractions) {
            let bounded = least.max(*x);
            *x = bounded.add(rounder);
            *fraction = bounded.sub(x.sub(rounder));
        }
        let mut series = [V::splat(V::Lane::nearest(EXP2[terms - 1])); COUNT];
        for &term in EXP2[..terms - 1].iter().rev() {
            for (series, fraction) in series.iter_mut().zip(fractions) {
                *series = series.mul_add(fraction, V::splat(V::Lane::nearest(term)));
            }
        }
        for (series, rounded) in series.iter_mut().zip(x) {
            *series = series.mul(rounded.shift_to_exponent());
        }
        series
    }
}
