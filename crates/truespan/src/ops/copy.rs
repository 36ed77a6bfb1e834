//! Copies, casts and moves between devices.

use truespan_core::problem::{View, map};
use truespan_core::{DType, Result, ensure};
use truespan_oracle::Expected;

use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, Given, Link};
use crate::{Call, Device, Tensor};

/// The op of [`copy`].
pub struct Copy {
    dtype: Option<DType>,
}

impl Copy {
    pub(crate) const SAME_DTYPE: Self = Self { dtype: None };
}

/// A contiguous copy of `x`, or with [`out`](Call::out), a write into a view.
pub fn copy(x: &Tensor) -> Call<'_, Copy> {
    Call::new(Copy::SAME_DTYPE, [x])
}

impl Call<'_, Copy> {
    /// Casts to `dtype`. Floats round once, to nearest. Floats become integers by truncating and
    /// saturating, with NaN as 0. Integers wrap. Bool is `x != 0`.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.op.dtype = Some(dtype);
        self
    }
}

impl Definition for Copy {
    fn name(&self) -> &'static str {
        "copy"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let (from, to) = (inputs[0].dtype, self.dtype.unwrap_or(inputs[0].dtype));
        let castable = from == to || (from.is_numeric() && to.is_numeric());
        ensure!(
            castable,
            DType,
            "there is no cast from {from} to {to}; cast among bool, u8, i8, i32, i64 and floats"
        );
        Output::new(inputs[0].layout.shape(), to)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        Ok(Work::of(map::copy(out, inputs[0]), 0..1))
    }

    fn may_overwrite(&self, _: usize) -> bool {
        true
    }
}

/// The op of [`asarray`].
pub struct AsArray(());

/// [`Tensor::to_device`] as a call, for its other options.
pub fn asarray(x: &Tensor, device: Device) -> Call<'_, AsArray> {
    Call::new(AsArray(()), [x]).on(device)
}

impl Definition for AsArray {
    fn name(&self) -> &'static str {
        "asarray"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        Copy::SAME_DTYPE.output(inputs)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        Copy::SAME_DTYPE.lower(inputs, out)
    }

    fn only_moves(&self) -> bool {
        true
    }
}

impl Audited for Copy {
    fn anatomy(&self, _: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        Ok(Anatomy::new(out, 1).operand("x", Link::alike(out.len())).cuts(0..out.len()))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        Ok(Expected::exactly(given.input(0).at(at), given.format))
    }
}

impl Audited for AsArray {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        Copy::SAME_DTYPE.anatomy(inputs, out)
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        Copy::SAME_DTYPE.expected(given, at)
    }
}
