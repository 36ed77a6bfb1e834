//! The arrays of a call as runs of offsets, and the boundaries of size inside them.

use std::cmp::Reverse;
use std::fmt;
use std::ops::RangeInclusive;

use truespan_core::problem::View;

use super::{Anatomy, Link, Point};

const POWERS: [u32; 4] = [32, 31, 24, 16];
/// Multiples of 2^31 elements beyond this many are left to the other samples.
const MOST_MULTIPLES: u64 = 16;

#[derive(Clone, Copy)]
struct Dim {
    extent: u64,
    stride: u64,
    is_reversed: bool,
    link: Option<Link>,
}

/// An operand, the result or a hidden array. Offsets count elements from its lowest.
pub(super) struct Frame {
    pub name: String,
    pub size: u64,
    /// The widest stride first.
    dims: Vec<Dim>,
}

/// An offset in a frame at which narrow integers go wrong.
#[derive(Clone, Copy)]
pub(super) struct Boundary<'f> {
    pub frame: &'f Frame,
    pub offset: u64,
    /// The offset as a number of `unit`s.
    count: u64,
    unit: &'static str,
}

/// The result's frame comes first.
pub(super) fn frames(anatomy: &Anatomy, inputs: &[View<'_>], result: View<'_>) -> Vec<Frame> {
    let alike = ("the result".to_owned(), Link::alike(result.layout.rank()));
    let mut frames = Vec::new();
    for ((name, links), view) in
        [&alike].into_iter().chain(&anatomy.operands).zip([&result].into_iter().chain(inputs))
    {
        if view.layout.is_empty() {
            continue;
        }
        let dims = || view.layout.dims().zip(links.iter().copied());
        frames.push(Frame::new(name.clone(), view.dtype.size(), dims()));
        if !view.layout.is_contiguous() {
            let dense = dims().map(|((extent, _), link)| (extent, link));
            frames.push(Frame::dense(format!("a dense copy of {name}"), view.dtype.size(), dense));
        }
    }
    let hidden = anatomy.hidden.iter().filter(|hidden| hidden.dims.iter().all(|dim| dim.0 > 0));
    frames
        .extend(hidden.map(|hidden| {
            Frame::dense(hidden.name.into(), result.dtype.size(), hidden.dims.iter().copied())
        }));
    frames
}

impl Frame {
    fn new(name: String, size: u64, dims: impl Iterator<Item = ((u64, i64), Option<Link>)>) -> Self {
        let dim = |((extent, stride), link): ((u64, i64), _)| Dim {
            extent,
            stride: stride.unsigned_abs(),
            is_reversed: stride < 0,
            link,
        };
        let mut dims: Vec<Dim> = dims.map(dim).filter(|dim| dim.extent > 1 && dim.stride > 0).collect();
        dims.sort_by_key(|dim| Reverse(dim.stride));
        Self { name, size, dims }
    }

    fn dense(name: String, size: u64, dims: impl Iterator<Item = (u64, Option<Link>)>) -> Self {
        let strided = dims.collect::<Vec<_>>().into_iter().rev().scan(1i64, |stride, (extent, link)| {
            let next = stride.saturating_mul(extent.try_into().unwrap_or(i64::MAX));
            Some(((extent, std::mem::replace(stride, next)), link))
        });
        Self::new(name, size, strided)
    }

    /// The elements from its lowest to its highest.
    pub fn span(&self) -> u64 {
        self.dims.iter().fold(1, |span, dim| span.saturating_add((dim.extent - 1).saturating_mul(dim.stride)))
    }

    /// Those that it crosses, the greatest first.
    pub fn boundaries(&self) -> Vec<Boundary<'_>> {
        let multiples = (3..=MOST_MULTIPLES).rev().map(|times| (times << 31, 1, "elements"));
        let powers = POWERS
            .into_iter()
            .flat_map(|power| [(1 << power, 1, "elements"), (1 << power, self.size, "bytes")]);
        let boundary = |(count, size, unit)| Boundary { frame: self, offset: count / size, count, unit };
        multiples.chain(powers).map(boundary).filter(|boundary| boundary.offset < self.span()).collect()
    }

    /// The lowest and the highest offset that an element of the result reads.
    pub fn reach(&self, at: &[u64]) -> RangeInclusive<u64> {
        let (mut low, mut high) = (0u64, 0u64);
        for dim in &self.dims {
            let (last, reads) =
                (dim.extent - 1, dim.link.map(|link| link.reads(at[link.axis]..at[link.axis] + 1)));
            let inside = |position: i128| position.clamp(0, last.into()) as u64;
            let [first, end] = reads.map_or([0, last], |reads| [reads.start, reads.end - 1].map(inside));
            let [first, end] = if dim.is_reversed { [last - end, last - first] } else { [first, end] };
            low = low.saturating_add(first.saturating_mul(dim.stride));
            high = high.saturating_add(end.saturating_mul(dim.stride));
        }
        low..=high
    }

    /// How far the reads of neighbouring elements of the result lie apart, at least.
    pub fn step(&self) -> u64 {
        let step =
            |dim: &Dim| dim.link.map(|link| dim.stride.saturating_mul(link.step.div_ceil(link.divisor)));
        self.dims.iter().filter_map(step).min().unwrap_or(1)
    }

    /// `point`, moved so that it reads at or beside this offset.
    pub fn reader_of(&self, mut offset: u64, mut point: Point, shape: &[u64]) -> Point {
        for dim in &self.dims {
            let steps = (offset / dim.stride).min(dim.extent - 1);
            offset -= steps * dim.stride;
            if let Some(link) = dim.link {
                let element = if dim.is_reversed { dim.extent - 1 - steps } else { steps };
                point[link.axis] = link.reader_of(element).min(shape[link.axis] - 1);
            }
        }
        point
    }

    /// The axes of the result, from the one that moves furthest in this frame.
    pub fn order(&self, rank: usize) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..rank).collect();
        let place =
            |axis: &usize| self.dims.iter().position(|dim| dim.link.is_some_and(|link| link.axis == *axis));
        axes.sort_by_key(|axis| place(axis).unwrap_or(usize::MAX));
        axes
    }
}

impl Boundary<'_> {
    /// Whether an element of the result is among the first that read past it.
    pub fn is_beside(&self, at: &[u64]) -> bool {
        let (reach, steps) = (self.frame.reach(at), self.frame.step().saturating_mul(2));
        *reach.end() >= self.offset && *reach.start() <= self.offset.saturating_add(steps)
    }
}

impl fmt::Display for Boundary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (power, unit, name) = (self.count.trailing_zeros(), self.unit, &self.frame.name);
        match self.count >> power {
            1 => write!(f, "2^{power} {unit} of {name}"),
            times => write!(f, "{times} * 2^{power} {unit} of {name}"),
        }
    }
}
