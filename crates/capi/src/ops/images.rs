//! Convs, pooling and upsampling.

use std::ffi::c_char;

use dlpark::ffi::DLTensor;
use truespan::{self as ts, Call, Tensor, ops};
use truespan_core::ensure;

use crate::call::{TruespanCall, serve};
use crate::pointers::{self, Growing, list, named};
use crate::status::TruespanStatus;

/// How a kernel slides over an image. Each array has an entry for each axis of space, of which there are one
/// to three. Zero is each field's default, and a null pointer to it that of all.
#[repr(C)]
pub struct TruespanSliding {
    /// `sizeof(TruespanSliding)`.
    pub size: usize,
    /// "channels_first", as for null, or "channels_last".
    pub layout: *const c_char,
    /// By default 1 for a conv, and the kernel for a pool.
    pub stride: [u64; 3],
    /// Before and after each axis.
    pub padding: [[u64; 2]; 3],
    /// Convs only.
    pub dilation: [u64; 3],
    /// Convs only.
    pub groups: u64,
    /// `truespan_conv` only: a mode of `truespan_pad`.
    pub padding_mode: *const c_char,
    /// `truespan_conv_transpose` only.
    pub output_padding: [u64; 3],
}

// SAFETY: it starts with its size, and holds only numbers and raw pointers.
unsafe impl Growing for TruespanSliding {
    const FIRST_SIZE: usize = 152;
}

impl TruespanSliding {
    /// The caller's options for `x`, and its number of axes of space.
    unsafe fn of(x: &Tensor, options: *const Self) -> ts::Result<(Self, usize)> {
        // SAFETY: the pointer is C's.
        let (given, rank) = (unsafe { pointers::options(options, "options") }?, spatial_rank(x)?);
        let Self { stride, padding, dilation, output_padding, .. } = &given;
        let is_unused = |axis: usize| {
            stride[axis].max(dilation[axis]) <= 1 && (padding[axis], output_padding[axis]) == ([0; 2], 0)
        };
        ensure!(
            (rank..3).all(is_unused),
            Shape,
            "x has {rank} axes of space; give options for the first {rank} entries only"
        );
        Ok((given, rank))
    }

    fn padding(&self, rank: usize) -> Vec<(u64, u64)> {
        super::pairs(self.padding[..rank].as_flattened())
    }
}

fn spatial_rank(x: &Tensor) -> ts::Result<usize> {
    ensure!(
        (3..=5).contains(&x.rank()),
        Shape,
        "x is {x}; give a batch, channels and one to three axes of space"
    );
    Ok(x.rank() - 2)
}

fn at_least_one(values: &[u64]) -> Vec<u64> {
    values.iter().map(|&value| value.max(1)).collect()
}

/// The convolution of `x` with `w`, plus `bias`, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_conv(
    x: *const DLTensor,
    w: *const DLTensor,
    bias: *const DLTensor,
    options: *const TruespanSliding,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("conv", out, call, |request| {
            let (x, w, bias) =
                (request.input(x, "x")?, request.input(w, "w")?, request.optional(bias, "bias")?);
            let (given, rank) = TruespanSliding::of(&x, options)?;
            ensure!(given.output_padding == [0; 3], Shape, "output_padding is for conv_transpose");
            request.finish(
                ts::conv(&x, &w, bias.as_ref())
                    .stride(&at_least_one(&given.stride[..rank]))
                    .padding(&given.padding(rank))
                    .dilation(&at_least_one(&given.dilation[..rank]))
                    .groups(given.groups.max(1))
                    .layout(named(given.layout, "layout")?)
                    .padding_mode(named(given.padding_mode, "padding_mode")?),
            )
        })
    }
}

/// Its transpose.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_conv_transpose(
    x: *const DLTensor,
    w: *const DLTensor,
    bias: *const DLTensor,
    options: *const TruespanSliding,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("conv_transpose", out, call, |request| {
            let (x, w, bias) =
                (request.input(x, "x")?, request.input(w, "w")?, request.optional(bias, "bias")?);
            let (given, rank) = TruespanSliding::of(&x, options)?;
            ensure!(given.padding_mode.is_null(), Shape, "padding_mode is for conv");
            request.finish(
                ts::conv_transpose(&x, &w, bias.as_ref())
                    .stride(&at_least_one(&given.stride[..rank]))
                    .padding(&given.padding(rank))
                    .dilation(&at_least_one(&given.dilation[..rank]))
                    .groups(given.groups.max(1))
                    .layout(named(given.layout, "layout")?)
                    .output_padding(&given.output_padding[..rank]),
            )
        })
    }
}

type Pool = for<'a> fn(&'a Tensor, &[u64]) -> Call<'a, ops::Pool>;

unsafe fn pool(
    (name, op): (&str, Pool),
    (x, kernel, options): (*const DLTensor, *const u64, *const TruespanSliding),
    (out, call): (*const DLTensor, *const TruespanCall),
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve(name, out, call, |request| {
            let x = request.input(x, "x")?;
            let (given, rank) = TruespanSliding::of(&x, options)?;
            let kernel = list(kernel, rank, "kernel")?;
            let is_plain = given.dilation.iter().chain([&given.groups]).all(|&each| each <= 1)
                && given.padding_mode.is_null()
                && given.output_padding == [0; 3];
            ensure!(is_plain, Shape, "a pool takes only a layout, a stride and padding");
            let stride =
                kernel.iter().zip(given.stride).map(|(&taps, step)| if step == 0 { taps } else { step });
            let pool =
                op(&x, kernel).stride(&stride.collect::<Vec<_>>()).padding(&given.padding(kernel.len()));
            request.finish(pool.layout(named(given.layout, "layout")?))
        })
    }
}

/// The greatest element of each window. `kernel` has an entry for each axis of space.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_max_pool(
    x: *const DLTensor,
    kernel: *const u64,
    options: *const TruespanSliding,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { pool(("max_pool", ts::max_pool), (x, kernel, options), (out, call)) }
}

/// The mean of each window, in which padding counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_avg_pool(
    x: *const DLTensor,
    kernel: *const u64,
    options: *const TruespanSliding,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe { pool(("avg_pool", ts::avg_pool), (x, kernel, options), (out, call)) }
}

/// Enlarges each axis of space by its entry of `scale`. `mode` is "nearest", as for null, or "linear", and
/// `layout` is as in `TruespanSliding`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_upsample(
    x: *const DLTensor,
    scale: *const f64,
    mode: *const c_char,
    layout: *const c_char,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("upsample", out, call, |request| {
            let x = request.input(x, "x")?;
            let upsample = ts::upsample(&x, list(scale, spatial_rank(&x)?, "scale")?);
            request.finish(upsample.mode(named(mode, "mode")?).layout(named(layout, "layout")?))
        })
    }
}
