//! A vision model's patch embedding: a 3-D conv whose stride equals its kernel.

use std::collections::BTreeSet;

use rayon::prelude::*;
use truespan::ops::Conv;
use truespan::{Call, ConvLayout, DType, Limits, Tensor};
use truespan_oracle::Source;

use super::Measurement;
use super::boundaries::Rows;
use super::host::{Host, format_of, require_finite, require_match};
use super::session::{Checked, Evidence, Session, Work, require};

const PATCHES: u64 = 500_000;
const IMAGES: u64 = 120;
const CHANNELS: u64 = 3;
const FRAMES: u64 = 2;
/// Libraries that pad the channels to this many pass 2^31 elements there.
const PADDED_CHANNELS: u64 = 16;
const SECONDS_PER_CASE: f64 = 10.0;
const TRIAL_PATCHES: u64 = 1024;
/// The oracle recomputes one feature in this many.
const FEATURE_STEP: usize = 13;

/// A patch's side, the features made of it, and the layout of a short run.
const MODELS: [(u64, u64, ConvLayout); 2] =
    [(14, 1280, ConvLayout::ChannelsFirst), (16, 1152, ConvLayout::ChannelsLast)];

struct Embedding {
    w: Tensor,
    bias: Tensor,
    stride: [u64; 3],
    layout: ConvLayout,
    limits: Limits,
}

pub fn cases(session: &Session<'_>) -> Checked<()> {
    session.half_dtypes().iter().try_for_each(|&dtype| cases_in(session, dtype))
}

fn cases_in(session: &Session<'_>, dtype: DType) -> Checked<()> {
    for (side, features, usual) in MODELS {
        let label = format!("{dtype}, {side} x {side} patches");
        // Half as much again leaves room for the weights and for images that run alone.
        let unit_bytes = 3 * (CHANNELS * FRAMES * side * side + features);
        let fitting = session.choose_sizes(&format!("{label}, N ="), &[PATCHES], unit_bytes)[0];
        let x = session.normal(&[fitting, CHANNELS, FRAMES, side, side], dtype, 4)?;
        let w = session.normal(&[features, CHANNELS, FRAMES, side, side], dtype, 5)?;
        let bias = session.normal(&[features], dtype, 6)?;
        for layout in [ConvLayout::ChannelsFirst, ConvLayout::ChannelsLast] {
            let (axes, form) = match layout {
                ConvLayout::ChannelsFirst => ([0, 1, 2, 3, 4], "channels first"),
                _ => ([0, 2, 3, 4, 1], "channels-last view"),
            };
            if layout != usual && !session.settings.full {
                session.leave_to_full(format!("{label}, {form}"));
                continue;
            }
            let (x, w) = (x.transpose(&axes)?, w.transpose(&axes)?);
            let (bias, stride, limits) = (bias.clone(), [FRAMES, side, side], session.limits());
            let embedding = Embedding { w, bias, stride, layout, limits };
            let trial = || Ok(embedding.measure(session, &x.narrow(0, 0, TRIAL_PATCHES.min(fitting))?)?.1);
            let patches =
                session.parts_in(SECONDS_PER_CASE, (fitting, embedding.flops_per_patch()), trial)?;
            if patches < fitting {
                session.skip(
                    format!("{label}, N = {fitting}"),
                    format!("there is time for {patches}; --full runs all"),
                );
            }
            let x = x.narrow(0, 0, patches)?;
            session.case(format!("{x} to {features}, {form}"), || embedding.judge(session, &x));
        }
    }
    Ok(())
}

impl Embedding {
    fn call<'a>(&'a self, x: &'a Tensor) -> Call<'a, Conv> {
        truespan::conv(x, &self.w, Some(&self.bias))
            .stride(&self.stride)
            .layout(self.layout)
            .limits(self.limits)
    }

    fn flops_per_patch(&self) -> u64 {
        2 * self.w.count()
    }

    fn measure(&self, session: &Session<'_>, x: &Tensor) -> Checked<(Tensor, Measurement)> {
        let out = session.output_of(&self.call(x))?;
        let measurement =
            session.measure(self.call(x), &out, Work::Flops(x.shape()[0] * self.flops_per_patch()))?;
        Ok((out, measurement))
    }

    fn judge(&self, session: &Session<'_>, x: &Tensor) -> Checked<Evidence> {
        let (out, measurement) = self.measure(session, x)?;
        require_finite(&out)?;
        let padded = Rows { row_length: Rows::of(x).row_length / CHANNELS * PADDED_CHANNELS, ..Rows::of(x) };
        let sampled =
            &(&padded.telling_rows(4) | &Rows::of(x).telling_rows(0)) | &Rows::of(&out).telling_rows(0);
        self.ask_oracle(x, &out, &sampled)?;

        let (patches, images) = (padded.rows, IMAGES.min(padded.rows));
        let image = |at: u64| at * patches / images..(at + 1) * patches / images;
        let is_wanted = |&at: &u64| session.settings.full || sampled.range(image(at)).next().is_some();
        let wanted: Vec<_> = (0..images).filter(is_wanted).collect();
        wanted.par_iter().try_for_each(|&at| {
            let part = |whole: &Tensor| whole.narrow(0, image(at).start, image(at).end - image(at).start);
            let alone = self.call(&part(x)?).run()?.to_bytes()?;
            require!(alone == part(&out)?.to_bytes()?, "image {at} has other bits alone than in the batch");
            Checked::Ok(())
        })?;
        let notes = vec![
            format!(
                "{} of {images} images were run alone, and had the same bits as in the batch",
                wanted.len()
            ),
            format!(
                "oracle on {} patches; padded to {PADDED_CHANNELS} channels, {}",
                sampled.len(),
                padded.reach()
            ),
        ];
        Ok((measurement, notes))
    }

    fn ask_oracle(&self, x: &Tensor, out: &Tensor, patches: &BTreeSet<u64>) -> Checked<()> {
        let (w, bias) = (Host::download(&self.w)?, Host::download(&self.bias)?);
        let channels_last = self.layout == ConvLayout::ChannelsLast;
        let oracle = truespan_oracle::Conv::strided(&self.stride, channels_last);
        patches.par_iter().try_for_each(|&patch| {
            let (x, seen) = (Host::download_row(x, patch)?, Host::download_row(out, patch)?);
            (0..self.bias.count()).rev().step_by(FEATURE_STEP).try_for_each(|feature| {
                let at = if channels_last { [0, 0, 0, 0, feature] } else { [0, feature, 0, 0, 0] };
                let expected = oracle.element(&x, &w, Some(&bias), format_of(out), &at);
                require_match(seen.at(&at), expected, "out", &[patch, feature])
            })
        })
    }
}
