//! Random numbers.

use truespan_core::formula::{Domain, Function};
use truespan_core::problem::elementwise::{Argument, Formula};
use truespan_core::problem::{View, map};
use truespan_core::{DType, PerAxis, Result, Scalar, ensure};
use truespan_oracle::{self as oracle, Expected};

use super::generate::by_position;
use super::{Definition, Output, Work};
use crate::Call;
use crate::audit::{Anatomy, Audited, Given};

enum Distribution {
    Normal,
    Uniform,
    Integers { low: i128, high: i128 },
}

/// The op of [`normal`], [`uniform`] and [`integers`].
pub struct Random {
    distribution: Distribution,
    shape: PerAxis<u64>,
    seed: u64,
    offset: u64,
    dtype: DType,
}

/// The op of [`normal`].
pub type Normal = Random;

fn draw<'a>(distribution: Distribution, shape: &[u64], seed: u64, dtype: DType) -> Call<'a, Random> {
    Call::new(Random { distribution, shape: shape.into(), seed, offset: 0, dtype }, [])
}

/// Standard normal f32 values from Philox4x32-10. An element depends only on `seed` and on the
/// offset plus its row-major index.
pub fn normal<'a>(shape: &[u64], seed: u64) -> Call<'a, Random> {
    draw(Distribution::Normal, shape, seed, DType::F32)
}

/// Likewise, f32 values from 0 to below 1, on the finest even grid that the dtype holds.
pub fn uniform<'a>(shape: &[u64], seed: u64) -> Call<'a, Random> {
    draw(Distribution::Uniform, shape, seed, DType::F32)
}

/// Likewise, i64 values from `low` to below `high`, all equally likely.
pub fn integers<'a>(low: i128, high: i128, shape: &[u64], seed: u64) -> Call<'a, Random> {
    draw(Distribution::Integers { low, high }, shape, seed, DType::I64)
}

impl Call<'_, Random> {
    /// Where in the seed's sequence the first element comes.
    pub fn offset(mut self, offset: u64) -> Self {
        self.op.offset = offset;
        self
    }

    /// Another dtype of the same kind.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.op.dtype = dtype;
        self
    }
}

impl Definition for Random {
    fn name(&self) -> &'static str {
        match self.distribution {
            Distribution::Normal => "random.normal",
            Distribution::Uniform => "random.uniform",
            Distribution::Integers { .. } => "random.integers",
        }
    }

    fn output(&self, _: &[View<'_>]) -> Result<Output> {
        let dtype = self.dtype;
        if let Distribution::Integers { low, high } = self.distribution {
            let range = dtype.integer_range().filter(|_| dtype.is_numeric());
            ensure!(range.is_some(), DType, "{dtype} is not taken; use bool, u8, i8, i32 or i64");
            ensure!(low < high, Shape, "no integer lies from {low} to below {high}; raise high");
            let fits = range.is_some_and(|(least, most)| least <= low && high - 1 <= most);
            ensure!(fits, DType, "{low} to below {high} does not fit {dtype}; use a wider dtype");
        } else {
            ensure!(dtype.is_float(), DType, "{dtype} is not a float; use f16, bf16, f32 or f64");
        }
        let output = Output::new(&self.shape, dtype)?;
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
        let (seed, domain) = (self.seed, Domain::of([self.dtype]));
        let formula = match self.distribution {
            Distribution::Normal => return Ok(Work::generating(map::normal(out, seed, self.offset)?)),
            Distribution::Uniform => {
                let bits = match self.dtype {
                    DType::BF16 => 8,
                    DType::F16 => 11,
                    DType::F32 => 24,
                    _ => 53,
                };
                Formula::new(Function::Identity, domain, &[Argument::Uniform { seed, bits }])
            }
            Distribution::Integers { low, high } => {
                let drawn = Argument::Integer { seed, range: (high - low) as u64 };
                Formula::new(
                    Function::Add,
                    domain,
                    &[drawn, Argument::Constant(Scalar::Int(low).to_bits(DType::I64)?)],
                )
            }
        };
        by_position(formula, out, self.offset)
    }
}

impl Audited for Random {
    fn anatomy(&self, _: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        Ok(Anatomy::new(out, 1))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let (seed, position, format) = (self.seed, self.offset + given.position(at), given.format);
        Ok(match self.distribution {
            Distribution::Normal => oracle::normal(seed, position, format),
            Distribution::Uniform => oracle::uniform(seed, position, format),
            Distribution::Integers { low, high } => oracle::integer(seed, position, [low, high], format),
        })
    }
}
