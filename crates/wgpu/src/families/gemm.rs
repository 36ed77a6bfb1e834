//! `gemm.wgsl` and `integer_matmul.wgsl`: matmul for any strides and adapter.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::matmul::Shape;
use truespan_core::{KernelSpec, Result, Tiling};

use super::product::{self, WORD};
use super::{MOST_TURNS, Recipe, Submit, THREADS};
use crate::dispatch::{Dispatch, Slots};
use crate::shader::Shader;

/// The side of a tile and the terms of a step, as `panels.wgsl` has them.
pub(super) const TILE: u64 = 64;
pub(super) const STEP: u64 = 16;
/// Terms summed in order before they join the total.
pub(super) const CHUNK: u64 = 256;

pub(super) struct Gemm {
    shader: Shader,
    spec: KernelSpec,
}

impl Gemm {
    pub fn of_floats(problem: &Problem) -> Self {
        let matrix =
            [Tiling::tiles(TILE), Tiling::tiles(TILE), Tiling::chunks(CHUNK).at_most(MOST_TURNS * STEP)];
        let spec =
            KernelSpec { carry_bytes: WORD, ..KernelSpec::new("gemm", Shape::of(problem).tilings(matrix)) };
        Self {
            shader: Shader::new("gemm.wgsl", THREADS).with("T", problem.dtype()).with("CHUNK", CHUNK),
            spec,
        }
    }

    pub fn of_integers(problem: &Problem) -> Self {
        let matrix = [Tiling::tiles(1), Tiling::tiles(1), Tiling::chunks(CHUNK).at_most(MOST_TURNS)];
        let spec = KernelSpec::new("integer matmul", Shape::of(problem).tilings(matrix));
        let shader = Shader::new("integer_matmul.wgsl", THREADS).with("T", problem.dtype());
        Self { shader, spec: KernelSpec { carry_bytes: 2 * WORD, tiles_per_group: THREADS, ..spec } }
    }
}

impl Recipe for Gemm {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        submit(Dispatch::new(self.shader.clone(), launch.groups, product::params(launch, slots, CHUNK)?))
    }
}
