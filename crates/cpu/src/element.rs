//! The numeric dtypes as Rust types, with conversions that have no branches and so vectorise.

use truespan_core::narrow_to_odd;

/// One byte, true unless zero.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Bool(pub u8);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct F16(pub u16);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Bf16(pub u16);

/// Evaluates `$body` with `$T` as the [`Element`] of a dtype; an error if it has none.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!(@ $dtype, $T, $body, Bool: $crate::element::Bool, U8: u8, I8: i8, I32: i32, I64: i64,
            F16: $crate::element::F16, BF16: $crate::element::Bf16, F32: f32, F64: f64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($name:ident: $element:ty),+) => {
        match $dtype {
            $(truespan_core::DType::$name => {
                type $T = $element;
                Ok($body)
            })+
            other => Err(truespan_core::error!(DType, "{other} can be moved but not computed on")),
        }
    };
}
pub(crate) use with_element;

/// Every bit pattern is a value. A cast widens exactly to one of five types, then rounds once.
pub(crate) trait Element: Copy {
    fn cast<T: Element>(self) -> T;
    /// From a value of at most nine bits, which every float holds exactly.
    fn from_small(value: i32) -> Self;
    fn from_i32(value: i32) -> Self;
    fn from_i64(value: i64) -> Self;
    fn from_f32(value: f32) -> Self;
    fn from_f64(value: f64) -> Self;
}

/// Implements [`Element`] from its six expressions, in the trait's order.
macro_rules! element {
    ($type:ty, $x:ident: $cast:expr; $small:expr, $i32:expr, $i64:expr, $f32:expr, $f64:expr) => {
        #[allow(clippy::unnecessary_cast, reason = "one of each row's casts is from its own type")]
        impl Element for $type {
            #[inline(always)]
            fn cast<T: Element>(self) -> T {
                let $x = self;
                $cast
            }
            element!(@ $x, from_small(i32) $small, from_i32(i32) $i32, from_i64(i64) $i64);
            element!(@ $x, from_f32(f32) $f32, from_f64(f64) $f64);
        }
    };
    (@ $x:ident, $($name:ident($source:ty) $body:expr),+) => {$(
        #[inline(always)]
        fn $name($x: $source) -> Self {
            $body
        }
    )+};
}

/// What `as` gives from a float to an integer, in a form that the compiler vectorises.
macro_rules! truncate {
    ($x:ident: $float:ty, $through:ty) => {{
        let (least, beyond) = (Self::MIN as $float, (Self::MAX as i128 + 1) as $float);
        let raised = if $x < least { least } else { $x };
        let inside = if raised < beyond { raised } else { 0.0 };
        // SAFETY: `inside` is not NaN, and its whole part is in range.
        let whole = unsafe { inside.to_int_unchecked::<$through>() };
        (if $x >= beyond { Self::MAX as $through } else { whole }) as Self
    }};
}

macro_rules! integers {
    ($($type:ty: $widen:ident($wide:ty);)+) => {$(
        element!($type, x: T::$widen(x as $wide);
            x as Self, x as Self, x as Self, truncate!(x: f32, $wide), truncate!(x: f64, $wide));
    )+};
}

macro_rules! halves {
    ($($type:ty: $widen:ident, $narrow:ident;)+) => {$(
        element!($type, x: T::from_f32($widen(x.0));
            Self::from_f32(x as f32), Self::from_f64(x.into()), Self::from_f64(widen_to_odd(x)),
            Self($narrow(x)), Self::from_f32(narrow_to_odd(x)));
    )+};
}

integers! {
    u8: from_small(i32);
    i8: from_small(i32);
    i32: from_i32(i32);
    i64: from_i64(i64);
}
halves! {
    F16: f16_to_f32, f32_to_f16;
    Bf16: bf16_to_f32, f32_to_bf16;
}
element!(f32, x: T::from_f32(x); x as Self, x as Self, x as Self, x, x as Self);
element!(f64, x: T::from_f64(x); x.into(), x.into(), x as Self, x.into(), x);
element!(Bool, x: T::from_small((x.0 != 0).into()); Self((x != 0).into()), Self((x != 0).into()),
    Self((x != 0).into()), Self((x != 0.0).into()), Self((x != 0.0).into()));

/// The value in f64, with any bits that do not fit folded into the last one that is kept.
#[inline(always)]
fn widen_to_odd(value: i64) -> f64 {
    const DROPPED: i64 = (1 << 11) - 1;
    let odd = (value | (value & DROPPED).wrapping_add(DROPPED)) & !DROPPED;
    (if value.unsigned_abs() < 1 << f64::MANTISSA_DIGITS { value } else { odd }) as f64
}

#[inline(always)]
fn bf16_to_f32(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// Drops the low `dropped` bits, to nearest even.
#[inline(always)]
fn round_off(bits: u32, dropped: u32) -> u32 {
    bits.wrapping_add((1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
}

#[inline(always)]
fn f32_to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    (if value.is_nan() { bits >> 16 | 0x40 } else { round_off(bits, 16) }) as u16
}

/// The difference between the exponent biases of f32 and f16, in an f32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;
/// The f32 whose last place is the step between subnormal f16 values.
const SUBNORMAL_SCALE: f32 = 0.5;

#[inline(always)]
fn f16_to_f32(bits: u16) -> f32 {
    let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let subnormal = f32::from_bits(SUBNORMAL_SCALE.to_bits() | magnitude) - SUBNORMAL_SCALE;
    let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
    f32::from_bits(sign | if magnitude < 0x400 { subnormal.to_bits() } else { normal })
}

#[inline(always)]
fn f32_to_f16(value: f32) -> u16 {
    let (sign, magnitude) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits());
    let subnormal = (value.abs() + SUBNORMAL_SCALE).to_bits().wrapping_sub(SUBNORMAL_SCALE.to_bits());
    let normal = round_off(magnitude.wrapping_sub(REBIAS), 13).min(0x7c00);
    let number = if magnitude < REBIAS + (1 << 23) { subnormal } else { normal };
    (sign | if value.is_nan() { 0x7e00 | magnitude >> 13 & 0x3ff } else { number }) as u16
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn every_f16_widens_exactly() {
        for bits in 0..=u16::MAX {
            let (ours, theirs) = (f16_to_f32(bits), f16::from_bits(bits).to_f32());
            assert!(ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan(), "{bits:#x}");
        }
    }

    #[test]
    fn halves_round_to_nearest_even_around_every_tie() {
        for bits in (0..1u32 << 20).flat_map(|high| [0, 1, 0xfff].map(|low| high << 12 | low)) {
            let value = f32::from_bits(bits);
            assert_eq!(f32_to_f16(value), f16::from_f32(value).to_bits(), "{bits:#x}");
            assert_eq!(f32_to_bf16(value), bf16::from_f32(value).to_bits(), "{bits:#x}");
        }
    }

    #[test]
    fn wide_integers_round_once() {
        for (shift, sign) in (22..=54).flat_map(|shift| [(shift, 1), (shift, -1)]) {
            let tie = 257i64 << shift;
            for (value, rounded) in [(tie - 1, 256i64), (tie, 256), (tie + 1, 258)] {
                let result = Bf16::from_i64(sign * value).cast::<f64>();
                assert_eq!(result, (sign * (rounded << shift)) as f64, "{value}");
            }
        }
        assert_eq!(Bf16::from_i32((257 << 22) + 1).cast::<i32>(), 258 << 22);
    }

    #[test]
    fn floats_truncate_and_saturate_as_rust_does() {
        let edges = [0.0, 127.0, 128.0, 255.0, 256.0, 2f64.powi(31), 2f64.powi(63), f64::INFINITY, f64::NAN];
        let near = edges.into_iter().flat_map(|edge| [edge - 1.0, edge.next_down(), edge, edge + 0.5]);
        for wide in near.flat_map(|value| [value, -value]) {
            let narrow = wide as f32;
            macro_rules! agree {
                ($($integer:ty),+) => {$(
                    assert_eq!(wide.cast::<$integer>(), wide as $integer, "{wide}");
                    assert_eq!(narrow.cast::<$integer>(), narrow as $integer, "{narrow}");
                )+};
            }
            agree!(u8, i8, i32, i64);
        }
    }
}
