//! Pooling.

use truespan_core::formula::Reduction;
use truespan_core::problem::View;
use truespan_core::problem::conv::{SPACE, Sampling};
use truespan_core::problem::fold::{self, Rows};
use truespan_core::problem::stencil::{self, CHANNELS, StencilOp};
use truespan_core::{DType, PerAxis, Result, ensure};
use truespan_oracle::Expected;

use super::definition::{common_dtype, restrided};
use super::image::{ConvLayout, for_each_axis, positions, steps};
use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, Given};
use crate::{Call, Tensor};

/// A window of more taps than this is a row to reduce, unless it is padded.
const MOST_STENCIL_TAPS: u64 = 1024;

/// The op of [`max_pool`] and [`avg_pool`].
pub struct Pool {
    op: StencilOp,
    kernel: PerAxis<u64>,
    stride: PerAxis<u64>,
    padding: PerAxis<(u64, u64)>,
    layout: ConvLayout,
}

fn pool<'a>(op: StencilOp, x: &'a Tensor, kernel: &[u64]) -> Call<'a, Pool> {
    let (padding, layout) = ([(0, 0)][..].into(), ConvLayout::default());
    Call::new(Pool { op, kernel: kernel.into(), stride: kernel.into(), padding, layout }, [x])
}

/// The greatest element of each window over one to three axes; NaN if any is. One value of `kernel`
/// serves all axes.
pub fn max_pool<'a>(x: &'a Tensor, kernel: &[u64]) -> Call<'a, Pool> {
    pool(StencilOp::Max, x, kernel)
}

/// Likewise the mean, in which padding counts as zeros.
pub fn avg_pool<'a>(x: &'a Tensor, kernel: &[u64]) -> Call<'a, Pool> {
    pool(StencilOp::Mean, x, kernel)
}

impl Call<'_, Pool> {
    /// The step along each axis, in place of the kernel's size. One value serves all axes.
    pub fn stride(self, stride: &[u64]) -> Self {
        self.changing(|op| op.stride = stride.into())
    }

    /// The padding `(before, after)` each axis, which must be less than the kernel. One pair serves all axes.
    pub fn padding(self, padding: &[(u64, u64)]) -> Self {
        self.changing(|op| op.padding = padding.into())
    }

    /// Where the channels come.
    pub fn layout(self, layout: ConvLayout) -> Self {
        self.changing(|op| op.layout = layout)
    }
}

impl Pool {
    /// The taps of each of three axes, how it is sampled, and the padding after it.
    fn axes(&self, rank: usize) -> Result<[(u64, Sampling, u64); 3]> {
        let (kernel, stride) = (steps(&self.kernel, rank, "kernel")?, steps(&self.stride, rank, "stride")?);
        let padding = for_each_axis(&self.padding, rank, (0, 0), "padding")?;
        let sampling =
            |axis: usize| Sampling { stride: stride[axis], before: padding[axis].0, ..Sampling::PLAIN };
        Ok(std::array::from_fn(|axis| (kernel[axis], sampling(axis), padding[axis].1)))
    }
}

impl Definition for Pool {
    fn name(&self) -> &'static str {
        if self.op == StencilOp::Max { "max_pool" } else { "avg_pool" }
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let dtype = common_dtype(
            inputs,
            if self.op == StencilOp::Max { DType::is_numeric } else { DType::is_float },
        )?;
        let (x, rank, mut space) = (self.layout.in_three_dims(inputs[0])?, inputs[0].layout.rank(), [0; 3]);
        for ((count, dim), (taps, sampling, after)) in space.iter_mut().zip(SPACE).zip(self.axes(rank)?) {
            let sees_x = sampling.before.max(after) < taps && x.shape()[dim] > 0;
            ensure!(sees_x, Shape, "a window of {taps} would hold only padding; pad by less than the kernel");
            *count = positions(x.shape()[dim], taps, sampling, after)?;
        }
        Output::new(&self.layout.shape(rank, x.shape()[0], space, x.shape()[CHANNELS]), dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let (y, x) = (self.layout.in_three_dims(out)?, self.layout.in_three_dims(inputs[0])?);
        let ([y, x], axes) = ([&y, &x].map(|layout| View { layout, ..out }), self.axes(out.layout.rank())?);
        let taps = axes.map(|axis| axis.0);
        let is_padded = axes.iter().any(|(_, sampling, after)| sampling.before > 0 || *after > 0);
        let count = taps.into_iter().fold(1, u64::saturating_mul);
        ensure!(
            !is_padded || count <= stencil::MOST_TAPS,
            Shape,
            "a padded window holds at most {} elements, and this one {count}; pad x with pad instead",
            stencil::MOST_TAPS
        );
        if is_padded || count <= MOST_STENCIL_TAPS {
            return Ok(Work::of(stencil::problem(self.op, &[y, x], taps, axes.map(|axis| axis.1)), [0]));
        }
        let mut dims: PerAxis<(u64, i64)> = x.layout.dims().collect();
        for (dim, (taps, sampling, _)) in SPACE.into_iter().zip(axes) {
            dims.push((taps, dims[dim].1));
            dims[dim] = (y.layout.shape()[dim], dims[dim].1.saturating_mul(sampling.stride.cast_signed()));
        }
        let (windows, results) = (restrided(x, dims)?, restrided(y, y.layout.dims().chain([(1, 0); 3]))?);
        let [out, x] = [&results, &windows].map(|layout| View { layout, ..out });
        let rows = Rows { out, x, weight: None, bias: None, groups: &[(5..7).collect(), (7..8).collect()] };
        let reduction = if self.op == StencilOp::Max { Reduction::Max } else { Reduction::Mean };
        Ok(Work::of(fold::problem(reduction, 0.0, rows), [0]))
    }
}

impl Audited for Pool {
    fn anatomy(&self, _: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let (rank, axes) = (out.len(), self.axes(out.len())?);
        let anatomy = Anatomy::new(out, axes.iter().map(|axis| axis.0).product())
            .items([0])
            .cuts([0, self.layout.channel_axis(rank)]);
        // PyTorch finds where each peak lay, whether or not that is wanted.
        let anatomy = if self.op == StencilOp::Max {
            anatomy.mirror_of_result(DType::I64.size(), out)
        } else {
            anatomy
        };
        Ok(anatomy.operand("x", self.layout.links(rank, axes.map(|axis| (axis.0, axis.1)))))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let axes = self.axes(at.len())?;
        let (window, taps) =
            (self.layout.window(at.len(), axes.map(|axis| axis.1), 1), axes.map(|axis| axis.0));
        Ok(window.pooled(given.input(0), &taps[5 - at.len()..], self.op == StencilOp::Max, given.format, at))
    }
}
