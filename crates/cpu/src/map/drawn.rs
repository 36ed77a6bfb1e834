//! The arguments of a formula that follow from an element's position.

use std::marker::PhantomData;

use truespan_core::problem::elementwise::Argument;

use super::normal::philox;
use crate::autovec::{Routine, store};
use crate::number::Plain;

/// Packed numbers to write: `count` of them at `address`, for positions `step` apart from `first` on.
#[derive(Clone, Copy)]
pub(super) struct Draw {
    pub argument: Argument,
    pub address: usize,
    pub first: usize,
    pub step: isize,
    pub count: usize,
}

pub(super) struct Drawn<N>(PhantomData<N>);

impl<N: Plain> Routine<Draw> for Drawn<N> {
    #[inline(always)]
    unsafe fn run(Draw { argument, address, first, step, count }: Draw) {
        let positions = (0..count).map(|at| (at, first.wrapping_add(at.wrapping_mul(step as usize)) as u64));
        let wide = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        // SAFETY: there is room for `count` numbers.
        let put = |at: usize, number: N| unsafe { store(address, at, number) };
        match argument {
            Argument::Uniform { seed, bits } if bits <= 32 => {
                let unit = N::default().constant(0.5f64.powi(bits as i32));
                for (at, position) in positions {
                    let [a, b, c, d] = philox(seed, position / 4);
                    let pair = if position & 2 == 0 { wide(a, b) } else { wide(c, d) };
                    put(
                        at,
                        N::from_index(((pair >> (position % 2 * 32)) as u32 >> (32 - bits)) as i32) * unit,
                    );
                }
            }
            Argument::Uniform { seed, bits } => {
                let unit = N::default().constant(0.5f64.powi(bits as i32));
                for (at, position) in positions {
                    let [a, b, c, d] = philox(seed, position / 2);
                    let word = if position % 2 == 0 { wide(a, b) } else { wide(c, d) };
                    put(at, N::from_count((word >> (64 - bits)) as usize) * unit);
                }
            }
            Argument::Integer { seed, range } => {
                let range = u128::from(range.wrapping_sub(1)) + 1;
                for (at, position) in positions {
                    let [a, b, c, d] = philox(seed, position);
                    let scaled = u128::from(wide(c, d)) * range + ((u128::from(wide(a, b)) * range) >> 64);
                    put(at, N::from_bits((scaled >> 64) as u64));
                }
            }
            _ => positions.for_each(|(at, position)| put(at, N::from_count(position as usize))),
        }
    }
}
