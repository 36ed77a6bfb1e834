//! Staging copies move exactly the elements of a window, and at the right time.

use std::collections::BTreeSet;

use truespan_core::plan::{Place, Transfer, Window, transfers};
use truespan_core::problem::Operand;

use crate::dice::{for_all, points};
use crate::plans::workable;
use crate::scenario::{Scenario, parts};

/// The offset in elements of the operand's element at `point`.
pub fn offset(operand: &Operand, point: impl Iterator<Item = u64>) -> i64 {
    let mut offset = operand.offset as i64;
    for (dim, mut at) in point.enumerate() {
        for (extent, stride) in parts(operand, dim).into_iter().rev() {
            offset += (at % extent) as i64 * stride;
            at /= extent;
        }
    }
    offset
}

/// Each element of a staged window: its offset in the scratch, and in the operand.
fn pairs_of(window: &Window, operand: &Operand) -> BTreeSet<[i64; 2]> {
    let pair = |point: Vec<u64>| {
        let along = || point.iter().zip(window.dims());
        let packed: i64 = along().map(|(&at, dim)| at as i64 * dim.stride).sum();
        [
            (window.first() / operand.dtype.size()) as i64 + packed,
            offset(operand, along().map(|(at, dim)| dim.start + at)),
        ]
    };
    points(&window.dims().iter().map(|dim| dim.extent).collect::<Vec<_>>()).into_iter().map(pair).collect()
}

/// The same pairs for the copies that touch operand `index`, in order and with any repeats.
fn pairs_moved(transfers: &[Transfer], index: usize, scratch_side: usize) -> Vec<[i64; 2]> {
    let mut pairs = Vec::new();
    for Transfer { problem, places } in transfers {
        assert_eq!(places[scratch_side], Place::Scratch);
        for point in
            points(&problem.extents()).iter().filter(|_| places[1 - scratch_side] == Place::Operand(index))
        {
            pairs.push(
                [scratch_side, 1 - scratch_side]
                    .map(|side| offset(&problem.operands[side], point.iter().copied())),
            );
        }
    }
    pairs.sort_unstable();
    pairs
}

#[test]
fn transfers_cover_exactly_the_staged_windows() {
    for_all(6000, 100, |dice| {
        let mut scenario = Scenario::new(dice, 10);
        let mut split_a_fold = false;
        for launch in workable(&mut scenario).launches.iter().take(20) {
            let (before, after) = transfers(&scenario.problem, launch).unwrap();
            for (index, (operand, window)) in
                scenario.problem.operands.iter().zip(&launch.windows).enumerate()
            {
                let staged = window.place() == Place::Scratch;
                let all: Vec<[i64; 2]> =
                    if staged { pairs_of(window, operand).into_iter().collect() } else { Vec::new() };
                assert!(
                    all.windows(2).all(|pair| pair[0][0] < pair[1][0]),
                    "two elements share scratch: {scenario:?}"
                );
                // Without a carry, the output holds the state between launches.
                let is_state = scenario.kernel.spec.carry_bytes == 0;
                let is_read = index > 0 || (is_state && launch.resumes);
                let is_written = index == 0 && (is_state || launch.finishes);
                assert_eq!(
                    pairs_moved(&before, index, 0),
                    if is_read { &all[..] } else { &[] },
                    "{scenario:?}"
                );
                assert_eq!(
                    pairs_moved(&after, index, 1),
                    if is_written { &all[..] } else { &[] },
                    "{scenario:?}"
                );
                let mut dims = operand.dims.iter().zip(window.dims());
                split_a_fold |= dims.any(|(dim, held)| dim.is_folded() && held.extent < dim.extent);
            }
        }
        split_a_fold
    });
}

#[test]
fn transfers_of_huge_windows_stay_inside_them() {
    for_all(1500, 300, |dice| {
        let mut scenario = Scenario::new(dice, 59);
        let mut any = false;
        for launch in workable(&mut scenario).launches.iter().take(20) {
            let (before, _) = transfers(&scenario.problem, launch).unwrap();
            for (index, window) in
                launch.windows.iter().enumerate().skip(1).filter(|(_, w)| w.place() == Place::Scratch)
            {
                let mut moved = 0;
                for Transfer { problem, .. } in
                    before.iter().filter(|copy| copy.places[1] == Place::Operand(index))
                {
                    let end = |side: usize| {
                        let operand = &problem.operands[side];
                        let highest =
                            operand.dims.iter().map(|dim| if dim.stride > 0 { dim.extent - 1 } else { 0 });
                        (offset(operand, highest) as u64 + 1) * operand.dtype.size()
                    };
                    assert!(end(0) <= window.bytes().end && end(1) <= scenario.placements[index].bytes);
                    moved += problem.extents().iter().product::<u64>();
                }
                let distinct = window.dims().iter().filter(|dim| dim.stride != 0).map(|dim| dim.extent);
                assert_eq!(moved, distinct.product::<u64>(), "{scenario:?}");
                any = true;
            }
        }
        any
    });
}
