//! Softmax and the norms, which rescale each row by its own statistics.

use std::ops::Range;

use truespan_core::formula::Reduction;
use truespan_core::problem::View;
use truespan_core::problem::fold::{self, Rows};
use truespan_core::{DType, Layout, PerAxis, Result, ensure};
use truespan_oracle::{self as oracle, Expected};

use super::definition::{axis_of, check_companion, common_dtype, restrided};
use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, F32_BYTES, Given, Link};
use crate::{Call, ConvLayout, Tensor};

/// The op of [`softmax`].
pub struct Softmax {
    axis: i64,
}

/// `e^x` over its sum along `axis`. A negative axis counts from the end.
pub fn softmax(x: &Tensor, axis: i64) -> Call<'_, Softmax> {
    Call::new(Softmax { axis }, [x])
}

impl Definition for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        axis_of(self.axis, inputs[0].layout.rank())?;
        Output::new(inputs[0].layout.shape(), common_dtype(inputs, DType::is_float)?)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let groups = &[PerAxis::from_elem(axis_of(self.axis, out.layout.rank())?, 1)];
        let rows = Rows { out, x: inputs[0], weight: None, bias: None, groups };
        Ok(Work::of(fold::problem(Reduction::Softmax, 0.0, rows), [0]))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Layer,
    Rms,
    Group(u64),
}

/// The op of [`layer_norm`], [`rms_norm`] and [`group_norm`].
pub struct Norm {
    kind: Kind,
    epsilon: f64,
    has_weight: bool,
    layout: ConvLayout,
}

fn norm<'a>(kind: Kind, epsilon: f64, x: &'a Tensor, affine: [Option<&'a Tensor>; 2]) -> Call<'a, Norm> {
    let op = Norm { kind, epsilon, has_weight: affine[0].is_some(), layout: ConvLayout::default() };
    Call::new(op, [x].into_iter().chain(affine.into_iter().flatten()))
}

/// `(x - mean) / sqrt(variance + 1e-5) · weight + bias`, over the last axis, or over as many last axes as
/// the weight and the bias have. Those may be f32.
pub fn layer_norm<'a>(x: &'a Tensor, weight: Option<&'a Tensor>, bias: Option<&'a Tensor>) -> Call<'a, Norm> {
    norm(Kind::Layer, 1e-5, x, [weight, bias])
}

/// `x / sqrt(mean(x²) + 1e-6) · weight`, over the axes that [`layer_norm`] takes.
pub fn rms_norm<'a>(x: &'a Tensor, weight: Option<&'a Tensor>) -> Call<'a, Norm> {
    norm(Kind::Rms, 1e-6, x, [weight, None])
}

/// As [`layer_norm`], over all positions of each of `groups` runs of channels in each item of the batch.
/// The weight and the bias have one value for each channel.
pub fn group_norm<'a>(
    x: &'a Tensor,
    groups: u64,
    weight: Option<&'a Tensor>,
    bias: Option<&'a Tensor>,
) -> Call<'a, Norm> {
    norm(Kind::Group(groups), 1e-5, x, [weight, bias])
}

impl Call<'_, Norm> {
    /// What is added under the root.
    pub fn eps(mut self, epsilon: f64) -> Self {
        self.op.epsilon = epsilon;
        self
    }

    /// Where the channels of a group norm come.
    pub fn layout(mut self, layout: ConvLayout) -> Self {
        self.op.layout = layout;
        self
    }
}

impl Norm {
    /// The view with its channels split into `groups` and those of each, which follow the batch.
    fn grouped(&self, view: View<'_>, groups: u64) -> Result<Layout> {
        let mut dims: PerAxis<(u64, i64)> = view.layout.dims().collect();
        let channels = dims.remove(self.layout.channel_axis(dims.len()));
        dims.insert_many(1, split_channels(channels, groups));
        restrided(view, dims)
    }
}

fn split_channels((channels, stride): (u64, i64), groups: u64) -> [(u64, i64); 2] {
    [(groups, stride.saturating_mul((channels / groups).cast_signed())), (channels / groups, stride)]
}

impl Definition for Norm {
    fn name(&self) -> &'static str {
        match self.kind {
            Kind::Layer => "layer_norm",
            Kind::Rms => "rms_norm",
            Kind::Group(_) => "group_norm",
        }
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let (dtype, shape) = (common_dtype(&inputs[..1], DType::is_float)?, inputs[0].layout.shape());
        ensure!(
            (0.0..=f32::MAX.into()).contains(&self.epsilon),
            Shape,
            "eps must be a finite number from 0 up"
        );
        let weighted = if let Kind::Group(groups) = self.kind {
            ensure!(shape.len() >= 2, Shape, "x must have a batch axis and channels");
            let channels = &shape[self.layout.channel_axis(shape.len())..][..1];
            let divides = groups > 0 && channels[0].is_multiple_of(groups);
            ensure!(
                divides,
                Shape,
                "{} channels do not fall into {groups} groups; is the layout {}?",
                channels[0],
                self.layout
            );
            channels
        } else {
            ensure!(!shape.is_empty(), Shape, "x has no axis to normalise");
            &shape[shape.len() - inputs.get(1).map_or(1, |first| first.layout.rank()).clamp(1, shape.len())..]
        };
        for &affine in &inputs[1..] {
            check_companion(affine, dtype, "the weight and the bias")?;
            ensure!(
                affine.layout.shape() == weighted,
                Shape,
                "the weight and the bias must have shape {weighted:?}"
            );
        }
        Output::new(shape, dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let (rank, affine) = (out.layout.rank(), &inputs[1..]);
        let (mut layouts, mut groups) = (Vec::new(), PerAxis::<PerAxis<usize>>::new());
        if let Kind::Group(count) = self.kind {
            layouts.extend([self.grouped(out, count)?, self.grouped(inputs[0], count)?]);
            for &each in affine {
                let channels = each.layout.dims().flat_map(|dim| split_channels(dim, count));
                layouts.push(restrided(each, channels.chain((2..rank).map(|_| (1, 0))))?);
            }
            groups.extend([(2..3).collect(), (3..=rank).collect()]);
        } else {
            layouts.extend([&out].into_iter().chain(inputs).map(|view| view.layout.clone()));
            groups.push(self.weighted_axes(inputs).collect());
        }
        let layouts =
            layouts.iter().map(|own| own.broadcast_to(layouts[0].shape())).collect::<Result<Vec<_>>>()?;
        let views: Vec<_> = [&out]
            .into_iter()
            .chain(inputs)
            .zip(&layouts)
            .map(|(&view, layout)| View { layout, ..view })
            .collect();
        let (weight, bias) =
            (self.has_weight.then(|| views[2]), views.get(2 + usize::from(self.has_weight)).copied());
        let reduction = if self.kind == Kind::Rms { Reduction::RmsNorm } else { Reduction::Standardize };
        let rows = Rows { out: views[0], x: views[1], weight, bias, groups: &groups };
        Ok(Work::of(fold::problem(reduction, self.epsilon, rows), 0..inputs.len()))
    }
}

impl Audited for Softmax {
    fn anatomy(&self, _: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let (axis, mut links) = (axis_of(self.axis, out.len())?, Link::alike(out.len()));
        links[axis] = None;
        Ok(Anatomy::new(out, out[axis])
            .operand("x", links)
            .cuts((0..out.len()).filter(|&other| other != axis)))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let axis = axis_of(self.axis, at.len())?;
        let (row, x) = (given.row(at, |other| other == axis), given.input(0).at(at));
        Ok(given.with_row(&row, || oracle::Softmax::new(&row, given.format), |softmax| softmax.of(x)))
    }
}

impl Norm {
    /// The axes that the weight and the bias have.
    fn weighted_axes(&self, inputs: &[View<'_>]) -> Range<usize> {
        let rank = inputs[0].layout.rank();
        match self.kind {
            Kind::Group(_) => self.layout.channel_axis(rank)..self.layout.channel_axis(rank) + 1,
            _ => rank - inputs.get(1).map_or(1, |first| first.layout.rank())..rank,
        }
    }
}

impl Audited for Norm {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let weighted = self.weighted_axes(inputs);
        let anatomy = match self.kind {
            Kind::Group(groups) => Anatomy::new(out, out[1..].iter().product::<u64>() / groups)
                .items([0])
                .cuts([0])
                .cuts_every(weighted.start, out[weighted.start] / groups),
            _ => Anatomy::new(out, out[weighted.clone()].iter().product()).cuts(0..weighted.start),
        };
        // Where RMS norm has no kernel of its own, it is made of steps in f32.
        let anatomy = if self.kind == Kind::Rms { anatomy.mirror_of_result(F32_BYTES, out) } else { anatomy };
        let links = Link::alike(out.len());
        let (first, affine) =
            (if self.has_weight { "the weight" } else { "the bias" }, links[weighted].to_vec());
        Ok(anatomy.operand("x", links).operand(first, affine.clone()).operand("the bias", affine))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let weighted = self.weighted_axes(given.views);
        let row = if let Kind::Group(groups) = self.kind {
            let (mut row, channels) = (given.row(at, |axis| axis > 0), given.shape[weighted.start] / groups);
            let first = at[weighted.start] / channels * channels;
            row.ranges[weighted.start] = first..first + channels;
            row
        } else {
            given.row(at, |axis| weighted.contains(&axis))
        };
        let affine = |input| given.optional(input).map(|affine| affine.at(&at[weighted.clone()]));
        let (weight, bias) =
            (affine(1).filter(|_| self.has_weight), affine(1 + usize::from(self.has_weight)));
        let statistics = || oracle::Norm::new(&row, self.kind != Kind::Rms, self.epsilon, given.format);
        Ok(given.with_row(&row, statistics, |norm| norm.of(given.input(0).at(at), weight, bias)))
    }
}
