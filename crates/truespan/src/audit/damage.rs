//! From some wrong elements to where the damage starts, and the boundary that lies there.

use truespan_core::Result;
use truespan_oracle::coordinates;

use super::frame::{Boundary, Frame};
use super::judge::Judge;
use super::{Point, Sample};

/// A wrong element may hold the right value by chance, so each step of a bisection looks at a run of them,
/// of up to this many elements and multiply-adds.
const RUN: (u64, u64) = (16, 1 << 16);

/// The first wrong element found, and the names of the boundaries beside it, the likeliest cause first.
pub(super) fn locate(
    judge: &Judge<'_>,
    shape: &[u64],
    frames: &[Frame],
    samples: &[Sample],
) -> Result<Option<(Sample, Vec<String>)>> {
    if !samples.iter().any(Sample::is_wrong) {
        return Ok(None);
    }
    let suspects = suspects(frames, samples);
    let order =
        suspects.first().map_or_else(|| (0..shape.len()).collect(), |first| first.frame.order(shape.len()));
    Ok(bisect(judge, shape, &order, samples)?.map(|first| {
        let beside = suspects.iter().filter(|suspect| suspect.is_beside(&first.at));
        let names = beside.map(Boundary::to_string).collect();
        (first, names)
    }))
}

/// The boundaries with only right elements before them and a wrong one beside them. Those past which the
/// greatest share is wrong come first.
fn suspects<'f>(frames: &'f [Frame], samples: &[Sample]) -> Vec<Boundary<'f>> {
    let share = |boundary: Boundary<'f>| {
        let (before, past): (Vec<&Sample>, Vec<&Sample>) =
            samples.iter().partition(|sample| *boundary.frame.reach(&sample.at).end() < boundary.offset);
        let wrong = || past.iter().filter(|sample| sample.is_wrong());
        let separates = !before.is_empty() && !before.iter().any(|sample| sample.is_wrong());
        (separates && wrong().any(|sample| boundary.is_beside(&sample.at)))
            .then(|| (wrong().count() as f64 / past.len() as f64, boundary))
    };
    let mut suspects: Vec<_> = frames.iter().flat_map(Frame::boundaries).filter_map(share).collect();
    suspects.sort_by(|a, b| b.0.total_cmp(&a.0));
    suspects.into_iter().map(|suspect| suspect.1).collect()
}

/// Closes in from the first wrong sample and the right one before it, with the axes nested in `order`.
fn bisect(judge: &Judge<'_>, shape: &[u64], order: &[usize], samples: &[Sample]) -> Result<Option<Sample>> {
    let nested: Vec<u64> = order.iter().map(|&axis| shape[axis]).collect();
    let position =
        |sample: &Sample| order.iter().fold(0, |position, &axis| position * shape[axis] + sample.at[axis]);
    let point = |position: u64| {
        let mut point: Point = vec![0; shape.len()];
        order.iter().zip(coordinates(&nested, position)).for_each(|(&axis, at)| point[axis] = at);
        point
    };
    let Some(mut first) =
        samples.iter().filter(|sample| sample.is_wrong()).min_by_key(|sample| position(sample)).cloned()
    else {
        return Ok(None);
    };
    let right = samples.iter().map(position).filter(|&at| at < position(&first)).max();
    let (mut unknown, run) =
        (right.map_or(0, |at| at + 1)..position(&first), (RUN.1 / judge.cost).clamp(1, RUN.0));
    while !unknown.is_empty() {
        let start = unknown.start + (unknown.end - unknown.start).saturating_sub(run) / 2;
        let looked = start..unknown.end.min(start + run);
        match judge.examine(looked.clone().map(point).collect())?.into_iter().find(Sample::is_wrong) {
            Some(wrong) => (unknown.end, first) = (start, wrong),
            None => unknown.start = looked.end,
        }
    }
    Ok(Some(first))
}
