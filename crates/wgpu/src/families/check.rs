//! `check.wgsl` and `check_end.wgsl`.

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::reduce::Bounds;
use truespan_core::{DType, KernelSpec, PerAxis, Result, Scalar, Tiling, error};

use super::{Recipe, Submit, THREADS};
use crate::dispatch::{Dispatch, Params, Slots, VECTOR_BYTES};
use crate::shader::Shader;

/// A thread reads this many vectors at a time, this many times.
const ROUND: u64 = 8;
const ROUNDS: u64 = 2;

pub(super) struct Check<'a> {
    problem: &'a Problem,
    bounds: Bounds,
    vector: u64,
    spec: KernelSpec,
}

impl<'a> Check<'a> {
    pub fn new(problem: &'a Problem, bounds: Bounds) -> Self {
        let (rank, vector) =
            (problem.operands[1].dims.len(), VECTOR_BYTES / problem.operands[1].dtype.size());
        let axes = (1..=rank)
            .map(|axis| Tiling::tiles(if axis == rank { vector } else { 1 }))
            .chain([Tiling::UNCUT]);
        // A misaligned row takes one more vector than the planner counts, so at most twice as many.
        let spec =
            KernelSpec { tiles_per_group: THREADS * ROUND * ROUNDS / 2, ..KernelSpec::new("check", axes) };
        Self { problem, bounds, vector, spec }
    }

    /// The bounds as the keys that the shader compares.
    fn keys(&self, dtype: DType) -> Result<[i64; 2]> {
        let Bounds::Float { min, max } = self.bounds else { return Ok(self.bounds.as_integers(dtype)) };
        let key = |bound: f64| {
            let magnitude = Scalar::Float(bound.abs()).to_bits(dtype)?.cast_signed();
            Ok(if bound < 0.0 { -magnitude } else { magnitude })
        };
        let largest = key(f64::INFINITY)? - 1;
        Ok([key(min)?.max(-largest), key(max)?.min(largest)])
    }
}

impl Recipe for Check<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, _: &[u64]) -> u64 {
        VECTOR_BYTES
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (input, position) = (&launch.windows[1], self.problem.position.as_ref());
        let position = position.ok_or_else(|| error!(Internal, "check has no position"))?;
        let dims: PerAxis<(u64, i64)> = input.extents_and_strides().collect();
        let last = dims.len() - 1;

        // Ranks count the piece's elements in the tensor's row-major order, from its lowest corner.
        let (mut corner, mut first_rank) = (launch.piece.start.clone(), 0);
        let mut rank_steps = PerAxis::new();
        for (at, weight) in position.weights.iter().enumerate() {
            let lighter = dims.iter().zip(&position.weights).filter(|(_, other)| other.abs() < weight.abs());
            let step: u64 = lighter.map(|(dim, _)| dim.0).product();
            if *weight < 0 {
                corner[at] += dims[at].0 - 1;
                first_rank += (dims[at].0 - 1) * step;
            }
            rank_steps.push(if *weight < 0 { -step.cast_signed() } else { step.cast_signed() });
        }
        let walked = |at: usize| {
            if at == last { (dims[at].0 + self.vector - 1).div_ceil(self.vector) } else { dims[at].0 }
        };
        let vectors: u64 = (0..=last).map(walked).product();

        let mut params = Params::default();
        let [least, most] = self.keys(input.dtype())?.map(i64::cast_unsigned);
        params.wide(least).wide(most).wide(position.at(&corner));
        params.numbers([
            first_rank,
            slots.first(1) / input.dtype().size(),
            slots.first(0) / 4,
            vectors,
            launch.resumes.into(),
        ])?;
        for (at, &(length, stride)) in dims.iter().enumerate() {
            params.align().numbers([
                walked(at).cast_signed(),
                stride,
                rank_steps[at],
                length.cast_signed(),
            ])?;
            params.wide(position.weights[at].unsigned_abs()).align();
        }
        let shader = |file, threads| Shader::new(file, threads).with("RANK", dims.len() as u64);
        let scan = shader("check.wgsl", THREADS).with("IN", input.dtype()).with("VECTOR", self.vector);
        let scan = scan.with("ROUND", ROUND).with("ROUNDS", ROUNDS).with("IN_RUNS", dims[last].1 == 1);
        let groups = vectors.div_ceil(THREADS * ROUND * ROUNDS);
        submit(Dispatch { clears_workspace: true, ..Dispatch::new(scan, groups, params.clone()) })?;
        submit(Dispatch::new(shader("check_end.wgsl", 1), 1, params))
    }
}
