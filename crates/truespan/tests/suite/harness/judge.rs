//! Holds results against the oracle and against each other.

use truespan_oracle::{Expected, Format, coordinates};

use super::{Array, Stop, Verdict, hash};
use crate::table::{Answer, Given, Op};
use crate::{require, require_eq};

/// The terms that the oracle sums for one result. A result that needs more is sampled.
const MOST_TERMS: u64 = 6_000_000;
/// What an answer costs before its first term.
const TERMS_PER_ANSWER: u64 = 30;
const LEAST_ANSWERS: u64 = 4;

/// The oracle's answers, by row-major position.
pub struct Reference(Vec<(u64, Expected)>);

impl Reference {
    pub fn new(op: &dyn Op, given: &Given<'_>) -> Self {
        let count: u64 = given.shape.iter().product();
        let answer = |position: u64| match op.expect(given, &coordinates(given.shape, position)) {
            Answer::Element(expected) => vec![(position, expected)],
            Answer::Row(row) => (position - position % row.len() as u64..).zip(row).collect(),
        };
        if count == 0 {
            return Self(Vec::new());
        }
        let width = answer(0).len() as u64;
        let (all, afforded) = (count / width, MOST_TERMS / (op.terms(given) + TERMS_PER_ANSWER));
        let taken = all.min(afforded.max(LEAST_ANSWERS));
        // One answer from each of `taken` equal stretches, the first and the last among them.
        let chosen = (0..taken).map(|at| {
            let (start, end) = (at * all / taken, (at + 1) * all / taken);
            match at {
                0 => 0,
                _ if end == all => all - 1,
                _ => start + hash(all, at) % (end - start),
            }
        });
        Self(chosen.flat_map(|index| answer(index * width)).collect())
    }

    pub fn judge(&self, result: &Array) -> Verdict {
        let mut wrong =
            self.0.iter().filter(|(position, expected)| !expected.admits(result.value(*position)));
        if let Some((position, expected)) = wrong.next() {
            let (at, seen) = (coordinates(&result.shape, *position), result.value(*position));
            let (wrong, checked) = (wrong.count() + 1, self.0.len());
            return Err(Stop::Failed(format!(
                "at {at:?}: expected {expected}, saw {seen}; {wrong} of {checked} are wrong"
            )));
        }
        // Poison is true as a bool, and may also sit where the oracle was not asked.
        let may_be_nan = self.0.iter().any(|(_, expected)| !expected.value.real().is_finite());
        let mut elements = result.bytes.chunks_exact(result.size());
        let poisoned = match result.format {
            Format::Bool => elements.position(|byte| byte[0] >= 0xf0),
            format @ Format::Float { .. } if !may_be_nan => {
                // The top byte alone clears nearly every number.
                elements.position(|bytes| {
                    bytes[bytes.len() - 1] & 0x7c == 0x7c && format.read(bytes).real().is_nan()
                })
            }
            _ => None,
        };
        let poisoned = poisoned.map(|at| coordinates(&result.shape, at as u64));
        require!(poisoned.is_none(), "poison at {:?}", poisoned.unwrap_or_default());
        Ok(())
    }
}

impl Array {
    /// Fails unless this has the bits of `expected`, which is `what`.
    pub fn require_bits_of(&self, expected: &Self, what: &str) -> Verdict {
        require_eq!(self.shape, expected.shape);
        if self.bytes == expected.bytes {
            return Ok(());
        }
        let mut differing = (0..self.count()).filter(|&at| self.element(at) != expected.element(at));
        let first = differing.next().unwrap_or(0);
        let (at, seen, expected) =
            (coordinates(&self.shape, first), self.value(first), expected.value(first));
        let count = differing.count() + 1;
        Err(Stop::Failed(format!(
            "at {at:?}: {what} has {expected}, saw {seen}; {count} of {} differ",
            self.count()
        )))
    }
}
