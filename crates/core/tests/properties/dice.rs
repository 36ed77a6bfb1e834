//! Choices read off a tape of random words. As proptest shrinks the words, the choices get simpler.

use std::cell::Cell;
use std::ops::RangeInclusive;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const TAPE: usize = 256;

pub struct Dice {
    tape: Vec<u64>,
    read: usize,
}

/// Tries `property` on `cases` tapes, the same on every run. It returns whether the case was one
/// that tests anything, as at least `least` must be.
pub fn for_all(cases: u32, least: u32, property: impl Fn(&mut Dice) -> bool) {
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let telling = Cell::new(0);
    let outcome = TestRunner::new(config).run(&prop::collection::vec(any::<u64>(), TAPE), |tape| {
        telling.set(telling.get() + u32::from(property(&mut Dice { tape, read: 0 })));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(telling.get() >= least, "only {} of {cases} cases tested anything", telling.get());
}

impl Dice {
    pub fn within(&mut self, range: RangeInclusive<u64>) -> u64 {
        self.read += 1;
        let width = u128::from(range.end() - range.start()) + 1;
        range.start() + ((u128::from(self.tape[self.read % TAPE]) * width) >> 64) as u64
    }

    pub fn signed(&mut self, range: RangeInclusive<i64>) -> i64 {
        range.start() + self.within(0..=range.end().abs_diff(*range.start())) as i64
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.within(1..=odds) == odds
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..=choices.len() as u64 - 1) as usize].clone()
    }

    /// From 1 to about `2^bits`, of any magnitude, and often next to a power of two.
    pub fn size(&mut self, bits: u32) -> u64 {
        let power = 1 << self.within(0..=bits.into());
        if self.one_in(3) {
            (power + self.within(0..=2) - 1).max(1)
        } else {
            self.within(power.div_ceil(2)..=power)
        }
    }

    pub fn permutation(&mut self, length: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..length).collect();
        (0..length).for_each(|at| order.swap(at, self.within(at as u64..=length as u64 - 1) as usize));
        order
    }
}

/// Every point of `shape`, in row-major order.
pub fn points(shape: &[u64]) -> Vec<Vec<u64>> {
    shape.iter().fold(vec![Vec::new()], |points, &extent| {
        points.iter().flat_map(|point| (0..extent).map(move |at| [&point[..], &[at]].concat())).collect()
    })
}
