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
    /// `verify` found a wrong element; see [`Error::damage`].
    Mismatch,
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

/// Where `verify` found a result to go wrong.
#[derive(Clone, Debug, PartialEq, Default)]
#[non_exhaustive]
pub struct Damage {
    /// The coordinates of the element at which the damage starts.
    pub index: Vec<u64>,
    /// What that element should be.
    pub expected: f64,
    /// What it is.
    pub seen: f64,
    /// The boundaries of size that lie there, such as `2^31 elements of a`, the likeliest cause first.
    pub boundaries: Vec<String>,
}

#[derive(Clone, Debug)]
enum Detail {
    Findings(Findings),
    Damage(Damage),
}

/// A failure, with a message that names the cause and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    detail: Option<Box<Detail>>,
    /// For a limit that is too low: how early it is looked at, and what it must be raised to.
    asked: (u8, u64),
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), detail: None, asked: (0, 0) }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What `check` found, if this is a [`ErrorKind::BadTensor`].
    pub fn findings(&self) -> Option<&Findings> {
        if let Detail::Findings(findings) = self.detail.as_deref()? { Some(findings) } else { None }
    }

    /// What `verify` found, if this is a [`ErrorKind::Mismatch`].
    pub fn damage(&self) -> Option<&Damage> {
        if let Detail::Damage(damage) = self.detail.as_deref()? { Some(damage) } else { None }
    }

    #[doc(hidden)]
    pub fn mismatch(damage: Damage, message: impl Display) -> Self {
        Self { detail: Some(Box::new(Detail::Damage(damage))), ..Self::new(ErrorKind::Mismatch, message) }
    }

    #[doc(hidden)]
    pub fn bad_tensor(findings: Findings, message: impl Display) -> Self {
        Self {
            detail: Some(Box::new(Detail::Findings(findings))),
            ..Self::new(ErrorKind::BadTensor, message)
        }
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
