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

/// The blocks of keys that a team of `mask_bits.cu` takes at a time, and the teams in a group.
const ROUNDS: u64 = 8;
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

    fn block_words(&self) -> u64 {
        if self.dtype == DType::Bool { 4 } else { 8 }
    }

    /// In words: that of the bits, and that of the reaches, which follow them.
    fn shapes(&self, extents: &[u64]) -> [[u64; 5]; 2] {
        let [a, b, c, rows] = std::array::from_fn(|axis| if self.differs[axis] { extents[axis] } else { 1 });
        let words = extents[KEYS].div_ceil(self.keys) * self.block_words();
        [[a, b, c, rows, words], [a, b, c, rows.div_ceil(MMA_ROWS), 2]]
    }

    pub fn bytes(&self, extents: &[u64]) -> u64 {
        let [bits, reaches] =
            self.shapes(extents).map(|shape| shape.into_iter().fold(4, u64::saturating_mul));
        bits.saturating_add(reaches)
    }

    /// Packs `mask` at the address `first`, and returns its bits and its reaches.
    pub fn pack(
        &self,
        launch: &Launch,
        mask: &Matrices,
        first: u64,
        submit: &mut Submit<'_>,
    ) -> Result<[Matrices; 2]> {
        let keys = launch.piece.extents[KEYS];
        let [bits @ [a, b, c, rows, words], reaches @ [.., groups, _]] = self.shapes(&launch.piece.extents);
        let (items, blocks) = (a * b * c, keys.div_ceil(self.keys));
        let second = first + items * rows * words * 4;
        let mut run = |program: Program, groups: u64, params| {
            submit(Command::new(
                program.with("WORDS", self.block_words()),
                groups.min(launch.groups),
                THREADS,
                params,
            ))
        };

        let (spans, mut params) = (blocks.div_ceil(ROUNDS), Params::default());
        let count = items * rows * spans;
        params.words([first]).matrices(mask).divisors([a, b, c, rows, spans]).words([count, blocks, keys]);
        let program = Program::new("tensor/mask_bits.cu").with("Mask", self.dtype).with("KEYS", self.keys);
        run(program.with("ROUNDS", ROUNDS), count.div_ceil(TEAMS), params)?;

        let mut params = Params::default();
        params.words([second, first]).divisors([groups, blocks]).words([rows, items * groups]);
        run(Program::new("tensor/mask_reach.cu").with("GROUP", MMA_ROWS), items * groups, params)?;
        let matrices = |address, shape: &[u64]| {
            Layout::contiguous(shape).map(|dense| Matrices::new(address, dense.dims()))
        };
        Ok([matrices(first, &bits)?, matrices(second, &reaches)?])
    }
}
