//! What one launch may touch.

use crate::wide::round_down;

/// The alignment of segments and of regions of scratch, in bytes.
pub(crate) const ALIGNMENT: u64 = 256;

/// Every op works in a window of this many bytes, so no kernel's least piece may span more.
pub const SMALL_WINDOW: u64 = 256 << 10;

const LEAST_DEFAULT_SCRATCH: u64 = 32 << 20;
const MOST_DEFAULT_SCRATCH: u64 = 192 << 20;

/// The bounds that the planner keeps every launch inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes that one launch may address in one operand.
    pub window: u64,
    /// Bytes in one buffer of an operand. No window crosses from one buffer to the next.
    pub buffer: u64,
    /// Groups in one launch.
    pub grid: u64,
    /// Bytes of temporary memory in one call.
    pub scratch: u64,
    /// Multiply-adds in one launch: the points of its piece, unless the kernel says otherwise.
    pub work: u64,
}

impl Limits {
    pub const NONE: Self =
        Self { window: u64::MAX, buffer: u64::MAX, grid: u64::MAX, scratch: u64::MAX, work: u64::MAX };

    /// The lower of each pair of limits.
    #[must_use]
    pub fn lowered_by(self, other: Self) -> Self {
        Self {
            window: self.window.min(other.window),
            buffer: self.buffer.min(other.buffer),
            grid: self.grid.min(other.grid),
            scratch: self.scratch.min(other.scratch),
            work: self.work.min(other.work),
        }
    }

    /// The scratch budget of a device with `free` bytes free: a quarter, within 32 to 192 MiB.
    pub fn default_scratch(free: u64) -> u64 {
        (free >> 2).clamp(LEAST_DEFAULT_SCRATCH, MOST_DEFAULT_SCRATCH)
    }

    /// The buffer limit, rounded down so that every segment starts as aligned as its length allows.
    pub fn segment_bytes(&self) -> u64 {
        round_down(
            self.buffer,
            (self.buffer.min(ALIGNMENT).saturating_add(1).next_power_of_two() >> 1).max(8),
        )
    }
}
