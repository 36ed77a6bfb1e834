//! What it takes to define an op.

use std::ops::Range;

use truespan_core::problem::{Problem, View, map};
use truespan_core::{DType, Layout, Result, Stream, ensure};

use crate::Tensor;

/// An op, in terms of layouts alone. Devices, limits, `out` and aliasing are the call's concern.
pub trait Definition {
    fn name(&self) -> &'static str;

    /// Checks the arguments, and gives the result's shape and dtype.
    fn output(&self, inputs: &[View<'_>]) -> Result<Output>;

    /// The problem that writes `out`. The arguments have passed [`Self::output`], and `out` is
    /// not empty.
    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work>;

    /// Whether the caller may give the output's memory.
    fn takes_out(&self) -> bool {
        true
    }

    /// Whether `out` may be exactly an input.
    fn is_elementwise(&self) -> bool {
        false
    }

    /// Whether the op only brings its input to the device, and leaves it there.
    fn only_moves(&self) -> bool {
        false
    }

    /// Turns the written output into what the caller gets.
    fn conclude(&self, _inputs: &[&Tensor], out: Tensor, _stream: Stream) -> Result<Tensor> {
        Ok(out)
    }
}

/// A contiguous result.
pub struct Output {
    pub layout: Layout,
    pub dtype: DType,
}

impl Output {
    pub fn new(shape: &[u64], dtype: DType) -> Result<Self> {
        Ok(Self { layout: Layout::contiguous(shape)?, dtype })
    }
}

pub struct Work {
    pub problem: Problem,
    /// The inputs that are the problem's operands, after the output.
    pub reads: Range<usize>,
}

impl Work {
    pub fn generating(problem: Problem) -> Self {
        Self { problem, reads: 0..0 }
    }

    /// A sum of no terms: the bias, which is input 2 if there is one and runs along the last
    /// dim of `out`, or else zero.
    pub fn empty_sum(inputs: &[View<'_>], out: View<'_>) -> Result<Self> {
        let Some(bias) = inputs.get(2) else { return Ok(Self::generating(map::fill(out, 0))) };
        let layout = &bias.layout.broadcast_to(out.layout.shape())?;
        Ok(Self { problem: map::copy(out, View { layout, ..*bias }), reads: 2..3 })
    }
}

/// The one dtype of `inputs`, if `accepts` it.
pub fn common_dtype(inputs: &[View<'_>], accepts: fn(DType) -> bool) -> Result<DType> {
    let dtype = inputs[0].dtype;
    for other in inputs.iter().map(|input| input.dtype) {
        ensure!(other == dtype, DType, "the dtypes {dtype} and {other} are mixed; cast one with copy");
    }
    let accepted =
        || DType::NUMERIC.iter().filter(|dtype| accepts(**dtype)).map(DType::to_string).collect::<Vec<_>>();
    ensure!(accepts(dtype), DType, "{dtype} is not taken; use one of {}", accepted().join(", "));
    Ok(dtype)
}

/// A bias, which is input 2 if there is one, has one value for each output channel.
pub fn check_bias(inputs: &[View<'_>], channels: u64) -> Result<()> {
    let shape = inputs.get(2).map(|bias| bias.layout.shape());
    ensure!(shape.is_none_or(|shape| shape == [channels]), Shape, "the bias must have shape [{channels}]");
    Ok(())
}

/// A layout over the same memory as `view`, from its dims.
pub fn restrided(view: View<'_>, dims: impl IntoIterator<Item = (u64, i64)>) -> Result<Layout> {
    let (shape, strides): (truespan_core::PerAxis<u64>, truespan_core::PerAxis<i64>) =
        dims.into_iter().unzip();
    Layout::new(&shape, &strides, view.layout.offset())
}
