//! A right answer, and how far from it a result may lie.

use std::fmt;

use crate::{Format, Value};

/// The exact value of an output element, before it is rounded to the output's format.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub value: Value,
    /// The error that a right kernel may have made before it rounds its result.
    pub slack: f64,
    pub format: Format,
}

impl Expected {
    /// An element of `full`, `copy` or any other op that makes no error but its one rounding.
    pub fn exactly(value: Value, format: Format) -> Self {
        Self { value, slack: 0.0, format }
    }

    /// Likewise, but a zero may have either sign.
    pub(crate) fn either_zero(value: Value, format: Format) -> Self {
        let is_zero = format.is_float() && value.real() == 0.0;
        Self { value, slack: if is_zero { f64::from_bits(1) } else { 0.0 }, format }
    }

    /// Whether `seen` is the rounding of some number within the slack of the value.
    pub fn admits(&self, seen: Value) -> bool {
        let (value, real) = (self.value.real(), seen.real());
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
