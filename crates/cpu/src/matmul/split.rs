//! Long sums with too few results to share among the threads.
//!
//! The threads take chunks of the depth instead, a round at a time. Each chunk's sums wait in the
//! workspace and are added in order, so the bits are those of one thread.

use truespan_core::{DType, Result};

use super::batch::{Batch, Item};
use super::method::{Fitted, Method, Recipe};
use crate::gemm::crew::{Crew, Regions, Shares, Worker, product};
use crate::gemm::matrix::Matrix;
use crate::gemm::output::{Stage, Target, Totals};
use crate::gemm::size::{MOVE_COST, Size, Unit};
use crate::gemm::{Order, Routines, blocks, form};

/// Bytes of sums that each worker writes in a round.
const ROUND_BYTES: usize = 512 << 10;

/// The fewest chunks for each worker that are worth a round, and the most in one.
const FEWEST_CHUNKS: usize = 4;
const MOST_CHUNKS: usize = 4096;

pub struct Split<'a> {
    recipe: &'a Recipe,
    size: Size,
    /// The method for one chunk on one thread.
    one_chunk: Fitted<'a>,
    workers: usize,
    /// Bytes in one of a chunk's sums.
    sum: usize,
    /// Chunks in a round.
    round: usize,
}

impl<'a> Split<'a> {
    /// None unless splitting is faster, and its workspace is within `budget`.
    pub fn new(recipe: &'a Recipe, size: Size, threads: usize, budget: usize) -> Option<Self> {
        let (workers, chunk) = (size.workers(threads), recipe.order.chunk);
        if size.items >= workers || size.depth / chunk < FEWEST_CHUNKS * workers {
            return None;
        }
        // How much there is to share, and how much of it a worker needs to run at full speed.
        let (parts, enough) = match recipe.method {
            Method::Dots(_) => (size.rows, 8),
            Method::Sweep { along: true } => (size.columns, 2 * recipe.forms.gemm.lanes),
            Method::Sweep { along: false } => (size.columns, 512),
            Method::Small | Method::Blocked => (product([size.rows, size.columns]), 96 * 96),
        };
        let sum =
            if matches!(recipe.method, Method::Dots(_)) { size_of::<f64>() } else { recipe.forms.gemm.word };
        let each = (ROUND_BYTES / product([size.rows, size.columns, sum])).min(MOST_CHUNKS);
        if product([size.items, parts]) >= enough * workers || each < FEWEST_CHUNKS {
            return None;
        }
        let one_chunk =
            recipe.fit_in(Order { chunk, wide: false }, Self::one_chunk(size, chunk), 1, usize::MAX);
        let round = (each * workers).min(size.depth.div_ceil(chunk));
        Some(Self { recipe, size, one_chunk, workers, sum, round }).filter(|split| split.bytes() <= budget)
    }

    fn one_chunk(size: Size, depth: usize) -> Size {
        Size { items: 1, depth, ..size }
    }

    pub fn bytes(&self) -> usize {
        self.shared().bytes() + self.workers * self.one_chunk.shares().bytes
    }

    /// The totals, and the sums of a round's chunks.
    fn shared(&self) -> Regions<2> {
        let results = self.size.rows * self.size.columns;
        Regions([
            results * self.recipe.forms.gemm.total_bytes(self.recipe.order),
            self.round * results * self.sum,
        ])
    }

    /// # Safety
    /// The batch must exist over the size, and the routines must be the processor's.
    pub unsafe fn run(&self, batch: &Batch, mut crew: Crew<'_>) -> Result<()> {
        let (routines, order, Size { rows, columns, .. }) =
            (&self.recipe.forms.gemm, self.recipe.order, self.size);
        let [totals, sums] = self.shared().carve(crew.reserve(self.shared().bytes())?);
        let total = routines.total_bytes(order);
        let totals = Totals { matrix: Matrix::new(totals, [columns * total, total]), wide: order.wide };
        let sums = |chunk: usize| Matrix::new(sums, [columns * self.sum, self.sum]).from(chunk * rows, 0);
        let adding: Routines =
            if self.sum == routines.word { *routines } else { form("sum", self.recipe.isa, DType::F64)? };
        let one_chunk = self.one_chunk.shares();
        for item in (0..self.size.items).map(|index| batch.item(index)) {
            // SAFETY: the caller's; each unit has a chunk's sums, or a row of totals, to itself.
            unsafe {
                if item.stage.resumes {
                    item.target.resume(totals, [rows, columns]);
                }
                for round in blocks(0..self.size.depth, self.round * order.chunk) {
                    let chunks = round.len().div_ceil(order.chunk);
                    let shares = Shares { workers: self.workers, units: chunks, ..one_chunk };
                    crew.run(shares, &|worker, chunk| {
                        self.sum_chunk(&item, round.start + chunk * order.chunk, sums(chunk), worker);
                    })?;
                    let shares = Shares { units: rows, work: chunks * columns * MOVE_COST, ..shares };
                    crew.run(shares, &|_, row| {
                        for chunk in 0..chunks {
                            let replaces = round.start + chunk == 0 && !item.stage.resumes;
                            (adding.accumulate)(
                                sums(chunk).at(row, 0),
                                totals.from(row, 0),
                                columns,
                                replaces,
                            );
                        }
                    })?;
                }
                item.target.deliver(routines, item.stage, totals, [rows, columns]);
            }
        }
        Ok(())
    }

    /// Sums the chunk at `start` as a launch of its own that carries its totals to `sums`.
    unsafe fn sum_chunk(&self, item: &Item, start: usize, sums: Matrix, worker: &Worker<'_>) {
        let size = Self::one_chunk(self.size, self.recipe.order.chunk.min(self.size.depth - start));
        let item = Item {
            left: item.left.from(0, start),
            right: item.right.from(0, start),
            target: Target { carry: Some(sums), ..item.target },
            stage: Stage { resumes: false, finishes: false },
        };
        let [rows, columns] = self.one_chunk.tile();
        for rows in blocks(0..size.rows, rows) {
            for columns in blocks(0..size.columns, columns) {
                let unit = Unit { item: 0, rows: rows.clone(), columns, depth: size.depth };
                // SAFETY: the caller's.
                unsafe { self.one_chunk.run(&item, &unit, worker) }
            }
        }
    }
}
