//! Sums of products, and the error that a right kernel may make in one.
//!
//! The worst-case bound, `n · roundoff · Σ|term|`, would hide a dropped term from a few thousand
//! terms on. The one here takes rounding errors to be independent, and scales them by how far the
//! partial sums really range.

use crate::{Expected, Format, Value};

/// Sums are promised to have two levels, so no chain of additions counts as longer than this.
pub(crate) const LONGEST_CHAIN: f64 = 4096.0;
/// Matrix units truncate once for every so many 16-bit products, so those errors add up.
const TERMS_PER_TRUNCATION: f64 = 8.0;

/// A sum of floats, compensated so that its own error does not count.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sum {
    total: f64,
    lost: f64,
    magnitude: f64,
    lowest: f64,
    highest: f64,
    terms: f64,
}

impl Sum {
    #[inline]
    pub fn add(&mut self, term: f64) {
        let total = self.total + term;
        let taken = total - self.total;
        self.lost += (self.total - (total - taken)) + (term - taken);
        self.total = total;
        self.magnitude += term.abs();
        self.lowest = if total < self.lowest { total } else { self.lowest };
        self.highest = if total > self.highest { total } else { self.highest };
        self.terms += 1.0;
    }

    pub fn value(&self) -> f64 {
        if self.total.is_finite() { self.total + self.lost } else { self.total }
    }

    pub fn terms(&self) -> f64 {
        self.terms
    }

    /// How large partial sums may be, in this order or another.
    pub fn swing(&self) -> f64 {
        (self.highest - self.lowest).max(self.magnitude / self.terms.max(1.0).sqrt())
    }

    /// The sum as a result of a kernel whose inputs have this format.
    pub fn expected(&self, format: Format) -> Expected {
        Expected::within(self.value(), self.slack(format), format).swinging(self.swing())
    }

    /// The products of two runs, summed quickly. Its slack takes the partial sums to range as far as they could.
    pub fn of_products_roughly(left: &[f64], right: &[f64]) -> Self {
        let (mut totals, mut magnitudes) = ([0.0; 8], [0.0; 8]);
        let ((lefts, left_rest), (rights, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
        let mut add = |left: &[f64], right: &[f64]| {
            for (lane, (a, b)) in left.iter().zip(right).enumerate() {
                totals[lane] += a * b;
                magnitudes[lane] += (a * b).abs();
            }
        };
        lefts.iter().zip(rights).for_each(|(left, right)| add(left, right));
        add(left_rest, right_rest);
        let (total, magnitude) = (totals.iter().sum(), magnitudes.iter().sum());
        Self { total, magnitude, highest: magnitude, terms: left.len() as f64, ..Self::default() }
    }

    /// Adds the products of two runs of terms.
    pub fn add_products(&mut self, left: &[f64], right: &[f64]) {
        // A copy stays in registers.
        let mut sum = *self;
        left.iter().zip(right).for_each(|(a, b)| sum.add(a * b));
        *self = sum;
    }

    /// The error allowed to a kernel whose inputs have this format.
    pub fn slack(&self, format: Format) -> f64 {
        let mut roundings = 2.0 * self.terms.min(LONGEST_CHAIN).sqrt();
        if format.size() == 2 {
            roundings += (self.terms / TERMS_PER_TRUNCATION).min(LONGEST_CHAIN);
        }
        let kept_in = format.accumulator();
        let flushed = self.terms * kept_in.least_normal();
        kept_in.roundoff() * (2.0 * self.magnitude + roundings * (self.highest - self.lowest)) + flushed
    }
}

impl FromIterator<f64> for Sum {
    fn from_iter<I: IntoIterator<Item = f64>>(terms: I) -> Self {
        let mut sum = Self::default();
        terms.into_iter().for_each(|term| sum.add(term));
        sum
    }
}

/// The sum of the products of `pairs`. Integers wrap, and bools give whether any product is true.
pub(crate) fn dot(pairs: impl Iterator<Item = (Value, Value)>, format: Format) -> Expected {
    if !format.is_float() {
        let total = pairs.fold(0i128, |sum, (a, b)| sum.wrapping_add(a.whole().wrapping_mul(b.whole())));
        return Expected::exactly(Value::Int(total), format);
    }
    pairs.map(|(a, b)| a.real() * b.real()).collect::<Sum>().expected(format)
}
