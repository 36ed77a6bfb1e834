//! `attention`.

use truespan::AttentionLayout::{Bhsd, Bshd};
use truespan::Causal::{BottomRight, No, Square, TopLeft};
use truespan::{AttentionLayout, Causal, DType, Tensor};
use truespan_oracle as oracle;

use super::{Answer, AnyCall, Case, Cut, FLOATS, Given, Op, Options, Row, case};
use crate::harness::Data;

#[derive(Clone, Copy, Debug)]
struct Attention {
    layout: AttentionLayout,
    causal: Causal,
    scale: Option<f64>,
}

impl Attention {
    fn length(&self, given: &Given<'_>, input: usize) -> u64 {
        given.inputs[input].shape()[if self.layout == Bshd { 1 } else { 2 }]
    }

    fn scaled(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Each pair is of queries and keys, but the head dims, which are of keys and values.
    fn on(self, batch: u64, heads: [u64; 2], lengths: [u64; 2], dims: [u64; 2]) -> Case {
        let shape = |side: usize, dim| match self.layout {
            Bshd => [batch, lengths[side], heads[side], dim],
            _ => [batch, heads[side], lengths[side], dim],
        };
        case(self, &[&shape(0, dims[0]), &shape(1, dims[0]), &shape(1, dims[1])])
    }
}

impl Op for Attention {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        let call =
            truespan::attention(&inputs[0], &inputs[1], &inputs[2]).layout(self.layout).causal(self.causal);
        options.apply(if let Some(scale) = self.scale { call.scale(scale) } else { call })
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        [&inputs[0][..3], &inputs[2][3..]].concat()
    }

    fn expect(&self, given @ Given { inputs, .. }: &Given<'_>, at: &[u64]) -> Answer {
        let diagonal = match self.causal {
            No => None,
            BottomRight => Some(self.length(given, 1) as i64 - self.length(given, 0) as i64),
            _ => Some(0),
        };
        let attention =
            oracle::Attention { scale: self.scale, diagonal, sequence_first: self.layout == Bshd };
        Answer::Row(attention.row([inputs[0], inputs[1], inputs[2]], given.format(), at))
    }

    fn terms(&self, given: &Given<'_>) -> u64 {
        self.length(given, 1) * (given.inputs[1].shape()[3] + given.inputs[2].shape()[3])
    }
}

/// The default scale gives nearly even weights on this data; larger ones make the maximum move.
pub fn attention() -> Row {
    let op = |layout, causal| Attention { layout, causal, scale: None };
    let fast_dims = [64, 72, 80, 128].into_iter().flat_map(|dim| {
        [
            op(Bhsd, No).scaled(0.7).on(1, [2, 2], [dim + 65, 3 * dim + 197], [dim; 2]),
            op(Bshd, Square).on(2, [2, 1], [dim + 193; 2], [dim; 2]),
        ]
    });
    let odd_dims = [[8, 8], [20, 20], [96, 96], [160, 160], [256, 256], [64, 128], [128, 64], [33, 7]];
    let odd_dims = odd_dims.map(|dims| op(Bshd, No).scaled(0.5).on(1, [2, 2], [35, 263], dims));
    let lengths = [
        op(Bhsd, No).on(1, [1, 1], [128, 128], [128; 2]),
        op(Bhsd, No).on(1, [1, 1], [127, 129], [64; 2]),
        op(Bhsd, No).scaled(9.0).on(1, [1, 1], [65, 640], [64; 2]),
        op(Bhsd, No).scaled(-2.0).on(1, [1, 1], [17, 300], [128; 2]),
        op(Bshd, No).on(2, [8, 2], [1, 5000], [128; 2]),
        op(Bhsd, No).on(1, [1, 1], [2, 70_001], [8; 2]),
        op(Bhsd, No).on(1, [3, 3], [700, 3], [64; 2]),
        op(Bhsd, Square).scaled(2.0).on(1, [1, 1], [513; 2], [64; 2]),
        op(Bhsd, Square).scaled(0.0).on(1, [1, 1], [140; 2], [64; 2]),
        op(Bhsd, TopLeft).scaled(-1.0).on(1, [2, 1], [131, 400], [128; 2]),
        op(Bshd, TopLeft).on(1, [2, 2], [400, 131], [64; 2]),
        op(Bshd, BottomRight).scaled(1.0).on(1, [2, 1], [131, 400], [80; 2]),
        op(Bhsd, BottomRight).on(1, [2, 2], [400, 131], [128; 2]),
        op(Bhsd, BottomRight).on(1, [6, 2], [3, 1000], [20; 2]),
    ];
    let everything = &[0, 1, 2];
    Row {
        small: vec![
            op(Bhsd, No).on(2, [2, 2], [2, 2], [64; 2]),
            op(Bshd, BottomRight).scaled(1.0).on(1, [4, 2], [19, 35], [72; 2]),
            op(Bhsd, TopLeft).on(2, [1, 1], [13, 9], [20, 6]),
        ],
        degenerate: vec![
            op(Bhsd, Square).on(1, [1, 1], [1, 1], [1; 2]),
            op(Bhsd, No).on(0, [2, 2], [3, 3], [8; 2]),
            op(Bshd, No).on(1, [2, 2], [0, 3], [8; 2]),
            op(Bshd, No).on(1, [2, 2], [3, 0], [8; 2]),
            op(Bhsd, No).on(1, [2, 2], [3, 3], [8, 0]),
            op(Bhsd, BottomRight).on(1, [2, 1], [5, 1], [64; 2]),
        ],
        edges: fast_dims.chain(odd_dims).chain(lengths).collect(),
        long: vec![
            op(Bhsd, No).on(65_537, [1, 1], [1, 2], [8; 2]),
            op(Bshd, No).on(1, [65_537; 2], [1, 2], [64; 2]),
        ],
        large: vec![
            op(Bhsd, Square).scaled(1.0).on(1, [40, 40], [390; 2], [128; 2]).items(1, everything),
            op(Bshd, No).scaled(1.0).on(2, [24, 8], [400, 270], [72; 2]).items(1, &[0]),
        ],
        cuttable: vec![
            op(Bshd, No).scaled(1.0).on(1, [2, 1], [5, 700], [64; 2]),
            op(Bhsd, BottomRight).scaled(1.0).on(1, [1, 1], [420, 300], [128; 2]),
            op(Bhsd, TopLeft).on(2, [2, 2], [150, 600], [20, 12]),
        ],
        cuts: &[Cut::Parallel, Cut::Reduced, Cut::Staged],
        batches: vec![
            op(Bhsd, No).scaled(2.0).on(1, [1, 1], [2100, 300], [128; 2]).items(2, &[0]),
            op(Bshd, No).scaled(2.0).on(1, [2, 2], [270, 400], [72; 2]).items(1, &[0]).items(2, everything),
            op(Bhsd, No).scaled(2.0).on(1, [1, 1], [270, 2100], [20; 2]).items(2, &[0]),
            op(Bhsd, Square).on(9, [3, 3], [140; 2], [64; 2]).items(0, everything).items(1, everything),
            op(Bhsd, No).on(260, [2, 1], [1, 140], [8; 2]).items(0, everything),
        ],
        giants: vec![op(Bhsd, No).scaled(1.0).on(1, [1, 1], [251, 5], [128; 2]).items(2, &[0]).past(
            31,
            DType::BF16,
            "queries",
        )],
        ..Row::new("attention", FLOATS, Data::Tame)
    }
}
