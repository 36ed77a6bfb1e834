//! Ops over the spatial axes of an image or a video.

use crate::pad::stand_in;
use crate::product::bias_term;
use crate::rows::mean;
use crate::sum::dot;
use crate::{Expected, Format, Padding, Source, Value, for_each_point, reduce};

/// Roundings allowed in the weights of a linear upsample, along all its axes.
const WEIGHT_ROUNDINGS: f64 = 24.0;

/// How a conv or a pool lays its window on the input, with one entry for each spatial axis.
#[derive(Clone, Debug)]
pub struct Conv {
    pub stride: Vec<u64>,
    pub dilation: Vec<u64>,
    /// How many positions of padding come before the input.
    pub before: Vec<u64>,
    /// A constant one stands for zeros.
    pub padding: Padding,
    pub groups: u64,
    pub channels_last: bool,
}

/// The channel axis, and the first spatial one.
fn axes(rank: usize, channels_last: bool) -> (usize, usize) {
    if channels_last { (rank - 1, 1) } else { (1, 2) }
}

impl Conv {
    /// One with no padding, dilation or groups.
    pub fn strided(stride: &[u64], channels_last: bool) -> Self {
        let ([before, dilation], padding) =
            ([0, 1].map(|each| vec![each; stride.len()]), Padding::Constant(Value::Int(0)));
        Self { stride: stride.into(), dilation, before, padding, groups: 1, channels_last }
    }

    /// Visits each tap that reads an element for output `at`, with that element's coordinates in the
    /// output's channel.
    fn for_each_tap(&self, x: &dyn Source, taps: &[u64], at: &[u64], mut visit: impl FnMut(&[u64], &[u64])) {
        let (space, mut in_x) = (axes(at.len(), self.channels_last).1, at.to_vec());
        for_each_point(taps, |tap| {
            let inside = (0..taps.len()).all(|axis| {
                let padded = at[space + axis] * self.stride[axis] + tap[axis] * self.dilation[axis];
                let read = stand_in(padded, self.before[axis], x.shape()[space + axis], self.padding);
                read.map(|read| in_x[space + axis] = read).is_ok()
            });
            if inside {
                visit(tap, &in_x);
            }
        });
    }

    /// Element `at` of the cross-correlation of `x` with `w`, plus `bias`.
    pub fn element(
        &self,
        x: &dyn Source,
        w: &dyn Source,
        bias: Option<&dyn Source>,
        format: Format,
        at: &[u64],
    ) -> Expected {
        let (channel, space) = axes(at.len(), self.channels_last);
        let (taps, group) = (&w.shape()[space..][..at.len() - 2], at[channel] / (w.shape()[0] / self.groups));
        let (mut in_w, mut pairs) = (vec![0; at.len()], Vec::new());
        in_w[0] = at[channel];
        self.for_each_tap(x, taps, at, |tap, in_x| {
            in_w[space..][..tap.len()].copy_from_slice(tap);
            let own = x.stretch(in_x, channel, group * w.shape()[channel]..(group + 1) * w.shape()[channel]);
            pairs.extend(own.into_iter().zip(w.line(&in_w, channel)));
        });
        dot(pairs.into_iter().chain(bias_term(bias, at[channel])), format)
    }

    /// Element `at` of the transposed conv, whose padding is taken off its result.
    pub fn transposed_element(
        &self,
        x: &dyn Source,
        w: &dyn Source,
        bias: Option<&dyn Source>,
        format: Format,
        at: &[u64],
    ) -> Expected {
        let (channel, space) = axes(at.len(), self.channels_last);
        let (filters, channels) = (w.shape()[channel], w.shape()[0] / self.groups);
        let own = at[channel] / filters * channels..(at[channel] / filters + 1) * channels;
        let (mut in_x, mut in_w, mut pairs) = (at.to_vec(), vec![0; at.len()], Vec::new());
        in_w[channel] = at[channel] % filters;
        for_each_point(&w.shape()[space..][..at.len() - 2], |tap| {
            in_w[space..][..tap.len()].copy_from_slice(tap);
            let lands = (0..tap.len()).all(|axis| {
                let start =
                    (at[space + axis] + self.before[axis]).checked_sub(tap[axis] * self.dilation[axis]);
                let read = start
                    .filter(|start| start % self.stride[axis] == 0)
                    .map(|start| start / self.stride[axis]);
                read.filter(|&read| read < x.shape()[space + axis])
                    .map(|read| in_x[space + axis] = read)
                    .is_some()
            });
            if lands {
                pairs.extend(x.stretch(&in_x, channel, own.clone()).into_iter().zip(w.stretch(
                    &in_w,
                    0,
                    own.clone(),
                )));
            }
        });
        dot(pairs.into_iter().chain(bias_term(bias, at[channel])), format)
    }

    /// Element `at` of a pool: the greatest in its window, or else the mean, in which padding counts.
    pub fn pooled(
        &self,
        x: &dyn Source,
        taps: &[u64],
        greatest: bool,
        format: Format,
        at: &[u64],
    ) -> Expected {
        let mut window = Vec::new();
        self.for_each_tap(x, taps, at, |_, in_x| window.push(x.at(in_x)));
        if greatest {
            reduce("max", &window, format)
        } else {
            mean(&window, Some(taps.iter().product::<u64>() as f64), format)
        }
    }
}

/// The options of an upsample.
#[derive(Clone, Debug)]
pub struct Upsample {
    /// For each spatial axis, the scale's numerator and denominator.
    pub scale: Vec<[u64; 2]>,
    pub is_linear: bool,
    pub channels_last: bool,
}

impl Upsample {
    pub fn element(&self, x: &dyn Source, format: Format, at: &[u64]) -> Expected {
        let space = axes(at.len(), self.channels_last).1;
        let mut in_x = at.to_vec();
        if !self.is_linear {
            (space..).zip(&self.scale).for_each(|(axis, [up, down])| in_x[axis] = at[axis] * down / up);
            return Expected::exactly(x.at(&in_x), format);
        }
        let (mut value, mut magnitude, mut largest) = (0.0, 0.0, 0f64);
        for_each_point(&vec![2; self.scale.len()], |corner| {
            let mut weight = 1.0;
            for ((axis, &[up, down]), &side) in (space..).zip(&self.scale).zip(corner) {
                // The centre of the output's element, in units of 1 / (2 · up) from the input's first.
                let centre = ((2 * at[axis] + 1) * down).saturating_sub(up);
                in_x[axis] = (centre / (2 * up) + side).min(x.shape()[axis] - 1);
                let beyond = centre % (2 * up);
                weight *= (if side == 1 { beyond } else { 2 * up - beyond }) as f64 / (2 * up) as f64;
            }
            let own = x.at(&in_x).real();
            let term = weight * own;
            (value, magnitude, largest) = (value + term, magnitude + term.abs(), largest.max(own.abs()));
        });
        let kept_in = format.accumulator();
        let slack = WEIGHT_ROUNDINGS * kept_in.roundoff() * magnitude + kept_in.least_normal();
        // Other libraries hold positions as floats.
        let position = (space..space + self.scale.len()).map(|axis| in_x[axis] as f64).sum::<f64>();
        Expected::within(value, slack, format)
            .swinging(largest * (1.0 + position * kept_in.roundoff() / format.roundoff()))
    }
}
