//! The ops. Arguments arrive as plain objects, so that a bad one gets an error that names it.

#![expect(clippy::too_many_arguments, reason = "these are the Python signatures")]

use pyo3::prelude::*;
use pyo3::types::PyString;
use truespan::{Causal, DType};
use truespan_core::error;

use crate::failure::{Result, ensure};
use crate::invocation::{Gives, invoke};
use crate::{Object, arguments, dtype};

/// The functions that `explain` takes.
pub const NAMES: [&str; 10] =
    ["asarray", "attention", "check", "conv", "copy", "full", "linear", "matmul", "normal", "pad"];

type Given<'a, 'py> = &'a Object<'py>;
type Optional<'a, 'py> = Option<&'a Object<'py>>;

/// Fails unless an argument whose other values are not implemented has its default.
fn ensure_default(is_default: bool, what: &str) -> Result<()> {
    ensure!(is_default, Shape, "this version of truespan does not support {what}; leave it out");
    Ok(())
}

/// `x` as a `Tensor`: a view if it already lies on `device`, else a copy there.
#[pyfunction]
#[pyo3(signature = (x, device=None, *, out=None))]
pub fn asarray<'py>(
    x: Given<'_, 'py>,
    device: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("asarray", Gives::Tensor), &[Some(x)], out, device, |op| {
        let x = op.input(0);
        Ok(truespan::ops::asarray(x, op.device().unwrap_or(x.device())))
    })
}

/// A contiguous copy of `x`, cast to `dtype` if one is given. With `out`, a write into a view.
#[pyfunction]
#[pyo3(signature = (x, dtype=None, *, out=None, device=None))]
pub fn copy<'py>(
    x: Given<'_, 'py>,
    dtype: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("copy", Gives::LikeFirst), &[Some(x)], out, device, |op| {
        let dtype = dtype.map_or(Ok(op.input(0).dtype()), dtype::from_python)?;
        Ok(truespan::copy(op.input(0)).dtype(dtype))
    })
}

/// `x` extended by `widths`, as `numpy.pad`.
///
/// `mode` is "constant", which adds `value`, "edge", "reflect", "symmetric" or "wrap".
#[pyfunction]
#[pyo3(
    signature = (x, widths, mode=None, value=None, *, out=None, device=None),
    text_signature = "(x, widths, mode='constant', value=0, *, out=None, device=None)"
)]
pub fn pad<'py>(
    x: Given<'_, 'py>,
    widths: Given<'_, 'py>,
    mode: Optional<'_, 'py>,
    value: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("pad", Gives::LikeFirst), &[Some(x)], out, device, |op| {
        let x = op.input(0);
        let mut call = truespan::pad(x, &arguments::widths(widths, x.rank())?);
        if let Some(mode) = mode {
            call = call.mode(arguments::text(mode, "mode")?.parse()?);
        }
        if let Some(value) = value {
            call = call.value(arguments::element(value, x.dtype(), "value")?);
        }
        Ok(call)
    })
}

/// A `Tensor` that holds `value` everywhere.
#[pyfunction]
#[pyo3(signature = (shape, value, dtype, *, out=None, device=None))]
pub fn full<'py>(
    shape: Given<'_, 'py>,
    value: Given<'_, 'py>,
    dtype: Given<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(shape.py(), ("full", Gives::Tensor), &[], out, device, |_| {
        let (shape, dtype) = (arguments::sizes(shape, "shape")?, dtype::from_python(dtype)?);
        Ok(truespan::full(&shape, arguments::element(value, dtype, "value")?, dtype))
    })
}

/// A `Tensor` of standard normal values from Philox4x32-10.
///
/// An element depends only on `seed`, and on `offset` plus its row-major index.
#[pyfunction]
#[pyo3(
    signature = (shape, *, seed, offset=None, dtype=None, out=None, device=None),
    text_signature = "(shape, *, seed, offset=0, dtype='float32', out=None, device=None)"
)]
pub fn normal<'py>(
    shape: Given<'_, 'py>,
    seed: Given<'_, 'py>,
    offset: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(shape.py(), ("random.normal", Gives::Tensor), &[], out, device, |_| {
        let call =
            truespan::random::normal(&arguments::sizes(shape, "shape")?, arguments::unsigned(seed, "seed")?)
                .offset(offset.map_or(Ok(0), |offset| arguments::unsigned(offset, "offset"))?)
                .dtype(dtype.map_or(Ok(DType::F32), dtype::from_python)?);
        Ok(call)
    })
}

/// `a @ b` by NumPy's rules: leading axes broadcast, and either side may be a vector.
#[pyfunction]
#[pyo3(signature = (a, b, *, out=None, device=None))]
pub fn matmul<'py>(
    a: Given<'_, 'py>,
    b: Given<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(a.py(), ("matmul", Gives::LikeFirst), &[Some(a), Some(b)], out, device, |op| {
        Ok(truespan::matmul(op.input(0), op.input(1)))
    })
}

/// `x @ w.T + bias`, rounded once, for x [..., K], w [N, K] and bias [N].
#[pyfunction]
#[pyo3(signature = (x, w, bias=None, *, out=None, device=None))]
pub fn linear<'py>(
    x: Given<'_, 'py>,
    w: Given<'_, 'py>,
    bias: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("linear", Gives::LikeFirst), &[Some(x), Some(w), bias], out, device, |op| {
        Ok(truespan::linear(op.input(0), op.input(1), op.optional_input(2)))
    })
}

/// The cross-correlation of `x` with `w` over one to three axes, plus bias [O].
///
/// "channels_first" takes x [N, C, ...] and w [O, C, ...]; "channels_last" takes x [N, ..., C] and
/// w [O, ..., C]. `padding` is an int, or for each axis an int or a (before, after) pair.
#[pyfunction]
#[pyo3(
    signature = (x, w, bias=None, *, stride=None, padding=None, dilation=None, groups=None,
                 padding_mode=None, layout=None, out=None, device=None),
    text_signature = "(x, w, bias=None, *, stride=1, padding=0, dilation=1, groups=1, \
                      padding_mode='constant', layout='channels_first', out=None, device=None)"
)]
pub fn conv<'py>(
    x: Given<'_, 'py>,
    w: Given<'_, 'py>,
    bias: Optional<'_, 'py>,
    stride: Optional<'_, 'py>,
    padding: Optional<'_, 'py>,
    dilation: Optional<'_, 'py>,
    groups: Optional<'_, 'py>,
    padding_mode: Optional<'_, 'py>,
    layout: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("conv", Gives::LikeFirst), &[Some(x), Some(w), bias], out, device, |op| {
        if let Some(dilation) = dilation {
            let steps = arguments::sizes(dilation, "dilation")?;
            ensure_default(steps.iter().all(|&step| step == 1), "a dilation other than 1")?;
        }
        if let Some(groups) = groups {
            ensure_default(arguments::unsigned(groups, "groups")? == 1, "groups other than 1")?;
        }
        if let Some(mode) = padding_mode {
            let constant = arguments::text(mode, "padding_mode")? == "constant";
            ensure_default(constant, "a padding_mode other than \"constant\"")?;
        }
        let mut call = truespan::conv(op.input(0), op.input(1), op.optional_input(2));
        if let Some(stride) = stride {
            call = call.stride(&arguments::sizes(stride, "stride")?);
        }
        if let Some(padding) = padding {
            call = call.padding(&arguments::pairs(padding, "padding")?);
        }
        if let Some(layout) = layout {
            call = call.layout(arguments::text(layout, "layout")?.parse()?);
        }
        Ok(call)
    })
}

fn read_causal(causal: &Object<'_>) -> Result<Causal> {
    if !causal.is_instance_of::<PyString>() {
        return Ok(if arguments::flag(causal, "causal")? { Causal::Square } else { Causal::No });
    }
    match arguments::text(causal, "causal")?.as_str() {
        "top_left" => Ok(Causal::TopLeft),
        "bottom_right" => Ok(Causal::BottomRight),
        other => Err(error!(Shape, "unknown causal {other:?}; use True, top_left or bottom_right").into()),
    }
}

/// `softmax(scale * q @ k.T) @ v`, without ever storing the scores.
///
/// `layout` is "bhsd" or "bshd". `k` and `v` may have fewer heads than `q`, and `v` another head
/// dim. `causal` is "top_left", "bottom_right", or True, which is an error where the lengths differ.
#[pyfunction]
#[pyo3(
    signature = (q, k, v, *, scale=None, causal=None, mask=None, window=None, softcap=None,
                 cu_seqlens_q=None, cu_seqlens_k=None, layout=None, return_lse=None, out=None, device=None),
    text_signature = "(q, k, v, *, scale=None, causal=False, mask=None, window=None, softcap=None, \
                      cu_seqlens_q=None, cu_seqlens_k=None, layout='bhsd', return_lse=False, \
                      out=None, device=None)"
)]
pub fn attention<'py>(
    q: Given<'_, 'py>,
    k: Given<'_, 'py>,
    v: Given<'_, 'py>,
    scale: Optional<'_, 'py>,
    causal: Optional<'_, 'py>,
    mask: Optional<'_, 'py>,
    window: Optional<'_, 'py>,
    softcap: Optional<'_, 'py>,
    cu_seqlens_q: Optional<'_, 'py>,
    cu_seqlens_k: Optional<'_, 'py>,
    layout: Optional<'_, 'py>,
    return_lse: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(q.py(), ("attention", Gives::LikeFirst), &[Some(q), Some(k), Some(v)], out, device, |op| {
        ensure_default(mask.is_none(), "mask")?;
        ensure_default(window.is_none(), "window")?;
        ensure_default(softcap.is_none(), "softcap")?;
        ensure_default(cu_seqlens_q.is_none(), "cu_seqlens_q")?;
        ensure_default(cu_seqlens_k.is_none(), "cu_seqlens_k")?;
        if let Some(return_lse) = return_lse {
            ensure_default(!arguments::flag(return_lse, "return_lse")?, "return_lse")?;
        }
        let mut call = truespan::attention(op.input(0), op.input(1), op.input(2));
        if let Some(scale) = scale {
            call = call.scale(arguments::real(scale, "scale")?);
        }
        if let Some(causal) = causal {
            call = call.causal(read_causal(causal)?);
        }
        if let Some(layout) = layout {
            let layout = arguments::text(layout, "layout")?;
            ensure_default(layout != "thd", "the layout \"thd\"")?;
            call = call.layout(layout.parse()?);
        }
        Ok(call)
    })
}

/// Returns `x`, or raises `BadTensor` if it holds NaN, infinity or a value outside [min, max].
///
/// It reads `x` once, and waits for the answer. `name` is what the error calls the array.
#[pyfunction]
#[pyo3(signature = (x, *, min=None, max=None, name=None, device=None))]
pub fn check<'py>(
    x: Given<'_, 'py>,
    min: Optional<'_, 'py>,
    max: Optional<'_, 'py>,
    name: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("check", Gives::First), &[Some(x)], None, device, |op| {
        let mut call = truespan::check(op.input(0));
        if let Some(min) = min {
            call = call.min(arguments::number(min, "min")?);
        }
        if let Some(max) = max {
            call = call.max(arguments::number(max, "max")?);
        }
        if let Some(name) = name {
            call = call.name(arguments::text(name, "name")?);
        }
        Ok(call)
    })
}
