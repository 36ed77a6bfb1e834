//! `truespan selftest`: its arguments, and what it prints.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use clap::Args;
use clap::builder::PossibleValuesParser;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use truespan::Device;

use crate::devices::Description;
use crate::output::say;
use crate::workloads::{Case, Observer, Settings, Verdict, WORKLOADS, Workload};
use crate::{COULD_NOT_RUN, Conclusion, FAULT_FOUND, FINE, Failure, trials, units};

const LEAST_MEMORY: u64 = 16 << 20;

#[derive(Args)]
pub struct Arguments {
    /// cpu, cuda, cuda:N, wgpu or wgpu:N [default: the best one present]
    #[arg(long)]
    device: Option<Device>,
    /// The most device memory to use, as in 12G [default: most of what is free]
    #[arg(long, value_name = "BYTES", value_parser = units::parse_bytes)]
    max_memory: Option<u64>,
    /// Run every size in every layout, however long it takes
    #[arg(long)]
    full: bool,
    /// Run only these workloads
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
    only: Vec<String>,
}

pub fn run(arguments: &Arguments) -> Result<Conclusion, Failure> {
    let device = arguments.device.map_or_else(Device::best, Ok)?;
    let memory = arguments.max_memory.unwrap_or(u64::MAX).min(device.free_memory() / 10 * 9);
    if memory < LEAST_MEMORY {
        return Err(format!(
            "selftest needs {}M of memory and has {}; raise --max-memory or free some",
            LEAST_MEMORY >> 20,
            units::bytes(memory)
        )
        .into());
    }
    let is_wanted = |name: &str| arguments.only.is_empty() || arguments.only.iter().any(|only| only == name);
    let workloads: Vec<_> = WORKLOADS.iter().filter(|workload| is_wanted(workload.name)).collect();
    report(&Settings::new(device, memory, arguments.full), &workloads, say)
}

type Print = fn(String) -> Result<(), Failure>;

fn report(settings: &Settings, workloads: &[&Workload], print: Print) -> Result<Conclusion, Failure> {
    let (start, device) = (Instant::now(), Description::from(settings.device));
    print(format!("{}: {device}; using up to {}\n", settings.device, units::bytes(settings.memory)))?;
    let trials = trials::on(settings.device)?;
    if !trials.is_empty() {
        print(trials.iter().fold("Kernels:\n".to_owned(), |lines, trial| format!("{lines}{trial}\n")))?;
    }
    print(row(["workload", "verdict", "case", "rate", "scratch"]))?;
    let printer = Printer::new(workloads.len(), print)?;
    for workload in workloads {
        printer.progress.set_prefix(workload.name);
        printer.progress.inc(1);
        workload.run(settings, &printer);
    }
    printer.progress.finish_and_clear();

    let (cases, seconds) = (printer.cases.into_inner(), start.elapsed().as_secs_f64());
    let [right, wrong, failed, skipped] = [Verdict::Right, Verdict::Wrong, Verdict::Failed, Verdict::Skipped]
        .map(|verdict| cases.iter().filter(|case| case.verdict == verdict).count());
    if skipped > 0 {
        print("\nSkipped:".into())?;
    }
    for case in cases.iter().filter(|case| case.verdict == Verdict::Skipped) {
        print(format!("{:<13}{}: {}", case.workload, case.name, case.notes.join("; ")))?;
    }
    let (verdict, status) = match (wrong, failed, right) {
        (1.., _, _) => (Verdict::Wrong, FAULT_FOUND),
        (0, 0, 1..) => (Verdict::Right, FINE),
        _ => (Verdict::Failed, COULD_NOT_RUN),
    };
    print(format!(
        "\n{right} right, {wrong} wrong, {failed} failed to run, {skipped} skipped, in {seconds:.0} s"
    ))?;
    let document = json!({
        "verdict": verdict,
        "device": device,
        "max_memory_bytes": settings.memory,
        "full": settings.full,
        "seconds": seconds,
        "trials": trials,
        "cases": cases,
    });
    Ok(Conclusion { status, document })
}

fn row([workload, verdict, case, rate, scratch]: [&str; 5]) -> String {
    format!("{workload:<13}{verdict:<9}{case:<56} {rate:>13} {scratch:>8}").trim_end().to_owned()
}

/// Prints each case that ran as it ends, above a progress line that only a terminal shows.
struct Printer {
    print: Print,
    progress: ProgressBar,
    cases: RefCell<Vec<Case>>,
}

impl Printer {
    fn new(workloads: usize, print: Print) -> Result<Self, Failure> {
        let style =
            ProgressStyle::with_template("{spinner} {elapsed:>4} [{pos}/{len}] {prefix}: {wide_msg}")?;
        let progress = ProgressBar::new(workloads as u64).with_style(style);
        progress.enable_steady_tick(Duration::from_millis(120));
        Ok(Self { print, progress, cases: RefCell::default() })
    }
}

impl Observer for Printer {
    fn working_on(&self, activity: String) {
        self.progress.set_message(activity);
    }

    fn finished(&self, case: Case) {
        let (rate, scratch) = case.measurement.map_or_else(Default::default, |measured| {
            (units::scaled(measured.rate, measured.rate_unit), units::bytes(measured.scratch_bytes))
        });
        let mut lines = vec![row([case.workload, case.verdict.name(), &case.name, &rate, &scratch])];
        lines.extend(case.notes.iter().map(|note| row(["", "", &format!("  {note}"), "", ""])));
        if case.verdict != Verdict::Skipped {
            // A stream that cannot be written fails again, and is reported, at the summary.
            let _ = self.progress.suspend(|| (self.print)(lines.join("\n")));
        }
        self.cases.borrow_mut().push(case);
    }
}

#[cfg(test)]
mod tests {
    use truespan::{Index, Tensor};

    use super::*;

    fn spoil_the_last_element(tensor: &Tensor) {
        let last = tensor.slice(&vec![Index::At(-1); tensor.rank()]).unwrap();
        truespan::full(&[], 111, last.dtype()).out(&last).run().unwrap();
    }

    #[test]
    fn one_wrong_element_fails_every_case() {
        let mut settings = Settings::new(Device::cpu().unwrap(), LEAST_MEMORY, false);
        settings.tamper = Some(spoil_the_last_element);
        for workload in &WORKLOADS {
            let Conclusion { status, document } = report(&settings, &[workload], |_| Ok(())).unwrap();
            assert_eq!((status, &document["verdict"]), (FAULT_FOUND, &json!("wrong")), "{document:#}");
            for case in document["cases"].as_array().unwrap() {
                assert!(case["verdict"] == "wrong" || case["verdict"] == "skipped", "{case:#}");
            }
        }
    }
}
