//! Judging and cutting calls that another library runs.
//!
//! Each op describes its [`Anatomy`], and says what the oracle expects of one element. From those, this
//! module verifies anyone's result and cuts a call into parts. What it exports serves this project's own
//! front doors, and may change in any release.

mod anatomy;
mod damage;
mod frame;
mod given;
mod judge;
mod parts;
mod points;
mod reader;
mod verify;

use truespan_core::Result;
use truespan_core::problem::View;
use truespan_oracle::Expected;

pub use anatomy::Anatomy;
pub(crate) use anatomy::{F32_BYTES, Link, Links};
pub use damage::Located;
pub(crate) use given::held;
pub use given::{Given, format_of};
pub use judge::{Point, Sample};
pub use parts::{Part, window_of};
pub(crate) use points::spread;
pub use verify::{Report, Seen, Verify};

/// What an op adds to its definition, so that it can be audited. The arguments have passed its checks, and
/// its result is not empty.
pub trait Audited {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy>;

    /// The right value of one element of the result.
    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected>;

    /// Where the row of that element lies in the second result, and the right value there.
    fn expected_second(&self, _given: &Given<'_>, _at: &[u64]) -> Result<(Point, Expected)> {
        Err(truespan_core::error!(Shape, "this call has one result; give no second"))
    }

    /// Positions on axes of the result that only the arguments' values single out.
    fn landmarks(&self, _given: &Given<'_>) -> Result<Vec<(usize, u64)>> {
        Ok(Vec::new())
    }
}
