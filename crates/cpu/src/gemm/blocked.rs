//! The main loop: packs blocks of the factors that fit the cache, and multiplies them.
//!
//! A unit is one tile of results over the whole depth. It packs for itself, so units never wait
//! for each other.

use std::ops::Range;

use super::ahead::Runs;
use super::crew::{MOVE_COST, Regions, Shares, Worker, product, workers_for};
use super::matrix::Matrix;
use super::output::{Stage, Target, Totals};
use super::tile::{self, Earlier, Panels, Product};
use super::{Order, Routines, blocks, even_block, halve};
use crate::simd::{Address, CACHE_LINE};

/// Rows that are packed, multiplied and delivered together: whole tiles and whole vectors.
pub const BAND: usize = 48;

/// The largest tile of results.
const MOST_TILE: [usize; 2] = [32 * BAND, 1024];

/// Bytes of the right factor that stay in the second-level cache, for each byte of a vector.
const BLOCK_BYTES_PER_VECTOR_BYTE: usize = 10 << 10;

/// The longest depth, in bytes, that is taken in one pass.
const MOST_SINGLE_PASS: usize = 5 << 10;

/// Bytes of depth in each of several passes.
const PASS: usize = 2 << 10;

/// One side of a product: lines by depth.
pub trait Factor {
    /// Its place, if it is a matrix in memory.
    fn matrix(&self) -> Option<Matrix> {
        None
    }

    /// Writes the words of these lines and this depth to `to`. The depth starts on a chunk.
    ///
    /// # Safety
    /// The factor must exist, and `to` must have room.
    unsafe fn pack(&self, routines: &Routines, lines: Range<usize>, depth: Range<usize>, to: Matrix);
}

impl Factor for Matrix {
    fn matrix(&self) -> Option<Matrix> {
        Some(*self)
    }

    unsafe fn pack(&self, routines: &Routines, lines: Range<usize>, depth: Range<usize>, to: Matrix) {
        // SAFETY: the caller's.
        unsafe { (routines.pack)(self.from(lines.start, depth.start), [lines.len(), depth.len()], to) }
    }
}

/// Takes a part's places, its first row and column within the box, and its extents.
pub type PartVisitor<'a> = dyn FnMut(&Target, [usize; 2], [usize; 2]) + 'a;

/// Where the results go.
pub trait Sink {
    /// Visits a box of results in parts that are each a matrix in memory.
    fn for_each_part(&self, rows: Range<usize>, columns: Range<usize>, visit: &mut PartVisitor<'_>);
}

impl Sink for Target {
    fn for_each_part(&self, rows: Range<usize>, columns: Range<usize>, visit: &mut PartVisitor<'_>) {
        visit(&self.from(rows.start, columns.start), [0, 0], [rows.len(), columns.len()]);
    }
}

pub struct Operands<'a> {
    pub left: &'a dyn Factor,
    pub right: &'a dyn Factor,
    pub sink: &'a dyn Sink,
    pub stage: Stage,
}

/// A batch of products.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub items: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

impl Size {
    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    /// Elements in one product's factors and results.
    pub fn elements(self) -> usize {
        let factors = self.rows.saturating_add(self.columns).saturating_mul(self.depth);
        factors.saturating_add(product([self.rows, self.columns]))
    }

    /// The time of the whole batch, in multiply-adds.
    pub fn work(self) -> usize {
        let moves = self.elements().saturating_add(64).saturating_mul(MOVE_COST);
        product([self.rows, self.columns, self.depth]).saturating_add(moves).saturating_mul(self.items)
    }

    /// How the batch is shared out in tiles of results that each take `bytes` of workspace.
    pub fn shares(self, [rows, columns]: [usize; 2], workers: usize, bytes: usize) -> Shares {
        let units = product([self.items, self.rows.div_ceil(rows), self.columns.div_ceil(columns)]);
        Shares { workers: workers.min(units), bytes, units, work: self.work() / units }
    }

    /// The item, rows and columns of a unit.
    pub fn unit(self, [rows, columns]: [usize; 2], unit: usize) -> Unit {
        if rows >= self.rows && columns >= self.columns {
            return Unit { item: unit, rows: 0..self.rows, columns: 0..self.columns };
        }
        let (down, across) = (self.rows.div_ceil(rows), self.columns.div_ceil(columns));
        let (row, column) = (unit / across % down * rows, unit % across * columns);
        let (rows, columns) = (row..self.rows.min(row + rows), column..self.columns.min(column + columns));
        Unit { item: unit / across / down, rows, columns }
    }
}

/// One tile of one product's results.
pub struct Unit {
    pub item: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// The blocking of one launch.
pub struct Blocked<'a> {
    routines: &'a Routines,
    order: Order,
    size: Size,
    workers: usize,
    pub tile: [usize; 2],
    /// The columns, a multiple of the lanes, and the depth of the right factor that are packed together.
    block: [usize; 2],
}

impl<'a> Blocked<'a> {
    /// The fastest blocking whose workspace is within `budget`, or else the smallest.
    pub fn new(routines: &'a Routines, order: Order, size: Size, threads: usize, budget: usize) -> Self {
        let workers = workers_for(size.work(), threads);
        let tile = balanced_tile(size, workers, [tile::ROWS, routines.lanes]);
        let elements = |bytes: usize| bytes / routines.word * routines.per_word;
        let depth = if size.depth <= elements(MOST_SINGLE_PASS) {
            size.depth
        } else {
            (elements(PASS) / order.chunk).max(1) * order.chunk
        };
        let cached = BLOCK_BYTES_PER_VECTOR_BYTE * routines.lanes / routines.words(depth);
        let most = (cached / routines.panel).clamp(1, 8) * routines.panel;
        let block = [even_block(tile[1], most, routines.panel).min(tile[1]), depth];
        let mut blocked = Self { routines, order, size, workers, tile, block };
        while blocked.shares().total_bytes() > budget && blocked.shrink() {}
        blocked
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

    fn panel_width(&self) -> usize {
        self.block[0].min(self.routines.panel)
    }

    /// Whether the packed left factor serves several blocks of columns.
    fn keeps_left(&self) -> bool {
        self.tile[1] > self.block[0]
    }

    /// Whether totals wait for another pass.
    fn keeps_totals(&self) -> bool {
        self.size.depth > self.block[1]
    }

    /// The packed left factor, the packed right factor and the totals.
    fn regions(&self) -> Regions<3> {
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

    /// Computes one unit.
    ///
    /// # Safety
    /// The operands must exist over the size, and the worker must have the bytes of [`Self::shares`].
    pub unsafe fn run(&self, operands: &Operands<'_>, unit: &Unit, worker: &Worker<'_>) {
        let (routines, stage) = (self.routines, operands.stage);
        let [left_room, right_room, totals_room] = self.regions().carve(worker.workspace);
        let packed = Matrix::new(left_room, [routines.row_pitch(self.block[1]), routines.word]);
        let total = routines.total_bytes(self.order);
        let totals = Matrix::new(totals_room, [self.block[0] * total, total]);
        for depth in blocks(0..self.size.depth, self.block[1]) {
            if depth.start > 0 && worker.must_stop() {
                return;
            }
            let (starts, ends) = (depth.start == 0, depth.end == self.size.depth);
            let in_place = operands.left.matrix().filter(|&left| routines.reads_in_place(left, depth.len()));
            for (block, columns) in blocks(unit.columns.clone(), self.block[0]).enumerate() {
                // SAFETY: the caller's; the regions hold a block, its bands and their totals.
                unsafe {
                    let right = self.pack_right(operands.right, columns.clone(), depth.clone(), right_room);
                    for rows in blocks(unit.rows.clone(), BAND) {
                        let row = rows.start - unit.rows.start;
                        let left = match in_place {
                            Some(left) => Matrix {
                                first: left.at(rows.start, depth.start),
                                strides: [left.strides[0], routines.word as isize],
                            },
                            None => packed.from(if self.keeps_left() { row } else { 0 }, 0),
                        };
                        if in_place.is_none() && block == 0 {
                            operands.left.pack(routines, rows.clone(), depth.clone(), left);
                        }
                        let kept = if self.keeps_totals() { block * self.tile[0] + row } else { 0 };
                        let totals = Totals { matrix: totals.from(kept, 0), wide: self.order.wide };
                        let each_part = |visit: &mut PartVisitor<'_>| {
                            operands.sink.for_each_part(rows.clone(), columns.clone(), visit);
                        };
                        if starts && stage.resumes {
                            each_part(&mut |part, at, extents| {
                                part.resume(totals.from(at[0], at[1]), extents)
                            });
                        }
                        let next = BAND.min(unit.rows.end - rows.end);
                        let next_left = match operands.left.matrix() {
                            _ if in_place.is_none() && block > 0 => Runs::of(
                                left.from(BAND, 0),
                                [next, routines.words(depth.len())],
                                routines.word,
                            ),
                            Some(source) => Runs::of(
                                source.from(rows.end, depth.start),
                                [next, depth.len()],
                                routines.element,
                            ),
                            None => Runs::NONE,
                        };
                        (routines.multiply)(&Product {
                            left,
                            right,
                            rows: rows.len(),
                            columns: columns.len(),
                            words: routines.words(depth.len()),
                            chunk_words: routines.words(self.order.chunk),
                            totals,
                            earlier: if starts && !stage.resumes {
                                Earlier::Replaced
                            } else {
                                Earlier::Added
                            },
                            ahead: [next_left, Runs::NONE],
                        });
                        if ends {
                            each_part(&mut |part, at, extents| {
                                part.deliver(routines, stage, totals.from(at[0], at[1]), extents);
                            });
                        }
                    }
                }
            }
        }
    }

    unsafe fn pack_right(
        &self,
        right: &dyn Factor,
        columns: Range<usize>,
        depth: Range<usize>,
        room: Address,
    ) -> Panels {
        let (routines, width) = (self.routines, self.panel_width());
        let bytes = width * routines.words(depth.len()) * routines.word;
        for (panel, lines) in blocks(columns, width).enumerate() {
            let to = Matrix::new(room.plus(panel * bytes), [routines.word, width * routines.word]);
            // SAFETY: the caller's; the room holds whole panels.
            unsafe {
                // Spare lanes are never delivered, but subnormal garbage in them would be slow.
                if !lines.len().is_multiple_of(routines.lanes) {
                    to.first.clear(bytes);
                }
                right.pack(routines, lines, depth.clone(), to);
            }
        }
        Panels { first: room, width }
    }
}

/// The tile, in multiples of `units`, with which the workers finish soonest. Smaller tiles share
/// the work more evenly, and pack each factor more often.
fn balanced_tile(size: Size, workers: usize, units: [usize; 2]) -> [usize; 2] {
    let extents = [size.rows, size.columns];
    let fewest = [0, 1].map(|dim| extents[dim].div_ceil(MOST_TILE[dim]));
    let tile = |counts: [usize; 2]| {
        [0, 1].map(|dim| extents[dim].div_ceil(counts[dim]).next_multiple_of(units[dim]))
    };
    if workers == 1 {
        return tile(fewest);
    }
    let time = |&[rows, columns]: &[usize; 2]| {
        let rounds = size.shares([rows, columns], workers, 0).units.div_ceil(workers);
        rounds.saturating_mul(rows * columns + MOVE_COST * (rows + 2 * columns))
    };
    let least_rounds = product([size.items, fewest[0], fewest[1]]).div_ceil(workers);
    let candidates = (fewest[0]..fewest[0] + workers).flat_map(|down| {
        let across = move |rounds: usize| {
            (rounds.saturating_mul(workers) / product([size.items, down])).max(fewest[1])
        };
        (0..3).map(move |more| tile([down, across(least_rounds.saturating_add(more))]))
    });
    candidates.min_by_key(time).unwrap_or_else(|| tile(fewest))
}
