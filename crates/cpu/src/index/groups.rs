//! Groups the updates of a scatter by the positions that they name.

use super::lookup::{Lookup, Named};
use crate::autovec::{load, prefetch, store};
use crate::walk::{Loop, Nest, Track};

/// Stands for no position and no update. A launch has fewer of each.
pub(super) const NONE: u32 = u32::MAX;
/// How many updates ahead a position's link is asked for.
const AHEAD: usize = 32;
const LINK: usize = size_of::<u32>();

/// A position, and the first of its updates.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Group {
    pub position: u32,
    pub first: u32,
}

pub(super) struct Groups {
    /// The address of the groups, which are in the order of their first updates.
    pub address: usize,
    pub count: usize,
    /// That of each update's link to the next of its group.
    pub links: usize,
}

impl Groups {
    pub fn workspace([held, updates]: [u64; 2]) -> u64 {
        updates
            .saturating_mul((size_of::<Group>() + LINK) as u64)
            .saturating_add(held.saturating_mul(LINK as u64))
    }

    /// It reads each index once, and touches no position that they do not name. `held` is a lookup of every
    /// position, with any steps.
    ///
    /// # Safety
    /// The indices must exist, and the [workspace](Self::workspace) at `address`.
    pub unsafe fn new(held: Lookup, indices: &Track, updates: usize, address: usize) -> Self {
        let links = address + updates * size_of::<Group>();
        let (heads, mut count) = (links + updates * LINK, 0);
        let along = Loop { extent: updates, steps: [size_of::<Group>() as isize, indices.steps[0], 0] };
        let nest = Nest { firsts: [address, indices.first, heads], loops: [along].into_iter().collect() };
        // SAFETY: the caller's. Until it is listed, each update's own group holds its position.
        unsafe {
            (0..updates).for_each(|at| store(address, at, Group { position: NONE, first: at as u32 }));
            Lookup { steps: [0, LINK as isize], ..held }.follow(&nest, note_position);
            let ask_for = |at: usize| prefetch(heads + load::<Group>(address, at).position as usize * LINK);
            for at in (0..updates).rev() {
                ask_for(at.saturating_sub(AHEAD));
                let Group { position, first } = load(address, at);
                if position != NONE {
                    store(links, at, load::<u32>(heads, position as usize));
                    store(heads, position as usize, first);
                }
            }
            for at in 0..updates {
                ask_for((at + AHEAD).min(updates - 1));
                let group @ Group { position, first } = load(address, at);
                store(address, count, group);
                count += usize::from(position != NONE && load::<u32>(heads, position as usize) == first);
            }
        }
        Self { address, count, links }
    }
}

unsafe fn note_position(named: &Named<'_>) {
    // SAFETY: the caller's.
    unsafe {
        named.for_each_row(|position, [group, head]| {
            store(group, 0, position as u32);
            store(head, 0, NONE);
        });
    }
}
