//! Ops that move or make data.

use std::ffi::c_char;

use dlpark::ffi::DLTensor;
use truespan::{self as ts, Call, DType, Sections, ops};
use truespan_core::ensure;

use crate::call::{Request, TruespanCall, serve};
use crate::pointers::{list, named};
use crate::status::{TruespanStatus, guarded};
use crate::tensor::import;

/// C may already have rounded a larger integer on its way into a double.
fn unrounded(value: f64, dtype: DType) -> ts::Result<f64> {
    let is_exact = !matches!(dtype, DType::I64 | DType::U64) || value.abs() < 2f64.powi(53);
    ensure!(
        is_exact,
        DType,
        "a double does not hold every {dtype} near {value}; copy a broadcast tensor instead"
    );
    Ok(value)
}

/// Copies `x` into `out`, and casts it to that dtype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_copy(
    x: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("copy", out, call, |request| {
            let x = request.input(x, "x")?;
            request.finish(ts::copy(&x).dtype(request.out_dtype().unwrap_or(x.dtype())))
        })
    }
}

/// Pads `x`. `widths` holds the widths before and after each axis in turn. `mode` is "constant", as for null,
/// "edge", "reflect", "symmetric" or "wrap".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_pad(
    x: *const DLTensor,
    widths: *const u64,
    mode: *const c_char,
    value: f64,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("pad", out, call, |request| {
            let x = request.input(x, "x")?;
            let widths = super::pairs(list(widths, 2 * x.rank(), "widths")?);
            request
                .finish(ts::pad(&x, &widths).mode(named(mode, "mode")?).value(unrounded(value, x.dtype())?))
        })
    }
}

/// Joins an array of `count` tensors along `axis`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_concat(
    tensors: *const DLTensor,
    count: usize,
    axis: i64,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("concat", out, call, |request| {
            request.finish(ts::concat(&request.inputs(tensors, count, "tensors")?, axis))
        })
    }
}

/// Makes `count` views of `x` along `axis`: equal parts if `indices` is null, and otherwise those that its
/// `count - 1` entries part. The `shape` and `strides` of each of `parts` must have room for `x`'s rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_split(
    x: *const DLTensor,
    indices: *const i64,
    axis: i64,
    parts: *mut DLTensor,
    count: usize,
) -> TruespanStatus {
    // SAFETY: the pointers are C's, and each part's lists are seen to be there before any is written.
    guarded("split", || unsafe {
        ensure!(!x.is_null() && count > 0, Shape, "x is null, or count is 0");
        let (given, whole) = (*x, import(&*x, false, false).map_err(|cause| cause.within("x"))?);
        for part in list(parts, count, "parts")? {
            list(part.shape, whole.rank(), "a part's shape")?;
            list(part.strides, whole.rank(), "a part's strides")?;
        }
        let sections = if indices.is_null() {
            Sections::Equal(count as u64)
        } else {
            Sections::At(list(indices, count - 1, "indices")?)
        };
        for (at, view) in ts::split(&whole, sections, axis)?.iter().enumerate() {
            let DLTensor { shape, strides, .. } = parts.add(at).read();
            shape.copy_from(view.shape().as_ptr().cast(), view.rank());
            strides.copy_from(view.strides().as_ptr(), view.rank());
            let data = view.address().unwrap_or(0) as *mut _;
            parts.add(at).write(DLTensor { data, shape, strides, byte_offset: 0, ..given });
        }
        Ok(())
    })
}

/// The positions of `axis` that `indices` names. Negative ones count from the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_take(
    x: *const DLTensor,
    indices: *const DLTensor,
    axis: i64,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("take", out, call, |request| {
            request.finish(ts::take(&request.input(x, "x")?, &request.input(indices, "indices")?, axis))
        })
    }
}

/// `x` with `updates` put at `indices`, or if `adds`, added there. `out` may be exactly `x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_scatter(
    x: *const DLTensor,
    indices: *const DLTensor,
    updates: *const DLTensor,
    axis: i64,
    adds: bool,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("scatter", out, call, |request| {
            let (x, indices) = (request.input(x, "x")?, request.input(indices, "indices")?);
            let updates = request.input(updates, "updates")?;
            let scatter = ts::scatter(&x, &indices, &updates, axis);
            request.finish(if adds { scatter.adding() } else { scatter })
        })
    }
}

/// Fills `out` with `value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_full(
    value: f64,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("full", out, call, |request| {
            let out = request.out()?;
            request.finish(ts::full(out.shape(), unrounded(value, out.dtype())?, out.dtype()))
        })
    }
}

/// Fills the vector `out` with 0, 1, 2 and so on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_arange(out: *const DLTensor, call: *const TruespanCall) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("arange", out, call, |request| {
            request.finish(ts::arange(request.out()?.count(), request.out()?.dtype()))
        })
    }
}

fn draw(
    request: &Request,
    offset: u64,
    op: impl FnOnce(&[u64]) -> Call<'static, ops::Random>,
) -> ts::Result<()> {
    let out = request.out()?;
    request.finish(op(out.shape()).offset(offset).dtype(out.dtype()))
}

/// Fills `out` with standard normal values. Each depends only on `seed`, and on `offset` plus its index.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_random_normal(
    seed: u64,
    offset: u64,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("random_normal", out, call, |request| {
            draw(request, offset, |shape| ts::random::normal(shape, seed))
        })
    }
}

/// Likewise, from 0 to below 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_random_uniform(
    seed: u64,
    offset: u64,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("random_uniform", out, call, |request| {
            draw(request, offset, |shape| ts::random::uniform(shape, seed))
        })
    }
}

/// Likewise, from `low` to below `high`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_random_integers(
    low: i64,
    high: i64,
    seed: u64,
    offset: u64,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("random_integers", out, call, |request| {
            draw(request, offset, |shape| ts::random::integers(low.into(), high.into(), shape, seed))
        })
    }
}
