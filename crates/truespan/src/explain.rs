//! What a call will do.

use std::fmt;

use truespan_core::plan::{Cuts, Summary};

use crate::Device;

/// The plan of one call. It prints as a short table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The op and its inputs, as in `matmul(f32[2, 3], f32[3])`.
    pub call: String,
    /// Where it runs.
    pub device: Device,
    /// The kernel's name. Names may change between releases.
    pub kernel: String,
    /// How many launches it takes, the copies that stage operands included.
    pub launches: u64,
    /// Bytes of temporary memory on the device.
    pub scratch_bytes: u64,
    /// Bytes of temporary memory on the host, in which the pieces of streamed views are packed.
    pub host_scratch_bytes: u64,
    /// The most bytes that a launch addresses in one operand.
    pub window_bytes: u64,
    /// Bytes that travel between devices, both ways together.
    pub transfer_bytes: u64,
    /// Which kinds of cut the planner took.
    pub cuts: Cuts,
}

impl Explanation {
    pub(crate) fn new(call: String, device: Device, kernel: String, summary: Summary) -> Self {
        let Summary {
            launches,
            scratch_bytes,
            host_scratch_bytes,
            transfer_bytes,
            widest_window: window_bytes,
            cuts,
        } = summary;
        Self {
            call,
            device,
            kernel,
            launches,
            scratch_bytes,
            host_scratch_bytes,
            window_bytes,
            transfer_bytes,
            cuts,
        }
    }
}

struct Bytes(u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
        match units.into_iter().find(|unit| self.0 as f64 >= unit.0) {
            Some((size, unit)) => write!(f, "{:.1} {unit}", self.0 as f64 / size),
            None => write!(f, "{} B", self.0),
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} on {}", self.call, self.device)?;
        writeln!(f, "  kernel    {}", self.kernel)?;
        write!(f, "  launches  {}", self.launches)?;
        let kinds =
            [(self.cuts.parallel, "parallel"), (self.cuts.reduced, "reduced"), (self.cuts.halo, "halo")];
        let cut: Vec<&str> = kinds.into_iter().filter_map(|(taken, name)| taken.then_some(name)).collect();
        if !cut.is_empty() {
            write!(f, ", cut along {} axes", cut.join(" and "))?;
        }
        write!(f, "\n  window    {}", Bytes(self.window_bytes))?;
        write!(f, "\n  scratch   {}", Bytes(self.scratch_bytes))?;
        if self.cuts.staged {
            write!(f, ", through which operands are staged")?;
        }
        if self.transfer_bytes > 0 {
            write!(f, "\n  transfer  {}", Bytes(self.transfer_bytes))?;
        }
        if self.cuts.streamed {
            write!(f, ", streamed in pieces")?;
        }
        if self.host_scratch_bytes > 0 {
            write!(f, " that are packed in {} on the host", Bytes(self.host_scratch_bytes))?;
        }
        Ok(())
    }
}
