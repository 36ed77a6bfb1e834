//! A whole run.

use serde::Serialize;

use super::bench::Platform;
use super::outcome::{Outcome, Verdict};

#[derive(Serialize)]
pub struct Report {
    pub target: String,
    #[serde(flatten)]
    pub platform: Platform,
    pub truespan: &'static str,
    pub max_memory_bytes: u64,
    pub quick: bool,
    /// Whether every chosen case was reached.
    pub complete: bool,
    pub seconds: f64,
    pub cases: Vec<Outcome>,
}

impl Report {
    pub fn count(&self, verdict: Verdict) -> usize {
        self.cases.iter().filter(|case| case.verdict == verdict).count()
    }

    pub fn faults(&self) -> impl Iterator<Item = &Outcome> {
        self.cases.iter().filter(|case| case.fault)
    }

    /// The versions and the hardware, as the framework gave them.
    pub fn platform(&self) -> String {
        let versions = self.platform.versions.iter().map(|(name, version)| format!("{name} {version}"));
        versions.chain(self.platform.hardware.clone()).collect::<Vec<_>>().join(", ")
    }

    pub fn summary(&self) -> String {
        let counts = Verdict::ALL.map(|verdict| format!("{} {verdict}", self.count(verdict))).join(", ");
        let (faults, known) = (self.faults().count(), self.faults().filter(|case| case.known).count());
        let known = if known > 0 { format!(", {known} of them in the baseline") } else { String::new() };
        let cut_short = if self.complete { "" } else { " The run was cut short." };
        format!("{counts}, in {:.0} s. Faults: {faults}{known}.{cut_short}", self.seconds)
    }
}
