//! Cuts pieces in two until they fit.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::footprint::Footprint;
use super::{Launch, Piece, Place, Request, Window, WindowDim};
use crate::layout::LARGEST;
use crate::limits::ALIGNMENT;
use crate::problem::{Dim, Role};
use crate::wide::{clamp_signed, distance, product, quotient, round_down, round_up};
use crate::{DType, PerAxis, Result};

const SHORT_RUN_BYTES: u64 = 2048;

/// The launches of one problem, in the order in which they must run.
pub struct Plan<'a> {
    pub(super) request: Request<'a>,
    pending: SmallVec<[Pending; 1]>,
}

struct Pending {
    piece: Piece,
    /// The piece whose reduced axis was first cut. Its state fills the start of the scratch
    /// until all its parts have run, which they do before any other piece.
    carrier: Option<Piece>,
}

/// The axes whose cutting would help a piece that does not fit.
type Culprits = PerAxis<usize>;

impl<'a> Plan<'a> {
    pub fn new(request: Request<'a>) -> Self {
        let whole = Pending { piece: Piece::whole(request.problem), carrier: None };
        Self { request, pending: SmallVec::from_buf([whole]) }
    }

    /// The launches of one piece of a tile. If that cuts a sum, the tiles of the sum's other parts must have
    /// the same parallel box and the same scratch, and the limits must have room for its carry.
    pub(super) fn within(request: Request<'a>, tile: &Piece, piece: Piece) -> Self {
        let carrier = request.cuts_a_sum(tile).then(|| tile.clone());
        Self { request, pending: SmallVec::from_buf([Pending { piece, carrier }]) }
    }

    fn can_cut(&self, piece: &Piece, axis: usize) -> bool {
        piece.extents[axis] > self.request.granule(axis)
    }

    fn tiles(&self, piece: &Piece, axis: usize) -> u64 {
        piece.extents[axis].div_ceil(self.request.kernel.spec().axes[axis].tile)
    }

    fn lower(&self, Pending { piece, carrier }: &Pending) -> Result<Launch, Culprits> {
        let Request { problem, kernel, limits, .. } = self.request;
        let spec = kernel.spec();
        let all_axes = || 0..problem.axes.len();
        if let Some(axis) = all_axes().find(|&axis| piece.extents[axis] > spec.axes[axis].most) {
            return Err(Culprits::from_elem(axis, 1));
        }
        let groups = product(all_axes().map(|axis| self.tiles(piece, axis))).div_ceil(spec.tiles_per_group);
        if groups > limits.grid {
            return Err(all_axes().filter(|&axis| self.tiles(piece, axis) > 1).take(1).collect());
        }
        if product(piece.extents.iter().copied()).div_ceil(spec.points_per_work) > limits.work {
            return Err(all_axes().collect());
        }

        let reduced = self.request.axes_with(Role::Reduced);
        let carry =
            carrier.as_ref().filter(|_| spec.carry_bytes > 0).map(|carrier| self.carry(piece, carrier));
        let mut used = carrier.as_ref().map_or(0, |carrier| self.request.carry_bytes(carrier));
        let mut hungriest = (kernel.workspace(&piece.extents), None);
        let workspace = (hungriest.0 > 0).then(|| {
            let bytes = PerAxis::from_elem(WindowDim { start: 0, extent: hungriest.0, stride: 1 }, 1);
            Window::new(Place::Scratch, DType::U8, round_up(used, ALIGNMENT), bytes)
        });
        used = workspace.as_ref().map_or(used, |window| window.bytes().end);

        let mut windows = Vec::with_capacity(problem.operands.len());
        for (index, operand) in problem.operands.iter().enumerate() {
            let window = Window::in_place(index, operand, piece);
            if self.is_usable_in_place(index, &window, piece)? {
                windows.push(window);
                continue;
            }
            let packed = window.packed(round_up(used, ALIGNMENT), spec.demand(index));
            if packed.span() > self.request.largest_packed() {
                return Err(self.axes_that_size(index, &packed));
            }
            used = packed.bytes().end;
            if packed.span() > hungriest.0 {
                hungriest = (packed.span(), Some(index));
            }
            windows.push(packed);
        }
        // A saturated size must not pass for fitting a scratch without a limit.
        if used > limits.scratch.min(LARGEST) {
            let culprits = match hungriest.1 {
                Some(index) => {
                    self.sparing_short_runs(index, piece, self.axes_that_size(index, &windows[index]))
                }
                None => self.axes_that_size_the_workspace(piece),
            };
            let helps = culprits.iter().any(|&axis| self.can_cut(piece, axis));
            return Err(if helps { culprits } else { all_axes().collect() });
        }
        Ok(Launch {
            piece: piece.clone(),
            windows,
            resumes: reduced.iter().any(|&axis| piece.start[axis] > 0),
            finishes: self.request.finishes(piece),
            carry,
            workspace,
            groups: groups.max(spec.least_groups.min(limits.grid)),
        })
    }

    /// Whether the kernel can address `window` where it lies. If not, it is staged, unless
    /// cutting the axis that most widens it can help.
    fn is_usable_in_place(&self, index: usize, window: &Window, piece: &Piece) -> Result<bool, Culprits> {
        let (dims, placement) = (&self.request.problem.operands[index].dims, self.request.placements[index]);
        if window.span() == 0 {
            return Ok(true);
        }
        if dims.iter().any(Dim::is_folded) || !self.meets_demand(index, window) {
            return Ok(false);
        }
        let segment = |offset| quotient(offset, placement.segment_bytes);
        let straddles = segment(window.bytes().start) != segment(window.bytes().end.saturating_sub(1));
        if !straddles && window.span() <= self.request.limits.window {
            return Ok(true);
        }
        let reach = |dim: &WindowDim| distance(dim.extent.saturating_sub(1), dim.stride).unsigned_abs();
        let widest =
            window.dims().iter().zip(dims).max_by_key(|(dim, _)| reach(dim)).map(|(_, dim)| dim.axis);
        match widest.filter(|&axis| self.can_cut(piece, axis)) {
            Some(axis) => Err(Culprits::from_elem(axis, 1)),
            None => Ok(false),
        }
    }

    fn meets_demand(&self, index: usize, window: &Window) -> bool {
        self.request.kernel.spec().demand(index).is_none_or(|demand| {
            let aligned = |bytes: u64| bytes.is_multiple_of(demand.alignment);
            let suits = |(at, dim): (usize, &WindowDim)| match u64::try_from(dim.stride) {
                _ if dim.extent == 1 => true,
                Ok(stride) if at == demand.unit_dim => stride == 1,
                Ok(stride) => aligned(stride.saturating_mul(window.dtype().size())),
                Err(_) => false,
            };
            aligned(self.request.placements[index].base.wrapping_add(window.first()))
                && window.dims().iter().enumerate().all(suits)
        })
    }

    /// The axes that the size of a packed window grows with.
    fn axes_that_size(&self, index: usize, packed: &Window) -> Culprits {
        let dims = self.request.problem.operands[index].dims.iter().zip(packed.dims());
        let taps = |dim: &Dim| dim.halo().and_then(|halo| halo.tap).map(|(axis, _)| axis);
        dims.filter(|(_, packed)| packed.stride != 0 && packed.extent > 1)
            .flat_map(|(dim, _)| [dim.axis].into_iter().chain(taps(dim)))
            .collect()
    }

    /// The axes whose cutting can spare much of the workspace, beside the most that any can.
    fn axes_that_size_the_workspace(&self, piece: &Piece) -> Culprits {
        let workspace = |extents: &[u64]| self.request.kernel.workspace(extents);
        let spared = |axis: usize| {
            let mut least = piece.extents.clone();
            least[axis] = least[axis].min(self.request.granule(axis));
            workspace(&piece.extents).saturating_sub(workspace(&least))
        };
        let spared: PerAxis<u64> = (0..piece.extents.len()).map(spared).collect();
        let most = spared.iter().copied().max().unwrap_or(0);
        (0..spared.len()).filter(|&axis| spared[axis] >= most >> 2).collect()
    }

    /// `culprits` without the axis that a staged operand runs along, if those runs are short and whole
    /// tiles of another axis can go instead. Copying shorter runs wastes most of each line of memory.
    fn sparing_short_runs(&self, index: usize, piece: &Piece, culprits: Culprits) -> Culprits {
        let (problem, operand) = (self.request.problem, &self.request.problem.operands[index]);
        let is_spared = |axis: usize| {
            piece.extents[axis].saturating_mul(operand.dtype.size()) <= SHORT_RUN_BYTES
                && operand.dims.iter().any(|dim| dim.axis == axis && dim.stride.unsigned_abs() == 1)
        };
        let others: Culprits = culprits.iter().copied().filter(|&axis| !is_spared(axis)).collect();
        let has_tiles =
            |&axis: &usize| problem.axes[axis].role == Role::Parallel && self.tiles(piece, axis) > 1;
        if others.iter().any(has_tiles) { others } else { culprits }
    }

    /// The part of the carrier's state that belongs to `piece`.
    fn carry(&self, piece: &Piece, carrier: &Piece) -> Window {
        let mut stride = self.request.kernel.spec().carry_bytes;
        let mut dims = PerAxis::from_elem(WindowDim { start: 0, extent: stride, stride: 1 }, 1);
        let mut first = 0u64;
        for axis in self.request.axes_with(Role::Parallel).into_iter().rev() {
            let (start, extent) = (piece.start[axis], piece.extents[axis]);
            dims.insert(0, WindowDim { start, extent, stride: clamp_signed(stride.into()) });
            first = first.saturating_add(start.saturating_sub(carrier.start[axis]).saturating_mul(stride));
            stride = stride.saturating_mul(carrier.extents[axis]);
        }
        Window::new(Place::Scratch, DType::U8, first, dims)
    }

    /// The best of `culprits` to cut. Whole tiles of a parallel axis cost least, then chunks of a
    /// reduced axis, which need a carry, then parts of a tile.
    fn choose(&self, piece: &Piece, culprits: &[usize]) -> Option<usize> {
        culprits.iter().copied().filter(|&axis| self.can_cut(piece, axis)).max_by_key(|&axis| {
            let merit = match self.request.problem.axes[axis].role {
                Role::Parallel if self.tiles(piece, axis) > 1 => 2,
                Role::Parallel => 0,
                _ => 1,
            };
            (merit, piece.extents[axis], Reverse(axis))
        })
    }

    /// Whether the state of `piece` fits the limits and leaves scratch for its launches.
    fn can_carry(&self, piece: &Piece) -> bool {
        let bytes = self.request.carry_bytes(piece);
        if bytes == 0 {
            return true;
        }
        let least = Footprint::of(&self.request);
        let spare = round_down(self.request.limits.scratch.saturating_sub(least.scratch) >> 1, ALIGNMENT);
        bytes <= self.request.largest_packed().min(spare.max(least.carry))
    }

    /// If an operand crosses from one segment to the next along `axis`, the granules that come before
    /// the crossing, or else the one that holds it. Halving would close in on it one launch at a time.
    fn before_seam(&self, piece: &Piece, axis: usize) -> Option<u64> {
        let granule = self.request.granule(axis);
        let (first_granule, _) = piece.split(axis, granule);
        let operands = self.request.problem.operands.iter().zip(self.request.placements).enumerate();
        let heads = operands
            .filter(|(_, (_, placement))| placement.segment_bytes < placement.bytes)
            .filter_map(|(index, (operand, placement))| {
                let whole = Window::in_place(index, operand, piece);
                let is_cut_here = self
                    .is_usable_in_place(index, &whole, piece)
                    .is_err_and(|culprits| culprits[..] == [axis]);
                let dim = operand
                    .dims
                    .iter()
                    .find(|dim| is_cut_here && dim.axis == axis && dim.halo().is_none())?;
                let first = Window::in_place(index, operand, &first_granule).bytes();
                let segment = round_down(first.start, placement.segment_bytes);
                let after = segment.saturating_add(placement.segment_bytes).checked_sub(first.end);
                let room =
                    after.map_or(
                        0,
                        |after| if dim.stride < 0 { first.start.saturating_sub(segment) } else { after },
                    );
                let further = quotient(room, dim.stride.unsigned_abs().saturating_mul(operand.dtype.size()));
                Some(round_down(further, granule).saturating_add(granule))
            });
        heads.min().filter(|&head| head < piece.extents[axis])
    }

    fn cut(&mut self, Pending { piece, mut carrier }: Pending, culprits: &[usize]) -> Option<()> {
        let mut axis = self.choose(&piece, culprits)?;
        if self.request.problem.axes[axis].role == Role::Reduced {
            if carrier.is_some() || self.can_carry(&piece) {
                // Reduced axes nest, so an outer one is cut before an inner one.
                axis = self
                    .request
                    .axes_with(Role::Reduced)
                    .into_iter()
                    .find(|&axis| self.can_cut(&piece, axis))?;
                carrier.get_or_insert_with(|| piece.clone());
            } else {
                axis = self.choose(&piece, &self.request.axes_with(Role::Parallel))?;
            }
        }
        let extent = piece.extents[axis];
        let half = || round_up(extent >> 1, self.request.step(axis, extent));
        let (first, second) = piece.split(axis, self.before_seam(&piece, axis).unwrap_or_else(half));
        self.pending.push(Pending { piece: second, carrier: carrier.clone() });
        self.pending.push(Pending { piece: first, carrier });
        Some(())
    }
}

impl Iterator for Plan<'_> {
    type Item = Result<Launch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let pending = self.pending.pop()?;
            let culprits = match self.lower(&pending) {
                Ok(launch) => return Some(Ok(launch)),
                Err(culprits) => culprits,
            };
            if self.cut(pending, &culprits).is_none() {
                self.pending.clear();
                return Some(Err(Footprint::of(&self.request).refusal(&self.request)));
            }
        }
    }
}
