//! `take`, `scatter` and `concat`.

use truespan::{DType, Tensor};
use truespan_oracle::{self as oracle, Expected, Source, broadcast_at, for_each_point};

use super::{Answer, AnyCall, Case, Cut, Given, Op, Options, Row, case, movable};
use crate::harness::Data;

/// The axis, and the indices' dtype.
#[derive(Clone, Copy, Debug)]
struct Take(usize, DType);

fn position(indices: &dyn Source, at: &[u64], length: u64) -> u64 {
    indices.at(at).whole().rem_euclid(length.into()) as u64
}

impl Op for Take {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        options.apply(truespan::take(&inputs[0], &inputs[1], self.0 as i64))
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        [&inputs[0][..self.0], inputs[1], &inputs[0][self.0 + 1..]].concat()
    }

    fn input(&self, at: usize, shapes: &[Vec<u64>]) -> Option<(Option<DType>, Data)> {
        (at == 1).then_some((Some(self.1), Data::Indices(shapes[0][self.0])))
    }

    fn expect(&self, given @ Given { inputs, .. }: &Given<'_>, at: &[u64]) -> Answer {
        let (axis, end) = (self.0, self.0 + inputs[1].shape().len());
        let chosen = position(inputs[1], &at[axis..end], inputs[0].shape()[axis]);
        Answer::Element(Expected::exactly(
            inputs[0].at(&[&at[..axis], &[chosen], &at[end..]].concat()),
            given.bits(),
        ))
    }
}

/// A row of an op that is given `x`'s shape, the indices' and a [`Take`].
fn indexing(
    name: &'static str,
    dtypes: &[DType],
    data: Data,
    on: impl Fn(&[u64], &[u64], Take) -> Case,
) -> Row {
    let [narrow, wide] = [DType::I32, DType::I64].map(|dtype| move |axis| Take(axis, dtype));
    Row {
        small: vec![
            on(&[7, 70], &[2, 5], wide(0)),
            on(&[2, 5, 33], &[19], narrow(2)),
            on(&[2, 9, 3], &[4], narrow(1)),
        ],
        degenerate: vec![
            on(&[4], &[], wide(0)),
            on(&[3, 2], &[0], wide(0)),
            on(&[0, 2], &[3], Take(1, DType::I8)),
            on(&[1, 1], &[5], Take(0, DType::U8)),
        ],
        edges: vec![
            on(&[300, 128], &[517], wide(0)),
            on(&[70_001], &[4099], narrow(0)),
            on(&[33, 5], &[3, 67], wide(1)),
        ],
        long: vec![on(&[3, 2], &[65_537], narrow(0)), on(&[65_537, 3], &[2], wide(1))],
        cuttable: vec![on(&[211, 307], &[401], wide(0)), on(&[2, 1009], &[20_011], narrow(1))],
        cuts: &[Cut::Parallel, Cut::Reduced],
        ..Row::new(name, dtypes, data)
    }
}

pub fn take() -> Row {
    let on = |x: &[u64], indices: &[u64], op: Take| case(op, &[x, indices]);
    let batches = vec![on(&[251, 9, 127], &[7], Take(1, DType::I32)).items(0, &[0])];
    Row { batches, only_moves: true, ..indexing("take", &movable(), Data::Bits, on) }
}

#[derive(Debug)]
struct Scatter {
    take: Take,
    adds: bool,
}

impl Op for Scatter {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        let call = truespan::scatter(&inputs[0], &inputs[1], &inputs[2], self.take.0 as i64);
        options.apply(if self.adds { call.adding() } else { call })
    }

    fn input(&self, at: usize, shapes: &[Vec<u64>]) -> Option<(Option<DType>, Data)> {
        self.take.input(at, shapes)
    }

    fn expect(&self, given @ Given { inputs, shape, .. }: &Given<'_>, at: &[u64]) -> Answer {
        let (axis, mut values) = (self.take.0, vec![inputs[0].at(at)]);
        for_each_point(inputs[1].shape(), |update| {
            if position(inputs[1], update, shape[axis]) == at[axis] {
                values.push(broadcast_at(inputs[2], &[&at[..axis], update, &at[axis + 1..]].concat()));
            }
        });
        Answer::Element(match self.adds {
            true => oracle::reduce("sum", &values, given.format()),
            false => Expected::exactly(values[values.len() - 1], given.bits()),
        })
    }

    fn terms(&self, given: &Given<'_>) -> u64 {
        4 * given.inputs[1].shape().iter().product::<u64>()
    }
}

fn scattering(name: &'static str, dtypes: &[DType], adds: bool) -> Row {
    let on = |x: &[u64], indices: &[u64], take: Take| {
        case(Scatter { take, adds }, &[x, indices, &take.shape(&[x, indices])])
    };
    let mut row = indexing(name, dtypes, if adds { Data::Tame } else { Data::Bits }, on);
    row.edges.push(case(Scatter { take: Take(0, DType::I32), adds }, &[&[9, 70], &[30], &[70]]));
    if adds {
        // Enough updates for wide totals, and few enough that only repeated positions get one.
        row.edges.push(on(&[301, 17], &[260], Take(0, DType::I64)));
        row.cuttable.push(on(&[4201, 17], &[260], Take(0, DType::I32)));
    }
    Row {
        batches: vec![on(&[251, 9, 127], &[7], Take(1, DType::I32)).items(0, &[0, 2])],
        only_moves: !adds,
        ..row
    }
}

pub fn scatter() -> Vec<Row> {
    vec![scattering("scatter", &movable(), false), scattering("scatter_add", DType::NUMERIC, true)]
}

#[derive(Debug)]
struct Concat(usize);

impl Op for Concat {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        options.apply(truespan::concat(inputs, self.0 as i64))
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        let mut shape = inputs[0].to_vec();
        shape[self.0] = inputs.iter().map(|input| input[self.0]).sum();
        shape
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        let (mut at, mut input) = (at.to_vec(), 0);
        while let Some(later) = at[self.0].checked_sub(given.inputs[input].shape()[self.0]) {
            (at[self.0], input) = (later, input + 1);
        }
        Answer::Element(Expected::exactly(given.inputs[input].at(&at), given.bits()))
    }
}

pub fn concat() -> Row {
    let on = |axis: usize, shapes: &[&[u64]]| case(Concat(axis), shapes);
    Row {
        small: vec![on(1, &[&[2, 70], &[2, 3], &[2, 19]]), on(0, &[&[2, 5, 9], &[3, 5, 9]])],
        degenerate: vec![on(0, &[&[1]]), on(1, &[&[3, 0], &[3, 2], &[3, 0]]), on(1, &[&[0, 2], &[0, 1]])],
        edges: vec![on(1, &[&[67, 1][..]; 9]), on(1, &[&[3, 64, 33], &[3, 65, 33]])],
        long: vec![on(1, &[&[65_537, 2], &[65_537, 1]])],
        cuttable: vec![on(1, &[&[211, 307], &[211, 101]])],
        batches: vec![on(1, &[&[251, 1001], &[251, 20]]).items(0, &[0, 1])],
        only_moves: true,
        ..Row::new("concat", &movable(), Data::Bits)
    }
}
