//! Overlap, against the set of every byte.

use std::collections::BTreeSet;

use truespan_core::Layout;
use truespan_core::overlap::{Located, overlaps_itself, views_overlap};

use crate::dice::for_all;
use crate::layouts::{offsets, tangled};

#[test]
fn a_view_overlaps_itself_if_an_offset_repeats() {
    for_all(5000, 500, |dice| {
        let layout = tangled(dice);
        let repeats = offsets(&layout).into_iter().collect::<BTreeSet<_>>().len() as u64 != layout.count();
        assert_eq!(overlaps_itself(&layout), repeats, "{layout:?}");
        repeats
    });
}

#[test]
fn views_overlap_if_they_share_a_byte() {
    for_all(5000, 100, |dice| {
        let layouts = [tangled(dice), tangled(dice)];
        let views = layouts.each_ref().map(|layout| Located {
            layout,
            base: dice.within(0..=40),
            size: dice.pick(&[1, 2, 4, 8]),
        });
        let [a, b] = views.map(|Located { layout, base, size }| -> BTreeSet<u64> {
            offsets(layout)
                .into_iter()
                .flat_map(|offset| base + offset * size..base + (offset + 1) * size)
                .collect()
        });
        assert_eq!(views_overlap(views[0], views[1]), !a.is_disjoint(&b), "{layouts:?}");
        let interleaved = a.first() < b.last() && b.first() < a.last() && !a.is_empty() && !b.is_empty();
        interleaved && a.is_disjoint(&b)
    });
}

/// The search must not give up on what people really do.
#[test]
fn columns_of_a_huge_parent_are_told_apart() {
    for_all(1000, 300, |dice| {
        let shape = [dice.size(20), dice.size(18), 1 + dice.size(20)];
        let parent = Layout::contiguous(&shape).unwrap();
        let axes = dice.permutation(3);
        let (split, shared) = (dice.within(1..=shape[2] - 1), dice.within(0..=1));
        let parts = [(0, split + shared), (split, shape[2] - split)];
        let parts =
            parts.map(|(start, length)| parent.narrow(2, start, length).unwrap().transpose(&axes).unwrap());
        let [left, right] = parts.each_ref().map(|layout| Located { layout, base: 1 << 40, size: 4 });
        assert_eq!(views_overlap(left, right), shared == 1, "{parts:?}");
        assert!(!parts.iter().any(overlaps_itself));
        parent.count() > 1 << 24
    });
}
