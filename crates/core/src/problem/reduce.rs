//! Ops that fold many elements into few. Operands are `[out, x]`; dim `i` of `x` follows axis `i`.

use smallvec::smallvec;

use super::map::{direct, row_major, simplified};
use super::{Axis, Dim, Family, Operand, Problem, Role, View};
use crate::wide::clamp_signed;
use crate::{DType, Result, Scalar, ensure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReduceOp {
    /// Counts bad values into a [`Tally`].
    ///
    /// The last axis is the whole one of the tally's words, and `x` has no dim on it. The others
    /// are reduced, in `x`'s memory order, and have a position. The tally itself carries the
    /// state: a launch that does not resume clears it first.
    Check(Bounds),
}

/// An inclusive range, already rounded to the checked dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bounds {
    Float { min: f64, max: f64 },
    Int { min: i64, max: i64 },
}

impl Bounds {
    pub fn new(dtype: DType, min: Option<Scalar>, max: Option<Scalar>) -> Result<Self> {
        let real = |bound: Option<Scalar>, dtype, open| bound.map_or(Ok(open), |bound| bound.rounded(dtype));
        let (low, high) = (real(min, DType::F64, f64::NEG_INFINITY)?, real(max, DType::F64, f64::INFINITY)?);
        ensure!(
            low <= high,
            Shape,
            "no value lies between min {low} and max {high}; give a range that is not empty"
        );
        if dtype.is_float() {
            return Ok(Self::Float { min: real(min, dtype, low)?, max: real(max, dtype, high)? });
        }
        let low = min.map_or(i128::MIN, |bound| bound.whole(f64::ceil));
        let high = max.map_or(i128::MAX, |bound| bound.whole(f64::floor));
        if low > i64::MAX.into() || high < i64::MIN.into() {
            return Ok(Self::Int { min: i64::MAX, max: i64::MIN });
        }
        Ok(Self::Int { min: clamp_signed(low), max: clamp_signed(high) })
    }

    /// Integer bounds for a kernel that compares every dtype but i64 in 32 bits.
    pub fn as_integers(self, dtype: DType) -> [i64; 2] {
        let (min, max) = match self {
            Self::Int { min, max } if dtype == DType::I64 => (min, max),
            Self::Int { min, max } => (min.max(i32::MIN.into()), max.min(i32::MAX.into())),
            Self::Float { .. } => (1, 0),
        };
        if min > max { [1, 0] } else { [min, max] }
    }
}

/// What `check` writes: four 64-bit words in this order, all zero for a clean tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub nan: u64,
    pub infinite: u64,
    /// Finite values outside the bounds.
    pub out_of_range: u64,
    /// The complement of the least position of a bad value, so that tallies join by `max`.
    pub not_first: u64,
}

impl Tally {
    pub const WORDS: u64 = 4;

    pub fn from_words([nan, infinite, out_of_range, not_first]: [u64; 4]) -> Self {
        Self { nan, infinite, out_of_range, not_first }
    }

    pub fn words(self) -> [u64; 4] {
        [self.nan, self.infinite, self.out_of_range, self.not_first]
    }

    #[must_use]
    pub fn join(self, other: Self) -> Self {
        Self {
            nan: self.nan.saturating_add(other.nan),
            infinite: self.infinite.saturating_add(other.infinite),
            out_of_range: self.out_of_range.saturating_add(other.out_of_range),
            not_first: self.not_first.max(other.not_first),
        }
    }
}

/// Checks `x` into a tally that lies at the start of its storage.
pub fn check(x: View<'_>, bounds: Bounds) -> Result<Problem> {
    let position = row_major(x.layout, 0)?;
    let mut problem =
        simplified(Family::Reduce(ReduceOp::Check(bounds)), x.layout, [direct(x)], Some(position));
    problem.axes.iter_mut().for_each(|axis| axis.role = Role::Reduced);
    let words = Dim::direct(problem.axes.len(), (Tally::WORDS, 1));
    problem.axes.push(Axis::whole(Tally::WORDS));
    problem.operands.insert(0, Operand { dtype: DType::U64, offset: 0, dims: smallvec![words] });
    Ok(problem)
}
