//! `cooperative_attention.wgsl`.

use smallvec::smallvec;
use truespan_core::plan::Launch;
use truespan_core::problem::attention::{DEPTH, KEYS, Scores, VALUE_DEPTH};
use truespan_core::problem::{Family, Problem};
use truespan_core::{DType, Demand, KernelSpec, Result};

use super::cooperative::Units;
use super::{Cooperative, Recipe, Subject, Submit, attention};
use crate::dispatch::{Slots, VECTOR_BYTES};
use crate::shader::Shader;

/// Deeper heads would not fit in registers.
const DEEPEST_HEAD: u64 = 128;

pub(super) struct CooperativeAttention {
    dtype: DType,
    scores: Scores,
    /// The head dims, rounded up to whole matrices.
    depths: [u64; 2],
    shader: Shader,
    spec: KernelSpec,
}

impl CooperativeAttention {
    pub fn for_problem(problem: &Problem, scores: Scores, units: Units) -> Option<Self> {
        // The shader sums in one level, which keeps a half's precision for longer than an f32's.
        let most_keys = if units.dtype == DType::F32 { 1 << 11 } else { 1 << 17 };
        let depths = [DEPTH, VALUE_DEPTH].map(|axis| problem.axes[axis].extent.next_multiple_of(units.side));
        if problem.axes[KEYS].extent > most_keys || depths.iter().any(|&depth| depth > DEEPEST_HEAD) {
            return None;
        }
        let shaped = |(subgroups, keys): (u64, u64)| {
            let queries = subgroups * units.side;
            let panels: u64 = depths.iter().map(|&depth| Units::panel_quads(keys, depth)).sum();
            let (term_quads, sum_quads) =
                (panels + Units::panel_quads(queries, keys), queries * (keys / 4 + 1));
            Some((
                units.shader("cooperative_attention.wgsl", subgroups, term_quads, sum_quads)?,
                subgroups,
                keys,
            ))
        };
        // The most queries and keys that workgroup memory holds.
        let (shader, subgroups, keys) = [(8, 32), (8, 16), (4, 16)].into_iter().find_map(shaped)?;
        let row_lanes = units.subgroup / units.side;
        let shader = attention::with_scores(shader, scores)
            .with("KEYS", keys)
            .with("DEPTHS", depths[0] / units.side)
            .with("VALUE_DEPTHS", depths[1] / units.side)
            .with("KEY_MATRICES", keys / units.side)
            .with("K_VECTORS", units.share(keys * depths[0], subgroups))
            .with("V_VECTORS", units.share(keys * depths[1], subgroups))
            .with("LANE_QUADS", keys / 4 / row_lanes.max(1));
        let runs = |unit_dim| Some(Demand { unit_dim, alignment: VECTOR_BYTES });
        let spec = attention::spec(
            "cooperative attention",
            problem,
            subgroups * units.side,
            keys,
            1 + row_lanes + depths[1],
        );
        Some(Self {
            dtype: units.dtype,
            scores,
            depths,
            shader,
            spec: KernelSpec { demands: smallvec![None, runs(4), runs(3), runs(3)], ..spec },
        })
    }
}

impl Recipe for CooperativeAttention {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        submit(attention::dispatch(&self.shader, launch, slots, self.scores, None)?)
    }
}

impl Cooperative for CooperativeAttention {
    fn shader(&self) -> &Shader {
        &self.shader
    }

    fn subject(&self) -> (DType, Subject) {
        let [depth, value_depth] = self.depths;
        (
            self.dtype,
            Subject::Attention { depth, value_depth, is_adjusted: attention::is_adjusted(self.scores) },
        )
    }

    fn for_trial(&self, problem: &Problem) -> Box<dyn Recipe> {
        let scores = if let Family::Attention(scores) = problem.family { scores } else { self.scores };
        Box::new(Self { scores, shader: self.shader.clone(), spec: self.spec.clone(), ..*self })
    }
}
