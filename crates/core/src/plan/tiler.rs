//! Chooses the tiles in which host operands pass through a device, so that little is sent twice.

use smallvec::SmallVec;

use super::footprint::widest;
use super::{Piece, Request, Window};
use crate::problem::Role;
use crate::wide::{round_down, round_up};
use crate::{PerAxis, merge_dims};

// Costs are in bytes sent, or what takes as long.
/// The latency of one tile's transfers and launches.
const TILE_COST: u64 = 256 << 10;
/// Finding one more run of an operand in the host's memory.
const RUN_COST: f64 = 256.0;
/// The most by which short runs slow a transfer.
const SCATTERED_COST: f64 = 4.0;
/// A byte that the device reads in its own memory.
const RESIDENT_COST: f64 = 1.0 / 16.0;

/// A grid of equal tiles over a problem, and the order in which they run.
pub(super) struct Grid {
    /// The first tile. Those at the far edges are smaller.
    pub tile: Piece,
    /// Axes from the outermost loop in. Reduced axes come last, so a sum ends before the next starts.
    order: PerAxis<usize>,
}

impl Grid {
    /// The tile that runs after `piece`, in a problem of `extents`.
    pub fn after(&self, piece: &Piece, extents: &[u64]) -> Option<Piece> {
        let mut next = piece.clone();
        for &axis in self.order.iter().rev() {
            let end = piece.range(axis).end;
            let start = if end < extents[axis] { end } else { 0 };
            next.start[axis] = start;
            next.extents[axis] = self.tile.extents[axis].min(extents[axis].saturating_sub(start));
            if start > 0 {
                return Some(next);
            }
        }
        None
    }
}

/// A grid, and what it takes.
struct Estimate {
    grid: Grid,
    bytes: u64,
    cost: f64,
}

pub(super) struct Tiler<'a> {
    pub request: Request<'a>,
    /// The operands that lie on the host.
    pub travellers: &'a [usize],
    /// Bytes of the device's memory for their slots and the carry.
    pub room: u64,
}

impl Tiler<'_> {
    /// The cheapest grid found that fits the room.
    ///
    /// The first cut of a reduced axis costs memory, for the carry, and only later ones save any.
    /// So each length of the sums is tried in turn, and the parallel axes are shrunk to suit it.
    pub fn best(&self) -> Option<Grid> {
        let reduced = self.request.axes_with(Role::Reduced);
        let (mut tile, mut best) = (Piece::whole(self.request.problem), None::<Estimate>);
        loop {
            let found = self.shrunk_to_fit(&tile);
            best = best.into_iter().chain(found).min_by(|a, b| a.cost.total_cmp(&b.cost));
            // Reduced axes nest, so an outer one is cut before an inner one.
            let shorter = reduced.iter().find_map(|&axis| self.shrunk(&tile, axis, tile.extents[axis] >> 1));
            match shorter.filter(|_| !self.fits(&tile)) {
                Some(shorter) => tile = shorter,
                None => return best.map(|best| best.grid),
            }
        }
    }

    /// The largest box of an operand that a tile of this shape needs, packed.
    pub fn slot(&self, index: usize, tile: &Piece) -> Window {
        let operand = &self.request.problem.operands[index];
        widest(operand, tile, &self.request.least_piece()).packed(0, self.request.kernel.spec().demand(index))
    }

    /// Bytes of state that tiles of this shape hand on.
    pub fn carry_bytes(&self, tile: &Piece) -> u64 {
        if self.request.cuts_a_sum(tile) { self.request.carry_bytes(tile) } else { 0 }
    }

    /// Bytes of the room that tiles of this shape take.
    pub fn bytes(&self, tile: &Piece) -> u64 {
        let slots = self.travellers.iter().map(|&index| self.slot(index, tile).span());
        slots.fold(self.carry_bytes(tile), u64::saturating_add)
    }

    fn fits(&self, tile: &Piece) -> bool {
        self.bytes(tile) <= self.room && self.carry_bytes(tile) <= self.request.largest_packed()
    }

    /// Shrinks, again and again, the parallel axis that saves memory at the least cost.
    fn shrunk_to_fit(&self, tile: &Piece) -> Option<Estimate> {
        let parallel = self.request.axes_with(Role::Parallel);
        let mut least = self.request.least_piece();
        for axis in self.request.axes_with(Role::Reduced) {
            least.extents[axis] = tile.extents[axis];
        }
        if !self.fits(&least) {
            return None;
        }
        let mut now = self.estimate(tile.clone());
        while !self.fits(&now.grid.tile) {
            let price = |next: &Estimate| match now.bytes.saturating_sub(next.bytes) {
                0 => f64::INFINITY,
                saved => (next.cost - now.cost) / saved as f64,
            };
            let smaller = parallel.iter().filter_map(|&axis| {
                let extent = now.grid.tile.extents[axis];
                self.shrunk(&now.grid.tile, axis, extent.saturating_sub(extent.div_ceil(4)))
            });
            now = smaller.map(|tile| self.estimate(tile)).min_by(|a, b| price(a).total_cmp(&price(b)))?;
        }
        Some(now)
    }

    /// `tile` with about `target` positions along `axis`, so that the axis falls into even parts.
    fn shrunk(&self, tile: &Piece, axis: usize, target: u64) -> Option<Piece> {
        let (extent, whole) = (tile.extents[axis], self.request.problem.axes[axis].extent);
        if extent <= self.request.granule(axis) {
            return None;
        }
        let step = self.request.step(axis, extent);
        let parts = whole.div_ceil(round_down(target, step).max(step));
        Some(tile.split(axis, round_up(whole.div_ceil(parts), step)).0)
    }

    /// Tries, for each operand, the order that keeps its box in place for longest.
    fn estimate(&self, tile: Piece) -> Estimate {
        let sending: SmallVec<[f64; 4]> =
            self.travellers.iter().map(|&index| self.cost_of_sending(index, &tile)).collect();
        let traffic = |order: &[usize]| -> f64 {
            let each = self.travellers.iter().zip(&sending);
            each.map(|(&index, cost)| cost * self.sends(index, &tile, order)).sum()
        };
        let keeping = |index: usize| {
            let mut order = self.request.axes_with(Role::Parallel);
            order.sort_by_key(|&axis| !self.follows(index, axis));
            order.extend(self.request.axes_with(Role::Reduced));
            (traffic(&order), order)
        };
        let cheaper = |best: (f64, _), other: (f64, _)| if other.0 < best.0 { other } else { best };
        let (traffic, order) = self.travellers.iter().copied().map(keeping).fold(keeping(0), cheaper);
        let bytes = self.bytes(&tile);
        let tiles: f64 = order.iter().map(|&axis| self.parts(&tile, axis).ceil()).product();
        let each = TILE_COST.min(self.room >> 3) as f64 + bytes as f64 * RESIDENT_COST;
        Estimate { grid: Grid { tile, order }, bytes, cost: traffic + tiles * each }
    }

    fn parts(&self, tile: &Piece, axis: usize) -> f64 {
        self.request.problem.axes[axis].extent as f64 / tile.extents[axis] as f64
    }

    /// Whether a step along `axis` leads to other elements of the operand.
    fn follows(&self, index: usize, axis: usize) -> bool {
        self.request.problem.operands[index].dims.iter().any(|dim| dim.axis == axis && dim.stride != 0)
    }

    /// How many full boxes of an operand travel. One stays in place through the innermost loops
    /// that it does not follow.
    fn sends(&self, index: usize, tile: &Piece, order: &[usize]) -> f64 {
        let stays = |&&axis: &&usize| !self.follows(index, axis) || self.parts(tile, axis) <= 1.0;
        let turns = |&axis: &usize| match self.parts(tile, axis) {
            parts if self.follows(index, axis) => parts,
            parts => parts.ceil(),
        };
        order.iter().rev().skip_while(stays).map(turns).product()
    }

    fn cost_of_sending(&self, index: usize, tile: &Piece) -> f64 {
        let (operand, slot) = (&self.request.problem.operands[index], self.slot(index, tile));
        let dims = operand.dims.iter().zip(slot.dims()).filter(|(dim, _)| dim.stride != 0);
        let mut dims: PerAxis<(u64, i64)> =
            dims.map(|(dim, held)| (held.extent, dim.stride.saturating_abs())).collect();
        dims.sort_by_key(|dim| std::cmp::Reverse(dim.1));
        let run = merge_dims(dims).last().filter(|dim| dim.1 == 1).map_or(1, |dim| dim.0);
        let run_bytes = run.saturating_mul(operand.dtype.size());
        slot.span() as f64 * (1.0 + RUN_COST / run_bytes as f64).min(SCATTERED_COST)
    }
}
