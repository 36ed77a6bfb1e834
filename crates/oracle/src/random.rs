//! Random numbers from Philox4x32-10.

use std::f64::consts::TAU;

use crate::format::two_to;
use crate::{Expected, Format, Value};

/// Roundings, relative to the radius, allowed for the angle, the logarithm, the root and the sine.
const ROUNDINGS: f64 = 16.0;

/// Philox4x32-10, of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
pub fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let first = u64::from(counter[0]) * 0xd251_1f53;
        let second = u64::from(counter[2]) * 0xcd9e_8d57;
        counter = [
            (second >> 32) as u32 ^ counter[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ counter[3] ^ key[1],
            first as u32,
        ];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    counter
}

fn block(seed: u64, counter: u64) -> [u32; 4] {
    philox([counter as u32, (counter >> 32) as u32, 0, 0], [seed as u32, (seed >> 32) as u32])
}

/// The value from 0 to below 1 at `position`, with as many random bits as the format's precision.
pub fn uniform(seed: u64, position: u64, format: Format) -> Expected {
    let word = if format == Format::F64 {
        let (words, low) = (block(seed, position / 2), position as usize % 2 * 2);
        u64::from(words[low + 1]) << 32 | u64::from(words[low])
    } else {
        u64::from(block(seed, position / 4)[position as usize % 4]) << 32
    };
    let steps = format.roundoff().recip() as u128;
    Expected::exactly(Value::Float(((u128::from(word) * steps) >> 64) as f64 / steps as f64), format)
}

/// The integer from `low` to below `high` at `position`.
pub fn integer(seed: u64, position: u64, [low, high]: [i128; 2], format: Format) -> Expected {
    let carry = |carried: u128, word: u32| (carried + u128::from(word) * (high - low) as u128) >> 32;
    Expected::exactly(Value::Int(low + block(seed, position).into_iter().fold(0, carry) as i128), format)
}

/// The standard normal value at `position`, the offset plus the row-major index, in the sequence
/// of `seed`.
pub fn normal(seed: u64, position: u64, format: Format) -> Expected {
    let words = block(seed, position / 4);
    let pair = (position & 2) as usize;
    let uniform = (f64::from(words[pair] as f32) * two_to(-32) + two_to(-33)) as f32;
    let radius = (-2.0 * f64::from(uniform).ln()).sqrt();
    let angle = TAU * f64::from(words[pair + 1] >> 8) * two_to(-24);
    let value = radius * if position.is_multiple_of(2) { angle.cos() } else { angle.sin() };
    Expected::within(value, ROUNDINGS * format.accumulator().roundoff() * radius, format)
}
