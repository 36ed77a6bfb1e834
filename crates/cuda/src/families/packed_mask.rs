//! `tensor/mask_bits.cu` and `tensor/mask_reach.cu`, which prepare a mask for the attentions on tensor cores.

use truespan_core::plan::{Launch, Matrices};
use truespan_core::problem::Problem;
use truespan_core::problem::attention::{KEYS, MASK};
use truespan_core::{DType, Layout, Result};

use super::Submit;
use super::hopper_gemm::MMA_ROWS;
use super::map::THREADS;
use crate::command::{Command, Params};
use crate::program::Program;

/// As in `mask_marks.cuh`.
const SPAN_BLOCKS: u64 = 8;
const BLOCK_WORDS: u64 = 4;
/// The spans that a group of `mask_bits.cu` takes at a time.
const TEAMS: u64 = THREADS / 16;

#[derive(Clone, Copy)]
pub(super) struct PackedMask {
    dtype: DType,
    /// Keys in a block.
    keys: u64,
    /// Along which of the rows' axes it differs.
    differs: [bool; 4],
}

impl PackedMask {
    pub fn new(problem: &Problem, dtype: DType, keys: u64) -> Self {
        Self {
            dtype,
            keys,
            differs: std::array::from_fn(|axis| problem.operands[MASK].dims[axis].stride != 0),
        }
    }

    /// In words: those of the bits, the marks and the reaches, which follow one another.
    fn shapes(&self, extents: &[u64]) -> [[u64; 5]; 3] {
        let [a, b, c, rows] = std::array::from_fn(|axis| if self.differs[axis] { extents[axis] } else { 1 });
        let blocks = extents[KEYS].div_ceil(self.keys);
        [
            [a, b, c, rows, blocks * BLOCK_WORDS],
            [a, b, c, rows, blocks.div_ceil(SPAN_BLOCKS)],
            [a, b, c, rows.div_ceil(MMA_ROWS), 2],
        ]
    }

    fn parts(&self, extents: &[u64]) -> [u64; 3] {
        self.shapes(extents).map(|shape| shape.into_iter().fold(4, u64::saturating_mul))
    }

    /// A multiple of 8, so that the states after it are aligned.
    pub fn bytes(&self, extents: &[u64]) -> u64 {
        self.parts(extents).into_iter().fold(7, u64::saturating_add) / 8 * 8
    }

    /// Packs `mask` at the address `first`, and returns its bits, its marks and its reaches.
    pub fn pack(
        &self,
        launch: &Launch,
        mask: &Matrices,
        first: u64,
        submit: &mut Submit<'_>,
    ) -> Result<[Matrices; 3]> {
        let extents = &launch.piece.extents;
        let [bits, marks @ [a, b, c, rows, spans], reaches @ [.., groups, _]] = self.shapes(extents);
        let (items, keys) = (a * b * c, extents[KEYS]);
        let [bits_bytes, marks_bytes, _] = self.parts(extents);
        let (second, third) = (first + bits_bytes, first + bits_bytes + marks_bytes);
        let mut run = |program, groups: u64, params| {
            submit(Command::new(program, groups.min(launch.groups), THREADS, params))
        };

        let (count, mut params) = (items * rows * spans, Params::default());
        params.words([first, second]).matrices(mask).divisors([a, b, c, rows, spans]);
        params.words([count, keys.div_ceil(self.keys), keys]);
        let program = Program::new("tensor/mask_bits.cu").with("Mask", self.dtype).with("KEYS", self.keys);
        run(program, count.div_ceil(TEAMS), params)?;

        let mut params = Params::default();
        params.words([third, second]).divisors([groups, spans]).words([rows, items * groups]);
        run(Program::new("tensor/mask_reach.cu").with("GROUP", MMA_ROWS), items * groups, params)?;
        let matrices = |address, shape: &[u64]| {
            Layout::contiguous(shape).map(|dense| Matrices::new(address, dense.dims()))
        };
        Ok([matrices(first, &bits)?, matrices(second, &marks)?, matrices(third, &reaches)?])
    }
}
