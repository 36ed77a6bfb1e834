//! Follows indices to the rows that they name.

use std::marker::PhantomData;
use std::ops::Range;

use truespan_core::{DType, Result};

use super::sift::{Sift, Wanted, for_each_turn};
use crate::Isa;
use crate::autovec::{Compiled, Routine, compiled, load, prefetch, store};
use crate::element::{Element, with_element};
use crate::gemm::blocks;
use crate::walk::{Loop, Nest};

/// Indices that are widened at a time.
const BATCH: usize = 256;
/// Amid the misses of single elements the processor's own prefetch falls behind, so each turn asks for the lines of
/// the one this far ahead. Asked for in bursts, some would be dropped.
const AHEAD: usize = 256;
const TINY_ROW: usize = 4;
const INDEX: isize = size_of::<i64>() as isize;

/// Reads the indices of a loop from one address on, and writes them as i64 from another.
pub(super) type Widen = Compiled<(usize, Loop<1>, usize)>;

/// Does to each row of some [`Named`] what [`super::land`] has for it.
pub(super) type Land = unsafe fn(&Named<'_>);

/// None for indices that are wide already.
pub(super) fn widening(isa: Isa, indices: DType) -> Result<Option<Widen>> {
    with_element!(indices, T => (indices != DType::I64).then(|| compiled::<Widening<T>, _, _>(isa)))
}

struct Widening<T>(PhantomData<T>);

impl<T: Element> Routine<(usize, Loop<1>, usize)> for Widening<T> {
    #[inline(always)]
    unsafe fn run((first, along, wide): (usize, Loop<1>, usize)) {
        let is_dense = along.steps == [size_of::<T>() as isize];
        for at in 0..along.extent {
            // SAFETY: the caller's.
            unsafe {
                let index: T =
                    if is_dense { load(first, at) } else { load(along.advance([first], at)[0], 0) };
                store(wide, at, index.cast::<i64>());
            }
        }
    }
}

pub(super) struct Lookup {
    pub widen: Option<Widen>,
    pub sift: Sift,
    /// That of the indexed axis, and the first position that the launch holds.
    pub length: u64,
    pub first: u64,
    /// The positions that are wanted, counted from that one.
    pub wanted: Range<u64>,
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
    /// The indices must exist, and so must both rows at each wanted position.
    pub unsafe fn follow(&self, nest: &Nest<3>, land: Land) {
        let (along @ Loop { steps: [to_step, index_step, from_step], .. }, mut wide) =
            (nest.inner(), [0i64; BATCH]);
        // SAFETY: the caller's.
        nest.for_each_row(|firsts| unsafe {
            let Some(widen) = self.widen else { return land(&Named { lookup: self, firsts, along }) };
            for batch in blocks(0..along.extent, BATCH) {
                let [to, index, from] = along.advance(firsts, batch.start);
                widen((index, Loop { extent: batch.len(), steps: [index_step] }, wide.as_mut_ptr() as usize));
                let along = Loop { extent: batch.len(), steps: [to_step, INDEX, from_step] };
                land(&Named { lookup: self, firsts: [to, wide.as_ptr() as usize, from], along });
            }
        });
    }
}

impl Named<'_> {
    /// [`Self::for_each_row`], given the steps along the indices and along the positions, so that they can be
    /// constants, and whether they are those of `DENSE` single elements.
    #[inline(always)]
    unsafe fn for_each_position<const DENSE: bool>(
        &self,
        (along, across): ([isize; 3], [isize; 2]),
        visit: impl Fn(usize, [usize; 2]),
    ) {
        let (&Lookup { length, first, ref wanted, sift, .. }, mut at) = (self.lookup, self.firsts);
        let along = Loop { steps: along, ..self.along };
        let across = Loop { extent: wanted.end.saturating_sub(wanted.start) as usize, steps: across };
        let (start, skipped) = (first + wanted.start, wanted.start as usize);
        [at[0], at[2]] = across.advance([at[0], at[2]], skipped);
        let wanted = Wanted { length, start, count: across.extent as u64 };
        let sift = (along.steps[1] == INDEX && wanted.count < length).then_some(sift);
        for_each_turn(
            along.extent,
            // SAFETY: the caller's, and only neighbours are sifted.
            sift.map(|sift| move |turn| unsafe { sift((along.advance(at, turn)[1], wanted)) }),
            #[inline(always)]
            |turn| {
                let [to, index, from] = along.advance(at, turn);
                for (ahead, step) in along.advance([to, index, from], AHEAD).into_iter().zip(along.steps) {
                    if DENSE && step != 0 {
                        prefetch(ahead);
                    }
                }
                // SAFETY: the caller's.
                let index = unsafe { load::<i64>(index, 0) };
                let mut position = index.cast_unsigned().wrapping_sub(start) as usize;
                if position >= across.extent {
                    position = position.wrapping_add(length as usize);
                    if index >= 0 || position >= across.extent {
                        return;
                    }
                }
                visit(skipped + position, across.advance([to, from], position));
            },
        );
    }

    /// Calls `visit` with each wanted position, and the addresses of its rows.
    ///
    /// # Safety
    /// The indices must exist.
    #[inline(always)]
    pub unsafe fn for_each_row(&self, visit: impl Fn(usize, [usize; 2])) {
        // SAFETY: the caller's.
        unsafe { self.for_each_position::<false>((self.along.steps, self.lookup.steps), visit) }
    }

    /// Calls `land` on each element of the written rows and its partner: with two addresses, and how many elements
    /// further both lie. The compiler vectorises no sum of addresses.
    ///
    /// # Safety
    /// As for [`Lookup::follow`].
    #[inline(always)]
    pub unsafe fn for_each_pair<To, From>(&self, land: impl Fn(usize, usize, usize)) {
        let (&Lookup { row, .. }, sizes) = (self.lookup, [size_of::<To>(), size_of::<From>()]);
        let steps = (self.along.steps, self.lookup.steps);
        // SAFETY: the caller's.
        unsafe {
            // Single elements need a short loop, in which many cache misses overlap.
            if row.extent == 1 {
                let land = |_, [to, from]: [usize; 2]| land(to, from, 0);
                let [to, from] = sizes.map(|size| size as isize);
                let (taking, scattering) = (([to, INDEX, 0], [0, from]), ([0, INDEX, from], [to, 0]));
                return match steps {
                    _ if steps == taking => self.for_each_position::<true>(taking, land),
                    _ if steps == scattering => self.for_each_position::<true>(scattering, land),
                    _ => self.for_each_position::<false>(steps, land),
                };
            }
            // A loop of unknown length would cost more to start than such a row does to move.
            if row.extent <= TINY_ROW {
                return self.for_each_position::<false>(
                    steps,
                    #[inline(always)]
                    |_, firsts| {
                        for at in 0..TINY_ROW {
                            if at < row.extent {
                                let [to, from] = row.advance(firsts, at);
                                land(to, from, 0);
                            }
                        }
                    },
                );
            }
            self.for_each_position::<false>(
                steps,
                #[inline(always)]
                |_, firsts| {
                    if row.steps == sizes.map(|size| size as isize) {
                        (0..row.extent).for_each(|at| land(firsts[0], firsts[1], at));
                    } else {
                        (0..row.extent)
                            .map(|at| row.advance(firsts, at))
                            .for_each(|[to, from]| land(to, from, 0));
                    }
                },
            );
        }
    }
}
