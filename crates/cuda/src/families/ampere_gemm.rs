//! `ampere/gemm.cu`: matmul of halves with mma.sync.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::matmul::Shape;
use truespan_core::{Bindings, KernelSpec, Result, Tiling};

use super::hopper_gemm::{LONGEST_ONE_LEVEL_SUM, tensor_program};
use super::product::{Product, Totals};
use super::{Card, Recipe, Submit};
use crate::command::{Command, Params};
use crate::program::Program;
use crate::tensor_map::{ALIGNMENT, LONGEST_DIM};

pub(super) const TILE: u64 = 128;
pub(super) const STEP: u64 = 32;
const STAGES: u64 = 4;
const THREADS: u64 = 256;

/// Bytes in a `Panel` of `mma.cuh`.
pub(super) const fn panel_bytes(runs: u64, width: u64) -> u64 {
    runs * 2 * (width + 8)
}

/// A command for a program that includes `staged_product.cuh`.
pub(super) fn command(
    program: Program,
    [a_across, b_across]: [bool; 2],
    blocks: u64,
    params: Params,
) -> Command {
    let program = program.with("TILE", TILE).with("STEP", STEP).with("STAGES", STAGES);
    let program = program.with("A_ACROSS", a_across).with("B_ACROSS", b_across);
    Command::new(program, blocks, THREADS, params).with_shared(STAGES * 2 * panel_bytes(TILE, STEP))
}

pub(super) struct AmpereGemm {
    totals: Totals,
    across: [bool; 2],
    spec: KernelSpec,
}

impl AmpereGemm {
    pub fn for_problem(problem: &Problem, card: Card) -> Option<Self> {
        let (shape, totals) = (Shape::of(problem), Totals { dtype: problem.dtype(), long: false });
        let (across, demands) = shape.runs(problem, ALIGNMENT);
        let side = Tiling::tiles(TILE).at_most(LONGEST_DIM);
        let spec =
            KernelSpec { demands, ..totals.spec("mma gemm", shape, [side, side, Tiling::chunks(STEP)]) };
        (card.multiplies(totals.dtype) && shape.k <= LONGEST_ONE_LEVEL_SUM).then_some(Self {
            totals,
            across,
            spec,
        })
    }
}

impl Recipe for AmpereGemm {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let Product { m, n, mut params, .. } = Product::new(launch, bindings, self.totals)?;
        let tiles = [m, n].map(|extent| extent.div_ceil(TILE));
        params.divisors([tiles[0] * tiles[1]]).words(tiles);
        submit(command(
            tensor_program("ampere/gemm.cu", self.totals.dtype),
            self.across,
            launch.groups,
            params,
        ))
    }
}
