//! Reductions, `cumsum`, `softmax` and the norms.

use truespan::{Call, ConvLayout, DType, Tensor, ops};
use truespan_oracle::{self as oracle, Source, Value, broadcast_at, for_each_point};

use super::{Answer, AnyCall, Case, Cut, FLOATS, Given, Op, Options, Row, case};
use crate::harness::{Data, format_of};

/// The elements of `x` that differ from `at` only on `axes`, in row-major order.
fn row_of(x: &dyn Source, axes: &[usize], at: &[u64]) -> Vec<Value> {
    let Some((&last, outer)) = axes.split_last() else { return vec![x.at(at)] };
    let (mut through, mut row) = (at.to_vec(), Vec::new());
    for_each_point(&outer.iter().map(|&axis| x.shape()[axis]).collect::<Vec<_>>(), |point| {
        outer.iter().zip(point).for_each(|(&axis, &position)| through[axis] = position);
        row.extend(x.line(&through, last));
    });
    row
}

/// The answer at `at`, from those of its whole line along `axis`.
fn along(axis: usize, at: &[u64], line: Vec<oracle::Expected>) -> Answer {
    if axis + 1 == at.len() { Answer::Row(line) } else { Answer::Element(line[at[axis] as usize]) }
}

/// A row of an op that works along the given axes of a shape.
fn table(name: &'static str, dtypes: &[DType], data: Data, on: impl Fn(&[u64], &[usize]) -> Case) -> Row {
    let (short, sides) = ([3, 31, 64, 257, 1025, 8191, 8193, 40_001], [[9, 300], [257, 70], [8300, 5]]);
    let edges =
        short.map(|length| on(&[7, length], &[1])).into_iter().chain(sides.map(|shape| on(&shape, &[0])));
    Row {
        small: vec![on(&[2, 3, 70], &[2]), on(&[2, 19, 5], &[1])],
        degenerate: vec![on(&[1], &[0]), on(&[0, 3], &[1]), on(&[4, 1], &[1]), on(&[1, 6], &[0])],
        edges: edges.collect(),
        long: vec![on(&[65_537, 3], &[1]), on(&[4_500_001], &[0])],
        cuttable: vec![on(&[2, 150_001], &[1]), on(&[1100, 53], &[0])],
        cuts: &[Cut::Parallel, Cut::Reduced],
        batches: vec![
            on(&[260, 300], &[1]).items(0, &[0]),
            on(&[18, 20_011], &[1]).items(0, &[0]),
            on(&[18, 600, 9], &[1]).items(0, &[0]),
        ],
        ..Row::new(name, dtypes, data)
    }
}

#[derive(Clone, Debug)]
struct Reduce {
    name: &'static str,
    build: fn(&Tensor) -> Call<'_, ops::Reduce>,
    axes: Option<Vec<usize>>,
    keeps_dims: bool,
    dtype: Option<DType>,
}

impl Reduce {
    fn axes(&self, rank: usize) -> Vec<usize> {
        self.axes.clone().unwrap_or_else(|| (0..rank).collect())
    }
}

impl Op for Reduce {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        let mut call = (self.build)(&inputs[0]).keepdims(self.keeps_dims);
        if let Some(axes) = &self.axes {
            call = call.axes(&axes.iter().map(|&axis| axis as i64).collect::<Vec<_>>());
        }
        options.apply(if let Some(dtype) = self.dtype { call.dtype(dtype) } else { call })
    }

    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        let (x, axes) = (inputs[0], self.axes(inputs[0].len()));
        if self.name == "cumsum" {
            return if self.axes.is_some() { x.to_vec() } else { vec![x.iter().product()] };
        }
        let left =
            |axis: usize| if axes.contains(&axis) { self.keeps_dims.then_some(1) } else { Some(x[axis]) };
        (0..x.len()).filter_map(left).collect()
    }

    fn dtype(&self, given: DType) -> DType {
        self.dtype.unwrap_or(match self.name {
            "any" | "all" => DType::Bool,
            "argmax" | "argmin" => DType::I64,
            "sum" | "cumsum" if !given.is_float() => DType::I64,
            "mean" if !given.is_float() => DType::F64,
            _ => given,
        })
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        let (x, format) = (given.inputs[0], format_of(self.dtype(given.dtype)));
        let (rank, mut kept) = (x.shape().len(), at.iter().copied());
        let axes = self.axes(rank);
        let is_in_result =
            |axis| self.keeps_dims || !axes.contains(&axis) || (self.name == "cumsum" && self.axes.is_some());
        let through: Vec<u64> =
            (0..rank).map(|axis| is_in_result(axis).then(|| kept.next()).flatten().unwrap_or(0)).collect();
        let row = row_of(x, &axes, &through);
        match self.name {
            "cumsum" => along(
                self.axes.as_ref().map_or(0, |axes| axes[0]),
                at,
                oracle::running_sums(&row, format).collect(),
            ),
            name => Answer::Element(oracle::reduce(name, &row, format)),
        }
    }

    fn terms(&self, given: &Given<'_>) -> u64 {
        let shape = given.inputs[0].shape();
        4 * self.axes(shape.len()).iter().map(|&axis| shape[axis]).product::<u64>()
    }
}

fn reduction(name: &'static str, build: fn(&Tensor) -> Call<'_, ops::Reduce>, data: Data) -> Row {
    let op = Reduce { name, build, axes: None, keeps_dims: false, dtype: None };
    let on = |shape: &[u64], axes: &[usize]| case(Reduce { axes: Some(axes.into()), ..op.clone() }, &[shape]);
    let mut row = table(name, DType::NUMERIC, data, on);
    row.degenerate.push(case(op.clone(), &[&[]]));
    row.small.push(case(op.clone(), &[&[3, 2, 45]]));
    row.edges.push(case(op.clone(), &[&[131, 517]]));
    row.cuttable.push(case(op.clone(), &[&[301, 517]]));
    if name == "cumsum" {
        row.giants.push(on(&[61, 64, 64], &[2]).items(0, &[0]).past(32, DType::F16, "blocks"));
        row.edges.push(case(Reduce { dtype: Some(DType::F32), ..op.clone() }, &[&[70_001]]));
    } else if !name.starts_with("arg") {
        row.small
            .push(case(Reduce { axes: Some(vec![0, 2]), keeps_dims: true, ..op.clone() }, &[&[5, 2, 37]]));
        row.edges.extend([on(&[40, 3, 300], &[0, 2]), on(&[300, 3, 5], &[0, 2]), on(&[4, 5], &[])]);
    }
    if ["sum", "mean"].contains(&name) {
        row.edges.push(case(Reduce { dtype: Some(DType::F32), ..op.clone() }, &[&[9001]]));
    }
    row.degenerate.extend(["sum", "mean", "any", "all", "cumsum"].contains(&name).then(|| on(&[3, 0], &[1])));
    row
}

pub fn reductions() -> Vec<Row> {
    vec![
        reduction("sum", truespan::sum, Data::Tame),
        reduction("mean", truespan::mean, Data::Tame),
        reduction("cumsum", truespan::cumsum, Data::Tame),
        reduction("max", truespan::max, Data::Peaked),
        reduction("min", truespan::min, Data::Peaked),
        reduction("argmax", truespan::argmax, Data::Peaked),
        reduction("argmin", truespan::argmin, Data::Peaked),
        reduction("any", truespan::any, Data::Mostly(false)),
        reduction("all", truespan::all, Data::Mostly(true)),
    ]
}

#[derive(Debug)]
struct Softmax(usize);

impl Op for Softmax {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        options.apply(truespan::softmax(&inputs[0], self.0 as i64))
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer {
        along(self.0, at, oracle::softmax(&given.inputs[0].line(at, self.0), given.format()))
    }

    fn terms(&self, given: &Given<'_>) -> u64 {
        12 * given.shape[self.0]
    }
}

pub fn softmax() -> Row {
    table("softmax", FLOATS, Data::Scores, |shape, axes| case(Softmax(axes[0]), &[shape]))
}

/// It has as many of a weight and a bias as its case has shapes for.
#[derive(Clone, Copy, Debug)]
struct Norm {
    name: &'static str,
    groups: u64,
    layout: ConvLayout,
    affine: Option<DType>,
    /// What `x` holds.
    data: Data,
}

const EPSILON: f64 = 3e-6;

impl Norm {
    fn channel_axis(&self, rank: usize) -> usize {
        if self.layout == ConvLayout::ChannelsLast { rank - 1 } else { 1 }
    }
}

impl Op for Norm {
    fn call<'a>(&self, inputs: &'a [Tensor], _: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a> {
        let (x, weight, bias) = (&inputs[0], inputs.get(1), inputs.get(2));
        let call = match self.name {
            "layer_norm" => truespan::layer_norm(x, weight, bias),
            "rms_norm" => truespan::rms_norm(x, weight),
            _ => truespan::group_norm(x, self.groups, weight, bias).layout(self.layout),
        };
        options.apply(call.eps(EPSILON))
    }

    fn input(&self, at: usize, _: &[Vec<u64>]) -> Option<(Option<DType>, Data)> {
        Some(if at == 0 { (None, self.data) } else { (self.affine, Data::Tame) })
    }

    fn expect(&self, given @ Given { inputs, shape, .. }: &Given<'_>, at: &[u64]) -> Answer {
        let (x, rank, channels) = (inputs[0], at.len(), self.channel_axis(at.len()));
        let norm =
            |row: Vec<Value>| oracle::Norm::new(&row, self.name != "rms_norm", EPSILON, given.format());
        let affine = |at: &[u64]| [1, 2].map(|input| inputs.get(input).map(|own| broadcast_at(*own, at)));
        if self.name == "group_norm" {
            let (each, space) = (
                shape[channels] / self.groups,
                (1..rank).filter(|&axis| axis != channels).collect::<Vec<_>>(),
            );
            let in_channel = |own| {
                row_of(
                    x,
                    &space,
                    &[&at[..channels], &[at[channels] / each * each + own], &at[channels + 1..]].concat(),
                )
            };
            let [weight, bias] = affine(&[at[channels]]);
            return Answer::Element(norm((0..each).flat_map(in_channel).collect()).of(
                x.at(at),
                weight,
                bias,
            ));
        }
        let axes: Vec<usize> =
            (rank - inputs.get(1).map_or(1, |weight| weight.shape().len())..rank).collect();
        let (norm, mut through) = (norm(row_of(x, &axes, at)), at.to_vec());
        let element = |column| {
            through[rank - 1] = column;
            let [weight, bias] = affine(&through);
            norm.of(x.at(&through), weight, bias)
        };
        Answer::Row((0..shape[rank - 1]).map(element).collect())
    }

    fn terms(&self, given: &Given<'_>) -> u64 {
        let item = given.shape[1..].iter().product::<u64>();
        if self.name == "group_norm" { 4 * item / self.groups } else { 20 * item }
    }
}

fn norm(name: &'static str) -> Norm {
    Norm { name, groups: 1, layout: ConvLayout::ChannelsFirst, affine: None, data: Data::Tame }
}

fn of_last_axes(name: &'static str, operands: usize) -> Row {
    let plain = norm(name);
    let offset = Norm { affine: Some(DType::F32), data: Data::Offset, ..plain };
    // The arrangements give it rows that lie across memory.
    let on = |shape: &[u64], axes: &[usize]| {
        let x: Vec<u64> = (0..shape.len())
            .filter(|axis| *axis != axes[0])
            .chain([axes[0]])
            .map(|axis| shape[axis])
            .collect();
        let row = &x[x.len() - 1..];
        let (op, operands) =
            if axes[0] + 1 == x.len() { (offset, operands) } else { (plain, 1 + x.len() % 2) };
        case(op, &[&x[..], row, row][..operands])
    };
    let mut row = table(name, FLOATS, Data::Tame, on);
    row.giants.push(case(plain, &[&[251, 1024], &[1024]]).items(0, &[0]).past(32, DType::BF16, "rows"));
    row.small.push(case(plain, &[&[2, 5, 9][..], &[5, 9], &[5, 9]][..operands]));
    row
}

pub fn norms() -> Vec<Row> {
    let both = |batch: u64, channels: u64, groups: u64, space: &[u64]| {
        let first = Norm { groups, affine: Some(DType::F32), data: Data::Offset, ..norm("group_norm") };
        let last = Norm { groups, layout: ConvLayout::ChannelsLast, ..norm("group_norm") };
        [(first, [&[batch, channels], space].concat()), (last, [&[batch], space, &[channels]].concat())]
            .map(|(op, x)| case(op, &[&x, &[channels], &[channels]]).items(0, &[0]))
    };
    let group_norm = Row {
        small: [both(2, 6, 3, &[5, 9]), both(2, 4, 4, &[70])].into_iter().flatten().collect(),
        degenerate: [both(1, 1, 1, &[1]), both(0, 4, 2, &[3]), both(3, 8, 2, &[])]
            .into_iter()
            .flatten()
            .collect(),
        edges: [both(1, 128, 32, &[3, 17, 19]), both(2, 6, 2, &[30_011]), both(2, 640, 1, &[3, 3])]
            .into_iter()
            .flatten()
            .collect(),
        long: both(65_537, 2, 1, &[2]).into(),
        cuttable: both(2, 6, 2, &[131, 173]).into(),
        cuts: &[Cut::Parallel, Cut::Reduced],
        batches: both(18, 8, 2, &[9001]).into(),
        ..Row::new("group_norm", FLOATS, Data::Tame)
    };
    vec![of_last_axes("layer_norm", 3), of_last_axes("rms_norm", 2), group_norm]
}
