//! Keeps a worker, runs the sides of each case in it, and gives the verdict.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;
use truespan::Device;

use super::attempt::{Attempt, Flaw, Tried};
use super::case::{Case, Kind, Side, Trial};
use super::outcome::{Damage, Outcome, Source, Verdict, describe};
use super::target::Target;
use super::worker::{Mishap, Worker};
use crate::{Failure, units};

/// Importing a framework can take this long from a cold disk, as can compiling a kernel.
const START: Duration = Duration::from_secs(180);

/// What the worker says of the framework and the device.
#[derive(Clone, Deserialize, Serialize)]
pub struct Platform {
    pub versions: std::collections::BTreeMap<String, String>,
    pub hardware: Option<String>,
    /// None where the device's memory is the host's.
    #[serde(skip_serializing)]
    free_memory: Option<u64>,
    #[serde(skip_serializing)]
    is_slow: bool,
    /// Whether a parent takes no memory until it is written.
    #[serde(skip_serializing)]
    has_lazy_memory: bool,
    #[serde(skip_serializing)]
    process: u32,
}

pub struct Settings {
    pub target: Target,
    pub python: PathBuf,
    pub max_memory: Option<u64>,
    pub timeout: Option<Duration>,
    pub interrupted: Arc<AtomicBool>,
}

pub struct Bench {
    settings: Settings,
    pub platform: Platform,
    /// Bytes of the device's memory that a case may take, and of the host's.
    pub memory: u64,
    host_memory: u64,
    worker: Option<Worker>,
}

fn open(settings: &Settings) -> Result<(Worker, Platform), Failure> {
    let (Target { framework, device }, python) = (&settings.target, settings.python.display());
    let worker = Worker::start(&settings.python, Arc::clone(&settings.interrupted));
    let mut worker = worker
        .map_err(|cause| format!("cannot start {python}: {cause}; name an interpreter with --python"))?;
    let opened =
        worker.ask("open", json!([framework, device, settings.max_memory]), START).map_err(|mishap| {
            format!(
                "{} cannot be used in {python}: {}",
                settings.target,
                crate::text::plain(&mishap.to_string())
            )
        })?;
    let platform: Platform = serde_json::from_value(opened)?;
    worker.watch(platform.process);
    Ok((worker, platform))
}

impl Bench {
    pub fn open(settings: Settings) -> Result<Self, Failure> {
        let (worker, mut platform) = open(&settings)?;
        let host = Device::cpu()?;
        platform.hardware.get_or_insert_with(|| host.name());
        let (free, usual) = platform.free_memory.map_or((host.free_memory(), 2), |free| (free, 3));
        let memory = settings.max_memory.unwrap_or(free / 4 * usual).min(free / 10 * 9);
        let host_memory = if platform.free_memory.is_some() { host.free_memory() / 2 } else { memory };
        Ok(Self { settings, platform, memory, host_memory, worker: Some(worker) })
    }

    /// None if it was interrupted.
    pub fn examine(&mut self, case: &Case) -> Result<Option<Outcome>, Failure> {
        let (began, largest) = (Instant::now(), case.trial(Side::Above)?);
        // Frameworks take some room of their own beside the operands, most of all to widen halves on a CPU.
        let headroom = largest.bytes() / if self.platform.is_slow { 1 } else { 2 };
        let needed = largest.bytes()
            + headroom
            + if self.platform.has_lazy_memory {
                largest.touched_parent_bytes()
            } else {
                largest.parent_bytes()
            };
        let allowed =
            if case.kind == Kind::Scratch { self.memory.min(needed + (2 << 30)) } else { self.memory };
        let mut first_items = Vec::new();
        for side in [Side::Control, Side::Below, Side::Above] {
            if side != Side::Control && needed > self.memory {
                let detail = format!("it needs {}; raise --max-memory", units::bytes(needed));
                return Ok(Some(Outcome::new(case, Verdict::Skipped, detail)));
            }
            let (trial, is_used) = (case.trial(side)?, self.worker.is_some());
            let (mut tried, mut source) = self.attempt(case, side, &trial, allowed)?;
            // What earlier cases left in the worker must not count against this one.
            if is_used && matches!(tried, Err(Flaw::Met(Mishap::Overgrown(_)) | Flaw::LostBuilding(_))) {
                (tried, source) = self.attempt(case, side, &trial, allowed)?;
            }
            match tried {
                Ok(first_item) => first_items.push(first_item),
                Err(flaw) => {
                    let inputs = trial.inputs.iter().map(describe).collect();
                    let seconds = began.elapsed().as_secs_f64();
                    return Ok(conclude(case, side, flaw, (needed, allowed)).map(|outcome| Outcome {
                        side: Some(side),
                        inputs,
                        source,
                        seconds,
                        ..outcome
                    }));
                }
            }
        }
        let same_bits =
            (case.kind == Kind::Batch).then(|| first_items.iter().all(|item| *item == first_items[0]));
        let differs = same_bits == Some(false);
        let fault = differs && self.settings.target.promises_the_same_bits();
        let detail = if differs { "the first item has other bits alone than in a batch" } else { "" };
        let outcome = Outcome::new(case, if fault { Verdict::Wrong } else { Verdict::Right }, detail);
        Ok(Some(Outcome { same_bits, fault, seconds: began.elapsed().as_secs_f64(), ..outcome }))
    }

    fn attempt(
        &mut self,
        case: &Case,
        side: Side,
        trial: &Trial,
        memory: u64,
    ) -> Result<(Tried, Option<Source>), Failure> {
        let interrupted = &*self.settings.interrupted;
        let mut worker =
            match self.worker.take().map_or_else(|| open(&self.settings).map(|opened| opened.0), Ok) {
                Err(_) if interrupted.load(Ordering::Relaxed) => {
                    return Ok((Err(Mishap::Interrupted.into()), None));
                }
                worker => worker?,
            };
        worker.limit_memory(if self.platform.free_memory.is_some() { self.host_memory } else { memory });
        let (patience, mut source) = (self.patience(case, trial, side), None);
        let attempt = Attempt { worker: RefCell::new(worker), case, trial, patience, interrupted };
        let tried = attempt.build(memory).and_then(|built| {
            source = Some(built);
            attempt.run()
        });
        let mut worker = attempt.worker.into_inner();
        // A kernel that went wrong may have written anywhere, and a GPU's error may stick.
        let is_sound = match &tried {
            Ok(_) | Err(Flaw::Lacking(_)) => true,
            Err(Flaw::Wrong(_)) => case.kind == Kind::Accumulator,
            Err(Flaw::Met(Mishap::Raised(_)) | Flaw::Unbuilt(_)) => {
                worker.ask("recover", json!([]), patience).is_ok()
            }
            Err(_) => false,
        };
        self.worker = is_sound.then_some(worker);
        Ok((tried, source))
    }

    /// Far longer than a slow framework takes for one step of a trial.
    fn patience(&self, case: &Case, trial: &Trial, side: Side) -> Duration {
        let (base, bytes_rate, work_rate) =
            if self.platform.is_slow { (120, 10e6, 2e8) } else { (60, 1e9, 2e10) };
        let parents = if self.platform.has_lazy_memory { 0.0 } else { trial.parent_bytes() as f64 / 10.0 };
        let seconds = (trial.bytes() as f64 + parents) / bytes_rate + trial.work(&case.op) as f64 / work_rate;
        let base = Duration::from_secs(if side == Side::Control { 3 * base } else { base });
        self.settings.timeout.unwrap_or(base + Duration::from_secs(seconds as u64))
    }
}

fn speaks_of_memory(cause: &str) -> bool {
    let (cause, signs) = (
        cause.to_lowercase(),
        ["outofmemory", "memoryerror", "resource_exhausted", "out of memory", "allocate"],
    );
    signs.iter().any(|sign| cause.contains(sign))
}

/// A control that is not right shows an op that is missing or different, which is no fault of size.
fn conclude(case: &Case, side: Side, flaw: Flaw, (needed, allowed): (u64, u64)) -> Option<Outcome> {
    // Only the scratch kind asks how much memory an op takes. Elsewhere a refusal shows the run's own limit,
    // and so does a kill, unless the op took far more than its size explains.
    let (memory_limit, is_excused) = match &flaw {
        Flaw::Met(Mishap::Raised(cause)) if speaks_of_memory(cause) => (Some(allowed), true),
        Flaw::Met(Mishap::Overgrown(limit)) => (Some(*limit), *limit < 2 * needed),
        _ => (None, false),
    };
    let is_the_ops = matches!(flaw, Flaw::Met(_) | Flaw::Wrong(_) | Flaw::Misshapen(_))
        && (case.kind == Kind::Scratch || !is_excused);
    let fault = is_the_ops && side != Side::Control;
    let unbuilt = |cause| (Verdict::Skipped, format!("the inputs could not be built: {cause}"), None);
    let (verdict, detail, damage) = match flaw {
        Flaw::Met(Mishap::Interrupted) | Flaw::LostBuilding(Mishap::Interrupted) => return None,
        Flaw::Met(Mishap::Raised(cause)) | Flaw::Lacking(cause) => (Verdict::Refused, cause, None),
        Flaw::Met(mishap @ Mishap::Hung(_)) => (Verdict::Hung, mishap.to_string(), None),
        Flaw::Met(mishap) => (Verdict::Crashed, mishap.to_string(), None),
        Flaw::Unbuilt(cause) => unbuilt(cause),
        Flaw::LostBuilding(mishap) => unbuilt(mishap.to_string()),
        Flaw::Misshapen(detail) => (Verdict::Wrong, detail, None),
        Flaw::Wrong(damage) => {
            let Damage { index, seen, expected, boundary, .. } = &*damage;
            let place = if fault { format!("at {boundary}, ") } else { String::new() };
            (Verdict::Wrong, format!("{place}{index:?} is {seen} but should be {expected}"), Some(*damage))
        }
    };
    Some(match verdict {
        Verdict::Wrong if !fault => {
            Outcome::new(case, Verdict::Skipped, format!("the op differs even when small: {detail}"))
        }
        _ => Outcome {
            fault: fault || (is_the_ops && matches!(verdict, Verdict::Crashed | Verdict::Hung)),
            memory_limit,
            damage,
            ..Outcome::new(case, verdict, detail)
        },
    })
}
