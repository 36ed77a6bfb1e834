//! The one error type.

use std::fmt::Display;

/// The result of anything that can fail in truespan.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes or arguments that do not fit together, a size that overflows, or an overlap.
    Shape,
    /// A dtype that the op does not take, or a value that the dtype cannot hold.
    DType,
    /// An index outside its axis.
    BadIndex,
    /// The output or the scratch does not fit in memory.
    OutOfMemory,
    /// The caller's limits are below what the op needs.
    Limits,
    /// A device is absent, mismatched or has failed.
    Device,
    /// `check` found bad values; see [`Error::findings`].
    BadTensor,
    /// The caller stopped the call.
    Interrupted,
    /// A fault in truespan, caught before it could give a wrong answer.
    Internal,
}

/// The bad values that `check` found.
#[derive(Clone, Debug, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Findings {
    /// How many values are NaN.
    pub nan: u64,
    /// How many values are infinite.
    pub infinite: u64,
    /// How many finite values lie outside the range.
    pub out_of_range: u64,
    /// The coordinates of the first bad value, in row-major order.
    pub index: Vec<u64>,
}

/// A failure, with a message that names the cause and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    findings: Option<Box<Findings>>,
    /// For a limit that is too low: how early it is looked at, and what it must be raised to.
    asked: (u8, u64),
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), findings: None, asked: (0, 0) }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What `check` found, if this is a [`ErrorKind::BadTensor`].
    pub fn findings(&self) -> Option<&Findings> {
        self.findings.as_deref()
    }

    #[doc(hidden)]
    pub fn bad_tensor(findings: Findings, message: impl Display) -> Self {
        Self { findings: Some(Box::new(findings)), ..Self::new(ErrorKind::BadTensor, message) }
    }

    pub(crate) fn asking_for(self, precedence: u8, amount: u64) -> Self {
        Self { asked: (precedence, amount), ..self }
    }

    /// Of the refusals of one call's problems, the one that asks for the most, so that one change of a
    /// limit serves them all.
    #[doc(hidden)]
    #[must_use]
    pub fn or_greedier(self, others: impl Iterator<Item = Self>) -> Self {
        if self.kind != ErrorKind::Limits {
            return self;
        }
        others.fold(self, |most, other| if other.asked > most.asked { other } else { most })
    }

    /// Opens the message with the call that it belongs to.
    #[doc(hidden)]
    #[must_use]
    pub fn within(self, call: impl Display) -> Self {
        Self { message: format!("{call}: {}", self.message), ..self }
    }
}

/// Builds an [`Error`] from a kind and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`Error`] of the given kind unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error!($kind, $($message)+));
        }
    };
}
