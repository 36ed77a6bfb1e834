//! For each of PyTorch's ops that is patched, bytes that no array of a call passes, hidden ones included.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::arguments::Arguments;
use super::conv::Shapes;
use super::objects::Objects;

/// The least bytes counted for a score, and for an element of a copy that PyTorch computes in.
const REAL_BYTES: f64 = 4.0;
/// Max pooling keeps where each peak lay.
const INDEX_BYTES: f64 = 8.0;

/// It is called with the op's arguments, as the dispatcher gives them.
#[pyclass(frozen, eq, from_py_object, module = "truespan._native")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AtenBound {
    Norm,
    RmsNorm,
    Product,
    AddedProduct,
    Linear,
    /// Only the operands, and only if PyTorch may copy them to make matrices of them.
    StackedFactors,
    Conv,
    Pad,
    Concat,
    Attention,
    MultiHead,
    Softmax,
    /// Any op whose second argument is the size of the result's last axes.
    Upsample,
    AvgPool,
    MaxPool,
    AdaptiveMaxPool,
}

#[pymethods]
impl AtenBound {
    #[pyo3(signature = (*args, **options))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<f64> {
        self.of(&Objects { args, options })
    }
}

impl AtenBound {
    pub fn of(self, args: &impl Arguments) -> PyResult<f64> {
        let (most, others): (f64, &[usize]) = match self {
            Self::Norm => (args.bytes(0)?, &[2, 3]),
            Self::RmsNorm => (widened(args, REAL_BYTES)?, &[2]),
            Self::Product => (product(args, 0, 0)?.max(args.bytes_of_out(2)?), &[]),
            Self::AddedProduct => (product(args, 1, 0)?.max(args.bytes_of_out(5)?), &[0]),
            Self::Linear => (product(args, 0, 1)?, &[2]),
            Self::StackedFactors => (stacked_factors(args)?, &[]),
            Self::Conv => (conv(args)?, &[2]),
            Self::Pad => (pad(args)?, &[]),
            Self::Concat => (concat(args)?.max(args.bytes_of_out(2)?), &[]),
            Self::Attention => (attention(args)?, &[3]),
            Self::MultiHead => (multi_head(args)?, &[1, 2, 5, 9]),
            Self::Softmax => (softmax(args)?.max(args.bytes_of_out(3)?), &[]),
            Self::Upsample => (resized(args, 1.0)?, &[]),
            Self::AdaptiveMaxPool => (resized(args, INDEX_BYTES)?, &[]),
            Self::AvgPool => (args.bytes(0)? * pool_growth(args)?, &[]),
            Self::MaxPool => (widened(args, INDEX_BYTES)? * pool_growth(args)?, &[]),
        };
        others.iter().filter(|&&at| args.has(at)).try_fold(most, |most, &at| Ok(most.max(args.bytes(at)?)))
    }
}

fn most(args: &impl Arguments, at: usize) -> PyResult<f64> {
    Ok(args.numbers(at)?.into_iter().fold(0.0, f64::max))
}

/// The first operand, and an array of its shape with elements of this size.
fn widened(args: &impl Arguments, element_bytes: f64) -> PyResult<f64> {
    let x = args.tensor(0)?;
    Ok((x.elements() * element_bytes).max(x.bytes))
}

/// The result's columns are the right factor's axis `column_axis`, counted from the last.
fn product(args: &impl Arguments, first: usize, column_axis: usize) -> PyResult<f64> {
    let (a, b) = (args.tensor(first)?, args.tensor(first + 1)?);
    let columns = if b.shape.len() > 1 { b.inner(column_axis) } else { 1.0 };
    Ok((a.rows() * columns * a.element_bytes).max(a.bytes).max(b.bytes))
}

fn stacked_factors(args: &impl Arguments) -> PyResult<f64> {
    let (a, b) = (args.tensor(0)?, args.tensor(1)?);
    Ok(if a.shape.len().max(b.shape.len()) > 2 { a.bytes.max(b.bytes) } else { 0.0 })
}

fn concat(args: &impl Arguments) -> PyResult<f64> {
    let (mut elements, mut element_bytes, mut widest) = (0.0, 0f64, 0f64);
    args.for_each_tensor(0, |x| {
        elements += x.elements();
        (element_bytes, widest) = (element_bytes.max(x.element_bytes), widest.max(x.bytes));
    })?;
    // Two dtypes of one size, such as f16 and bf16, promote to one of twice that.
    Ok((2.0 * elements * element_bytes).max(widest))
}

fn conv(args: &impl Arguments) -> PyResult<f64> {
    let [stride, padding, dilation, transposed, groups] = [3, 4, 5, 6, 8];
    let (x, w) = (args.tensor(0)?, args.tensor(1)?);
    let shapes = Shapes::new(&x.shape, &w.shape, false)?;
    let hidden = if args.flag(transposed)? {
        shapes.transposed_bound(most(args, stride)?, most(args, dilation)?, args.number(groups)?)
    } else {
        shapes.bound(args.numbers(stride)?.into_iter().fold(f64::MAX, f64::min), most(args, padding)?)
    };
    Ok((hidden * (x.element_bytes / 4.0).max(1.0)).max(x.bytes).max(w.bytes))
}

fn pad(args: &impl Arguments) -> PyResult<f64> {
    let (x, mut widths) = (args.tensor(0)?, args.numbers(1)?.into_iter());
    let padded = x.shape.iter().rev().map(|extent| extent + widths.by_ref().take(2).sum::<f64>());
    Ok((padded.product::<f64>() * x.element_bytes).max(x.bytes))
}

fn attention(args: &impl Arguments) -> PyResult<f64> {
    let all @ [q, k, v] = &[args.tensor(0)?, args.tensor(1)?, args.tensor(2)?];
    let rank = all.iter().map(|x| x.shape.len()).fold(0, usize::max);
    let items: f64 = (2..rank).map(|axis| all.iter().map(|x| x.inner(axis)).fold(0.0, f64::max)).product();
    let (queries, keys, depth) = (q.inner(1), k.inner(1), k.inner(0).max(v.inner(0)));
    let hidden = items * (queries * keys).max(queries.max(keys) * depth) * q.element_bytes.max(REAL_BYTES);
    Ok(all.iter().map(|x| x.bytes).fold(hidden, f64::max))
}

/// It stores the scores, and the queries, keys and values in one array.
fn multi_head(args: &impl Arguments) -> PyResult<f64> {
    let (x, heads) = (args.tensor(0)?, args.number(4)?);
    let row = (heads * x.inner(1)).max(3.0 * x.inner(0));
    Ok((x.rows() * row * x.element_bytes.max(REAL_BYTES)).max(x.bytes))
}

fn softmax(args: &impl Arguments) -> PyResult<f64> {
    Ok(args.bytes(0)? * if args.flag(2)? { 2.0 } else { 1.0 })
}

/// The first operand, and its result with elements of at least this size.
fn resized(args: &impl Arguments, element_bytes: f64) -> PyResult<f64> {
    let (x, size) = (args.tensor(0)?, args.numbers(1)?);
    let result: f64 = x.shape.iter().rev().skip(size.len()).chain(&size).product();
    Ok((result * x.element_bytes.max(element_bytes)).max(x.bytes))
}

/// Padding lengthens each axis by at most one.
fn pool_growth(args: &impl Arguments) -> PyResult<f64> {
    Ok(if args.has(3) && most(args, 3)? > 0.0 { 8.0 } else { 1.0 })
}
