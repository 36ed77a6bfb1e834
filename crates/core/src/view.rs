//! Layouts derived from other layouts, by NumPy's rules.

use std::cmp::Reverse;

use crate::wide::{clamp_signed, clamp_unsigned, distance, product};
use crate::{Layout, PerAxis, Result, ensure, error};

/// One entry of a NumPy-style subscript.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Index {
    /// One position, counted from the end if negative. The axis is dropped.
    At(i64),
    /// `start:stop:step`, clamped as Python does.
    Slice { start: Option<i64>, stop: Option<i64>, step: i64 },
    /// A new axis of length 1.
    NewAxis,
    /// As many whole axes as the other entries leave.
    Ellipsis,
}

impl Index {
    /// A whole axis.
    pub const ALL: Self = Self::step(1);

    /// `start:stop`.
    pub const fn range(start: i64, stop: i64) -> Self {
        Self::Slice { start: Some(start), stop: Some(stop), step: 1 }
    }

    /// `::step`.
    pub const fn step(step: i64) -> Self {
        Self::Slice { start: None, stop: None, step }
    }
}

/// The first position and the length of a slice of an axis of length `extent`.
fn resolve_slice(extent: u64, start: Option<i64>, stop: Option<i64>, step: i64) -> (u64, u64) {
    let extent = i128::from(extent);
    let (low, high) = if step > 0 { (0, extent) } else { (-1, extent.saturating_sub(1)) };
    let resolve =
        |bound: i64| i128::from(bound).saturating_add(if bound < 0 { extent } else { 0 }).clamp(low, high);
    let (from, to) = if step > 0 { (low, high) } else { (high, low) };
    let (from, to) = (start.map_or(from, resolve), stop.map_or(to, resolve));
    let covered = clamp_unsigned(to.saturating_sub(from).saturating_mul(step.signum().into()));
    (clamp_unsigned(from), covered.div_ceil(step.unsigned_abs()))
}

impl Layout {
    fn from_dims(dims: impl IntoIterator<Item = (u64, i64)>, offset: i128) -> Result<Self> {
        let (shape, strides): (PerAxis<u64>, PerAxis<i64>) = dims.into_iter().unzip();
        Self::new(&shape, &strides, clamp_unsigned(offset))
    }

    /// The view that a subscript selects.
    pub fn slice(&self, subscript: &[Index]) -> Result<Self> {
        let named =
            subscript.iter().filter(|index| matches!(index, Index::At(_) | Index::Slice { .. })).count();
        let ellipses = subscript.iter().filter(|index| **index == Index::Ellipsis).count();
        ensure!(ellipses <= 1, BadIndex, "a subscript may hold one ellipsis, not {ellipses}");
        ensure!(named <= self.rank(), BadIndex, "{named} indices for shape {:?}; give fewer", self.shape());
        let mut source = self.dims();
        let mut dims = PerAxis::new();
        let mut offset = i128::from(self.offset());
        for &index in subscript {
            match index {
                Index::NewAxis => dims.push((1, 0)),
                Index::Ellipsis => dims.extend(source.by_ref().take(self.rank().saturating_sub(named))),
                Index::At(at) => {
                    let (extent, stride) = source.next().unwrap_or_default();
                    let position =
                        if at < 0 { extent.checked_add_signed(at) } else { u64::try_from(at).ok() };
                    let position = position.filter(|&position| position < extent);
                    let position = position.ok_or_else(|| {
                        error!(BadIndex, "index {at} is outside an axis of length {extent}")
                    })?;
                    offset = offset.saturating_add(distance(position, stride));
                }
                Index::Slice { start, stop, step } => {
                    ensure!(step != 0, Shape, "a slice's step cannot be zero");
                    let (extent, stride) = source.next().unwrap_or_default();
                    let (first, length) = resolve_slice(extent, start, stop, step);
                    offset = offset.saturating_add(distance(first, stride));
                    dims.push((length, stride.saturating_mul(step)));
                }
            }
        }
        Self::from_dims(dims.into_iter().chain(source), offset)
    }

    /// `length` positions of one axis, from `start`.
    pub fn narrow(&self, axis: usize, start: u64, length: u64) -> Result<Self> {
        let inside = self.shape().get(axis).is_some_and(|&extent| start.saturating_add(length) <= extent);
        ensure!(
            inside,
            BadIndex,
            "{length} positions from {start} are outside axis {axis} of {:?}",
            self.shape()
        );
        let dims = self.dims().enumerate().map(|(at, dim)| if at == axis { (length, dim.1) } else { dim });
        Self::from_dims(dims, distance(start, self.strides()[axis]).saturating_add(self.offset().into()))
    }

    /// The view whose axis `i` is this one's `axes[i]`.
    pub fn transpose(&self, axes: &[usize]) -> Result<Self> {
        let permutes = axes.len() == self.rank() && (0..self.rank()).all(|axis| axes.contains(&axis));
        ensure!(permutes, Shape, "{axes:?} does not name each axis of shape {:?} once", self.shape());
        Self::from_dims(
            axes.iter().map(|&axis| (self.shape()[axis], self.strides()[axis])),
            self.offset().into(),
        )
    }

    /// The view that repeats this one to fill `shape`.
    pub fn broadcast_to(&self, shape: &[u64]) -> Result<Self> {
        let fits = self.rank() <= shape.len()
            && self
                .shape()
                .iter()
                .rev()
                .zip(shape.iter().rev())
                .all(|(&own, &target)| own == 1 || own == target);
        ensure!(fits, Shape, "shape {:?} does not broadcast to {shape:?}", self.shape());
        let mut strides = PerAxis::from_elem(0, shape.len().saturating_sub(self.rank()));
        strides.extend_from_slice(self.strides());
        Self::new(shape, &strides, self.offset())
    }

    /// The view with another shape and the same row-major order, if strides can express it.
    pub fn reshape(&self, shape: &[u64]) -> Result<Option<Self>> {
        let dense = Self::contiguous(shape)?;
        ensure!(
            dense.count() == self.count(),
            Shape,
            "shape {:?} and {shape:?} differ in size",
            self.shape()
        );
        if self.is_empty() {
            return Ok(Some(dense));
        }
        let mut runs = merge_dims(self.dims());
        let mut strides = PerAxis::from_elem(0, shape.len());
        for (stride, &extent) in strides.iter_mut().zip(shape).rev().filter(|dim| *dim.1 > 1) {
            let Some((left, step)) = runs.pop().filter(|run| run.0.is_multiple_of(extent)) else {
                return Ok(None);
            };
            *stride = step;
            if left > extent {
                runs.push((left.div_ceil(extent), clamp_signed(distance(extent, step))));
            }
        }
        Self::new(shape, &strides, self.offset()).map(Some)
    }

    /// The same elements, each once: broadcast axes shrink to length 1.
    pub fn without_repeats(&self) -> Result<Self> {
        let once =
            |(extent, stride): (u64, i64)| (if stride == 0 && !self.is_empty() { 1 } else { extent }, stride);
        Self::from_dims(self.dims().map(once), self.offset().into())
    }

    /// The axes from the longest stride to the shortest.
    pub fn memory_order(&self) -> PerAxis<usize> {
        let mut axes: PerAxis<usize> = (0..self.rank()).collect();
        axes.sort_by_key(|&axis| Reverse(self.strides()[axis].unsigned_abs()));
        axes
    }

    /// A layout without gaps whose axes lie in this one's order and direction, and whose
    /// broadcast axes stay broadcast.
    pub fn compacted(&self) -> Result<Self> {
        let mut strides = PerAxis::from_slice(self.strides());
        let mut next = 1u64;
        for axis in self.memory_order().into_iter().rev().filter(|&axis| self.strides()[axis] != 0) {
            strides[axis] = clamp_signed(distance(next, strides[axis].signum()));
            next = next.saturating_mul(self.shape()[axis]);
        }
        Self::from_lowest(self.shape(), &strides)
    }
}

/// Drops dims of length 1 and joins neighbours that walk memory as one dim would.
pub fn merge_dims(dims: impl IntoIterator<Item = (u64, i64)>) -> PerAxis<(u64, i64)> {
    let mut runs = PerAxis::<(u64, i64)>::new();
    for (extent, stride) in dims.into_iter().filter(|dim| dim.0 != 1) {
        match runs.last_mut() {
            Some(outer) if i128::from(outer.1) == distance(extent, stride) => {
                *outer = (product([outer.0, extent]), stride);
            }
            _ => runs.push((extent, stride)),
        }
    }
    runs
}
