//! The table of ops. A row here gets every test that is not about one op alone.

mod attention;
mod check;
mod conv;
mod elementwise;
mod generate;
mod index;
mod masks;
mod moves;
mod options;
mod products;
mod resample;
mod rows;

use std::fmt::Debug;
use std::sync::LazyLock;

pub use options::{AnyCall, Options};
use truespan::{DType, Device, DeviceKind, Tensor};
use truespan_oracle::{Expected, Format, Source};

use crate::harness::{Data, format_of};

pub fn rows() -> &'static [Row] {
    static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
        let single = [
            moves::copy,
            moves::cast,
            moves::pad,
            generate::full,
            generate::arange,
            check::check,
            products::matmul,
            products::linear,
            conv::conv,
            conv::patch_embed,
            conv::grouped,
            conv::depthwise,
            conv::transposed,
            attention::attention,
            elementwise::rope,
            index::concat,
            index::take,
            rows::softmax,
        ];
        let several = [
            generate::random,
            masks::rows,
            elementwise::functions,
            rows::reductions,
            rows::norms,
            index::scatter,
            resample::upsample,
            resample::pools,
        ];
        single.iter().map(|row| row()).chain(several.iter().flat_map(|rows| rows())).collect()
    });
    &ROWS
}

/// One op, and the cases to try it on.
pub struct Row {
    pub name: &'static str,
    pub dtypes: Vec<DType>,
    pub data: Data,
    pub takes_out: bool,
    /// Whether it computes nothing, unless it casts.
    pub only_moves: bool,
    /// Tried in every arrangement and in huge parents. One should have axes of length 2, which
    /// then get strides past 2^32.
    pub small: Vec<Case>,
    /// Empty arrays, scalars and axes of length 1.
    pub degenerate: Vec<Case>,
    /// Shapes at the edges of the kernels' tiles and chunks.
    pub edges: Vec<Case>,
    /// An axis past the 65,535 groups of a grid, or a sum past two levels of f32.
    pub long: Vec<Case>,
    /// More tiles than a GPU has multiprocessors, which its widest tiles wait for. They are tried
    /// in the dtypes that have tuned kernels.
    pub large: Vec<Case>,
    /// Tried under shrunk limits.
    pub cuttable: Vec<Case>,
    /// The kinds of cut that those must take.
    pub cuts: &'static [Cut],
    /// The most that the smallest workable window may be, in bytes.
    pub least_window: u64,
    /// Cases of many items, whose bits may not depend on one another.
    pub batches: Vec<Case>,
    /// Without any, the first of `batches` is broadcast past 2^31 elements.
    pub giants: Vec<Giant>,
}

impl Row {
    /// Whether `device` must refuse to take one dtype to another: wgpu only moves f64.
    pub fn is_refused(&self, device: Device, [from, to]: [DType; 2]) -> bool {
        let only_moves = from == to && self.only_moves;
        device.kind() == DeviceKind::Wgpu && [from, to].contains(&DType::F64) && !only_moves
    }

    /// The dtype for tests that need only one.
    pub fn usual_dtype(&self) -> DType {
        if self.dtypes.contains(&DType::F32) { DType::F32 } else { DType::I32 }
    }

    /// The dtype and the data of each input of a case.
    pub fn inputs(&self, case: &Case, dtype: DType) -> Vec<(DType, Data)> {
        let own = |at| case.op.input(at, &case.shapes).unwrap_or((None, self.data));
        (0..case.shapes.len()).map(own).map(|(own, data)| (own.unwrap_or(dtype), data)).collect()
    }

    fn new(name: &'static str, dtypes: &[DType], data: Data) -> Self {
        Self {
            name,
            dtypes: dtypes.to_vec(),
            data,
            takes_out: true,
            only_moves: false,
            small: Vec::new(),
            degenerate: Vec::new(),
            edges: Vec::new(),
            long: Vec::new(),
            large: Vec::new(),
            cuttable: Vec::new(),
            cuts: &[Cut::Parallel],
            least_window: 256 << 10,
            batches: Vec::new(),
            giants: Vec::new(),
        }
    }
}

const FLOATS: &[DType] = &[DType::F16, DType::BF16, DType::F32, DType::F64];

/// The dtypes of an op that only moves data.
fn movable() -> Vec<DType> {
    let opaque = DType::opaque(7, 8).expect("eight bytes is a size of element");
    [DType::NUMERIC, &[DType::U16, opaque]].concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Parallel,
    Reduced,
    Halo,
    Staged,
}

/// An op with its options, and the shapes of its inputs.
pub struct Case {
    pub op: Box<dyn Op>,
    pub shapes: Vec<Vec<u64>>,
    pub items: Vec<Items>,
}

/// An axis of independent items. It is the same axis of the output and of each of `inputs`.
#[derive(Clone, Copy, Debug)]
pub struct Items {
    pub axis: usize,
    pub inputs: &'static [usize],
}

fn case(op: impl Op + 'static, shapes: &[&[u64]]) -> Case {
    Case { op: Box::new(op), shapes: shapes.iter().map(|shape| shape.to_vec()).collect(), items: Vec::new() }
}

impl Case {
    fn items(mut self, axis: usize, inputs: &'static [usize]) -> Self {
        self.items.push(Items { axis, inputs });
        self
    }

    /// Its items, which must be outermost, repeated until its largest operand is past `2^bits` elements.
    fn past(self, bits: u32, dtype: DType, name: &'static str) -> Giant {
        Giant { name, case: self, dtype, bits }
    }
}

pub struct Giant {
    pub name: &'static str,
    pub case: Case,
    pub dtype: DType,
    pub bits: u32,
}

/// How to call an op, and what it must give.
pub trait Op: Debug + Send + Sync {
    fn call<'a>(&self, inputs: &'a [Tensor], dtype: DType, options: Options<'a>) -> Box<dyn AnyCall + 'a>;

    /// The result's shape.
    fn shape(&self, inputs: &[&[u64]]) -> Vec<u64> {
        inputs[0].to_vec()
    }

    /// What an input holds, if not the row's data, and its dtype, if not the test's.
    fn input(&self, _at: usize, _shapes: &[Vec<u64>]) -> Option<(Option<DType>, Data)> {
        None
    }

    /// The result's dtype.
    fn dtype(&self, inputs: DType) -> DType {
        inputs
    }

    fn expect(&self, given: &Given<'_>, at: &[u64]) -> Answer;

    /// About how many terms one answer takes.
    fn terms(&self, _: &Given<'_>) -> u64 {
        1
    }
}

/// What the oracle works from.
pub struct Given<'a> {
    pub inputs: Vec<&'a dyn Source>,
    pub dtype: DType,
    /// The result's shape.
    pub shape: &'a [u64],
}

impl Given<'_> {
    fn format(&self) -> Format {
        format_of(self.dtype)
    }

    /// The format in which [`Data::Bits`] is read.
    fn bits(&self) -> Format {
        Format::Unsigned(8 * self.dtype.size() as u32)
    }
}

pub enum Answer {
    Element(Expected),
    /// Every element along the last axis, where that costs no more than one.
    Row(Vec<Expected>),
}
