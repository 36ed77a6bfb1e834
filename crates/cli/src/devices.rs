//! `truespan devices`.

use std::fmt;

use serde::Serialize;
use serde_json::json;
use truespan::Device;

use crate::output::say;
use crate::{COULD_NOT_RUN, Conclusion, FINE, Failure, units};

/// A usable device, in words.
#[derive(Serialize)]
pub struct Description {
    name: String,
    hardware: String,
    detail: String,
    total_bytes: u64,
    free_bytes: u64,
}

impl From<Device> for Description {
    fn from(device: Device) -> Self {
        Self {
            name: device.to_string(),
            hardware: device.name(),
            detail: device.detail(),
            total_bytes: device.total_memory(),
            free_bytes: device.free_memory(),
        }
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (free, total) = (units::bytes(self.free_bytes), units::bytes(self.total_bytes));
        write!(f, "{} ({}), {free} free of {total}", self.hardware, self.detail)
    }
}

pub fn run() -> Result<Conclusion, Failure> {
    let (mut present, mut absent) = (Vec::new(), Vec::new());
    for report in truespan::devices() {
        match report.device.map(Description::from) {
            Ok(description) => {
                say(format_args!("{:<8}{description}", report.name))?;
                present.push(description);
            }
            Err(reason) => {
                say(format_args!("{:<8}{reason}", report.name))?;
                absent.push(json!({ "name": report.name, "reason": reason.to_string() }));
            }
        }
    }
    let status = if present.is_empty() { COULD_NOT_RUN } else { FINE };
    Ok(Conclusion { status, document: json!({ "devices": present, "absent": absent }) })
}
