//! What the tests are built from: targets, data, arrangements in memory, and the judge.

mod arena;
mod arrangement;
mod array;
mod judge;
mod placed;
mod stage;
mod subject;
mod target;

use std::fmt::Display;

pub use arena::Arena;
pub use arrangement::Arrangement;
pub use array::{Array, Data, format_of, hash};
use libtest_mimic::{Completion, Trial};
pub use placed::{Placed, retyped, upload};
pub use stage::Stage;
pub use subject::{Outcome, Setup, Subject};
pub use target::{Target, absent_targets, targets};
use truespan::{DType, Error, ErrorKind};

use crate::table::{Row, rows};

/// The rows whose kernels differ most from one dtype to another.
const TUNED_ROWS: [&str; 9] =
    ["copy", "cast", "pad", "check", "matmul", "linear", "conv", "patch_embed", "attention"];

/// Why a test did not pass.
pub enum Stop {
    Failed(String),
    Skipped(String),
}

pub type Verdict<T = ()> = Result<T, Stop>;

impl Stop {
    /// Says what was being tried.
    pub fn during(self, attempt: impl Display) -> Self {
        match self {
            Self::Failed(cause) => Self::Failed(format!("{cause}\n  in {attempt}")),
            skipped => skipped,
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(format!("{:?}: {error}", error.kind()))
    }
}

/// Fails the test unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::harness::Stop::Failed(format!($($message)+)));
        }
    };
}

/// Fails the test unless the two values are equal.
#[macro_export]
macro_rules! require_eq {
    ($seen:expr, $expected:expr) => {
        match (&$seen, &$expected) {
            (seen, expected) => {
                let (what, line) = (stringify!($seen), line!());
                $crate::require!(
                    seen == expected,
                    "{what} at line {line}: expected {expected:?}, saw {seen:?}"
                );
            }
        }
    };
}

/// The error of a call that has to fail with `kind`.
#[track_caller]
pub fn refusal<T>(outcome: truespan::Result<T>, kind: ErrorKind) -> Verdict<Error> {
    let place = std::panic::Location::caller();
    match outcome {
        Err(error) if error.kind() == kind => Ok(error),
        Err(error) => Err(Stop::from(error).during(format_args!("{place}, which expects {kind:?}"))),
        Ok(_) => Err(Stop::Failed(format!("the call at {place} succeeded; it should fail with {kind:?}"))),
    }
}

/// Collects the tests of one module for one target.
pub struct Module<'a> {
    pub target: &'static Target,
    pub name: &'static str,
    pub trials: &'a mut Vec<Trial>,
}

impl Module<'_> {
    pub fn test(&mut self, name: impl Display, test: impl FnOnce(&Target) -> Verdict + Send + 'static) {
        self.test_if(true, name, test);
    }

    /// A test that is not wanted is named as ignored.
    fn test_if(
        &mut self,
        is_wanted: bool,
        name: impl Display,
        test: impl FnOnce(&Target) -> Verdict + Send + 'static,
    ) {
        let target = self.target;
        let run = move || match test(target) {
            Ok(()) => Ok(Completion::Completed),
            Err(Stop::Skipped(reason)) => Ok(Completion::ignored_with(reason)),
            Err(Stop::Failed(cause)) => Err(cause.into()),
        };
        let name = format!("{}::{}::{name}", target.name, self.name);
        let is_too_slow = target.is_software && self.name == "giants" && !is_giant_for_software(&name);
        self.trials.push(Trial::ignorable_test(name, run).with_ignored_flag(is_too_slow || !is_wanted));
    }

    /// A test for each dtype of each row of the table that it `applies` to.
    pub fn for_each_row(&mut self, suffix: &str, applies: fn(&Row) -> bool, test: RowTest) {
        let target = self.target;
        for (turn, row) in rows().iter().enumerate().filter(|(_, row)| applies(row)) {
            let dtypes: Vec<DType> =
                row.dtypes.iter().copied().filter(|&dtype| target.covers(row, dtype)).collect();
            for (at, &dtype) in dtypes.iter().enumerate() {
                let is_wanted = at == turn % dtypes.len() || self.always_takes(row, dtype);
                let name = format_args!("{}_{dtype}{suffix}", row.name);
                self.test_if(is_wanted, name, move |target| test(target, row, dtype));
            }
        }
    }

    /// Other dtypes take turns: rows that share a kernel cover them all together.
    fn always_takes(&self, row: &Row, dtype: DType) -> bool {
        let target = self.target;
        let is_cheap =
            target.is_host() && target.leads && (self.name.starts_with("small_") || self.name == "thin");
        let has_own_kernel = TUNED_ROWS.contains(&row.name) && (target.is_host() || dtype == DType::F16);
        target.tries_every_dtype || self.name == "small_values" || is_cheap || has_own_kernel
    }
}

/// A software adapter takes most of a minute for each of these, and up to hours for the other giants.
fn is_giant_for_software(name: &str) -> bool {
    let chosen = ["founding_pad", "check", "transfer_of_4_gib", "matmul_three_columns_f32_past_2e31"];
    name.rsplit("::").next().is_some_and(|case| chosen.contains(&case))
}

type RowTest = fn(&Target, &Row, DType) -> Verdict;

/// Adds functions as tests under their own names.
#[macro_export]
macro_rules! tests {
    ($module:expr; $($test:ident),+ $(,)?) => {
        $($module.test(stringify!($test), $test);)+
    };
}
