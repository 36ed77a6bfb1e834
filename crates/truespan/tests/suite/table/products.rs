//! `matmul` and `linear`.

use truespan::{DType, Tensor};
use truespan_oracle as oracle;

use super::{Answer, AnyCall, Case, Cut, Given, Op, Options, Row, case};
use crate::harness::Data;

const CUTS: &[Cut] = &[Cut::Parallel, Cut::Reduced, Cut::Staged];

#[derive(Debug)]
struct Matmul;

impl Op for Matmul {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        options.apply(truespan::matmul(&inputs[0], &inputs[1]))
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        let [a, b] = [0, 1].map(|side| inputs[side].iter().rev().copied().collect::<Vec<u64>>());
        let batch = (2..a.len().max(b.len())).map(|at| match a.get(at) {
            None | Some(1) => b.get(at).copied().unwrap_or(1),
            Some(&extent) => extent,
        });
        batch.rev().chain(a.get(1).copied()).chain((b.len() > 1).then_some(b[0])).collect()
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        Answer::Element(oracle::matmul(given.inputs[0], given.inputs[1], given.format(), at))
    }

    fn terms(&self, given: &Given<'_>) -> u64 {
        summed_length(given)
    }
}

fn summed_length(given: &Given<'_>) -> u64 {
    given.inputs[0].shape().last().copied().unwrap_or(1)
}

fn product(a: &[u64], b: &[u64]) -> Case {
    case(Matmul, &[a, b])
}

fn mkn([m, k, n]: [u64; 3]) -> Case {
    product(&[m, k], &[k, n])
}

pub fn matmul() -> Row {
    let tiles = [
        [7, 9, 15],
        [8, 16, 16],
        [17, 31, 17],
        [63, 65, 63],
        [64, 64, 64],
        [65, 8, 129],
        [127, 72, 255],
        [128, 128, 256],
        [129, 40, 264],
        [257, 33, 127],
        [520, 136, 520],
    ];
    let few_columns = (1..=9).map(|n| [60 + n, 250 + 3 * n, n]);
    let few_rows = [1, 2, 3, 4, 5, 8, 9].map(|m| [m, 264, 120 + 8 * m + m % 2]);
    let chunks =
        [[19, 2047, 24], [9, 2048, 40], [20, 2049, 17], [136, 6408, 72], [35, 8200, 1], [18, 6151, 8]];
    let long = [[3, (1 << 17) + 9, 1], [2, (1 << 17) + 8, 16]];
    let wide = [[4099, 5, 1], [1, 3, 4099], [2, 520, 1100], [1100, 1, 70]];
    let shapes = tiles.into_iter().chain(few_columns).chain(few_rows).chain(chunks).chain(long).chain(wide);
    let stacked = [product(&[3, 130, 72], &[3, 72, 136]), product(&[5, 33, 300], &[5, 300, 2])];
    let rows = |shape| mkn(shape).items(0, &[0]);
    Row {
        small: vec![
            product(&[2, 2, 64], &[2, 64, 16]),
            mkn([37, 72, 40]),
            product(&[35, 70], &[70]),
            mkn([21, 40, 3]),
            product(&[2, 1, 5, 2], &[3, 2, 11]),
        ],
        degenerate: vec![
            product(&[9], &[9]),
            product(&[9], &[2, 9, 12]),
            product(&[2, 3, 9], &[9]),
            product(&[0, 2, 3], &[3, 4]),
            mkn([1, 1, 1]),
            mkn([5, 1, 12]),
            mkn([3, 0, 4]),
            mkn([0, 3, 4]),
            mkn([3, 4, 0]),
        ],
        edges: shapes.map(mkn).chain(stacked).collect(),
        long: vec![
            product(&[65_537, 2, 3], &[65_537, 3, 9]),
            product(&[65_537, 2, 3], &[65_537, 3, 1]),
            mkn([1, (1 << 22) + 24, 1]),
        ],
        large: vec![rows([4090, 328, 2040]), rows([1400, 136, 1400])],
        cuttable: vec![
            mkn([9, 4500, 24]),
            mkn([300, 40, 280]),
            mkn([70, 9000, 1]),
            mkn([23, 4200, 5]),
            product(&[3, 1, 4, 24], &[5, 24, 16]),
        ],
        cuts: CUTS,
        least_window: 64 << 10,
        batches: vec![
            rows([300, 4096, 64]),
            rows([2100, 136, 72]),
            rows([2100, 520, 1]),
            rows([270, 4200, 1]),
            rows([270, 2100, 8]),
            rows([270, 300, 9]),
            product(&[260, 5, 72], &[260, 72, 24]).items(0, &[0, 1]),
        ],
        giants: vec![
            rows([251, 1021, 1]).past(32, DType::F16, "one_column"),
            rows([251, 1021, 3]).past(31, DType::F32, "three_columns"),
        ],
        ..Row::new("matmul", DType::NUMERIC, Data::Tame)
    }
}

#[derive(Debug)]
struct Linear;

impl Op for Linear {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        options.apply(truespan::linear(&inputs[0], &inputs[1], inputs.get(2)))
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        [&inputs[0][..inputs[0].len() - 1], &inputs[1][..1]].concat()
    }

    fn expect(&self, given @ Given { inputs, .. }: &Given<'_>, at: &[u64]) -> Answer {
        Answer::Element(oracle::linear(inputs[0], inputs[1], inputs.get(2).copied(), given.format(), at))
    }

    fn terms(&self, given: &Given<'_>) -> u64 {
        summed_length(given)
    }
}

fn biased(x: &[u64], features: u64) -> Case {
    case(Linear, &[x, &[features, x[x.len() - 1]], &[features]])
}

pub fn linear() -> Row {
    Row {
        small: vec![biased(&[2, 19, 40], 24), biased(&[11, 33], 2)],
        degenerate: vec![
            biased(&[7], 12),
            biased(&[3, 0], 4),
            biased(&[0, 3], 4),
            case(Linear, &[&[1, 5], &[1, 5]]),
        ],
        edges: vec![
            biased(&[2, 129, 136], 264),
            biased(&[1, 2056], 517),
            biased(&[3, 4104], 130),
            biased(&[131, 2100], 7),
            case(Linear, &[&[65, 200], &[129, 200]]),
        ],
        long: vec![biased(&[65_537, 3], 2), biased(&[2, 3], 65_537)],
        large: vec![biased(&[2040, 200], 1528).items(0, &[0]), biased(&[6200, 72], 1272).items(0, &[0])],
        cuttable: vec![biased(&[7, 4500], 17), biased(&[2, 150, 24], 280), biased(&[40, 9000], 2)],
        cuts: CUTS,
        least_window: 64 << 10,
        batches: vec![
            biased(&[270, 2104], 40).items(0, &[0]),
            biased(&[20, 19, 72], 264).items(0, &[0]).items(1, &[0]),
        ],
        giants: vec![biased(&[251, 8], 264).items(0, &[0]).past(32, DType::BF16, "output")],
        ..Row::new("linear", DType::NUMERIC, Data::Tame)
    }
}
