//! Reductions, softmax, the norms and RoPE.

use std::ffi::c_char;

use dlpark::ffi::DLTensor;
use truespan::{self as ts, Call, Tensor, ops};

use crate::call::{TruespanCall, serve};
use crate::pointers::{list, named};
use crate::status::TruespanStatus;

/// Reduces over the axes that are listed, or over all where the list is null.
unsafe fn reduce(
    (name, op): (&str, fn(&Tensor) -> Call<'_, ops::Reduce>),
    x: *const DLTensor,
    (axes, count, keepdims): (*const i64, usize, bool),
    (out, call): (*const DLTensor, *const TruespanCall),
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve(name, out, call, |request| {
            let x = request.input(x, "x")?;
            let mut reduction = op(&x).keepdims(keepdims);
            if !axes.is_null() || count > 0 {
                reduction = reduction.axes(list(axes, count, "axes")?);
            }
            let dtype = request.out_dtype().filter(|_| matches!(name, "sum" | "mean" | "cumsum"));
            request.finish(dtype.into_iter().fold(reduction, |reduction, dtype| reduction.dtype(dtype)))
        })
    }
}

/// The sum over `count` `axes`, or over all if `axes` is null, in the dtype of `out`. Negative axes count
/// from the end, and `keepdims` leaves them with length 1. The reductions below take the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_sum(
    x: *const DLTensor,
    axes: *const i64,
    count: usize,
    keepdims: bool,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { reduce(("sum", ts::sum), x, (axes, count, keepdims), (out, call)) }
}

/// The mean, in the dtype of `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_mean(
    x: *const DLTensor,
    axes: *const i64,
    count: usize,
    keepdims: bool,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { reduce(("mean", ts::mean), x, (axes, count, keepdims), (out, call)) }
}

/// The greatest element, or NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_max(
    x: *const DLTensor,
    axes: *const i64,
    count: usize,
    keepdims: bool,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { reduce(("max", ts::max), x, (axes, count, keepdims), (out, call)) }
}

/// The least element, or NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_min(
    x: *const DLTensor,
    axes: *const i64,
    count: usize,
    keepdims: bool,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { reduce(("min", ts::min), x, (axes, count, keepdims), (out, call)) }
}

/// The position of the first greatest element, as i64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_argmax(
    x: *const DLTensor,
    axes: *const i64,
    count: usize,
    keepdims: bool,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { reduce(("argmax", ts::argmax), x, (axes, count, keepdims), (out, call)) }
}

/// The position of the first least element, as i64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_argmin(
    x: *const DLTensor,
    axes: *const i64,
    count: usize,
    keepdims: bool,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { reduce(("argmin", ts::argmin), x, (axes, count, keepdims), (out, call)) }
}

/// Whether any element is not zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_any(
    x: *const DLTensor,
    axes: *const i64,
    count: usize,
    keepdims: bool,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { reduce(("any", ts::any), x, (axes, count, keepdims), (out, call)) }
}

/// Whether no element is zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_all(
    x: *const DLTensor,
    axes: *const i64,
    count: usize,
    keepdims: bool,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { reduce(("all", ts::all), x, (axes, count, keepdims), (out, call)) }
}

/// The running sums along `*axis`, or along all elements if `axis` is null, in the dtype of `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_cumsum(
    x: *const DLTensor,
    axis: *const i64,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { reduce(("cumsum", ts::cumsum), x, (axis, usize::from(!axis.is_null()), false), (out, call)) }
}

/// The softmax along `axis`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_softmax(
    x: *const DLTensor,
    axis: i64,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("softmax", out, call, |request| request.finish(ts::softmax(&request.input(x, "x")?, axis)))
    }
}

/// Normalises the last axis, or as many last axes as `weight` has. `weight` and `bias` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_layer_norm(
    x: *const DLTensor,
    weight: *const DLTensor,
    bias: *const DLTensor,
    eps: f64,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("layer_norm", out, call, |request| {
            request.finish(
                ts::layer_norm(
                    &request.input(x, "x")?,
                    request.optional(weight, "weight")?.as_ref(),
                    request.optional(bias, "bias")?.as_ref(),
                )
                .eps(eps),
            )
        })
    }
}

/// Likewise, by the root of the mean square.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_rms_norm(
    x: *const DLTensor,
    weight: *const DLTensor,
    eps: f64,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("rms_norm", out, call, |request| {
            request.finish(
                ts::rms_norm(&request.input(x, "x")?, request.optional(weight, "weight")?.as_ref()).eps(eps),
            )
        })
    }
}

/// Normalises each of `groups` runs of channels. `layout` is "channels_first", as for null, or "channels_last".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_group_norm(
    x: *const DLTensor,
    groups: u64,
    weight: *const DLTensor,
    bias: *const DLTensor,
    eps: f64,
    layout: *const c_char,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("group_norm", out, call, |request| {
            let (weight, bias) = (request.optional(weight, "weight")?, request.optional(bias, "bias")?);
            let (x, layout) = (request.input(x, "x")?, named(layout, "layout")?);
            request.finish(ts::group_norm(&x, groups, weight.as_ref(), bias.as_ref()).eps(eps).layout(layout))
        })
    }
}

/// Rotates pairs of the last axis. Tables of `n` columns pair `i` with `i + n`, or if `interleaved`, `2i` with
/// `2i + 1`, and leave the rest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_rope(
    x: *const DLTensor,
    cos: *const DLTensor,
    sin: *const DLTensor,
    interleaved: bool,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("rope", out, call, |request| {
            let (cos, sin) = (request.input(cos, "cos")?, request.input(sin, "sin")?);
            request.finish(ts::rope(&request.input(x, "x")?, &cos, &sin).interleaved(interleaved))
        })
    }
}
