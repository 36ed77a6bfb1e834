//! `truespan probe`: its arguments, and the run.

mod attempt;
mod baseline;
mod bench;
mod case;
mod catalogue;
mod input;
mod junit;
mod ops;
mod outcome;
mod page;
mod plot;
mod report;
mod repro;
mod target;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use self::baseline::Baseline;
use self::bench::{Bench, Settings};
use self::case::{Case, Side};
use self::outcome::{Outcome, Verdict};
use self::report::Report;
use self::target::Target;
use crate::output::{complain, say};
use crate::signals::Signals;
use crate::whole_file::WholeFile;
use crate::{COULD_NOT_RUN, Conclusion, FAULT_FOUND, FINE, Failure, text, units};

#[derive(Args)]
pub struct Arguments {
    /// numpy, cupy, torch:cpu|cuda|mps, mlx:cpu|gpu, jax:cpu|gpu or truespan:DEVICE
    #[arg(long)]
    target: Target,
    /// An interpreter that has the framework and NumPy [default: the wheel's own, or python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Run only these ops, kinds, or ids that start so
    #[arg(long, value_name = "OP", value_delimiter = ',')]
    only: Vec<String>,
    /// Leave out the cases that fill gigabytes
    #[arg(long)]
    quick: bool,
    /// The most memory for a case, as in 12G [default: half of the host's free memory, or 3/4 of a GPU's]
    #[arg(long, value_name = "BYTES", value_parser = units::parse_bytes)]
    max_memory: Option<u64>,
    /// Call a step hung after this long [default: by its size]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Also save the result as a web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also save the result as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// An earlier --json file; only faults that it lacks fail the run
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write a script and a bug report for each fault into this folder
    #[arg(long, value_name = "DIR")]
    repro: Option<PathBuf>,
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.filter(|seconds| !seconds.is_zero()).ok_or_else(|| "give a positive number of seconds".into())
}

fn chosen(arguments: &Arguments) -> Result<Vec<Case>, Failure> {
    let mut cases = catalogue::cases(&arguments.target)?;
    let names = |word: &str, case: &Case| {
        word == case.op.name
            || word == case.kind.to_string()
            || format!("{}/", case.id).starts_with(&format!("{}/", word.trim_end_matches('/')))
    };
    if let Some(unknown) = arguments.only.iter().find(|word| !cases.iter().any(|case| names(word, case))) {
        return Err(
            format!("no op, kind or case is called {unknown:?}; give one such as matmul or span").into()
        );
    }
    let is_named =
        |case: &Case| arguments.only.is_empty() || arguments.only.iter().any(|word| names(word, case));
    cases.retain(|case| is_named(case) && (case.is_quick || !arguments.quick));
    if cases.is_empty() { Err("none of those cases is quick; drop --quick".into()) } else { Ok(cases) }
}

fn row(outcome: &Outcome) -> String {
    let note = match (outcome.known, outcome.fault, outcome.verdict) {
        (true, ..) => "(known) ",
        (_, _, Verdict::Refused | Verdict::Crashed | Verdict::Hung)
            if outcome.side == Some(Side::Control) =>
        {
            "(even when small) "
        }
        (_, false, Verdict::Refused | Verdict::Crashed) => "(no fault) ",
        _ => "",
    };
    format!("{:<9}{:<52}{note}{}", outcome.verdict, outcome.id, text::line(&outcome.detail, 120))
        .trim_end()
        .into()
}

pub fn run(arguments: &Arguments) -> Result<Conclusion, Failure> {
    let (began, cases) = (Instant::now(), chosen(arguments)?);
    let baseline = arguments
        .baseline
        .as_deref()
        .map(|path| Baseline::read(path, &arguments.target))
        .transpose()?
        .unwrap_or_default();
    let [html, junit] =
        [&arguments.html, &arguments.junit].map(|path| path.clone().map(WholeFile::prepare).transpose());
    let (html, junit) = (html?, junit?);
    arguments.repro.as_deref().map(repro::prepare).transpose()?;

    let interrupted = Arc::new(AtomicBool::new(false));
    let _signals = Signals::setting(&interrupted)?;
    let python = arguments.python.clone().or(std::env::var_os("TRUESPAN_PYTHON").map(PathBuf::from));
    let mut bench = Bench::open(Settings {
        target: arguments.target.clone(),
        python: python.unwrap_or_else(|| "python3".into()),
        max_memory: arguments.max_memory,
        timeout: arguments.timeout,
        interrupted: Arc::clone(&interrupted),
    })?;
    let mut report = Report {
        target: arguments.target.to_string(),
        platform: bench.platform.clone(),
        truespan: env!("CARGO_PKG_VERSION"),
        max_memory_bytes: bench.memory,
        quick: arguments.quick,
        complete: false,
        seconds: 0.0,
        cases: Vec::new(),
    };
    say(format!(
        "{}: {}; using up to {}\n",
        report.target,
        text::line(&report.platform(), 300),
        units::bytes(bench.memory)
    ))?;

    let style = ProgressStyle::with_template("{spinner} {elapsed:>4} [{pos}/{len}] {prefix} {wide_msg}")?;
    let progress = ProgressBar::new(cases.len() as u64).with_style(style);
    progress.enable_steady_tick(Duration::from_millis(120));
    let mut examine = |case: &Case| -> Result<bool, Failure> {
        progress.set_message(case.id.clone());
        let Some(mut outcome) = bench.examine(case)? else { return Ok(false) };
        outcome.known = baseline.knows(&outcome);
        progress.suspend(|| say(row(&outcome)))?;
        report.cases.push(outcome);
        progress.inc(1);
        progress.set_prefix(format!("{} faults", report.faults().count()));
        if let (Some(folder), Some(fault)) = (&arguments.repro, report.cases.last().filter(|last| last.fault))
        {
            repro::write(folder, &report, fault)?;
        }
        Ok(!interrupted.load(Ordering::Relaxed))
    };
    // Whatever stops the run, the results so far are kept.
    let failure =
        cases.iter().map(&mut examine).find(|went_on| !matches!(went_on, Ok(true))).and_then(Result::err);
    progress.finish_and_clear();
    drop(bench);
    (report.complete, report.seconds) =
        (report.cases.len() == cases.len() && failure.is_none(), began.elapsed().as_secs_f64());

    let faults: String = report.faults().map(|fault| row(fault) + "\n").collect();
    let printed =
        say(format!("\n{}{faults}{}", if faults.is_empty() { "" } else { "Faults:\n" }, report.summary()));
    let saved = [
        html.map(|file| file.save(&page::document(&report))),
        junit.map(|file| file.save(&junit::document(&report))),
    ];
    let failures: Vec<Failure> = failure
        .into_iter()
        .chain(saved.into_iter().flatten().chain([printed]).filter_map(Result::err))
        .collect();
    failures.iter().for_each(complain);
    if report.cases.iter().all(|case| case.verdict == Verdict::Skipped) {
        complain("no case was judged, so this run shows nothing");
    }
    let status = match report.cases.iter().any(Outcome::is_new_fault) {
        true => FAULT_FOUND,
        false if report.complete && failures.is_empty() => FINE,
        false => COULD_NOT_RUN,
    };
    Ok(Conclusion { status, document: serde_json::to_value(&report)? })
}
