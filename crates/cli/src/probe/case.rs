//! A case: one op, one kind of fault and one boundary, tried at three sizes.

use std::fmt;

use serde::Serialize;
use truespan::{DType, Tensor};

use super::input::Input;
use super::ops::{Op, Size};

/// The kinds of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Span,
    Grid,
    Accumulator,
    Batch,
    Count,
    Hidden,
    Scratch,
}

impl Kind {
    pub const ALL: [Self; 7] =
        [Self::Span, Self::Grid, Self::Accumulator, Self::Batch, Self::Count, Self::Hidden, Self::Scratch];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The three sizes of a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Control,
    Below,
    Above,
}

#[derive(Clone)]
pub struct Case {
    /// Never changes its meaning from one release to the next.
    pub id: String,
    pub op: Op,
    pub kind: Kind,
    /// The boundary, in words.
    pub boundary: String,
    /// That of the control. The other sides differ only in `n`.
    pub size: Size,
    pub lengths: [u64; 2],
    /// The input that is a view, and the stride of its first axis beyond the control.
    pub view: Option<(&'static str, u64)>,
    /// The back end that PyTorch's attention is held to.
    pub back_end: Option<&'static str>,
    pub is_quick: bool,
}

/// One side of a case.
pub struct Trial {
    pub size: Size,
    pub inputs: Vec<Input>,
    /// The same, as the call takes them, and their layouts.
    pub arguments: Vec<Input>,
    pub tensors: Vec<Tensor>,
    pub shape: Vec<u64>,
    pub dtype: DType,
}

impl Trial {
    pub fn new(op: &Op, size: Size, view: Option<(&str, u64)>) -> truespan::Result<Self> {
        let mut inputs = (op.inputs)(size);
        for input in &mut inputs {
            input.stride = view.filter(|view| view.0 == input.name).map(|view| view.1).or(input.stride);
        }
        let arguments: Vec<Input> = match op.arguments {
            [] => inputs.clone(),
            chosen => chosen.iter().map(|&at| inputs[at].clone()).collect(),
        };
        let tensors = arguments.iter().map(Input::placeholder).collect::<truespan::Result<Vec<_>>>()?;
        let (shape, dtype) = (op.call)(&tensors, size).output()?;
        Ok(Self { size, inputs, arguments, tensors, shape, dtype })
    }

    pub fn result_bytes(&self) -> u64 {
        self.shape.iter().product::<u64>() * self.dtype.size()
    }

    /// Bytes of the elements of the inputs and the result.
    pub fn bytes(&self) -> u64 {
        self.inputs.iter().map(Input::bytes).sum::<u64>() + self.result_bytes()
    }

    /// Bytes of the parents of its views, of which little is ever touched.
    pub fn parent_bytes(&self) -> u64 {
        self.inputs.iter().map(|input| input.shape[0] * input.stride.unwrap_or(0) * input.dtype.size()).sum()
    }

    /// How much of those a system with huge pages may hold once the views' rows are written.
    pub fn touched_parent_bytes(&self) -> u64 {
        let row = |input: &Input| (input.stride.unwrap_or(0) * input.dtype.size()).min(2 << 20);
        self.inputs.iter().map(|input| input.shape[0] * row(input)).sum()
    }

    /// Roughly its multiply-adds, where they outnumber its elements.
    pub fn work(&self, op: &Op) -> u64 {
        let terms = match (op.name, &self.arguments[..]) {
            ("attention", [_, k, ..]) => 2 * k.shape[2],
            ("matmul" | "linear", [a, ..]) => a.shape[a.shape.len() - 1],
            ("conv" | "conv_transpose", [_, w, ..]) => w.item(),
            _ => 0,
        };
        self.shape.iter().product::<u64>() * terms
    }
}

impl Case {
    pub fn trial(&self, side: Side) -> truespan::Result<Trial> {
        let n = match side {
            Side::Control => self.size.n,
            Side::Below => self.lengths[0],
            Side::Above => self.lengths[1],
        };
        let size = Size { n, ..self.size };
        // The control's view has small gaps.
        let narrow = |(name, stride): (&'static str, u64)| {
            let item = (self.op.inputs)(size).iter().find(|input| input.name == name).map_or(0, Input::item);
            (name, if side == Side::Control { stride.min(item + 64) } else { stride })
        };
        Trial::new(&self.op, size, self.view.map(narrow))
    }
}
