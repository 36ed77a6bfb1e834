//! The part of an operand that one launch addresses.

use std::ops::Range;

use crate::problem::Operand;
use crate::wide::{clamp_signed, clamp_unsigned, distance, reach, round_up, wrap_unsigned};
use crate::{DType, Demand, PerAxis, Result, error};

use super::Piece;

/// Whose memory a window lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Operand(usize),
    Scratch,
}

/// One dim of a window: positions `start..start + extent` of the operand's dim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowDim {
    pub start: u64,
    pub extent: u64,
    /// In elements. It means nothing where the extent is 1.
    pub stride: i64,
}

/// A box of an operand, and the bytes that it spans. Only the planner makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    place: Place,
    dtype: DType,
    first: u64,
    bytes: Range<u64>,
    dims: PerAxis<WindowDim>,
}

impl Window {
    /// `first` is in bytes. The span is derived here, from the dims, and nowhere else.
    pub(super) fn new(place: Place, dtype: DType, first: u64, dims: PerAxis<WindowDim>) -> Self {
        if dims.iter().any(|dim| dim.extent == 0) {
            return Self { place, dtype, first: 0, bytes: 0..0, dims };
        }
        let (low, high) = reach(dims.iter().map(|dim| (dim.extent, dim.stride)));
        let at = |element: i128| {
            clamp_unsigned(element.saturating_mul(dtype.size().into()).saturating_add(first.into()))
        };
        Self { place, dtype, first, bytes: at(low)..at(high.saturating_add(1)), dims }
    }

    /// What `piece` touches of an operand, where it lies.
    pub(super) fn in_place(index: usize, operand: &Operand, piece: &Piece) -> Self {
        let mut first = i128::from(operand.offset);
        let mut dims = PerAxis::new();
        for dim in &operand.dims {
            let Range { start, end } = piece.touches(dim);
            first = first.saturating_add(distance(start, dim.stride));
            dims.push(WindowDim { start, extent: end.saturating_sub(start), stride: dim.stride });
        }
        let first = wrap_unsigned(first).saturating_mul(operand.dtype.size());
        Self::new(Place::Operand(index), operand.dtype, first, dims)
    }

    /// The same box, packed at byte `first` of the scratch. Dims keep their order in memory
    /// unless `demand` names the innermost, and broadcast dims stay broadcast.
    pub(super) fn packed(&self, first: u64, demand: Option<Demand>) -> Self {
        let unit_dim = demand.map(|demand| demand.unit_dim);
        let mut order: PerAxis<usize> = (0..self.dims.len()).rev().collect();
        order.sort_by_key(|&dim| (Some(dim) != unit_dim, self.dims[dim].stride.unsigned_abs()));
        let mut dims = self.dims.clone();
        let mut next = 1u64;
        for at in order.into_iter().filter(|&at| self.dims[at].stride != 0 || Some(at) == unit_dim) {
            dims[at].stride = clamp_signed(next.into());
            next = next.saturating_mul(dims[at].extent);
            if let Some(demand) = demand {
                next = round_up(next, demand.alignment.div_ceil(self.dtype.size()));
            }
        }
        Self::new(Place::Scratch, self.dtype, first, dims)
    }

    pub fn place(&self) -> Place {
        self.place
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The offset in the storage, in bytes, of the element at the start of every dim.
    pub fn first(&self) -> u64 {
        self.first
    }

    /// The offsets in the storage from the lowest byte to just past the highest. Empty when the
    /// piece reads only padding.
    pub fn bytes(&self) -> Range<u64> {
        self.bytes.clone()
    }

    /// The length of [`Self::bytes`].
    pub fn span(&self) -> u64 {
        self.bytes.end.saturating_sub(self.bytes.start)
    }

    pub fn dims(&self) -> &[WindowDim] {
        &self.dims
    }

    /// Narrows a count or offset of a launch for a kernel that holds it in fewer bits. A kernel's
    /// declared limits make this succeed; if they do not, the call fails instead of wrapping.
    pub fn narrow<T: TryFrom<i128>>(value: impl Into<i128>) -> Result<T> {
        let value = value.into();
        T::try_from(value)
            .map_err(|_| error!(Internal, "{value} does not fit a kernel's {}", std::any::type_name::<T>()))
    }
}
