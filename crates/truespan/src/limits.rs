//! Limits that a caller sets.

use std::cell::Cell;

/// Bounds on what one launch may touch. They can only lower a device's own, and they never
/// change a result's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limits(pub(crate) truespan_core::Limits);

thread_local! {
    static IN_FORCE: Cell<Limits> = const { Cell::new(Limits::NONE) };
}

impl Limits {
    /// No bounds beyond the device's own.
    pub const NONE: Self = Self(truespan_core::Limits::NONE);

    /// Bytes of temporary memory in one call.
    pub const fn scratch(mut self, bytes: u64) -> Self {
        self.0.scratch = bytes;
        self
    }

    /// Bytes that one launch may address in one operand.
    pub const fn window(mut self, bytes: u64) -> Self {
        self.0.window = bytes;
        self
    }

    /// Bytes in one buffer of a tensor.
    pub const fn buffer(mut self, bytes: u64) -> Self {
        self.0.buffer = bytes;
        self
    }

    /// Groups in one launch.
    pub const fn grid(mut self, groups: u64) -> Self {
        self.0.grid = groups;
        self
    }

    /// The lower of each pair of limits.
    pub fn lowered_by(self, other: Self) -> Self {
        Self(self.0.lowered_by(other.0))
    }

    pub(crate) fn in_force() -> Self {
        IN_FORCE.get()
    }
}

/// Runs `work` with this thread's limits lowered.
///
/// ```
/// use truespan::{DType, Limits};
///
/// let ones = truespan::full(&[64, 64], 1, DType::F32).run()?;
/// let plan = truespan::limits(Limits::NONE.window(4096), || truespan::copy(&ones).explain())?;
/// assert_eq!(plan.launches, 4);
/// # Ok::<(), truespan::Error>(())
/// ```
pub fn limits<T>(lowered: Limits, work: impl FnOnce() -> T) -> T {
    struct Restore(Limits);
    impl Drop for Restore {
        fn drop(&mut self) {
            IN_FORCE.set(self.0);
        }
    }
    let _restore = Restore(IN_FORCE.replace(Limits::in_force().lowered_by(lowered)));
    work()
}
