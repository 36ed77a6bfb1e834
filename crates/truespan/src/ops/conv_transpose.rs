//! Transposed convolution.
//!
//! Output positions that are a stride apart read the same taps. So each such phase is an ordinary conv
//! of the input with some of the taps, reversed, and no zero is ever multiplied.

use truespan_core::problem::View;
use truespan_core::problem::conv::{SPACE, Sampling};
use truespan_core::problem::stencil::CHANNELS;
use truespan_core::{DType, Index, Layout, PerAxis, Result, ensure};
use truespan_oracle::Expected;

use super::conv::{Conv, conv_options, dense, depthwise, suits_a_stencil};
use super::definition::check_bias;
use super::image::{ConvLayout, for_each_axis};
use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, Given};
use crate::{Call, Tensor};

/// The op of [`conv_transpose`].
pub struct ConvTranspose {
    conv: Conv,
    output_padding: PerAxis<u64>,
}

/// The transpose of [`conv`](crate::conv), plus `bias [O]`. `w` is `[C, O / groups, ..]`, or
/// `[C, .., O / groups]` with the channels last. Its padding is taken off the result.
pub fn conv_transpose<'a>(x: &'a Tensor, w: &'a Tensor, bias: Option<&'a Tensor>) -> Call<'a, ConvTranspose> {
    Call::new(
        ConvTranspose { conv: Conv::plain(), output_padding: [0][..].into() },
        [x, w].into_iter().chain(bias),
    )
}

conv_options!(ConvTranspose, op => op.conv);

impl Call<'_, ConvTranspose> {
    /// Positions added to the end of each axis of the result. One value serves all axes.
    pub fn output_padding(self, padding: &[u64]) -> Self {
        self.changing(|op| op.output_padding = padding.into())
    }
}

/// The output positions of one axis that read the same taps, as subscripts of the output, `x` and `w`.
#[derive(Clone, Copy)]
struct Phase {
    subscripts: [Index; 3],
    sampling: Sampling,
}

/// The phases of an axis that read some input, and whether there are no others.
fn phases(
    [length, given, taps]: [u64; 3],
    Sampling { stride, dilation, before, .. }: Sampling,
) -> (Vec<Phase>, bool) {
    let [length, given, taps, stride, dilation, before] =
        [length, given, taps, stride, dilation, before].map(i128::from);
    // Taps this far apart fall in the same phase.
    let period = (1..taps).find(|apart| apart * dilation % stride == 0).unwrap_or(taps);
    let slice =
        |start: i128, step: i128| Index::Slice { start: Some(start as i64), stop: None, step: step as i64 };
    let phase = |last_tap: i128| {
        let first = (last_tap * dilation - before).rem_euclid(stride);
        let read = (first + before - last_tap * dilation) / stride;
        let (dilation, before) = ((period * dilation / stride).max(1) as u64, (-read).max(0) as u64);
        let subscripts = [slice(first, stride), slice(read.max(0), 1), slice(last_tap, -period)];
        (first < length && read < given)
            .then_some(Phase { subscripts, sampling: Sampling { dilation, before, ..Sampling::PLAIN } })
    };
    let phases: Vec<Phase> = (taps - period..taps).filter_map(phase).collect();
    let are_all = phases.len() as i128 == stride.min(length);
    (phases, are_all)
}

impl ConvTranspose {
    /// One phase, with `w` as `[C, .., O / groups]`.
    fn lower_phase(
        &self,
        dtype: DType,
        [y, x, w]: [Layout; 3],
        bias: Option<&Layout>,
        sampling: [Sampling; 3],
    ) -> Result<Work> {
        let (groups, filters) = (self.conv.groups, w.shape()[CHANNELS]);
        let channels = w.shape()[0] / groups;
        if groups > 1 && (channels, filters) == (1, 1) && suits_a_stencil(dtype, [&x, &w], sampling) {
            return Ok(depthwise(
                dtype,
                [&y, &x, &w.slice(&[Index::Ellipsis, Index::At(0)])?],
                bias,
                sampling,
            ));
        }
        let mut work = Work::default();
        for group in 0..groups {
            let (y, x) = (
                y.narrow(CHANNELS, group * filters, filters)?,
                x.narrow(CHANNELS, group * channels, channels)?,
            );
            let w = w.narrow(0, group * channels, channels)?.transpose(&[CHANNELS, 1, 2, 3, 0])?;
            let bias = bias.map(|bias| bias.narrow(0, group * filters, filters)).transpose()?;
            work.append(dense(dtype, [&y, &x, &w], bias.as_ref(), sampling)?);
        }
        Ok(work)
    }
}

impl Definition for ConvTranspose {
    fn name(&self) -> &'static str {
        "conv_transpose"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let ((dtype, x, w), rank, layout) =
            (self.conv.operands(inputs)?, inputs[0].layout.rank(), self.conv.layout);
        let (given, taken) = (x.shape()[CHANNELS], w.shape()[0]);
        ensure!(given == taken, Shape, "x has {given} channels but w takes {taken}; is the layout {layout}?");
        let filters = w.shape()[CHANNELS].saturating_mul(self.conv.groups);
        check_bias(inputs, filters)?;
        let mut space = for_each_axis(&self.output_padding, rank, 0, "output_padding")?;
        for ((length, dim), (sampling, after)) in space.iter_mut().zip(SPACE).zip(self.conv.sampling(rank)?) {
            let (count, taps) = (x.shape()[dim], w.shape()[dim]);
            ensure!(count > 0 && taps > 0, Shape, "a spatial axis of x or w is empty");
            let reach = (count - 1)
                .saturating_mul(sampling.stride)
                .saturating_add((taps - 1).saturating_mul(sampling.dilation));
            let full = reach.saturating_add(*length).saturating_add(1);
            ensure!(i64::try_from(full).is_ok(), Shape, "the result's length overflows 63 bits");
            let cropped = sampling.before.saturating_add(after);
            ensure!(cropped <= full, Shape, "the padding takes {cropped} off an axis of {full}; pad it less");
            *length = full - cropped;
        }
        Output::new(&layout.shape(rank, x.shape()[0], space, filters), dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let ((dtype, x, w), y) = (self.conv.operands(inputs)?, self.conv.layout.in_three_dims(out)?);
        let bias_alone = || Work::empty_sum(inputs, View { layout: &y, dtype });
        if x.is_empty() {
            return bias_alone();
        }
        let (layouts, sampling) = ([&y, &x, &w], self.conv.sampling(out.layout.rank())?);
        let axes =
            [0, 1, 2].map(|axis| phases(layouts.map(|layout| layout.shape()[SPACE[axis]]), sampling[axis].0));
        let mut work = if axes.iter().all(|axis| axis.1) { Work::default() } else { bias_alone()? };
        let [depths, heights, widths] = axes.each_ref().map(|axis| &axis.0);
        let planes = depths.iter().flat_map(|d| heights.iter().map(move |h| (d, h)));
        for phase in planes.flat_map(|(d, h)| widths.iter().map(move |w| [d, h, w])) {
            let part = |at: usize| {
                let [d, h, w] = phase.map(|axis| axis.subscripts[at]);
                layouts[at].slice(&[Index::ALL, d, h, w])
            };
            let (bias, sampling) = (inputs.get(2).map(|bias| bias.layout), phase.map(|axis| axis.sampling));
            work.append(self.lower_phase(dtype, [part(0)?, part(1)?, part(2)?], bias, sampling)?);
        }
        Ok(work)
    }
}

impl Audited for ConvTranspose {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let ((_, _, w), sampling) = (self.conv.operands(inputs)?, self.conv.sampling(out.len())?);
        let axes = [0, 1, 2].map(|axis| {
            (w.shape()[SPACE[axis]], Sampling { divisor: sampling[axis].0.stride, ..Sampling::PLAIN })
        });
        Ok(self.conv.anatomy_of(inputs, out, axes, self.conv.layout.channel_axis(out.len())))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let (conv, rank) = (&self.conv, at.len());
        let window = conv.layout.window(rank, conv.sampling(rank)?.map(|axis| axis.0), conv.groups);
        Ok(window.transposed_element(given.input(0), given.input(1), given.optional(2), given.format, at))
    }
}
