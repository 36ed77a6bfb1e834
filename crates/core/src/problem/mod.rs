//! An op's work, free of tensors: axes, and how each operand's dims follow them.
//!
//! A problem is never empty: ops settle empty cases before they build one. Operand 0 is the
//! output, and a last one may be a second. Each family's module gives the order of its axes and dims.

pub mod attention;
pub mod conv;
pub mod elementwise;
pub mod fold;
mod halo;
pub mod index;
pub mod map;
pub mod matmul;
pub mod reduce;
#[cfg(feature = "samples")]
pub mod samples;
pub mod stencil;

pub use halo::{Halo, PadMode};

use crate::plan::Piece;
use crate::view::merge_dims;
use crate::wide::{distance, product};
use crate::{DType, Layout, PerAxis};

#[derive(Clone, Debug)]
pub struct Problem {
    pub family: Family,
    pub axes: PerAxis<Axis>,
    /// On the heap: a call moves its problem often, and inline they would be a kilobyte.
    pub operands: Vec<Operand>,
    /// For ops that depend on where an element comes in its tensor's row-major order.
    pub position: Option<Position>,
}

/// The closed set of kernel families.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Map(map::MapOp),
    Elementwise(elementwise::Formula),
    Reduce(reduce::ReduceOp),
    Fold(fold::Folding),
    Index(index::IndexOp),
    Stencil(stencil::StencilOp),
    Matmul,
    Conv,
    Attention(attention::Scores),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub extent: u64,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Its positions are independent, so its pieces may run in any order.
    Parallel,
    /// Its pieces run in order and carry state. Several reduced axes nest, the first outermost.
    Reduced,
    /// Every launch covers all of it, and carried state is not indexed by it.
    Whole,
}

impl Axis {
    pub const fn parallel(extent: u64) -> Self {
        Self { extent, role: Role::Parallel }
    }

    pub const fn reduced(extent: u64) -> Self {
        Self { extent, role: Role::Reduced }
    }

    pub const fn whole(extent: u64) -> Self {
        Self { extent, role: Role::Whole }
    }
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub dtype: DType,
    /// Elements from the start of the storage to the one at coordinates zero. It wraps below zero
    /// where the storage holds only a later box of the operand.
    pub offset: u64,
    pub dims: PerAxis<Dim>,
}

/// One dim that several operands share: its extent, and its stride in each.
pub type Shared<const N: usize> = (u64, [i64; N]);

/// Drops dims of length 1, and joins neighbours that every operand walks as one dim.
pub fn join_shared<const N: usize>(dims: impl IntoIterator<Item = Shared<N>>) -> PerAxis<Shared<N>> {
    let mut joined = PerAxis::<Shared<N>>::new();
    for (extent, strides) in dims.into_iter().filter(|dim| dim.0 != 1) {
        match joined.last_mut() {
            Some(outer) if (0..N).all(|at| i128::from(outer.1[at]) == distance(extent, strides[at])) => {
                *outer = (product([outer.0, extent]), strides);
            }
            _ => joined.push((extent, strides)),
        }
    }
    joined
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dim {
    pub extent: u64,
    /// In elements; zero if the extent is 1. A folded dim shows 1, though it has no one stride.
    pub stride: i64,
    /// The axis that the dim follows.
    pub axis: usize,
    pub access: Access,
}

/// How a position on an axis becomes a position in a dim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// They are the same.
    Direct,
    /// It is shifted, spread and kept inside the dim, as in pad and conv.
    Halo(Box<Halo>),
    /// They are the same, but the dim is several dims of memory (extent, stride), outermost first,
    /// that no one stride can walk. Kernels never see this: the planner stages the operand.
    Folded(Box<[(u64, i64)]>),
}

impl Dim {
    pub const fn direct(axis: usize, (extent, stride): (u64, i64)) -> Self {
        Self { extent, stride: if extent == 1 { 0 } else { stride }, axis, access: Access::Direct }
    }

    /// One dim that walks several dims of memory in row-major order.
    pub fn joined(axis: usize, parts: impl IntoIterator<Item = (u64, i64)>) -> Self {
        match merge_dims(parts).as_slice() {
            [] => Self::direct(axis, (1, 0)),
            &[only] => Self::direct(axis, only),
            parts => Self {
                extent: product(parts.iter().map(|part| part.0)),
                stride: 1,
                axis,
                access: Access::Folded(parts.into()),
            },
        }
    }

    pub fn halo(&self) -> Option<&Halo> {
        if let Access::Halo(halo) = &self.access { Some(halo) } else { None }
    }

    pub fn is_folded(&self) -> bool {
        matches!(self.access, Access::Folded(_))
    }
}

impl Operand {
    /// An operand whose dim `i` follows axis `axes[i]`.
    pub fn new(view: View<'_>, axes: impl IntoIterator<Item = usize>) -> Self {
        Self::from_dims(
            view,
            axes.into_iter().zip(view.layout.dims()).map(|(axis, dim)| Dim::direct(axis, dim)),
        )
    }

    fn from_dims(view: View<'_>, dims: impl IntoIterator<Item = Dim>) -> Self {
        Self { dtype: view.dtype, offset: view.layout.offset(), dims: dims.into_iter().collect() }
    }
}

/// A tensor without its storage: what problems are built from.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub layout: &'a Layout,
    pub dtype: DType,
}

/// The row-major position of a point: `first` plus each coordinate times its axis's weight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub first: u64,
    pub weights: PerAxis<i64>,
}

impl Position {
    /// The position of the point with these coordinates.
    pub fn at(&self, coordinates: &[u64]) -> u64 {
        // The true sum fits 64 bits, so wrapping terms cancel.
        let terms = coordinates.iter().zip(&self.weights);
        terms
            .fold(self.first, |sum, (&at, &weight)| sum.wrapping_add(at.wrapping_mul(weight.cast_unsigned())))
    }
}

impl Problem {
    pub fn extents(&self) -> PerAxis<u64> {
        self.axes.iter().map(|axis| axis.extent).collect()
    }

    /// Whether an operand is an output.
    pub fn writes(&self, operand: usize) -> bool {
        let has_lse = matches!(self.family, Family::Attention(scores) if scores.gives_lse);
        operand == 0 || (has_lse && operand.saturating_add(1) == self.operands.len())
    }

    /// Whether `piece` leaves its box of the output as it will stay: it reaches the end of every
    /// reduced axis that the output does not follow.
    pub fn completes(&self, piece: &Piece) -> bool {
        let is_followed = |axis: usize| self.operands[0].dims.iter().any(|dim| dim.axis == axis);
        let mut axes = self.axes.iter().enumerate();
        axes.all(|(at, axis)| {
            axis.role != Role::Reduced || piece.range(at).end == axis.extent || is_followed(at)
        })
    }

    /// The output's dtype.
    pub fn dtype(&self) -> DType {
        self.operands[0].dtype
    }
}
