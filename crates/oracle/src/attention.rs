//! Scaled dot-product attention.

use crate::sum::{Sum, dot};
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
    /// Element `at` of the result. It costs as much as its whole [`row`](Self::row).
    pub fn element(&self, inputs: [&dyn Source; 3], format: Format, at: &[u64]) -> Expected {
        self.row(inputs, format, at)[at[3] as usize]
    }

    /// The row of the result whose first three coordinates start `at`.
    pub fn row(&self, inputs: [&dyn Source; 3], format: Format, at: &[u64]) -> Vec<Expected> {
        self.masked_row(inputs, None, format, at).0
    }

    /// That row under a mask, which broadcasts to batch, heads, queries and keys; and its log-sum-exp.
    pub fn masked_row(
        &self,
        [q, k, v]: [&dyn Source; 3],
        mask: Option<&dyn Source>,
        format: Format,
        at: &[u64],
    ) -> (Vec<Expected>, Expected) {
        let (heads, sequence) = if self.sequence_first { (2, 1) } else { (1, 2) };
        let query = q.line(&[at[0], at[1], at[2], 0], 3);
        let key_row = |side: &dyn Source, key: u64| {
            let mut through = [at[0], 0, 0, 0];
            (through[heads], through[sequence]) = (at[heads] / (q.shape()[heads] / k.shape()[heads]), key);
            side.line(&through, 3)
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
            let product = dot(query.iter().copied().zip(key_row(k, key)), format);
            let scaled = product.value.real() * scale;
            let capped = self.softcap.map_or(scaled, |cap| cap * (scaled / cap).tanh());
            let adjusting = if mask.is_some() || self.softcap.is_some() {
                2.0 * EXP_ROUNDINGS * roundoff * capped.abs()
            } else {
                0.0
            };
            Some((capped + added, product.slack * scale.abs() + adjusting, key))
        };
        let scores: Vec<_> =
            (0..k.shape()[sequence]).filter(|&key| band.contains(&key.into())).filter_map(score_of).collect();
        if scores.is_empty() {
            let [zero, lse] = [(0.0, format), (f64::NEG_INFINITY, Format::F32)]
                .map(|(value, format)| Expected::exactly(Value::Float(value), format));
            return (vec![zero; v.shape()[3] as usize], lse);
        }

        let top = scores.iter().map(|score| score.0).fold(f64::NEG_INFINITY, f64::max);
        let mut columns = vec![Column::default(); v.shape()[3] as usize];
        let mut weights = Column::default();
        for &(score, slack, key) in &scores {
            let weight = (score - top).exp();
            let relative = slack + EXP_ROUNDINGS * roundoff * (1.0 + score.abs().max(top.abs()));
            let drift = weight * relative + weight.min(format.least_normal() * format.roundoff());
            weights.add(weight, drift, 1.0);
            for (column, value) in columns.iter_mut().zip(key_row(v, key)) {
                column.add(weight, drift, value.real());
            }
        }
        let total = weights.sum.value();
        let quotient = |column: &Column| {
            let value = column.sum.value() / total;
            let slack = (column.slack(format) + value.abs() * weights.slack(format)) / total;
            Expected { value: Value::Float(value), slack, format }
        };
        let slack = weights.slack(format) / total + EXP_ROUNDINGS * roundoff * (1.0 + top.abs() + total.ln());
        (
            columns.iter().map(quotient).collect(),
            Expected { value: Value::Float(top + total.ln()), slack, format: Format::F32 },
        )
    }
}

/// An element of attention over all keys, and its row's log-sum-exp, from those of each part of the keys.
pub fn merged(parts: &[[f64; 2]], format: Format) -> [Expected; 2] {
    let open = || parts.iter().filter(|[_, lse]| *lse != f64::NEG_INFINITY);
    let top = open().map(|[_, lse]| *lse).fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = open().map(|[_, lse]| (lse - top).exp()).sum();
    let terms = || open().map(|[value, lse]| value * (lse - top).exp() / total);
    // Each join rounds both results, and the log-sum-exp is always f32.
    let joins = parts.len() as f64 - 1.0;
    let drift = joins
        * EXP_ROUNDINGS
        * Format::F32.roundoff()
        * open().map(|[_, lse]| 2.0 + lse.abs()).fold(0.0, f64::max);
    let slack =
        terms().map(f64::abs).sum::<f64>() * (2.0 * drift + (joins - 1.0).max(0.0) * format.roundoff());
    let flushed = format.least_normal() * format.roundoff() * joins + format.accumulator().least_normal();
    [(terms().sum(), slack + flushed, format), (top + total.ln(), drift, Format::F32)]
        .map(|(value, slack, format)| Expected { value: Value::Float(value), slack, format })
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
