//! Ops with no input.

use truespan::{DType, Tensor, random};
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
        only_moves: true,
        ..Row::new("full", DType::NUMERIC, Data::Tame)
    }
}

#[derive(Debug)]
struct Arange(u64);

impl Op for Arange {
    fn call<'a>(&self, _: &'a [Tensor], dtype: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        options.apply(truespan::arange(self.0, dtype))
    }

    fn shape(&self, _: &[&[u64]]) -> Vec<u64> {
        vec![self.0]
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        Answer::Element(Expected::exactly(Value::Int(at[0].into()), given.format()))
    }
}

pub fn arange() -> Row {
    let of = |counts: &[u64]| counts.iter().map(|&count| case(Arange(count), &[])).collect();
    Row {
        small: of(&[70, 2, 1500]),
        degenerate: of(&[0, 1]),
        edges: of(&[4099, 65_504]),
        cuttable: of(&[65_003]),
        ..Row::new("arange", &[&[DType::I32, DType::I64], FLOATS].concat(), Data::Tame)
    }
}

#[derive(Debug)]
struct Random {
    name: &'static str,
    shape: Vec<u64>,
    offset: u64,
}

const SEED: u64 = 0x0123_4567_89ab_cdef;

impl Random {
    /// All of the dtype's values at offset zero, and otherwise a range that is no power of two.
    fn range(&self, dtype: DType) -> [i128; 2] {
        let (least, most) = dtype.integer_range().unwrap_or((0, 1));
        if self.offset == 0 { [least, most + 1] } else { [least / 3, most / 7 * 5 + 1] }
    }
}

impl Op for Random {
    fn call<'a>(&self, _: &'a [Tensor], dtype: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        let [low, high] = self.range(dtype);
        let call = match self.name {
            "normal" => random::normal(&self.shape, SEED),
            "uniform" => random::uniform(&self.shape, SEED),
            _ => random::integers(low, high, &self.shape, SEED),
        };
        options.apply(call.offset(self.offset).dtype(dtype))
    }

    fn shape(&self, _: &[&[u64]]) -> Vec<u64> {
        self.shape.clone()
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        let position =
            self.offset + at.iter().zip(&self.shape).fold(0, |index, (at, extent)| index * extent + at);
        Answer::Element(match self.name {
            "normal" => oracle::normal(SEED, position, given.format()),
            "uniform" => oracle::uniform(SEED, position, given.format()),
            _ => oracle::integer(SEED, position, self.range(given.dtype), given.format()),
        })
    }
}

pub fn random() -> Vec<Row> {
    let integers = [DType::Bool, DType::U8, DType::I8, DType::I32, DType::I64];
    vec![drawing("normal", FLOATS), drawing("uniform", FLOATS), drawing("integers", &integers)]
}

fn drawing(name: &'static str, dtypes: &[DType]) -> Row {
    let from =
        |offset: u64, shape: &[u64]| -> Case { case(Random { name, shape: shape.to_vec(), offset }, &[]) };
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
        ..Row::new(name, dtypes, Data::Tame)
    }
}
