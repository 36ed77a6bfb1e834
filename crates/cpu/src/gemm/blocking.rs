//! Sizes for the main loop: tiles that keep the threads busy, and blocks that fit the cache.

use super::crew::{Regions, Shares, product};
use super::size::{MOVE_COST, Size};
use super::{Order, Routines, even_block, halve, tile};
use crate::simd::CACHE_LINE;

/// Rows that are packed, multiplied and delivered together: whole tiles and whole vectors.
pub const BAND: usize = 48;

/// The largest tile of results.
const MOST_TILE: [usize; 2] = [32 * BAND, 1024];

/// Words of the right factor that stay in the second-level cache, for each lane of a vector.
const BLOCK_WORDS_PER_LANE: usize = 10 << 10;

/// The most panels in a block, so that a band's totals stay in cache too.
const MOST_PANELS: usize = 8;

/// With no more rows than this, the next block is fetched while this one is used, so both must fit.
const FEW_ROWS: usize = 4 * BAND;

/// The longest depth, in bytes, that is taken in one pass.
const MOST_SINGLE_PASS: usize = 5 << 10;

/// Bytes of depth in each of several passes.
const PASS: usize = 2 << 10;

/// The most parts that an even tile's rows or columns are cut into for the sake of slow cores.
const MOST_PARTS: usize = 4;

pub struct Blocking<'a> {
    pub(super) routines: &'a Routines,
    pub(super) order: Order,
    size: Size,
    workers: usize,
    /// The rows and columns of a unit.
    pub tile: [usize; 2],
    /// The columns, a multiple of the lanes, and the depth of the right factor that are packed together.
    pub(super) block: [usize; 2],
}

impl<'a> Blocking<'a> {
    /// The fastest blocking whose workspace is within `budget`, or else the smallest.
    pub fn new(routines: &'a Routines, order: Order, size: Size, threads: usize, budget: usize) -> Self {
        let workers = size.workers(threads);
        let tile = balanced_tile(size, workers, routines);
        let elements = |bytes: usize| bytes / routines.word * routines.per_word;
        let depth = if size.depth <= elements(MOST_SINGLE_PASS) {
            size.depth
        } else {
            (elements(PASS) / order.chunk).max(1) * order.chunk
        };
        let cached = BLOCK_WORDS_PER_LANE * routines.lanes / if tile[0] <= FEW_ROWS { 2 } else { 1 };
        let most = (cached / routines.words(depth) / routines.panel).clamp(1, MOST_PANELS) * routines.panel;
        let block = [even_block(tile[1], most, routines.panel).min(tile[1]), depth];
        let mut blocking = Self { routines, order, size, workers, tile, block };
        while blocking.shares().total_bytes() > budget && blocking.shrink() {}
        blocking
    }

    /// A bound on the workspace of the smallest blocking, which grows with the depth alone.
    pub fn least_bytes(routines: &Routines, order: Order, depth: usize) -> usize {
        let factors = (tile::ROWS + routines.lanes) * routines.row_pitch(depth.min(order.chunk));
        factors + tile::ROWS * routines.lanes * routines.total_bytes(order) + 2 * CACHE_LINE
    }

    pub fn shares(&self) -> Shares {
        self.size.shares(self.tile, self.workers, self.regions().bytes())
    }

    /// Gives up what costs the least speed; false if nothing is left.
    fn shrink(&mut self) -> bool {
        let (Routines { lanes, panel, .. }, chunk) = (*self.routines, self.order.chunk);
        let ([rows, columns], [block_columns, depth]) = (&mut self.tile, &mut self.block);
        if *columns > *block_columns && *columns >= *rows {
            *columns = halve(*columns, *block_columns);
        } else if *rows > 4 * BAND {
            *rows = halve(*rows, BAND);
        } else if *depth > chunk {
            *depth = halve(*depth, chunk);
        } else if *columns > panel {
            *columns = halve(*columns, panel);
        } else if self.workers > 1 {
            self.workers /= 2;
        } else if *rows > tile::ROWS {
            *rows = halve(*rows, tile::ROWS);
        } else if *columns > lanes {
            *columns = halve(*columns, lanes);
        } else {
            return false;
        }
        *block_columns = (*block_columns).min(*columns);
        true
    }

    pub(super) fn panel_width(&self) -> usize {
        self.block[0].min(self.routines.panel)
    }

    /// Whether the packed left factor serves several blocks of columns.
    pub(super) fn keeps_left(&self) -> bool {
        self.tile[1] > self.block[0]
    }

    /// Whether totals wait for another pass.
    pub(super) fn keeps_totals(&self) -> bool {
        self.size.depth > self.block[1]
    }

    /// The packed left factor, the packed right factor and the totals.
    pub(super) fn regions(&self) -> Regions<3> {
        let ([rows, columns], [block_columns, depth]) = (self.tile, self.block);
        let band = rows.min(BAND);
        let left_rows = if self.keeps_left() { rows } else { band };
        let totals = if self.keeps_totals() {
            rows * columns.next_multiple_of(block_columns)
        } else {
            band * block_columns
        };
        Regions([
            left_rows * self.routines.row_pitch(depth),
            block_columns.next_multiple_of(self.panel_width())
                * self.routines.words(depth)
                * self.routines.word,
            totals * self.routines.total_bytes(self.order),
        ])
    }
}

/// The tile with which the workers finish soonest. Smaller tiles share the work more evenly, and
/// pack each factor more often.
fn balanced_tile(size: Size, workers: usize, routines: &Routines) -> [usize; 2] {
    let (extents, units) = ([size.rows, size.columns], [tile::ROWS, routines.lanes]);
    let fewest = [0, 1].map(|dim| extents[dim].div_ceil(MOST_TILE[dim]));
    let tile = |counts: [usize; 2]| {
        [0, 1].map(|dim| extents[dim].div_ceil(counts[dim]).next_multiple_of(units[dim]))
    };
    if workers == 1 {
        return tile(fewest);
    }
    // With a wait of `late` eighths of a unit after the last round.
    let time = |counts: [usize; 2], late: usize| {
        let [rows, columns] = tile(counts);
        let rounds = size.shares([rows, columns], workers, 0).units.div_ceil(workers);
        product([
            product([rounds, 8]).saturating_add(late),
            rows * columns + MOVE_COST * (rows + 2 * columns),
        ])
    };
    let least_rounds = product([size.items, fewest[0], fewest[1]]).div_ceil(workers);
    let candidates = (fewest[0]..fewest[0] + workers).flat_map(|down| {
        let across = move |rounds: usize| {
            (rounds.saturating_mul(workers) / product([size.items, down])).max(fewest[1])
        };
        (0..3).map(move |more| [down, across(least_rounds.saturating_add(more))])
    });
    let even = candidates.min_by_key(|&counts| time(counts, 0)).unwrap_or(fewest);
    // Cores differ in speed, and the slowest of many ends up to half a unit after the rest.
    let late = 4 * (workers - 2) / workers;
    let finer = (1..=MOST_PARTS)
        .flat_map(|down| {
            (1..=MOST_PARTS).map(move |across| [product([even[0], down]), product([even[1], across])])
        })
        .filter(|&counts| {
            counts == even || (late > 0 && (counts[1] == even[1] || tile(counts)[1] >= routines.panel))
        });
    tile(finer.min_by_key(|&counts| time(counts, late)).unwrap_or(even))
}
