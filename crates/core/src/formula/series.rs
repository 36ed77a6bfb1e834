//! Functions that are built from the simpler ones, to the precision of f32.

use super::Number;

/// The coefficients come lowest first.
#[inline(always)]
fn polynomial<N: Number, const TERMS: usize>(x: N, coefficients: [f64; TERMS]) -> N {
    let mut sum = x.constant(coefficients[TERMS - 1]);
    for term in (0..TERMS - 1).rev() {
        sum = sum.times_plus(x, x.constant(coefficients[term]));
    }
    sum
}

#[inline(always)]
pub(super) fn tanh<N: Number>(x: N) -> N {
    // Near zero, the other form would cancel.
    let taylor = x * polynomial(x * x, [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0]);
    let (one, decay) = (x.constant(1.0), (x.abs() * x.constant(-2.0)).exp());
    let far = (one - decay) / (one + decay);
    x.abs().is_less(x.constant(0.3)).choose(taylor, x.is_less(x.constant(0.0)).choose(-far, far))
}

#[inline(always)]
pub(super) fn erfc<N: Number>(x: N) -> N {
    // A least-squares fit of erfc(z) · exp(z²) / t for z up to 10.5, within 2e-7 of its value.
    const FIT: [f64; 9] = [
        0.282_077_426,
        0.282_556_375,
        0.241_600_104,
        0.209_426_406,
        -0.044_515_824_1,
        0.306_982_778,
        -0.515_107_452,
        0.299_341_226,
        -0.062_361_225_9,
    ];
    let two = x.constant(2.0);
    let t = two / (two + x.abs());
    let tail = (-(x * x)).exp() * t * polynomial(t, FIT);
    x.is_less(x.constant(0.0)).choose(two - tail, tail)
}

#[inline(always)]
pub(super) fn sigmoid<N: Number>(x: N) -> N {
    let (one, decay) = (x.constant(1.0), (-x.abs()).exp());
    x.is_less(x.constant(0.0)).choose(decay, one) / (one + decay)
}
