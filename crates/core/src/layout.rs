//! Where a view's elements lie.

use std::ops::Range;

use crate::wide::{clamp_signed, clamp_unsigned, product, reach};
use crate::{PerAxis, Result, ensure};

/// The most elements, and the most bytes, that a view may hold or span.
pub(crate) const LARGEST: u64 = u64::MAX >> 1;

/// A shape, strides and an offset, all counted in elements.
///
/// Every constructor upholds, in [`Layout::new`]:
/// 1. There is one stride for each axis.
/// 2. The product of the axes that are not empty is below 2^63.
/// 3. Every element lies at an offset from 0 to below 2^63. Strides may be zero or negative.
/// 4. An axis of length 1 has stride 0, so that its stride can never influence a choice.
/// 5. An empty layout has zero strides and a zero offset.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: PerAxis<u64>,
    strides: PerAxis<i64>,
    offset: u64,
}

impl Layout {
    /// A layout whose element at coordinates zero lies at `offset`.
    pub fn new(shape: &[u64], strides: &[i64], offset: u64) -> Result<Self> {
        ensure!(
            shape.len() == strides.len(),
            Shape,
            "shape {shape:?} and strides {strides:?} differ in rank"
        );
        let count = product(shape.iter().map(|&extent| extent.max(1)));
        ensure!(
            count <= LARGEST,
            Shape,
            "the size of shape {shape:?} overflows 63 bits; use a smaller shape"
        );
        let empty = shape.contains(&0);
        let kept = |(&extent, &stride)| if empty || extent == 1 { 0 } else { stride };
        let layout = Self {
            shape: PerAxis::from_slice(shape),
            strides: shape.iter().zip(strides).map(kept).collect(),
            offset: if empty { 0 } else { offset },
        };
        let (low, high) = reach(layout.dims());
        let first = i128::from(layout.offset);
        ensure!(
            first.saturating_add(low) >= 0 && first.saturating_add(high) < i128::from(LARGEST),
            Shape,
            "shape {shape:?} with strides {strides:?} at offset {offset} leaves the address space"
        );
        Ok(layout)
    }

    /// A layout whose lowest element lies at offset 0, whatever the signs of its strides.
    pub fn from_lowest(shape: &[u64], strides: &[i64]) -> Result<Self> {
        let (low, _) = reach(shape.iter().copied().zip(strides.iter().copied()));
        Self::new(shape, strides, clamp_unsigned(low.saturating_neg()))
    }

    /// The row-major layout of `shape`.
    pub fn contiguous(shape: &[u64]) -> Result<Self> {
        let mut strides = PerAxis::from_elem(0, shape.len());
        let mut next = 1u64;
        for (stride, &extent) in strides.iter_mut().zip(shape).rev() {
            *stride = clamp_signed(next.into());
            next = next.saturating_mul(extent);
        }
        Self::new(shape, &strides, 0)
    }

    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    pub fn strides(&self) -> &[i64] {
        &self.strides
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Each axis as its extent and stride.
    pub fn dims(&self) -> impl DoubleEndedIterator<Item = (u64, i64)> + Clone + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// How many elements the view has. This says nothing of where they lie: see [`Self::span`].
    pub fn count(&self) -> u64 {
        product(self.shape.iter().copied())
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The true span: the offsets from the lowest element to just past the highest.
    pub fn span(&self) -> Range<u64> {
        if self.is_empty() {
            return 0..0;
        }
        let (low, high) = reach(self.dims());
        let at = |relative: i128| clamp_unsigned(relative.saturating_add(self.offset.into()));
        at(low)..at(high).saturating_add(1)
    }

    /// Whether the elements lie in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        Self::contiguous(&self.shape).is_ok_and(|dense| dense.strides == self.strides)
    }

    /// Bytes in a dense copy with elements of `size` bytes.
    pub fn dense_bytes(&self, size: u64) -> Result<u64> {
        let bytes = self.count().saturating_mul(size);
        ensure!(
            bytes <= LARGEST,
            Shape,
            "the bytes of shape {:?} overflow 63 bits; use a smaller shape",
            self.shape
        );
        Ok(bytes)
    }

    /// The coordinates of the element that comes at `position` in row-major order.
    pub fn coordinates(&self, mut position: u64) -> Vec<u64> {
        let mut coordinates = vec![0; self.rank()];
        for (coordinate, &extent) in coordinates.iter_mut().zip(&self.shape).rev() {
            *coordinate = position.checked_rem(extent).unwrap_or(0);
            position = position.checked_div(extent).unwrap_or(0);
        }
        coordinates
    }
}
