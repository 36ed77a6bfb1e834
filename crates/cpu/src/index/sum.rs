//! Adds each group's updates to its row, through totals that stay in the first-level cache.

use std::marker::PhantomData;

use truespan_core::{DType, Result, error};

use super::groups::{Group, NONE};
use super::land::plus;
use crate::Isa;
use crate::autovec::{Compiled, LINE_BYTES, Routine, compiled, load, prefetch, store};
use crate::element::{Bf16, Element, F16};
use crate::gemm::blocks;
use crate::walk::{Loop, Room};

/// How many groups ahead the starts of rows are asked for, and how much of each.
const AHEAD: usize = 8;
const START_BYTES: usize = 4 * LINE_BYTES;

/// Some groups, in one row of columns.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    /// The output's first position, the first of the groups, and the first update.
    pub firsts: [usize; 3],
    pub groups: usize,
    pub links: usize,
    /// Bytes from one position to the next, and from one update to the next.
    pub steps: [isize; 2],
    pub row: Loop<2>,
}

pub(super) fn summing(isa: Isa, dtype: DType, total: DType) -> Result<Compiled<Rows>> {
    Ok(match (dtype, total) {
        (DType::F16, DType::F32) => compiled::<Sum<F16, f32>, _, _>(isa),
        (DType::F16, DType::F64) => compiled::<Sum<F16, f64>, _, _>(isa),
        (DType::BF16, DType::F32) => compiled::<Sum<Bf16, f32>, _, _>(isa),
        (DType::BF16, DType::F64) => compiled::<Sum<Bf16, f64>, _, _>(isa),
        (DType::F32, DType::F64) => compiled::<Sum<f32, f64>, _, _>(isa),
        _ => return Err(error!(Internal, "updates of {dtype} are not summed in {total}")),
    })
}

struct Sum<T, Total>(PhantomData<(T, Total)>);

impl<T: Element, Total: Element> Routine<Rows> for Sum<T, Total> {
    #[inline(always)]
    unsafe fn run(rows: Rows) {
        let dense = Loop { steps: [size_of::<T>() as isize; 2], ..rows.row };
        // SAFETY: the caller's. The row is the same in each arm, with more of it constant.
        unsafe {
            match rows.row {
                Loop { extent: 1, .. } => Self::add_groups(Rows { row: Loop::ONCE, ..rows }),
                row if row == dense => Self::add_groups(Rows { row: dense, ..rows }),
                _ => Self::add_groups(rows),
            }
        }
    }
}

impl Rows {
    /// Where the row starts at a position, and in an update.
    #[inline(always)]
    fn starts(&self, position: u32, update: u32) -> [usize; 2] {
        let start = |first: usize, at: u32, step: isize| first.wrapping_add_signed(at as isize * step);
        [start(self.firsts[0], position, self.steps[0]), start(self.firsts[2], update, self.steps[1])]
    }

    /// A column of both rows. The compiler vectorises steps of pointers, but not of addresses.
    #[inline(always)]
    fn cells<T>(&self, starts: [usize; 2], column: usize) -> [*mut T; 2] {
        let cell = |side: usize| {
            (starts[side] as *mut T).wrapping_byte_offset(column as isize * self.row.steps[side])
        };
        [cell(0), cell(1)]
    }

    /// Asks for the start of a row of either side, which the processor cannot foresee.
    #[inline(always)]
    fn ask_for(&self, starts: [usize; 2], side: usize) {
        let bytes = (self.row.extent as isize * self.row.steps[side]).clamp(1, START_BYTES as isize) as usize;
        for line in 0..bytes.div_ceil(LINE_BYTES) {
            prefetch(starts[side].wrapping_add(line * LINE_BYTES));
        }
    }
}

impl<T: Element, Total: Element> Sum<T, Total> {
    #[inline(always)]
    unsafe fn add_groups(rows: Rows) {
        let (Rows { firsts: [_, groups, _], links, row, .. }, mut room) = (rows, Room::new());
        // SAFETY: the caller's.
        unsafe {
            for at in 0..rows.groups {
                if at + AHEAD < rows.groups {
                    let Group { position, first } = load(groups, at + AHEAD);
                    let second = load::<u32>(links, first as usize);
                    rows.ask_for(rows.starts(position, first), 0);
                    rows.ask_for(rows.starts(position, first), 1);
                    rows.ask_for(rows.starts(position, if second == NONE { first } else { second }), 1);
                }
                let group @ Group { position, first } = load(groups, at);
                if load::<u32>(links, first as usize) != NONE {
                    Self::add_several(rows, group, room.address());
                    continue;
                }
                // One addition has the same bits without a wider total.
                let starts = rows.starts(position, first);
                for column in 0..row.extent {
                    let [to, from] = rows.cells::<T>(starts, column);
                    to.write_unaligned(plus(to.read_unaligned(), from.read_unaligned()));
                }
            }
        }
    }

    /// `totals` is the address of a [`Room`].
    #[inline(always)]
    unsafe fn add_several(rows: Rows, Group { position, first }: Group, totals: usize) {
        let row = rows.row;
        for columns in blocks(0..row.extent, Room::BYTES / size_of::<Total>()) {
            let starts = |update| row.advance(rows.starts(position, update), columns.start);
            let (own, mut update) = (starts(first), first);
            // SAFETY: the caller's, and the columns' totals fit the room.
            unsafe {
                for column in 0..columns.len() {
                    store(totals, column, rows.cells::<T>(own, column)[0].read_unaligned().cast::<Total>());
                }
                while update != NONE {
                    let (given, next) = (starts(update), load::<u32>(rows.links, update as usize));
                    rows.ask_for(starts(if next == NONE { update } else { next }), 1);
                    for column in 0..columns.len() {
                        let value = rows.cells::<T>(given, column)[1].read_unaligned();
                        store(totals, column, plus(load::<Total>(totals, column), value));
                    }
                    update = next;
                }
                for column in 0..columns.len() {
                    rows.cells::<T>(own, column)[0]
                        .write_unaligned(load::<Total>(totals, column).cast::<T>());
                }
            }
        }
    }
}
