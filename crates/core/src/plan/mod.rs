//! The planner: it cuts a problem into launches that each fit the limits.
//!
//! [`Plan`] halves a piece until it fits, and stages through scratch an operand that no cut can
//! make fit. [`check`] then holds each launch against the limits, by arithmetic of its own.
//! [`Schedule`] does both for a whole call before anything is written. [`Relay`] does the same for
//! a call whose host operands stream through the device.

mod checker;
mod cutter;
mod footprint;
mod matrices;
mod piece;
mod relay;
mod schedule;
mod staging;
mod tiler;
mod window;

pub use checker::check;
pub use cutter::Plan;
pub use matrices::Matrices;
pub use piece::Piece;
pub use relay::{Leg, Needs, Relay, Residence, Route, Shipment};
pub use schedule::{Cuts, Schedule, Summary};
pub use staging::{Transfer, transfers};
pub use window::{Place, Window, WindowDim};

use crate::problem::Problem;
use crate::{Kernel, Limits};

/// What the planner knows of an operand's storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub bytes: u64,
    /// No window may cross a multiple of this.
    pub segment_bytes: u64,
    /// The address of the first byte; only its alignment counts.
    pub base: u64,
}

impl Placement {
    /// One aligned block of any size, as scratch is.
    pub const UNBOUNDED: Self = Self { bytes: u64::MAX, segment_bytes: u64::MAX, base: 0 };
}

/// Everything that a plan depends on.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub problem: &'a Problem,
    pub kernel: &'a dyn Kernel,
    /// One for each operand.
    pub placements: &'a [Placement],
    pub limits: Limits,
}

/// One run of a kernel over one piece.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The box of the problem to compute, in 64-bit logical coordinates.
    pub piece: Piece,
    /// One for each operand, with the operand's dims.
    pub windows: Vec<Window>,
    /// Whether earlier launches covered the start of the reduced axes and left their state.
    pub resumes: bool,
    /// Whether this launch reaches the end of the reduced axes. If not, it leaves its state for the
    /// next, and writes the output only if it [completes](Problem::completes) its box.
    pub finishes: bool,
    /// Where that state lies: bytes, with a dim for each parallel axis and a last one of the
    /// kernel's `carry_bytes`. None if the launch has the reduced axes to itself.
    pub carry: Option<Window>,
    /// The scratch that the kernel asked for, aligned to 256 bytes.
    pub workspace: Option<Window>,
    /// How many groups cover the piece.
    pub groups: u64,
}

impl Launch {
    /// Every window, the carry and the workspace included.
    pub fn all_windows(&self) -> impl Iterator<Item = &Window> {
        self.windows.iter().chain(&self.carry).chain(&self.workspace)
    }

    /// Bytes of scratch that must exist for this launch.
    pub fn scratch_bytes(&self) -> u64 {
        let in_scratch = self.all_windows().filter(|window| window.place() == Place::Scratch);
        in_scratch.map(|window| window.bytes().end).max().unwrap_or(0)
    }
}
