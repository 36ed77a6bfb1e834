//! An earlier report, whose faults are not new.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::outcome::{Outcome, Verdict};
use super::target::Target;
use crate::Failure;
use crate::text;
use crate::whole_file::FORMAT;

#[derive(Deserialize)]
struct Stored {
    id: String,
    verdict: Verdict,
    fault: Option<bool>,
    memory_limit: Option<u64>,
}

/// Whether a fault only denies a result. Wrong results, crashes and hangs turn into each other by chance.
fn is_denial(verdict: Verdict, memory_limit: Option<u64>) -> bool {
    verdict == Verdict::Refused || memory_limit.is_some()
}

/// For each case that was a fault, whether that was a denial.
#[derive(Default)]
pub struct Baseline(HashMap<String, bool>);

impl Baseline {
    pub fn read(path: &Path, target: &Target) -> Result<Self, Failure> {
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
            if let Some(other) = report["target"].as_str().filter(|other| *other != target.to_string()) {
                return Err(format!("it is of {other}, and not of {target}").into());
            }
            let cases: Vec<Stored> = serde_json::from_value(report["cases"].take())
                .map_err(|cause| format!("its cases are not those of a probe ({cause})"))?;
            let is_fault = |case: &Stored| case.fault.unwrap_or(case.verdict < Verdict::Right);
            Ok(Self(
                cases
                    .into_iter()
                    .filter(is_fault)
                    .map(|case| (case.id, is_denial(case.verdict, case.memory_limit)))
                    .collect(),
            ))
        };
        read().map_err(|cause| {
            let cause = text::line(&cause.to_string(), 200);
            format!("cannot use {} as a baseline: {cause}; give a file from probe --json", path.display())
                .into()
        })
    }

    /// A denial excuses only another.
    pub fn knows(&self, outcome: &Outcome) -> bool {
        let excuses = |&was_denial: &bool| !was_denial || is_denial(outcome.verdict, outcome.memory_limit);
        outcome.fault && self.0.get(&outcome.id).is_some_and(excuses)
    }
}
