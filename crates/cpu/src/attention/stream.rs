//! Streams one head's keys past a tile of its queries.
//!
//! A head's rows are its queries, group after group. Each block of keys is packed once for the
//! tile, and then meets the tile's panels of rows in turn.

use std::iter::from_fn;
use std::ops::Range;

use truespan_core::plan::Launch;
use truespan_core::problem::attention::{GROUP, KEYS, QUERIES};

use super::softmax::Step;
use super::state::{self, State};
use super::{Recipe, SEGMENT};
use crate::gemm::ahead::Runs;
use crate::gemm::crew::{Regions, Shares, Worker, product};
use crate::gemm::matrix::{Array, Matrix, unravel};
use crate::gemm::output::{self, Target, Totals};
use crate::gemm::size::Size;
use crate::gemm::tile::{Earlier, MOST_PANEL, Panels, Product};
use crate::gemm::{CHUNK_WORDS, blocks, even_block, halve};
use crate::simd::Address;

/// Bytes of queries and states that stay in the second-level cache, for each byte of a vector.
const TILE_BYTES_PER_VECTOR_BYTE: usize = 8 << 10;

/// Units for each worker that even out rows of different lengths.
const UNITS_PER_WORKER: usize = 4;

/// Keys between two questions whether to stop.
const KEYS_PER_POLL: usize = 2048;

/// The last two dims of `q`, `out` and the carry, and those of `k` and `v`.
const ROW_DIMS: [usize; 2] = [QUERIES, QUERIES + 1];
const KEY_DIMS: [usize; 2] = [2, 3];

pub struct Operands<'a> {
    pub launch: &'a Launch,
    pub out: Array,
    pub q: Array,
    pub k: Array,
    pub v: Array,
    pub carry: Option<Array>,
    /// Key `j` of the piece is open to its query `i` where `j <= i + diagonal`.
    pub diagonal: i64,
}

/// The blocking of one launch.
pub struct Stream<'a> {
    recipe: &'a Recipe,
    size: Size,
    workers: usize,
    /// Rows in a unit, a multiple of the lanes.
    tile: usize,
}

/// The rows that one pair of products takes, and their part of the workspace.
struct Panel {
    rows: Range<usize>,
    /// Rows by words.
    queries: Matrix,
    recent: State,
    long: State,
}

/// A block of keys, ready to be multiplied.
struct Block {
    keys: Range<usize>,
    /// Keys by words.
    k: Matrix,
    /// Value depth by words of keys.
    v: Matrix,
}

impl<'a> Stream<'a> {
    pub fn new(recipe: &'a Recipe, size: Size, threads: usize, budget: usize) -> Self {
        let routines = &recipe.forms.gemm;
        let workers = size.workers(threads);
        let cached = TILE_BYTES_PER_VECTOR_BYTE * routines.lanes * routines.word / row_bytes(recipe);
        let parts = if workers > 1 { (UNITS_PER_WORKER * workers).div_ceil(size.items) } else { 1 };
        let tile =
            even_block(size.rows, cached.min(size.rows.div_ceil(parts)).max(routines.panel), routines.panel);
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
        self.size.shares([self.tile, self.size.columns], self.workers, self.regions().bytes())
    }

    /// Room for rows in a panel.
    fn width(&self) -> usize {
        self.tile.min(self.recipe.forms.gemm.panel)
    }

    /// The panels, the packed keys, the packed values, and the scores with their shrinking factors.
    fn regions(&self) -> Regions<4> {
        let (recipe, routines) = (self.recipe, &self.recipe.forms.gemm);
        let keys = recipe.block.min(self.size.columns);
        Regions([
            product([self.tile.next_multiple_of(self.width()), row_bytes(recipe)]),
            product([keys, routines.row_pitch(recipe.depth)]),
            product([recipe.value_depth, routines.row_pitch(keys)]),
            (keys + 1) * self.width() * routines.word,
        ])
    }

    fn panels(&self, rows: Range<usize>, room: Address) -> impl Iterator<Item = Panel> {
        let Recipe { depth, value_depth, ref forms, .. } = *self.recipe;
        let (width, word) = (self.width(), forms.gemm.word);
        blocks(rows, width).enumerate().map(move |(index, rows)| {
            let queries =
                Matrix::new(room.plus(index * width * row_bytes(self.recipe)), [word, width * word]);
            let state = |first: Address, size: usize| State {
                matrix: Matrix::new(first, [width * size, size]),
                rows: rows.len(),
                value_depth,
            };
            let recent = state(queries.at(0, forms.gemm.words(depth)), word);
            let long = state(recent.matrix.at(state::height(value_depth), 0), size_of::<f64>());
            Panel { rows, queries, recent, long }
        })
    }

    /// Computes one unit.
    ///
    /// # Safety
    /// The operands must exist over the size, and the worker must have the bytes of [`Self::shares`].
    pub unsafe fn run(&self, operands: &Operands<'_>, unit: usize, worker: &Worker<'_>) {
        let (recipe, routines) = (self.recipe, &self.recipe.forms.gemm);
        // Later queries see more keys, so they go first.
        let unit = self.size.unit([self.tile, self.size.columns], self.shares().units - 1 - unit);
        let mut head = [0; GROUP];
        unravel(unit.item, &operands.launch.piece.extents[..GROUP], &mut head);
        let [k, v] = [&operands.k, &operands.v].map(|array| array.matrix(&head, KEY_DIMS));
        let [room, k_room, v_room, scores] = self.regions().carve(worker.workspace);
        let panels = || self.panels(unit.rows.clone(), room);
        let (open, first_key) =
            (operands.open_to(&unit.rows).end, operands.launch.piece.start[KEYS] as usize);
        let ahead = recipe.block.div_ceil(unit.rows.len().div_ceil(self.width()));
        // SAFETY: the caller's; the regions hold the unit's panels and one block.
        unsafe {
            panels().for_each(|panel| self.begin(operands, head, &panel));
            for keys in blocks(0..open, recipe.block) {
                if keys.start > 0 && keys.start.is_multiple_of(KEYS_PER_POLL) && worker.must_stop() {
                    return;
                }
                let block = self.pack(keys.clone(), [k, v], [k_room, v_room]);
                for (index, panel) in panels().enumerate() {
                    let next = keys.end + index * ahead;
                    let count = ahead.min(open.saturating_sub(next));
                    let ahead = [(k, recipe.depth), (v, recipe.value_depth)].map(|(matrix, depth)| {
                        Runs::of(matrix.from(next, 0), [count, depth], routines.element)
                    });
                    self.attend(operands, &panel, &block, scores, ahead);
                    if recipe.is_long && (first_key + keys.end).is_multiple_of(SEGMENT) {
                        state::merge(recipe.softmax, panel.recent, panel.long);
                    }
                }
            }
            panels().for_each(|panel| self.end(operands, head, &panel));
        }
    }

    /// Packs a panel's queries, and starts or resumes its states.
    unsafe fn begin(&self, operands: &Operands<'_>, head: [usize; 2], panel: &Panel) {
        let (recipe, routines) = (self.recipe, &self.recipe.forms.gemm);
        // SAFETY: the caller's.
        unsafe {
            if !panel.rows.len().is_multiple_of(routines.lanes) {
                panel.queries.first.clear(routines.words(recipe.depth) * self.width() * routines.word);
            }
            (recipe.forms.reset)(panel.recent);
            if recipe.is_long {
                state::reset::<f64>(panel.long);
            }
            for run in operands.runs(head, panel.rows.clone()) {
                let q = operands.q.matrix(&run.first, ROW_DIMS);
                (routines.pack)(q, [run.count, recipe.depth], panel.queries.from(run.offset, 0));
                if operands.launch.resumes {
                    self.carried(operands, panel, &run, |kept, own, extents, size| {
                        output::copy(kept, own, extents, size)
                    });
                }
            }
        }
    }

    /// Writes a panel's results, or leaves its states for the next launch.
    unsafe fn end(&self, operands: &Operands<'_>, head: [usize; 2], panel: &Panel) {
        let recipe = self.recipe;
        // SAFETY: the caller's.
        unsafe {
            if !operands.launch.finishes {
                for run in operands.runs(head, panel.rows.clone()) {
                    self.carried(operands, panel, &run, |kept, own, extents, size| {
                        output::copy(own, kept, extents, size)
                    });
                }
                return;
            }
            let results = if recipe.is_long {
                state::merge(recipe.softmax, panel.recent, panel.long);
                state::normalize_long(panel.long);
                panel.long.values(true)
            } else {
                (recipe.forms.normalize)(panel.recent);
                panel.recent.values(false)
            };
            for run in operands.runs(head, panel.rows.clone()) {
                let target = Target {
                    out: operands.out.matrix(&run.first, ROW_DIMS).transposed(),
                    bias: None,
                    carry: None,
                };
                (recipe.forms.gemm.round)(
                    results.from(0, run.offset),
                    &target,
                    [recipe.value_depth, run.count],
                );
            }
        }
    }

    /// Visits each state of a run: its place in the carry and in the panel, its extents, and the
    /// bytes in its numbers.
    fn carried(
        &self,
        operands: &Operands<'_>,
        panel: &Panel,
        run: &Run,
        visit: impl Fn(Matrix, Matrix, [usize; 2], usize),
    ) {
        let Some(carry) = &operands.carry else { return };
        let (height, mut first) = (state::height(self.recipe.value_depth), carry.at(&run.first));
        for state in [Some(panel.recent), self.recipe.is_long.then_some(panel.long)].into_iter().flatten() {
            let size = state.matrix.strides[1];
            let kept = Matrix { first, strides: [size, carry.strides[QUERIES]] };
            visit(kept, state.matrix.from(0, run.offset), [height, run.count], size as usize);
            first = kept.at(height, 0);
        }
    }

    unsafe fn pack(&self, keys: Range<usize>, [k, v]: [Matrix; 2], [k_room, v_room]: [Address; 2]) -> Block {
        let (recipe, routines) = (self.recipe, &self.recipe.forms.gemm);
        let (k, v) = (k.from(keys.start, 0), v.from(keys.start, 0).transposed());
        let packed_v = Matrix::new(v_room, [routines.row_pitch(keys.len()), routines.word]);
        // SAFETY: the caller's.
        unsafe {
            (routines.pack)(v, [recipe.value_depth, keys.len()], packed_v);
            Block { k: routines.rows_of(k, [keys.len(), recipe.depth], k_room), v: packed_v, keys }
        }
    }

    /// Adds a block to a panel's recent state. Closed keys weigh exactly nothing, so those that
    /// are closed to the whole panel are left out.
    unsafe fn attend(
        &self,
        operands: &Operands<'_>,
        panel: &Panel,
        block: &Block,
        room: Address,
        ahead: [Runs; 2],
    ) {
        let (recipe, routines, width) = (self.recipe, &self.recipe.forms.gemm, self.width());
        let in_block = |open: usize| open.saturating_sub(block.keys.start).min(block.keys.len());
        let open = operands.open_to(&panel.rows);
        let (rows, keys) = (panel.rows.len(), in_block(open.end));
        if keys == 0 {
            return;
        }
        let by_row = (in_block(open.start) < keys).then(|| {
            let mut by_row = [0; MOST_PANEL];
            for (open, row) in by_row.iter_mut().zip(panel.rows.clone()) {
                *open = in_block(operands.open_to(&(row..row + 1)).end);
            }
            by_row
        });
        let (shrink, scores) = (room, Matrix::new(room, [width * routines.word, routines.word]).from(1, 0));
        let scoring = Product {
            left: block.k,
            right: Panels { first: panel.queries.first, width },
            rows: keys,
            columns: rows,
            words: routines.words(recipe.depth),
            chunk_words: CHUNK_WORDS,
            totals: Totals { matrix: scores, wide: false },
            earlier: Earlier::Replaced,
            ahead: &ahead[..1],
        };
        let open = by_row.as_ref().map(|by_row| &by_row[..rows]);
        // SAFETY: the caller's.
        unsafe {
            (routines.multiply)(&scoring);
            (recipe.forms.step)(&Step {
                softmax: recipe.softmax,
                scores,
                keys,
                open,
                state: panel.recent,
                shrink,
            });
            (routines.multiply)(&Product {
                left: block.v,
                right: Panels { first: scores.first, width },
                rows: recipe.value_depth,
                words: routines.words(keys),
                totals: panel.recent.values(false),
                earlier: Earlier::Scaled(shrink),
                ahead: &ahead[1..],
                ..scoring
            });
        }
    }
}

/// Bytes of a row's packed query and states.
fn row_bytes(recipe: &Recipe) -> usize {
    let routines = &recipe.forms.gemm;
    routines.words(recipe.depth).saturating_mul(routines.word).saturating_add(recipe.state_bytes())
}

/// Adjacent queries of one group.
struct Run {
    /// Batch, head, group and query, within the piece.
    first: [usize; 4],
    count: usize,
    /// Where it starts among the rows that were asked for.
    offset: usize,
}

impl Operands<'_> {
    fn queries(&self) -> usize {
        self.launch.piece.extents[QUERIES] as usize
    }

    fn runs(&self, [batch, head]: [usize; 2], rows: Range<usize>) -> impl Iterator<Item = Run> {
        let (queries, mut row) = (self.queries(), rows.start);
        from_fn(move || {
            (row < rows.end).then(|| {
                let (first, offset) = ([batch, head, row / queries, row % queries], row - rows.start);
                let count = (queries - first[QUERIES]).min(rows.end - row);
                row += count;
                Run { first, count, offset }
            })
        })
    }

    /// From the fewest to the most keys, inclusive, that are open to one of these rows.
    fn open_to(&self, rows: &Range<usize>) -> Range<usize> {
        let (queries, keys) = (self.queries(), self.launch.piece.extents[KEYS] as usize);
        let open = |query: usize| (query + 1).saturating_add_signed(self.diagonal as isize).min(keys);
        let first = rows.start % queries;
        if first + rows.len() <= queries {
            open(first)..open(first + rows.len() - 1)
        } else {
            open(0)..open(queries - 1)
        }
    }
}
