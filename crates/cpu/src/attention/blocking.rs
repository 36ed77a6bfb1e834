//! Cuts a launch into units of queries, and lays out a worker's workspace.

use super::Recipe;
use crate::gemm::crew::{Regions, Shares, product};
use crate::gemm::size::{Size, Unit};
use crate::gemm::{blocks, even_block, halve};

/// Bytes of queries and states in a tile. More would pack the keys less often, but outgrow a second-level cache.
const TILE_BYTES: usize = 512 << 10;

/// Units for each worker that even out rows of different lengths.
const UNITS_PER_WORKER: usize = 4;

/// The most units into which a tile of the last round is cut.
const LAST_PARTS: usize = 3;

/// Packing the keys for a unit costs as much as this many more rows.
const PACKING_ROWS: usize = 16;

/// The blocking of one launch.
pub struct Stream<'a> {
    pub(super) recipe: &'a Recipe,
    pub(super) size: Size,
    workers: usize,
    /// Rows in a unit, a multiple of the lanes.
    pub(super) tile: usize,
}

impl<'a> Stream<'a> {
    pub fn new(recipe: &'a Recipe, size: Size, threads: usize, budget: usize) -> Self {
        let routines = &recipe.forms.gemm;
        let workers = size.workers(threads);
        let cached = TILE_BYTES / row_bytes(recipe);
        let parts = if workers > 1 { (UNITS_PER_WORKER * workers).div_ceil(size.items) } else { 1 };
        let most = cached.min(size.rows.div_ceil(parts)).max(routines.panel);
        let most = even_block(size.rows, most, routines.panel);
        // A smaller tile may leave fewer workers idle in the last round.
        let time = |&tile: &usize| {
            let rounds = product([size.items, size.rows.div_ceil(tile)]).div_ceil(workers);
            rounds.saturating_mul(tile + PACKING_ROWS)
        };
        let tile = (most / 2..=most).rev().step_by(routines.panel).min_by_key(time).unwrap_or(most);
        let mut stream =
            Self { recipe, size, workers, tile: tile.min(size.rows.next_multiple_of(routines.lanes)) };
        while stream.shares().total_bytes() > budget {
            match &mut stream {
                Self { tile, .. } if *tile > routines.panel => *tile = halve(*tile, routines.panel),
                Self { workers: workers @ 2.., .. } => *workers /= 2,
                Self { tile, .. } if *tile > routines.lanes => *tile = halve(*tile, routines.lanes),
                _ => break,
            }
        }
        stream
    }

    /// The workspace of the smallest blocking.
    pub fn least_bytes(recipe: &Recipe, size: Size) -> usize {
        Stream { recipe, size, workers: 1, tile: recipe.forms.gemm.lanes }.regions().bytes()
    }

    pub fn shares(&self) -> Shares {
        let tiles = self.tiles();
        let (cut, parts) = self.last_round(&tiles);
        Shares { units: tiles.units.saturating_add(cut * (parts - 1)), ..tiles }
    }

    /// The shares, were each tile one unit.
    fn tiles(&self) -> Shares {
        self.size.shares([self.tile, self.size.columns], self.workers, self.regions().bytes())
    }

    /// How many tiles at the end are cut, and into how many units each. Workers finish up to a unit
    /// apart, so small last units shorten their wait. Two workers wait too little to repay the packing.
    fn last_round(&self, &Shares { workers, units, .. }: &Shares) -> (usize, usize) {
        let parts = self.tile.div_ceil(self.width()).min(LAST_PARTS);
        (if workers > 2 && units > workers { workers } else { 0 }, parts)
    }

    /// Later queries see more keys, so they go first. A short tile may have no rows for its last parts.
    pub(super) fn unit(&self, index: usize) -> Option<Unit> {
        let tiles = self.tiles();
        let (cut, parts) = self.last_round(&tiles);
        let tile = |index: usize| self.size.unit([self.tile, self.size.columns], tiles.units - 1 - index);
        let Some(late) = index.checked_sub(tiles.units - cut) else { return Some(tile(index)) };
        let whole = tile(tiles.units - cut + late / parts);
        let part = whole.rows.len().div_ceil(parts).next_multiple_of(self.width());
        blocks(whole.rows.clone(), part).nth(late % parts).map(|rows| Unit { rows, ..whole })
    }

    /// Room for rows in a panel.
    pub(super) fn width(&self) -> usize {
        self.tile.min(self.recipe.forms.gemm.panel)
    }

    /// The panels, the packed keys, the packed values, and the scores with their shrinking factors.
    pub(super) fn regions(&self) -> Regions<4> {
        let (recipe, routines) = (self.recipe, &self.recipe.forms.gemm);
        let keys = recipe.block.min(self.size.columns);
        Regions([
            product([self.tile.next_multiple_of(self.width()), row_bytes(recipe)]),
            product([keys, routines.row_pitch(recipe.depth)]),
            product([recipe.value_depth, routines.row_pitch(keys)]),
            (keys + 1) * self.width() * routines.word,
        ])
    }
}

/// Bytes of a row's packed query and states.
pub(super) fn row_bytes(recipe: &Recipe) -> usize {
    let routines = &recipe.forms.gemm;
    routines.words(recipe.depth).saturating_mul(routines.word).saturating_add(recipe.state_bytes())
}
