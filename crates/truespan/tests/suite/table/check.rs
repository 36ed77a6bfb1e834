//! `check`. Its findings stand as a result: the three counts, then the first bad coordinates.

use truespan::{DType, Explanation, Findings, Result, Tensor};
use truespan_oracle::{self as oracle, Expected, Format, Value};

use super::{Answer, AnyCall, Case, Cut, Given, Op, Options, Row, case};
use crate::harness::Data;

#[derive(Debug)]
struct Check {
    min: Option<f64>,
    max: Option<f64>,
}

struct Counting<'a> {
    call: Box<dyn AnyCall + 'a>,
    rank: usize,
}

impl AnyCall for Counting<'_> {
    fn explain(&self) -> Result<Explanation> {
        self.call.explain()
    }

    fn run(&self) -> Result<Tensor> {
        let words = match self.call.run() {
            Ok(_) => vec![0; 3 + self.rank],
            Err(error) => {
                let Findings { nan, infinite, out_of_range, index, .. } =
                    error.findings().ok_or(error.clone())?;
                [&[*nan, *infinite, *out_of_range], &index[..]].concat()
            }
        };
        Tensor::from_slice(&words, &[words.len() as u64])
    }

    fn verify(self: Box<Self>, result: &Tensor) -> Result<u64> {
        self.call.verify(result)
    }
}

impl Op for Check {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        let mut call = truespan::check(&inputs[0]);
        if let Some(min) = self.min {
            call = call.min(min);
        }
        if let Some(max) = self.max {
            call = call.max(max);
        }
        Box::new(Counting { call: options.apply(call), rank: inputs[0].rank() })
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        vec![3 + inputs[0].len() as u64]
    }

    fn dtype(&self, _: DType) -> DType {
        DType::U64
    }

    fn expect(&self, given: &Given<'_>, _: &[u64]) -> Answer {
        let x = given.inputs[0];
        let found = oracle::check(x, given.format(), self.min.map(Value::Float), self.max.map(Value::Float));
        let first = found.first.unwrap_or(vec![0; x.shape().len()]);
        let words = [found.nan, found.infinite, found.out_of_range].into_iter().chain(first);
        Answer::Row(
            words.map(|word| Expected::exactly(Value::Int(word.into()), Format::Unsigned(64))).collect(),
        )
    }
}

fn within(min: Option<f64>, max: Option<f64>, shape: &[u64]) -> Case {
    case(Check { min, max }, &[shape])
}

pub fn check() -> Row {
    let loose = |shape| within(Some(-1.5), Some(1.0), shape);
    Row {
        takes_out: false,
        small: vec![
            loose(&[2, 999]),
            within(None, None, &[5, 38, 33]),
            within(Some(-0.99), Some(0.9), &[37, 21]),
        ],
        degenerate: vec![within(Some(2.0), None, &[]), loose(&[0, 3]), within(None, Some(-2.0), &[1, 7, 1])],
        edges: vec![
            loose(&[300_007]),
            loose(&[257, 130]),
            within(Some(0.0), None, &[4099, 3]),
            within(None, Some(-0.0), &[1031]),
            within(Some(0.1), Some(0.7), &[1031]),
            within(Some(-1e30), Some(1e30), &[40_001]),
        ],
        cuttable: vec![loose(&[3, 211, 307])],
        cuts: &[Cut::Reduced],
        ..Row::new("check", DType::NUMERIC, Data::Flawed)
    }
}
