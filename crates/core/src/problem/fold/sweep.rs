//! One launch of a fold.

use std::cmp::Reverse;
use std::iter::successors;

use smallvec::{SmallVec, smallvec};

use super::{Chunking, Folding, LARGEST_BLOCK, OUT, RADIX, X, split};
use crate::PerAxis;
use crate::plan::Launch;
use crate::problem::Problem;
use crate::wide::{clamp_signed, distance, product, quotient};

/// What a chunk's place has a stride in.
pub mod track {
    pub const OUT: usize = 0;
    pub const X: usize = 1;
    pub const WEIGHT: usize = 2;
    pub const BIAS: usize = 3;
    /// Its state among those of the workspace. A row's states follow one another.
    pub const STATE: usize = 4;
    /// Its row's total: among the states of the carry if there is one, else in the row's first state.
    pub const TOTAL: usize = 5;
    /// Its number along the launch's inner axis.
    pub const CHUNK: usize = 6;
    pub const COUNT: usize = 7;
}

/// One dim of a launch's chunks.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChunkDim {
    pub extent: u64,
    pub is_of_rows: bool,
    pub strides: [i64; track::COUNT],
}

/// One launch, as a box of chunks.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// From the widest stride in `x` to the narrowest, with none of length 1.
    pub dims: PerAxis<ChunkDim>,
    /// The strides of the output, `x`, the weight and the bias along the inner axis, and its extent.
    pub steps: [i64; 4],
    pub length: u64,
    pub rows: u64,
    /// The chunks of each row, and the number of the first, less whole blocks of the last level.
    pub chunks: u64,
    pub first_chunk: u64,
    /// The position in its row of the first element.
    pub first_position: u64,
    /// Whether the launch finds states, and whether with that it has seen all of its rows.
    pub gathers: bool,
    pub ends_rows: bool,
    /// Whether it writes a result for each element.
    pub spreads: bool,
}

impl Sweep {
    /// `state_bytes` is the size of a state in the carry.
    pub fn new(problem: &Problem, folding: Folding, chunk: u64, state_bytes: u64, launch: &Launch) -> Self {
        let (rows, [_, outers, length]) = split(&launch.piece.extents);
        let (_, [phase, first_outer, first_position]) = split(&launch.piece.start);
        let (_, [_, all_outers, whole_length]) = split(&problem.extents());
        let strides = |dim: usize| {
            [Some(OUT), Some(X), folding.weight, folding.bias]
                .map(|operand| launch.windows[operand?].extents_and_strides().nth(dim))
                .map(|dim| dim.map_or(0, |dim| dim.1))
        };
        let (along, steps) = (length.div_ceil(chunk), strides(rows.len().saturating_add(1)));
        let chunks = product([outers, along]);
        let dim = |extent, is_of_rows, [out, x, weight, bias]: [i64; 4], [state, total, chunk]: [i64; 3]| {
            ChunkDim { extent, is_of_rows, strides: [out, x, weight, bias, state, total, chunk] }
        };
        let mut dims = PerAxis::from_slice(&[
            dim(along, false, steps.map(|step| clamp_signed(distance(chunk, step))), [1, 0, 1]),
            dim(outers, false, strides(rows.len()), [along.cast_signed(), 0, 0]),
        ]);
        let mut state = chunks;
        for (at, &extent) in rows.iter().enumerate().rev() {
            let carried = launch.carry.as_ref().and_then(|carry| carry.carried_dims(state_bytes).nth(at));
            let own = state.cast_signed();
            dims.push(dim(extent, true, strides(at), [own, carried.map_or(own, |dim| dim.1), 0]));
            state = state.saturating_mul(extent);
        }
        dims.retain(|dim| dim.extent > 1);
        dims.reverse();
        dims.sort_by_key(|dim| Reverse(dim.strides[track::X].unsigned_abs()));

        let earlier = product([first_outer, whole_length.div_ceil(chunk)])
            .saturating_add(quotient(first_position, chunk));
        let ends = [(first_outer, outers, all_outers), (first_position, length, whole_length)];
        Self {
            dims,
            steps,
            length,
            rows: product(rows.iter().copied()),
            chunks,
            first_chunk: earlier % LARGEST_BLOCK,
            first_position,
            gathers: phase == 0,
            ends_rows: ends.iter().all(|&(start, extent, whole)| start.saturating_add(extent) == whole),
            spreads: folding.reduction.scans()
                || (folding.reduction.applies() && launch.piece.range(rows.len()).end == 2),
        }
    }

    /// What a GPU does for the launch, in order.
    pub fn passes(&self, Folding { reduction, .. }: Folding, chunking: Chunking) -> SmallVec<[Pass; 8]> {
        if chunking.is_fused {
            return smallvec![Pass::Chunks { gathers: !reduction.scans(), spreads: self.spreads }];
        }
        let mut passes = SmallVec::new();
        if self.gathers {
            let most = if reduction.scans() { 1 } else { self.chunks.min(LARGEST_BLOCK) };
            let sizes =
                successors(Some(1u64), |size| size.checked_mul(RADIX)).take_while(|&size| size <= most);
            passes.push(Pass::Chunks { gathers: true, spreads: false });
            passes.extend(sizes.clone().skip(1).map(Pass::Blocks));
            passes.extend(sizes.last().map(Pass::Rows));
        }
        passes.extend(self.spreads.then_some(Pass::Chunks { gathers: false, spreads: true }));
        passes
    }

    /// The dims that a pass walks: those of the chunks, or of the rows alone.
    pub fn dims_of(&self, pass: Pass) -> impl Iterator<Item = ChunkDim> {
        self.dims.iter().copied().filter(move |dim| dim.is_of_rows || matches!(pass, Pass::Chunks { .. }))
    }

    /// The most joins that a pass makes side by side, if it joins.
    pub fn joiners(&self, pass: Pass) -> Option<u64> {
        match pass {
            Pass::Chunks { .. } => None,
            Pass::Blocks(block) => Some(self.rows.saturating_mul(quotient(self.chunks, block))),
            Pass::Rows(_) => Some(self.rows),
        }
    }
}

/// One kernel of a launch on a GPU.
#[derive(Clone, Copy, Debug)]
pub enum Pass {
    /// Finds each chunk's state, or writes its elements' results, or both.
    Chunks { gathers: bool, spreads: bool },
    /// Joins each whole block of this many chunks into its first state.
    Blocks(u64),
    /// Joins each row's states, of which blocks of up to this many chunks are joined already.
    Rows(u64),
}

impl Pass {
    pub const fn block(self) -> u64 {
        if let Self::Blocks(block) | Self::Rows(block) = self { block } else { 1 }
    }

    /// If it does not, one kernel serves outputs of every dtype.
    pub const fn writes_out(self, Folding { reduction, .. }: Folding, chunking: Chunking) -> bool {
        match self {
            Self::Chunks { spreads, .. } => spreads || chunking.is_fused,
            Self::Blocks(_) => false,
            Self::Rows(_) => !reduction.applies() && !reduction.scans(),
        }
    }
}
