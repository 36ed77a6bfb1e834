//! Reading and writing through indices.

use truespan_core::problem::{View, index, map};
use truespan_core::{DType, ErrorKind, Index, PerAxis, Result, ensure, error};
use truespan_oracle::{self as oracle, Expected, Row, Value};

use super::definition::{axis_of, common_dtype};
use super::{Definition, Output, Slot, Work};
use crate::audit::{Anatomy, Audited, Given, Link, Links, spread};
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
    transfer::read_bytes(&element, &mut bytes[8 - size..], setting.context)?;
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

/// The position that an index names on an axis of this length.
fn wrapped(index: Value, length: u64) -> u64 {
    index.whole().rem_euclid(length.into()) as u64
}

/// Those of an array of `rank` whose `dims` from `axis` on stand where the result has `axes`.
fn links_around(rank: usize, axis: usize, [dims, axes]: [usize; 2]) -> Links {
    (0..rank)
        .map(|dim| {
            if dim < axis { Some(dim) } else { (dim >= axis + dims).then(|| dim + axes - dims) }.map(Link::to)
        })
        .collect()
}

impl Audited for Take {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let [rank, taken] = [0, 1].map(|at| inputs[at].layout.rank());
        let axis = axis_of(self.axis, rank)?;
        let anatomy =
            Anatomy::new(out, 1).operand("x", links_around(rank, axis, [1, taken])).items(axis..axis + taken);
        Ok(anatomy.operand("the indices", (axis..axis + taken).map(|axis| Some(Link::to(axis))).collect()))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let (x, indices) = (given.input(0), given.input(1));
        let axis = axis_of(self.axis, x.shape().len())?;
        let (own, after) = at[axis..].split_at(indices.shape().len());
        let position = wrapped(indices.at(own), x.shape()[axis]);
        Ok(Expected::exactly(x.at(&[&at[..axis], &[position], after].concat()), given.format))
    }
}

impl Audited for Scatter {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let (axis, indices) = (axis_of(self.axis, out.len())?, inputs[1].layout);
        let mut updates = links_around(out.len() + indices.rank() - 1, axis, [indices.rank(), 1]);
        updates.drain(..updates.len() - inputs[2].layout.rank());
        let anatomy = Anatomy::new(out, indices.count()).operand("x", Link::alike(out.len()));
        Ok(anatomy.operand("the indices", vec![None; indices.rank()]).operand("the updates", updates))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let (axis, indices) = (axis_of(self.axis, at.len())?, given.input(1));
        let (mut values, mut number) = (vec![given.input(0).at(at)], 0);
        given.all_of(1).for_each(|index| {
            if wrapped(index, given.shape[axis]) == at[axis] {
                let own = oracle::coordinates(indices.shape(), number);
                values.push(oracle::broadcast_at(
                    given.input(2),
                    &[&at[..axis], &own, &at[axis + 1..]].concat(),
                ));
            }
            number += 1;
        });
        Ok(match values[..] {
            [_, _, ..] if self.adds => oracle::RunningSum::new(given.format).after(&values).expected(),
            _ => Expected::exactly(values[values.len() - 1], given.format),
        })
    }

    fn landmarks(&self, given: &Given<'_>) -> Result<Vec<(usize, u64)>> {
        let (axis, indices) = (axis_of(self.axis, given.shape.len())?, given.input(1));
        let index = |number| indices.at(&oracle::coordinates(indices.shape(), number));
        Ok(spread(given.views[1].layout.count())
            .map(|number| (axis, wrapped(index(number), given.shape[axis])))
            .collect())
    }
}
