//! Padding.

use crate::{Source, Value};

/// What lies beyond the ends of an axis. The names are NumPy's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Padding {
    Constant(Value),
    Edge,
    Reflect,
    Symmetric,
    Wrap,
}

/// Element `at` of `x` with `before` positions added at the start of each axis, and any number
/// at the end.
pub fn pad(x: &dyn Source, before: &[u64], padding: Padding, at: &[u64]) -> Value {
    let inside = (0..at.len()).map(|axis| stand_in(at[axis], before[axis], x.shape()[axis], padding));
    inside.collect::<Result<Vec<_>, _>>().map_or_else(|constant| constant, |inside| x.at(&inside))
}

/// The element that stands at a position of a padded axis, or else the constant.
pub(crate) fn stand_in(position: u64, before: u64, extent: u64, padding: Padding) -> Result<u64, Value> {
    let (position, extent) = (i128::from(position) - i128::from(before), i128::from(extent));
    // The axis is laid end to end, every other copy backwards; `reflect` shares the ends.
    let mirrored = |length: i128| match position.div_euclid(length) % 2 {
        0 => position.rem_euclid(length),
        _ => extent - 1 - position.rem_euclid(length),
    };
    Ok(match padding {
        _ if (0..extent).contains(&position) => position,
        Padding::Constant(value) => return Err(value),
        _ if extent == 1 => 0,
        Padding::Edge => position.clamp(0, extent - 1),
        Padding::Reflect => mirrored(extent - 1),
        Padding::Symmetric => mirrored(extent),
        Padding::Wrap => position.rem_euclid(extent),
    } as u64)
}
