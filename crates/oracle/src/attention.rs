//! Scaled dot-product attention.

use crate::sum::{Sum, dot};
use crate::{Expected, Format, Source, Value};

/// Roundings of the accumulator allowed in one exponential, and for each unit of its argument.
const EXP_ROUNDINGS: f64 = 8.0;
/// Independent errors of at most `e` each sum to less than this times the root of `Σ e²`.
const DEVIATIONS: f64 = 3.0;

/// The options of attention.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attention {
    /// `1 / sqrt(head dim)` if none.
    pub scale: Option<f64>,
    /// If causal, key `j` is open to query `i` where `j <= i + diagonal`.
    pub diagonal: Option<i64>,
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
    pub fn row(&self, [q, k, v]: [&dyn Source; 3], format: Format, at: &[u64]) -> Vec<Expected> {
        let (heads, sequence) = if self.sequence_first { (2, 1) } else { (1, 2) };
        let query = q.line(&[at[0], at[1], at[2], 0], 3);
        let key_row = |side: &dyn Source, key: u64| {
            let mut through = [at[0], 0, 0, 0];
            (through[heads], through[sequence]) = (at[heads] / (q.shape()[heads] / k.shape()[heads]), key);
            side.line(&through, 3)
        };
        let last_open = self.diagonal.map_or(i128::MAX, |shift| i128::from(at[sequence]) + i128::from(shift));
        let open = (0..k.shape()[sequence]).take_while(|&key| i128::from(key) <= last_open);
        let scale = self.scale.unwrap_or(1.0 / (query.len() as f64).sqrt());
        let scores: Vec<(f64, f64)> = open
            .map(|key| dot(query.iter().copied().zip(key_row(k, key)), format))
            .map(|product| (product.value.real() * scale, product.slack * scale.abs()))
            .collect();
        if scores.is_empty() {
            return vec![Expected::exactly(Value::Float(0.0), format); v.shape()[3] as usize];
        }

        let top = scores.iter().map(|score| score.0).fold(f64::NEG_INFINITY, f64::max);
        let roundoff = format.accumulator().roundoff();
        let mut columns = vec![Column::default(); v.shape()[3] as usize];
        let mut weights = Column::default();
        for (key, &(score, slack)) in scores.iter().enumerate() {
            let weight = (score - top).exp();
            let relative = slack + EXP_ROUNDINGS * roundoff * (1.0 + score.abs().max(top.abs()));
            let drift = weight * relative + weight.min(format.least_normal() * format.roundoff());
            weights.add(weight, drift, 1.0);
            for (column, value) in columns.iter_mut().zip(key_row(v, key as u64)) {
                column.add(weight, drift, value.real());
            }
        }
        let total = weights.sum.value();
        let quotient = |column: &Column| {
            let value = column.sum.value() / total;
            let slack = (column.slack(format) + value.abs() * weights.slack(format)) / total;
            Expected { value: Value::Float(value), slack, format }
        };
        columns.iter().map(quotient).collect()
    }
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
