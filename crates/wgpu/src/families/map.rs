//! `map.wgsl`: copy, cast, pad, fill and random values.

use truespan_core::plan::{Launch, WindowDim};
use truespan_core::problem::map::MapOp;
use truespan_core::problem::{Dim, Halo, PadMode, Problem};
use truespan_core::{KernelSpec, Layout, PerAxis, Result, Tiling, error};

use super::{Recipe, Submit, THREADS};
use crate::dispatch::{Dispatch, Params, Slots, VECTOR_BYTES};
use crate::shader::{Shader, Value};

const VECTORS_PER_THREAD: u64 = 4;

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
                tiles_per_group: THREADS * VECTORS_PER_THREAD,
                ..KernelSpec::new(op.name(), axes)
            },
        }
    }

    fn shader(&self, spans_rows: bool, short_rows: bool) -> Result<Shader> {
        let halo = self.problem.operands.iter().flat_map(|operand| &operand.dims).find_map(Dim::halo);
        let edge = match halo.map(|halo| halo.mode) {
            None => "NO_EDGE",
            Some(PadMode::Constant) => "CONSTANT_EDGE",
            Some(PadMode::Edge) => "NEAREST_EDGE",
            Some(PadMode::Reflect) => "REFLECTED_EDGE",
            Some(PadMode::Symmetric) => "SYMMETRIC_EDGE",
            Some(PadMode::Wrap) => "WRAPPED_EDGE",
            Some(mode) => return Err(error!(Device, "there is no shader for {mode:?} padding")),
        };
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
            .with("EDGE", Value::Name(edge))
            .with("RANK", self.problem.axes.len() as u64)
            .with("VECTOR", self.vector)
            .with("VECTORS_PER_THREAD", VECTORS_PER_THREAD)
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

/// The shift and the length that make a padded dim's window stand for the whole dim, in 31 bits. A piece
/// turns or wraps only at its window's ends, so the same mode applied to the window reads the same.
fn within_window(halo: &Halo, extent: u64, start: u64, held: WindowDim) -> (i64, u64) {
    const FAR: i64 = 1 << 30;
    let position = halo.unbounded(start, 0);
    if matches!(halo.mode, PadMode::Constant | PadMode::Edge) {
        return (position.saturating_sub(held.start.cast_signed()).clamp(-FAR, FAR), held.extent);
    }
    if held.stride == 0 {
        return (0, 1);
    }
    let source = |position| halo.source(position, extent).map(|source| source.wrapping_sub(held.start));
    let (first, length) = (source(position).unwrap_or(0).cast_signed(), held.extent.cast_signed());
    let runs_forwards =
        halo.mode == PadMode::Wrap || halo.source(first + 1, held.extent) == source(position + 1);
    let mirrored = 2 * length - first - if halo.mode == PadMode::Reflect { 2 } else { 1 };
    (if runs_forwards { first } else { mirrored }, held.extent)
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
            let padded = dim
                .and_then(|dim| Some(within_window(dim.halo()?, dim.extent, launch.piece.start[at], held)));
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
