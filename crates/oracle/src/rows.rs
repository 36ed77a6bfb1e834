//! Reductions, running sums, softmax and the norms, each of one row.

use crate::attention::EXP_ROUNDINGS;
use crate::sum::Sum;
use crate::{Expected, Format, Value};

/// Roundings allowed to a norm outside its sums.
const NORM_ROUNDINGS: f64 = 8.0;

/// The reduction of this `name`, as a result of `format`.
///
/// # Panics
/// If there is no such reduction.
pub fn reduce(name: &str, row: &[Value], format: Format) -> Expected {
    let whole = |value: i128| Expected::exactly(Value::Int(value), format);
    let is_true = |value: &Value| value.real() != 0.0;
    let extreme = |greatest: bool| {
        let beats = |a: Value, b: Value| match (a, b) {
            (Value::Int(a), Value::Int(b)) => a != b && (a > b) == greatest,
            _ if a.real().is_nan() || b.real().is_nan() => !b.real().is_nan(),
            _ => a.real() != b.real() && (a.real() > b.real()) == greatest,
        };
        (1..row.len()).fold(0, |best, at| if beats(row[at], row[best]) { at } else { best })
    };
    match name {
        "any" => whole(row.iter().any(is_true).into()),
        "all" => whole(row.iter().all(is_true).into()),
        "argmax" | "argmin" => whole(extreme(name == "argmax") as i128),
        "max" | "min" => Expected::either_zero(row[extreme(name == "max")], format),
        "sum" => running_sums(row, format).last().unwrap_or(whole(0)),
        "mean" => mean(row, row.len() as f64, format),
        _ => panic!("there is no reduction {name}"),
    }
}

/// The sum of `terms` over `count`.
pub(crate) fn mean(terms: &[Value], count: f64, format: Format) -> Expected {
    let sum: Sum = terms.iter().map(|term| term.real()).collect();
    let (kept_in, value) = (format.accumulator(), sum.value() / count);
    let slack = sum.slack(kept_in) / count + NORM_ROUNDINGS * kept_in.roundoff() * value.abs();
    Expected { value: Value::Float(value), slack: slack + kept_in.least_normal(), format }
}

/// The sum up to each element, as results of `format`.
pub fn running_sums(row: &[Value], format: Format) -> impl Iterator<Item = Expected> {
    row.iter().scan((Sum::default(), 0i128), move |(real, whole), value| {
        if !format.is_float() {
            *whole += value.whole();
            return Some(Expected::exactly(Value::Int(*whole), format));
        }
        real.add(value.real());
        Some(Expected { value: Value::Float(real.value()), slack: real.slack(format.accumulator()), format })
    })
}

pub fn softmax(row: &[Value], format: Format) -> Vec<Expected> {
    let top = row.iter().map(|x| x.real()).fold(f64::NEG_INFINITY, f64::max);
    let (gaps, kept_in) = (|| row.iter().map(|x| top - x.real()), format.accumulator());
    let total: Sum = gaps().map(|gap| (-gap).exp()).collect();
    // An exponential's error grows with its argument.
    let drift = |gap: f64| {
        if gap.is_finite() { EXP_ROUNDINGS * kept_in.roundoff() * (1.0 + gap) * (-gap).exp() } else { 0.0 }
    };
    let relative = (total.slack(kept_in) + gaps().map(drift).sum::<f64>()) / total.value();
    let share = |gap: f64| {
        let value = (-gap).exp() / total.value();
        let slack = value * relative + drift(gap) / total.value() + kept_in.least_normal();
        Expected { value: Value::Float(value), slack, format }
    };
    gaps().map(share).collect()
}

/// The statistics of a row of a norm. No error that it allows grows in step with the mean.
pub struct Norm {
    /// In two parts, which f64 could not hold as one.
    mean: [f64; 2],
    mean_slack: f64,
    scale: f64,
    relative_slack: f64,
    format: Format,
}

impl Norm {
    /// An RMS norm is not `centred`.
    pub fn new(row: &[Value], centred: bool, epsilon: f64, format: Format) -> Self {
        let (count, kept_in) = (row.len() as f64, format.accumulator());
        let around = |[rough, rest]: [f64; 2]| row.iter().map(move |x| x.real() - rough - rest);
        let rough = if centred { around([0.0; 2]).collect::<Sum>().value() / count } else { 0.0 };
        let rest: Sum = around([rough, 0.0]).filter(|_| centred).collect();
        let mean = [rough, rest.value() / count];
        let squares: Sum = around(mean).map(|gap| gap * gap).collect();
        let (variance, roundings) = (squares.value() / count, NORM_ROUNDINGS * kept_in.roundoff());
        let spread = if centred { variance.sqrt() + roundings * rough.abs() } else { 0.0 };
        Self {
            mean,
            mean_slack: rest.slack(kept_in) / count + roundings * spread,
            scale: (variance + epsilon).sqrt().recip(),
            relative_slack: squares.slack(kept_in) / count / (variance + epsilon) / 2.0 + 2.0 * roundings,
            format,
        }
    }

    /// The result for an element `x` of the row.
    pub fn of(&self, x: Value, weight: Option<Value>, bias: Option<Value>) -> Expected {
        let (factor, kept_in) = (self.scale * weight.map_or(1.0, Value::real), self.format.accumulator());
        let scaled = (x.real() - self.mean[0] - self.mean[1]) * factor;
        let value = scaled + bias.map_or(0.0, Value::real);
        let slack = factor.abs() * self.mean_slack + scaled.abs() * self.relative_slack;
        let slack = slack + kept_in.roundoff() * value.abs() + kept_in.least_normal();
        Expected { value: Value::Float(value), slack, format: self.format }
    }
}
