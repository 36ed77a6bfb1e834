//! The `truespan` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    truespan_cli::run(std::env::args_os()).into()
}
