//! Reductions, running sums, softmax and the norms, each of one row.

use crate::attention::EXP_ROUNDINGS;
use crate::sum::Sum;
use crate::{Expected, Format, Row, Value};

/// Roundings allowed to a norm outside its sums.
const NORM_ROUNDINGS: f64 = 8.0;

fn sum_of(row: &(impl Row + ?Sized), term: impl Fn(f64) -> f64) -> Sum {
    let mut sum = Sum::default();
    row.for_each(|x| sum.add(term(x.real())));
    sum
}

/// The position and the value of the first greatest or least element, or of the first NaN.
fn extreme(row: &(impl Row + ?Sized), greatest: bool) -> (i128, Value) {
    let beats = |a: Value, b: Value| match (a, b) {
        (Value::Int(a), Value::Int(b)) => a != b && (a > b) == greatest,
        _ if a.real().is_nan() || b.real().is_nan() => !b.real().is_nan(),
        _ => a.real() != b.real() && (a.real() > b.real()) == greatest,
    };
    let (mut best, mut position) = ((0, Value::Int(0)), 0);
    row.for_each(|x| {
        if position == 0 || beats(x, best.1) {
            best = (position, x);
        }
        position += 1;
    });
    best
}

/// The reduction of this `name`, as a result of `format`.
///
/// # Panics
/// If there is no such reduction.
pub fn reduce(name: &str, row: &(impl Row + ?Sized), format: Format) -> Expected {
    let whole = |value: i128| Expected::exactly(Value::Int(value), format);
    let has = |truth: bool| {
        let mut found = false;
        row.for_each(|x| found |= (x.real() != 0.0) == truth);
        found
    };
    match name {
        "any" => whole(has(true).into()),
        "all" => whole((!has(false)).into()),
        "argmax" | "argmin" => whole(extreme(row, name == "argmax").0),
        "max" | "min" => Expected::either_zero(extreme(row, name == "max").1, format),
        "sum" => RunningSum::new(format).after(row).rounded_at(1.0),
        "mean" => mean(row, None, format),
        _ => panic!("there is no reduction {name}"),
    }
}

/// The sum of `terms` over `count`, or else over their number.
pub(crate) fn mean(terms: &(impl Row + ?Sized), count: Option<f64>, format: Format) -> Expected {
    let sum = sum_of(terms, |term| term);
    let count = count.unwrap_or(sum.terms());
    let (kept_in, value) = (format.accumulator(), sum.value() / count);
    let slack = sum.slack(kept_in) / count + NORM_ROUNDINGS * kept_in.roundoff() * value.abs();
    Expected::within(value, slack + kept_in.least_normal(), format).swinging(sum.swing() / count)
}

/// A sum so far, as a result of some format.
#[derive(Clone, Copy)]
pub struct RunningSum {
    real: Sum,
    whole: i128,
    format: Format,
}

impl RunningSum {
    pub fn new(format: Format) -> Self {
        Self { real: Sum::default(), whole: 0, format }
    }

    #[must_use]
    pub fn after(mut self, terms: &(impl Row + ?Sized)) -> Self {
        match self.format.is_float() {
            true => terms.for_each(|term| self.real.add(term.real())),
            false => terms.for_each(|term| self.whole += term.whole()),
        }
        self
    }

    /// As an element of a scan, which other libraries round at each level of a tree.
    pub fn expected(&self) -> Expected {
        self.rounded_at((1.0 + self.real.terms().log2()) / 2.0)
    }

    fn rounded_at(&self, levels: f64) -> Expected {
        let Self { real, whole, format } = *self;
        if !format.is_float() || real.terms() == 0.0 {
            return Expected::exactly(Value::Int(whole), format);
        }
        Expected::within(real.value(), real.slack(format.accumulator()), format)
            .swinging(real.swing() * levels)
    }
}

/// The sum up to each element, as results of `format`.
pub fn running_sums(row: &[Value], format: Format) -> impl Iterator<Item = Expected> {
    row.iter().scan(RunningSum::new(format), |sum, &value| {
        *sum = sum.after(&[value]);
        Some(sum.expected())
    })
}

/// The statistics of a row of a softmax.
pub struct Softmax {
    top: f64,
    total: f64,
    relative_slack: f64,
    format: Format,
}

/// The error of `weight`, the exponential of `-gap`, which grows with its argument.
fn drift(gap: f64, weight: f64, format: Format) -> f64 {
    if gap.is_finite() { EXP_ROUNDINGS * format.accumulator().roundoff() * (1.0 + gap) * weight } else { 0.0 }
}

impl Softmax {
    pub fn new(row: &(impl Row + ?Sized), format: Format) -> Self {
        let (mut top, mut total, mut drifts) = (f64::NEG_INFINITY, Sum::default(), 0.0);
        row.for_each(|x| top = top.max(x.real()));
        row.for_each(|x| {
            let (gap, weight) = (top - x.real(), (x.real() - top).exp());
            total.add(weight);
            drifts += drift(gap, weight, format);
        });
        let relative_slack = (total.slack(format.accumulator()) + drifts) / total.value();
        Self { top, total: total.value(), relative_slack, format }
    }

    /// The result for an element `x` of the row.
    pub fn of(&self, x: Value) -> Expected {
        let (gap, weight) = (self.top - x.real(), (x.real() - self.top).exp());
        let (value, flushed) = (weight / self.total, self.format.accumulator().least_normal());
        let slack = value * self.relative_slack + drift(gap, weight, self.format) / self.total + flushed;
        Expected::within(value, slack, self.format).swinging(value * (2.0 + gap))
    }
}

pub fn softmax(row: &[Value], format: Format) -> Vec<Expected> {
    let softmax = Softmax::new(row, format);
    row.iter().map(|&x| softmax.of(x)).collect()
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
    pub fn new(row: &(impl Row + ?Sized), centred: bool, epsilon: f64, format: Format) -> Self {
        let average = |sum: Sum| sum.value() / sum.terms();
        let rough = if centred { average(sum_of(row, |x| x)) } else { 0.0 };
        let rest = if centred { sum_of(row, |x| x - rough) } else { Sum::default() };
        let mean = [rough, if centred { average(rest) } else { 0.0 }];
        let squares = sum_of(row, |x| (x - mean[0] - mean[1]).powi(2));
        let (count, kept_in) = (squares.terms(), format.accumulator());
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
        // Other libraries scale the element and the mean apart.
        let swing = 2.0 * scaled.abs() + (factor * self.mean[0]).abs() + bias.map_or(0.0, Value::real).abs();
        Expected::within(value, slack, self.format).swinging(swing).as_limit(self.scale == 0.0)
    }
}
