//! Convolution.

use std::cmp::Reverse;
use std::iter::repeat_n;
use std::str::FromStr;

use truespan_core::problem::View;
use truespan_core::problem::conv::{self, Sampling};
use truespan_core::{DType, Error, Layout, PerAxis, Result, ensure, error};

use super::definition::{check_bias, common_dtype, restrided};
use super::matmul::product;
use super::{Definition, Output, Work};
use crate::{Call, Tensor};

/// Where the channels come among the axes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConvLayout {
    /// `x [N, C, ..]` and `w [O, C, ..]`.
    #[default]
    ChannelsFirst,
    /// `x [N, .., C]` and `w [O, .., C]`.
    ChannelsLast,
}

impl FromStr for ConvLayout {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "channels_first" => Ok(Self::ChannelsFirst),
            "channels_last" => Ok(Self::ChannelsLast),
            _ => Err(error!(Shape, "unknown layout {name:?}; use channels_first or channels_last")),
        }
    }
}

/// The op of [`conv`].
pub struct Conv {
    stride: PerAxis<u64>,
    padding: PerAxis<(u64, u64)>,
    layout: ConvLayout,
}

/// The cross-correlation of `x` with `w` over one to three axes, plus `bias [O]`.
pub fn conv<'a>(x: &'a Tensor, w: &'a Tensor, bias: Option<&'a Tensor>) -> Call<'a, Conv> {
    let op = Conv { stride: [1][..].into(), padding: [(0, 0)][..].into(), layout: ConvLayout::default() };
    Call::new(op, [x, w].into_iter().chain(bias))
}

impl Call<'_, Conv> {
    /// The step along each axis. One value serves all axes.
    pub fn stride(mut self, stride: &[u64]) -> Self {
        self.op.stride = stride.into();
        self
    }

    /// The zeros `(before, after)` each axis. One pair serves all axes.
    pub fn padding(mut self, padding: &[(u64, u64)]) -> Self {
        self.op.padding = padding.into();
        self
    }

    /// Where the channels come, in `x`, `w` and the result.
    pub fn layout(mut self, layout: ConvLayout) -> Self {
        self.op.layout = layout;
        self
    }
}

fn for_each_axis<T: Copy>(values: &[T], axes: usize, name: &str) -> Result<PerAxis<T>> {
    ensure!(
        values.len() == 1 || values.len() == axes,
        Shape,
        "{name} has {} entries; give 1 or {axes}",
        values.len()
    );
    Ok(values.iter().copied().cycle().take(axes).collect())
}

/// The dims of a conv's tensor: the batch or output channels, the spatial ones, and the channels.
struct Parts {
    lead: (u64, i64),
    space: PerAxis<(u64, i64)>,
    channels: (u64, i64),
}

impl Conv {
    fn channel_axis(&self, rank: usize) -> usize {
        if self.layout == ConvLayout::ChannelsFirst { 1 } else { rank - 1 }
    }

    fn parts(&self, view: View<'_>) -> Parts {
        let mut space: PerAxis<(u64, i64)> = view.layout.dims().collect();
        let channels = space.remove(self.channel_axis(space.len()));
        Parts { lead: space.remove(0), space, channels }
    }

    /// The view with its channels last, and with leading spatial dims of length 1 up to three.
    fn in_three_dims(&self, view: View<'_>) -> Result<Layout> {
        let Parts { lead, space, channels } = self.parts(view);
        restrided(
            view,
            [lead].into_iter().chain(repeat_n((1, 0), 3 - space.len())).chain(space).chain([channels]),
        )
    }

    /// Patches that neither overlap nor leave the input are the rows of a matmul.
    fn lower_patches(&self, inputs: &[View<'_>], out: View<'_>, stride: &[u64]) -> Result<Work> {
        let [x, w, y] = [inputs[0], inputs[1], out].map(|view| self.parts(view));
        let steps = y.space.iter().zip(&x.space).zip(stride);
        let patches = steps.map(|((out, x), &stride)| (out.0, x.1.saturating_mul(stride.cast_signed())));
        // Each reduced dim as it lies in x and in w. Summing in x's order often needs no staging.
        let taps = x.space.iter().zip(&w.space).map(|(x, w)| ((w.0, x.1), *w));
        let mut reduced: PerAxis<_> = taps.chain([(x.channels, w.channels)]).collect();
        reduced.sort_by_key(|(x, _)| Reverse(x.1.unsigned_abs()));
        let a =
            restrided(inputs[0], [x.lead].into_iter().chain(patches).chain(reduced.iter().map(|dim| dim.0)))?;
        let b = restrided(inputs[1], reduced.iter().map(|dim| dim.1).chain([w.lead]))?;
        let rows = restrided(out, [y.lead].into_iter().chain(y.space).chain([y.channels]))?;
        product(inputs, View { layout: &rows, ..out }, &a, &b, reduced.len())
    }
}

impl Definition for Conv {
    fn name(&self) -> &'static str {
        "conv"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let dtype = common_dtype(inputs, DType::is_float)?;
        let rank = inputs[0].layout.rank();
        let ranks_fit = (3..=5).contains(&rank) && inputs[1].layout.rank() == rank;
        ensure!(
            ranks_fit,
            Shape,
            "x and w must both have 3, 4 or 5 axes: a batch, channels and 1 to 3 of space"
        );
        let (x, w) = (self.parts(inputs[0]), self.parts(inputs[1]));
        let (given, taken) = (x.channels.0, w.channels.0);
        ensure!(
            given == taken,
            Shape,
            "x has {given} channels but w takes {taken}; is the layout {:?}?",
            self.layout
        );
        check_bias(inputs, w.lead.0)?;
        let stride = for_each_axis(&self.stride, rank - 2, "stride")?;
        let padding = for_each_axis(&self.padding, rank - 2, "padding")?;
        let mut shape = PerAxis::from_elem(x.lead.0, 1);
        for axis in 0..rank - 2 {
            let (taps, padded) = (
                w.space[axis].0,
                x.space[axis].0.saturating_add(padding[axis].0).saturating_add(padding[axis].1),
            );
            ensure!(
                i64::try_from(padded).is_ok(),
                Shape,
                "the padding {:?} overflows 63 bits",
                padding[axis]
            );
            ensure!(
                (1..1 << 63).contains(&stride[axis]),
                Shape,
                "a stride of {} is not from 1 to 2^63",
                stride[axis]
            );
            ensure!(
                (1..=padded).contains(&taps),
                Shape,
                "a kernel of {taps} does not fit spatial axis {axis}, of {padded} with its padding; pad it more"
            );
            shape.push((padded - taps) / stride[axis] + 1);
        }
        shape.insert(self.channel_axis(rank), w.lead.0);
        Output::new(&shape, dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let [y, x, w] = [out, inputs[0], inputs[1]].map(|view| self.in_three_dims(view));
        let (y, x, w) = (y?, x?, w?);
        let [y, x, w] = [&y, &x, &w].map(|layout| View { layout, dtype: out.dtype });
        if x.layout.is_empty() {
            return Work::empty_sum(inputs, y);
        }
        let axes = out.layout.rank() - 2;
        let stride = for_each_axis(&self.stride, axes, "stride")?;
        let padding = for_each_axis(&self.padding, axes, "padding")?;
        let (taps, lengths) = (&w.layout.shape()[4 - axes..], &y.layout.shape()[4 - axes..]);
        if (0..axes).all(|axis| padding[axis] == (0, 0) && (stride[axis] >= taps[axis] || lengths[axis] == 1))
        {
            return self.lower_patches(inputs, out, &stride);
        }
        let mut sampling = [Sampling { stride: 1, dilation: 1, before: 0 }; 3];
        for (axis, sampling) in sampling[3 - axes..].iter_mut().enumerate() {
            (sampling.stride, sampling.before) = (stride[axis], padding[axis].0);
        }
        Ok(Work { problem: conv::problem(y, x, w, inputs.get(2).copied(), sampling), reads: 0..inputs.len() })
    }
}
