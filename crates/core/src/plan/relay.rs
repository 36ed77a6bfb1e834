//! One call whose host operands stream through the device: all checked before anything is sent.
//!
//! Each such operand has a slot in the device's memory. The problem is cut into tiles, and for
//! each tile the slots receive the boxes that it needs. The tile is then planned like any other
//! problem, with the slots as its operands, so limits on launches cause no further transfers.

use smallvec::{SmallVec, smallvec};

use super::footprint::Footprint;
use super::schedule::{Visitor, perform, walk};
use super::staging::copies;
use super::tiler::{Grid, Tiler};
use super::{Piece, Placement, Plan, Request, Summary, Window, WindowDim};
use crate::limits::ALIGNMENT;
use crate::problem::{Access, Operand, Problem, View, map};
use crate::wide::{quotient, round_up};
use crate::{Backend, Bindings, Context, Error, Kernel, Limits, PerAxis, Result, Storage, error};

/// Where an operand lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    Device(Placement),
    Host(Placement),
}

/// One box on its way between a host operand and the start of its slot.
pub struct Shipment {
    pub operand: usize,
    pub is_output: bool,
    pub bytes: u64,
    pub route: Route,
}

pub enum Route {
    /// The box is one run of one segment of the operand's storage, from this byte on.
    Direct(u64),
    /// The box passes through a mirror of the slot on the host. These copies fill the mirror
    /// from an input, or empty it into the output.
    Mirrored(Vec<Problem>),
}

/// One tile, or a piece of one that lies across a wrap, and the transfers around it.
pub struct Leg {
    /// The boxes of inputs that are not yet in their slots.
    pub sends: Vec<Shipment>,
    /// The boxes of outputs on the host, if this leg completes them.
    pub fetches: Vec<Shipment>,
    piece: Piece,
    /// Each stretch of a sum parts a tile elsewhere, so outputs and the carry are laid out for all of it.
    tile: Piece,
    /// The problem as it is while the boxes lie in their slots.
    problem: Problem,
    placements: SmallVec<[Placement; 4]>,
}

/// The memory that a relay runs in, in bytes.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// On the device, for the launches.
    pub scratch: u64,
    /// On the device, by operand.
    pub slots: SmallVec<[u64; 4]>,
    /// On the host, by operand.
    pub mirrors: SmallVec<[u64; 4]>,
}

impl Needs {
    /// Grows to serve `other` too, which runs at another time.
    pub fn cover(&mut self, other: &Self) {
        self.scratch = self.scratch.max(other.scratch);
        for (own, others) in [(&mut self.slots, &other.slots), (&mut self.mirrors, &other.mirrors)] {
            own.resize(own.len().max(others.len()), 0);
            own.iter_mut().zip(others).for_each(|(own, &other)| *own = other.max(*own));
        }
    }

    /// The bytes on the device, and those on the host.
    pub fn totals(&self) -> (u64, u64) {
        let sum = |sizes: &[u64], first| sizes.iter().copied().fold(first, u64::saturating_add);
        (sum(&self.slots, self.scratch), sum(&self.mirrors, 0))
    }
}

/// A problem with host operands that is known to fit its limits.
pub struct Relay<'a> {
    backend: &'a dyn Backend,
    problem: &'a Problem,
    kernel: Box<dyn Kernel + 'a>,
    residences: SmallVec<[Residence; 4]>,
    limits: Limits,
    grid: Grid,
    /// Each host operand, and the largest box that its slot may hold.
    slots: SmallVec<[(usize, Window); 4]>,
    summary: Summary,
    needs: Needs,
}

impl<'a> Relay<'a> {
    /// Picks the kernel and the tiles, then plans and checks every launch. Nothing runs. The slots
    /// and the scratch together will take at most `budget` bytes.
    pub fn new(
        backend: &'a dyn Backend,
        problem: &'a Problem,
        residences: &[Residence],
        mut limits: Limits,
        budget: u64,
        context: &Context<'_>,
    ) -> Result<Self> {
        let most_scratch = limits.scratch;
        limits.scratch = most_scratch.min(budget >> 2);
        let kernel = backend.select(problem, &limits)?;
        let request = Request { problem, kernel: kernel.as_ref(), placements: &[], limits };
        let least = Footprint::of(&request);
        let least_scratch = least.scratch.saturating_add(round_up(least.carry, ALIGNMENT));
        let scratch = limits.scratch.max(least_scratch);
        let travellers: SmallVec<[usize; 4]> =
            (0..residences.len()).filter(|&index| matches!(residences[index], Residence::Host(_))).collect();
        let tiler = Tiler { request, travellers: &travellers, room: budget.saturating_sub(scratch) };
        let grid = tiler.best().filter(|_| scratch <= budget);
        let grid = grid.ok_or_else(|| refusal(&tiler, least_scratch, budget))?;
        let slots = travellers.iter().map(|&index| (index, tiler.slot(index, &grid.tile))).collect();
        // Tiles come in steps, and what they leave of their room saves cuts of the launches.
        let spare = budget.saturating_sub(tiler.bytes(&grid.tile)).min(most_scratch);
        limits.scratch = scratch.max(spare).saturating_add(tiler.carry_bytes(&grid.tile));

        let (residences, summary, needs) = (residences.into(), Summary::default(), Needs::default());
        let mut relay = Self { backend, problem, kernel, residences, limits, grid, slots, summary, needs };
        (relay.summary, relay.needs) = relay.rehearse(context)?;
        Ok(relay)
    }

    pub fn kernel_name(&self) -> &str {
        &self.kernel.spec().name
    }

    pub fn summary(&self) -> Summary {
        self.summary
    }

    pub fn needs(&self) -> &Needs {
        &self.needs
    }

    /// Visits the legs in the order in which they must run.
    pub fn for_each_leg(
        &self,
        context: &Context<'_>,
        visit: &mut dyn FnMut(Leg) -> Result<()>,
    ) -> Result<()> {
        let extents = self.problem.extents();
        let mut held: SmallVec<[_; 4]> = smallvec![None; self.residences.len()];
        for tile in
            std::iter::successors(Some(self.grid.tile.clone()), |tile| self.grid.after(tile, &extents))
        {
            let mut pending = vec![tile.clone()];
            while let Some(piece) = pending.pop() {
                context.poll()?;
                match self.parted_at_a_wrap(&piece) {
                    Some((first, second)) => pending.extend([second, first]),
                    None => visit(self.leg(&tile, piece, pending.is_empty(), &mut held)?)?,
                }
            }
        }
        Ok(())
    }

    /// Runs the launches of a leg whose boxes have been sent. Host operands are bound to their slots.
    pub fn launch(&self, leg: &Leg, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        self.walk(leg, context, &mut |kernel, launch, places| {
            perform(kernel, &launch, places, bindings, context)
        })
    }

    fn request<'r>(&'r self, problem: &'r Problem, placements: &'r [Placement]) -> Request<'r> {
        Request { problem, kernel: self.kernel.as_ref(), placements, limits: self.limits }
    }

    fn walk(&self, leg: &Leg, context: &Context<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        let plan = Plan::within(self.request(&leg.problem, &leg.placements), &leg.tile, leg.piece.clone());
        walk(self.backend, plan, context, visit)
    }

    fn rehearse(&self, context: &Context<'_>) -> Result<(Summary, Needs)> {
        let none: SmallVec<_> = smallvec![0; self.residences.len()];
        let (mut summary, mut slots, mut mirrors) = (Summary::default(), none.clone(), none);
        self.for_each_leg(context, &mut |leg| {
            for &Shipment { operand, bytes, ref route, .. } in leg.sends.iter().chain(&leg.fetches) {
                summary.transfer_bytes = summary.transfer_bytes.saturating_add(bytes);
                slots[operand] = bytes.max(slots[operand]);
                if matches!(route, Route::Mirrored(_)) {
                    mirrors[operand] = bytes.max(mirrors[operand]);
                }
            }
            self.walk(&leg, context, &mut |_, launch, places| {
                summary.note(self.problem, &launch, places);
                Ok(())
            })
        })?;
        let needs = Needs { scratch: summary.scratch_bytes, slots, mirrors };
        (summary.scratch_bytes, summary.host_scratch_bytes) = needs.totals();
        summary.cuts.streamed = true;
        Ok((summary, needs))
    }

    /// The halves of a piece that reads both ends of a wrapped dim, which no slot has room for.
    fn parted_at_a_wrap(&self, piece: &Piece) -> Option<(Piece, Piece)> {
        let mut dims = self
            .slots
            .iter()
            .flat_map(|(index, slot)| self.problem.operands[*index].dims.iter().zip(slot.dims()));
        let (dim, _) = dims.find(|(dim, room)| {
            let touched = piece.touches(dim);
            touched.end.saturating_sub(touched.start) > room.extent && piece.extents[dim.axis] > 1
        })?;
        Some(piece.split(dim.axis, piece.extents[dim.axis] >> 1))
    }

    /// `held` says which box lies in each slot.
    fn leg(
        &self,
        tile: &Piece,
        piece: Piece,
        ends_tile: bool,
        held: &mut [Option<PerAxis<WindowDim>>],
    ) -> Result<Leg> {
        let completes = ends_tile && self.problem.completes(tile);
        let (problem, placements) = (self.problem.clone(), SmallVec::new());
        let mut leg =
            Leg { sends: Vec::new(), fetches: Vec::new(), piece, tile: tile.clone(), problem, placements };
        for (index, operand) in self.problem.operands.iter().enumerate() {
            let on_host = match self.residences[index] {
                Residence::Host(placement) => placement,
                Residence::Device(placement) => {
                    leg.placements.push(placement);
                    continue;
                }
            };
            let is_output = self.problem.writes(index);
            let packed = Window::in_place(index, operand, if is_output { tile } else { &leg.piece })
                .packed(0, self.kernel.spec().demand(index));
            lay_in_slot(&mut leg.problem.operands[index], &packed);
            leg.placements.push(Storage::unbacked(packed.span()).placement(&self.limits));
            let contents = Some(packed.dims().iter().copied().filter(|dim| dim.stride != 0).collect());
            if is_output && completes {
                leg.fetches.push(shipment(self.problem, index, on_host, &packed)?);
            } else if !is_output && packed.span() > 0 && held[index] != contents {
                leg.sends.push(shipment(self.problem, index, on_host, &packed)?);
                held[index] = contents;
            }
        }
        Ok(leg)
    }
}

/// Gives `operand` the strides of `packed`, and the offset that puts that box at the slot's start.
fn lay_in_slot(operand: &mut Operand, packed: &Window) {
    operand.offset = 0;
    for (dim, held) in operand.dims.iter_mut().zip(packed.dims()) {
        operand.offset = operand.offset.wrapping_sub(held.start.wrapping_mul(held.stride.cast_unsigned()));
        dim.stride = held.stride;
        if dim.is_folded() {
            dim.access = Access::Direct;
        }
    }
}

fn shipment(problem: &Problem, index: usize, placement: Placement, packed: &Window) -> Result<Shipment> {
    let (operand, is_output, bytes) = (&problem.operands[index], problem.writes(index), packed.span());
    let copy = |layouts: &[_; 2]| {
        let [own, mirror] = layouts.each_ref().map(|layout| View { layout, dtype: operand.dtype });
        if is_output { map::copy(own, mirror) } else { map::copy(mirror, own) }
    };
    let parts = copies(operand, packed)?;
    if let [[own, mirror]] = &parts[..] {
        let first = own.offset().saturating_mul(operand.dtype.size());
        let segment = |byte| quotient(byte, placement.segment_bytes);
        let is_one_run = own.strides() == mirror.strides() && own.count() == mirror.span().end;
        if is_one_run && segment(first) == segment(first.saturating_add(bytes).saturating_sub(1)) {
            return Ok(Shipment { operand: index, is_output, bytes, route: Route::Direct(first) });
        }
    }
    Ok(Shipment {
        operand: index,
        is_output,
        bytes,
        route: Route::Mirrored(parts.iter().map(copy).collect()),
    })
}

/// The error for a problem of which no tile fits.
fn refusal(tiler: &Tiler<'_>, least_scratch: u64, budget: u64) -> Error {
    let request = &tiler.request;
    let slots = tiler.bytes(&request.least_piece());
    // The launches get a quarter of the budget, or what they need at the least.
    let enough = slots.saturating_add(least_scratch.max(slots.div_ceil(3)));
    if enough <= budget {
        return Footprint::of(request).refusal(request);
    }
    let kernel = &request.kernel.spec().name;
    error!(
        Limits,
        "the scratch limit of {budget} bytes is too small to stream the host's arrays through {kernel}; \
         raise it to {enough} bytes"
    )
}
