//! `upsample` and the pools.

use truespan::{ConvLayout, DType, Tensor, UpsampleMode};
use truespan_oracle as oracle;

use super::conv::{Axis, LAYOUTS, Window, arranged, cases, parts, same};
use super::{Answer, AnyCall, Cut, FLOATS, Given, Op, Options, Row, case, movable};
use crate::harness::Data;

#[derive(Debug)]
struct Upsample(oracle::Upsample, ConvLayout);

impl Op for Upsample {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        let scale: Vec<f64> = self.0.scale.iter().map(|&[up, down]| up as f64 / down as f64).collect();
        let mode = if self.0.is_linear { UpsampleMode::Linear } else { UpsampleMode::Nearest };
        options.apply(truespan::upsample(&inputs[0], &scale).mode(mode).layout(self.1))
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        let (batch, channels, space) = parts(self.1, inputs[0]);
        let space: Vec<u64> =
            space.iter().zip(&self.0.scale).map(|(length, [up, down])| length * up / down).collect();
        arranged(self.1, batch, channels, &space)
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        Answer::Element(self.0.element(
            given.inputs[0],
            if self.0.is_linear { given.format() } else { given.bits() },
            at,
        ))
    }

    fn terms(&self, _: &Given<'_>) -> u64 {
        60
    }
}

fn upsampling(name: &'static str, dtypes: &[DType], is_linear: bool) -> Row {
    // Each axis is its length, and its scale's numerator and denominator.
    let both = |batch, channels, axes: &[[u64; 3]]| {
        LAYOUTS.map(|layout| {
            let (space, scale): (Vec<u64>, _) =
                axes.iter().map(|&[length, up, down]| (length, [up, down])).unzip();
            let op = oracle::Upsample { scale, is_linear, channels_last: layout == ConvLayout::ChannelsLast };
            case(Upsample(op, layout), &[&arranged(layout, batch, channels, &space)]).items(0, &[0])
        })
    };
    Row {
        small: cases([both(2, 3, &[[2, 1, 1], [3, 2, 1], [9, 2, 1]]), both(2, 9, &[[7, 5, 3]])]),
        degenerate: cases([
            both(1, 1, &[[1, 4, 1]]),
            both(0, 2, &[[3, 2, 1]]),
            both(1, 2, &[[0, 2, 1], [2, 1, 1]]),
        ]),
        edges: cases([
            both(1, 16, &[[17, 2, 1], [64, 2, 1]]),
            both(2, 5, &[[13, 3, 2], [33, 3, 1]]),
            both(1, 1, &[[5, 1000, 1]]),
        ]),
        long: cases([both(65_537, 1, &[[2, 2, 1]]), both(1, 2, &[[65_537, 7, 5]])]),
        cuttable: cases([both(2, 5, &[[37, 2, 1], [61, 5, 2]])]),
        cuts: &[Cut::Parallel, Cut::Halo],
        batches: cases([both(251, 8, &[[3, 2, 1], [17, 2, 1]])]),
        only_moves: !is_linear,
        ..Row::new(name, dtypes, if is_linear { Data::Tame } else { Data::Bits })
    }
}

pub fn upsample() -> Vec<Row> {
    vec![upsampling("upsample", &movable(), false), upsampling("upsample_linear", FLOATS, true)]
}

#[derive(Debug)]
struct Pool {
    window: Window,
    taps: Vec<u64>,
    greatest: bool,
}

impl Op for Pool {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        let Window { stride, padding, layout, .. } = &self.window;
        let call = if self.greatest {
            truespan::max_pool(&inputs[0], &self.taps)
        } else {
            truespan::avg_pool(&inputs[0], &self.taps)
        };
        options.apply(call.stride(stride).padding(padding).layout(*layout))
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        let (batch, channels, space) = parts(self.window.layout, inputs[0]);
        arranged(self.window.layout, batch, channels, &self.window.positions(space, &self.taps))
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        Answer::Element(self.window.oracle().pooled(
            given.inputs[0],
            &self.taps,
            self.greatest,
            given.format(),
            at,
        ))
    }

    fn terms(&self, _: &Given<'_>) -> u64 {
        10 * self.taps.iter().product::<u64>()
    }
}

fn pooling(name: &'static str, dtypes: &[DType], greatest: bool) -> Row {
    let both = |batch, channels, axes: &[Axis]| {
        LAYOUTS.map(|layout| {
            let (space, taps): (Vec<u64>, _) = axes.iter().map(|axis| (axis[0], axis[1])).unzip();
            let op = Pool { window: Window::new(axes, layout), taps, greatest };
            case(op, &[&arranged(layout, batch, channels, &space)]).items(0, &[0])
        })
    };
    Row {
        small: cases([
            both(2, 9, &[[7, 3, 2, 1, 0], [10, 2, 2, 0, 0]]),
            both(2, 2, &[[2, 2, 1, 1, 0], same(3), same(11)]),
        ]),
        degenerate: cases([both(1, 1, &[same(1)]), both(0, 2, &[same(4)]), both(2, 3, &[[5, 1, 2, 0, 0]])]),
        edges: cases([
            both(1, 16, &[[33, 3, 2, 1, 1], [130, 3, 2, 1, 1]]),
            both(2, 3, &[[300, 40, 3, 39, 5]]),
            both(2, 5, &[[45, 40, 2, 0, 0], [41, 41, 1, 0, 0]]),
        ]),
        long: cases([both(65_537, 1, &[same(2)]), both(1, 2, &[[65_538, 3, 1, 0, 0]])]),
        cuttable: cases([both(2, 6, &[same(67), [91, 4, 2, 3, 2]])]),
        cuts: &[Cut::Parallel, Cut::Halo],
        batches: cases([both(251, 8, &[[6, 2, 2, 0, 0], same(17)])]),
        giants: both(251, 2, &[[24, 2, 2, 0, 0]; 2])
            .into_iter()
            .take(1)
            .map(|case| case.past(31, DType::F16, "input"))
            .collect(),
        ..Row::new(name, dtypes, if greatest { Data::Peaked } else { Data::Tame })
    }
}

pub fn pools() -> Vec<Row> {
    vec![pooling("max_pool", DType::NUMERIC, true), pooling("avg_pool", FLOATS, false)]
}
