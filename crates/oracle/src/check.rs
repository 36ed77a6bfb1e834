//! Counting bad values.

use crate::{Format, Source, Value, for_each_point};

/// The bad values of a tensor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub nan: u64,
    pub infinite: u64,
    /// Finite values outside the range.
    pub out_of_range: u64,
    /// The coordinates of the first in row-major order.
    pub first: Option<Vec<u64>>,
}

/// Reads all of `x`. The bounds are inclusive, and are rounded to `format` if that is a float.
pub fn check(x: &dyn Source, format: Format, min: Option<Value>, max: Option<Value>) -> Findings {
    let [min, max] =
        [min, max].map(|bound| bound.map(|b| if format.is_float() { format.cast(b) } else { b }));
    let mut findings = Findings::default();
    for_each_point(x.shape(), |at| {
        let value = x.at(at);
        let outside =
            min.is_some_and(|min| is_less(value, min)) || max.is_some_and(|max| is_less(max, value));
        let count = match value.real() {
            real if real.is_nan() => &mut findings.nan,
            real if real.is_infinite() => &mut findings.infinite,
            _ if outside => &mut findings.out_of_range,
            _ => return,
        };
        *count += 1;
        findings.first.get_or_insert_with(|| at.to_vec());
    });
    findings
}

/// Exact, even between an integer and a float that round to the same f64.
fn is_less(a: Value, b: Value) -> bool {
    a.real() < b.real() || (a.real() == b.real() && a.whole() < b.whole())
}
