//! The founding workloads, each run on a device and held against the oracle.
//!
//! Inputs are random values made on the device, so every element depends on its 64-bit index.
//! Outputs are poisoned before each run.

mod attention;
mod boundaries;
mod check;
mod host;
mod matvec;
mod pad;
mod patch_embed;
mod products;
mod session;

use serde::{Serialize, Serializer};
use truespan::Device;

use self::session::{Checked, Session};

pub struct Workload {
    pub name: &'static str,
    cases: fn(&Session<'_>) -> Checked<()>,
}

pub static WORKLOADS: [Workload; 5] = [
    Workload { name: "matvec", cases: matvec::cases },
    Workload { name: "pad", cases: pad::cases },
    Workload { name: "patch-embed", cases: patch_embed::cases },
    Workload { name: "attention", cases: attention::cases },
    Workload { name: "check", cases: check::cases },
];

impl Workload {
    /// Runs every case that the settings allow. One that goes wrong does not stop the others.
    pub fn run(&self, settings: &Settings, observer: &dyn Observer) {
        let session = Session { workload: self.name, settings, observer };
        if let Err(flaw) = (self.cases)(&session) {
            session.case("preparing the inputs".into(), || Err(flaw));
        }
    }
}

pub struct Settings {
    pub device: Device,
    /// Bytes of the device's memory for operands and scratch.
    pub memory: u64,
    /// Whether to run every size and layout, with no regard for time.
    pub full: bool,
    /// Damages each result before it is checked.
    #[cfg(test)]
    pub tamper: Option<fn(&truespan::Tensor)>,
}

impl Settings {
    pub fn new(device: Device, memory: u64, full: bool) -> Self {
        Self {
            device,
            memory,
            full,
            #[cfg(test)]
            tamper: None,
        }
    }
}

/// Hears how the workloads are getting on.
pub trait Observer {
    fn working_on(&self, activity: String);
    fn finished(&self, case: Case);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Right,
    Wrong,
    /// An error stopped it before it could be judged.
    Failed,
    Skipped,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Right => "right",
            Self::Wrong => "wrong",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Serialize)]
pub struct Case {
    pub workload: &'static str,
    pub name: String,
    pub verdict: Verdict,
    /// What was checked, what was wrong, or why the case did not run.
    pub notes: Vec<String>,
    /// Only a right result has a speed worth knowing.
    #[serde(flatten)]
    pub measurement: Option<Measurement>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Measurement {
    /// The fastest run.
    pub seconds: f64,
    pub rate: f64,
    pub rate_unit: &'static str,
    pub scratch_bytes: u64,
}
