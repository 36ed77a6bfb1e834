//! Ops with no input.

use truespan_core::problem::{View, map};
use truespan_core::{DType, PerAxis, Result, Scalar, ensure};

use super::{Definition, Output, Work};
use crate::Call;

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

/// The op of [`normal`].
pub struct Normal {
    shape: PerAxis<u64>,
    seed: u64,
    offset: u64,
    dtype: DType,
}

/// Standard normal f32 values from Philox4x32-10. An element depends only on `seed` and on the
/// offset plus its row-major index.
pub fn normal<'a>(shape: &[u64], seed: u64) -> Call<'a, Normal> {
    Call::new(Normal { shape: shape.into(), seed, offset: 0, dtype: DType::F32 }, [])
}

impl Call<'_, Normal> {
    /// Where in the seed's sequence the first element comes.
    pub fn offset(mut self, offset: u64) -> Self {
        self.op.offset = offset;
        self
    }

    /// Another float dtype.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.op.dtype = dtype;
        self
    }
}

impl Definition for Normal {
    fn name(&self) -> &'static str {
        "random.normal"
    }

    fn output(&self, _: &[View<'_>]) -> Result<Output> {
        ensure!(self.dtype.is_float(), DType, "{} is not a float; use f16, bf16, f32 or f64", self.dtype);
        let output = Output::new(&self.shape, self.dtype)?;
        let fits = self.offset.checked_add(output.layout.count().saturating_sub(1)).is_some();
        ensure!(
            fits,
            Shape,
            "shape {:?} at offset {} overflows 64 bits; use a smaller offset",
            self.shape,
            self.offset
        );
        Ok(output)
    }

    fn lower(&self, _: &[View<'_>], out: View<'_>) -> Result<Work> {
        Ok(Work::generating(map::normal(out, self.seed, self.offset)?))
    }
}
