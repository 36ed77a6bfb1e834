//! The functions of each element, and `rope`.

use truespan::{Call, DType, Tensor, Value, ops};
use truespan_oracle::{self as oracle, Format, broadcast_at};

use super::{Answer, AnyCall, Case, FLOATS, Given, Op, Options, Row, case};
use crate::harness::Data;

type Build = for<'a> fn([Value<'a>; 3]) -> Call<'a, ops::Elementwise>;

#[derive(Clone, Copy)]
struct Function {
    name: &'static str,
    arity: usize,
    build: Build,
    /// Whether its last argument is the scalar 1.
    has_scalar: bool,
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl Op for Function {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        options.apply((self.build)([0, 1, 2].map(|at| inputs.get(at).map_or(1.into(), Value::from))))
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        let mut shape = vec![1; inputs.iter().map(|own| own.len()).max().unwrap_or(0)];
        for own in inputs {
            let dims = shape.iter_mut().rev().zip(own.iter().rev());
            dims.filter(|dim| *dim.1 != 1).for_each(|(all, own)| *all = *own);
        }
        shape
    }

    fn input(&self, at: usize, _: &[Vec<u64>]) -> Option<(Option<DType>, Data)> {
        (self.name == "where" && at == 0).then_some((Some(DType::Bool), Data::Mask))
    }

    fn dtype(&self, inputs: DType) -> DType {
        if ["equal", "less", "greater"].iter().any(|word| self.name.contains(word)) {
            DType::Bool
        } else {
            inputs
        }
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        let scalar = self.has_scalar.then(|| given.format().cast(oracle::Value::Int(1)));
        let arguments: Vec<_> =
            given.inputs.iter().map(|input| broadcast_at(*input, at)).chain(scalar).collect();
        Answer::Element(oracle::function(self.name, &arguments, given.format()))
    }

    fn terms(&self, _: &Given<'_>) -> u64 {
        if self.name == "gelu" { 500 } else { 30 }
    }
}

impl Function {
    /// The shapes go to the arguments in turn.
    fn on(self, shapes: &[&[u64]]) -> Case {
        let shapes: Vec<&[u64]> =
            shapes.iter().copied().cycle().take(self.arity - usize::from(self.has_scalar)).collect();
        case(self, &shapes)
    }

    fn row(self, dtypes: &[DType]) -> Row {
        let with_scalar = Self { has_scalar: self.arity > 1, ..self };
        Row {
            small: vec![self.on(&[&[2, 70]]), self.on(&[&[5, 6, 11], &[6, 1], &[11]])],
            degenerate: vec![self.on(&[&[]]), self.on(&[&[3, 0], &[1]]), with_scalar.on(&[&[9, 1]])],
            edges: vec![self.on(&[&[65, 131]]), with_scalar.on(&[&[20_011]])],
            long: vec![self.on(&[&[65_537, 3], &[3]])],
            cuttable: vec![self.on(&[&[301, 307], &[307]])],
            batches: vec![
                self.on(&[&[251, 509], &[509]]).items(0, if self.arity > 2 { &[0, 2] } else { &[0] }),
            ],
            ..Row::new(self.name, dtypes, Data::Varied)
        }
    }
}

macro_rules! rows {
    ($($dtypes:expr => $($name:ident($($argument:ident),+)),+;)+) => {
        vec![$($(Function {
            name: stringify!($name).trim_start_matches("r#"),
            arity: [$(stringify!($argument)),+].len(),
            build: |[$($argument),+, ..]| truespan::$name($($argument),+),
            has_scalar: false,
        }.row($dtypes)),+),+]
    };
}

pub fn functions() -> Vec<Row> {
    let numbers: Vec<DType> = DType::NUMERIC.iter().copied().filter(|&dtype| dtype != DType::Bool).collect();
    rows! {
        DType::NUMERIC => add(a, b), multiply(a, b), maximum(a, b), minimum(a, b), abs(x), r#where(c, a, b),
            clip(x, a, b), equal(a, b), not_equal(a, b), less(a, b), less_equal(a, b), greater(a, b),
            greater_equal(a, b);
        &numbers => subtract(a, b), negative(x);
        FLOATS => divide(a, b), exp(x), log(x), sqrt(x), tanh(x), sigmoid(x), silu(x), gelu(x), gelu_tanh(x);
    }
}

#[derive(Debug)]
struct Rope {
    interleaved: bool,
    tables: Option<DType>,
}

impl Op for Rope {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        options.apply(truespan::rope(&inputs[0], &inputs[1], &inputs[2]).interleaved(self.interleaved))
    }

    fn input(&self, at: usize, _: &[Vec<u64>]) -> Option<(Option<DType>, Data)> {
        (at > 0).then_some((self.tables, Data::Tame))
    }

    fn expect(&self, given @ Given { inputs, .. }: &Given<'_>, at: &[u64]) -> Answer {
        let (&column, row) = at.split_last().expect("there is a last axis");
        let (pairs, format): (u64, Format) = (inputs[1].shape()[inputs[1].shape().len() - 1], given.format());
        let read = |input: usize, column: u64| broadcast_at(inputs[input], &[row, &[column]].concat());
        if column >= 2 * pairs {
            return Answer::Element(oracle::Expected::exactly(read(0, column), format));
        }
        let (pair, other) = if self.interleaved {
            (column / 2, column ^ 1)
        } else {
            (column % pairs, (column + pairs) % (2 * pairs))
        };
        Answer::Element(oracle::rotation(
            [read(0, column), read(0, other)],
            [read(1, pair), read(2, pair)],
            other < column,
            format,
        ))
    }
}

pub fn rope() -> Row {
    let on = |interleaved: bool, x: &[u64], table: &[u64]| {
        case(Rope { interleaved, tables: interleaved.then_some(DType::F32) }, &[x, table, table])
    };
    Row {
        small: vec![on(false, &[2, 5, 3, 16], &[5, 1, 8]), on(true, &[2, 7, 21], &[7, 6])],
        degenerate: vec![on(false, &[2], &[1]), on(true, &[3, 4], &[0]), on(false, &[0, 4], &[2])],
        edges: vec![on(false, &[67, 5, 128], &[67, 1, 48]), on(true, &[5, 67, 80], &[67, 40])],
        long: vec![on(false, &[65_537, 4], &[65_537, 1])],
        cuttable: vec![on(false, &[301, 3, 128], &[301, 1, 48]), on(true, &[3, 301, 72], &[301, 36])],
        batches: vec![on(false, &[251, 4, 128], &[251, 1, 48]).items(0, &[0, 1, 2])],
        ..Row::new("rope", FLOATS, Data::Tame)
    }
}
