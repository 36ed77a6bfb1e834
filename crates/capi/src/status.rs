//! How a failure reaches C.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use truespan::{Error, ErrorKind, Result};
use truespan_core::error;

/// What a function returns. Later releases may add values.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TruespanStatus {
    Ok = 0,
    /// A null pointer, shapes or options that do not fit, a size that overflows, or an overlap.
    Shape = 1,
    /// A dtype that the op does not take, or a value that the dtype cannot hold.
    Dtype = 2,
    /// An index outside its axis.
    BadIndex = 3,
    /// The scratch does not fit in memory.
    OutOfMemory = 4,
    /// The call's limits are below what the op needs.
    Limits = 5,
    /// A device is absent, mismatched or has failed.
    Device = 6,
    /// `truespan_check` found bad values.
    BadTensor = 7,
    /// A result that was verified is wrong.
    Mismatch = 8,
    /// A fault in truespan, caught before it could give a wrong answer.
    Internal = 9,
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Why this thread's last failed call failed, in UTF-8. It is never null, and lasts until the thread's
/// next failure.
#[unsafe(no_mangle)]
pub extern "C" fn truespan_message() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs the body of the function `name`, so that neither an error nor a panic leaves it.
pub(crate) fn guarded(name: &str, body: impl FnOnce() -> Result<()>) -> TruespanStatus {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(error!(Internal, "an internal fault stopped it: {}", text.unwrap_or("no cause is known")))
    });
    outcome.map_or_else(|cause| remember(name, &cause), |()| TruespanStatus::Ok)
}

fn remember(name: &str, cause: &Error) -> TruespanStatus {
    let text = cause.to_string().replace('\0', " ");
    let text = if text.starts_with(&format!("{name}(")) { text } else { format!("{name}: {text}") };
    // A thread that is ending has nowhere left to keep it.
    MESSAGE.try_with(|message| message.replace(CString::new(text).unwrap_or_default())).ok();
    match cause.kind() {
        ErrorKind::Shape => TruespanStatus::Shape,
        ErrorKind::DType => TruespanStatus::Dtype,
        ErrorKind::BadIndex => TruespanStatus::BadIndex,
        ErrorKind::OutOfMemory => TruespanStatus::OutOfMemory,
        ErrorKind::Limits => TruespanStatus::Limits,
        ErrorKind::Device => TruespanStatus::Device,
        ErrorKind::BadTensor => TruespanStatus::BadTensor,
        ErrorKind::Mismatch => TruespanStatus::Mismatch,
        _ => TruespanStatus::Internal,
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guarded("op", || panic!("on\0purpose")), TruespanStatus::Internal);
        // SAFETY: the message is a string that lasts until the next failure.
        let message = unsafe { CStr::from_ptr(truespan_message()) };
        assert_eq!(message, c"op: an internal fault stopped it: on purpose");
    }
}
