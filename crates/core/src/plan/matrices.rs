//! Windows as the GPU kernels of matmul and attention take them.

use super::{Launch, Window};
use crate::problem::attention::{K, V};
use crate::wide::clamp_signed;

/// A stack of matrices: three batch dims, rows and columns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Matrices {
    /// Where the first element lies, in bytes, as the back end counts them.
    pub first: u64,
    /// Extents and strides. A dim of length 1 has stride 0.
    pub dims: [(u64, i64); 5],
}

impl Matrices {
    pub const BATCH_RANK: usize = 3;
    pub const ROWS: usize = 3;
    pub const COLUMNS: usize = 4;

    /// From the last five of `dims`. Any before them must have length 1.
    pub fn new(first: u64, dims: impl DoubleEndedIterator<Item = (u64, i64)>) -> Self {
        let mut own = [(1, 0); 5];
        own.iter_mut().rev().zip(dims.rev()).for_each(|(own, dim)| *own = dim);
        Self { first, dims: own }
    }

    /// An operand of an attention. Keys and values get stride 0 along the group, and the second output
    /// gets one column.
    pub fn of_attention(launch: &Launch, operand: usize, first: u64) -> Self {
        let dims = launch.windows[operand].extents_and_strides();
        let group = matches!(operand, K | V).then_some((1, 0));
        let column = (group.is_none() && dims.len() < 5).then_some((1, 0));
        Self::new(first, dims.clone().take(2).chain(group).chain(dims.skip(2)).chain(column))
    }

    pub fn batch(&self) -> [u64; Self::BATCH_RANK] {
        std::array::from_fn(|dim| self.dims[dim].0)
    }

    /// Whether dim `unit` lies in runs that all start on a multiple of `alignment` bytes.
    pub fn has_aligned_runs(&self, unit: usize, size: u64, alignment: u64) -> bool {
        let aligned = |(at, &(extent, stride)): (usize, &(u64, i64))| match at == unit {
            true => stride == 1 || extent == 1,
            false => stride.unsigned_abs().saturating_mul(size).is_multiple_of(alignment),
        };
        self.first.is_multiple_of(alignment) && self.dims.iter().enumerate().all(aligned)
    }
}

impl Window {
    /// Each dim's extent and stride, with stride 0 where the extent is 1.
    pub fn extents_and_strides(
        &self,
    ) -> impl DoubleEndedIterator<Item = (u64, i64)> + ExactSizeIterator + Clone + '_ {
        self.dims().iter().map(|dim| (dim.extent, if dim.extent == 1 { 0 } else { dim.stride }))
    }

    /// For a carry, the dims of its parallel axes, with strides in units of `unit` bytes.
    pub fn carried_dims(&self, unit: u64) -> impl DoubleEndedIterator<Item = (u64, i64)> + '_ {
        let in_units = move |stride: i64| stride.checked_div(clamp_signed(unit.into())).unwrap_or(0);
        let points = self.extents_and_strides().take(self.dims().len().saturating_sub(1));
        points.map(move |(extent, stride)| (extent, in_units(stride)))
    }
}
