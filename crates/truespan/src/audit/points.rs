//! Which elements of a result are recomputed.

use std::collections::BTreeSet;

use truespan_oracle::{coordinates, philox};

use super::frame::Frame;
use super::{Anatomy, Point};

/// Multiply-adds too few to save on. A result that takes no more is checked whole.
const FREE_COST: u64 = 1 << 20;
const MOST_FREE_ELEMENTS: u64 = 1 << 12;
const MOST_RANDOM: u64 = 256;
/// Beyond the free ones, there is a random element for this many of the result's, or of its rows where
/// an element costs as much as a row.
const ELEMENTS_PER_RANDOM: u64 = 40_000;
/// More items than twice this are sampled evenly.
const SPREAD_ITEMS: u64 = 1024;
/// An axis longer than the first gets up to the second in free elements, among its last few positions. What
/// lies past a boundary may be that little, and an element there may be right by chance.
const LONG_AXIS: u64 = 1 << 16;
const MOST_IN_TAIL: u64 = 64;
const TAIL: u64 = 8;

/// The random point of this number, which is the same on every run.
fn random(shape: &[u64], number: u64) -> Point {
    let draw = |(axis, &extent): (u32, &u64)| {
        let [low, high, ..] = philox([number as u32, (number >> 32) as u32, axis, 0], [0; 2]);
        (u64::from(high) << 32 | u64::from(low)) % extent
    };
    (0..).zip(shape).map(draw).collect()
}

/// Every position below `length`, or if there are thousands, an even spread with both ends.
pub(crate) fn spread(length: u64) -> impl Iterator<Item = u64> {
    let count = if length > 2 * SPREAD_ITEMS { SPREAD_ITEMS } else { length };
    (0..count)
        .map(move |step| (u128::from(step) * u128::from(length - 1) / u128::from((count - 1).max(1))) as u64)
}

/// In row-major order. `landmarks` are positions on axes that must be among them.
pub(super) fn choose(
    shape: &[u64],
    anatomy: &Anatomy,
    frames: &[Frame],
    landmarks: &[(usize, u64)],
) -> Vec<Point> {
    let (count, free) = (shape.iter().product::<u64>(), (FREE_COST / anatomy.cost).min(MOST_FREE_ELEMENTS));
    if count <= free {
        return (0..count).map(|position| coordinates(shape, position)).collect();
    }
    let randoms =
        (count / (anatomy.cost / anatomy.terms).max(1) / ELEMENTS_PER_RANDOM).max(free).clamp(4, MOST_RANDOM);
    let mut points: BTreeSet<Point> = (0..randoms).map(|number| random(shape, number)).collect();
    points.extend([0, count - 1].map(|position| coordinates(shape, position)));

    let ends = shape.iter().enumerate().flat_map(|(axis, &extent)| [(axis, 0), (axis, extent - 1)]);
    let tails =
        shape.iter().enumerate().filter(|(_, extent)| **extent > LONG_AXIS).flat_map(|(axis, &extent)| {
            (0..free.min(MOST_IN_TAIL)).map(move |number| (axis, extent - 1 - number % TAIL))
        });
    for (number, (axis, position)) in (randoms..).zip(ends.chain(tails).chain(landmarks.iter().copied())) {
        let mut point = random(shape, number);
        point[axis] = position;
        points.insert(point);
    }

    let items: Vec<u64> = anatomy.items.iter().map(|&axis| shape[axis]).collect();
    for item in spread(items.iter().product()) {
        let mut point = random(shape, !item);
        anatomy.items.iter().zip(coordinates(&items, item)).for_each(|(&axis, at)| point[axis] = at);
        points.insert(point);
    }

    for boundary in frames.iter().flat_map(Frame::boundaries) {
        let (frame, offset) = (boundary.frame, boundary.offset);
        let sides =
            [offset.saturating_sub(frame.step()), offset - 1, offset, offset.saturating_add(frame.step())];
        points.extend(sides.map(|side| frame.reader_of(side, random(shape, offset), shape)));
    }
    points.into_iter().collect()
}
