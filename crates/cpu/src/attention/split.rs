//! A few rows against very many keys, which the workers share out in segments.
//!
//! A segment's state starts from nothing whoever finds it, and the states merge in order, so the bits
//! are those of one worker going through them all.

use truespan_core::Result;

use super::SEGMENT;
use super::blocking::Stream;
use super::rows::Operands;
use super::state::{self, State};
use crate::gemm::crew::{Crew, Shares, product};
use crate::gemm::matrix::Matrix;
use crate::simd::{Address, CACHE_LINE};

pub struct Split<'s> {
    stream: &'s Stream<'s>,
    segments: usize,
    workers: usize,
}

impl Stream<'_> {
    /// A split, if the rows alone would leave threads idle and its workspace is at most `budget`.
    pub fn split(&self, threads: usize, budget: usize) -> Option<Split<'_>> {
        let split = Split { stream: self, segments: self.size.columns.div_ceil(SEGMENT), workers: threads };
        let is_few = self.size.items < threads && self.size.rows <= self.width();
        (self.recipe.is_long && is_few && split.segments > 1 && split.bytes() <= budget).then_some(split)
    }
}

impl Split<'_> {
    fn state_bytes(&self) -> usize {
        (state::height(self.stream.recipe.value_depth) * self.stream.width() * size_of::<f32>())
            .next_multiple_of(CACHE_LINE)
    }

    fn states_bytes(&self) -> usize {
        product([self.stream.size.items, self.segments, self.state_bytes()])
    }

    fn shares(&self, units: usize) -> Shares {
        Shares { workers: self.workers, units, work: usize::MAX, ..self.stream.shares() }
    }

    pub fn bytes(&self) -> usize {
        self.states_bytes().saturating_add(self.shares(0).total_bytes())
    }

    pub fn run(&self, operands: &Operands<'_>, crew: &mut Crew<'_>) -> Result<()> {
        let (stream, size, states) = (self.stream, self.stream.size, crew.reserve(self.states_bytes())?);
        let state_of = |unit: usize| -> Address { states.plus(unit * self.state_bytes()) };
        crew.run(self.shares(size.items * self.segments), &|worker, index| {
            let unit = size.unit([size.rows, SEGMENT], index);
            // SAFETY: the checker has passed the windows, and each segment has a state of its own.
            unsafe {
                stream.gather(operands, &unit, worker, false);
                for panel in stream.place(operands, unit.item, unit.rows, worker).1 {
                    let Matrix { first, strides } = panel.recent.matrix;
                    first.copy_to(
                        state_of(index),
                        state::height(panel.recent.value_depth) * strides[0] as usize,
                    );
                }
            }
        })?;
        crew.run(self.shares(size.items), &|worker, item| {
            let (head, panels) = stream.place(operands, item, 0..size.rows, worker);
            // SAFETY: as above, and each item has rows of its own.
            panels.for_each(|panel| unsafe {
                stream.begin(operands, head, &panel);
                for first in (0..self.segments).map(|segment| state_of(item * self.segments + segment)) {
                    let found = State { matrix: Matrix { first, ..panel.recent.matrix }, ..panel.recent };
                    state::merge(stream.recipe.softmax, found, panel.long);
                }
                stream.end(operands, head, &panel);
            });
        })
    }
}
