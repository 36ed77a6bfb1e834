//! Layouts and their views, against the list of every element's offset.

use std::collections::BTreeSet;

use truespan_core::{ErrorKind, Index, Layout};

use crate::dice::{Dice, for_all, points};

/// A small layout with any strides, which may overlap itself.
pub fn tangled(dice: &mut Dice) -> Layout {
    let shape: Vec<u64> =
        (0..dice.within(0..=4)).map(|_| dice.pick(&[1, 2, 2, 3, 3, 4, 4, 5, 6, 0])).collect();
    let dense = Layout::contiguous(&shape).unwrap();
    let stride = |&dense: &i64| if dice.one_in(2) { dice.signed(-25..=25) } else { dense };
    let lowest =
        Layout::from_lowest(&shape, &dense.strides().iter().map(stride).collect::<Vec<_>>()).unwrap();
    Layout::new(&shape, lowest.strides(), lowest.offset() + dice.within(0..=9)).unwrap()
}

fn offset_at(layout: &Layout, point: &[u64]) -> u64 {
    let terms = point.iter().zip(layout.strides()).map(|(&at, &stride)| i128::from(at) * i128::from(stride));
    u64::try_from(terms.sum::<i128>() + i128::from(layout.offset())).unwrap()
}

pub fn offsets(layout: &Layout) -> Vec<u64> {
    points(layout.shape()).iter().map(|point| offset_at(layout, point)).collect()
}

#[test]
fn the_span_runs_from_the_lowest_element_to_the_highest() {
    for_all(2000, 1000, |dice| {
        let layout = tangled(dice);
        let all = offsets(&layout);
        let span = all.iter().min().zip(all.iter().max()).map_or(0..0, |(&low, &high)| low..high + 1);
        assert_eq!((layout.span(), layout.count()), (span, all.len() as u64), "{layout:?}");
        assert_eq!(layout.is_contiguous(), all.windows(2).all(|pair| pair[0] + 1 == pair[1]), "{layout:?}");
        for (position, point) in (0..).zip(points(layout.shape())) {
            assert_eq!(layout.coordinates(position), point);
        }
        all.len() > 1
    });
}

#[test]
fn a_huge_layout_is_exact_or_refused() {
    for_all(4000, 500, |dice| {
        let rank = dice.within(1..=3) as usize;
        let shape: Vec<u64> = (0..rank).map(|_| dice.size(40)).collect();
        let strides: Vec<i64> = (0..rank).map(|_| dice.size(62) as i64 * dice.signed(-1..=1)).collect();
        let offset = dice.size(63) - 1;
        let reaches = || shape.iter().zip(&strides).map(|(&n, &step)| i128::from(n - 1) * i128::from(step));
        let low = i128::from(offset) + reaches().filter(|far| *far < 0).sum::<i128>();
        let end = i128::from(offset) + reaches().filter(|far| *far > 0).sum::<i128>() + 1;
        let fits =
            low >= 0 && end < 1 << 63 && shape.iter().map(|&n| u128::from(n)).product::<u128>() < 1 << 63;
        let span =
            Layout::new(&shape, &strides, offset).map(|layout| layout.span()).map_err(|error| error.kind());
        assert_eq!(span, if fits { Ok(low as u64..end as u64) } else { Err(ErrorKind::Shape) });
        fits && end - low > 1 << 32
    });
}

/// The positions that Python's `range(extent)[start:stop:step]` holds, found by walking.
fn sliced(extent: i64, start: Option<i64>, stop: Option<i64>, step: i64) -> Vec<u64> {
    let from_end = |bound: i64| if bound < 0 { bound + extent } else { bound };
    let (start, stop) = (start.map(from_end), stop.map(from_end));
    let kept: Vec<i64> = if step > 0 {
        (0..extent)
            .filter(|&at| start.is_none_or(|start| at >= start) && stop.is_none_or(|stop| at < stop))
            .collect()
    } else {
        (0..extent)
            .rev()
            .filter(|&at| start.is_none_or(|start| at <= start) && stop.is_none_or(|stop| at > stop))
            .collect()
    };
    kept.into_iter().step_by(step.unsigned_abs() as usize).map(|at| at as u64).collect()
}

#[test]
fn slices_select_what_python_does() {
    for_all(4000, 500, |dice| {
        let layout = tangled(dice);
        let (mut subscript, mut selected, mut shape) = (Vec::new(), Vec::new(), Vec::new());
        for &extent in layout.shape() {
            if extent > 0 && dice.one_in(4) {
                let at = dice.signed(-(extent as i64)..=extent as i64 - 1);
                subscript.push(Index::At(at));
                selected.push(vec![at.rem_euclid(extent as i64) as u64]);
                continue;
            }
            let mut bound = || {
                dice.one_in(3).then(|| dice.pick(&[-7, -3, -2, -1, 0, 1, 2, 4, 7, i64::MIN, i64::MAX - 9]))
            };
            let (start, stop, step) = (bound(), bound(), dice.pick(&[1, -1, 2, -2, 3, i64::MAX, i64::MIN]));
            subscript.push(Index::Slice { start, stop, step });
            selected.push(sliced(extent as i64, start, stop, step));
            shape.extend(selected.last().map(|positions| positions.len() as u64));
        }
        let lengths: Vec<u64> = selected.iter().map(|positions| positions.len() as u64).collect();
        let source = |point: &Vec<u64>| {
            point.iter().zip(&selected).map(|(&at, from)| from[at as usize]).collect::<Vec<_>>()
        };
        let expected: Vec<u64> =
            points(&lengths).iter().map(|point| offset_at(&layout, &source(point))).collect();
        let view = layout.slice(&subscript).unwrap();
        assert_eq!((view.shape(), offsets(&view)), (&shape[..], expected), "{layout:?} {subscript:?}");
        view.count() > 1
    });
}

#[test]
fn transposes_and_broadcasts_keep_their_elements() {
    for_all(2000, 1000, |dice| {
        let layout = tangled(dice);
        let axes = dice.permutation(layout.rank());
        let transposed = layout.transpose(&axes).unwrap();
        let grown =
            layout.shape().iter().map(|&extent| if extent == 1 { dice.within(0..=3) } else { extent });
        let broadcast = layout.broadcast_to(&[2].into_iter().chain(grown).collect::<Vec<_>>()).unwrap();
        for point in points(layout.shape()) {
            let moved: Vec<u64> = axes.iter().map(|&axis| point[axis]).collect();
            assert_eq!(offset_at(&transposed, &moved), offset_at(&layout, &point));
        }
        for point in points(broadcast.shape()) {
            let own: Vec<u64> =
                point[1..].iter().zip(layout.shape()).map(|(at, extent)| at % extent).collect();
            assert_eq!(offset_at(&broadcast, &point), offset_at(&layout, &own));
        }
        layout.count() > 1
    });
}

#[test]
fn a_reshape_is_a_view_whenever_strides_can_express_it() {
    for_all(4000, 200, |dice| {
        let layout = tangled(dice);
        let (mut left, mut shape) = (layout.count(), Vec::new());
        for _ in 0..dice.within(0..=3) {
            let divisors: Vec<u64> =
                (1..=left.max(1)).filter(|divisor| left.is_multiple_of(*divisor)).collect();
            shape.push(dice.pick(&divisors));
            left /= shape[shape.len() - 1];
        }
        shape.push(left);
        let all = offsets(&layout);
        let Some(view) = layout.reshape(&shape).unwrap() else {
            // One step along each axis fixes the only strides that could do.
            let dense = Layout::contiguous(&shape).unwrap();
            let strides: Vec<i64> =
                dense.strides().iter().map(|&at| all[at as usize] as i64 - all[0] as i64).collect();
            assert!(
                Layout::new(&shape, &strides, all[0]).ok().is_none_or(|view| offsets(&view) != all),
                "{layout:?}"
            );
            return true;
        };
        assert_eq!((view.shape(), offsets(&view)), (&shape[..], all), "{layout:?}");
        false
    });
}

#[test]
fn a_compacted_layout_has_no_gaps_and_keeps_its_repeats() {
    for_all(2000, 1000, |dice| {
        let layout = tangled(dice);
        let (compact, once) = (layout.compacted().unwrap(), layout.without_repeats().unwrap());
        let distinct = |layout: &Layout| offsets(layout).into_iter().collect::<BTreeSet<u64>>();
        assert_eq!(distinct(&once), distinct(&layout));
        assert_eq!(distinct(&compact), (0..once.count()).collect(), "{layout:?}");
        let signs =
            |layout: &Layout| layout.strides().iter().map(|stride| stride.signum()).collect::<Vec<_>>();
        assert_eq!((compact.shape(), signs(&compact)), (layout.shape(), signs(&layout)));
        layout.count() > 1
    });
}
