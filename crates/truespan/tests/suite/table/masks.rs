//! Attention under masks, windows and caps, its log-sum-exp, packed sequences, and `merge_attention`.

use truespan::AttentionLayout::{Bhsd, Bshd};
use truespan::Causal::{BottomRight, No, Square, TopLeft};
use truespan::{DType, Tensor};
use truespan_oracle::{self as oracle, Source};

use super::attention::{Attention, op};
use super::{Answer, AnyCall, Case, Cut, FLOATS, Given, Op, Options, Row, case};
use crate::harness::Data;

fn masking(name: &'static str, gives_lse: bool) -> Row {
    let op = |layout, causal| Attention { gives_lse, ..op(layout, causal).scaled(1.0) };
    let (keeps, own, single) = (Some(DType::Bool), None, Some(DType::F32));
    let patched = Attention { in_patches: true, ..op(Bhsd, No).scaled(0.6) };
    let everything = &[0, 1, 2];
    Row {
        small: vec![
            op(Bhsd, No).masked(keeps, [2, 2], 2, [2, 2], [9, 70], [64; 2]),
            op(Bshd, BottomRight).capped(2.0).masked(own, [1, 4], 1, [4, 2], [19, 35], [72; 2]),
            op(Bhsd, No).windowed(2, 1).masked(single, [2, 1], 2, [1, 1], [13, 9], [20, 6]),
        ],
        degenerate: vec![
            op(Bhsd, No).masked(keeps, [1, 1], 1, [1, 1], [7, 1], [1; 2]),
            op(Bshd, No).masked(own, [1, 1], 1, [2, 2], [3, 0], [8; 2]),
            op(Bhsd, No).windowed(0, 0).on(1, [2, 1], [5, 2], [64; 2]),
        ],
        edges: vec![
            op(Bhsd, No).masked(keeps, [1, 1], 1, [2, 1], [263, 517], [128; 2]),
            op(Bhsd, Square).masked(keeps, [2, 1], 2, [2, 2], [257; 2], [64; 2]),
            op(Bshd, No).scaled(0.7).masked(own, [1, 2], 1, [2, 2], [131, 400], [128; 2]),
            op(Bhsd, No).capped(0.7).masked(single, [1, 1], 1, [1, 1], [140, 263], [80; 2]),
            patched.masked(keeps, [1, 1], 1, [1, 1], [800, 1290], [16; 2]),
            patched.masked(own, [1, 1], 1, [2, 1], [700, 1301], [80; 2]),
            // Masks in aligned rows, which Hopper copies ahead, for each size of its blocks of keys.
            patched.masked(own, [1, 1], 1, [1, 1], [700, 1304], [16; 2]),
            op(Bhsd, No).masked(own, [1, 1], 1, [11, 11], [21, 232], [80; 2]),
            op(Bhsd, BottomRight).scaled(0.3).masked(own, [1, 1], 1, [1, 1], [70, 136], [256; 2]),
            op(Bhsd, No).scaled(0.2).masked(own, [1, 1], 1, [1, 1], [33, 72], [512; 2]),
            patched.scaled(3000.0).masked(single, [1, 1], 1, [1, 1], [40, 700], [16; 2]),
            patched.scaled(-0.6).masked(own, [1, 1], 1, [1, 1], [40, 700], [16; 2]),
            op(Bhsd, No).scaled(-3.0).capped(5.0).on(1, [2, 2], [70, 300], [128; 2]),
            op(Bhsd, No).windowed(100, 30).on(1, [1, 1], [700; 2], [128; 2]),
            op(Bshd, BottomRight).windowed(129, 0).on(1, [2, 1], [300, 900], [64; 2]),
            op(Bhsd, TopLeft).windowed(5, 9).on(1, [1, 1], [600, 200], [20; 2]),
            op(Bhsd, No).scaled(0.2).masked(keeps, [1, 1], 1, [1, 1], [70, 140], [512; 2]),
            op(Bhsd, Square).scaled(0.2).on(1, [1, 1], [70; 2], [1024; 2]),
            op(Bhsd, No).scaled(0.2).on(1, [1, 1], [33, 140], [384; 2]),
        ],
        long: vec![
            op(Bhsd, No).scaled(2.0).on(1, [1, 1], [1, 300_001], [64; 2]),
            op(Bhsd, BottomRight).windowed(140_000, 0).masked(keeps, [1, 1], 1, [2, 1], [3, 270_001], [8; 2]),
            op(Bhsd, BottomRight).windowed(140_000, 0).masked(own, [1, 1], 1, [1, 1], [3, 270_000], [8; 2]),
        ],
        cuttable: vec![
            patched.masked(own, [1, 1], 1, [1, 1], [600, 830], [8; 2]),
            op(Bhsd, No).masked(own, [1, 1], 1, [1, 1], [140, 600], [8; 2]),
            op(Bhsd, No).masked(keeps, [1, 1], 1, [2, 1], [150, 700], [64; 2]),
            op(Bshd, BottomRight).windowed(300, 0).capped(3.0).masked(
                own,
                [1, 2],
                1,
                [2, 2],
                [140, 600],
                [20, 12],
            ),
        ],
        cuts: &[Cut::Parallel, Cut::Reduced],
        batches: vec![
            op(Bhsd, No)
                .windowed(40, 9)
                .masked(keeps, [18, 1], 18, [2, 2], [140; 2], [64; 2])
                .items(0, &[0, 1, 2, 3])
                .items(1, everything),
            op(Bhsd, No).masked(single, [1, 1], 1, [1, 1], [270, 300], [128; 2]).items(2, &[0, 3]),
            patched.masked(own, [1, 1], 1, [1, 1], [700, 1100], [16; 2]).items(2, &[0, 3]),
            op(Bhsd, No).masked(own, [1, 1], 1, [11, 11], [600, 136], [16; 2]).items(1, everything),
        ],
        ..Row::new(name, FLOATS, Data::Tame)
    }
}

/// The options, and where each sequence of queries and of keys starts.
#[derive(Debug)]
struct Packed(Attention, [Vec<u64>; 2]);

impl Op for Packed {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        options.apply(self.0.build(inputs).packed(&self.1[0], &self.1[1]))
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        [&inputs[0][..2], &inputs[2][2..]].concat()
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        let sequence = self.1[0].partition_point(|&start| start <= at[0]) - 1;
        let own = [0, 1, 2].map(|input| {
            let (all, edges) = (given.inputs[input], &self.1[input.min(1)][sequence..]);
            let shape = [1, edges[1] - edges[0], all.shape()[1], all.shape()[2]];
            oracle::from_fn(&shape, move |at| all.at(&[edges[0] + at[1], at[2], at[3]]))
        });
        let inputs = own.iter().map(|input| input as &dyn Source).collect();
        self.0.expect(&Given { inputs, ..*given }, &[0, at[0] - self.1[0][sequence], at[1], at[2]])
    }

    fn terms(&self, given: &Given<'_>) -> u64 {
        given.inputs[1].shape()[0] * given.shape[2]
    }
}

fn packed() -> Row {
    let on = |op: Attention, lengths: &[[u64; 2]], heads: [u64; 2], dim: u64| {
        let starts = [0, 1].map(|side| {
            (0..=lengths.len())
                .map(|end| lengths[..end].iter().map(|own| own[side]).sum())
                .collect::<Vec<u64>>()
        });
        let shape = |side: usize| [starts[side][lengths.len()], heads[side], dim];
        case(Packed(op.scaled(1.0), starts.clone()), &[&shape(0), &shape(1), &shape(1)])
    };
    let (open, causal) = (op(Bshd, No), op(Bshd, BottomRight));
    Row {
        small: vec![
            on(open, &[[3, 3], [3, 3], [9, 20]], [2, 2], 64),
            on(causal, &[[5, 2], [0, 4], [2, 0], [7, 19]], [4, 2], 20),
        ],
        degenerate: vec![on(open, &[], [1, 1], 8), on(open, &[[1, 1]], [1, 1], 1)],
        edges: vec![
            on(open, &[[64; 2], [64; 2], [64; 2], [48; 2], [64; 2], [16; 2]], [4, 4], 80),
            on(causal.windowed(70, 0), &[[131, 400], [257; 2], [1, 300]], [2, 1], 128),
        ],
        long: vec![on(causal, &[[2, 65_537], [65_537, 2]], [1, 1], 8)],
        cuttable: vec![on(causal, &[[150, 600], [150, 600], [3, 40]], [2, 2], 72)],
        cuts: &[Cut::Parallel, Cut::Reduced],
        batches: vec![on(open, &[[140; 2], [9, 30]], [9, 9], 64).items(1, &[0, 1, 2])],
        ..Row::new("attention_packed", FLOATS, Data::Tame)
    }
}

#[derive(Debug)]
struct Merge {
    gives_lse: bool,
    sequence_first: bool,
}

impl Op for Merge {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        let (all, layout) =
            (inputs.iter().collect::<Vec<_>>(), if self.sequence_first { Bshd } else { Bhsd });
        let build =
            move || truespan::merge_attention(&all[..all.len() / 2], &all[all.len() / 2..]).layout(layout);
        options.apply_to_one_of_two(self.gives_lse, build)
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        inputs[if self.gives_lse { inputs.len() - 1 } else { 0 }].to_vec()
    }

    fn input(&self, at: usize, shapes: &[Vec<u64>]) -> Option<(Option<DType>, Data)> {
        (at >= shapes.len() / 2).then_some((Some(DType::F32), Data::Mask))
    }

    fn dtype(&self, inputs: DType) -> DType {
        if self.gives_lse { DType::F32 } else { inputs }
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        let (outputs, lses) = given.inputs.split_at(given.inputs.len() / 2);
        let row = if self.sequence_first && !self.gives_lse {
            [at[0], at[2], at[1]]
        } else {
            [at[0], at[1], at[2]]
        };
        let part = |(output, lse): (&&dyn Source, &&dyn Source)| {
            [if self.gives_lse { 0.0 } else { output.at(at).real() }, lse.at(&row).real()]
        };
        let parts: Vec<_> = outputs.iter().zip(lses).map(part).collect();
        Answer::Element(oracle::merged(&parts, given.format())[usize::from(self.gives_lse)])
    }
}

fn merging(name: &'static str, gives_lse: bool) -> Row {
    let on = |parts: usize, sequence_first: bool, [batch, heads, queries, dim]: [u64; 4]| -> Case {
        let output = if sequence_first { [batch, queries, heads, dim] } else { [batch, heads, queries, dim] };
        case(
            Merge { gives_lse, sequence_first },
            &[vec![&output[..]; parts], vec![&[batch, heads, queries][..]; parts]].concat(),
        )
    };
    Row {
        small: vec![on(2, false, [2, 2, 9, 16]), on(3, true, [1, 3, 5, 7])],
        degenerate: vec![on(1, false, [1, 2, 3, 4]), on(2, true, [1, 2, 0, 4])],
        edges: vec![on(4, false, [1, 3, 131, 72]), on(33, false, [1, 1, 9, 8])],
        long: vec![on(2, false, [65_537, 2, 1, 2]), on(2, true, [1, 2, 65_537, 2])],
        cuttable: vec![on(3, true, [2, 3, 4001, 4])],
        batches: vec![on(2, false, [251, 2, 31, 16]).items(0, &[0, 1, 2, 3])],
        ..Row::new(name, FLOATS, Data::Tame)
    }
}

pub fn rows() -> Vec<Row> {
    let masks = [masking("attention_masked", false), masking("attention_lse", true), packed()];
    masks
        .into_iter()
        .chain([merging("merge_attention", false), merging("merge_attention_lse", true)])
        .collect()
}
