//! What a bound needs to know of a call of PyTorch's, in whichever form the call comes.

use pyo3::prelude::*;
use smallvec::SmallVec;

/// Counts, in a form that no product overflows.
pub type Numbers = SmallVec<[f64; 6]>;

/// Each method reads the argument at one position, and fails if it is of another kind or symbolic.
pub trait Arguments {
    fn has(&self, at: usize) -> bool;
    fn flag(&self, at: usize) -> PyResult<bool>;
    fn number(&self, at: usize) -> PyResult<f64>;
    fn numbers(&self, at: usize) -> PyResult<Numbers>;
    fn tensor(&self, at: usize) -> PyResult<Outline>;
    fn for_each_tensor(&self, at: usize, visit: impl FnMut(Outline)) -> PyResult<()>;
    /// Those of `out`, which has this position in the op's schema if the op takes one, and otherwise zero.
    fn bytes_of_out(&self, at: usize) -> PyResult<f64>;

    fn bytes(&self, at: usize) -> PyResult<f64> {
        Ok(self.tensor(at)?.bytes)
    }
}

pub struct Outline {
    pub shape: Numbers,
    pub element_bytes: f64,
    /// What neither its span nor a dense copy of it passes.
    pub bytes: f64,
}

impl Outline {
    /// A dense tensor's strides may be left out.
    pub fn new(shape: Numbers, strides: &[f64], element_bytes: f64) -> Self {
        let elements: f64 = shape.iter().product();
        let steps: f64 = shape.iter().zip(strides).map(|(extent, stride)| (extent - 1.0) * stride).sum();
        let reach = if elements > 0.0 { elements.max(steps + 1.0) } else { 0.0 };
        Self { shape, element_bytes, bytes: reach * element_bytes }
    }

    /// The extent of an axis, counted from the last, or 1 if there is none.
    pub fn inner(&self, axis: usize) -> f64 {
        self.shape.iter().rev().nth(axis).copied().unwrap_or(1.0)
    }

    pub fn elements(&self) -> f64 {
        self.shape.iter().product()
    }

    /// How many runs it has along its last axis.
    pub fn rows(&self) -> f64 {
        self.shape.iter().rev().skip(1).product()
    }
}
