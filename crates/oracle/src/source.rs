//! How the oracle reads its inputs.

use crate::Value;

/// A tensor that can be read one element at a time.
pub trait Source {
    fn shape(&self) -> &[u64];

    fn at(&self, coordinates: &[u64]) -> Value;

    /// Every element along `axis`, with the other coordinates as in `through`. Override it where
    /// a line costs less than its elements do.
    fn line(&self, through: &[u64], axis: usize) -> Vec<Value> {
        let mut at = through.to_vec();
        let read = |position| {
            at[axis] = position;
            self.at(&at)
        };
        (0..self.shape()[axis]).map(read).collect()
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
