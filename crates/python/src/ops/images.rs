//! Ops over the spatial axes of an image or a video.

use pyo3::prelude::*;

use super::{Given, Optional};
use crate::Object;
use crate::arguments::{named, pairs, reals, sizes, unsigned};
use crate::invocation::{Gives, invoke};

/// The cross-correlation of `x` with `w` over one to three axes, plus bias [O].
///
/// "channels_first" takes x [N, C, ...] and w [O, C / groups, ...]; "channels_last" takes x [N, ..., C]
/// and w [O, ..., C / groups]. `padding` is an int, or for each axis an int or a (before, after) pair.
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
        Ok(with!(truespan::conv(op.input(0), op.input(1), op.optional_input(2));
            stride => &sizes(stride, "stride")?,
            padding => &pairs(padding, "padding")?,
            dilation => &sizes(dilation, "dilation")?,
            groups => unsigned(groups, "groups")?,
            padding_mode => named(padding_mode, "padding_mode")?,
            layout => named(layout, "layout")?))
    })
}

/// The transpose of `conv`, plus bias [O]. Its padding is taken off the result.
///
/// "channels_first" takes w [C, O / groups, ...], and "channels_last" takes w [C, ..., O / groups].
#[pyfunction]
#[pyo3(
    signature = (x, w, bias=None, *, stride=None, padding=None, output_padding=None, dilation=None, groups=None,
                 layout=None, out=None, device=None),
    text_signature = "(x, w, bias=None, *, stride=1, padding=0, output_padding=0, dilation=1, groups=1, \
                      layout='channels_first', out=None, device=None)"
)]
pub fn conv_transpose<'py>(
    x: Given<'_, 'py>,
    w: Given<'_, 'py>,
    bias: Optional<'_, 'py>,
    stride: Optional<'_, 'py>,
    padding: Optional<'_, 'py>,
    output_padding: Optional<'_, 'py>,
    dilation: Optional<'_, 'py>,
    groups: Optional<'_, 'py>,
    layout: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("conv_transpose", Gives::LikeFirst), &[Some(x), Some(w), bias], out, device, |op| {
        Ok(with!(truespan::conv_transpose(op.input(0), op.input(1), op.optional_input(2));
            stride => &sizes(stride, "stride")?,
            padding => &pairs(padding, "padding")?,
            output_padding => &sizes(output_padding, "output_padding")?,
            dilation => &sizes(dilation, "dilation")?,
            groups => unsigned(groups, "groups")?,
            layout => named(layout, "layout")?))
    })
}

/// `x` with each spatial axis `scale` times as long. `mode` is "nearest", or "linear" with half-pixel centres.
#[pyfunction]
#[pyo3(
    signature = (x, scale, *, mode=None, layout=None, out=None, device=None),
    text_signature = "(x, scale, *, mode='nearest', layout='channels_first', out=None, device=None)"
)]
pub fn upsample<'py>(
    x: Given<'_, 'py>,
    scale: Given<'_, 'py>,
    mode: Optional<'_, 'py>,
    layout: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("upsample", Gives::LikeFirst), &[Some(x)], out, device, |op| {
        let call = truespan::upsample(op.input(0), &reals(scale, "scale")?);
        Ok(with!(call; mode => named(mode, "mode")?, layout => named(layout, "layout")?))
    })
}

macro_rules! pools {
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        #[pyfunction]
        #[pyo3(
            signature = (x, kernel, *, stride=None, padding=None, layout=None, out=None, device=None),
            text_signature = "(x, kernel, *, stride=None, padding=0, layout='channels_first', out=None, device=None)"
        )]
        pub fn $name<'py>(
            x: Given<'_, 'py>,
            kernel: Given<'_, 'py>,
            stride: Optional<'_, 'py>,
            padding: Optional<'_, 'py>,
            layout: Optional<'_, 'py>,
            out: Optional<'_, 'py>,
            device: Optional<'_, 'py>,
        ) -> PyResult<Object<'py>> {
            invoke(x.py(), (stringify!($name), Gives::LikeFirst), &[Some(x)], out, device, |op| {
                Ok(with!(truespan::$name(op.input(0), &sizes(kernel, "kernel")?);
                    stride => &sizes(stride, "stride")?,
                    padding => &pairs(padding, "padding")?,
                    layout => named(layout, "layout")?))
            })
        }
    )+};
}

pools! {
    /// The greatest element of each window. Without a `stride`, windows lie side by side.
    max_pool;
    /// The mean of each window, in which padding counts as zeros. Without a `stride`, windows lie side by side.
    avg_pool;
}
