//! The `truespan` command, as a library so that the Python wheel can offer it too.

#![deny(unsafe_code)]

mod check;
mod devices;
mod explain;
mod files;
mod options;
mod output;
mod probe;
mod run;
mod selftest;
mod signals;
mod text;
mod trials;
mod units;
mod whole_file;
mod workloads;

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::output::complain;
use crate::whole_file::WholeFile;

const FINE: u8 = 0;
const FAULT_FOUND: u8 = 1;
const COULD_NOT_RUN: u8 = 2;

/// Tensor kernels that give the right answer at any size and on any strided view.
#[derive(Parser)]
#[command(name = "truespan", bin_name = "truespan", version)]
#[command(after_help = "Exit status: 0 fine, 1 a fault was found, 2 it could not run.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Also save the result as JSON
    #[arg(long, global = true, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the founding workloads, check them against the oracle, and time them
    Selftest(selftest::Arguments),
    /// Find the faults of size in a framework, and write the bug reports
    Probe(probe::Arguments),
    /// Look for NaN, infinity and values out of range in .npy and .safetensors files
    Check(check::Arguments),
    /// Run an op on files, which may be larger than memory
    Run(run::Arguments),
    /// List the devices, and say why a back end is absent
    Devices,
    /// Show how an op would run, without allocating or running anything
    Explain(explain::Arguments),
}

/// Why a command could not run.
type Failure = Box<dyn std::error::Error>;

/// What a command found, after it has printed it.
struct Conclusion {
    status: u8,
    /// An object with the same findings.
    document: serde_json::Value,
}

/// Runs the command and returns its exit status: 0 fine, 1 a fault was found, 2 it could not run.
///
/// `args` starts with the program's name, as [`std::env::args_os`] does.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = match Arguments::try_parse_from(args) {
        Ok(arguments) => arguments,
        Err(message) => {
            // Nobody is left to tell if the stream is closed.
            let _ = message.print();
            return if message.use_stderr() { COULD_NOT_RUN } else { FINE };
        }
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| execute(arguments)));
    outcome.unwrap_or_else(|_| Err("an internal fault stopped the command".into())).unwrap_or_else(|cause| {
        complain(cause);
        COULD_NOT_RUN
    })
}

fn execute(Arguments { command, json }: Arguments) -> Result<u8, Failure> {
    // `check --json *.npy` names a tensor's file, and `run` may only now write one there.
    let spare_tensors = || match &json {
        Some(path) if files::holds_tensors(path) => {
            Err(format!("--json would replace the tensors in {}; name another file", path.display()))
        }
        _ => Ok(()),
    };
    spare_tensors()?;
    let report = json.clone().map(WholeFile::prepare).transpose()?;
    let Conclusion { status, document } = match command {
        Command::Selftest(arguments) => selftest::run(&arguments)?,
        Command::Probe(arguments) => probe::run(&arguments)?,
        Command::Check(arguments) => check::run(&arguments)?,
        Command::Run(arguments) => run::run(&arguments)?,
        Command::Devices => devices::run()?,
        Command::Explain(arguments) => explain::run(&arguments)?,
    };
    if let Some(report) = report {
        spare_tensors()?;
        report.save_json(document)?;
    }
    Ok(status)
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_arguments_clash() {
        <super::Arguments as clap::CommandFactory>::command().debug_assert();
    }
}
