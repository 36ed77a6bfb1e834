//! `map.cu`: copy, cast, pad, fill and random values.

use truespan_core::plan::{Launch, Window};
use truespan_core::problem::map::MapOp;
use truespan_core::problem::{Dim, PadMode, Problem};
use truespan_core::{Bindings, DType, KernelSpec, Layout, PerAxis, Result, Tiling};

use super::{Recipe, Submit};
use crate::command::{Command, Params};
use crate::program::{Program, Value};

pub(super) const THREADS: u64 = 256;
const VECTORS_PER_THREAD: u64 = 2;
/// Three counts below this add up, with a block's overhang, inside 31 bits.
const NARROW_COUNT: u64 = 1 << 29;

/// Bytes in the widest load or store.
pub(super) const VECTOR_BYTES: u64 = 16;

/// `program` with its `In` and `Out` types. Equal dtypes move as bits.
pub(super) fn converting(program: Program, from: DType, to: DType) -> Program {
    let name = |dtype| if from == to { Value::bits_of(dtype) } else { dtype.into() };
    program.with("In", name(from)).with("Out", name(to))
}

/// The `EDGE` of `edges.cuh`.
pub(super) fn edge(problem: &Problem) -> &'static str {
    let halo = problem.operands.iter().flat_map(|operand| &operand.dims).find_map(Dim::halo);
    match halo.map(|halo| halo.mode) {
        None => "Edge::None",
        Some(PadMode::Edge) => "Edge::Edge",
        Some(PadMode::Reflect) => "Edge::Reflect",
        Some(PadMode::Symmetric) => "Edge::Symmetric",
        Some(PadMode::Wrap) => "Edge::Wrap",
        Some(_) => "Edge::Constant",
    }
}

/// The type of a coordinate, for a kernel whose counts are these.
pub(super) fn index_type(counts: impl IntoIterator<Item = u64>) -> DType {
    if counts.into_iter().all(|count| count < NARROW_COUNT) { DType::I32 } else { DType::I64 }
}

/// A window's strides, for a `Walk`.
pub(super) fn strides(window: Option<&Window>) -> PerAxis<i64> {
    window.iter().flat_map(|window| window.extents_and_strides()).map(|dim| dim.1).collect()
}

/// A window's address; null for none.
pub(super) fn address(window: Option<&Window>, bindings: &Bindings<'_>) -> Result<u64> {
    window.map_or(Ok(0), |window| bindings.address(window))
}

pub(super) struct Map<'a> {
    problem: &'a Problem,
    op: MapOp,
    vector: u64,
    spec: KernelSpec,
}

/// Where the values come from, for `origin`, `in_strides`, `shifts` and `lengths` of the kernel's parameters.
struct Source {
    origin: u64,
    strides: PerAxis<i64>,
    shifts: PerAxis<i64>,
    lengths: PerAxis<u64>,
}

impl<'a> Map<'a> {
    pub fn new(problem: &'a Problem, op: MapOp) -> Self {
        let widest = problem.operands.iter().map(|operand| operand.dtype.size()).fold(1, u64::max);
        let vector = VECTOR_BYTES / widest;
        let rank = problem.axes.len();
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

    fn source(&self, launch: &Launch, bindings: &Bindings<'_>) -> Result<Source> {
        let rank = self.problem.axes.len();
        let zeros = PerAxis::from_elem(0, rank);
        let mut source =
            Source { origin: 0, strides: zeros.clone(), shifts: zeros, lengths: PerAxis::from_elem(0, rank) };
        if let Some(position) = &self.problem.position {
            (source.origin, source.strides) = (position.at(&launch.piece.start), position.weights.clone());
        }
        let (Some(operand), Some(window)) = (self.problem.operands.get(1), launch.windows.get(1)) else {
            return Ok(source);
        };
        source.origin = bindings.address(window)?;
        for (at, (dim, held)) in operand.dims.iter().zip(window.dims()).enumerate() {
            (source.strides[at], source.lengths[at]) = (held.stride, dim.extent);
            if let Some(halo) = dim.halo() {
                source.shifts[at] = halo.unbounded(launch.piece.start[at], 0);
                let skipped =
                    held.start.wrapping_mul(held.stride.cast_unsigned()).wrapping_mul(operand.dtype.size());
                source.origin = source.origin.wrapping_sub(skipped);
            }
        }
        Ok(source)
    }
}

impl Recipe for Map<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()> {
        let (out, source, last) =
            (&launch.windows[0], self.source(launch, bindings)?, self.problem.axes.len() - 1);
        let out_strides: PerAxis<i64> = out.dims().iter().map(|dim| dim.stride).collect();
        let mut extents = launch.piece.extents.clone();
        let columns = extents[last];
        let (address, runs) = (bindings.address(out)?, out_strides[last] == 1);
        let whole_vectors = columns.is_multiple_of(self.vector);
        let dense = runs && Layout::from_lowest(&extents, &out_strides)?.is_contiguous();
        let spans_rows = dense && !whole_vectors && last > 0;
        let rows_align =
            out.extents_and_strides().take(last).all(|dim| dim.1.unsigned_abs().is_multiple_of(self.vector));
        let full =
            runs && whole_vectors && rows_align && address.is_multiple_of(self.vector * out.dtype().size());
        let per_step = if spans_rows { 1 } else { self.vector };
        extents[last] = columns.div_ceil(per_step);
        let steps: u64 = extents.iter().product();
        let shifts = source.shifts.iter().map(|shift| shift.unsigned_abs());
        let index = index_type(shifts.chain(source.lengths.iter().copied()).chain([steps, columns]));

        let (dtype, program) = (out.dtype(), Program::new("map.cu"));
        let (program, value) = match self.op {
            MapOp::Copy => {
                (converting(program, launch.windows[1].dtype(), dtype).with("SOURCE", "Source::Tensor"), 0)
            }
            MapOp::Pad { value } => {
                (converting(program, dtype, dtype).with("SOURCE", "Source::Tensor"), value)
            }
            MapOp::Fill { value } => {
                (converting(program, dtype, dtype).with("SOURCE", "Source::Constant"), value)
            }
            MapOp::Normal { seed } => {
                (program.with("In", dtype).with("Out", dtype).with("SOURCE", "Source::Normal"), seed)
            }
        };
        let program = program
            .with("EDGE", edge(self.problem))
            .with("RANK", extents.len() as u64)
            .with("VECTOR", self.vector)
            .with("VECTORS_PER_THREAD", VECTORS_PER_THREAD)
            .with("SPANS_ROWS", spans_rows)
            .with("FULL", full)
            .with("Index", index)
            .with("UNIT_STRIDE", source.strides[last] == 1);
        let mut params = Params::default();
        params.words([address, source.origin, value, steps, columns]).divisors(extents);
        params.signed(out_strides).signed(source.strides).signed(source.shifts).words(source.lengths);
        submit(Command::new(
            program,
            steps.div_ceil(self.vector / per_step * self.spec.tiles_per_group),
            THREADS,
            params,
        ))
    }
}
