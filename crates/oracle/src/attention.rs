//! Scaled dot-product attention.

use std::ops::Range;

use crate::sum::Sum;
use crate::{Expected, Format, Source, Value, broadcast_at};

/// Roundings of the accumulator allowed in one exponential, and for each unit of its argument.
pub(crate) const EXP_ROUNDINGS: f64 = 8.0;
/// Independent errors of at most `e` each sum to less than this times the root of `Σ e²`.
const DEVIATIONS: f64 = 3.0;

/// The options of attention.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attention {
    /// `1 / sqrt(head dim)` if none.
    pub scale: Option<f64>,
    /// If causal, key `j` is open to query `i` where `j <= i + diagonal`.
    pub diagonal: Option<i64>,
    /// Under a window, it is open only where `j >= i + trailing` too.
    pub trailing: Option<i64>,
    pub softcap: Option<f64>,
    /// Whether the axes are batch, sequence, heads and head dim, rather than heads before sequence.
    pub sequence_first: bool,
    /// Whether scores are summed quickly, and allowed more error for it.
    pub is_rough: bool,
}

/// What one output element gathers from the keys.
#[derive(Clone, Copy, Default)]
struct Column {
    sum: Sum,
    /// The error that comes of errors in the scores, and of weights too small for the format.
    drift: f64,
    magnitude: f64,
    squares: f64,
}

impl Attention {
    /// Element `at` of the result.
    pub fn element(&self, inputs: [&dyn Source; 3], format: Format, at: &[u64]) -> Expected {
        self.columns(inputs, None, format, at, at[3]..at[3] + 1).0[0]
    }

    /// The row of the result whose first three coordinates start `at`.
    pub fn row(&self, inputs: [&dyn Source; 3], format: Format, at: &[u64]) -> Vec<Expected> {
        self.masked_row(inputs, None, format, at).0
    }

    /// That row under a mask, which broadcasts to batch, heads, queries and keys; and its log-sum-exp.
    pub fn masked_row(
        &self,
        inputs: [&dyn Source; 3],
        mask: Option<&dyn Source>,
        format: Format,
        at: &[u64],
    ) -> (Vec<Expected>, Expected) {
        self.columns(inputs, mask, format, at, 0..inputs[2].shape()[3])
    }

    /// Some columns of a [`masked_row`](Self::masked_row).
    pub fn columns(
        &self,
        [q, k, v]: [&dyn Source; 3],
        mask: Option<&dyn Source>,
        format: Format,
        at: &[u64],
        wanted: Range<u64>,
    ) -> (Vec<Expected>, Expected) {
        let (heads, sequence) = if self.sequence_first { (2, 1) } else { (1, 2) };
        let (depth, mut query, mut reals) = (0..q.shape()[3], Vec::new(), Vec::new());
        q.reals(&[at[0], at[1], at[2], 0], 3, depth.clone(), &mut query);
        let head = at[heads] / (q.shape()[heads] / k.shape()[heads]);
        let key_row = |side: &dyn Source, key: u64, range: &Range<u64>, reals: &mut Vec<f64>| {
            let mut through = [at[0], 0, 0, 0];
            (through[heads], through[sequence]) = (head, key);
            side.reals(&through, 3, range.clone(), reals);
        };
        let edge = |shift: i64| i128::from(at[sequence]) + i128::from(shift);
        let band = self.trailing.map_or(0, edge)..=self.diagonal.map_or(i128::MAX, edge);
        let (scale, roundoff) =
            (self.scale.unwrap_or(1.0 / (query.len() as f64).sqrt()), format.accumulator().roundoff());
        let score_of = |key: u64| {
            let added = match mask
                .map_or(Value::Int(1), |mask| broadcast_at(mask, &[at[0], at[heads], at[sequence], key]))
            {
                Value::Int(0) | Value::Float(f64::NEG_INFINITY) => return None,
                Value::Int(_) => 0.0,
                Value::Float(added) => added,
            };
            let mut product = Sum::default();
            key_row(k, key, &depth, &mut reals);
            match self.is_rough {
                true => product = Sum::of_products_roughly(&query, &reals),
                false => product.add_products(&query, &reals),
            }
            let scaled = product.value() * scale;
            let capped = self.softcap.map_or(scaled, |cap| cap * (scaled / cap).tanh());
            let adjusting = if mask.is_some() || self.softcap.is_some() {
                2.0 * EXP_ROUNDINGS * roundoff * capped.abs()
            } else {
                0.0
            };
            Some((capped + added, product.slack(format) * scale.abs() + adjusting, key))
        };
        let inside = |key: i128| key.clamp(0, k.shape()[sequence].into()) as u64;
        let scores: Vec<_> =
            (inside(*band.start())..inside(band.end().saturating_add(1))).filter_map(score_of).collect();
        if scores.is_empty() {
            let [zero, lse] = [(0.0, format), (f64::NEG_INFINITY, Format::F32)]
                .map(|(value, format)| Expected::exactly(Value::Float(value), format));
            return (vec![zero; (wanted.end - wanted.start) as usize], lse);
        }

        let top = scores.iter().map(|score| score.0).fold(f64::NEG_INFINITY, f64::max);
        let mut columns = vec![Column::default(); (wanted.end - wanted.start) as usize];
        let mut weights = Column::default();
        for &(score, slack, key) in &scores {
            let weight = (score - top).exp();
            let relative = slack + EXP_ROUNDINGS * roundoff * (1.0 + score.abs().max(top.abs()));
            let drift = weight * relative + weight.min(format.least_normal() * format.roundoff());
            weights.add(weight, drift, 1.0);
            key_row(v, key, &wanted, &mut reals);
            columns.iter_mut().zip(&reals).for_each(|(column, &value)| column.add(weight, drift, value));
        }
        let total = weights.sum.value();
        let quotient = |column: &Column| {
            let value = column.sum.value() / total;
            let slack = (column.slack(format) + value.abs() * weights.slack(format)) / total;
            // A rounded score changes its weight in step with its size.
            let scores =
                (1.0 + top.abs()) * column.squares.sqrt() + top.abs() * value.abs() * weights.squares.sqrt();
            Expected::within(value, slack, format).swinging((column.sum.swing() + scores) / total)
        };
        let slack = weights.slack(format) / total + EXP_ROUNDINGS * roundoff * (1.0 + top.abs() + total.ln());
        (
            columns.iter().map(quotient).collect(),
            Expected::within(top + total.ln(), slack, Format::F32)
                .swinging(top.abs() * format.roundoff() / Format::F32.roundoff()),
        )
    }
}

/// An element of attention over all keys, and its row's log-sum-exp, from those of each part of the keys.
pub fn merged(parts: &[[f64; 2]], format: Format) -> [Expected; 2] {
    let open = || parts.iter().filter(|[_, lse]| *lse != f64::NEG_INFINITY);
    let top = open().map(|[_, lse]| *lse).fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = open().map(|[_, lse]| (lse - top).exp()).sum();
    let terms = || open().map(|[value, lse]| value * (lse - top).exp() / total);
    // Each join rounds the log-sum-exp, which is always f32.
    let joins = parts.len() as f64 - 1.0;
    let drift = joins
        * EXP_ROUNDINGS
        * Format::F32.roundoff()
        * open().map(|[_, lse]| 2.0 + lse.abs()).fold(0.0, f64::max);
    let kept_in = format.accumulator();
    let slack =
        terms().map(f64::abs).sum::<f64>() * (2.0 * drift + (joins - 1.0).max(0.0) * kept_in.roundoff());
    let flushed = kept_in.least_normal() * (1.0 + kept_in.roundoff() * joins);
    [
        Expected::within(terms().sum(), slack + flushed, format).swinging(terms().map(f64::abs).sum()),
        Expected::within(top + total.ln(), drift, Format::F32),
    ]
}

impl Column {
    fn add(&mut self, weight: f64, drift: f64, value: f64) {
        let term = weight * value;
        self.sum.add(term);
        self.drift += drift * value.abs();
        self.magnitude += term.abs();
        self.squares += term * term;
    }

    /// A kernel may round each weight to the inputs' format before it multiplies.
    fn slack(&self, format: Format) -> f64 {
        let rounded_weights = format.roundoff() * self.magnitude.min(DEVIATIONS * self.squares.sqrt());
        self.sum.slack(format) + self.drift + rounded_weights
    }
}
