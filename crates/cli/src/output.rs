//! Printing.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use crate::Failure;

/// Prints a line. A reader that has gone, as `head` does, is no reason to stop.
pub fn say(line: impl Display) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{line}") {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(format!("cannot print: {cause}").into()),
        _ => Ok(()),
    }
}

pub fn complain(cause: impl Display) {
    // Nobody is left to tell if the stream is closed.
    let _ = writeln!(io::stderr(), "truespan: {cause}");
}
