//! `cooperative_gemm.wgsl`.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::matmul::{FEW_COLUMNS, Shape};
use truespan_core::{DType, KernelSpec, Result, Tiling};

use super::cooperative::Units;
use super::product::{self, WORD};
use super::{Cooperative, Recipe, Subject, Submit, tune};
use crate::dispatch::{Dispatch, Slots, VECTOR_BYTES};
use crate::shader::Shader;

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
        // Subgroups down and across the tile, and the matrices of each.
        let (subgroups, [rows, columns]) =
            ([tune("G_SM", 2), tune("G_SN", 2)], [tune("G_R", 4), tune("G_C", 4)]);
        let (tile, step) = (
            [subgroups[0] * rows, subgroups[1] * columns].map(|matrices| matrices * units.side),
            tune("G_STEP", 32),
        );
        let panel = |side: usize| {
            if across[side] {
                Units::panel_quads(step, tile[side])
            } else {
                Units::panel_quads(tile[side], step)
            }
        };
        let subgroups = subgroups[0] * subgroups[1];
        let with_pages = |pages: u64| {
            let (term_quads, sum_quads) =
                (pages * (panel(0) + panel(1)), subgroups * units.side * units.side / 4);
            Some(
                units.shader("cooperative_gemm.wgsl", subgroups, term_quads, sum_quads)?.with("PAGES", pages),
            )
        };
        let octets = |lines: u64| lines * step / 8 / (subgroups * units.subgroup);
        let shader = (with_pages(tune("G_PAGES", 2)).or_else(|| with_pages(1))?)
            .with("TILE_M", tile[0])
            .with("TILE_N", tile[1])
            .with("STEP", step)
            .with("ROWS", rows)
            .with("COLUMNS", columns)
            .with("DEPTHS", step / units.side)
            .with("A_OCTETS", octets(tile[0]))
            .with("B_OCTETS", octets(tile[1]))
            .with("A_ACROSS", across[0])
            .with("B_ACROSS", across[1]);
        let matrix = [Tiling::tiles(tile[0]), Tiling::tiles(tile[1]), Tiling::chunks(step)];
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
