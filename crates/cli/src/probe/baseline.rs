//! An earlier report, whose faults are not new.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::outcome::{Outcome, Verdict};
use crate::Failure;
use crate::text;
use crate::whole_file::FORMAT;

#[derive(Deserialize)]
struct Stored {
    id: String,
    verdict: Verdict,
    fault: Option<bool>,
}

/// The verdict of each case that was a fault.
#[derive(Default)]
pub struct Baseline(HashMap<String, Verdict>);

impl Baseline {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let read = || -> Result<Self, Failure> {
            let bytes = std::fs::read(path)?;
            let mut report: Value =
                serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
                    .map_err(|cause| format!("it is not JSON in UTF-8 ({cause})"))?;
            match report.get("format") {
                Some(format) if *format == FORMAT => {}
                Some(format) => {
                    return Err(
                        format!("it has format {format}, and this truespan reads format {FORMAT}").into()
                    );
                }
                None => return Err("it names no format".into()),
            }
            let cases: Vec<Stored> = serde_json::from_value(report["cases"].take())
                .map_err(|cause| format!("its cases are not those of a probe ({cause})"))?;
            let is_fault = |case: &Stored| case.fault.unwrap_or(case.verdict < Verdict::Right);
            Ok(Self(cases.into_iter().filter(is_fault).map(|case| (case.id, case.verdict)).collect()))
        };
        read().map_err(|cause| {
            let cause = text::line(&cause.to_string(), 200);
            format!("cannot use {} as a baseline: {cause}; give a file from probe --json", path.display())
                .into()
        })
    }

    /// A refusal does not excuse a wrong result, a crash or a hang. Those three turn into each other by chance.
    pub fn knows(&self, outcome: &Outcome) -> bool {
        let excuses = |&earlier: &Verdict| earlier != Verdict::Refused || outcome.verdict == Verdict::Refused;
        outcome.fault && self.0.get(&outcome.id).is_some_and(excuses)
    }
}
