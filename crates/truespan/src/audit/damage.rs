//! From some wrong elements to where the damage starts, and the boundary that lies there.

use truespan_core::Result;
use truespan_oracle::coordinates;

use super::frame::{Boundary, Frame};
use super::judge::Judge;
use super::{Point, Sample};

/// A wrong element may hold the right value by chance, so each step of a bisection looks at a run of them,
/// of up to this many elements and multiply-adds.
const RUN: (u64, u64) = (16, 1 << 16);

/// Where the damage starts.
pub struct Located {
    pub first: Sample,
    /// The names of the boundaries beside it, the likeliest cause first.
    pub boundaries: Vec<String>,
    /// The array of the likeliest, or else the result.
    pub array: String,
    /// The offset in that array of the boundary, and of the last element that each sample reads.
    pub boundary_offset: Option<u64>,
    pub offsets: Vec<u64>,
}

pub(super) fn locate(
    judge: &Judge<'_>,
    shape: &[u64],
    frames: &[Frame],
    samples: &[Sample],
) -> Result<Option<Located>> {
    if !samples.iter().any(Sample::is_wrong) {
        return Ok(None);
    }
    let mut suspects = suspects(frames, samples);
    let order =
        suspects.first().map_or_else(|| (0..shape.len()).collect(), |first| first.frame.order(shape.len()));
    Ok(bisect(judge, shape, &order, samples)?.map(|first| {
        suspects.retain(|suspect| suspect.is_beside(&first.at));
        let frame = suspects.first().map_or(&frames[0], |likeliest| likeliest.frame);
        Located {
            first,
            boundaries: suspects.iter().map(Boundary::to_string).collect(),
            array: frame.name.clone(),
            boundary_offset: suspects.first().map(|likeliest| likeliest.offset),
            offsets: samples.iter().map(|sample| *frame.reach(&sample.at).end()).collect(),
        }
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
