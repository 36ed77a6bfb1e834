//! What a launch asks of the device, as plain data.

use std::iter::{repeat, repeat_n};

use smallvec::SmallVec;
use truespan_core::plan::Matrices;
use truespan_core::problem::conv::Read;

use crate::program::Program;
use crate::tensor_map::TensorMap;

/// One run of one CUDA kernel.
pub(crate) struct Command {
    pub program: Program,
    pub blocks: u64,
    pub threads: u64,
    pub shared_bytes: u64,
    /// The kernel's first arguments.
    pub maps: Vec<TensorMap>,
    /// Its last argument.
    pub params: Params,
    /// The address and length of bytes to clear before it runs.
    pub clears: Option<(u64, u64)>,
}

impl Command {
    pub fn new(program: Program, blocks: u64, threads: u64, params: Params) -> Self {
        let program = program.with("THREADS", threads).with("PARAM_WORDS", params.0.len() as u64);
        Self { program, blocks, threads, shared_bytes: 0, maps: Vec::new(), params, clears: None }
    }

    #[must_use]
    pub fn with_shared(self, bytes: u64) -> Self {
        Self { program: self.program.with("SHARED_BYTES", bytes), shared_bytes: bytes, ..self }
    }
}

/// A kernel's `Params` struct, field by field. Every field is 64 bits wide, so there is no padding
/// to get wrong, and the kernel checks the count when it compiles.
#[derive(Clone, Default)]
pub(crate) struct Params(SmallVec<[u64; 64]>);

impl Params {
    pub fn as_words(&self) -> &[u64] {
        &self.0
    }

    pub fn words(&mut self, words: impl IntoIterator<Item = u64>) -> &mut Self {
        self.0.extend(words);
        self
    }

    pub fn signed(&mut self, words: impl IntoIterator<Item = i64>) -> &mut Self {
        self.words(words.into_iter().map(i64::cast_unsigned))
    }

    /// A `Divisor` of `index.cuh` for each value, none of which is zero.
    pub fn divisors(&mut self, values: impl IntoIterator<Item = u64>) -> &mut Self {
        self.words(values.into_iter().flat_map(divisor))
    }

    /// A `Walk` of `runs.cuh` over `extents` in vectors of `vector`, from the strides of each track. It has
    /// `rank` dims, so those that it lacks come first, with length 1. Returns the count of vectors.
    pub fn walk<S: IntoIterator<Item = i64>>(
        &mut self,
        rank: usize,
        extents: &[u64],
        vector: u64,
        tracks: impl IntoIterator<Item = S>,
    ) -> u64 {
        let (&columns, rows) = extents.split_last().unwrap_or((&1, &[]));
        let counts = || {
            repeat_n(1, rank - 1 - rows.len()).chain(rows.iter().copied()).chain([columns.div_ceil(vector)])
        };
        self.words([counts().product(), columns]).divisors(counts());
        for strides in tracks {
            self.signed(
                repeat_n(0, rank - extents.len()).chain(strides.into_iter().chain(repeat(0))).take(rank),
            );
        }
        counts().product()
    }

    /// A `Sampling` of `edges.cuh` for each read.
    pub fn reads(&mut self, reads: &[Read]) -> &mut Self {
        for read in reads {
            self.words([read.step, read.dilation, read.phase, read.shift.cast_unsigned(), read.length])
                .divisors([read.divisor]);
        }
        self
    }

    /// A `Matrices` of `index.cuh`.
    pub fn matrices(&mut self, matrices: &Matrices) -> &mut Self {
        self.words([matrices.first]).signed(matrices.dims.map(|dim| dim.1))
    }
}

/// With `shift = ceil(log2 value)` and `magic = ceil(2^(63 + shift) / value)`, any `n` below 2^63
/// has the quotient `n * magic >> (63 + shift)`.
fn divisor(value: u64) -> [u64; 3] {
    let shift = value.next_power_of_two().ilog2();
    [value, (1u128 << (63 + shift)).div_ceil(value.into()) as u64, shift.into()]
}

#[cfg(test)]
mod tests {
    use super::divisor;

    #[test]
    fn divisors_are_exact_up_to_2_to_the_63() {
        let edges = |bits: u32| [(1u64 << bits) - 1, 1 << bits, (1 << bits) + 1, 3 << bits >> 1];
        let values: Vec<u64> = (1..63).flat_map(edges).chain([7, 12347, u64::MAX >> 1]).collect();
        for &value in &values {
            let [_, magic, shift] = divisor(value);
            let last_multiple = (u64::MAX >> 1) / value * value;
            for &n in values.iter().chain(&[0, last_multiple, last_multiple - 1]) {
                let high = ((u128::from(n << 1) * u128::from(magic)) >> 64) as u64;
                assert_eq!(high >> shift, n / value, "{n} / {value}");
            }
        }
    }
}
