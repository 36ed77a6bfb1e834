//! Padding.

use truespan_core::problem::{PadMode, View, map};
use truespan_core::{PerAxis, Result, Scalar, ensure};
use truespan_oracle::{self as oracle, Expected};

use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, Given, Link, held};
use crate::{Call, Tensor};

/// The op of [`pad`].
pub struct Pad {
    widths: PerAxis<(u64, u64)>,
    mode: PadMode,
    value: Scalar,
}

/// `x` with `(before, after)` zeros added to each axis, as NumPy's `pad`. One pair serves all axes.
pub fn pad<'a>(x: &'a Tensor, widths: &[(u64, u64)]) -> Call<'a, Pad> {
    let widths = if let &[all] = widths { PerAxis::from_elem(all, x.rank()) } else { widths.into() };
    Call::new(Pad { widths, mode: PadMode::Constant, value: Scalar::Int(0) }, [x])
}

impl Call<'_, Pad> {
    /// What lies beyond the ends.
    pub fn mode(mut self, mode: PadMode) -> Self {
        self.op.mode = mode;
        self
    }

    /// The value that [`PadMode::Constant`] adds.
    pub fn value(mut self, value: impl Into<Scalar>) -> Self {
        self.op.value = value.into();
        self
    }
}

impl Definition for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let View { layout, dtype } = inputs[0];
        let (pairs, rank) = (self.widths.len(), layout.rank());
        ensure!(
            pairs == rank,
            Shape,
            "{pairs} pairs of widths for {rank} axes; give one pair, or one for each axis"
        );
        self.value.to_bits(dtype)?;
        let mut shape = PerAxis::new();
        for (axis, (&extent, &(before, after))) in layout.shape().iter().zip(&self.widths).enumerate() {
            let has_source = extent > 0 || self.mode == PadMode::Constant || (before, after) == (0, 0);
            ensure!(has_source, Shape, "axis {axis} is empty, so only the constant mode can extend it");
            shape.push(extent.saturating_add(before).saturating_add(after));
        }
        Output::new(&shape, dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let value = self.value.to_bits(out.dtype)?;
        if inputs[0].layout.is_empty() {
            return Ok(Work::generating(map::fill(out, value)));
        }
        let before: PerAxis<u64> = self.widths.iter().map(|width| width.0).collect();
        Ok(Work::of(map::pad(out, inputs[0], &before, self.mode, value), 0..1))
    }
}

pub(super) fn padding(mode: PadMode, constant: oracle::Value) -> oracle::Padding {
    match mode {
        PadMode::Edge => oracle::Padding::Edge,
        PadMode::Reflect => oracle::Padding::Reflect,
        PadMode::Symmetric => oracle::Padding::Symmetric,
        PadMode::Wrap => oracle::Padding::Wrap,
        _ => oracle::Padding::Constant(constant),
    }
}

impl Audited for Pad {
    fn anatomy(&self, _: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let links = self
            .widths
            .iter()
            .enumerate()
            .map(|(axis, width)| Some(Link { before: width.0, ..Link::to(axis) }));
        let unpadded = (0..out.len()).filter(|&axis| self.widths[axis] == (0, 0));
        Ok(Anatomy::new(out, 1).operand("x", links.collect()).cuts(unpadded))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let before: Vec<u64> = self.widths.iter().map(|width| width.0).collect();
        let padding = padding(self.mode, held(self.value, given.views[0].dtype)?);
        Ok(Expected::exactly(oracle::pad(given.input(0), &before, padding, at), given.format))
    }
}
