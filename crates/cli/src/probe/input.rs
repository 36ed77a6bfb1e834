//! The inputs of a trial. The worker builds them in the framework, and the oracle reads the same values
//! from their indices, so none is ever sent.

use std::ops::Range;

use serde::Serialize;
use truespan::{DType, Device, Tensor};
use truespan_oracle::{Source, Value};

/// A shape that gives longer tables than this is filled as one run, whose period is the prime below.
const LONGEST_TABLE: u64 = 1 << 24;
const PERIOD: u64 = 65_521;

/// What an input holds. The first five depend on a level, from 0 to 126, for each element.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "fill", content = "values", rename_all = "lowercase")]
pub enum Fill {
    /// From -1 to 1, in steps that bf16 holds.
    Signed,
    Positive,
    /// From 0 down in steps of 8, so that as a mask it leaves few keys any weight.
    Steep,
    Whole,
    Flags,
    Ones,
    List(Vec<u64>),
}

#[derive(Clone, Debug, Serialize)]
pub struct Input {
    pub name: &'static str,
    pub shape: Vec<u64>,
    #[serde(serialize_with = "long_name")]
    pub dtype: DType,
    #[serde(flatten)]
    pub fill: Fill,
    pub seed: u64,
    /// The stride of the first axis, if it is not dense. Zero broadcasts one item.
    pub stride: Option<u64>,
    /// Element `i` is the greater of entry `i % period` of one table and entry `i / period` of another. That
    /// takes a framework one op to build, and no row is a shift or a multiple of another.
    pub period: u64,
}

pub fn long_name<S: serde::Serializer>(dtype: &DType, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(dtype.long_name().unwrap_or_default())
}

/// `level` in the worker's `dialect.py` is the same. No power of two is a period of it.
fn level(index: u64, seed: u64) -> u64 {
    (index % 251 * (index % 241 + 50) + index / 7 * 3 + seed) % 127
}

impl Input {
    pub fn new(name: &'static str, shape: &[u64], dtype: DType, fill: Fill) -> Self {
        let seed = name.bytes().map(u64::from).sum::<u64>() * 37 % 127;
        let count: u64 = shape.iter().product();
        // An item that is short enough is one period, so it does not depend on how many there are.
        let periods =
            (1..shape.len().max(2)).map(|axis| shape[axis.min(shape.len() - 1)..].iter().product::<u64>());
        let period =
            periods.into_iter().find(|&period| period.max(count / period) <= LONGEST_TABLE).unwrap_or(PERIOD);
        Self { name, shape: shape.into(), dtype, fill, seed, stride: None, period }
    }

    /// A mask that opens other keys to each row. Over many keys, any gentler one gives each row the same mean.
    pub fn steep(self) -> Self {
        Self { fill: Fill::Steep, ..self.in_one_run() }
    }

    /// Rows then peak in different places, and not only at different heights.
    pub fn in_one_run(self) -> Self {
        Self { period: PERIOD, ..self }
    }

    /// The elements of one position of its first axis.
    pub fn item(&self) -> u64 {
        self.shape[1..].iter().product()
    }

    /// Bytes of its own elements.
    pub fn bytes(&self) -> u64 {
        self.item() * self.dtype.size() * if self.stride == Some(0) { 1 } else { self.shape[0] }
    }

    /// Its layout, with no memory behind it.
    pub fn placeholder(&self) -> truespan::Result<Tensor> {
        let dense = Tensor::placeholder(&self.shape, self.dtype, Device::cpu()?)?;
        let Some(stride) = self.stride else { return Ok(dense) };
        let parent =
            Tensor::placeholder(&[self.shape[0] * stride + self.item()], self.dtype, Device::cpu()?)?;
        parent.as_strided(&self.shape, &[&[stride.cast_signed()], &dense.strides()[1..]].concat(), 0)
    }

    fn entry(&self, index: u64, seed: u64) -> i16 {
        let level = level(index, seed) as i16;
        if self.fill == Fill::Flags { (level % 3 == 2).into() } else { level }
    }

    fn value(&self, level: i16) -> Value {
        match self.fill {
            Fill::Signed => Value::Float(f64::from(level - 63) / 64.0),
            Fill::Positive => Value::Float(f64::from(level + 1) / 64.0),
            Fill::Steep => Value::Float(f64::from(level - 126) * 8.0),
            Fill::Ones => Value::Float(1.0),
            _ => Value::Int(level.into()),
        }
    }

    fn position(&self, at: &[u64]) -> u64 {
        let own = at.iter().zip(&self.shape).skip(usize::from(self.stride == Some(0)));
        own.fold(0, |position, (at, extent)| position * extent + at)
    }
}

impl Source for Input {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn at(&self, coordinates: &[u64]) -> Value {
        self.stretch(coordinates, 0, coordinates[0]..coordinates[0] + 1)[0]
    }

    fn stretch(&self, through: &[u64], axis: usize, range: Range<u64>) -> Vec<Value> {
        let is_broadcast = axis == 0 && self.stride == Some(0);
        let step = if is_broadcast { 0 } else { self.shape[axis + 1..].iter().product() };
        let first = self.position(through) - through[axis] * step + range.start * step;
        if let Fill::List(values) = &self.fill {
            return range.map(|at| Value::Int(values[at as usize].into())).collect();
        }
        let (mut row, mut column) = (first / self.period, first % self.period);
        let (mut floor, steps) = (self.entry(row, 0), (step / self.period, step % self.period));
        let next = |_| {
            let value = self.value(self.entry(column, self.seed).max(floor));
            let carries = column + steps.1 >= self.period;
            column = column + steps.1 - if carries { self.period } else { 0 };
            if carries || steps.0 > 0 {
                row += steps.0 + u64::from(carries);
                floor = self.entry(row, 0);
            }
            value
        };
        range.map(next).collect()
    }
}
