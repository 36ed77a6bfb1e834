//! One [`Function`] at every point. Operands are the output and then the tensors among the arguments,
//! with axes as in [`map`](super::map). The output may be exactly one of the others.

use super::map::{direct, simplified};
use super::{Family, Position, Problem, View};
use crate::formula::{Domain, Function, MOST_ARGUMENTS};

/// Where an argument's values come from. All are cast to the formula's domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Operand(usize),
    /// The bits of a number of the domain.
    Constant(u64),
    /// The problem's [`Position`], `p`.
    Position,
    /// The top `bits` bits of a random word, as a fraction of one. Philox4x32-10 with key `seed` and
    /// counter `p / 4` gives words `w`, and the word is `w[p % 4]`. Past 32 bits, the counter is `p / 2`
    /// and the word is `w[j + 1] · 2^32 + w[j]` with `j = p % 2 · 2`.
    Uniform {
        seed: u64,
        bits: u64,
    },
    /// `r · range / 2^128`, rounded down, where `r` has the words of counter `p`, the lowest first. A
    /// range of zero stands for 2^64. No value is more likely than another by over 2^-64 of its chance.
    Integer {
        seed: u64,
        range: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Formula {
    pub function: Function,
    pub domain: Domain,
    /// Those past the function's arity are zero.
    pub arguments: [Argument; MOST_ARGUMENTS],
}

impl Formula {
    pub fn new(function: Function, domain: Domain, arguments: &[Argument]) -> Self {
        let argument = |at: usize| arguments.get(at).copied().unwrap_or(Argument::Constant(0));
        Self { function, domain, arguments: std::array::from_fn(argument) }
    }

    /// The kinds of the arguments as the digits of a number in base 8, the first lowest.
    pub fn encoded_kinds(&self) -> u64 {
        self.arguments.iter().rev().fold(0, |digits, argument| digits << 3 | argument.encoded().0)
    }
}

impl Argument {
    /// The number that GPU kernels know its kind by, and the two words that they need of it.
    pub const fn encoded(self) -> (u64, [u64; 2]) {
        match self {
            Self::Constant(bits) => (0, [bits, 0]),
            Self::Position => (1, [0; 2]),
            Self::Uniform { seed, bits } => (2, [seed, bits]),
            Self::Integer { seed, range } => (3, [seed, range]),
            Self::Operand(operand) => (3u64.saturating_add(operand as u64), [0; 2]),
        }
    }
}

/// The views all have the output's shape.
pub fn problem(formula: Formula, out: View<'_>, inputs: &[View<'_>], position: Option<Position>) -> Problem {
    let operands = [&out].into_iter().chain(inputs).copied().map(direct);
    simplified(Family::Elementwise(formula), out.layout, operands, position)
}
