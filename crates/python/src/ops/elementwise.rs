//! Functions of each element. Arrays broadcast together, and a Python number takes their dtype.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyString};
use truespan::{Call, Scalar, Value, ops};
use truespan_core::error;

use super::{Given, Optional};
use crate::failure::Result;
use crate::invocation::{Gives, invoke};
use crate::{Object, arguments};

/// Calls `build` with each argument as a value, or none where it is absent.
fn apply<'py, const N: usize>(
    (py, name): (Python<'py>, &str),
    given: [Optional<'_, 'py>; N],
    [out, device]: [Optional<'_, 'py>; 2],
    build: impl for<'a> FnOnce([Option<Value<'a>>; N]) -> Result<Call<'a, ops::Elementwise>>,
) -> PyResult<Object<'py>> {
    let is_array =
        |value: &Given<'_, 'py>| !value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyFloat>();
    invoke(py, (name, Gives::LikeFirst), &given.map(|value| value.filter(is_array)), out, device, |op| {
        let (mut values, mut arrays) = ([None; N], (0..).map_while(|at| op.optional_input(at)));
        for (value, given) in values.iter_mut().zip(given) {
            *value = match given {
                Some(array) if is_array(&array) => arrays.next().map(Value::from),
                _ => given.map(|number| arguments::number(number, "a scalar")).transpose()?.map(Value::from),
            };
        }
        build(values)
    })
}

/// An argument that the signature requires.
fn required(value: Option<Value<'_>>) -> Result<Value<'_>> {
    Ok(value.ok_or_else(|| error!(Internal, "a required argument is absent"))?)
}

macro_rules! functions {
    ($($(#[$doc:meta])+ $name:ident($($argument:ident),+);)+) => {$(
        $(#[$doc])+
        #[pyfunction]
        #[pyo3(signature = ($($argument),+, *, out=None, device=None))]
        pub fn $name<'py>(
            py: Python<'py>,
            $($argument: Given<'_, 'py>,)+
            out: Optional<'_, 'py>,
            device: Optional<'_, 'py>,
        ) -> PyResult<Object<'py>> {
            let name = stringify!($name).trim_start_matches("r#");
            apply((py, name), [$(Some($argument)),+], [out, device], |[$($argument),+]| {
                Ok(truespan::$name($(required($argument)?),+))
            })
        }
    )+};
}

functions! {
    /// `a + b`. Integers wrap, and bools give `a | b`.
    add(a, b);
    /// `a - b`. Integers wrap.
    subtract(a, b);
    /// `a * b`. Integers wrap, and bools give `a & b`.
    multiply(a, b);
    /// `a / b`, of floats.
    divide(a, b);
    /// The greater of `a` and `b`; NaN if either is.
    maximum(a, b);
    /// The lesser of `a` and `b`; NaN if either is.
    minimum(a, b);
    /// `a == b`.
    equal(a, b);
    /// `a != b`.
    not_equal(a, b);
    /// `a < b`.
    less(a, b);
    /// `a <= b`.
    less_equal(a, b);
    /// `a > b`.
    greater(a, b);
    /// `a >= b`.
    greater_equal(a, b);
    /// `a` where the bool `condition` holds, and otherwise `b`.
    r#where(condition, a, b);
    /// The magnitude of `x`.
    abs(x);
    /// `-x`. Integers wrap.
    negative(x);
    /// The exponential.
    exp(x);
    /// The natural logarithm.
    log(x);
    /// The square root.
    sqrt(x);
    /// The hyperbolic tangent.
    tanh(x);
    /// `1 / (1 + exp(-x))`.
    sigmoid(x);
    /// `x * sigmoid(x)`.
    silu(x);
}

/// `x` times the standard normal distribution function of `x`, or its approximation by "tanh".
#[pyfunction]
#[pyo3(signature = (x, approximate=None, *, out=None, device=None), text_signature = "(x, approximate='none', *, out=None, device=None)")]
pub fn gelu<'py>(
    x: Given<'_, 'py>,
    approximate: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    apply((x.py(), "gelu"), [Some(x)], [out, device], |[x]| {
        let by_tanh = match approximate {
            Some(name) if name.is_instance_of::<PyString>() => match arguments::text(name, "approximate")?
                .as_str()
            {
                name @ ("none" | "tanh") => name == "tanh",
                other => return Err(error!(Shape, "unknown approximate {other:?}; use none or tanh").into()),
            },
            _ => approximate.map_or(Ok(false), |flag| arguments::flag(flag, "approximate"))?,
        };
        Ok(if by_tanh { truespan::gelu_tanh(required(x)?) } else { truespan::gelu(required(x)?) })
    })
}

/// `x`, brought up to `min` and then down to `max`. Either may be None.
#[pyfunction]
#[pyo3(signature = (x, min=None, max=None, *, out=None, device=None))]
pub fn clip<'py>(
    x: Given<'_, 'py>,
    min: Optional<'_, 'py>,
    max: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    apply((x.py(), "clip"), [Some(x), min, max], [out, device], |values| {
        let dtype = values.iter().find_map(|value| {
            if let Some(Value::Tensor(array)) = value { Some(array.dtype()) } else { None }
        });
        let ends =
            dtype.and_then(|dtype| dtype.integer_range()).map(|(least, most)| [least, most].map(Scalar::Int));
        let ([least, most], [x, min, max]) =
            (ends.unwrap_or([f64::NEG_INFINITY.into(), f64::INFINITY.into()]), values);
        Ok(truespan::clip(required(x)?, min.unwrap_or(least.into()), max.unwrap_or(most.into())))
    })
}
