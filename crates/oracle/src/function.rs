//! Functions of each element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

use crate::sum::dot;
use crate::{Expected, Format, Value};

/// Roundings allowed to a division or a root, which a GPU may only approximate.
const QUOTIENT_ROUNDINGS: f64 = 6.0;
/// Roundings allowed in the result of a function of analysis, and in its argument.
const RESULT_ROUNDINGS: f64 = 16.0;
const ARGUMENT_ROUNDINGS: f64 = 4.0;

/// The elementwise op of this `name`, on arguments of `format`. `gelu_tanh` is gelu's approximation.
///
/// # Panics
/// If there is no such op.
pub fn function(name: &str, x: &[Value], format: Format) -> Expected {
    let order = |a: Value, b: Value| match format.is_float() {
        true => a.real().partial_cmp(&b.real()),
        false => Some(a.whole().cmp(&b.whole())),
    };
    let truth = |holds: fn(std::cmp::Ordering) -> bool, otherwise: bool| {
        Expected::exactly(Value::Int(order(x[0], x[1]).map_or(otherwise, holds).into()), Format::Bool)
    };
    let pick = |a, b, greater: bool| match order(a, b) {
        Some(order) if order.is_gt() == greater => a,
        Some(_) => b,
        None => Value::Float(f64::NAN),
    };
    match name {
        "equal" => truth(|order| order.is_eq(), false),
        "not_equal" => truth(|order| order.is_ne(), true),
        "less" => truth(|order| order.is_lt(), false),
        "less_equal" => truth(|order| order.is_le(), false),
        "greater" => truth(|order| order.is_gt(), false),
        "greater_equal" => truth(|order| order.is_ge(), false),
        "where" => Expected::exactly(if x[0].whole() != 0 { x[1] } else { x[2] }, format),
        "maximum" => Expected::either_zero(pick(x[0], x[1], true), format),
        "minimum" => Expected::either_zero(pick(x[0], x[1], false), format),
        "clip" => Expected::either_zero(pick(pick(x[0], x[1], true), x[2], false), format),
        _ if format.is_float() => of_reals(name, [x[0].real(), x[x.len() - 1].real()], format),
        _ => Expected::exactly(Value::Int(of_integers(name, [x[0].whole(), x[x.len() - 1].whole()])), format),
    }
}

fn of_integers(name: &str, [a, b]: [i128; 2]) -> i128 {
    match name {
        "add" => a + b,
        "subtract" => a - b,
        "multiply" => a * b,
        "abs" => a.abs(),
        "negative" => -a,
        _ => panic!("there is no op {name} of integers"),
    }
}

fn of_reals(name: &str, [a, b]: [f64; 2], format: Format) -> Expected {
    let (roundoff, flushed) = (format.accumulator().roundoff(), format.accumulator().least_normal());
    let within = |value: f64, slack: f64| Expected::within(value, slack, format);
    let rounded = |value: f64, roundings: f64| within(value, roundings * roundoff * value.abs() + flushed);
    let analytic = |of: fn(f64) -> f64| {
        let moved = |sign: f64| (of(a * (1.0 + sign * ARGUMENT_ROUNDINGS * roundoff)) - of(a)).abs();
        let own = RESULT_ROUNDINGS * roundoff * of(a).abs();
        // A factor of the result may be too small to keep.
        let slack = own + moved(1.0).max(moved(-1.0)) + flushed * a.abs().max(1.0);
        within(of(a), if a.is_finite() { slack } else { flushed })
    };
    match name {
        "abs" => within(a.abs(), 0.0),
        "negative" => within(-a, 0.0),
        "add" => rounded(a + b, 1.0).swinging(a.abs()),
        "subtract" => rounded(a - b, 1.0).swinging(a.abs()),
        "multiply" => rounded(a * b, 1.0),
        "divide" => rounded(a / b, QUOTIENT_ROUNDINGS),
        "sqrt" => rounded(a.sqrt(), QUOTIENT_ROUNDINGS),
        "log" => rounded(a.ln(), RESULT_ROUNDINGS),
        "exp" => analytic(f64::exp),
        "tanh" => analytic(f64::tanh),
        "sigmoid" => analytic(sigmoid),
        "silu" => analytic(|x| x * sigmoid(x)),
        "gelu" => analytic(|x| x * erfc(-x * FRAC_1_SQRT_2) / 2.0).swinging(a.abs()),
        "gelu_tanh" => {
            analytic(|x| x * sigmoid((8.0 / PI).sqrt() * (x + 0.044_715 * x.powi(3)))).swinging(a.abs())
        }
        _ => panic!("there is no op {name} of floats"),
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// By Taylor's series near zero, and by Laplace's continued fraction beyond.
fn erfc(z: f64) -> f64 {
    if z.abs() < 0.5 {
        let next = |rest: f64, n: i32| 1.0 / f64::from(2 * n + 1) - rest * z * z / f64::from(n + 1);
        return 1.0 - FRAC_2_SQRT_PI * z * (0..20).rev().fold(0.0, next);
    }
    let depth = 20 + (240.0 / (z * z)) as i32;
    let fraction = (1..=depth).rev().fold(z.abs(), |rest, n| z.abs() + f64::from(n) / 2.0 / rest);
    let tail = (-z * z).exp() * FRAC_2_SQRT_PI / 2.0 / fraction;
    if z < 0.0 { 2.0 - tail } else { tail }
}

/// An element of a rotated pair, from its own value, the other's, and its place in the pair.
pub fn rotation(
    [own, other]: [Value; 2],
    [cos, sin]: [Value; 2],
    is_second: bool,
    format: Format,
) -> Expected {
    let sin = Value::Float(if is_second { sin.real() } else { -sin.real() });
    let mut rotated = dot([(own, cos), (other, sin)].into_iter(), format.accumulator());
    rotated.format = format;
    rotated
}
