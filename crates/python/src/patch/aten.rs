//! For each of PyTorch's ops that is patched, bytes that no array of a call passes, hidden ones included.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::arguments::Arguments;
use super::conv::Shapes;

/// The least bytes counted for a score.
const SCORE_BYTES: f64 = 4.0;

/// It is called with the op's arguments, as the dispatcher gives them.
#[pyclass(frozen, eq, from_py_object, module = "truespan._native")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AtenBound {
    Norm,
    Product,
    AddedProduct,
    Conv,
    Pad,
    Concat,
    Attention,
    Softmax,
    Upsample,
    Pool,
}

#[pymethods]
impl AtenBound {
    #[pyo3(signature = (*args, **_options))]
    fn __call__(&self, args: &Bound<'_, PyTuple>, _options: Option<&Bound<'_, PyDict>>) -> PyResult<f64> {
        self.of(args)
    }
}

impl AtenBound {
    pub fn of(self, args: &impl Arguments) -> PyResult<f64> {
        match self {
            Self::Norm => args.bytes(0),
            Self::Product => product(args, 0),
            Self::AddedProduct => product(args, 1),
            Self::Conv => conv(args),
            Self::Pad => pad(args),
            Self::Concat => args.bytes_of_all(0),
            Self::Attention => attention(args),
            Self::Softmax => Ok(args.bytes(0)? * if args.flag(2)? { 2.0 } else { 1.0 }),
            Self::Upsample => upsample(args),
            Self::Pool => pool(args),
        }
    }
}

fn most(args: &impl Arguments, at: usize) -> PyResult<f64> {
    Ok(args.numbers(at)?.into_iter().fold(0.0, f64::max))
}

fn product(args: &impl Arguments, first: usize) -> PyResult<f64> {
    let (a, b) = (args.tensor(first)?, args.tensor(first + 1)?);
    let columns = if b.shape.len() > 1 { b.inner(0) } else { 1.0 };
    Ok((a.rows() * columns * a.element_bytes).max(a.bytes).max(b.bytes))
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
    let (q, k, v) = (args.tensor(0)?, args.tensor(1)?, args.tensor(2)?);
    let mask = if args.has(3) { args.bytes(3)? } else { 0.0 };
    let hidden = q.rows() * k.inner(1).max(v.inner(0)) * q.element_bytes.max(SCORE_BYTES);
    Ok([q.bytes, k.bytes, v.bytes, mask].into_iter().fold(hidden, f64::max))
}

fn upsample(args: &impl Arguments) -> PyResult<f64> {
    let x = args.tensor(0)?;
    let result: f64 = x.shape.iter().take(2).copied().chain(args.numbers(1)?).product();
    Ok((result * x.element_bytes).max(x.bytes))
}

fn pool(args: &impl Arguments) -> PyResult<f64> {
    // Padding lengthens each axis by at most one.
    let is_padded = args.has(3) && most(args, 3)? > 0.0;
    Ok(args.bytes(0)? * if is_padded { 8.0 } else { 1.0 })
}
