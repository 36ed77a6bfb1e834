//! `attention`.

use truespan::AttentionLayout::{Bhsd, Bshd};
use truespan::Causal::{BottomRight, No, Square, TopLeft};
use truespan::{AttentionLayout, Call, Causal, DType, Tensor, ops};
use truespan_oracle as oracle;

use super::{Answer, AnyCall, Case, Cut, FLOATS, Given, Op, Options, Row, case};
use crate::harness::Data;

#[derive(Clone, Copy, Debug)]
pub(super) struct Attention {
    pub layout: AttentionLayout,
    pub causal: Causal,
    pub scale: Option<f64>,
    pub window: Option<[u64; 2]>,
    pub softcap: Option<f64>,
    /// The dtype of the mask, where a case has one and it is not the others'.
    pub mask: Option<DType>,
    /// Whether the mask has whole blocks that are closed or open.
    pub in_patches: bool,
    /// Whether the result is the log-sum-exp.
    pub gives_lse: bool,
}

pub(super) fn op(layout: AttentionLayout, causal: Causal) -> Attention {
    Attention {
        layout,
        causal,
        scale: None,
        window: None,
        softcap: None,
        mask: None,
        in_patches: false,
        gives_lse: false,
    }
}

impl Attention {
    fn length(&self, given: &Given<'_>, input: usize) -> u64 {
        given.inputs[input].shape()[if self.layout == Bshd { 1 } else { 2 }]
    }

    pub fn scaled(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    pub fn windowed(self, left: u64, right: u64) -> Self {
        Self { window: Some([left, right]), ..self }
    }

    pub fn capped(self, softcap: f64) -> Self {
        Self { softcap: Some(softcap), ..self }
    }

    /// Each pair is of queries and keys, but the head dims, which are of keys and values.
    pub fn on(self, batch: u64, heads: [u64; 2], lengths: [u64; 2], dims: [u64; 2]) -> Case {
        let shape = |side: usize, dim| match self.layout {
            Bshd => [batch, lengths[side], heads[side], dim],
            _ => [batch, heads[side], lengths[side], dim],
        };
        case(self, &[&shape(0, dims[0]), &shape(1, dims[0]), &shape(1, dims[1])])
    }

    /// Likewise, with a mask whose first two axes are `lead`.
    pub fn masked(
        self,
        mask: Option<DType>,
        lead: [u64; 2],
        batch: u64,
        heads: [u64; 2],
        lengths: [u64; 2],
        dims: [u64; 2],
    ) -> Case {
        let mut case = Self { mask, ..self }.on(batch, heads, lengths, dims);
        case.shapes.push([lead, lengths].concat());
        case
    }

    pub fn build<'a>(&self, inputs: &'a [Tensor]) -> Call<'a, ops::Attention> {
        let [left, right] = self.window.map_or([None; 2], |window| window.map(Some));
        let mut call = truespan::attention(&inputs[0], &inputs[1], &inputs[2])
            .layout(self.layout)
            .causal(self.causal)
            .window(left, right);
        if let Some(scale) = self.scale {
            call = call.scale(scale);
        }
        if let Some(softcap) = self.softcap {
            call = call.softcap(softcap);
        }
        if let Some(mask) = inputs.get(3) { call.mask(mask) } else { call }
    }

    /// The first three axes as batch, heads and queries, or the other way round.
    fn reordered(&self, at: &[u64]) -> Vec<u64> {
        if self.layout == Bshd { vec![at[0], at[2], at[1]] } else { at[..3].to_vec() }
    }
}

impl Op for Attention {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        let op = *self;
        match self.gives_lse {
            true => options.apply_to_one_of_two(true, move || op.build(inputs).return_lse()),
            false => options.apply(self.build(inputs)),
        }
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        if self.gives_lse { self.reordered(inputs[0]) } else { [&inputs[0][..3], &inputs[2][3..]].concat() }
    }

    fn input(&self, at: usize, shapes: &[Vec<u64>]) -> Option<(Option<DType>, Data)> {
        (at == 3).then(|| (self.mask, if self.in_patches { Data::Patches(shapes[3][3]) } else { Data::Mask }))
    }

    fn dtype(&self, inputs: DType) -> DType {
        if self.gives_lse { DType::F32 } else { inputs }
    }

    fn expect(&self, given @ Given { inputs, .. }: &Given<'_>, at: &[u64]) -> Answer {
        let own = if self.causal == BottomRight {
            self.length(given, 1) as i64 - self.length(given, 0) as i64
        } else {
            0
        };
        let attention = oracle::Attention {
            scale: self.scale,
            diagonal: if self.causal == No { self.window.map(|[_, right]| right as i64) } else { Some(own) },
            trailing: self.window.map(|[left, _]| own - left as i64),
            softcap: self.softcap,
            sequence_first: self.layout == Bshd,
            is_rough: false,
        };
        let row = |at: &[u64]| {
            attention.masked_row(
                [inputs[0], inputs[1], inputs[2]],
                inputs.get(3).copied(),
                given.format(),
                at,
            )
        };
        if self.gives_lse { Answer::Element(row(&self.reordered(at)).1) } else { Answer::Row(row(at).0) }
    }

    fn terms(&self, given: &Given<'_>) -> u64 {
        self.length(given, 1) * (given.inputs[1].shape()[3] + given.inputs[2].shape()[3])
    }
}

/// The default scale gives nearly even weights on this data; larger ones make the maximum move.
pub fn attention() -> Row {
    let fast_dims = [64, 72, 80, 128].into_iter().flat_map(|dim| {
        [
            op(Bhsd, No).scaled(0.7).on(1, [2, 2], [dim + 65, 3 * dim + 197], [dim; 2]),
            op(Bshd, Square).on(2, [2, 1], [dim + 193; 2], [dim; 2]),
        ]
    });
    let odd_dims = [[8, 8], [20, 20], [96, 96], [160, 160], [256, 256], [64, 128], [128, 64], [33, 7]];
    let odd_dims = odd_dims.map(|dims| op(Bshd, No).scaled(0.5).on(1, [2, 2], [35, 263], dims));
    let wide_dims = [[512, 512], [300, 261], [512, 40], [16, 400]];
    let wide_dims = wide_dims.map(|dims| op(Bhsd, BottomRight).scaled(0.3).on(1, [1, 1], [131, 140], dims));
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
        op(Bhsd, BottomRight).on(1, [1, 1], [5, 35], [4100, 9]),
        op(Bhsd, No).on(1, [1, 1], [3, 17], [9, 8192]),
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
        edges: fast_dims.chain(odd_dims).chain(wide_dims).chain(lengths).collect(),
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
            op(Bhsd, No).scaled(1.0).on(1, [1, 1], [70, 600], [8, 264]),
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
