//! Follows indices to the rows that they name.

use std::ops::Range;

use truespan_core::{DType, Result};

use crate::autovec::load;
use crate::element::{Element, with_element};
use crate::gemm::blocks;
use crate::walk::{Loop, Nest};

/// Indices that are widened at a time.
const BATCH: usize = 256;
const INDEX: isize = size_of::<i64>() as isize;

/// Reads the indices of a loop from an address on.
pub(super) type Widen = unsafe fn(usize, isize, &mut [i64]);

/// Does to each row of some [`Named`] what [`super::land`] has for it.
pub(super) type Land = unsafe fn(&Named<'_>);

/// None for indices that are wide already.
pub(super) fn widening(indices: DType) -> Result<Option<Widen>> {
    with_element!(indices, T => (indices != DType::I64).then_some(widen::<T> as Widen))
}

unsafe fn widen<T: Element>(first: usize, step: isize, wide: &mut [i64]) {
    let along = Loop { extent: wide.len(), steps: [step] };
    for (at, wide) in wide.iter_mut().enumerate() {
        // SAFETY: the caller's.
        *wide = unsafe { load::<T>(along.advance([first], at)[0], 0) }.cast();
    }
}

pub(super) struct Lookup {
    pub widen: Option<Widen>,
    /// That of the indexed axis, and the first position that the launch holds.
    pub length: u64,
    pub first: u64,
    /// The positions that are wanted, counted from that one.
    pub wanted: Range<u64>,
    /// The address of each position's count of updates, and whether those with several are wanted or the others.
    pub repeats: Option<(usize, bool)>,
    /// Bytes from one position to the next, in the written tensor and in the read one.
    pub steps: [isize; 2],
    /// What each index names in both.
    pub row: Loop<2>,
}

/// One loop over the written tensor, indices of i64, and the read tensor.
pub(super) struct Named<'a> {
    lookup: &'a Lookup,
    firsts: [usize; 3],
    along: Loop<3>,
}

impl Lookup {
    /// Lands a row for each wanted index of `nest`, in order.
    ///
    /// # Safety
    /// The indices and the counts must exist, and so must both rows at each wanted position.
    pub unsafe fn follow(&self, nest: &Nest<3>, land: Land) {
        let (along @ Loop { steps: [to_step, index_step, from_step], .. }, mut wide) =
            (nest.inner(), [0; BATCH]);
        // SAFETY: the caller's.
        nest.for_each_row(|firsts| unsafe {
            let Some(widen) = self.widen else { return land(&Named { lookup: self, firsts, along }) };
            for batch in blocks(0..along.extent, BATCH) {
                let [to, index, from] = along.advance(firsts, batch.start);
                widen(index, index_step, &mut wide[..batch.len()]);
                let along = Loop { extent: batch.len(), steps: [to_step, INDEX, from_step] };
                land(&Named { lookup: self, firsts: [to, wide.as_ptr() as usize, from], along });
            }
        });
    }
}

impl Named<'_> {
    /// Calls `visit` with each wanted position, and the addresses of its rows. It takes the steps along the
    /// indices and along the positions, so that they can be constants.
    #[inline(always)]
    unsafe fn for_each_position(
        &self,
        (along, across): ([isize; 3], [isize; 2]),
        visit: impl Fn(usize, [usize; 2]),
    ) {
        let (&Lookup { length, first, ref wanted, .. }, mut at) = (self.lookup, self.firsts);
        let along = Loop { steps: along, ..self.along };
        let across = Loop { extent: wanted.end.saturating_sub(wanted.start) as usize, steps: across };
        let (start, skipped) = (first + wanted.start, wanted.start as usize);
        [at[0], at[2]] = across.advance([at[0], at[2]], skipped);
        for [to, index, from] in (0..along.extent).map(|turn| along.advance(at, turn)) {
            // SAFETY: the caller's.
            let index = unsafe { load::<i64>(index, 0) };
            let mut position = index.cast_unsigned().wrapping_sub(start) as usize;
            if position >= across.extent {
                position = position.wrapping_add(length as usize);
                if index >= 0 || position >= across.extent {
                    continue;
                }
            }
            visit(skipped + position, across.advance([to, from], position));
        }
    }

    /// Calls `land` on each element of the written rows, with its partner.
    ///
    /// # Safety
    /// As for [`Lookup::follow`].
    #[inline(always)]
    pub unsafe fn for_each_pair<To, From>(&self, land: impl Fn(usize, usize)) {
        let (&Lookup { row, repeats, .. }, sizes) = (self.lookup, [size_of::<To>(), size_of::<From>()]);
        let steps = (self.along.steps, self.lookup.steps);
        // SAFETY: the caller's.
        unsafe {
            // Single elements need a short loop, in which many cache misses overlap.
            if row.extent == 1 && repeats.is_none() {
                let land = |_, [to, from]: [usize; 2]| land(to, from);
                let [to, from] = sizes.map(|size| size as isize);
                let (taking, scattering) = (([to, INDEX, 0], [0, from]), ([0, INDEX, from], [to, 0]));
                return match steps {
                    _ if steps == taking => self.for_each_position(taking, land),
                    _ if steps == scattering => self.for_each_position(scattering, land),
                    _ => self.for_each_position(steps, land),
                };
            }
            self.for_each_position(steps, |position, firsts| {
                if repeats.is_some_and(|(counts, several)| (load::<u8>(counts, position) > 1) != several) {
                    return;
                }
                if row.steps == sizes.map(|size| size as isize) {
                    (0..row.extent).for_each(|at| land(firsts[0] + at * sizes[0], firsts[1] + at * sizes[1]));
                } else {
                    (0..row.extent).map(|at| row.advance(firsts, at)).for_each(|[to, from]| land(to, from));
                }
            });
        }
    }
}
