//! Streams one head's keys past a tile of its queries.
//!
//! A head's rows are its queries, group after group. Each block of keys is packed once for the
//! tile, and then meets the tile's panels of rows in turn.

use std::ops::Range;

use truespan_core::problem::attention::{GROUP, KEYS, QUERIES};

use super::adjust::{Adjustment, Effect};
use super::blocking::{Stream, row_bytes};
use super::rows::{Operands, Run};
use super::softmax::Step;
use super::state::{self, State};
use super::{Recipe, SEGMENT};
use crate::gemm::ahead::Runs;
use crate::gemm::crew::Worker;
use crate::gemm::matrix::{Matrix, unravel};
use crate::gemm::output::{self, Target, Totals};
use crate::gemm::size::Unit;
use crate::gemm::tile::{Earlier, MOST_PANEL, Panels, Product};
use crate::gemm::{CHUNK_WORDS, blocks};
use crate::simd::Address;

/// Keys between two questions whether to stop.
const KEYS_PER_POLL: usize = 2048;

/// The last two dims of `q`, `out` and the carry, and those of `k` and `v`.
const ROW_DIMS: [usize; 2] = [QUERIES, QUERIES + 1];
const KEY_DIMS: [usize; 2] = [2, 3];

/// The rows that one pair of products takes, and their part of the workspace.
pub(super) struct Panel {
    rows: Range<usize>,
    /// Rows by words.
    queries: Matrix,
    pub recent: State,
    pub long: State,
}

/// A block of keys, ready to be multiplied.
struct Block {
    keys: Range<usize>,
    /// Keys by words.
    k: Matrix,
    /// Value depth by words of keys.
    v: Matrix,
    /// Whether the mask changes any score of the panel at hand.
    is_masked: bool,
}

impl Stream<'_> {
    fn panels(&self, rows: Range<usize>, room: Address) -> impl Iterator<Item = Panel> + Clone {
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

    /// The head of an item, and the panels of some of its rows in a worker's workspace.
    pub(super) fn place(
        &self,
        operands: &Operands<'_>,
        item: usize,
        rows: Range<usize>,
        worker: &Worker<'_>,
    ) -> ([usize; 2], impl Iterator<Item = Panel> + Clone) {
        let mut head = [0; GROUP];
        unravel(item, &operands.launch.piece.extents[..GROUP], &mut head);
        (head, self.panels(rows, worker.workspace))
    }

    /// Computes one unit.
    ///
    /// # Safety
    /// The operands must exist over the size, and the worker must have the bytes of [`Self::shares`].
    pub unsafe fn run(&self, operands: &Operands<'_>, unit: usize, worker: &Worker<'_>) {
        let Some(unit) = self.unit(unit) else { return };
        let (head, panels) = self.place(operands, unit.item, unit.rows.clone(), worker);
        // SAFETY: the caller's.
        unsafe {
            self.gather(operands, &unit, worker, true);
            panels.for_each(|panel| self.end(operands, head, &panel));
        }
    }

    /// Starts a unit's panels, and streams its keys past them. Unless it `merges`, those must lie in one
    /// segment, whose states stay the recent ones.
    pub(super) unsafe fn gather(
        &self,
        operands: &Operands<'_>,
        unit: &Unit,
        worker: &Worker<'_>,
        merges: bool,
    ) {
        let (recipe, routines) = (self.recipe, &self.recipe.forms.gemm);
        let (head, panels) = self.place(operands, unit.item, unit.rows.clone(), worker);
        let [k, v] = [&operands.k, &operands.v].map(|array| array.matrix(&head, KEY_DIMS));
        let [_, k_room, v_room, scores] = self.regions().carve(worker.workspace);
        let ([_, open], first_key) =
            (operands.open_to(&unit.rows), operands.launch.piece.start[KEYS] as usize);
        let (start, open) = (
            (open.start / recipe.block * recipe.block).max(unit.columns.start),
            open.end.min(unit.columns.end),
        );
        let ahead = recipe.block.div_ceil(unit.rows.len().div_ceil(self.width()));
        let merge = || {
            panels.clone().filter(|_| recipe.is_long && merges).for_each(|panel| {
                // SAFETY: the caller's.
                unsafe { state::merge(recipe.softmax, panel.recent, panel.long) }
            })
        };
        // SAFETY: the caller's; the regions hold the unit's panels and one block.
        unsafe {
            panels.clone().for_each(|panel| self.begin(operands, head, &panel));
            for keys in blocks(start..open, recipe.block) {
                if keys.start > 0 && keys.start.is_multiple_of(KEYS_PER_POLL) && worker.must_stop() {
                    return;
                }
                let mut packed = None;
                for (index, panel) in panels.clone().enumerate() {
                    let effect = self.survey(operands, head, &panel, &keys);
                    if !effect.opens_any {
                        continue;
                    }
                    let block =
                        packed.get_or_insert_with(|| self.pack(keys.clone(), [k, v], [k_room, v_room]));
                    block.is_masked = effect.changes_any;
                    let next = keys.end + index * ahead;
                    let count = ahead.min(open.saturating_sub(next));
                    let ahead = [(k, recipe.depth), (v, recipe.value_depth)].map(|(matrix, depth)| {
                        Runs::of(matrix.from(next, 0), [count, depth], routines.element)
                    });
                    self.attend(operands, head, &panel, block, scores, ahead);
                }
                if (first_key + keys.end).is_multiple_of(SEGMENT) {
                    merge();
                }
            }
        }
    }

    /// Packs a panel's queries, and starts or resumes its states.
    pub(super) unsafe fn begin(&self, operands: &Operands<'_>, head: [usize; 2], panel: &Panel) {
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
    pub(super) unsafe fn end(&self, operands: &Operands<'_>, head: [usize; 2], panel: &Panel) {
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
                for (row, lse) in (0..run.count).filter_map(|row| Some((row, operands.lse.as_ref()?))) {
                    let state = if recipe.is_long { panel.long } else { panel.recent };
                    let [greatest, sum] = [state.greatest(run.offset + row), state.sum(run.offset + row)]
                        .map(|number| {
                            if state.matrix.strides[1] == 4 {
                                number.read::<f32>().into()
                            } else {
                                number.read()
                            }
                        });
                    lse.at(&run.first)
                        .step(row, lse.strides[QUERIES])
                        .write(recipe.softmax.lse(greatest, sum) as f32);
                }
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

    unsafe fn survey(
        &self,
        operands: &Operands<'_>,
        head: [usize; 2],
        panel: &Panel,
        keys: &Range<usize>,
    ) -> Effect {
        let (Some(mask), Some(routines)) = (operands.mask, self.recipe.adjust) else {
            return Effect { opens_any: true, changes_any: false };
        };
        operands.runs(head, panel.rows.clone()).fold(Effect::default(), |all, run| {
            let patch = mask.matrix(&run.first, [KEYS, QUERIES]).from(keys.start, 0);
            // SAFETY: the caller's.
            let own = unsafe { (routines.survey)((patch, [keys.len(), run.count])) };
            Effect {
                opens_any: all.opens_any | own.opens_any,
                changes_any: all.changes_any | own.changes_any,
            }
        })
    }

    unsafe fn pack(&self, keys: Range<usize>, [k, v]: [Matrix; 2], [k_room, v_room]: [Address; 2]) -> Block {
        let (recipe, routines) = (self.recipe, &self.recipe.forms.gemm);
        let (k, v) = (k.from(keys.start, 0), v.from(keys.start, 0).transposed());
        let packed_v = Matrix::new(v_room, [routines.row_pitch(keys.len()), routines.word]);
        // SAFETY: the caller's.
        unsafe {
            (routines.pack)(v, [recipe.value_depth, keys.len()], packed_v);
            Block {
                k: routines.rows_of(k, [keys.len(), recipe.depth], k_room),
                v: packed_v,
                keys,
                is_masked: true,
            }
        }
    }

    /// Adds a block to a panel's recent state. Closed keys weigh exactly nothing, so those that
    /// are closed to the whole panel are left out.
    unsafe fn attend(
        &self,
        operands: &Operands<'_>,
        head: [usize; 2],
        panel: &Panel,
        block: &Block,
        room: Address,
        ahead: [Runs; 2],
    ) {
        let (recipe, routines, width) = (self.recipe, &self.recipe.forms.gemm, self.width());
        let in_block = |open: Range<usize>| {
            let [start, end] =
                [open.start, open.end].map(|key| key.saturating_sub(block.keys.start).min(block.keys.len()));
            start..end
        };
        let [to_all, to_any] = operands.open_to(&panel.rows).map(in_block);
        let (rows, keys) = (panel.rows.len(), to_any.end);
        if to_any.is_empty() {
            return;
        }
        let by_row = (to_all != (0..keys)).then(|| {
            let mut by_row = [const { 0..0 }; MOST_PANEL];
            for (open, row) in by_row.iter_mut().zip(panel.rows.clone()) {
                let [own, _] = operands.open_to(&(row..row + 1));
                *open = in_block(own);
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
            for (run, adjust) in
                operands.runs(head, panel.rows.clone()).filter_map(|run| Some((run, recipe.adjust?.adjust)))
            {
                let mask = operands
                    .mask
                    .filter(|_| block.is_masked)
                    .map(|mask| mask.matrix(&run.first, [KEYS, QUERIES]).from(block.keys.start, 0));
                adjust(Adjustment {
                    scores: recipe.scores,
                    products: scores.from(0, run.offset),
                    mask,
                    keys,
                    rows: run.count,
                });
            }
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
