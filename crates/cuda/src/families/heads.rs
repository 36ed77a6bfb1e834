//! What the attention kernels share: `heads.cuh`, and the passes before and after them.

use std::f64::consts::LOG2_E;

use truespan_core::plan::{Launch, Matrices};
use truespan_core::problem::Problem;
use truespan_core::problem::attention::{
    K, KEYS, MASK, OUT, Q, QUERIES, Scores, V, VALUE_DEPTH, segment_states,
};
use truespan_core::{Bindings, DType, KernelSpec, Layout, Result, Tiling};

use super::Submit;
use super::map::{THREADS, address};
use super::packed_mask::PackedMask;
use crate::command::{Command, Params};
use crate::program::Program;
use crate::tensor_map::LONGEST_DIM;

/// More keys than this come in segments, so that a few queries can fill a card and no f32 sum is long.
const MOST_UNSPLIT_KEYS: u64 = 1 << 17;
const BLOCKS_IN_A_SEGMENT: u64 = 64;

/// How a kernel takes a problem.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub dtype: DType,
    pub scores: Scores,
    /// Keys in one block. The bits depend on it, so it may depend on the head dims alone.
    pub keys: u64,
    /// A state is slices of a peak, `masses` parts of the mass, and `slice` sums.
    masses: u64,
    slice: u64,
    value_depth: u64,
    pub is_split: bool,
    on_tensor_cores: bool,
    packed: Option<PackedMask>,
}

/// One launch of an attention.
pub(super) struct Attending {
    /// Of `q`, `k` and `v`.
    pub matrices: [Matrices; 3],
    pub mask: Matrices,
    /// The products of heads and segments.
    pub items: u64,
    /// The kernel's `Heads`, to which it adds its own fields.
    pub params: Params,
}

impl Heads {
    pub fn new(problem: &Problem, scores: Scores, keys: u64, slice: u64, on_tensor_cores: bool) -> Self {
        Self {
            dtype: problem.dtype(),
            scores,
            keys,
            masses: if on_tensor_cores { 4 } else { 1 },
            slice,
            value_depth: problem.axes[VALUE_DEPTH].extent,
            is_split: problem.axes[KEYS].extent > MOST_UNSPLIT_KEYS,
            on_tensor_cores,
            packed: scores.mask.filter(|_| on_tensor_cores).map(|mask| PackedMask::new(problem, mask, keys)),
        }
    }

    fn real_bytes(&self) -> u64 {
        self.dtype.size().max(4)
    }

    fn segment_keys(&self) -> u64 {
        BLOCKS_IN_A_SEGMENT * self.keys
    }

    fn state_bytes(&self) -> u64 {
        let slices = self.value_depth.div_ceil(self.slice);
        slices.saturating_mul((1 + self.masses + self.slice) * self.real_bytes()).saturating_add(7) / 8 * 8
    }

    /// The spec of a kernel that takes `queries` at a time.
    pub fn spec(&self, name: &'static str, queries: u64) -> KernelSpec {
        let segment = if self.is_split { self.segment_keys() } else { truespan_core::WHOLE };
        let keys = Tiling { granule: self.keys, tile: segment, most: LONGEST_DIM / self.keys * self.keys };
        let rows = [Tiling::tiles(1); 3].into_iter().chain([Tiling::tiles(queries).at_most(LONGEST_DIM)]);
        // What has been joined so far is a peak, a mass and a sum for each value, in f64.
        let joined = if self.is_split { self.value_depth.saturating_mul(24) } else { 0 };
        let axes = rows.chain([keys, Tiling::UNCUT, Tiling::UNCUT]);
        KernelSpec { carry_bytes: self.state_bytes().saturating_add(joined), ..KernelSpec::new(name, axes) }
    }

    fn packed_bytes(&self, extents: &[u64]) -> u64 {
        self.packed.map_or(0, |packed| packed.bytes(extents))
    }

    /// The packed mask, and then the state of each segment.
    pub fn workspace(&self, extents: &[u64]) -> u64 {
        let states = if self.is_split { segment_states(extents, self.segment_keys()) } else { 0 };
        states.saturating_mul(self.state_bytes()).saturating_add(self.packed_bytes(extents))
    }

    /// `program`, which names `T`, with the options of `heads.cuh` and `closing.cuh`.
    pub fn options(&self, program: Program) -> Program {
        let Scores { mask, softcap, trailing, .. } = self.scores;
        program
            .with("Mask", mask.unwrap_or(DType::Bool))
            .with("HAS_MASK", mask.is_some())
            .with("CAPS", softcap.is_some())
            .with("WINDOWED", trailing.is_some())
            .with("SPLITS", self.is_split)
            .with("KEYS", self.keys)
    }

    /// Submits what `attend` makes of a launch, between the passes that it needs.
    pub fn commands(
        &self,
        launch: &Launch,
        bindings: &Bindings<'_>,
        submit: &mut Submit<'_>,
        attend: impl FnOnce(Attending) -> Command,
    ) -> Result<()> {
        let (scores, extents, real) = (self.scores, &launch.piece.extents, self.real_bytes());
        let matrices = |operand: Option<usize>| {
            let of = |operand| {
                Ok(Matrices::of_attention(launch, operand, bindings.address(&launch.windows[operand])?))
            };
            operand.map_or(Ok(Matrices::default()), of)
        };
        let [out, q, k, v] = [OUT, Q, K, V].map(|operand| matrices(Some(operand)));
        let (out, q, k, v) = (out?, q?, k?, v?);
        let (workspace, carry) =
            (address(launch.workspace.as_ref(), bindings)?, address(launch.carry.as_ref(), bindings)?);
        let blocks = |threads: u64| threads.div_ceil(THREADS).min(launch.groups);

        let mask = matrices(scores.mask.map(|_| MASK))?;
        let packed = self.packed.map(|packed| packed.pack(launch, &mask, workspace, submit));
        let [bits, marks, reaches] = packed.transpose()?.unwrap_or_default();
        let carried = |first: u64, unit: u64, step: i64| {
            Matrices::new(
                first,
                launch.carry.iter().flat_map(|carry| carry.carried_dims(unit)).chain([(1, step)]),
            )
        };
        let (mut phase, mut segments, mut states) = (0, 1, carried(carry, real, 0));
        if self.is_split {
            phase = launch.piece.start[KEYS] % self.segment_keys();
            segments = (phase + extents[KEYS]).div_ceil(self.segment_keys());
            let dense =
                Layout::contiguous(&[&extents[..KEYS], &[segments, self.state_bytes() / real]].concat())?;
            states = Matrices::new(
                workspace + self.packed_bytes(extents),
                dense.dims().collect::<Vec<_>>().into_iter().take(5),
            );
        }

        let rate = LOG2_E * if self.on_tensor_cores && !scores.are_adjusted() { scores.scale } else { 1.0 };
        let mut params = Params::default();
        params
            .divisors(q.batch())
            .words(extents[QUERIES..].iter().copied())
            .signed(scores.band_in(&launch.piece));
        params.words([scores.scale, scores.softcap.unwrap_or(1.0), rate].map(f64::to_bits));
        params.words([(scores.scale as f32).to_bits().into()]);
        params
            .words([launch.resumes.into(), launch.finishes.into(), self.segment_keys(), phase])
            .divisors([segments]);
        let lse = matrices(scores.gives_lse.then(|| launch.windows.len() - 1))?;
        for matrices in [out, q, k, v, mask, bits, marks, reaches, lse, carried(carry, real, 0), states] {
            params.matrices(&matrices);
        }
        let heads: u64 = q.batch().iter().product();
        submit(attend(Attending {
            matrices: [q, k, v],
            mask,
            items: heads * segments,
            params: params.clone(),
        }))?;
        if !self.is_split {
            return Ok(());
        }
        let count = heads * extents[QUERIES] * self.value_depth;
        params.divisors([self.value_depth, extents[QUERIES]]).words([count]).matrices(&carried(
            carry + self.state_bytes(),
            8,
            3,
        ));
        let program = self.options(Program::new("join_segments.cu").with("T", self.dtype));
        submit(Command::new(
            program.with("MASSES", self.masses).with("SLICE", self.slice),
            blocks(count),
            THREADS,
            params,
        ))
    }
}
