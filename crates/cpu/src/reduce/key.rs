//! Integers that sort as the values of a dtype do, so that one loop compares them all.

use crate::element::{Bf16, Bool, Element, F16};

pub(super) trait Keyed: Element {
    /// As wide as the element.
    type Key: Copy + Ord + Into<i64> + TryFrom<i64>;

    const LEAST: Self::Key;
    const GREATEST: Self::Key;
    /// For a float, the key of infinity. A key's complement is the key of the negated value, and
    /// the keys of NaNs lie beyond those of the infinities.
    const INFINITE: Option<Self::Key>;

    /// The element's bits. They sort as keys do, except that negative floats run backwards.
    fn bits(self) -> Self::Key;

    fn key_of(bits: Self::Key) -> Self::Key;

    /// The greater of two elements' bits as unsigned numbers: of negative floats, the lower.
    fn unsigned_max(a: Self::Key, b: Self::Key) -> Self::Key;

    /// The key of a float's absolute value.
    fn magnitude(self) -> Self::Key;

    #[inline(always)]
    fn key(self) -> Self::Key {
        Self::key_of(self.bits())
    }
}

macro_rules! keyed {
    ($($type:ty: $key:ty, $unsigned:ty, $infinity:expr, |$x:ident| $bits:expr;)+) => {$(
        impl Keyed for $type {
            type Key = $key;
            const LEAST: $key = <$key>::MIN;
            const GREATEST: $key = <$key>::MAX;
            const INFINITE: Option<$key> = $infinity;

            #[inline(always)]
            fn bits(self) -> $key {
                let $x = self;
                $bits as $key
            }

            #[inline(always)]
            fn key_of(bits: $key) -> $key {
                let signs = if Self::INFINITE.is_some() { bits >> (<$key>::BITS - 1) } else { 0 };
                bits ^ (signs & <$key>::MAX)
            }

            #[inline(always)]
            fn unsigned_max(a: $key, b: $key) -> $key {
                (a as $unsigned).max(b as $unsigned) as $key
            }

            #[inline(always)]
            fn magnitude(self) -> $key {
                self.bits() & <$key>::MAX
            }
        }
    )+};
}

keyed! {
    Bool: u8, u8, None, |x| x.0.min(1);
    u8: u8, u8, None, |x| x;
    i8: i8, u8, None, |x| x;
    i32: i32, u32, None, |x| x;
    i64: i64, u64, None, |x| x;
    F16: i16, u16, Some(0x7c00), |x| x.0;
    Bf16: i16, u16, Some(0x7f80), |x| x.0;
    f32: i32, u32, Some(0x7f80_0000), |x| x.to_bits();
    f64: i64, u64, Some(0x7ff0 << 48), |x| x.to_bits();
}
