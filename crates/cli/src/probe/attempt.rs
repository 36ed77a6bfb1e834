//! One side of a case in a worker: its inputs are built, and its op is run and judged.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};
use truespan::audit::{Point, Report, Sample, format_of};
use truespan::{DType, Error, ErrorKind};
use truespan_oracle::{Source as _, Value, coordinates};

use super::case::{Case, Kind, Side, Trial};
use super::outcome::{Damage, Source};
use super::worker::{Mishap, Worker};

/// A trial runs at least the first number of times, and up to the second while that takes under the third.
const RUNS: (u32, u32, Duration) = (3, 12, Duration::from_millis(60));
/// Elements that are compared in an input, and in the first item of a batch.
const COMPARED: u64 = 64;

/// For the batch kind, some elements of the first item.
pub type Tried = Result<Vec<Value>, Flaw>;

/// Why a side was not right.
pub enum Flaw {
    Wrong(Box<Damage>),
    Misshapen(String),
    Met(Mishap),
    /// The framework lacks the op, the dtype or views.
    Lacking(String),
    Unbuilt(String),
    /// The worker was lost while it built the inputs, which is no fault of the op.
    LostBuilding(Mishap),
}

impl From<Mishap> for Flaw {
    fn from(mishap: Mishap) -> Self {
        Self::Met(mishap)
    }
}

pub struct Attempt<'a> {
    pub worker: RefCell<Worker>,
    pub case: &'a Case,
    pub trial: &'a Trial,
    pub patience: Duration,
    pub interrupted: &'a AtomicBool,
}

impl Attempt<'_> {
    fn ask(&self, method: &str, arguments: Json) -> Result<Json, Mishap> {
        self.worker.borrow_mut().ask(method, arguments, self.patience)
    }

    pub fn build(&self, memory: u64) -> Result<Source, Flaw> {
        let (Case { op, back_end, view, lengths, .. }, Trial { inputs, shape, size, .. }) =
            (self.case, self.trial);
        let trial = json!({
            "label": op.label, "back_end": back_end, "inputs": inputs, "shape": shape, "dtype": size.dtype.long_name(),
            "result_bytes": self.trial.result_bytes(), "parent_stride": view.map(|view| view.1), "parent_rows": lengths[1],
            "memory": memory,
        });
        let source = self.ask("write", json!([trial])).map_err(|mishap| match mishap {
            Mishap::Raised(cause) => Flaw::Lacking(cause),
            other => other.into(),
        })?;
        self.ask("build", json!([])).map_err(|mishap| match mishap {
            Mishap::Raised(cause) => Flaw::Unbuilt(cause),
            other => Flaw::LostBuilding(other),
        })?;
        serde_json::from_value(source).map_err(|cause| Flaw::Unbuilt(cause.to_string()))
    }

    fn read(&self, array: &str, dtype: DType, points: &[Point]) -> Result<Vec<Value>, Mishap> {
        let texts: Vec<String> =
            serde_json::from_value(self.ask("read", json!([array, points]))?).unwrap_or_default();
        let value = |text: &String| match text.parse() {
            Ok(whole) if !format_of(dtype).is_float() => Some(Value::Int(whole)),
            _ => text.parse().ok().map(Value::Float),
        };
        let values =
            texts.iter().map(value).collect::<Option<Vec<_>>>().filter(|values| values.len() == points.len());
        values.ok_or_else(|| Mishap::Raised(format!("the elements of {array} are not numbers")))
    }

    fn audit(&self) -> Result<Report, Mishap> {
        let (Trial { tensors, size, arguments, dtype, .. }, mishap) =
            (self.trial, RefCell::new(Mishap::Interrupted));
        let seen = |points: &[Point]| {
            self.read("y", *dtype, points).map_err(|met| {
                mishap.replace(met);
                Error::new(ErrorKind::Interrupted, "the result could not be read")
            })
        };
        let interrupted = self.interrupted;
        let report = (self.case.op.call)(tensors, *size)
            .audit(arguments, &seen, &|| interrupted.load(Ordering::Relaxed));
        report.map_err(|_| mishap.into_inner())
    }

    /// A framework that cannot fill an input has a fault, but in another op.
    fn ensure_inputs_are_right(&self) -> Result<(), Flaw> {
        for input in self.trial.inputs.iter().filter(|_| self.case.op.name != "maximum") {
            let last = input.shape.iter().product::<u64>() - 1;
            let points: Vec<Point> =
                (0..=COMPARED).map(|step| coordinates(&input.shape, last * step / COMPARED)).collect();
            let seen = self.read(input.name, input.dtype, &points)?;
            if let Some((at, _)) = points.iter().zip(seen).find(|(at, seen)| input.at(at) != *seen) {
                return Err(Flaw::Unbuilt(format!("{}{at:?} came out wrong", input.name)));
            }
        }
        Ok(())
    }

    pub fn run(&self) -> Tried {
        let (Trial { shape, dtype, .. }, mut spent, mut samples) = (self.trial, Duration::ZERO, Vec::new());
        for run in 1..=RUNS.1 {
            let began = Instant::now();
            let seen_shape = self.ask("run", json!([]))?;
            spent += began.elapsed();
            if seen_shape != json!(shape) {
                return Err(Flaw::Misshapen(format!(
                    "the result has shape {seen_shape} but should have {}",
                    json!(shape)
                )));
            }
            // The first run's right values serve the others, until one is wrong.
            let points: Vec<Point> = samples.iter().map(|sample: &Sample| sample.index.clone()).collect();
            let is_right = run > 1
                && samples
                    .iter()
                    .zip(self.read("y", *dtype, &points)?)
                    .all(|(sample, seen)| sample.expected.admits(seen));
            if !is_right {
                let report = self.audit()?;
                samples = report.samples;
                if let Some(located) = report.damage {
                    self.ensure_inputs_are_right()?;
                    return Err(Flaw::Wrong(Box::new(Damage::new(located, &samples, self.case, run))));
                }
            }
            if run >= RUNS.0 && spent > RUNS.2 {
                break;
            }
        }
        let Some(alone) = self.case.trial(Side::Control).ok().filter(|_| self.case.kind == Kind::Batch)
        else {
            return Ok(Vec::new());
        };
        let (count, alone) = (alone.shape.iter().product::<u64>(), alone.shape);
        let points: Vec<Point> = (0..count)
            .step_by((count / COMPARED).max(1) as usize)
            .map(|position| coordinates(&alone, position))
            .collect();
        Ok(self.read("y", *dtype, &points)?)
    }
}
