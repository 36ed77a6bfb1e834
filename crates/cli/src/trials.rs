//! Whether a wgpu adapter's cooperative kernels passed the trial that precedes their first use.

use std::fmt;

use serde::Serialize;
use truespan::{DType, Device, DeviceKind, Tensor};

/// A kernel's name has this word if it is a cooperative one, or stands in for one that failed.
const COOPERATIVE: &str = "cooperative";

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Passed,
    Failed,
    NotOffered,
}

#[derive(Serialize)]
pub struct Trial {
    op: &'static str,
    dtype: String,
    outcome: Outcome,
    kernel: String,
}

/// Planning a call tries the kernel that it would use. Other back ends have no trials.
pub fn on(device: Device) -> truespan::Result<Vec<Trial>> {
    let mut trials = Vec::new();
    if device.kind() != DeviceKind::Wgpu {
        return Ok(trials);
    }
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        let x = Tensor::placeholder(&[1, 1, 128, 128], dtype, device)?;
        let calls = [
            ("matmul", truespan::matmul(&x, &x).explain()?),
            ("attention", truespan::attention(&x, &x, &x).explain()?),
        ];
        for (op, plan) in calls {
            let outcome = match plan.kernel.find(COOPERATIVE) {
                Some(0) => Outcome::Passed,
                Some(_) => Outcome::Failed,
                None => Outcome::NotOffered,
            };
            trials.push(Trial { op, dtype: dtype.to_string(), outcome, kernel: plan.kernel });
        }
    }
    Ok(trials)
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { op, dtype, outcome, kernel } = self;
        write!(f, "{op:<13}{dtype:<9}")?;
        match outcome {
            Outcome::Passed => write!(f, "{kernel}, which passed its trial"),
            Outcome::Failed => write!(f, "FALLS BACK on {kernel}"),
            Outcome::NotOffered => write!(f, "{kernel}; this adapter has no cooperative kernel for it"),
        }
    }
}
