//! `conv`, and the patch embeddings that it turns into a matmul.

use truespan::{ConvLayout, DType, Tensor};
use truespan_oracle as oracle;

use super::{Answer, AnyCall, Case, Cut, FLOATS, Given, Op, Options, Row, case};
use crate::harness::Data;

#[derive(Debug)]
struct Conv {
    stride: Vec<u64>,
    padding: Vec<(u64, u64)>,
    layout: ConvLayout,
}

impl Op for Conv {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        let call = truespan::conv(&inputs[0], &inputs[1], inputs.get(2));
        options.apply(call.stride(&self.stride).padding(&self.padding).layout(self.layout))
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        let (x, w) = (inputs[0], inputs[1]);
        let first = if self.layout == ConvLayout::ChannelsLast { 1 } else { 2 };
        let space = self.stride.iter().zip(&self.padding).zip(first..);
        let space: Vec<u64> = space
            .map(|((stride, (before, after)), axis)| (before + x[axis] + after - w[axis]) / stride + 1)
            .collect();
        arranged(self.layout, x[0], w[0], &space)
    }

    fn expect(&self, given @ Given { inputs, .. }: &Given<'_>, at: &[u64]) -> Answer {
        let conv = oracle::Conv {
            stride: self.stride.clone(),
            before: self.padding.iter().map(|padding| padding.0).collect(),
            channels_last: self.layout == ConvLayout::ChannelsLast,
        };
        Answer::Element(conv.element(inputs[0], inputs[1], inputs.get(2).copied(), given.format(), at))
    }

    fn terms(&self, given: &Given<'_>) -> u64 {
        2 * given.inputs[1].shape()[1..].iter().product::<u64>()
    }
}

fn arranged(layout: ConvLayout, lead: u64, channels: u64, space: &[u64]) -> Vec<u64> {
    match layout {
        ConvLayout::ChannelsLast => [&[lead], space, &[channels]].concat(),
        _ => [&[lead, channels], space].concat(),
    }
}

/// One spatial axis: its length, taps, stride, and padding before and after.
type Axis = [u64; 5];

/// A case in each layout. Only the first has a bias unless the output channels are even.
fn both(batch: u64, channels: u64, outputs: u64, axes: &[Axis]) -> [Case; 2] {
    let column = |at: usize| axes.iter().map(|axis| axis[at]).collect::<Vec<u64>>();
    [ConvLayout::ChannelsFirst, ConvLayout::ChannelsLast].map(|layout| {
        let op =
            Conv { stride: column(2), padding: axes.iter().map(|axis| (axis[3], axis[4])).collect(), layout };
        let (x, w) =
            (arranged(layout, batch, channels, &column(0)), arranged(layout, outputs, channels, &column(1)));
        let operands = if layout == ConvLayout::ChannelsFirst || outputs.is_multiple_of(2) { 3 } else { 2 };
        case(op, &[&x[..], &w, &[outputs]][..operands]).items(0, &[0])
    })
}

fn cases<const N: usize>(pairs: [[Case; 2]; N]) -> Vec<Case> {
    pairs.into_iter().flatten().collect()
}

/// Three taps that keep the length.
const fn same(length: u64) -> Axis {
    [length, 3, 1, 1, 1]
}

pub fn conv() -> Row {
    let [_, giant] = both(251, 2, 32, &[same(67)]);
    Row {
        small: cases([
            both(2, 8, 16, &[[7, 3, 2, 1, 0], [9, 2, 1, 2, 1]]),
            both(2, 2, 3, &[[2, 2, 1, 1, 0], same(3), same(4)]),
        ]),
        degenerate: cases([
            both(1, 1, 1, &[same(1)]),
            both(0, 2, 3, &[same(4)]),
            both(2, 0, 4, &[same(4)]),
            both(2, 3, 0, &[same(4)]),
            both(2, 3, 4, &[[0, 2, 1, 2, 1]]),
            both(1, 2, 2, &[[2, 1, 5, 3, 9]]),
        ]),
        edges: cases([
            both(2, 5, 7, &[[300, 5, 1, 4, 0]]),
            both(1, 64, 128, &[same(17), same(16)]),
            both(2, 65, 129, &[same(9), [15, 3, 2, 1, 1]]),
            both(1, 3, 64, &[[45, 7, 2, 3, 3], [45, 7, 2, 3, 3]]),
            both(1, 16, 24, &[[5, 3, 1, 2, 0], same(9), same(33)]),
            both(3, 40, 1, &[[4, 3, 1, 0, 0], [7, 3, 1, 0, 0], [8, 3, 1, 0, 0]]),
            both(1, 700, 9, &[same(5), same(6)]),
            both(1, 2100, 17, &[same(19)]),
            both(1, 1, 2, &[[3000, 1025, 3, 0, 7]]),
            both(2, 8, 264, &[[9, 1, 1, 1, 2], [11, 2, 3, 5, 4]]),
        ]),
        long: cases([both(1, 2, 3, &[[65_538, 3, 1, 0, 0]]), both(65_537, 1, 2, &[same(2)])]),
        cuttable: cases([both(2, 6, 10, &[same(37), [41, 4, 2, 5, 2]]), both(1, 2200, 3, &[same(5)])]),
        cuts: &[Cut::Parallel, Cut::Reduced, Cut::Halo, Cut::Staged],
        batches: cases([both(260, 24, 16, &[same(5), same(6)]), both(20, 300, 9, &[same(21)])]),
        giants: vec![giant.past(32, DType::BF16, "output")],
        ..Row::new("conv", FLOATS, Data::Tame)
    }
}

/// An axis of `count` patches of `taps` positions each.
const fn patches(count: u64, taps: u64) -> Axis {
    [count * taps, taps, taps, 0, 0]
}

pub fn patch_embed() -> Row {
    let qwen =
        |batch, side, outputs| both(batch, 3, outputs, &[patches(1, 2), patches(1, side), patches(1, side)]);
    let vit = |batch, count, outputs| both(batch, 3, outputs, &[patches(count, 16); 2]);
    let ([giant, _], [_, pointwise]) = (qwen(251, 14, 16), both(7, 1, 64, &[patches(32, 1); 2]));
    Row {
        small: cases([qwen(2, 4, 16), both(2, 3, 10, &[patches(3, 4), [14, 3, 4, 0, 0]])]),
        degenerate: cases([
            both(1, 1, 1, &[patches(1, 1)]),
            both(2, 5, 12, &[patches(3, 1), [5, 1, 2, 0, 0]]),
        ]),
        edges: cases([qwen(131, 14, 264), qwen(9, 16, 1152), vit(2, 14, 72), vit(1, 3, 5)]),
        cuttable: cases([both(2, 3, 12, &[patches(2, 40); 2]), both(3, 3, 20, &[patches(11, 4); 2])]),
        cuts: &[Cut::Parallel, Cut::Reduced, Cut::Staged],
        batches: cases([qwen(520, 14, 72), vit(20, 3, 40)]),
        giants: vec![giant.past(32, DType::BF16, "input"), pointwise.past(31, DType::F16, "pointwise")],
        ..Row::new("patch_embed", FLOATS, Data::Tame)
    }
}
