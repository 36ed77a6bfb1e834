//! Integers that sort as the values of a dtype do, so that one loop compares them all.

use crate::element::{Bf16, Bool, Element, F16};

pub(super) trait Keyed: Element {
    /// As wide as the element.
    type Key: Copy + Ord + Into<i64> + TryFrom<i64>;

    const LEAST: Self::Key;
    const GREATEST: Self::Key;
    /// For a float, the key of infinity. A key's complement is the key of the negated value, and
    /// the keys of NaNs lie beyond those of the infinities.
    const INFINITY: Option<Self::Key>;

    fn key(self) -> Self::Key;

    /// The key of the absolute value of a float.
    fn magnitude(self) -> Self::Key;
}

macro_rules! keyed {
    ($type:ty, $key:ty, $infinity:expr, $x:ident => $of_value:expr, $of_magnitude:expr) => {
        impl Keyed for $type {
            type Key = $key;
            const LEAST: $key = <$key>::MIN;
            const GREATEST: $key = <$key>::MAX;
            const INFINITY: Option<$key> = $infinity;

            #[inline(always)]
            fn key(self) -> $key {
                let $x = self;
                $of_value
            }

            #[inline(always)]
            fn magnitude(self) -> $key {
                let $x = self;
                $of_magnitude
            }
        }
    };
    (integer $type:ty, $key:ty, $x:ident => $value:expr) => {
        keyed!($type, $key, None, $x => $value, $value);
    };
    (float $type:ty, $key:ty, $infinity:expr, $x:ident => $bits:expr) => {
        keyed!($type, $key, Some($infinity), $x => {
            let bits = $bits as $key;
            bits ^ (bits >> (<$key>::BITS - 1) & <$key>::MAX)
        }, $bits as $key & <$key>::MAX);
    };
}

keyed!(integer Bool, u8, x => x.0.min(1));
keyed!(integer u8, u8, x => x);
keyed!(integer i8, i8, x => x);
keyed!(integer i32, i32, x => x);
keyed!(integer i64, i64, x => x);
keyed!(float F16, i16, 0x7c00, x => x.0);
keyed!(float Bf16, i16, 0x7f80, x => x.0);
keyed!(float f32, i32, 0x7f80_0000, x => x.to_bits());
keyed!(float f64, i64, 0x7ff0 << 48, x => x.to_bits());
