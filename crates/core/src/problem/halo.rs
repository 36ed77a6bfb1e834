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
/// `i * step + t * dilation - before`, brought inside the dim as `mode` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Halo {
    pub step: u64,
    /// The tap axis and its dilation.
    pub tap: Option<(usize, u64)>,
    pub before: u64,
    pub mode: PadMode,
}

impl Halo {
    /// The position read, before it is brought inside the dim.
    pub fn unbounded(&self, position: u64, tap: u64) -> i64 {
        let dilation = self.tap.map_or(0, |tap| tap.1);
        let padded = position.saturating_mul(self.step).saturating_add(tap.saturating_mul(dilation));
        clamp_signed(i128::from(padded).saturating_sub(self.before.into()))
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
