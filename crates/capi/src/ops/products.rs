//! Matrix products.

use dlpark::ffi::DLTensor;
use truespan as ts;

use crate::call::{TruespanCall, serve};
use crate::status::TruespanStatus;

/// The matrix product, by NumPy's rules.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_matmul(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("matmul", out, call, |request| {
            request.finish(ts::matmul(&request.input(a, "a")?, &request.input(b, "b")?))
        })
    }
}

/// `x` times the transpose of `w`, plus `bias`, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_linear(
    x: *const DLTensor,
    w: *const DLTensor,
    bias: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("linear", out, call, |request| {
            request.finish(ts::linear(
                &request.input(x, "x")?,
                &request.input(w, "w")?,
                request.optional(bias, "bias")?.as_ref(),
            ))
        })
    }
}
