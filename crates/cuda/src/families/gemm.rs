//! `gemm.cu`: matmul for any dtype, strides and card.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::matmul::Shape;
use truespan_core::{Bindings, KernelSpec, Result, Tiling};

use super::product::{Product, Totals};
use super::{Recipe, Submit};
use crate::command::Command;
use crate::program::Program;

pub(super) const THREADS: u64 = 256;
pub(super) const TILE_M: u64 = 128;
pub(super) const TILE_N: u64 = 64;
/// Terms summed in order before they join the total.
pub(super) const CHUNK: u64 = 256;

/// A program that includes `main_loop.cuh`.
pub(super) fn tiled_program(totals: Totals, file: &'static str) -> Program {
    totals.program(file).with("TILE_M", TILE_M).with("TILE_N", TILE_N).with("CHUNK", CHUNK)
}

pub(super) struct Gemm {
    totals: Totals,
    spec: KernelSpec,
}

impl Gemm {
    pub fn new(problem: &Problem) -> Self {
        let shape = Shape::of(problem);
        let totals = Totals::for_sum(problem.dtype(), shape.k);
        Self {
            totals,
            spec: totals.spec(
                "gemm",
                shape,
                [Tiling::tiles(TILE_M), Tiling::tiles(TILE_N), Tiling::chunks(CHUNK)],
            ),
        }
    }
}

impl Recipe for Gemm {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let Product { m, n, mut params, .. } = Product::new(launch, bindings, self.totals)?;
        params.divisors([m.div_ceil(TILE_M), n.div_ceil(TILE_N)]);
        submit(Command::new(tiled_program(self.totals, "gemm.cu"), launch.groups, THREADS, params))
    }
}
