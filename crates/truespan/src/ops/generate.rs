//! Ops with no input.

use truespan_core::formula::{Domain, Function};
use truespan_core::problem::elementwise::{self, Argument, Formula};
use truespan_core::problem::{View, map};
use truespan_core::{DType, PerAxis, Result, Scalar, ensure};
use truespan_oracle::{Expected, Value};

use super::{Definition, Output, Work};
use crate::Call;
use crate::audit::{Anatomy, Audited, Given, held};

/// The op of [`full`].
pub struct Full {
    shape: PerAxis<u64>,
    value: Scalar,
    dtype: DType,
}

/// A tensor that holds `value` everywhere.
pub fn full<'a>(shape: &[u64], value: impl Into<Scalar>, dtype: DType) -> Call<'a, Full> {
    Call::new(Full { shape: shape.into(), value: value.into(), dtype }, [])
}

impl Definition for Full {
    fn name(&self) -> &'static str {
        "full"
    }

    fn output(&self, _: &[View<'_>]) -> Result<Output> {
        self.value.to_bits(self.dtype)?;
        Output::new(&self.shape, self.dtype)
    }

    fn lower(&self, _: &[View<'_>], out: View<'_>) -> Result<Work> {
        Ok(Work::generating(map::fill(out, self.value.to_bits(self.dtype)?)))
    }
}

/// A formula of values that depend on each element's row-major position, counted from `first`.
pub(super) fn by_position(formula: Formula, out: View<'_>, first: u64) -> Result<Work> {
    Ok(Work::generating(elementwise::problem(formula, out, &[], Some(map::row_major(out.layout, first)?))))
}

/// The op of [`arange`].
pub struct Arange {
    count: u64,
    dtype: DType,
}

/// The integers from 0 to below `count`. A float dtype rounds each once.
pub fn arange<'a>(count: u64, dtype: DType) -> Call<'a, Arange> {
    Call::new(Arange { count, dtype }, [])
}

impl Definition for Arange {
    fn name(&self) -> &'static str {
        "arange"
    }

    fn output(&self, _: &[View<'_>]) -> Result<Output> {
        let dtype = self.dtype;
        ensure!(
            dtype.is_numeric() && dtype != DType::Bool,
            DType,
            "{dtype} cannot count; use i32, i64 or a float"
        );
        Scalar::from(self.count.saturating_sub(1)).to_bits(dtype)?;
        Output::new(&[self.count], dtype)
    }

    fn lower(&self, _: &[View<'_>], out: View<'_>) -> Result<Work> {
        by_position(Formula::new(Function::Identity, Domain::Whole, &[Argument::Position]), out, 0)
    }
}

impl Audited for Full {
    fn anatomy(&self, _: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        Ok(Anatomy::new(out, 1))
    }

    fn expected(&self, given: &Given<'_>, _: &[u64]) -> Result<Expected> {
        Ok(Expected::exactly(held(self.value, self.dtype)?, given.format))
    }
}

impl Audited for Arange {
    fn anatomy(&self, _: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        Ok(Anatomy::new(out, 1))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        Ok(Expected::exactly(Value::Int(at[0].into()), given.format))
    }
}
