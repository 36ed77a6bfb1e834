//! `sort_updates.cu`: a scatter's updates in the order of their positions, and then of their indices.

use truespan_core::Result;
use truespan_core::plan::{Launch, Window, WindowDim};

use super::Submit;
use crate::command::{Command, Params};
use crate::program::Program;

/// An entry has the number of an update in this many bits, and its position in the others.
pub(super) const UPDATE_BITS: u64 = 24;
pub(super) const MOST_UPDATES: u64 = 1 << UPDATE_BITS;
pub(super) const MOST_POSITIONS: u64 = u64::MAX >> UPDATE_BITS;

/// Blocks that keep a large card busy.
pub(super) const MOST_SEGMENTS: u64 = 1024;
const DIGIT_BITS: u64 = 8;
const DIGITS: u64 = 1 << DIGIT_BITS;
const ITEMS: u64 = 12;
const ENTRY_BYTES: u64 = 8;
const COUNT_BYTES: u64 = 4;

/// One kernel of a round. The numbers are those of `sort_updates.cu`.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Counts each digit in each segment.
    Count = 0,
    /// Replaces each count by the sum of those of the earlier segments.
    Scan = 1,
    /// Moves the entries to where those sums say.
    Place = 2,
}

/// The addresses of the entries, and of their count.
#[derive(Clone, Copy, Default)]
pub(super) struct Sorted {
    pub entries: u64,
    pub kept: u64,
}

fn segments(updates: u64) -> u64 {
    updates.div_ceil(DIGITS * ITEMS).min(MOST_SEGMENTS)
}

/// Two sets of entries, their count, and for each digit its total and its count in each segment.
pub(super) fn workspace(updates: u64) -> u64 {
    let counts = 1 + DIGITS * (1 + segments(updates));
    updates.saturating_mul(2 * ENTRY_BYTES).saturating_add(counts * COUNT_BYTES)
}

/// `held` is the part of the indexed axis that the launch has, as `Indexed` takes it.
pub(super) fn sort(
    launch: &Launch,
    (indices, address): (&Window, u64),
    held @ [_, _, positions]: [u64; 3],
    workspace: u64,
    submit: &mut Submit<'_>,
) -> Result<Sorted> {
    let WindowDim { extent: updates, stride, .. } = indices.dims()[0];
    let [mut to, mut from, kept] = [0, 1, 2].map(|set| workspace + set * updates * ENTRY_BYTES);
    let (totals, segments) = (kept + COUNT_BYTES, segments(updates).min(launch.groups));
    let bits = u64::from(positions.next_power_of_two().ilog2());
    for round in 0..bits.div_ceil(DIGIT_BITS).max(1) {
        let mut params = Params::default();
        params.words([address, from, to, kept, totals, totals + DIGITS * COUNT_BYTES]).words(held);
        params.signed([stride]).words([updates, segments, round * DIGIT_BITS]);
        for pass in [Pass::Count, Pass::Scan, Pass::Place] {
            let program = Program::new("sort_updates.cu")
                .with("Given", indices.dtype())
                .with("PASS", pass as u64)
                .with("FIRST", round == 0 && pass != Pass::Scan)
                .with("UPDATE_BITS", UPDATE_BITS)
                .with("DIGIT_BITS", DIGIT_BITS)
                .with("ITEMS", ITEMS);
            let blocks = if pass == Pass::Scan { DIGITS.min(launch.groups) } else { segments };
            submit(Command::new(program, blocks, DIGITS, params.clone()))?;
        }
        (from, to) = (to, from);
    }
    Ok(Sorted { entries: from, kept })
}
