//! The fold family: reductions, softmax, the norms and cumsum.
//!
//! A chunk that lies in a run is taken [`along`] it, in strands. Any other, and a short one, is taken
//! [`across`]: side by side with its neighbours, one term of each at a time.

mod across;
mod along;
mod join;
mod streams;

use std::marker::PhantomData;

use truespan_core::formula::{Reduction, State};
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::fold::{Chunking, Folding, OUT, Sweep, X, track};
use truespan_core::{Bindings, Context, DType, Kernel, KernelSpec, Result};

use self::streams::{FoldRuns, Streams};
use crate::autovec::{Compiled, compiled, load, store};
use crate::map::cast::Converter;
use crate::number::{Plain, with_number};
use crate::simd::instantiate;
use crate::walk::{Buffer, Loop, Nest, Room, Tiles};
use crate::{Cpu, Isa};

/// A run shorter than this would leave most strands idle.
const SHORT_RUN: u64 = 64;
/// Terms of a chunk that is taken across.
const ACROSS_CHUNK: u64 = 256;
/// The most chunks in a tile.
const LINES: usize = 256;
/// A tile costs as much to start as a few chunks, so tiles grow once each thread has this many.
const TILES_PER_THREAD: usize = 32;
/// What the planner counts as one group.
const CHUNKS_PER_GROUP: u64 = 4;

/// Chunks, with the tracks of [`track`] in bytes.
type Chunks = Nest<{ track::COUNT }>;

/// A state as the workspace and the carry hold it. A cumsum keeps its running sum in `position`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Kept<N> {
    state: State<N>,
    position: u64,
}

/// What is done to a tile of chunks, all of one length.
#[derive(Clone, Copy)]
struct Task<'t, N> {
    fold: &'t Fold<'t, N>,
    chunks: &'t Chunks,
    length: usize,
    /// Bytes along a chunk in the output, `x`, the weight and the bias.
    steps: [isize; 4],
    /// Whether states are found, and whether a result is written for each element. Where it is both,
    /// or a reduction's row is one chunk, no state is kept.
    gathers: bool,
    spreads: bool,
    first_position: u64,
}

struct Fold<'a, N> {
    cpu: &'a Cpu,
    problem: &'a Problem,
    spec: KernelSpec,
    folding: Folding,
    chunking: Chunking,
    is_along: bool,
    /// For the output, `x`, the weight and the bias.
    converters: [Option<Converter>; 4],
    routine: Compiled<usize>,
    fold_runs: Option<FoldRuns>,
    number: PhantomData<N>,
}

pub(crate) fn select<'a>(
    cpu: &'a Cpu,
    problem: &'a Problem,
    folding: Folding,
) -> Result<Box<dyn Kernel + 'a>> {
    with_number!(folding.domain, N => Ok(Box::new(Fold::<N>::new(cpu, problem, folding)?)))
}

impl<'a, N: Plain> Fold<'a, N> {
    fn new(cpu: &'a Cpu, problem: &'a Problem, folding: Folding) -> Result<Self> {
        let (isa, numbers): (Isa, DType) = (cpu.isa(), folding.domain.dtype());
        let is_along =
            folding.lies_in_runs && problem.axes.last().is_some_and(|inner| inner.extent >= SHORT_RUN);
        let (most_fused, chunk) = match is_along {
            true => ((Buffer::BYTES / size_of::<N>()) as u64, (Buffer::BYTES / 2 / size_of::<N>()) as u64),
            false => (ACROSS_CHUNK, ACROSS_CHUNK),
        };
        let chunking = Chunking::new(problem, most_fused, chunk);
        let spec = KernelSpec {
            tiles_per_group: CHUNKS_PER_GROUP,
            carry_bytes: chunking.carried_states() * size_of::<Kept<N>>() as u64,
            ..KernelSpec::new(
                if is_along { "cpu fold along" } else { "cpu fold across" },
                chunking.tilings(problem, u64::MAX),
            )
        };
        let mut converters = [None; 4];
        for (converter, operand) in
            converters.iter_mut().zip([Some(OUT), Some(X), folding.weight, folding.bias])
        {
            *converter =
                operand.map(|at| Converter::new(isa, problem.operands[at].dtype, numbers)).transpose()?;
        }
        let routine = if is_along {
            compiled::<along::Along<N>, _, _>(isa)
        } else {
            compiled::<across::Across<N>, _, _>(isa)
        };
        let fold_runs = instantiate(isa.for_streaming(), numbers)
            .and_then(|streams: Streams| streams.of(folding.reduction));
        Ok(Self {
            cpu,
            problem,
            spec,
            folding,
            chunking,
            is_along,
            converters,
            routine,
            fold_runs,
            number: PhantomData,
        })
    }

    /// Writes the results of a reduction's rows, which are the points of `rows`.
    ///
    /// # Safety
    /// The rows must be writable, and at most [`LINES`].
    #[inline(always)]
    unsafe fn conclude(&self, reduction: Reduction, rows: &Chunks, total_of: impl Fn(usize) -> Kept<N>) {
        let (out, mut room) = (rows.only([track::OUT]), Room::new());
        // SAFETY: the caller's, and the room holds that many numbers.
        unsafe {
            if reduction.locates() {
                let mut row = 0;
                return out.for_each_point(|[out]| {
                    store(out, 0, total_of(row).position);
                    row += 1;
                });
            }
            let Some(writer) = self.converters[OUT] else { return };
            let results = writer.target(&out, room.address());
            for row in 0..out.points() {
                store(results, row, reduction.finished(total_of(row).state, N::default())[0]);
            }
            writer.write(&out, results);
        }
    }

    /// Runs `task` on every chunk: the whole ones, and then the shorter last one of each line.
    fn sweep(&self, chunks: &Chunks, sweep: &Sweep, task: Task<'_, N>, context: &Context<'_>) -> Result<()> {
        let chunk = self.chunking.chunk as usize;
        let (whole, rest) = (sweep.length as usize / chunk, sweep.length as usize % chunk);
        for (range, length) in [(0..whole, chunk), (whole..whole + usize::from(rest > 0), rest)] {
            if range.is_empty() {
                continue;
            }
            let of = |level: &Loop<_>| {
                if level.steps[track::CHUNK] == 0 { 0..level.extent } else { range.clone() }
            };
            let part = chunks.part(&chunks.loops.iter().map(of).collect::<smallvec::SmallVec<[_; 6]>>());
            let share = (part.points() / (self.cpu.threads() * TILES_PER_THREAD)).max(Buffer::BYTES / length);
            let lines = if self.is_along { share.clamp(1, LINES) } else { LINES };
            let tiles = Tiles::new(&part.only([track::X]), lines).costing(length * size_of::<N>());
            tiles.for_each(self.cpu, context, &|ranges| {
                let task = Task { chunks: &part.part(ranges), length, ..task };
                // SAFETY: the tiles are disjoint chunks of windows that the checker has passed.
                unsafe { (self.routine)(&raw const task as usize) }
            })?;
        }
        Ok(())
    }
}

impl<N: Plain> Task<'_, N> {
    /// What a chunk's state is kept as. `number` is that of the chunk in the launch.
    #[inline(always)]
    fn kept(&self, state: State<N>, number: usize) -> Kept<N> {
        let start = self.first_position + number as u64 * self.fold.chunking.chunk;
        Kept {
            state,
            position: if self.fold.folding.reduction.locates() { start + state[2].to_count() } else { 0 },
        }
    }

    /// What the chunk at `place` applies to its elements, if the row's total is not its own state.
    ///
    /// # Safety
    /// Its row's states must have been joined.
    #[inline(always)]
    unsafe fn total(&self, place: [usize; track::COUNT]) -> Kept<N> {
        // SAFETY: the caller's.
        unsafe {
            load(place[if self.fold.folding.reduction.scans() { track::STATE } else { track::TOTAL }], 0)
        }
    }

    #[inline(always)]
    fn epsilon(&self) -> N {
        N::default().constant(self.fold.folding.epsilon)
    }
}

impl<N: Plain> Kernel for Fold<'_, N> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.chunking.states(extents).saturating_mul(size_of::<Kept<N>>() as u64)
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        let kept = size_of::<Kept<N>>();
        let sweep = Sweep::new(self.problem, self.folding, self.chunking.chunk, kept as u64, launch);
        let operand = |at: Option<usize>| at.map(|at| &launch.windows[at]);
        let (states, totals) =
            (launch.workspace.as_ref(), launch.carry.as_ref().or(launch.workspace.as_ref()));
        let windows = [Some(OUT), Some(X), self.folding.weight, self.folding.bias].map(operand);
        let (mut firsts, mut sizes) = ([0; track::COUNT], [0, 0, 0, 0, kept as isize, kept as isize, 1]);
        for (first, window) in firsts.iter_mut().zip(windows.into_iter().chain([states, totals])) {
            *first = window.map_or(Ok(0), |window| bindings.address(window))? as usize;
        }
        for (size, window) in sizes.iter_mut().zip(windows) {
            *size = window.map_or(0, |window| window.dtype().size() as isize);
        }
        let in_bytes = |strides: &[i64], at: usize| (strides[at] as isize).wrapping_mul(sizes[at]);
        let nest = |rows_only: bool| {
            let dims = sweep.dims.iter().filter(|dim| dim.is_of_rows || !rows_only);
            let loops = dims.map(|dim| Loop {
                extent: dim.extent as usize,
                steps: std::array::from_fn(|at| in_bytes(&dim.strides, at)),
            });
            Nest { firsts, loops: loops.collect() }
        };
        let (chunks, steps) = (&nest(false), std::array::from_fn(|at| in_bytes(&sweep.steps, at)));
        let first_position = sweep.first_position;
        let task = |gathers, spreads| Task {
            fold: self,
            chunks,
            length: 0,
            steps,
            gathers,
            spreads,
            first_position,
        };
        if self.chunking.is_fused {
            return self.sweep(chunks, &sweep, task(!self.folding.reduction.scans(), sweep.spreads), context);
        }
        if sweep.gathers {
            self.sweep(chunks, &sweep, task(true, false), context)?;
            self.join(&nest(true), &sweep, launch, context)?;
        }
        if sweep.spreads { self.sweep(chunks, &sweep, task(false, true), context) } else { Ok(()) }
    }
}
