//! Convolution.

use std::cmp::Reverse;

use truespan_core::problem::conv::{self, SPACE, Sampling};
use truespan_core::problem::stencil::{self, CHANNELS, StencilOp};
use truespan_core::problem::{PadMode, View};
use truespan_core::{DType, Index, Layout, PerAxis, Result, SMALL_WINDOW, ensure};
use truespan_oracle::Expected;

use super::definition::{check_bias, common_dtype, restrided};
use super::image::{ConvLayout, for_each_axis, positions, steps};
use super::matmul::product;
use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, Given, Link};
use crate::{Call, Tensor};

/// The op of [`conv()`].
#[derive(Clone)]
pub struct Conv {
    pub(super) stride: PerAxis<u64>,
    pub(super) padding: PerAxis<(u64, u64)>,
    pub(super) dilation: PerAxis<u64>,
    pub(super) groups: u64,
    mode: PadMode,
    pub(super) layout: ConvLayout,
}

impl Conv {
    pub(super) fn plain() -> Self {
        let (stride, dilation, padding) = ([1][..].into(), [1][..].into(), [(0, 0)][..].into());
        Self { stride, padding, dilation, groups: 1, mode: PadMode::Constant, layout: ConvLayout::default() }
    }
}

/// The cross-correlation of `x` with `w` over one to three axes, plus `bias [O]`.
pub fn conv<'a>(x: &'a Tensor, w: &'a Tensor, bias: Option<&'a Tensor>) -> Call<'a, Conv> {
    Call::new(Conv::plain(), [x, w].into_iter().chain(bias))
}

/// Defines the options that a conv and its transpose share, for an op whose [`Conv`] is `$conv`.
macro_rules! conv_options {
    ($op:ty, $call:ident => $conv:expr) => {
        impl Call<'_, $op> {
            /// The step along each axis. One value serves all axes.
            pub fn stride(self, stride: &[u64]) -> Self {
                self.changing(|$call| $conv.stride = stride.into())
            }

            /// The padding `(before, after)` each axis. One pair serves all axes.
            pub fn padding(self, padding: &[(u64, u64)]) -> Self {
                self.changing(|$call| $conv.padding = padding.into())
            }

            /// The step between taps along each axis. One value serves all axes.
            pub fn dilation(self, dilation: &[u64]) -> Self {
                self.changing(|$call| $conv.dilation = dilation.into())
            }

            /// Parts the channels into this many runs, each of which sees only its own.
            pub fn groups(self, groups: u64) -> Self {
                self.changing(|$call| $conv.groups = groups)
            }

            /// Where the channels come, in `x`, `w` and the result.
            pub fn layout(self, layout: ConvLayout) -> Self {
                self.changing(|$call| $conv.layout = layout)
            }
        }
    };
}
pub(super) use conv_options;

conv_options!(Conv, op => op);

impl Call<'_, Conv> {
    /// What the padding holds, in place of zeros.
    pub fn padding_mode(self, mode: PadMode) -> Self {
        self.changing(|op| op.mode = mode)
    }
}

impl Conv {
    /// How each of three axes is sampled, and the padding after it.
    pub(super) fn sampling(&self, rank: usize) -> Result<[(Sampling, u64); 3]> {
        let (stride, dilation) =
            (steps(&self.stride, rank, "stride")?, steps(&self.dilation, rank, "dilation")?);
        let padding = for_each_axis(&self.padding, rank, (0, 0), "padding")?;
        Ok(std::array::from_fn(|axis| {
            let (stride, dilation, (before, after)) = (stride[axis], dilation[axis], padding[axis]);
            (Sampling { stride, dilation, before, mode: self.mode, ..Sampling::PLAIN }, after)
        }))
    }

    /// The dtype, and `x` and `w` in three dims.
    pub(super) fn operands(&self, inputs: &[View<'_>]) -> Result<(DType, Layout, Layout)> {
        let dtype = common_dtype(inputs, DType::is_float)?;
        let rank = inputs[0].layout.rank();
        ensure!(
            (3..=5).contains(&rank) && inputs[1].layout.rank() == rank,
            Shape,
            "x and w must both have 3, 4 or 5 axes: a batch, channels and 1 to 3 of space"
        );
        let (x, w) = (self.layout.in_three_dims(inputs[0])?, self.layout.in_three_dims(inputs[1])?);
        let (groups, filters) = (self.groups, w.shape()[0]);
        ensure!(
            groups > 0 && filters.is_multiple_of(groups),
            Shape,
            "w's first axis, of {filters}, does not fall into {groups} groups"
        );
        Ok((dtype, x, w))
    }
}

impl Definition for Conv {
    fn name(&self) -> &'static str {
        "conv"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let ((dtype, x, w), rank) = (self.operands(inputs)?, inputs[0].layout.rank());
        let (given, taken) = (x.shape()[CHANNELS], w.shape()[CHANNELS].saturating_mul(self.groups));
        ensure!(
            given == taken,
            Shape,
            "x has {given} channels but w takes {taken}; is the layout {}?",
            self.layout
        );
        check_bias(inputs, w.shape()[0])?;
        let mut space = [0; 3];
        for ((count, dim), (sampling, after)) in space.iter_mut().zip(SPACE).zip(self.sampling(rank)?) {
            let has_source = x.shape()[dim] > 0 || self.mode == PadMode::Constant;
            ensure!(has_source, Shape, "a spatial axis is empty, so only zeros can pad it");
            *count = positions(x.shape()[dim], w.shape()[dim], sampling, after)?;
        }
        Output::new(&self.layout.shape(rank, x.shape()[0], space, w.shape()[0]), dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let ((_, x, w), y) = (self.operands(inputs)?, self.layout.in_three_dims(out)?);
        if x.is_empty() {
            return Work::empty_sum(inputs, View { layout: &y, ..out });
        }
        let sampling = self.sampling(out.layout.rank())?.map(|axis| axis.0);
        let bias = inputs.get(2).map(|bias| bias.layout.clone());
        let mut work = Work::default();
        let [channels, filters] = [CHANNELS, 0].map(|dim| w.shape()[dim]);
        if self.groups > 1 && channels == 1 && suits_a_stencil(out.dtype, [&x, &w], sampling) {
            let each = filters / self.groups;
            for filter in 0..each {
                let every =
                    Index::Slice { start: Some(filter.cast_signed()), stop: None, step: each.cast_signed() };
                let (y, w) =
                    (y.slice(&[Index::Ellipsis, every])?, w.slice(&[every, Index::Ellipsis, Index::At(0)])?);
                let bias = bias.as_ref().map(|bias| bias.slice(&[every])).transpose()?;
                work.append(depthwise(out.dtype, [&y, &x, &w], bias.as_ref(), sampling));
            }
            return Ok(work);
        }
        for (group, each) in (0..self.groups).map(|group| (group, filters / self.groups)) {
            let (y, x) =
                (y.narrow(CHANNELS, group * each, each)?, x.narrow(CHANNELS, group * channels, channels)?);
            let bias = bias.as_ref().map(|bias| bias.narrow(0, group * each, each)).transpose()?;
            work.append(dense(
                out.dtype,
                [&y, &x, &w.narrow(0, group * each, each)?],
                bias.as_ref(),
                sampling,
            )?);
        }
        Ok(work)
    }
}

/// A stencil takes all its taps at once. A depthwise conv with too many, or whose taps lie too far apart,
/// runs as one dense conv for each channel.
pub(super) fn suits_a_stencil(dtype: DType, [x, w]: [&Layout; 2], sampling: [Sampling; 3]) -> bool {
    let (x, taps) = (
        conv::sampled(View { layout: x, dtype }, CHANNELS, stencil::TAPS, sampling),
        SPACE.map(|dim| w.shape()[dim]),
    );
    taps.into_iter().fold(1, u64::saturating_mul) <= stencil::MOST_TAPS
        && conv::footprint(&x, taps).saturating_mul(dtype.size()) <= SMALL_WINDOW
}

/// The layouts are those of the output, `x` and `w`, as a stencil takes them.
pub(super) fn depthwise(
    dtype: DType,
    layouts: [&Layout; 3],
    bias: Option<&Layout>,
    sampling: [Sampling; 3],
) -> Work {
    let views: Vec<_> = layouts.into_iter().chain(bias).map(|layout| View { layout, dtype }).collect();
    let taps = SPACE.map(|dim| layouts[2].shape()[dim]);
    Work::of(stencil::problem(StencilOp::Weighted, &views, taps, sampling), 0..views.len() - 1)
}

/// The layouts are those of the output, `x` and `w` in three dims, with one group.
pub(super) fn dense(
    dtype: DType,
    layouts: [&Layout; 3],
    bias: Option<&Layout>,
    sampling: [Sampling; 3],
) -> Result<Work> {
    let ([y, x, w], bias) =
        (layouts.map(|layout| View { layout, dtype }), bias.map(|layout| View { layout, dtype }));
    let inputs: Vec<_> = [x, w].into_iter().chain(bias).collect();
    let lies_apart = |(dim, Sampling { stride, dilation, before, .. }): (usize, Sampling)| {
        let [count, length, taps] = layouts.map(|layout| layout.shape()[dim]);
        let reach = (taps - 1) * dilation + 1;
        before == 0 && (count - 1) * stride + reach <= length && (stride >= reach || count == 1)
    };
    if !SPACE.into_iter().zip(sampling).all(lies_apart) {
        return Ok(Work::of(conv::problem(y, x, w, bias, sampling), 0..inputs.len()));
    }
    // Patches that neither overlap nor leave the input are the rows of a matmul.
    let [own, taps] = [x, w].map(|view| view.layout.dims().collect::<PerAxis<_>>());
    let stepped = |dim: usize, step: u64| own[dim].1.saturating_mul(step.cast_signed());
    let patches =
        SPACE.into_iter().zip(sampling).map(|(dim, axis)| (y.layout.shape()[dim], stepped(dim, axis.stride)));
    // Each reduced dim as it lies in x and in w. Summing in x's order often needs no staging.
    let space = SPACE
        .into_iter()
        .zip(sampling)
        .map(|(dim, axis)| ((taps[dim].0, stepped(dim, axis.dilation)), taps[dim]));
    let mut reduced: PerAxis<_> = space.chain([(own[CHANNELS], taps[CHANNELS])]).collect();
    reduced.sort_by_key(|(x, _)| Reverse(x.1.unsigned_abs()));
    let a = restrided(x, [own[0]].into_iter().chain(patches).chain(reduced.iter().map(|dim| dim.0)))?;
    let b = restrided(w, reduced.iter().map(|dim| dim.1).chain([taps[0]]))?;
    product(&inputs, y, &a, &b, reduced.len())
}

/// Frameworks pad a conv's channels to a multiple of this.
const CHANNEL_ALIGNMENT: u64 = 16;

impl Conv {
    /// What a conv and its transpose share. `x` is sampled with these taps, and `filters` is the axis of `w`
    /// that has the result's channels.
    pub(super) fn anatomy_of(
        &self,
        inputs: &[View<'_>],
        out: &[u64],
        axes: [(u64, Sampling); 3],
        filters: usize,
    ) -> Anatomy {
        let (rank, channel) = (out.len(), self.layout.channel_axis(out.len()));
        let unfolded =
            axes.iter().fold(inputs[0].layout.shape()[channel], |terms, axis| terms.saturating_mul(axis.0));
        let (mut of_x, mut of_w) = (self.layout.links(rank, axes), vec![None; rank]);
        let by_filter = of_x[channel].take();
        of_w[filters] = by_filter;
        let positions = [0]
            .into_iter()
            .chain(self.layout.spatial_axes(rank))
            .map(|axis| (out[axis], Some(Link::to(axis))));
        let anatomy = Anatomy::new(out, unfolded / self.groups).items([0]).cuts([0]);
        let anatomy = anatomy.operand("x", of_x).operand("w", of_w).operand("the bias", vec![by_filter]);
        anatomy.hidden("the unfolded input", positions.chain([(unfolded, None)]))
    }
}

impl Audited for Conv {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let ((_, x, w), rank) = (self.operands(inputs)?, out.len());
        let (sampling, channels) = (self.sampling(rank)?, x.shape()[CHANNELS]);
        let axes = [0, 1, 2].map(|axis| (w.shape()[SPACE[axis]], sampling[axis].0));
        let links = self.layout.links(rank, axes);
        let padded = |channels: u64| {
            let space =
                self.layout.spatial_axes(rank).zip(&sampling[5 - rank..]).map(|(axis, (sampling, after))| {
                    (
                        sampling.before + inputs[0].layout.shape()[axis] + after,
                        links[axis].map(|link| Link { before: 0, ..link }),
                    )
                });
            [(out[0], links[0])].into_iter().chain(space).chain([(channels, None)]).collect::<Vec<_>>()
        };
        let anatomy = self
            .anatomy_of(inputs, out, axes, 0)
            .cuts(self.layout.spatial_axes(rank).filter(|_| self.mode == PadMode::Constant));
        let anatomy = anatomy
            .cuts((self.groups == 1).then(|| self.layout.channel_axis(rank)))
            .hidden("the padded input", padded(channels));
        Ok(match channels.next_multiple_of(CHANNEL_ALIGNMENT) {
            aligned if aligned > channels => {
                anatomy.hidden("the input with padded channels", padded(aligned))
            }
            _ => anatomy,
        })
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let window = self.layout.window(at.len(), self.sampling(at.len())?.map(|axis| axis.0), self.groups);
        Ok(window.element(given.input(0), given.input(1), given.optional(2), given.format, at))
    }
}
