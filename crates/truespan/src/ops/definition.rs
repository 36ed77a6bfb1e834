//! What it takes to define an op.

use smallvec::{SmallVec, smallvec};
use truespan_core::problem::{Problem, View, map};
use truespan_core::{Context, DType, Layout, PerAxis, Result, ensure, error};

use crate::Tensor;
use crate::execute::Setting;

/// An op, in terms of layouts alone. Devices, limits, `out` and aliasing are the call's concern.
pub trait Definition {
    fn name(&self) -> &'static str;

    /// Checks the arguments, and gives the result's shape and dtype.
    fn output(&self, inputs: &[View<'_>]) -> Result<Output>;

    /// The problems that write `out`. The arguments have passed [`Self::output`], and `out` is
    /// not empty. A second output comes after the inputs.
    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work>;

    /// If the problems pass results on in a [`Temporary`](crate::temporary::Temporary), the fewest elements
    /// that it must have. It is then the last input that [`Self::lower`] gets.
    fn temporary_unit(&self, _output: &Output) -> Option<u64> {
        None
    }

    /// Checks what only the inputs' values can show, before anything is written.
    fn admit(&self, _inputs: &[&Tensor], _setting: &Setting<'_>) -> Result<()> {
        Ok(())
    }

    /// Whether the caller may give the output's memory.
    fn takes_out(&self) -> bool {
        true
    }

    /// Whether `out` may be exactly this input.
    fn may_overwrite(&self, _input: usize) -> bool {
        false
    }

    /// Whether the op only brings its input to the device, and leaves it there.
    fn only_moves(&self) -> bool {
        false
    }

    /// Turns the written output into what the caller gets.
    fn conclude(&self, _inputs: &[&Tensor], out: Tensor, _context: Context<'_>) -> Result<Tensor> {
        Ok(out)
    }
}

/// A contiguous result.
pub struct Output {
    pub layout: Layout,
    pub dtype: DType,
    /// The op's second result, if it has one.
    pub second: Option<(Layout, DType)>,
}

impl Output {
    pub fn new(shape: &[u64], dtype: DType) -> Result<Self> {
        Ok(Self { layout: Layout::contiguous(shape)?, dtype, second: None })
    }
}

/// Which of a call's tensors an operand lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Out,
    /// An input, or after them the second output.
    Argument(usize),
}

pub struct Step {
    pub problem: Problem,
    /// One for each operand.
    pub slots: SmallVec<[Slot; 6]>,
}

/// Problems that run one after another.
#[derive(Default)]
pub struct Work(pub SmallVec<[Step; 1]>);

impl Work {
    /// One problem that writes `out`, and whose other operands are these arguments.
    pub fn of(problem: Problem, arguments: impl IntoIterator<Item = usize>) -> Self {
        let slots = [Slot::Out].into_iter().chain(arguments.into_iter().map(Slot::Argument)).collect();
        Self(smallvec![Step { problem, slots }])
    }

    pub fn generating(problem: Problem) -> Self {
        Self::of(problem, [])
    }

    pub fn push(&mut self, problem: Problem, slots: impl IntoIterator<Item = Slot>) {
        self.0.push(Step { problem, slots: slots.into_iter().collect() });
    }

    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// A sum of no terms: the bias, which is input 2 if there is one and runs along the last
    /// dim of `out`, or else zero.
    pub fn empty_sum(inputs: &[View<'_>], out: View<'_>) -> Result<Self> {
        let Some(bias) = inputs.get(2) else { return Ok(Self::generating(map::fill(out, 0))) };
        let layout = &bias.layout.broadcast_to(out.layout.shape())?;
        Ok(Self::of(map::copy(out, View { layout, ..*bias }), [2]))
    }
}

/// The one dtype of `inputs`, if `accepts` it.
pub fn common_dtype(inputs: &[View<'_>], accepts: impl Fn(DType) -> bool) -> Result<DType> {
    let dtype = inputs[0].dtype;
    for other in inputs.iter().map(|input| input.dtype) {
        ensure!(other == dtype, DType, "the dtypes {dtype} and {other} are mixed; cast one with copy");
    }
    let accepted =
        || DType::NUMERIC.iter().filter(|dtype| accepts(**dtype)).map(DType::to_string).collect::<Vec<_>>();
    ensure!(accepts(dtype), DType, "{dtype} is not taken; use one of {}", accepted().join(", "));
    Ok(dtype)
}

/// A bias, which is input 2 if there is one, has one value for each output channel.
pub fn check_bias(inputs: &[View<'_>], channels: u64) -> Result<()> {
    let shape = inputs.get(2).map(|bias| bias.layout.shape());
    ensure!(shape.is_none_or(|shape| shape == [channels]), Shape, "the bias must have shape [{channels}]");
    Ok(())
}

/// A layout over the same memory as `view`, from its dims.
pub fn restrided(view: View<'_>, dims: impl IntoIterator<Item = (u64, i64)>) -> Result<Layout> {
    let (shape, strides): (PerAxis<u64>, PerAxis<i64>) = dims.into_iter().unzip();
    Layout::new(&shape, &strides, view.layout.offset())
}

/// A weight or a table may be f32 beside any float.
pub fn check_companion(companion: View<'_>, dtype: DType, name: &str) -> Result<()> {
    let own = companion.dtype;
    ensure!(
        own == dtype || own == DType::F32,
        DType,
        "the dtypes {dtype} and {own} are mixed; make {name} {dtype} or f32"
    );
    Ok(())
}

/// An axis, counted from the end if it is negative.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let from_start = usize::try_from(if axis < 0 { axis.saturating_add(rank as i64) } else { axis });
    from_start
        .ok()
        .filter(|&axis| axis < rank)
        .ok_or_else(|| error!(Shape, "there is no axis {axis} among {rank}"))
}

/// The shape that all the views broadcast to.
pub fn broadcast_shape(views: &[View<'_>]) -> Result<PerAxis<u64>> {
    let rank = views.iter().map(|view| view.layout.rank()).max().unwrap_or(0);
    let mut shape = PerAxis::from_elem(1, rank);
    for view in views {
        for (all, &own) in
            shape.iter_mut().rev().zip(view.layout.shape().iter().rev()).filter(|dim| *dim.1 != 1)
        {
            ensure!(
                *all == 1 || *all == own,
                Shape,
                "the shapes do not broadcast: lengths {all} and {own} meet"
            );
            *all = own;
        }
    }
    Ok(shape)
}
