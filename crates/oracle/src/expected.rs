//! A right answer, and how far from it a result may lie.

use std::fmt;

use crate::sum::LONGEST_CHAIN;
use crate::{Format, Value};

/// The exact value of an output element, before it is rounded to the output's format.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub value: Value,
    /// The error that a right kernel may have made before it rounds its result.
    pub slack: f64,
    pub format: Format,
    /// The size of the values that another library may round to the format on its way.
    swing: f64,
    /// Whether the value is only a limit, for which NaN is as good.
    is_limit: bool,
}

/// Another library may err this many times as much as ours may, and round this many values on its way.
const LEEWAY: f64 = 4.0;

impl Expected {
    /// An element of `full`, `copy` or any other op that makes no error but its one rounding.
    pub fn exactly(value: Value, format: Format) -> Self {
        Self { value, slack: 0.0, format, swing: 0.0, is_limit: false }
    }

    pub(crate) fn within(value: f64, slack: f64, format: Format) -> Self {
        Self { value: Value::Float(value), slack, format, swing: value.abs(), is_limit: false }
    }

    /// Notes that values of this size come up on the way.
    pub(crate) fn swinging(self, swing: f64) -> Self {
        Self { swing: self.swing.max(swing), ..self }
    }

    /// Notes whether the value was found by dividing by infinity.
    pub(crate) fn as_limit(self, is_limit: bool) -> Self {
        Self { is_limit, ..self }
    }

    /// What any sound library may give. It may sum all its `terms` in one chain, and round on the way, to
    /// the format or else by `roundoff`.
    #[must_use]
    pub fn of_any_library(self, terms: u64, roundoff: f64) -> Self {
        if self.slack == 0.0 {
            return Self::either_zero(self.value, self.format).as_limit(self.is_limit);
        }
        let chain = (terms as f64 / LONGEST_CHAIN).max(1.0).sqrt();
        let rounding = roundoff.max(self.format.roundoff()) * (self.swing + self.format.least_normal());
        // Along a chain of like terms the roundings are alike too, so they add up and do not cancel.
        let drift = (terms as f64).min(LONGEST_CHAIN) / 2.0 * self.format.accumulator().roundoff();
        Self { slack: LEEWAY * (self.slack * chain + rounding) + drift * self.value.real().abs(), ..self }
    }

    /// Likewise, but a zero may have either sign.
    pub(crate) fn either_zero(value: Value, format: Format) -> Self {
        let is_zero = format.is_float() && value.real() == 0.0;
        Self { slack: if is_zero { f64::from_bits(1) } else { 0.0 }, ..Self::exactly(value, format) }
    }

    /// Whether `seen` is the rounding of some number within the slack of the value.
    pub fn admits(&self, seen: Value) -> bool {
        let (value, real) = (self.value.real(), seen.real());
        if self.is_limit && real.is_nan() {
            return true;
        }
        if self.slack > 0.0 && value.is_finite() {
            let end = |sign: f64| self.format.cast(Value::Float(value + sign * self.slack)).real();
            return (end(-1.0)..=end(1.0)).contains(&real);
        }
        match self.format.cast(self.value) {
            Value::Float(rounded) if rounded.is_nan() => real.is_nan(),
            Value::Float(rounded) => rounded.to_bits() == real.to_bits(),
            whole => whole == seen,
        }
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.slack > 0.0 {
            write!(f, "{} ± {:.1e}", self.value, self.slack)
        } else {
            write!(f, "{}", self.format.cast(self.value))
        }
    }
}
