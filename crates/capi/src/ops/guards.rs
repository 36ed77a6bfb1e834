//! `check`.

use std::ffi::c_char;

use dlpark::ffi::DLTensor;
use truespan as ts;
use truespan_core::ensure;

use crate::call::{TruespanCall, serve};
use crate::pointers::{Growing, padded, report, text};
use crate::status::TruespanStatus;
use crate::tensor::TRUESPAN_MAX_RANK;

/// The bad values of a tensor.
#[repr(C)]
pub struct TruespanFindings {
    /// `sizeof(TruespanFindings)`.
    pub size: usize,
    pub nan: u64,
    pub infinite: u64,
    /// How many finite values lie outside the range.
    pub out_of_range: u64,
    /// The coordinates of the first, in row-major order.
    pub index: [i64; TRUESPAN_MAX_RANK],
}

// SAFETY: it starts with its size, and holds only numbers.
unsafe impl Growing for TruespanFindings {
    const FIRST_SIZE: usize = 544;
}

/// Looks for NaN, infinity and values outside `min` to `max`, in one pass, and waits for the answer. Any gives
/// `TRUESPAN_STATUS_BAD_TENSOR`. Either bound may be infinite. `name`, which the message uses, and `findings`
/// may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_check(
    x: *const DLTensor,
    min: f64,
    max: f64,
    name: *const c_char,
    findings: *mut TruespanFindings,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("check", std::ptr::null(), call, |request| {
            ensure!(!request.verifies(), Shape, "it computes no result to verify; call it without that");
            let x = request.input(x, "x")?;
            let check = request
                .placed(ts::check(&x).min(min).max(max).name(text(name, "name")?.unwrap_or("the tensor")));
            if request.explained(&check)? {
                return Ok(());
            }
            let outcome = check.run().map(drop);
            let found =
                outcome.as_ref().err().and_then(|cause| cause.findings()).cloned().unwrap_or_default();
            let ts::Findings { nan, infinite, out_of_range, .. } = found;
            let found =
                TruespanFindings { size: 0, nan, infinite, out_of_range, index: padded(&found.index) };
            report(findings, "findings", &found).and(outcome)
        })
    }
}
