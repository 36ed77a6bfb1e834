//! Joining tensors along an axis, and parting one.

use truespan_core::problem::{View, map};
use truespan_core::{PerAxis, Result, ensure};
use truespan_oracle::Expected;

use super::definition::{axis_of, common_dtype};
use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, Given, Link};
use crate::{Call, Tensor};

/// The op of [`concat()`].
pub struct Concat {
    axis: i64,
}

/// The tensors, one after another along `axis`. A negative axis counts from the end.
pub fn concat<'a>(tensors: impl IntoIterator<Item = &'a Tensor>, axis: i64) -> Call<'a, Concat> {
    Call::new(Concat { axis }, tensors)
}

impl Definition for Concat {
    fn name(&self) -> &'static str {
        "concat"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        ensure!(!inputs.is_empty(), Shape, "there is nothing to join; give at least one array");
        let dtype = common_dtype(inputs, |_| true)?;
        let mut shape = PerAxis::from_slice(inputs[0].layout.shape());
        let axis = axis_of(self.axis, shape.len())?;
        for (at, own) in inputs.iter().map(|input| input.layout.shape()).enumerate().skip(1) {
            let fits =
                own.len() == shape.len() && (0..own.len()).all(|dim| dim == axis || own[dim] == shape[dim]);
            ensure!(
                fits,
                Shape,
                "array {at} has shape {own:?}; it may differ from the first only on axis {axis}"
            );
            shape[axis] = shape[axis].saturating_add(own[axis]);
        }
        Output::new(&shape, dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let (axis, mut start, mut work) = (axis_of(self.axis, out.layout.rank())?, 0, Work::default());
        for (at, &input) in inputs.iter().enumerate().filter(|(_, input)| !input.layout.is_empty()) {
            let layout = &out.layout.narrow(axis, start, input.layout.shape()[axis])?;
            work.append(Work::of(map::copy(View { layout, ..out }, input), [at]));
            start += layout.shape()[axis];
        }
        Ok(work)
    }
}

/// Where [`split`] parts an axis.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Sections<'a> {
    /// Into this many equal parts.
    Equal(u64),
    /// Before each of these positions, which are clamped and count from the end as a slice's do.
    At(&'a [i64]),
}

/// More views than this would take gigabytes to list.
const MOST_SECTIONS: u64 = 1 << 22;

/// Views of the parts of `x` along `axis`, as NumPy's `split`.
pub fn split(x: &Tensor, sections: Sections<'_>, axis: i64) -> Result<Vec<Tensor>> {
    let parts = || {
        let axis = axis_of(axis, x.rank())?;
        let length = x.shape()[axis];
        let edges: Vec<u64> = match sections {
            Sections::Equal(count) => {
                ensure!(
                    (1..=MOST_SECTIONS).contains(&count),
                    Shape,
                    "{count} sections; ask for 1 to {MOST_SECTIONS}"
                );
                ensure!(
                    length.is_multiple_of(count),
                    Shape,
                    "{length} does not fall into {count} equal parts; give indices"
                );
                (0..=count).map(|part| length / count * part).collect()
            }
            Sections::At(indices) => {
                let edge =
                    |&at: &i64| if at < 0 { length.saturating_add_signed(at) } else { length.min(at as u64) };
                [0].into_iter().chain(indices.iter().map(edge)).chain([length]).collect()
            }
        };
        edges
            .windows(2)
            .map(|part| x.narrow(axis, part[0], part[1].saturating_sub(part[0])))
            .collect::<Result<_>>()
    };
    parts().map_err(|cause| cause.within(format_args!("split({x})")))
}

/// Where each input starts along `axis`.
fn starts(inputs: &[View<'_>], axis: usize) -> impl Iterator<Item = u64> {
    inputs
        .iter()
        .scan(0, move |start, input| Some(std::mem::replace(start, *start + input.layout.shape()[axis])))
}

impl Audited for Concat {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let (axis, mut anatomy) = (axis_of(self.axis, out.len())?, Anatomy::new(out, 1));
        for (number, before) in starts(inputs, axis).enumerate() {
            let mut links = Link::alike(out.len());
            links[axis] = Some(Link { before, ..Link::to(axis) });
            anatomy = anatomy.operand(format!("array {number}"), links);
        }
        Ok(anatomy)
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let (axis, mut own) = (axis_of(self.axis, at.len())?, at.to_vec());
        let (number, start) = starts(given.views, axis)
            .enumerate()
            .take_while(|start| start.1 <= at[axis])
            .last()
            .unwrap_or_default();
        own[axis] -= start;
        Ok(Expected::exactly(given.input(number).at(&own), given.format))
    }

    fn landmarks(&self, given: &Given<'_>) -> Result<Vec<(usize, u64)>> {
        let axis = axis_of(self.axis, given.shape.len())?;
        let sides = starts(given.views, axis).flat_map(|start| [start.saturating_sub(1), start]);
        Ok(sides.filter(|&side| side < given.shape[axis]).map(|side| (axis, side)).collect())
    }
}
