//! How the oracle reads its inputs.

use std::ops::Range;

use crate::Value;

/// A tensor that can be read one element at a time.
pub trait Source {
    fn shape(&self) -> &[u64];

    fn at(&self, coordinates: &[u64]) -> Value;

    /// The elements at `range` along `axis`, with the other coordinates as in `through`. Override it
    /// where a stretch costs less than its elements do.
    fn stretch(&self, through: &[u64], axis: usize, range: Range<u64>) -> Vec<Value> {
        let mut at = through.to_vec();
        let read = |position| {
            at[axis] = position;
            self.at(&at)
        };
        range.map(read).collect()
    }

    /// The [`stretch`](Self::stretch) over all of `axis`.
    fn line(&self, through: &[u64], axis: usize) -> Vec<Value> {
        self.stretch(through, axis, 0..self.shape()[axis])
    }

    /// Replaces the contents of `reals` by a [`stretch`](Self::stretch).
    fn reals(&self, through: &[u64], axis: usize, range: Range<u64>, reals: &mut Vec<f64>) {
        reals.clear();
        reals.extend(self.stretch(through, axis, range).into_iter().map(Value::real));
    }

    /// The same tensor, made quick to read inside a box; none if it already is.
    fn near(&self, _ranges: &[Range<u64>]) -> Option<Box<dyn Source>> {
        None
    }
}

/// Elements that can be visited in order, again and again, and that need not all be in memory.
pub trait Row {
    fn for_each(&self, visit: impl FnMut(Value));
}

impl<T: AsRef<[Value]> + ?Sized> Row for T {
    fn for_each(&self, visit: impl FnMut(Value)) {
        self.as_ref().iter().copied().for_each(visit);
    }
}

/// The tensor whose element at some coordinates is what `value` returns for them.
pub fn from_fn<F: Fn(&[u64]) -> Value>(shape: &[u64], value: F) -> impl Source + use<F> {
    struct Computed<F>(Vec<u64>, F);
    impl<F: Fn(&[u64]) -> Value> Source for Computed<F> {
        fn shape(&self) -> &[u64] {
            &self.0
        }

        fn at(&self, coordinates: &[u64]) -> Value {
            self.1(coordinates)
        }
    }
    Computed(shape.to_vec(), value)
}

/// The element of `x` at `at` when it is broadcast to a shape of that rank.
pub fn broadcast_at(x: &dyn Source, at: &[u64]) -> Value {
    let own = x.shape().iter().zip(&at[at.len() - x.shape().len()..]);
    x.at(&own.map(|(&extent, &position)| if extent == 1 { 0 } else { position }).collect::<Vec<_>>())
}

/// The coordinates of the element that comes at `position` in row-major order.
pub fn coordinates(shape: &[u64], mut position: u64) -> Vec<u64> {
    let mut at = vec![0; shape.len()];
    for (coordinate, extent) in at.iter_mut().zip(shape).rev() {
        (*coordinate, position) = (position % extent, position / extent);
    }
    at
}

/// Visits every point of `shape` in row-major order.
pub fn for_each_point(shape: &[u64], mut visit: impl FnMut(&[u64])) {
    if shape.contains(&0) {
        return;
    }
    let mut at = vec![0; shape.len()];
    loop {
        visit(&at);
        let Some(axis) = (0..shape.len()).rfind(|&axis| at[axis] + 1 < shape[axis]) else { return };
        at[axis] += 1;
        at[axis + 1..].fill(0);
    }
}
