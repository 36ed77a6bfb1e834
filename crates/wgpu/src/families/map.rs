//! `map.wgsl`: copy, cast, pad, fill and random values.

use truespan_core::plan::{Launch, WindowDim};
use truespan_core::problem::Problem;
use truespan_core::problem::map::MapOp;
use truespan_core::{KernelSpec, Layout, PerAxis, Result, Tiling};

use super::edges::{edge, narrowed};
use super::{Recipe, Submit, THREADS};
use crate::dispatch::{Dispatch, Params, Slots, VECTOR_BYTES};
use crate::shader::{Shader, Value};

/// A thread reads and writes this many vectors at a time, this many times.
const ROUND: u64 = 4;
const ROUNDS: u64 = 3;

pub(super) struct Map<'a> {
    problem: &'a Problem,
    op: MapOp,
    vector: u64,
    spec: KernelSpec,
}

impl<'a> Map<'a> {
    pub fn new(problem: &'a Problem, op: MapOp) -> Self {
        let (vector, rank) = (VECTOR_BYTES / problem.dtype().size(), problem.axes.len());
        let axes = (1..=rank).map(|axis| Tiling::tiles(if axis == rank { vector } else { 1 }));
        Self {
            problem,
            op,
            vector,
            spec: KernelSpec {
                tiles_per_group: THREADS * ROUND * ROUNDS,
                ..KernelSpec::new(op.name(), axes)
            },
        }
    }

    fn shader(&self, spans_rows: bool, short_rows: bool) -> Result<Shader> {
        let to = self.problem.dtype();
        let from = self.problem.operands.get(1).map_or(to, |input| input.dtype);
        let (source, computes) = match self.op {
            MapOp::Copy | MapOp::Pad { .. } => ("TENSOR", from != to),
            MapOp::Fill { .. } => ("CONSTANT", false),
            MapOp::Normal { .. } => ("NORMAL", true),
        };
        let [from, to] = [from, to].map(|dtype| if computes { dtype.into() } else { Value::bits_of(dtype) });
        Ok(Shader::new("map.wgsl", THREADS)
            .with("IN", from)
            .with("OUT", to)
            .with("SOURCE", Value::Name(source))
            .with("EDGE", edge(self.problem)?)
            .with("RANK", self.problem.axes.len() as u64)
            .with("VECTOR", self.vector)
            .with("ROUND", ROUND)
            .with("ROUNDS", ROUNDS)
            .with("SPANS_ROWS", spans_rows)
            .with("SHORT_ROWS", short_rows))
    }

    /// The two halves of the parameters' `value`.
    fn value(&self, launch: &Launch) -> [u64; 2] {
        match self.op {
            MapOp::Copy => [0; 2],
            MapOp::Pad { value } | MapOp::Fill { value } => {
                let element_mask = u64::MAX >> (64 - 8 * self.problem.dtype().size());
                [value * (u64::MAX / element_mask); 2]
            }
            MapOp::Normal { seed } => {
                [seed, self.problem.position.as_ref().map_or(0, |position| position.at(&launch.piece.start))]
            }
        }
    }
}

impl Recipe for Map<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn dispatches(&self, launch: &Launch, slots: &Slots<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (out, input, last) = (&launch.windows[0], launch.windows.get(1), self.problem.axes.len() - 1);
        let out_strides: PerAxis<i64> = out.extents_and_strides().map(|dim| dim.1).collect();
        let mut extents = launch.piece.extents.clone();
        let columns = extents[last];
        let dense = out_strides[last] == 1 && Layout::from_lowest(&extents, &out_strides)?.is_contiguous();
        let spans_rows = dense && last > 0 && !columns.is_multiple_of(self.vector);
        let per_step = if spans_rows { 1 } else { self.vector };
        extents[last] = columns.div_ceil(per_step);
        let steps: u64 = extents.iter().product();

        let mut params = Params::default();
        let [low, high] = self.value(launch);
        let in_first = input.map_or(0, |input| slots.first(1) / input.dtype().size());
        params.wide(low).wide(high).numbers([
            slots.first(0) / out.dtype().size(),
            in_first,
            steps,
            columns,
        ])?;
        for (at, &extent) in extents.iter().enumerate() {
            let held = input.map_or(WindowDim { start: 0, extent: 0, stride: 0 }, |input| input.dims()[at]);
            let dim = self.problem.operands.get(1).map(|input| &input.dims[at]);
            let padded = dim.and_then(|dim| {
                let halo = dim.halo()?;
                let first = halo.unbounded(launch.piece.start[at], 0);
                let shift = halo.within(first, dim.extent, launch.piece.touches(dim));
                Some(narrowed(halo.mode, shift, held.extent, held.stride))
            });
            let (shift, length) = padded.unwrap_or((0, held.extent));
            let in_stride =
                if held.extent > 1 && input.is_some_and(|input| input.span() > 0) { held.stride } else { 0 };
            params.numbers([
                extent.cast_signed(),
                out_strides[at],
                in_stride,
                shift,
                length.cast_signed(),
            ])?;
            params.wide(
                self.problem.position.as_ref().map_or(0, |position| position.weights[at].cast_unsigned()),
            );
        }
        let groups = steps.div_ceil(self.vector / per_step * self.spec.tiles_per_group);
        submit(Dispatch::new(self.shader(spans_rows, last > 0 && extents[last] == 1)?, groups, params))
    }
}
