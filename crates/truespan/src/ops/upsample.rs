//! Upsampling.

use std::str::FromStr;

use truespan_core::problem::conv::{SPACE, Sampling};
use truespan_core::problem::stencil::{self, CHANNELS, StencilOp};
use truespan_core::problem::{PadMode, View};
use truespan_core::{Error, PerAxis, Result, ensure, error};
use truespan_oracle::{self as oracle, Expected};

use super::definition::common_dtype;
use super::image::{ConvLayout, for_each_axis};
use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, Given};
use crate::{Call, Tensor};

/// A scale is taken as the simplest fraction this near it, whose terms are at most [`LARGEST_TERM`].
const NEAR: f64 = 1e-7;
const LARGEST_TERM: u64 = 1 << 22;

/// What an upsampled element is made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum UpsampleMode {
    /// Position `i` is element `floor(i / scale)`.
    #[default]
    Nearest,
    /// The two neighbours along each axis, with elements centred at half positions.
    Linear,
}

impl FromStr for UpsampleMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "nearest" => Ok(Self::Nearest),
            "linear" => Ok(Self::Linear),
            _ => Err(error!(Shape, "unknown mode {name:?}; use nearest or linear")),
        }
    }
}

/// The op of [`upsample`].
pub struct Upsample {
    scale: PerAxis<f64>,
    mode: UpsampleMode,
    layout: ConvLayout,
}

/// `x` with each of its one to three spatial axes `scale` times as long, rounded down. One value serves
/// all axes.
pub fn upsample<'a>(x: &'a Tensor, scale: &[f64]) -> Call<'a, Upsample> {
    Call::new(
        Upsample { scale: scale.into(), mode: UpsampleMode::default(), layout: ConvLayout::default() },
        [x],
    )
}

impl Call<'_, Upsample> {
    /// What each element is made of.
    pub fn mode(self, mode: UpsampleMode) -> Self {
        self.changing(|op| op.mode = mode)
    }

    /// Where the channels come.
    pub fn layout(self, layout: ConvLayout) -> Self {
        self.changing(|op| op.layout = layout)
    }
}

/// The numerator and denominator of a scale, by its continued fraction. With them, positions are
/// exact at any length.
fn fraction(scale: f64) -> Result<[u64; 2]> {
    ensure!((1.0..=LARGEST_TERM as f64).contains(&scale), Shape, "a scale of {scale} is not from 1 to 2^22");
    let (mut earlier, mut best, mut rest) = ([1, 0], [scale as u64, 1], scale.fract());
    while (best[0] as f64 / best[1] as f64 - scale).abs() > NEAR * scale {
        let next =
            [0, 1].map(|term| (rest.recip() as u64).saturating_mul(best[term]).saturating_add(earlier[term]));
        if next[0] > LARGEST_TERM {
            break;
        }
        (earlier, best, rest) = (best, next, rest.recip().fract());
    }
    Ok(best)
}

impl Upsample {
    fn fractions(&self, rank: usize) -> Result<[[u64; 2]; 3]> {
        let [d, h, w] = for_each_axis(&self.scale, rank, 1.0, "scale")?.map(fraction);
        Ok([d?, h?, w?])
    }
}

impl Definition for Upsample {
    fn name(&self) -> &'static str {
        "upsample"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let dtype = common_dtype(inputs, |dtype| dtype.is_float() || self.mode == UpsampleMode::Nearest)?;
        let (x, rank) = (self.layout.in_three_dims(inputs[0])?, inputs[0].layout.rank());
        let fractions = self.fractions(rank)?.map(|terms| terms.map(u128::from));
        let length =
            |axis: usize| u128::from(x.shape()[SPACE[axis]]) * fractions[axis][0] / fractions[axis][1];
        let space = [0, 1, 2].map(|axis| u64::try_from(length(axis)).unwrap_or(u64::MAX));
        Output::new(&self.layout.shape(rank, x.shape()[0], space, x.shape()[CHANNELS]), dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let (y, x) = (self.layout.in_three_dims(out)?, self.layout.in_three_dims(inputs[0])?);
        let is_linear = self.mode == UpsampleMode::Linear;
        let mode = if is_linear { PadMode::Edge } else { PadMode::Constant };
        let axes = self.fractions(out.layout.rank())?.map(|[up, down]| match is_linear && up != down {
            // Position i lies at (i + 1/2) · down / up - 1/2.
            true => {
                (2, Sampling { stride: 2 * down, dilation: 2 * up, before: up - down, divisor: 2 * up, mode })
            }
            false => (1, Sampling { stride: down, divisor: up, mode, ..Sampling::PLAIN }),
        });
        let (op, views) = (
            if is_linear { StencilOp::Linear } else { StencilOp::Nearest },
            [&y, &x].map(|layout| View { layout, ..out }),
        );
        Ok(Work::of(stencil::problem(op, &views, axes.map(|axis| axis.0), axes.map(|axis| axis.1)), [0]))
    }
}

impl Audited for Upsample {
    fn anatomy(&self, _: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let axes = self
            .fractions(out.len())?
            .map(|[up, down]| (2, Sampling { stride: down, divisor: up, ..Sampling::PLAIN }));
        let anatomy = Anatomy::new(out, 8).items([0]).cuts([0, self.layout.channel_axis(out.len())]);
        Ok(anatomy.operand("x", self.layout.links(out.len(), axes)))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let upsample = oracle::Upsample {
            scale: self.fractions(at.len())?[5 - at.len()..].into(),
            is_linear: self.mode == UpsampleMode::Linear,
            channels_last: self.layout == ConvLayout::ChannelsLast,
        };
        Ok(upsample.element(given.input(0), given.format, at))
    }
}
