//! `walk.wgsl`.

use smallvec::SmallVec;
use truespan_core::plan::Launch;
use truespan_core::problem::Position;
use truespan_core::{PerAxis, Result};

use crate::dispatch::{Dispatch, Params, Slots};
use crate::shader::Shader;

/// The elements in a run of `runs.wgsl`.
pub(super) const RUN: u64 = 4;
const TRACKS: usize = 8;

/// An offset that a walk keeps: where it starts, and its stride along each dim.
#[derive(Clone, Default)]
pub(super) struct Track {
    pub first: u64,
    pub strides: PerAxis<i64>,
}

impl Track {
    /// That of an operand's elements in its binding.
    pub fn of(launch: &Launch, slots: &Slots<'_>, operand: usize) -> Self {
        let Some(window) = launch.windows.get(operand) else { return Self::default() };
        let strides = window.extents_and_strides().map(|dim| dim.1).collect();
        Self { first: slots.first(operand) / window.dtype().size(), strides }
    }
}

pub(super) struct Walk<'a> {
    extents: &'a [u64],
    width: u64,
    tracks: SmallVec<[Track; TRACKS]>,
    first_position: u64,
    weights: &'a [i64],
}

impl<'a> Walk<'a> {
    /// In steps of `width` along the last of `extents`.
    pub fn new(extents: &'a [u64], width: u64, tracks: impl IntoIterator<Item = Track>) -> Self {
        let extents = if extents.is_empty() { &[1] } else { extents };
        Self { extents, width, tracks: tracks.into_iter().collect(), first_position: 0, weights: &[] }
    }

    /// Keeps a position too, for a box that has these first coordinates.
    pub fn counting(self, position: Option<&'a Position>, start: &[u64]) -> Self {
        let Some(position) = position else { return self };
        Self { first_position: position.at(start), weights: &position.weights, ..self }
    }

    /// The steps along each dim, from the innermost.
    fn counts(&self) -> impl Iterator<Item = u64> {
        let widths = [self.width].into_iter().chain(std::iter::repeat(1));
        self.extents.iter().rev().zip(widths).map(|(extent, width)| extent.div_ceil(width))
    }

    pub fn steps(&self) -> u64 {
        self.counts().product()
    }

    fn push_tracks(&self, params: &mut Params, number: impl Fn(&Track) -> i64, position: u64) -> Result<()> {
        let numbers = (0..TRACKS).map(|track| self.tracks.get(track).map_or(0, &number));
        params.align().numbers(numbers)?.wide(position).align();
        Ok(())
    }

    /// A dispatch of a shader whose parameters end with this walk.
    pub fn dispatch(&self, shader: Shader, groups: u64, mut params: Params) -> Result<Dispatch> {
        let rank = self.extents.len();
        self.push_tracks(&mut params, |track| track.first.cast_signed(), self.first_position)?;
        params.numbers([rank as u64, self.steps(), self.width, self.extents[rank - 1]])?;
        // Few ranks make few variants to compile.
        let most = rank.next_multiple_of(8);
        for (inner, count) in self.counts().chain(std::iter::repeat(1)).take(most).enumerate() {
            let dim = rank.checked_sub(inner + 1).filter(|&dim| self.extents[dim] > 1);
            let along = |strides: &[i64]| dim.and_then(|dim| strides.get(dim).copied()).unwrap_or(0);
            self.push_tracks(
                &mut params,
                |track| along(&track.strides),
                along(self.weights).cast_unsigned(),
            )?;
            params.numbers([count])?.align();
        }
        Ok(Dispatch::new(shader.with("RANK", most as u64), groups, params))
    }
}
