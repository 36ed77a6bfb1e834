//! What every workload does: choose sizes, make inputs, time a call, and record a verdict.

use std::ops::RangeInclusive;
use std::time::Instant;

use truespan::{Call, DType, DeviceKind, Limits, Op, Scalar, Tensor};

use super::{Case, Measurement, Observer, Settings, Verdict};
use crate::units;

/// No founding workload may need this much scratch.
const MOST_SCRATCH_BYTES: u64 = 256_000_000;
/// Scratch may take one part in this many of the memory allowed.
const SCRATCH_SHARE: u64 = 8;
/// The fewest and the most runs of a case. One that proves long gets the fewest.
pub const USUAL_RUNS: RangeInclusive<usize> = 1..=3;
/// A run on the CPU that takes this long is timed well enough by itself.
const LONG_RUN_SECONDS: f64 = 1.0;
/// On other devices the first run may have compiled its kernel.
const LONG_GPU_RUN_SECONDS: f64 = 5.0;

/// Why a case is not right.
pub enum Flaw {
    Wrong(String),
    Failed(truespan::Error),
}

impl From<truespan::Error> for Flaw {
    fn from(cause: truespan::Error) -> Self {
        Self::Failed(cause)
    }
}

pub type Checked<T> = Result<T, Flaw>;

/// Ends a case with the verdict "wrong" unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::workloads::session::Flaw::Wrong(format!($($message)+)));
        }
    };
}
pub(super) use require;

/// How fast a right case ran, and notes on what was checked.
pub type Evidence = (Measurement, Vec<String>);

/// What one run does.
#[derive(Clone, Copy)]
pub enum Work {
    Bytes(u64),
    Flops(u64),
}

/// One workload's run.
pub struct Session<'a> {
    pub workload: &'static str,
    pub settings: &'a Settings,
    pub observer: &'a dyn Observer,
}

impl Session<'_> {
    pub fn case(&self, name: String, body: impl FnOnce() -> Checked<Evidence>) {
        self.observer.working_on(name.clone());
        let (verdict, measurement, notes) = match body() {
            Ok((measurement, notes)) => (Verdict::Right, Some(measurement), notes),
            Err(Flaw::Wrong(what)) => (Verdict::Wrong, None, vec![what]),
            Err(Flaw::Failed(cause)) => (Verdict::Failed, None, vec![cause.to_string()]),
        };
        self.observer.finished(Case { workload: self.workload, name, verdict, notes, measurement });
    }

    pub fn skip(&self, name: String, reason: String) {
        let (workload, verdict) = (self.workload, Verdict::Skipped);
        self.observer.finished(Case { workload, name, verdict, notes: vec![reason], measurement: None });
    }

    pub fn leave_to_full(&self, name: String) {
        self.skip(name, "left to --full".into());
    }

    /// Those of the rising `sizes` to run, where a size takes `unit_bytes` times itself. The
    /// others are reported as skipped, under `label`. If none fits, the largest size that does.
    pub fn choose_sizes(&self, label: &str, sizes: &[u64], unit_bytes: u64) -> Vec<u64> {
        let memory = self.settings.memory;
        let most = (memory - (memory / SCRATCH_SHARE).min(MOST_SCRATCH_BYTES)) / unit_bytes;
        let (fitting, too_large) = sizes.split_at(sizes.partition_point(|&size| size <= most));
        let (smaller, chosen) =
            fitting.split_at(if self.settings.full { 0 } else { fitting.len().saturating_sub(1) });
        let name = |sizes: &[u64]| {
            format!("{label} {}", sizes.iter().map(u64::to_string).collect::<Vec<_>>().join(", "))
        };
        if let Some(least) = too_large.first() {
            let needed = units::bytes(least * unit_bytes);
            let instead =
                if fitting.is_empty() { format!("; running {most} instead") } else { String::new() };
            self.skip(name(too_large), format!("too large, as {least} takes {needed} and scratch{instead}"));
        }
        if !smaller.is_empty() {
            self.leave_to_full(name(smaller));
        }
        if fitting.is_empty() { vec![most] } else { chosen.to_vec() }
    }

    pub fn is_on_wgpu(&self) -> bool {
        self.settings.device.kind() == DeviceKind::Wgpu
    }

    /// The models use bf16. On wgpu f16 takes other kernels, so it is run too.
    pub fn half_dtypes(&self) -> &'static [DType] {
        if self.is_on_wgpu() { &[DType::F16, DType::BF16] } else { &[DType::BF16] }
    }

    pub fn limits(&self) -> Limits {
        Limits::NONE.scratch(self.settings.memory / SCRATCH_SHARE)
    }

    pub fn normal(&self, shape: &[u64], dtype: DType, seed: u64) -> Checked<Tensor> {
        Ok(truespan::random::normal(shape, seed).dtype(dtype).on(self.settings.device).run()?)
    }

    pub fn zeros(&self, shape: &[u64], dtype: DType) -> Checked<Tensor> {
        Ok(truespan::full(shape, 0, dtype).on(self.settings.device).run()?)
    }

    /// Room for the result of `call`.
    pub fn output_of(&self, call: &Call<'_, impl Op>) -> Checked<Tensor> {
        let (shape, dtype) = call.output()?;
        self.zeros(&shape, dtype)
    }

    /// Runs `call` into `out` a few times.
    pub fn measure<'t>(&self, call: Call<'t, impl Op>, out: &'t Tensor, work: Work) -> Checked<Measurement> {
        self.measure_each(call, out, work, USUAL_RUNS, || Ok(()))
    }

    /// As [`Self::measure`], with a call of `inspect` after each run.
    pub fn measure_each<'t>(
        &self,
        call: Call<'t, impl Op>,
        out: &'t Tensor,
        work: Work,
        runs: RangeInclusive<usize>,
        mut inspect: impl FnMut() -> Checked<()>,
    ) -> Checked<Measurement> {
        let call = call.out(out).limits(self.limits());
        // All ones: a NaN in every float.
        let poison = Scalar::Bits(u64::MAX >> (64 - 8 * out.dtype().size()));
        self.time(call.explain()?.scratch_bytes, work, runs, || {
            truespan::full(out.shape(), poison, out.dtype()).out(out).run()?;
            let seconds = self.seconds(|| call.run())?.1;
            self.tamper(out);
            inspect().map(|()| seconds)
        })
    }

    /// The best of some runs, each of which says how long it took.
    pub fn time(
        &self,
        scratch_bytes: u64,
        work: Work,
        runs: RangeInclusive<usize>,
        mut run: impl FnMut() -> Checked<f64>,
    ) -> Checked<Measurement> {
        require!(scratch_bytes < MOST_SCRATCH_BYTES, "it takes {} of scratch", units::bytes(scratch_bytes));
        let mut seconds = run()?;
        let on_cpu = self.settings.device.kind() == DeviceKind::Cpu;
        let is_settled = seconds > if on_cpu { LONG_RUN_SECONDS } else { LONG_GPU_RUN_SECONDS };
        for _ in 1..*if is_settled { runs.start() } else { runs.end() } {
            seconds = seconds.min(run()?);
        }
        let (amount, rate_unit) = match work {
            Work::Bytes(bytes) => (bytes, "B/s"),
            Work::Flops(flops) => (flops, "FLOP/s"),
        };
        Ok(Measurement { seconds, rate: amount as f64 / seconds, rate_unit, scratch_bytes })
    }

    /// The result of `work`, and the time until the device has finished it.
    pub fn seconds<T>(&self, work: impl FnOnce() -> truespan::Result<T>) -> Checked<(T, f64)> {
        self.settings.device.synchronize()?;
        let start = Instant::now();
        let result = work()?;
        self.settings.device.synchronize()?;
        Ok((result, start.elapsed().as_secs_f64()))
    }

    /// How many of `wanted` parts, of `flops` each, there is time for in `seconds`. `trial` measures
    /// a small case of the same op. A full run has time for all.
    pub fn parts_in(
        &self,
        seconds: f64,
        (wanted, flops): (u64, u64),
        trial: impl FnOnce() -> Checked<Measurement>,
    ) -> Checked<u64> {
        if self.settings.full {
            return Ok(wanted);
        }
        Ok(((seconds * trial()?.rate / flops as f64) as u64).clamp(1, wanted))
    }

    /// Lets a test damage a result, to show that the checks can fail.
    pub fn tamper(&self, _result: &Tensor) {
        #[cfg(test)]
        self.settings.tamper.inspect(|tamper| tamper(_result));
    }
}
