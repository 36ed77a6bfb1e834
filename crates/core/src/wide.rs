//! Address arithmetic in 128 bits, and the saturating ways back to 64.

/// `steps * stride`, which cannot overflow 128 bits.
pub(crate) fn distance(steps: u64, stride: i64) -> i128 {
    i128::from(steps).wrapping_mul(i128::from(stride))
}

pub(crate) fn clamp_unsigned(value: i128) -> u64 {
    u64::try_from(value.max(0)).unwrap_or(u64::MAX)
}

/// `value` modulo 2^64.
pub(crate) fn wrap_unsigned(value: i128) -> u64 {
    clamp_unsigned(value & i128::from(u64::MAX))
}

pub(crate) fn clamp_signed(value: i128) -> i64 {
    i64::try_from(value).unwrap_or(if value < 0 { i64::MIN } else { i64::MAX })
}

pub(crate) fn product(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(1, u64::saturating_mul)
}

/// `value / divisor`, with a zero divisor read as one.
pub(crate) fn quotient(value: u64, divisor: u64) -> u64 {
    value.checked_div(divisor).unwrap_or(value)
}

pub(crate) fn round_down(value: u64, step: u64) -> u64 {
    quotient(value, step).saturating_mul(step.max(1))
}

pub(crate) fn round_up(value: u64, step: u64) -> u64 {
    value.checked_next_multiple_of(step.max(1)).unwrap_or(u64::MAX)
}

/// The lowest and highest element of a box, relative to its first one.
pub(crate) fn reach(dims: impl IntoIterator<Item = (u64, i64)>) -> (i128, i128) {
    dims.into_iter().fold((0, 0), |(low, high), (extent, stride)| {
        let far = distance(extent.saturating_sub(1), stride);
        (low.saturating_add(far.min(0)), high.saturating_add(far.max(0)))
    })
}
