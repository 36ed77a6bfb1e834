//! Pad, as plain copies.
//!
//! Along one axis the output is a few stretches, each of which reads the source forwards,
//! backwards, at one place or not at all. One stretch from each axis makes a strided copy.

use std::ops::Range;

use smallvec::SmallVec;
use truespan_core::PerAxis;
use truespan_core::plan::Launch;
use truespan_core::problem::{Halo, Operand, PadMode};

use crate::walk::{Loop, Mover, Nest};

/// Positions of an axis whose sources are evenly spaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stretch {
    start: usize,
    length: usize,
    /// The first source and the step to the next; none for the constant.
    source: Option<(usize, isize)>,
    /// How many times the stretch comes, and how far apart.
    repeats: (usize, usize),
}

/// One axis of a launch. Positions count from the piece's start, and sources from the window's.
struct Axis {
    halo: Halo,
    source_extent: u64,
    piece_start: u64,
    window_start: u64,
}

impl Axis {
    /// The longest stretch at the start of `range`.
    fn stretch(&self, range: Range<usize>) -> Stretch {
        let (halo, extent) = (&self.halo, self.source_extent);
        let position = halo.unbounded(self.piece_start + range.start as u64, 0);
        let to_the_start = if position < 0 { position.unsigned_abs() } else { u64::MAX };
        let source = halo.source(position, extent);
        let (step, length) = match (source, halo.mode) {
            (None, _) => (0, to_the_start),
            (Some(at), _) if at as i64 == position && (extent > 1 || halo.mode == PadMode::Constant) => {
                (1, extent - at)
            }
            _ if extent == 1 => (0, u64::MAX),
            (_, PadMode::Edge) => (0, to_the_start),
            (Some(at), _) if at > 0 && halo.source(position + 1, extent) == Some(at - 1) => (-1, at + 1),
            (Some(at), _) if halo.source(position + 1, extent) == Some(at + 1) => (1, extent - at),
            _ => (0, 1),
        };
        Stretch {
            start: range.start,
            length: range.len().min(length as usize),
            source: source.map(|at| (at.wrapping_sub(self.window_start) as usize, step)),
            repeats: (1, 0),
        }
    }

    /// A length after which the sources repeat.
    fn period(&self) -> Option<usize> {
        let extent = self.source_extent as usize;
        match self.halo.mode {
            _ if extent < 2 => None,
            PadMode::Wrap => Some(extent),
            PadMode::Symmetric => Some(2 * extent),
            PadMode::Reflect => Some(2 * extent - 2),
            _ => None,
        }
    }

    /// Stretches that cover `range`. There are few, however often the source repeats in it.
    fn stretches(&self, range: Range<usize>) -> SmallVec<[Stretch; 4]> {
        let mut stretches = SmallVec::new();
        let mut cover = |mut rest: Range<usize>, repeats| {
            while !rest.is_empty() {
                let stretch = Stretch { repeats, ..self.stretch(rest.clone()) };
                rest.start += stretch.length;
                stretches.push(stretch);
            }
        };
        match self.period().map(|period| (range.len() / period, period)) {
            Some((times @ 2.., period)) => {
                cover(range.start..range.start + period, (times, period));
                cover(range.start + times * period..range.end, (1, 0));
            }
            _ => cover(range, (1, 0)),
        }
        stretches
    }
}

/// One launch of a pad.
pub(super) struct Padding<'a> {
    /// The piece's loops, with the first element and the steps of each window.
    nest: &'a Nest<2>,
    axes: PerAxis<Axis>,
    mover: Mover,
    value: &'a u64,
}

impl<'a> Padding<'a> {
    pub fn new(nest: &'a Nest<2>, x: &Operand, launch: &Launch, mover: Mover, value: &'a u64) -> Self {
        const UNPADDED: Halo = Halo::padding(0, PadMode::Constant);
        let axes = x.dims.iter().zip(launch.windows[1].dims()).map(|(dim, window)| Axis {
            halo: dim.halo().copied().unwrap_or(UNPADDED),
            source_extent: dim.extent,
            piece_start: launch.piece.start[dim.axis],
            window_start: window.start,
        });
        Self { nest, axes: axes.collect(), mover, value }
    }

    /// Writes one tile.
    ///
    /// # Safety
    /// The tile must be writable, and the source's window readable.
    pub unsafe fn write(&self, tile: &[Range<usize>]) {
        // SAFETY: the caller's promise.
        unsafe { self.write_from(0, tile, Nest { firsts: self.nest.firsts, loops: PerAxis::new() }) }
    }

    /// Writes the part of the tile for which `chosen` holds a stretch of each axis before `axis`.
    unsafe fn write_from(&self, axis: usize, tile: &[Range<usize>], chosen: Nest<2>) {
        let Some(level) = self.nest.loops.get(axis) else {
            // SAFETY: stretches lie in the tile, and their sources in the window.
            return unsafe { self.mover.copy(chosen) };
        };
        let [out_step, source_step] = level.steps;
        for Stretch { start, length, source, repeats } in self.axes[axis].stretches(tile[axis].clone()) {
            let (first, direction) = source.unwrap_or_default();
            let firsts = [level.advance(chosen.firsts, start)[0], level.advance(chosen.firsts, first)[1]];
            let mut part = Nest { firsts, loops: PerAxis::from_slice(&chosen.loops) };
            let loops = [
                Loop { extent: repeats.0, steps: [out_step * repeats.1 as isize, 0] },
                Loop { extent: length, steps: [out_step, source_step * direction] },
            ];
            part.loops.extend(loops.into_iter().filter(|level| level.extent > 1));
            // SAFETY: the caller's promise.
            unsafe {
                match source {
                    Some(_) => self.write_from(axis + 1, tile, part),
                    None => self.fill_from(axis + 1, tile, part),
                }
            }
        }
    }

    /// As [`Self::write_from`], where a chosen stretch is the constant and so all the rest is.
    unsafe fn fill_from(&self, axis: usize, tile: &[Range<usize>], mut part: Nest<2>) {
        for (level, range) in self.nest.loops.iter().zip(tile).skip(axis) {
            part.firsts = level.advance(part.firsts, range.start);
            part.loops.push(Loop { extent: range.len(), ..*level });
        }
        part.firsts[1] = &raw const *self.value as usize;
        part.loops.iter_mut().for_each(|level| level.steps[1] = 0);
        // SAFETY: the part lies in the tile, and the value is at least one element long.
        unsafe { self.mover.copy(part) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_stretches_give_each_position_its_source() {
        use PadMode::*;
        for mode in [Constant, Edge, Reflect, Symmetric, Wrap] {
            for (source_extent, start, length) in (0..6 * 40 * 40).map(|n| (n % 6, n / 6 % 40, n / 240)) {
                if source_extent == 0 && mode != Constant {
                    continue;
                }
                let halo = Halo::padding(19, mode);
                let axis = Axis { halo, source_extent, piece_start: start, window_start: 0 };
                let stretches = axis.stretches(0..length as usize);
                assert!(stretches.len() <= 8, "{stretches:?}");
                let mut found = Vec::new();
                for Stretch { start, length, source, repeats: (times, period) } in stretches {
                    for (time, at) in (0..times).flat_map(|time| (0..length).map(move |at| (time, at))) {
                        let source = source.map(|(first, step)| (first as isize + at as isize * step) as u64);
                        found.push(((start + time * period + at) as u64, source));
                    }
                }
                found.sort_unstable();
                let expected =
                    (0..length).map(|at| (at, halo.source(halo.unbounded(start + at, 0), source_extent)));
                assert_eq!(found, expected.collect::<Vec<_>>(), "{mode:?}");
            }
        }
    }
}
