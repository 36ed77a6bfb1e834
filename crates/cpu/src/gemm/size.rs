//! The extents of a batch of products, and their division into units.

use std::ops::Range;

use super::crew::{Shares, product};

/// Moving an element to or from memory takes about as long as this many multiply-adds.
pub const MOVE_COST: usize = 16;

/// Setting one product up takes about as long as this many multiply-adds.
const ITEM_COST: usize = 1024;

/// The work, in multiply-adds, that repays waking a thread.
const WORK_PER_WORKER: usize = 1 << 21;

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub items: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

/// One tile of one product's results.
pub struct Unit {
    pub item: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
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
        let overhead = self.elements().saturating_mul(MOVE_COST).saturating_add(ITEM_COST);
        product([self.rows, self.columns, self.depth]).saturating_add(overhead).saturating_mul(self.items)
    }

    /// How many of `threads` are worth waking.
    pub fn workers(self, threads: usize) -> usize {
        (self.work() / WORK_PER_WORKER).clamp(1, threads)
    }

    /// How the batch is shared out in tiles of results that each take `bytes` of workspace.
    pub fn shares(self, [rows, columns]: [usize; 2], workers: usize, bytes: usize) -> Shares {
        let units = product([self.items, self.rows.div_ceil(rows), self.columns.div_ceil(columns)]);
        Shares { workers: workers.min(units), bytes, units, work: self.work() / units }
    }

    #[inline]
    pub fn unit(self, [rows, columns]: [usize; 2], unit: usize) -> Unit {
        let depth = self.depth;
        if rows >= self.rows && columns >= self.columns {
            return Unit { item: unit, rows: 0..self.rows, columns: 0..self.columns, depth };
        }
        let (down, across) = (self.rows.div_ceil(rows), self.columns.div_ceil(columns));
        let (row, column) = (unit / across % down * rows, unit % across * columns);
        let (rows, columns) = (row..self.rows.min(row + rows), column..self.columns.min(column + columns));
        Unit { item: unit / across / down, rows, columns, depth }
    }
}
