//! The numbers that formulas are compiled for. Their functions have no branches, so that loops over
//! them vectorise, and no fused steps, so that every instruction set gives the same bits.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};
use std::ops::{Add, Div, Mul, Neg, Sub};

use truespan_core::formula::{Fold, Number};

use crate::element::Element;

/// A [`Number`] that lies in memory as its domain's dtype does.
pub(crate) trait Plain: Number + Default + PartialEq + Send + Sync + 'static {
    /// What a running sum is kept in.
    type Total: Plain;
    const LEAST: Self;
    const MOST: Self;

    fn of<T: Element>(element: T) -> Self;
    fn from_bits(bits: u64) -> Self;
    fn from_count(count: usize) -> Self;
    /// A position in a chunk.
    fn from_index(index: i32) -> Self;
    fn to_count(self) -> u64;
    fn widen(self) -> Self::Total;
    fn narrow(total: Self::Total) -> Self;

    /// Which of two NaNs an operation hands on may differ between a loop's vectors and its tail.
    #[inline(always)]
    fn canonical(self) -> Self {
        self.is_nan().choose(self.constant(f64::NAN), self)
    }

    /// What changes no result of `fold`.
    #[inline(always)]
    fn neutral(fold: Fold) -> Self {
        match fold {
            Fold::Sum => Self::default(),
            Fold::Max => Self::LEAST,
            Fold::Min => Self::MOST,
        }
    }
}

/// Evaluates `$body` with `$N` as the [`Plain`] of a domain.
macro_rules! with_number {
    ($domain:expr, $N:ident => $body:expr) => {
        with_number!(@ $domain, $N, $body, Whole, Single, Double)
    };
    (@ $domain:expr, $N:ident, $body:expr, $($name:ident),+) => {
        match $domain {
            $(truespan_core::formula::Domain::$name => {
                type $N = $crate::number::$name;
                $body
            })+
        }
    };
}
pub(crate) use with_number;

macro_rules! inline {
    ($(fn $name:ident($($arguments:tt)*) -> $output:ty $body:block)+) => {$(
        #[inline(always)]
        fn $name($($arguments)*) -> $output $body
    )+};
}

/// Defines a number from its four operators, its negation, and the methods that differ among them.
macro_rules! number {
    ($name:ident($raw:ty), $total:ident, [$least:expr, $most:expr], |$bits:ident| $from_bits:expr,
     [$add:path, $sub:path, $mul:path, $div:path, $neg:path], $($methods:tt)+) => {
        #[derive(Clone, Copy, Default, PartialEq)]
        #[repr(transparent)]
        pub(crate) struct $name(pub $raw);

        number!(@ $name, Add::add = $add, Sub::sub = $sub, Mul::mul = $mul, Div::div = $div);

        impl Neg for $name {
            type Output = Self;
            inline!(fn neg(self) -> Self { Self($neg(self.0)) });
        }

        #[allow(clippy::eq_op, clippy::unnecessary_cast, reason = "one text serves floats and integers")]
        impl Number for $name {
            inline! {
                fn constant(self, value: f64) -> Self { Self(value as $raw) }
                fn largest(self) -> Self { Self(<$raw>::MAX) }
                // A NaN is added to itself. Returned as it is, a running extreme compiles to masked stores, slow on AMD.
                fn max(self, other: Self) -> Self { if self.0 != self.0 { self + self } else if self.0 > other.0 { self } else { other } }
                fn min(self, other: Self) -> Self { if self.0 != self.0 { self + self } else if self.0 < other.0 { self } else { other } }
                fn is_less(self, other: Self) -> Self { Self(if self.0 < other.0 { 1 as $raw } else { 0 as $raw }) }
                fn is_equal(self, other: Self) -> Self { Self(if self.0 == other.0 { 1 as $raw } else { 0 as $raw }) }
                fn choose(self, yes: Self, no: Self) -> Self { if self.0 == 0 as $raw { no } else { yes } }
                $($methods)+
            }
        }

        #[allow(clippy::unnecessary_cast, reason = "one text serves floats and integers")]
        impl Plain for $name {
            type Total = $total;
            const LEAST: Self = Self($least);
            const MOST: Self = Self($most);

            #[inline(always)]
            fn of<T: Element>(element: T) -> Self {
                Self(element.cast())
            }

            inline! {
                fn from_bits($bits: u64) -> Self { Self($from_bits) }
                fn from_count(count: usize) -> Self { Self(count as $raw) }
                fn from_index(index: i32) -> Self { Self(index as $raw) }
                fn to_count(self) -> u64 { self.0 as u64 }
                fn widen(self) -> $total { $total(self.0.into()) }
                fn narrow(total: $total) -> Self { Self(total.0 as $raw) }
            }
        }
    };
    (@ $name:ident, $($operator:ident::$method:ident = $function:path),+) => {$(
        impl $operator for $name {
            type Output = Self;
            inline!(fn $method(self, other: Self) -> Self { Self($function(self.0, other.0)) });
        }
    )+};
}

number! {
    Single(f32), Double, [f32::NEG_INFINITY, f32::INFINITY], |bits| f32::from_bits(bits as u32),
    [f32::add, f32::sub, f32::mul, f32::div, f32::neg],
    fn abs(self) -> Self { Self(self.0.abs()) }
    fn exp(self) -> Self { Self(exp(self.0)) }
    fn log(self) -> Self { Self(log(self.0)) }
    fn sqrt(self) -> Self { Self(self.0.sqrt()) }
}

number! {
    Double(f64), Double, [f64::NEG_INFINITY, f64::INFINITY], |bits| f64::from_bits(bits),
    [f64::add, f64::sub, f64::mul, f64::div, f64::neg],
    fn abs(self) -> Self { Self(self.0.abs()) }
    fn exp(self) -> Self { Self(self.0.exp()) }
    fn log(self) -> Self { Self(self.0.ln()) }
    fn sqrt(self) -> Self { Self(self.0.sqrt()) }
    fn tanh(self) -> Self { Self(self.0.tanh()) }
    fn erfc(self) -> Self { Self(libm::erfc(self.0)) }
}

number! {
    Whole(i64), Whole, [i64::MIN, i64::MAX], |bits| bits.cast_signed(),
    [i64::wrapping_add, i64::wrapping_sub, i64::wrapping_mul, quotient, i64::wrapping_neg],
    fn abs(self) -> Self { Self(self.0.wrapping_abs()) }
    fn exp(self) -> Self { Self((self.0 as f64).exp() as i64) }
    fn log(self) -> Self { Self((self.0 as f64).ln() as i64) }
    fn sqrt(self) -> Self { Self((self.0 as f64).sqrt() as i64) }
}

fn quotient(a: i64, b: i64) -> i64 {
    a.checked_div(b).unwrap_or(0)
}

/// The logarithm of 2 in two parts, of which the first times any exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];

#[inline(always)]
fn exp(x: f32) -> f32 {
    // Adding this rounds to an integer, and leaves it in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0;
    let raised = if x < -104.0 { -104.0 } else { x };
    let inside = if raised > 89.0 { 89.0 } else { raised };
    let rounded = inside * LOG2_E + ROUNDER;
    let rest = inside - (rounded - ROUNDER) * LN_2[0] - (rounded - ROUNDER) * LN_2[1];
    let square = rest * rest;
    let high = (1.0 / 24.0 + rest * (1.0 / 120.0)) + square * (1.0 / 720.0 + rest * (1.0 / 5040.0));
    let series = 1.0 + (rest + square * ((0.5 + rest * (1.0 / 6.0)) + square * high));
    // In two factors, the power of two reaches both the subnormal numbers and infinity.
    let exponent = rounded.to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed();
    let power = |exponent: i32| f32::from_bits((exponent.wrapping_add(127) << 23).cast_unsigned());
    series * power(exponent >> 1) * power(exponent.wrapping_sub(exponent >> 1))
}

#[inline(always)]
fn log(x: f32) -> f32 {
    let (normal, shift) = if x < f32::MIN_POSITIVE { (x * 8_388_608.0, 23) } else { (x, 0) };
    // Split it into a power of two and a factor between sqrt(1/2) and sqrt(2).
    let bits = normal.to_bits().cast_signed();
    let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits().cast_signed()) >> 23;
    let factor = f32::from_bits(bits.wrapping_sub(exponent << 23).cast_unsigned());
    let ratio = (factor - 1.0) / (factor + 1.0);
    let (square, power) = (ratio * ratio, (exponent - shift) as f32);
    let series =
        2.0 + square * (2.0 / 3.0 + square * (2.0 / 5.0 + square * (2.0 / 7.0 + square * (2.0 / 9.0))));
    let finite = power * LN_2[0] + (ratio * series + power * LN_2[1]);
    let positive = if x < f32::INFINITY { finite } else { x };
    let other = if x == 0.0 { f32::NEG_INFINITY } else { f32::NAN };
    if x > 0.0 { positive } else { other }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_and_log_are_within_three_last_places_everywhere() {
        let edges = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 88.72, 88.73, -103.9, 1e-45];
        for x in (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(edges) {
            for (seen, exact) in [(exp(x), f64::from(x).exp()), (log(x), f64::from(x).ln())] {
                let places = seen.to_bits().abs_diff((exact as f32).to_bits());
                assert!(places <= 3 || (seen.is_nan() && exact.is_nan()), "{x}: {seen}, not {exact}");
            }
        }
    }
}
