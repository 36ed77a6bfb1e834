//! `conv`, the patch embeddings that it turns into a matmul, and `conv_transpose`.

use truespan::PadMode::{Constant, Edge, Reflect, Symmetric, Wrap};
use truespan::{ConvLayout, DType, PadMode, Tensor};
use truespan_oracle::{self as oracle, Value};

use super::moves::padding_of;
use super::{Answer, AnyCall, Case, Cut, FLOATS, Given, Op, Options, Row, case};
use crate::harness::Data;

pub(super) const LAYOUTS: [ConvLayout; 2] = [ConvLayout::ChannelsFirst, ConvLayout::ChannelsLast];

/// One spatial axis: its length, taps, stride, and padding before and after.
pub(super) type Axis = [u64; 5];

#[derive(Debug)]
pub(super) struct Window {
    pub stride: Vec<u64>,
    pub padding: Vec<(u64, u64)>,
    pub layout: ConvLayout,
    manner: Manner,
}

#[derive(Clone, Copy, Debug)]
struct Manner {
    groups: u64,
    /// Of the last axis. The others have one less, down to 1.
    dilation: u64,
    mode: PadMode,
    /// The output padding, if it is transposed.
    transposed: Option<u64>,
}

const PLAIN: Manner = Manner { groups: 1, dilation: 1, mode: Constant, transposed: None };

impl Window {
    pub fn new(axes: &[Axis], layout: ConvLayout) -> Self {
        let (stride, padding) = axes.iter().map(|axis| (axis[2], (axis[3], axis[4]))).unzip();
        Self { stride, padding, layout, manner: PLAIN }
    }

    fn dilation(&self) -> Vec<u64> {
        (0..self.stride.len() as u64)
            .rev()
            .map(|less| self.manner.dilation.saturating_sub(less).max(1))
            .collect()
    }

    pub fn positions(&self, space: &[u64], taps: &[u64]) -> Vec<u64> {
        let count = |(axis, dilation): (usize, u64)| {
            let ((before, after), reach) = (self.padding[axis], (taps[axis] - 1) * dilation + 1);
            match self.manner.transposed {
                Some(added) => (space[axis] - 1) * self.stride[axis] + reach + added - before - after,
                None => (before + space[axis] + after - reach) / self.stride[axis] + 1,
            }
        };
        self.dilation().into_iter().enumerate().map(count).collect()
    }

    pub fn oracle(&self) -> oracle::Conv {
        oracle::Conv {
            stride: self.stride.clone(),
            dilation: self.dilation(),
            before: self.padding.iter().map(|padding| padding.0).collect(),
            padding: padding_of(self.manner.mode, Value::Int(0)),
            groups: self.manner.groups,
            channels_last: self.layout == ConvLayout::ChannelsLast,
        }
    }
}

impl Op for Window {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        macro_rules! shaped {
            ($op:ident) => {
                truespan::$op(&inputs[0], &inputs[1], inputs.get(2))
                    .stride(&self.stride)
                    .padding(&self.padding)
                    .dilation(&self.dilation())
                    .groups(self.manner.groups)
                    .layout(self.layout)
            };
        }
        match self.manner.transposed {
            Some(added) => options.apply(shaped!(conv_transpose).output_padding(&[added])),
            None => options.apply(shaped!(conv).padding_mode(self.manner.mode)),
        }
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        let ((batch, _, space), (first, second, taps)) =
            (parts(self.layout, inputs[0]), parts(self.layout, inputs[1]));
        let filters = if self.manner.transposed.is_some() { second * self.manner.groups } else { first };
        arranged(self.layout, batch, filters, &self.positions(space, taps))
    }

    fn expect(&self, given @ Given { inputs, .. }: &Given<'_>, at: &[u64]) -> Answer {
        let element = if self.manner.transposed.is_some() {
            oracle::Conv::transposed_element
        } else {
            oracle::Conv::element
        };
        Answer::Element(element(
            &self.oracle(),
            inputs[0],
            inputs[1],
            inputs.get(2).copied(),
            given.format(),
            at,
        ))
    }

    fn terms(&self, given: &Given<'_>) -> u64 {
        let [(_, channels, _), (_, _, taps)] =
            [0, 1].map(|input| parts(self.layout, given.inputs[input].shape()));
        2 * (channels + 4) * taps.iter().product::<u64>()
    }
}

pub(super) fn arranged(layout: ConvLayout, lead: u64, channels: u64, space: &[u64]) -> Vec<u64> {
    match layout {
        ConvLayout::ChannelsLast => [&[lead], space, &[channels]].concat(),
        _ => [&[lead, channels], space].concat(),
    }
}

/// What a shape was [`arranged`] from.
pub(super) fn parts(layout: ConvLayout, shape: &[u64]) -> (u64, u64, &[u64]) {
    match layout {
        ConvLayout::ChannelsLast => (shape[0], shape[shape.len() - 1], &shape[1..shape.len() - 1]),
        _ => (shape[0], shape[1], &shape[2..]),
    }
}

impl Manner {
    /// A case in each layout. Only the first has a bias unless the output channels are even.
    fn both(self, batch: u64, channels: u64, outputs: u64, axes: &[Axis]) -> [Case; 2] {
        let (space, taps): (Vec<u64>, Vec<u64>) = axes.iter().map(|axis| (axis[0], axis[1])).unzip();
        let [first, second] =
            if self.transposed.is_some() { [channels, outputs] } else { [outputs, channels] };
        LAYOUTS.map(|layout| {
            let (x, w) = (
                arranged(layout, batch, channels, &space),
                arranged(layout, first, second / self.groups, &taps),
            );
            let operands =
                if layout == ConvLayout::ChannelsFirst || outputs.is_multiple_of(2) { 3 } else { 2 };
            case(Window { manner: self, ..Window::new(axes, layout) }, &[&x[..], &w, &[outputs]][..operands])
                .items(0, &[0])
        })
    }
}

fn both(batch: u64, channels: u64, outputs: u64, axes: &[Axis]) -> [Case; 2] {
    PLAIN.both(batch, channels, outputs, axes)
}

fn manner(groups: u64, dilation: u64, mode: PadMode) -> Manner {
    Manner { groups, dilation, mode, transposed: None }
}

pub(super) fn cases<const N: usize>(pairs: [[Case; 2]; N]) -> Vec<Case> {
    pairs.into_iter().flatten().collect()
}

/// Three taps that keep the length.
pub(super) const fn same(length: u64) -> Axis {
    [length, 3, 1, 1, 1]
}

/// Groups, dilation and padding modes.
pub fn grouped() -> Row {
    Row {
        small: cases([manner(2, 2, Reflect).both(2, 8, 6, &[[7, 3, 2, 1, 0], [9, 2, 1, 2, 1]])]),
        degenerate: cases([
            manner(1, 1, Wrap).both(1, 2, 1, &[[1, 3, 1, 4, 2]]),
            manner(2, 9, Edge).both(2, 4, 2, &[[3, 1, 1, 0, 0]]),
        ]),
        edges: cases([
            manner(1, 1, Edge).both(1, 64, 128, &[[3, 3, 1, 2, 0], same(5), same(131)]),
            manner(1, 1, Reflect).both(1, 72, 40, &[same(9), same(33)]),
            // Hopper puts the ends of these lines together from parts, of which some or all are padding.
            manner(1, 2, Reflect).both(2, 40, 9, &[[3, 2, 2, 3, 1], [101, 3, 1, 11, 13]]),
            manner(1, 1, Wrap).both(1, 33, 8, &[[2, 2, 1, 1, 0], [5, 2, 1, 70, 42]]),
            manner(1, 1, Edge).both(1, 33, 8, &[[49, 41, 1, 55, 53]]),
            manner(1, 1, Symmetric).both(1, 64, 7, &[[2, 2, 1, 0, 3], same(2), same(64)]),
            manner(1, 3, Constant).both(2, 32, 64, &[same(12), [70, 3, 1, 3, 3]]),
            manner(1, 2, Symmetric).both(1, 5, 7, &[[5, 4, 3, 23, 11]]),
            manner(3, 1, Wrap).both(1, 48, 51, &[same(6), [9, 4, 2, 5, 13]]),
            manner(4, 2, Constant).both(2, 8, 8, &[[9, 2, 3, 0, 0]]),
            // These span more than the small window, by a wrap, their taps or their dilation.
            manner(1, 1, Wrap).both(2, 8, 2, &[[130, 2, 64, 1, 1], [131, 3, 70, 1, 0]]),
            both(1, 1, 2, &[[70_002, 70_000, 1, 0, 1]]),
            manner(1, 50, Constant).both(1, 300, 9, &[[99, 3, 1, 0, 1], [70, 3, 9, 50, 50]]),
            manner(2, 200, Edge).both(1, 2, 2, &[[399, 3, 1, 1, 0], [402, 3, 1, 0, 0]]),
        ]),
        long: cases([
            manner(2, 2, Reflect).both(1, 4, 2, &[same(65_540)]),
            manner(2, 1, Edge).both(65_537, 4, 2, &[same(2)]),
        ]),
        cuttable: cases([
            manner(2, 2, Reflect).both(2, 6, 10, &[same(37), [41, 4, 2, 5, 2]]),
            manner(1, 1, Reflect).both(1, 40, 8, &[same(9), [251, 3, 1, 4, 2]]),
            manner(1, 1, Edge).both(1, 2200, 3, &[same(5)]),
            manner(1, 60, Reflect).both(1, 40, 8, &[[119, 3, 1, 1, 0], [123, 3, 1, 0, 1]]),
        ]),
        cuts: &[Cut::Parallel, Cut::Reduced, Cut::Halo],
        batches: cases([manner(2, 1, Edge).both(20, 4, 32, &[same(5), same(26)])]),
        ..Row::new("conv_grouped", FLOATS, Data::Tame)
    }
}

/// CUDA has one kernel for small windows, and another for the rest, such as those with a stride of 3.
pub fn depthwise() -> Row {
    Row {
        small: cases([
            manner(9, 2, Edge).both(2, 9, 9, &[[7, 3, 2, 1, 0], [11, 2, 1, 2, 1]]),
            manner(2, 1, Constant).both(2, 2, 6, &[[13, 3, 3, 1, 1]]),
            manner(2, 1, Constant).both(2, 2, 6, &[same(13)]),
            manner(3, 1, Constant).both(2, 3, 3, &[same(5), same(16)]),
            // CUDA takes an even number of halves in pairs, where they adjoin.
            manner(6, 1, Constant).both(2, 6, 6, &[same(5), same(7)]),
        ]),
        degenerate: cases([manner(2, 1, Constant).both(1, 2, 2, &[[1, 1, 2, 3, 3]])]),
        edges: cases([
            manner(64, 1, Constant).both(1, 64, 64, &[[20, 7, 1, 3, 3], [33, 7, 1, 3, 3]]),
            manner(5, 1, Reflect).both(1, 5, 5, &[[4, 3, 1, 2, 0], same(9), same(70)]),
            manner(3, 1, Wrap).both(2, 3, 3, &[[700, 300, 2, 299, 0]]),
            // Lines of whole vectors: causal, strided, unpadded, dilated, and padded past the taps' reach.
            manner(3, 1, Constant).both(2, 3, 3, &[[40, 4, 1, 3, 0]]),
            manner(3, 1, Constant).both(2, 3, 3, &[[11, 3, 2, 1, 1], [32, 3, 2, 1, 1]]),
            manner(2, 1, Constant).both(1, 2, 2, &[[4, 2, 1, 0, 0], [6, 5, 1, 0, 0], [24, 5, 1, 0, 0]]),
            manner(2, 3, Symmetric).both(1, 2, 2, &[[9, 3, 1, 2, 2], [16, 3, 1, 3, 3]]),
            manner(2, 1, Wrap).both(1, 2, 2, &[[3, 1, 1, 6, 1], [16, 2, 1, 9, 8]]),
            // Its first plane lies so far out that CUDA counts in 64 bits.
            manner(2, 1, Edge).both(1, 2, 2, &[[2, 1, 1 << 30, 1 << 30, 0], same(5), same(16)]),
        ]),
        long: cases([manner(65_537, 1, Constant).both(1, 65_537, 65_537, &[same(2)])]),
        cuttable: cases([
            manner(6, 2, Symmetric).both(2, 6, 6, &[same(67), [91, 4, 2, 5, 2]]),
            manner(2, 1, Constant).both(1, 2, 2, &[same(70), same(256)]),
            manner(2, 1, Constant).both(1, 2, 2, &[same(67), [271, 4, 3, 5, 2]]),
        ]),
        cuts: &[Cut::Parallel, Cut::Halo],
        batches: cases([
            manner(8, 1, Constant).both(251, 8, 8, &[same(3), same(17)]),
            manner(8, 1, Constant).both(61, 8, 8, &[[50, 3, 3, 1, 1]]),
        ]),
        ..Row::new("conv_depthwise", FLOATS, Data::Tame)
    }
}

pub fn transposed() -> Row {
    let manner =
        |groups, dilation, added| Manner { transposed: Some(added), ..manner(groups, dilation, Constant) };
    Row {
        small: cases([
            manner(1, 1, 1).both(2, 8, 6, &[[4, 3, 2, 1, 1], [9, 4, 2, 1, 2]]),
            manner(2, 2, 0).both(2, 4, 6, &[[7, 3, 3, 0, 2]]),
        ]),
        degenerate: cases([
            manner(1, 1, 2).both(1, 1, 1, &[[1, 1, 3, 0, 0]]),
            manner(1, 1, 0).both(2, 0, 4, &[same(4)]),
        ]),
        edges: cases([
            manner(1, 1, 0).both(1, 64, 40, &[[3, 2, 2, 0, 0], [5, 2, 2, 0, 0], [33, 2, 2, 0, 0]]),
            manner(1, 1, 0).both(1, 40, 64, &[[9, 4, 2, 1, 1], [70, 4, 2, 1, 1]]),
            manner(5, 3, 1).both(2, 5, 5, &[[9, 3, 2, 4, 0], [30, 5, 6, 7, 3]]),
            manner(1, 1, 0).both(1, 17, 9, &[[100, 16, 8, 4, 4]]),
        ]),
        long: cases([
            manner(1, 1, 1).both(1, 2, 3, &[[65_537, 3, 2, 1, 1]]),
            manner(1, 1, 0).both(65_537, 1, 2, &[[2, 2, 2, 0, 0]]),
        ]),
        cuttable: cases([manner(1, 1, 1).both(2, 6, 10, &[same(37), [21, 4, 2, 1, 2]])]),
        cuts: &[Cut::Parallel, Cut::Halo],
        batches: cases([manner(1, 1, 0).both(20, 2, 32, &[[30, 4, 2, 1, 1]])]),
        ..Row::new("conv_transpose", FLOATS, Data::Tame)
    }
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
