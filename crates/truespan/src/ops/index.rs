//! Reading and writing through indices.

use truespan_core::problem::{View, index, map};
use truespan_core::{DType, ErrorKind, Index, PerAxis, Result, ensure, error};

use super::definition::{axis_of, common_dtype};
use super::{Definition, Output, Slot, Work};
use crate::execute::Setting;
use crate::{Call, Tensor, guards, transfer};

/// The op of [`take`].
pub struct Take {
    axis: i64,
}

/// The positions `indices` of one axis of `x`, as NumPy's `take`. A negative index or axis counts from
/// the end. It waits for the indices, to refuse any that is out of range.
pub fn take<'a>(x: &'a Tensor, indices: &'a Tensor, axis: i64) -> Call<'a, Take> {
    Call::new(Take { axis }, [x, indices])
}

/// The op of [`scatter`].
pub struct Scatter {
    axis: i64,
    adds: bool,
}

/// `x` with `updates` at the positions that [`take`] would read. Where an index repeats, the last wins.
///
/// The updates broadcast to the shape that `take` gives. `out` may be exactly `x`.
pub fn scatter<'a>(x: &'a Tensor, indices: &'a Tensor, updates: &'a Tensor, axis: i64) -> Call<'a, Scatter> {
    Call::new(Scatter { axis, adds: false }, [x, indices, updates])
}

impl Call<'_, Scatter> {
    /// Adds the updates instead, in the order of the indices.
    pub fn adding(mut self) -> Self {
        self.op.adds = true;
        self
    }
}

/// The shape of `x` with the indices' in place of `axis`.
fn taken_shape(inputs: &[View<'_>], axis: i64) -> Result<PerAxis<u64>> {
    let (mut shape, indices) = (PerAxis::from_slice(inputs[0].layout.shape()), inputs[1]);
    let counts = matches!(indices.dtype, DType::U8 | DType::I8 | DType::I32 | DType::I64);
    ensure!(counts, DType, "indices of {} are not taken; use i32 or i64", indices.dtype);
    let axis = axis_of(axis, shape.len())?;
    let length = shape.remove(axis);
    ensure!(
        length > 0 || indices.layout.is_empty(),
        BadIndex,
        "axis {axis} is empty, so no index lies in it"
    );
    shape.insert_from_slice(axis, indices.layout.shape());
    Ok(shape)
}

/// Fails, naming the first, if an index lies outside the axis.
fn admit_indices(inputs: &[&Tensor], axis: i64, setting: &Setting<'_>) -> Result<()> {
    let (axis, indices) = (axis_of(axis, inputs[0].rank())?, inputs[1]);
    let length = inputs[0].shape()[axis].cast_signed();
    if indices.layout.is_empty() {
        return Ok(());
    }
    let place = match guards::check_held(indices, -length, length - 1, setting) {
        Err(cause) if cause.kind() == ErrorKind::BadTensor => {
            cause.findings().cloned().unwrap_or_default().index
        }
        outcome => return outcome,
    };
    let element = indices.slice(&place.iter().map(|&at| Index::At(at.cast_signed())).collect::<Vec<_>>())?;
    let (mut bytes, size) = ([0; 8], indices.dtype().size() as usize);
    transfer::read_bytes(&element, &mut bytes[8 - size..], setting.context.stream)?;
    let index = if indices.dtype() == DType::U8 {
        bytes[7].into()
    } else {
        i64::from_le_bytes(bytes) >> (64 - 8 * size)
    };
    Err(error!(
        BadIndex,
        "index {index}, at {place:?} of the indices, is outside axis {axis} of length {length}"
    ))
}

impl Definition for Take {
    fn name(&self) -> &'static str {
        "take"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        Output::new(&taken_shape(inputs, self.axis)?, inputs[0].dtype)
    }

    fn admit(&self, inputs: &[&Tensor], setting: &Setting<'_>) -> Result<()> {
        admit_indices(inputs, self.axis, setting)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let axis = axis_of(self.axis, inputs[0].layout.rank())?;
        Ok(Work::of(index::take(out, inputs[0], inputs[1], axis)?, [1, 0]))
    }
}

impl Definition for Scatter {
    fn name(&self) -> &'static str {
        "scatter"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let dtype = common_dtype(&[inputs[0], inputs[2]], |dtype| dtype.is_numeric() || !self.adds)?;
        inputs[2].layout.broadcast_to(&taken_shape(inputs, self.axis)?)?;
        Output::new(inputs[0].layout.shape(), dtype)
    }

    fn admit(&self, inputs: &[&Tensor], setting: &Setting<'_>) -> Result<()> {
        admit_indices(inputs, self.axis, setting)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let mut work = Work::of(map::copy(out, inputs[0]), [0]);
        let layout = &inputs[2].layout.broadcast_to(&taken_shape(inputs, self.axis)?)?;
        if !layout.is_empty() {
            let axis = axis_of(self.axis, out.layout.rank())?;
            let problem = index::scatter(out, inputs[1], View { layout, ..inputs[2] }, axis, self.adds);
            work.push(problem, [Slot::Out, Slot::Argument(1), Slot::Argument(2), Slot::Out]);
        }
        Ok(work)
    }

    fn may_overwrite(&self, input: usize) -> bool {
        input == 0
    }
}
