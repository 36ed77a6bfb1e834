//! `cooperative_gemm.wgsl`.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::matmul::{FEW_COLUMNS, Shape};
use truespan_core::{DType, KernelSpec, Result, Tiling};

use super::cooperative::Units;
use super::product::{self, WORD};
use super::{Cooperative, Recipe, Subject, Submit};
use crate::dispatch::{Dispatch, Slots, VECTOR_BYTES};
use crate::shader::Shader;

/// Subgroups down and across a tile, and the matrices of each. More of those would not fit in registers.
const SUBGROUPS: [u64; 2] = [2, 4];
const MATRICES: [u64; 2] = [4, 2];
/// Terms in a panel.
const STEP: u64 = 32;

pub(super) struct CooperativeGemm {
    dtype: DType,
    across: [bool; 2],
    matrix: [Tiling; 3],
    shader: Shader,
    spec: KernelSpec,
}

impl CooperativeGemm {
    pub fn for_problem(problem: &Problem, units: Units) -> Option<Self> {
        // The shader sums in one level, which keeps a half's precision for longer than an f32's.
        let longest_sum = if units.dtype == DType::F32 { 1 << 11 } else { 1 << 15 };
        let shape = Shape::of(problem);
        if shape.n <= FEW_COLUMNS || shape.k > longest_sum {
            return None;
        }
        let (across, _) = shape.runs(problem, VECTOR_BYTES);
        let [rows, columns] = MATRICES;
        let tile = [SUBGROUPS[0] * rows, SUBGROUPS[1] * columns].map(|matrices| matrices * units.side);
        let panel = |side: usize| {
            if across[side] {
                Units::panel_quads(STEP, tile[side])
            } else {
                Units::panel_quads(tile[side], STEP)
            }
        };
        let subgroups = SUBGROUPS[0] * SUBGROUPS[1];
        let with_pages = |pages: u64| {
            let (term_quads, sum_quads) =
                (pages * (panel(0) + panel(1)), subgroups * units.side * units.side / 4);
            Some(
                units.shader("cooperative_gemm.wgsl", subgroups, term_quads, sum_quads)?.with("PAGES", pages),
            )
        };
        let shader = (with_pages(2).or_else(|| with_pages(1))?)
            .with("TILE_M", tile[0])
            .with("TILE_N", tile[1])
            .with("STEP", STEP)
            .with("ROWS", rows)
            .with("COLUMNS", columns)
            .with("MATRICES", rows * columns)
            .with("DEPTHS", STEP / units.side)
            .with("A_VECTORS", units.share(tile[0] * STEP, subgroups))
            .with("B_VECTORS", units.share(tile[1] * STEP, subgroups))
            .with("A_ACROSS", across[0])
            .with("B_ACROSS", across[1]);
        let matrix = [Tiling::tiles(tile[0]), Tiling::tiles(tile[1]), Tiling::chunks(STEP)];
        Some(Self { dtype: units.dtype, across, matrix, shader, spec: spec(problem, matrix) })
    }
}

fn spec(problem: &Problem, matrix: [Tiling; 3]) -> KernelSpec {
    let shape = Shape::of(problem);
    let (_, demands) = shape.runs(problem, VECTOR_BYTES);
    KernelSpec { carry_bytes: WORD, demands, ..KernelSpec::new("cooperative gemm", shape.tilings(matrix)) }
}

impl Recipe for CooperativeGemm {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        submit(Dispatch::new(
            self.shader.clone(),
            launch.groups,
            product::params(launch, slots, self.matrix[2].granule)?,
        ))
    }
}

impl Cooperative for CooperativeGemm {
    fn shader(&self) -> &Shader {
        &self.shader
    }

    fn subject(&self) -> (DType, Subject) {
        (self.dtype, Subject::Matmul { across: self.across })
    }

    fn for_trial(&self, problem: &Problem) -> Box<dyn Recipe> {
        Box::new(Self { shader: self.shader.clone(), spec: spec(problem, self.matrix), ..*self })
    }
}
