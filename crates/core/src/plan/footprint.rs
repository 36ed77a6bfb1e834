//! The least that a kernel needs, and the errors for limits below it.

use super::{Piece, Place, Request, Window, WindowDim};
use crate::limits::ALIGNMENT;
use crate::problem::{Operand, PadMode, Role};
use crate::wide::{product, round_up};
use crate::{Error, PerAxis, WHOLE, error};

/// What the smallest piece takes if every operand has to be staged.
pub(super) struct Footprint {
    /// The largest single window, the carry included.
    pub window: u64,
    /// Scratch without the carry.
    pub scratch: u64,
    pub carry: u64,
    pub work: u64,
}

impl Footprint {
    pub fn of(request: &Request<'_>) -> Self {
        let (problem, spec) = (request.problem, request.kernel.spec());
        let piece = request.least_piece();
        let carry = request.carry_bytes(&piece);
        let mut window = carry;
        let mut scratch = round_up(request.kernel.workspace(&piece.extents), ALIGNMENT);
        for (index, operand) in problem.operands.iter().enumerate() {
            let bytes = widest(operand, &piece, &piece).packed(0, spec.demand(index)).span();
            window = window.max(bytes);
            scratch = scratch.saturating_add(round_up(bytes, ALIGNMENT));
        }
        Self { window, scratch, carry, work: product(piece.extents).div_ceil(spec.points_per_work) }
    }

    /// The error for a piece that neither fits nor can be cut.
    pub fn refusal(&self, request: &Request<'_>) -> Error {
        let (limits, kernel) = (request.limits, &request.kernel.spec().name);
        let too_small = |limit: &str, given: u64, needed: u64, unit: &str| {
            error!(
                Limits,
                "the {limit} limit of {given} {unit} is too small for {kernel}; \
                 the smallest workable {limit} is {needed} {unit}, so raise the limit"
            )
        };
        let buffer = round_up(self.window, self.window.clamp(8, ALIGNMENT).next_power_of_two());
        if limits.window < self.window {
            too_small("window", limits.window, self.window, "bytes").asking_for(3, self.window)
        } else if limits.segment_bytes() < self.window {
            too_small("buffer", limits.buffer, buffer, "bytes").asking_for(2, buffer)
        } else if limits.grid == 0 {
            too_small("grid", limits.grid, 1, "groups")
        } else if limits.work < self.work {
            too_small("work", limits.work, self.work, "points")
        } else {
            let enough = self.scratch.saturating_add(round_up(self.carry, ALIGNMENT));
            let given = limits.scratch;
            error!(
                Limits,
                "the scratch limit of {given} bytes is too small for {kernel}; raise it to {enough} bytes"
            )
            .asking_for(1, enough)
        }
    }
}

/// The largest window that a piece of this shape has anywhere in the operand, if one that lies
/// across a wrap is cut down to the shape of `least`.
pub(super) fn widest(operand: &Operand, piece: &Piece, least: &Piece) -> Window {
    let dims = operand.dims.iter().map(|dim| {
        let steps = |axis: usize, step: u64| piece.extents[axis].saturating_sub(1).saturating_mul(step);
        let taps = dim.halo().and_then(|halo| halo.tap).map_or(0, |(axis, dilation)| steps(axis, dilation));
        let (step, divisor) = dim.halo().map_or((1, 1), |halo| (halo.step, halo.divisor));
        let reach = steps(dim.axis, step).saturating_add(taps).div_ceil(divisor);
        // Neighbours on either side of a wrap read both ends of the dim.
        let wraps = (least.extents[dim.axis] > 1 || taps > 0)
            && dim.halo().is_some_and(|halo| halo.mode == PadMode::Wrap);
        let extent = if wraps { dim.extent } else { reach.saturating_add(1).min(dim.extent) };
        WindowDim { start: 0, extent, stride: dim.stride }
    });
    Window::new(Place::Scratch, operand.dtype, 0, dims.collect())
}

impl Request<'_> {
    /// The unit in which `axis` may be cut.
    pub(super) fn granule(&self, axis: usize) -> u64 {
        match self.problem.axes[axis].role {
            Role::Whole => u64::MAX,
            _ => self.kernel.spec().axes[axis].granule,
        }
    }

    /// The unit in which `extent` positions of `axis` are best cut.
    pub(super) fn step(&self, axis: usize, extent: u64) -> u64 {
        let tiling = self.kernel.spec().axes[axis];
        if tiling.tile != WHOLE && extent > tiling.tile { tiling.tile } else { tiling.granule }
    }

    /// The first of the pieces that cannot be cut.
    pub(super) fn least_piece(&self) -> Piece {
        let mut piece = Piece::whole(self.problem);
        for (axis, extent) in piece.extents.iter_mut().enumerate() {
            *extent = (*extent).min(self.granule(axis));
        }
        piece
    }

    /// The largest window that may be packed into scratch.
    pub(super) fn largest_packed(&self) -> u64 {
        self.limits.window.min(self.limits.segment_bytes())
    }

    /// Whether `piece` lacks part of a reduced axis.
    pub(super) fn cuts_a_sum(&self, piece: &Piece) -> bool {
        let mut axes = self.problem.axes.iter().zip(&piece.extents);
        axes.any(|(axis, &extent)| axis.role == Role::Reduced && extent < axis.extent)
    }

    /// Whether `piece` reaches the end of the reduced axes.
    pub(super) fn finishes(&self, piece: &Piece) -> bool {
        let mut axes = self.problem.axes.iter().enumerate();
        axes.all(|(at, axis)| axis.role != Role::Reduced || piece.range(at).end == axis.extent)
    }

    pub(super) fn axes_with(&self, role: Role) -> PerAxis<usize> {
        (0..self.problem.axes.len()).filter(|&axis| self.problem.axes[axis].role == role).collect()
    }

    /// Bytes of carried state for the parallel axes of `piece`.
    pub(super) fn carry_bytes(&self, piece: &Piece) -> u64 {
        let points = product(self.axes_with(Role::Parallel).into_iter().map(|axis| piece.extents[axis]));
        points.saturating_mul(self.kernel.spec().carry_bytes)
    }
}
