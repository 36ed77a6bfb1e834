//! Holds a launch against the limits. It shares no arithmetic with the cutter, and runs in
//! release builds too, so a fault in planning is an error and never a wrong result.

use super::{Launch, Place, Placement, Request, Window};
use crate::problem::{Dim, Operand, Role};
use crate::{Demand, Result, error};

type Verdict = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Fails unless `launch` is safe to run and inside every limit of `request`.
pub fn check(request: &Request<'_>, launch: &Launch) -> Result<()> {
    check_piece(request, launch).and_then(|()| check_memory(request, launch)).map_err(|fault| {
        let kernel = &request.kernel.spec().name;
        error!(
            Internal,
            "the planner made a bad launch of {kernel} at {:?}: {fault}; please report this", launch.piece
        )
    })
}

fn check_piece(request: &Request<'_>, launch: &Launch) -> Verdict {
    let spec = request.kernel.spec();
    let (mut tiles, mut work, mut resumes, mut finishes) = (1u128, 1u64, false, true);
    require(spec.axes.len() == request.problem.axes.len(), "the kernel's axes are not the problem's")?;
    for (at, (axis, tiling)) in request.problem.axes.iter().zip(&spec.axes).enumerate() {
        let (start, extent) = (launch.piece.start[at], launch.piece.extents[at]);
        let end = start.checked_add(extent).filter(|&end| start < end && end <= axis.extent);
        let end = end.ok_or("the piece is empty or outside the problem")?;
        let on_edge = |cut: u64| cut == axis.extent || cut.is_multiple_of(tiling.granule);
        require(on_edge(start) && on_edge(end), "a cut is off the kernel's granule")?;
        require(axis.role != Role::Whole || extent == axis.extent, "a whole axis is cut")?;
        require(extent <= tiling.most, "an extent is more than the kernel takes")?;
        tiles = tiles.saturating_mul(extent.div_ceil(tiling.tile).into());
        work = work.saturating_mul(extent);
        resumes |= axis.role == Role::Reduced && start > 0;
        finishes &= axis.role != Role::Reduced || end == axis.extent;
    }
    let groups = u64::try_from(tiles.div_ceil(spec.tiles_per_group.into())).unwrap_or(u64::MAX);
    let groups = groups.max(spec.least_groups.min(request.limits.grid));
    require(groups <= request.limits.grid, "there are more groups than the grid holds")?;
    require(groups == launch.groups || tiles > u64::MAX.into(), "the groups do not cover the piece")?;
    require(
        work <= request.limits.work.saturating_mul(spec.points_per_work),
        "there is more work than one launch may do",
    )?;
    require((resumes, finishes) == (launch.resumes, launch.finishes), "the reduction's ends are mismarked")?;
    let needs_carry = spec.carry_bytes > 0 && (resumes || !finishes);
    require(needs_carry == launch.carry.is_some(), "the carry does not match the reduction")
}

fn check_memory(request: &Request<'_>, launch: &Launch) -> Verdict {
    let limits = request.limits;
    let scratch = Placement { bytes: limits.scratch, ..Placement::UNBOUNDED };
    require(launch.windows.len() == request.problem.operands.len(), "an operand has no window")?;
    for (index, (operand, window)) in request.problem.operands.iter().zip(&launch.windows).enumerate() {
        let in_place = window.place() == Place::Operand(index);
        require(in_place || window.place() == Place::Scratch, "a window lies in another operand")?;
        require(window.dims().len() == operand.dims.len(), "a window lacks a dim")?;
        operand.dims.iter().zip(window.dims()).try_for_each(|(dim, held)| {
            require(!(in_place && dim.is_folded()), "a folded dim reached the kernel")?;
            check_coverage(dim, held.start..held.start.saturating_add(held.extent), launch)
        })?;
        let placement = if in_place { request.placements[index] } else { scratch };
        let span = check_span(window, placement)?;
        if in_place && span > 0 {
            check_address(operand, window)?;
        }
        require(span <= limits.window, "a window is wider than the limit")?;
        require(in_place || span <= limits.buffer, "a staged window is larger than a buffer")?;
        if let Some(demand) = request.kernel.spec().demand(index).filter(|_| span > 0) {
            check_demand(window, demand, placement.base)?;
        }
    }
    if let Some(carry) = &launch.carry {
        require(
            check_span(carry, scratch)? <= limits.window.min(limits.buffer),
            "the carry is wider than the limit",
        )?;
    }
    let workspace = launch.workspace.as_ref().map_or(Ok(0), |window| check_span(window, scratch))?;
    require(workspace >= request.kernel.workspace(&launch.piece.extents), "the workspace is too small")?;

    let regions =
        || launch.all_windows().filter(|window| window.place() == Place::Scratch).map(Window::bytes);
    let apart =
        regions().enumerate().all(|(at, a)| regions().take(at).all(|b| a.end <= b.start || b.end <= a.start));
    require(apart, "two regions of scratch overlap")
}

/// The first and the last element that the piece reads of a dim must be in the window.
fn check_coverage(dim: &Dim, held: std::ops::Range<u64>, launch: &Launch) -> Verdict {
    require(held.end <= dim.extent, "a window is outside its operand")?;
    let along = launch.piece.range(dim.axis);
    let Some(halo) = dim.halo() else { return require(held == along, "a window is not the piece's") };
    let taps = halo.tap.map_or(0..1, |(axis, _)| launch.piece.range(axis));
    let ends = [(along.start, taps.start), (along.end.saturating_sub(1), taps.end.saturating_sub(1))];
    let mut sources =
        ends.into_iter().filter_map(|(at, tap)| halo.source(halo.unbounded(at, tap), dim.extent));
    require(sources.all(|source| held.contains(&source)), "a window misses part of its halo")
}

/// A window that is not staged must lie where its part of the operand does.
fn check_address(operand: &Operand, window: &Window) -> Verdict {
    // The true offset fits 64 bits, so wrapping terms cancel.
    let mut first = operand.offset;
    for (dim, held) in operand.dims.iter().zip(window.dims()) {
        require(held.stride == dim.stride, "a window's stride is not its operand's")?;
        first = first.wrapping_add(held.start.wrapping_mul(dim.stride.cast_unsigned()));
    }
    require(first.checked_mul(operand.dtype.size()) == Some(window.first()), "a window is out of its place")
}

/// Walks to the window's lowest and highest byte, and returns the distance.
fn check_span(window: &Window, placement: Placement) -> Result<u64, &'static str> {
    const OVERFLOW: &str = "an address overflows";
    if window.dims().iter().any(|dim| dim.extent == 0) {
        return require(window.bytes().is_empty(), "an empty window claims bytes").map(|()| 0);
    }
    let size = window.dtype().size();
    let (mut low, mut high) =
        (window.first(), window.first().checked_add(size.saturating_sub(1)).ok_or(OVERFLOW)?);
    for dim in window.dims() {
        let elements = dim.stride.unsigned_abs().checked_mul(dim.extent.saturating_sub(1));
        let bytes = elements.and_then(|elements| elements.checked_mul(size)).ok_or(OVERFLOW)?;
        if dim.stride < 0 {
            low = low.checked_sub(bytes).ok_or("a window starts before its storage")?;
        } else {
            high = high.checked_add(bytes).ok_or(OVERFLOW)?;
        }
    }
    require(high < placement.bytes, "a window ends after its storage")?;
    require(window.bytes() == (low..high.saturating_add(1)), "a window's span is not its true span")?;
    let segment = |byte: u64| byte.checked_div(placement.segment_bytes);
    require(segment(low) == segment(high), "a window straddles two buffers")?;
    Ok(high.saturating_sub(low).saturating_add(1))
}

fn check_demand(window: &Window, demand: Demand, base: u64) -> Verdict {
    let mut low_bits = base.wrapping_add(window.first());
    for (at, dim) in window.dims().iter().enumerate().filter(|(_, dim)| dim.extent > 1) {
        require(
            dim.stride >= 0 && (at != demand.unit_dim || dim.stride == 1),
            "a stride is not the kernel's",
        )?;
        if at != demand.unit_dim {
            low_bits |= dim.stride.unsigned_abs().wrapping_mul(window.dtype().size());
        }
    }
    require(low_bits.is_multiple_of(demand.alignment), "a window is misaligned for its kernel")
}
