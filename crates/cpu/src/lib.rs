//! The CPU back end of truespan. This crate is internal; use the `truespan` crate.
