//! Small parts of tensors, brought to the host for the oracle.

use std::ops::Range;

use truespan::{ErrorKind, Tensor};
use truespan_oracle::{Expected, Format, Source, Value, coordinates};

use super::session::{Checked, Flaw, require};

pub fn format_of(tensor: &Tensor) -> Format {
    Format::named(&tensor.dtype().to_string()).unwrap_or(Format::Unsigned(8 * tensor.dtype().size() as u32))
}

/// A tensor's elements in row-major order. Every dtype that the workloads use fits an f64.
pub struct Host {
    shape: Vec<u64>,
    is_float: bool,
    pub values: Vec<f64>,
}

impl Host {
    pub fn download(tensor: &Tensor) -> Checked<Self> {
        let (format, bytes) = (format_of(tensor), tensor.to_bytes()?);
        let values = bytes.chunks_exact(format.size()).map(|element| format.read(element).real()).collect();
        Ok(Self { shape: tensor.shape().to_vec(), is_float: format.is_float(), values })
    }

    /// Position `at` of the first axis, which stays as an axis of length 1.
    pub fn download_row(tensor: &Tensor, at: u64) -> Checked<Self> {
        Self::download(&tensor.narrow(0, at, 1)?)
    }

    fn offset(&self, at: &[u64]) -> usize {
        at.iter().zip(&self.shape).fold(0, |offset, (at, extent)| offset * extent + at) as usize
    }

    fn value(&self, real: f64) -> Value {
        if self.is_float { Value::Float(real) } else { Value::Int(real as i128) }
    }
}

impl Source for Host {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn at(&self, at: &[u64]) -> Value {
        self.value(self.values[self.offset(at)])
    }

    fn stretch(&self, through: &[u64], axis: usize, range: Range<u64>) -> Vec<Value> {
        let step = self.shape[axis + 1..].iter().product::<u64>() as usize;
        let line = self.values[self.offset(through) - through[axis] as usize * step..].iter().step_by(step);
        line.take(range.end as usize).skip(range.start as usize).map(|&real| self.value(real)).collect()
    }
}

pub fn require_match(seen: Value, expected: Expected, what: &str, at: &[u64]) -> Checked<()> {
    require!(expected.admits(seen), "{what}{at:?} is {seen}, but should be {expected}");
    Ok(())
}

/// Requires that no poison is left anywhere in a result.
pub fn require_finite(out: &Tensor) -> Checked<()> {
    truespan::check(out).name("the result").run().map(drop).map_err(|cause| match cause.kind() {
        ErrorKind::BadTensor => Flaw::Wrong(cause.to_string()),
        _ => Flaw::Failed(cause),
    })
}

/// Requires that these row-major positions of a random input hold what their indices call for.
/// If the generator's own index wrapped, an op that wrapped alike would go unseen.
pub fn require_generated(input: &Tensor, seed: u64, positions: impl IntoIterator<Item = u64>) -> Checked<()> {
    let flat = input.reshape(&[input.count()])?;
    positions.into_iter().try_for_each(|position| {
        let seen = Host::download_row(&flat, position)?.at(&[0]);
        let expected = truespan_oracle::normal(seed, position, format_of(input));
        require_match(seen, expected, "the random input", &coordinates(input.shape(), position))
    })
}
