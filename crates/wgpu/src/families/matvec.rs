//! `matvec.wgsl` and its shaders: matmuls with few columns, and those with very long sums.

use truespan_core::plan::{Launch, Matrices};
use truespan_core::problem::Problem;
use truespan_core::problem::matmul::{A, Shape, partial_sums};
use truespan_core::{DType, KernelSpec, Result, Tiling};

use super::product::{self, WORD, matrices_of};
use super::{MOST_TURNS, Recipe, Submit, THREADS};
use crate::dispatch::{Dispatch, Slots, VECTOR_BYTES};
use crate::shader::Shader;

const CHUNK: u64 = 1024;
const STRANDS: u64 = 32;
const EARLY_ROUNDS: u64 = 4;
const JOIN_THREADS: u64 = 64;
/// The levels of `join_chunks.wgsl`.
const LEVELS: u64 = 4;

pub(super) struct Matvec {
    dtype: DType,
    shape: Shape,
    /// Rows in one group.
    tile: u64,
    spec: KernelSpec,
}

impl Matvec {
    pub fn new(problem: &Problem) -> Self {
        let shape = Shape::of(problem);
        let (name, tile) =
            if shape.a_rows_are_runs { ("matvec by rows", 32) } else { ("matvec by columns", 128) };
        let chunks = Tiling { granule: CHUNK, tile: CHUNK, most: MOST_TURNS * CHUNK };
        let axes = shape.tilings([Tiling::tiles(tile), Tiling::tiles(4), chunks]);
        Self {
            dtype: problem.dtype(),
            shape,
            tile,
            spec: KernelSpec { carry_bytes: LEVELS * WORD, ..KernelSpec::new(name, axes) },
        }
    }
}

impl Recipe for Matvec {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        partial_sums(extents, CHUNK).saturating_mul(WORD)
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (params, vector) = (product::params(launch, slots, CHUNK)?, VECTOR_BYTES / self.dtype.size());
        let shader = |file, threads| Shader::new(file, threads).with("T", self.dtype).with("CHUNK", CHUNK);
        let (sums, runs) = match self.shape.a_rows_are_runs {
            true => {
                (shader("matvec_rows.wgsl", THREADS).with("EARLY_ROUNDS", EARLY_ROUNDS), Matrices::COLUMNS)
            }
            false => (shader("matvec_columns.wgsl", THREADS), Matrices::ROWS),
        };
        let aligned = matrices_of(launch, slots, A).has_aligned_runs(runs, self.dtype.size(), VECTOR_BYTES);
        let sums = sums.with("ALIGNED", aligned);
        let sums = sums.with("ONE_COLUMN", self.shape.n == 1).with("VECTOR", vector).with("TILE", self.tile);
        submit(Dispatch::new(
            sums.with("ROUNDS", CHUNK / (STRANDS * vector)),
            launch.groups,
            params.clone(),
        ))?;
        let results = partial_sums(&launch.piece.extents, u64::MAX);
        submit(Dispatch::new(
            shader("join_chunks.wgsl", JOIN_THREADS),
            results.div_ceil(JOIN_THREADS).min(launch.groups),
            params,
        ))
    }
}
