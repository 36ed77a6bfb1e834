//! Seeded random programs of views and ops. Each step is held against the oracle, which reads a model of
//! the view that is kept apart from the layouts under test.
//!
//! `TRUESPAN_STEPS=1000000` sets the number of ops that each target runs.

mod model;

use truespan::{self as ts, Call, Causal, ConvLayout, DType, Limits, Op, PadMode, UpsampleMode, testing};
use truespan_oracle::{Source, coordinates};

use self::model::{Dice, Model};
use crate::harness::{Array, Data, Module, Target, Verdict};
use crate::{require, require_eq};

const SHARDS: u64 = 4;
const OPS_IN_A_PROGRAM: u64 = 5;
/// A program goes on from a result only if it has at most this many elements.
const MOST_ELEMENTS: u64 = 600;
const PAD_MODES: [PadMode; 5] =
    [PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Symmetric, PadMode::Wrap];

pub fn programs(module: &mut Module<'_>) {
    // A GPU compiles a kernel for most steps.
    let usual = if module.target.is_host() { 20_000 } else { 200 };
    let steps =
        std::env::var("TRUESPAN_STEPS").map_or(usual, |steps| steps.parse().expect("a number of steps"));
    for shard in 0..SHARDS {
        module.test(format_args!("shard_{shard}"), move |target| {
            let (mut seeds, mut left) = ((shard..).step_by(SHARDS as usize), steps / SHARDS);
            while let Some(seed) = seeds.next().filter(|_| left > 0) {
                let ran = run(target, seed).map_err(|stop| stop.during(format_args!("program {seed}")))?;
                left = left.saturating_sub(ran);
            }
            Ok(())
        });
    }
}

/// Returns how many ops it ran.
fn run(target: &Target, seed: u64) -> Verdict<u64> {
    let mut program = Program { dice: Dice::new(seed), target };
    let dtypes =
        [DType::F32, DType::F16, DType::BF16, DType::F32, DType::I32, DType::U8, DType::I64, DType::F64];
    let dtype = program.dice.pick(&dtypes[..dtypes.len() - usize::from(target.is_wgpu())]);
    let rank = 1 + program.dice.below(4);
    let shape = program.dice.shape(rank);
    let (mut x, mut ran) = (program.operand(&shape, dtype)?, 0);
    while ran < OPS_IN_A_PROGRAM && x.array.count() <= MOST_ELEMENTS {
        for _ in 0..program.dice.below(3) {
            x = x.viewed(&mut program.dice)?;
        }
        (x, ran) = (program.step(&x).map_err(|stop| stop.during(format_args!("{:?}", x.tensor)))?, ran + 1);
        // The bounds of the oracle are for sums that stay finite.
        if (0..x.array.count()).any(|at| !(-1e3..1e3).contains(&x.array.value(at).real())) && x.is_float() {
            break;
        }
    }
    Ok(ran)
}

struct Program<'t> {
    dice: Dice,
    target: &'t Target,
}

impl Program<'_> {
    fn operand(&mut self, shape: &[u64], dtype: DType) -> Verdict<Model> {
        Model::scattered(shape, dtype, Data::Tame, self.target.device, &mut self.dice)
    }

    /// Runs the call, at times into a view and under small limits, and judges every element.
    fn judge(&mut self, inputs: &[&Model], call: Call<'_, impl Op>) -> Verdict<Model> {
        let (shape, dtype) = call.output()?;
        let out = if self.dice.below(3) == 0 { Some(self.operand(&shape, dtype)?) } else { None };
        let mut call = out.iter().fold(call, |call, out| call.out(&out.tensor));
        if self.dice.below(4) == 0 {
            let limits = Limits::NONE.window(64 << self.dice.below(6)).grid(1 + self.dice.below(3));
            let is_workable = ts::limits(limits, || call.explain().is_ok());
            call = call.limits(if is_workable { limits } else { Limits::NONE });
        }
        let sources: Vec<_> = inputs.iter().map(|input| &input.array as &(dyn Source + Sync)).collect();
        let (tensor, answers) = (call.run()?, testing::answers(&call, &sources)?);
        require_eq!(tensor.shape(), &shape[..]);
        let array = Array::new(&shape, dtype, tensor.to_bytes()?);
        for (at, expected) in (0..).zip(answers) {
            let (index, seen) = (coordinates(&shape, at), array.value(at));
            require!(
                expected.admits(seen),
                "{}\n  at {index:?}: expected {expected}, saw {seen}",
                call.explain()?
            );
        }
        Ok(Model { tensor, array })
    }

    fn step(&mut self, x: &Model) -> Verdict<Model> {
        let is_full = x.array.count() > 0 && x.tensor.rank() > 0;
        match self.dice.below(4) {
            1 if is_full => self.along_an_axis(x),
            2 if is_full && x.is_float() => self.on_rows(x),
            3 if is_full && x.is_float() && x.tensor.rank() <= 5 => self.on_images(x),
            _ => self.on_anything(x),
        }
    }

    fn on_anything(&mut self, x: &Model) -> Verdict<Model> {
        let (t, dice) = (&x.tensor, &mut self.dice);
        let kept = &t.shape()[dice.below(t.rank() as u64 + 1) as usize..];
        let shape: Vec<u64> = kept.iter().map(|&extent| dice.pick(&[extent, extent, 1])).collect();
        let y = self.operand(&shape, t.dtype())?;
        match self.dice.below(8) {
            0 => self.judge(&[x, &y], ts::add(t, &y.tensor)),
            1 => self.judge(&[&y, x], ts::multiply(&y.tensor, t)),
            2 => self.judge(&[x, &y], ts::maximum(t, &y.tensor)),
            3 => {
                let less = self.judge(&[x, &y], ts::less(t, &y.tensor))?;
                self.judge(&[&less, x, &y], ts::r#where(&less.tensor, t, &y.tensor))
            }
            4 if x.is_float() => self.judge(&[x], ts::silu(t)),
            5 => {
                let dtype = self.dice.pick(&[DType::F32, DType::BF16, DType::I32]);
                self.judge(&[x], ts::copy(t).dtype(dtype))
            }
            6 if t.rank() > 0 => {
                let shape = [t.shape()[t.rank() - 1], 1 + self.dice.below(9)];
                let b = self.operand(&shape, t.dtype())?;
                self.judge(&[x, &b], ts::matmul(t, &b.tensor))
            }
            _ => self.judge(&[x], ts::sum(t)),
        }
    }

    fn along_an_axis(&mut self, x: &Model) -> Verdict<Model> {
        let (t, axis) = (&x.tensor, self.dice.below(x.tensor.rank() as u64) as i64);
        let (mut shape, count, keeps) = (t.shape().to_vec(), 1 + self.dice.below(5), self.dice.below(2) == 0);
        let length = std::mem::replace(&mut shape[axis as usize], count);
        let other = self.operand(&shape, t.dtype())?;
        let indices = Model::scattered(
            &[count],
            DType::I32,
            Data::Indices(length),
            self.target.device,
            &mut self.dice,
        )?;
        match self.dice.below(9) {
            0 => self.judge(&[x, &other], ts::concat([t, &other.tensor], axis)),
            1 => self.judge(&[x, &indices], ts::take(t, &indices.tensor, axis)),
            2 => self.judge(&[x, &indices, &other], ts::scatter(t, &indices.tensor, &other.tensor, axis)),
            3 => self.judge(&[x], ts::sum(t).axes(&[axis]).keepdims(keeps)),
            4 => self.judge(&[x], ts::min(t).axes(&[axis]).keepdims(keeps)),
            5 => self.judge(&[x], ts::argmax(t).axes(&[axis])),
            6 => self.judge(&[x], ts::cumsum(t).axes(&[axis])),
            7 if x.is_float() => self.judge(&[x], ts::softmax(t, axis)),
            _ => {
                let widths: Vec<_> = shape.iter().map(|_| (self.dice.below(3), self.dice.below(2))).collect();
                let mode = self.dice.pick(&PAD_MODES);
                self.judge(&[x], ts::pad(t, &widths).mode(mode).value(7))
            }
        }
    }

    fn on_rows(&mut self, x: &Model) -> Verdict<Model> {
        let (t, dtype, last) = (&x.tensor, x.tensor.dtype(), x.tensor.shape()[x.tensor.rank() - 1]);
        let (outputs, pairs) = (1 + self.dice.below(9), 1 + self.dice.below(last / 2 + 1));
        let (weight, bias) = (self.operand(&[last], dtype)?, self.operand(&[outputs], dtype)?);
        match self.dice.below(6) {
            0 => self.judge(&[x, &weight], ts::rms_norm(t, Some(&weight.tensor))),
            1 => self.judge(&[x, &weight], ts::layer_norm(t, Some(&weight.tensor), None)),
            2 if 2 * pairs <= last => {
                let (cos, sin) = (self.operand(&[pairs], dtype)?, self.operand(&[pairs], dtype)?);
                self.judge(
                    &[x, &cos, &sin],
                    ts::rope(t, &cos.tensor, &sin.tensor).interleaved(outputs % 2 == 0),
                )
            }
            3 | 4 if t.rank() <= 4 => self.attend(&x.with_rank(4)?, outputs),
            _ => {
                let w = self.operand(&[outputs, last], dtype)?;
                self.judge(&[x, &w, &bias], ts::linear(t, &w.tensor, Some(&bias.tensor)))
            }
        }
    }

    fn attend(&mut self, q: &Model, width: u64) -> Verdict<Model> {
        let (shape, dtype) = (q.tensor.shape(), q.tensor.dtype());
        let (heads, keys) = (self.dice.pick(&[1, shape[1]]), 1 + self.dice.below(12));
        let k = self.operand(&[shape[0], heads, keys, shape[3]], dtype)?;
        let v = self.operand(&[shape[0], heads, keys, width], dtype)?;
        let kind = self.dice.pick(&[DType::Bool, dtype]);
        let mask = Model::scattered(&[shape[2], keys], kind, Data::Mask, self.target.device, &mut self.dice)?;
        let causal = self.dice.pick(&[Causal::No, Causal::TopLeft, Causal::BottomRight]);
        let call = ts::attention(&q.tensor, &k.tensor, &v.tensor).causal(causal);
        match self.dice.below(3) {
            0 => self.judge(&[q, &k, &v, &mask], call.mask(&mask.tensor)),
            1 => self.judge(&[q, &k, &v], call.window(Some(width / 2), Some(1))),
            _ => self.judge(&[q, &k, &v], call),
        }
    }

    fn on_images(&mut self, x: &Model) -> Verdict<Model> {
        let x = &x.with_rank(x.tensor.rank().max(3))?;
        let (t, is_last) = (&x.tensor, self.dice.below(2) == 0);
        let layout = if is_last { ConvLayout::ChannelsLast } else { ConvLayout::ChannelsFirst };
        let (channel, mut space) = (if is_last { t.rank() - 1 } else { 1 }, t.shape().to_vec());
        let (channels, _) = (space.remove(channel), space.remove(0));
        let taps: Vec<u64> = space.iter().map(|&length| 1 + self.dice.below(length.min(3))).collect();
        let padding: Vec<_> =
            taps.iter().map(|&taps| (self.dice.below(taps), self.dice.below(taps))).collect();
        let (stride, groups) = ([1 + self.dice.below(3)], self.dice.pick(&[1, 1, channels]));
        let mut weights = |lead: u64, own: u64| {
            let mut shape = [&[lead], &taps[..]].concat();
            shape.insert(channel, own);
            self.operand(&shape, t.dtype())
        };
        let (w, transposed) = (weights(2 * groups, channels / groups)?, weights(channels, 2)?);
        let mode = self.dice.pick(&PAD_MODES);
        match self.dice.below(8) {
            0 => self.judge(&[x], ts::max_pool(t, &taps).stride(&stride).padding(&padding).layout(layout)),
            1 => self.judge(&[x], ts::avg_pool(t, &taps).stride(&stride).padding(&padding).layout(layout)),
            2 => self.judge(&[x], ts::upsample(t, &[2.0]).layout(layout)),
            3 => self.judge(&[x], ts::upsample(t, &[1.5]).mode(UpsampleMode::Linear).layout(layout)),
            4 => self.judge(&[x], ts::group_norm(t, groups, None, None).layout(layout)),
            5 => {
                let call = ts::conv_transpose(t, &transposed.tensor, None).stride(&[stride[0].min(2)]);
                self.judge(&[x, &transposed], call.groups(groups).layout(layout))
            }
            _ => {
                let call = ts::conv(t, &w.tensor, None).stride(&stride).padding(&padding).padding_mode(mode);
                self.judge(&[x, &w], call.groups(groups).layout(layout))
            }
        }
    }
}
