//! Tensors with a batch, channels and one to three axes of space.

use std::fmt;
use std::iter::repeat_n;
use std::ops::Range;
use std::str::FromStr;

use truespan_core::problem::View;
use truespan_core::problem::conv::Sampling;
use truespan_core::{Error, Layout, PerAxis, Result, ensure, error};
use truespan_oracle as oracle;

use super::definition::restrided;
use super::pad::padding;
use crate::audit::{Link, Links};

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

impl fmt::Display for ConvLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::ChannelsFirst { "channels_first" } else { "channels_last" })
    }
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

impl ConvLayout {
    pub(super) fn channel_axis(self, rank: usize) -> usize {
        if self == Self::ChannelsFirst { 1 } else { rank - 1 }
    }

    pub(super) fn spatial_axes(self, rank: usize) -> Range<usize> {
        if self == Self::ChannelsFirst { 2..rank } else { 1..rank - 1 }
    }

    /// The links of an input whose three axes of space are sampled so, with these taps.
    pub(super) fn links(self, rank: usize, axes: [(u64, Sampling); 3]) -> Links {
        let mut links = Link::alike(rank);
        for (axis, &(taps, Sampling { stride, dilation, before, divisor, .. })) in
            self.spatial_axes(rank).zip(&axes[5 - rank..])
        {
            links[axis] =
                Some(Link { axis, step: stride, divisor, before, reach: (taps - 1) * dilation + 1 });
        }
        links
    }

    /// How the oracle lays a window on an input that is sampled so.
    pub(super) fn window(self, rank: usize, axes: [Sampling; 3], groups: u64) -> oracle::Conv {
        let each = |field: fn(&Sampling) -> u64| axes[5 - rank..].iter().map(field).collect();
        oracle::Conv {
            stride: each(|axis| axis.stride),
            dilation: each(|axis| axis.dilation),
            before: each(|axis| axis.before),
            padding: padding(axes[0].mode, oracle::Value::Int(0)),
            groups,
            channels_last: self == Self::ChannelsLast,
        }
    }

    /// The view with its channels last, and with leading spatial dims of length 1 up to three.
    pub(super) fn in_three_dims(self, view: View<'_>) -> Result<Layout> {
        let mut dims: PerAxis<(u64, i64)> = view.layout.dims().collect();
        ensure!(
            (3..=5).contains(&dims.len()),
            Shape,
            "give 3, 4 or 5 axes: a batch, channels and 1 to 3 of space"
        );
        let channels = dims.remove(self.channel_axis(dims.len()));
        dims.insert_many(1, repeat_n((1, 0), 4 - dims.len()));
        restrided(view, dims.into_iter().chain([channels]))
    }

    /// The shape of `rank` axes that has these three of space, less the leading ones.
    pub(super) fn shape(self, rank: usize, batch: u64, space: [u64; 3], channels: u64) -> PerAxis<u64> {
        let mut shape: PerAxis<u64> = [batch].into_iter().chain(space.into_iter().skip(5 - rank)).collect();
        shape.insert(self.channel_axis(rank), channels);
        shape
    }
}

/// One value for each of three axes, of which a tensor of `rank` has the last. The others get `neutral`.
pub(super) fn for_each_axis<T: Copy>(values: &[T], rank: usize, neutral: T, name: &str) -> Result<[T; 3]> {
    let (given, axes) = (values.len(), rank - 2);
    ensure!(
        given == 1 || given == axes,
        Shape,
        "{name} has {given} entries for {axes}-D; give one for all axes, or a list of one for each"
    );
    Ok(std::array::from_fn(|axis| (axis + axes).checked_sub(3).map_or(neutral, |own| values[own % given])))
}

/// As [`for_each_axis`], for steps, which are at least 1.
pub(super) fn steps(values: &[u64], rank: usize, name: &str) -> Result<[u64; 3]> {
    for step in values {
        ensure!((1..1 << 63).contains(step), Shape, "a {name} of {step} is not from 1 to 2^63 - 1");
    }
    for_each_axis(values, rank, 1, name)
}

/// How many times `taps` fit along an axis of `length` that is sampled so, and padded by `after` too.
pub(super) fn positions(length: u64, taps: u64, sampling: Sampling, after: u64) -> Result<u64> {
    let padded = length.saturating_add(sampling.before).saturating_add(after);
    ensure!(
        i64::try_from(padded).is_ok(),
        Shape,
        "the padding ({}, {after}) overflows 63 bits",
        sampling.before
    );
    let reach = taps.saturating_sub(1).saturating_mul(sampling.dilation).saturating_add(taps.min(1));
    ensure!(
        (1..=padded).contains(&reach),
        Shape,
        "a kernel of {reach} does not fit a spatial axis of {padded} with its padding; pad it more"
    );
    Ok((padded - reach) / sampling.stride + 1)
}
