//! `full` and `random.normal`.

use truespan::{DType, Tensor};
use truespan_oracle::{self as oracle, Expected, Value};

use super::{Answer, AnyCall, Case, FLOATS, Given, Op, Options, Row, case};
use crate::harness::Data;

#[derive(Debug)]
struct Full(Vec<u64>);

/// No float dtype holds it exactly, and integers drop its fraction.
const VALUE: f64 = 101.3;

impl Op for Full {
    fn call<'a>(&self, _: &'a [Tensor], dtype: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        options.apply(truespan::full(&self.0, VALUE, dtype))
    }

    fn shape(&self, _: &[&[u64]]) -> Vec<u64> {
        self.0.clone()
    }

    fn expect(&self, given: &Given<'_>, _: &[u64]) -> Answer {
        Answer::Element(Expected::exactly(Value::Float(VALUE), given.format()))
    }
}

pub fn full() -> Row {
    let of = |shapes: &[&[u64]]| shapes.iter().map(|shape| case(Full(shape.to_vec()), &[])).collect();
    Row {
        small: of(&[&[2, 70], &[5, 18, 33]]),
        degenerate: of(&[&[], &[0], &[1, 7, 1]]),
        edges: of(&[&[63], &[257, 130], &[300_007]]),
        cuttable: of(&[&[601, 307]]),
        ..Row::new("full", DType::NUMERIC, Data::Tame)
    }
}

#[derive(Debug)]
struct Normal {
    shape: Vec<u64>,
    offset: u64,
}

const SEED: u64 = 0x0123_4567_89ab_cdef;

impl Op for Normal {
    fn call<'a>(&self, _: &'a [Tensor], dtype: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        options.apply(truespan::random::normal(&self.shape, SEED).offset(self.offset).dtype(dtype))
    }

    fn shape(&self, _: &[&[u64]]) -> Vec<u64> {
        self.shape.clone()
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        let index = at.iter().zip(&self.shape).fold(0, |index, (at, extent)| index * extent + at);
        Answer::Element(oracle::normal(SEED, self.offset + index, given.format()))
    }
}

pub fn normal() -> Row {
    let from = |offset: u64, shape: &[u64]| -> Case { case(Normal { shape: shape.to_vec(), offset }, &[]) };
    let across = |bits: u32| from((1 << bits) - 501, &[1003]);
    Row {
        small: vec![from(0, &[2, 70]), from((1 << 34) - 999, &[5, 18, 33])],
        degenerate: vec![from(3, &[]), from(u64::MAX, &[1]), from(0, &[0, 2])],
        edges: [24, 31, 32, 33, 34, 63]
            .map(across)
            .into_iter()
            .chain([from(u64::MAX - 1002, &[1003]), from(2, &[150_001]), from(1, &[257, 130])])
            .collect(),
        cuttable: vec![from((1 << 32) - 7777, &[401, 307])],
        ..Row::new("normal", FLOATS, Data::Tame)
    }
}
