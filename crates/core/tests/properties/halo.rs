//! Halos, against a walk along the padded axis.

use truespan_core::problem::{Halo, PadMode};

pub const MODES: [PadMode; 5] =
    [PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Symmetric, PadMode::Wrap];

/// Steps from element 0 to `position`, turning or jumping at the ends as the mode says.
fn walked(mode: PadMode, position: i64, extent: i64) -> Option<u64> {
    let (mut at, mut direction) = (0, position.signum());
    for _ in 0..position.abs() {
        match mode {
            _ if (0..extent).contains(&(at + direction)) => at += direction,
            PadMode::Constant => return None,
            PadMode::Wrap => at = extent - 1 - at,
            PadMode::Symmetric => direction = -direction,
            PadMode::Reflect if extent > 1 => (at, direction) = (at - direction, -direction),
            _ => {}
        }
    }
    Some(at as u64)
}

#[test]
fn the_hull_is_the_least_range_that_holds_every_source() {
    for (mode, extent) in MODES.into_iter().flat_map(|mode| (1..=6).map(move |extent| (mode, extent))) {
        let halo = Halo::padding(0, mode);
        for low in -27..=27 {
            assert_eq!(
                halo.source(low, extent as u64),
                walked(mode, low, extent),
                "{mode:?} {low} of {extent}"
            );
            for high in low..=27 {
                let sources = || (low..=high).filter_map(|position| walked(mode, position, extent));
                let hull = sources().min().zip(sources().max()).map_or(0..0, |(first, last)| first..last + 1);
                assert_eq!(halo.hull(low, high, extent as u64), hull, "{mode:?} {low}..={high} of {extent}");
            }
        }
    }
}

#[test]
fn an_axis_of_2e60_keeps_its_ends() {
    let (extent, end) = (1u64 << 60, 1i64 << 60);
    let hulls = MODES.map(|mode| Halo::padding(0, mode).hull(end + 1, end + 2, extent));
    assert_eq!(hulls, [0..0, extent - 1..extent, extent - 4..extent - 2, extent - 3..extent - 1, 1..3]);
}

#[test]
fn a_centred_line_reads_the_same_and_starts_in_its_own_padding() {
    for (mode, extent) in MODES.into_iter().flat_map(|mode| (1..=9).map(move |extent| (mode, extent))) {
        let halo = Halo::padding(0, mode);
        for first in -27..=27 {
            let centred = halo.centred(halo.within(first, extent, 0..extent), extent, extent);
            assert!((0..30).all(|at| halo.source(centred + at, extent) == halo.source(first + at, extent)));
            assert!(extent < 4 || first != -1 || centred == -1, "{mode:?} of {extent} starts at {centred}");
        }
    }
}
