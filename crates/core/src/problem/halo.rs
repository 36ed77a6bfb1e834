//! Dims that are read beside, and beyond, the position being written.

use std::ops::Range;
use std::str::FromStr;

use crate::wide::{clamp_signed, clamp_unsigned};
use crate::{Error, Result, error};

/// What lies beyond the ends of an axis. The names are NumPy's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// One value.
    #[default]
    Constant,
    /// The nearest element.
    Edge,
    /// The mirror image, without repeating the end.
    Reflect,
    /// The mirror image, repeating the end.
    Symmetric,
    /// The axis again.
    Wrap,
}

impl FromStr for PadMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "constant" => Self::Constant,
            "edge" => Self::Edge,
            "reflect" => Self::Reflect,
            "symmetric" => Self::Symmetric,
            "wrap" => Self::Wrap,
            _ => {
                return Err(error!(
                    Shape,
                    "unknown mode {name:?}; use constant, edge, reflect, symmetric or wrap"
                ));
            }
        })
    }
}

/// Position `i` of the dim's axis, at position `t` of the tap axis, reads
/// `(i * step + t * dilation - before) / divisor`, rounded down and brought inside the dim as `mode` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Halo {
    pub step: u64,
    /// The tap axis and its dilation.
    pub tap: Option<(usize, u64)>,
    pub before: u64,
    pub divisor: u64,
    pub mode: PadMode,
}

impl Halo {
    /// That of a dim that starts `before` positions into its axis.
    pub const fn padding(before: u64, mode: PadMode) -> Self {
        Self { step: 1, tap: None, before, divisor: 1, mode }
    }

    /// The position read, before it is brought inside the dim.
    pub fn unbounded(&self, position: u64, tap: u64) -> i64 {
        self.divided(position, tap).0
    }

    /// [`Self::unbounded`], and the remainder of its division.
    pub fn divided(&self, position: u64, tap: u64) -> (i64, u64) {
        let times = |count: u64, step: u64| i128::from(count).saturating_mul(step.into());
        let padded = times(position, self.step).saturating_add(times(tap, self.tap.map_or(0, |tap| tap.1)));
        let (dividend, divisor) = (padded.saturating_sub(self.before.into()), i128::from(self.divisor));
        if divisor == 1 {
            return (clamp_signed(dividend), 0);
        }
        let [quotient, remainder] =
            [dividend.checked_div_euclid(divisor), dividend.checked_rem_euclid(divisor)];
        (clamp_signed(quotient.unwrap_or(0)), clamp_unsigned(remainder.unwrap_or(0)))
    }

    /// What stands for the unbounded `position` when only `held` of the dim's `extent` elements are in
    /// reach. A piece turns or wraps only at the ends of what it holds, so from there on the same mode
    /// applied to those elements reads the same. Where the mode repeats, the result is not negative.
    pub fn within(&self, position: i64, extent: u64, held: Range<u64>) -> i64 {
        if matches!(self.mode, PadMode::Constant | PadMode::Edge) {
            return position.saturating_sub_unsigned(held.start);
        }
        let length = held.end.saturating_sub(held.start);
        let source = |position| self.source(position, extent).map(|source| source.wrapping_sub(held.start));
        let first = source(position).unwrap_or(0).cast_signed();
        let runs_forwards = self.mode == PadMode::Wrap
            || self.source(first.saturating_add(1), length) == source(position.saturating_add(1));
        let mirror = self.period(length.into()).saturating_sub((self.mode == PadMode::Symmetric).into());
        if runs_forwards { first } else { clamp_signed(mirror).saturating_sub(first) }
    }

    /// A result of [`Self::within`], moved by whole periods so that most of the `count` positions from it on
    /// lie inside the dim, if any do.
    pub fn centred(&self, position: i64, count: u64, length: u64) -> i64 {
        if matches!(self.mode, PadMode::Constant | PadMode::Edge) {
            return position;
        }
        let half = i128::from(count / 2);
        let middle = half.saturating_add(position.into()).checked_rem_euclid(self.period(length.into()));
        middle.map_or(position, |middle| clamp_signed(middle.saturating_sub(half)))
    }

    /// The element of a dim of length `extent` that stands at `position`; none for a constant.
    pub fn source(&self, position: i64, extent: u64) -> Option<u64> {
        let (position, length) = (i128::from(position), i128::from(extent));
        let last = length.saturating_sub(1);
        let phase = position.checked_rem_euclid(self.period(length)).unwrap_or(0);
        let inside = match self.mode {
            _ if (0..length).contains(&position) => position,
            PadMode::Constant => return None,
            PadMode::Edge => position.clamp(0, last),
            _ if phase <= last => phase,
            PadMode::Reflect => self.period(length).saturating_sub(phase),
            _ => self.period(length).saturating_sub(phase).saturating_sub(1),
        };
        Some(clamp_unsigned(inside))
    }

    /// The least range of elements that holds the sources of positions `low` to `high` inclusive.
    pub fn hull(&self, low: i64, high: i64, extent: u64) -> Range<u64> {
        let (Some(first), Some(last)) = (self.source(low, extent), self.source(high, extent)) else {
            let end = clamp_unsigned(i128::from(high).saturating_add(1)).min(extent);
            let start = clamp_unsigned(low.into());
            return if start < end { start..end } else { 0..0 };
        };
        let (mut start, mut end) = (first.min(last), first.max(last).saturating_add(1));
        if self.mode != PadMode::Edge {
            let period = self.period(extent.into());
            let passes = |phase: i128| {
                let ahead = phase.saturating_sub(low.into()).checked_rem_euclid(period).unwrap_or(0);
                ahead <= i128::from(high).saturating_sub(low.into())
            };
            start = if passes(0) { 0 } else { start };
            end = if passes(extent.saturating_sub(1).into()) { extent } else { end };
        }
        start..end
    }

    fn period(&self, length: i128) -> i128 {
        match self.mode {
            PadMode::Reflect => length.saturating_sub(1).saturating_mul(2),
            PadMode::Symmetric => length.saturating_mul(2),
            _ => length,
        }
    }
}
