//! The functions of each element. Arguments broadcast, so a tensor of rank 0 is a scalar.

use dlpark::ffi::DLTensor;
use truespan::{self as ts, Call, Tensor, ops};

use crate::call::{TruespanCall, serve};
use crate::status::TruespanStatus;

type Function<const N: usize> = for<'a> fn([&'a Tensor; N]) -> Call<'a, ops::Elementwise>;

unsafe fn apply<const N: usize>(
    name: &str,
    given: [(*const DLTensor, &str); N],
    (out, call): (*const DLTensor, *const TruespanCall),
    function: Function<N>,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve(name, out, call, |request| {
            let inputs = given
                .iter()
                .map(|&(input, name)| request.input(input, name))
                .collect::<ts::Result<Vec<_>>>()?;
            request.finish(function(std::array::from_fn(|at| &inputs[at])))
        })
    }
}

/// `a + b`. As in each function below, the arguments broadcast, and `out` may be exactly one of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_add(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("add", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::add(a, b)) }
}

/// `a - b`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_subtract(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("subtract", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::subtract(a, b)) }
}

/// `a * b`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_multiply(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("multiply", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::multiply(a, b)) }
}

/// `a / b`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_divide(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("divide", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::divide(a, b)) }
}

/// The greater of `a` and `b`, or NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_maximum(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("maximum", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::maximum(a, b)) }
}

/// The lesser of `a` and `b`, or NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_minimum(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("minimum", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::minimum(a, b)) }
}

/// `a == b`, as bools.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_equal(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("equal", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::equal(a, b)) }
}

/// `a != b`, as bools.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_not_equal(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("not_equal", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::not_equal(a, b)) }
}

/// `a < b`, as bools.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_less(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("less", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::less(a, b)) }
}

/// `a <= b`, as bools.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_less_equal(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("less_equal", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::less_equal(a, b)) }
}

/// `a > b`, as bools.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_greater(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("greater", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::greater(a, b)) }
}

/// `a >= b`, as bools.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_greater_equal(
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("greater_equal", [(a, "a"), (b, "b")], (out, call), |[a, b]| ts::greater_equal(a, b)) }
}

/// `condition ? a : b`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_where(
    condition: *const DLTensor,
    a: *const DLTensor,
    b: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        apply("where", [(condition, "condition"), (a, "a"), (b, "b")], (out, call), |[condition, a, b]| {
            ts::r#where(condition, a, b)
        })
    }
}

/// `x`, held between `min` and `max`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_clip(
    x: *const DLTensor,
    min: *const DLTensor,
    max: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        apply("clip", [(x, "x"), (min, "min"), (max, "max")], (out, call), |[x, min, max]| {
            ts::clip(x, min, max)
        })
    }
}

/// `|x|`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_abs(
    x: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("abs", [(x, "x")], (out, call), |[x]| ts::abs(x)) }
}

/// `-x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_negative(
    x: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("negative", [(x, "x")], (out, call), |[x]| ts::negative(x)) }
}

/// `e^x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_exp(
    x: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("exp", [(x, "x")], (out, call), |[x]| ts::exp(x)) }
}

/// The natural logarithm.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_log(
    x: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("log", [(x, "x")], (out, call), |[x]| ts::log(x)) }
}

/// The square root.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_sqrt(
    x: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("sqrt", [(x, "x")], (out, call), |[x]| ts::sqrt(x)) }
}

/// The hyperbolic tangent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_tanh(
    x: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("tanh", [(x, "x")], (out, call), |[x]| ts::tanh(x)) }
}

/// `1 / (1 + e^-x)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_sigmoid(
    x: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("sigmoid", [(x, "x")], (out, call), |[x]| ts::sigmoid(x)) }
}

/// `x * sigmoid(x)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_silu(
    x: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("silu", [(x, "x")], (out, call), |[x]| ts::silu(x)) }
}

/// `x` times the standard normal distribution function of `x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_gelu(
    x: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("gelu", [(x, "x")], (out, call), |[x]| ts::gelu(x)) }
}

/// The approximation of `gelu` by a hyperbolic tangent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_gelu_tanh(
    x: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { apply("gelu", [(x, "x")], (out, call), |[x]| ts::gelu_tanh(x)) }
}
