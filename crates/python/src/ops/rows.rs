//! Reductions, softmax and the norms.

use pyo3::prelude::*;
use truespan::Tensor;

use super::{Given, Optional};
use crate::invocation::{Gives, Invocation, invoke};
use crate::{Object, arguments, dtype};

macro_rules! reductions {
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        #[pyfunction]
        #[pyo3(
            signature = (x, axis=None, keepdims=None, dtype=None, *, out=None, device=None),
            text_signature = "(x, axis=None, keepdims=False, dtype=None, *, out=None, device=None)"
        )]
        pub fn $name<'py>(
            x: Given<'_, 'py>,
            axis: Optional<'_, 'py>,
            keepdims: Optional<'_, 'py>,
            dtype: Optional<'_, 'py>,
            out: Optional<'_, 'py>,
            device: Optional<'_, 'py>,
        ) -> PyResult<Object<'py>> {
            invoke(x.py(), (stringify!($name), Gives::LikeFirst), &[Some(x)], out, device, |op| {
                let axes = axis;
                Ok(with!(truespan::$name(op.input(0));
                    axes => &arguments::axes(axes)?,
                    keepdims => arguments::flag(keepdims, "keepdims")?,
                    dtype => dtype::from_python(dtype)?))
            })
        }
    )+};
}

reductions! {
    /// The sum over one axis, several or all. Integers and bools give int64.
    sum;
    /// The mean over one axis, several or all. Integers and bools give float64.
    mean;
    /// The greatest element over one axis, several or all; NaN if any is.
    max;
    /// The least element over one axis, several or all; NaN if any is.
    min;
    /// The position of the first greatest element, or of the first NaN, along one axis or in row-major order.
    argmax;
    /// The position of the first least element, or of the first NaN, along one axis or in row-major order.
    argmin;
    /// Whether any element is not zero, over one axis, several or all.
    any;
    /// Whether no element is zero, over one axis, several or all.
    all;
}

/// The running sum along `axis`, or in row-major order. Integers and bools give int64.
#[pyfunction]
#[pyo3(signature = (x, axis=None, dtype=None, *, out=None, device=None))]
pub fn cumsum<'py>(
    x: Given<'_, 'py>,
    axis: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("cumsum", Gives::LikeFirst), &[Some(x)], out, device, |op| {
        let axes = axis;
        Ok(
            with!(truespan::cumsum(op.input(0)); axes => &arguments::axes(axes)?, dtype => dtype::from_python(dtype)?),
        )
    })
}

/// `exp(x)` over its sum along `axis`.
#[pyfunction]
#[pyo3(signature = (x, axis=None, *, out=None, device=None), text_signature = "(x, axis=-1, *, out=None, device=None)")]
pub fn softmax<'py>(
    x: Given<'_, 'py>,
    axis: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("softmax", Gives::LikeFirst), &[Some(x)], out, device, |op| {
        Ok(truespan::softmax(op.input(0), arguments::axis_or(axis, -1)?))
    })
}

/// The weight and the bias, of which either may be absent.
fn affine<'a>(op: &'a Invocation<'_>, has_weight: bool) -> [Option<&'a Tensor>; 2] {
    [has_weight.then(|| op.input(1)), op.optional_input(1 + usize::from(has_weight))]
}

/// `(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axis, or as many as `weight` has.
#[pyfunction]
#[pyo3(
    signature = (x, weight=None, bias=None, eps=None, *, out=None, device=None),
    text_signature = "(x, weight=None, bias=None, eps=1e-5, *, out=None, device=None)"
)]
pub fn layer_norm<'py>(
    x: Given<'_, 'py>,
    weight: Optional<'_, 'py>,
    bias: Optional<'_, 'py>,
    eps: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("layer_norm", Gives::LikeFirst), &[Some(x), weight, bias], out, device, |op| {
        let [weight, bias] = affine(op, weight.is_some());
        Ok(with!(truespan::layer_norm(op.input(0), weight, bias); eps => arguments::real(eps, "eps")?))
    })
}

/// `x / sqrt(mean(x * x) + eps) * weight`, over the last axis, or as many as `weight` has.
#[pyfunction]
#[pyo3(
    signature = (x, weight=None, eps=None, *, out=None, device=None),
    text_signature = "(x, weight=None, eps=1e-6, *, out=None, device=None)"
)]
pub fn rms_norm<'py>(
    x: Given<'_, 'py>,
    weight: Optional<'_, 'py>,
    eps: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("rms_norm", Gives::LikeFirst), &[Some(x), weight], out, device, |op| {
        Ok(with!(truespan::rms_norm(op.input(0), op.optional_input(1)); eps => arguments::real(eps, "eps")?))
    })
}

/// As `layer_norm`, over each of `groups` runs of channels in each item. `weight` and `bias` are [C].
#[pyfunction]
#[pyo3(
    signature = (x, groups, weight=None, bias=None, eps=None, *, layout=None, out=None, device=None),
    text_signature = "(x, groups, weight=None, bias=None, eps=1e-5, *, layout='channels_first', out=None, device=None)"
)]
pub fn group_norm<'py>(
    x: Given<'_, 'py>,
    groups: Given<'_, 'py>,
    weight: Optional<'_, 'py>,
    bias: Optional<'_, 'py>,
    eps: Optional<'_, 'py>,
    layout: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("group_norm", Gives::LikeFirst), &[Some(x), weight, bias], out, device, |op| {
        let [weight, bias] = affine(op, weight.is_some());
        let call = truespan::group_norm(op.input(0), arguments::unsigned(groups, "groups")?, weight, bias);
        Ok(with!(call; eps => arguments::real(eps, "eps")?, layout => arguments::named(layout, "layout")?))
    })
}
