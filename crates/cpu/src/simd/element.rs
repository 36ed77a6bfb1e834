//! How each dtype moves between memory and lanes.

use half::{bf16, f16};
use truespan_core::narrow_to_odd;

use super::portable::Lanes;
use super::{Address, Float, Lane, Real, Single, Spill, Vector};

/// A dtype in memory, computed on in lanes of `V`.
///
/// # Safety
/// As for [`Vector`].
pub trait Element<V: Vector>: 'static {
    /// Bytes in one element.
    const SIZE: usize;

    unsafe fn load(from: Address, count: usize) -> V;
    unsafe fn store(value: V, to: Address, count: usize);
    unsafe fn read(from: Address) -> V::Lane;
    /// Writes one element, rounding once.
    unsafe fn write_wide(value: <V::Lane as Lane>::Wide, to: Address);

    intrinsics! {
        fn load_strided(from: Address, stride: isize, count: usize) -> V {
            if stride == Self::SIZE as isize {
                Self::load(from, count)
            } else if stride == 2 * Self::SIZE as isize {
                // What lies between two elements is inside the span too.
                let span = 2 * count - 1;
                let next = if span > V::LANES { Self::load(from.plus(V::LANES * Self::SIZE), span - V::LANES) } else { V::zero() };
                Self::load(from, span.min(V::LANES)).evens(next)
            } else {
                Self::load(Spill::gather(from, stride, count, Self::SIZE).address(), V::LANES)
            }
        }

        fn store_strided(value: V, to: Address, stride: isize, count: usize) {
            if stride == Self::SIZE as isize {
                Self::store(value, to, count);
            } else {
                let mut spill = Spill::default();
                Self::store(value, spill.address(), V::LANES);
                spill.scatter(to, stride, count, Self::SIZE);
            }
        }
    }
}

/// The lanes' own type.
pub struct Native;
pub struct F16;
pub struct Bf16;
/// An integer of `SIZE` bytes. Sums wrap, so its sign does not matter.
pub struct Wrapping<const SIZE: usize>;
pub struct Bool;

impl<V: Real> Element<V> for Native {
    const SIZE: usize = V::WORD;

    intrinsics! {
        fn load(from: Address, count: usize) -> V { V::load(from, count) }
        fn store(value: V, to: Address, count: usize) { value.store(to, count) }
        fn read(from: Address) -> V::Lane { from.read() }
        fn write_wide(value: f64, to: Address) { to.write(V::Lane::nearest(value)) }
    }
}

impl<V: Single> Element<V> for F16 {
    const SIZE: usize = 2;

    intrinsics! {
        fn load(from: Address, count: usize) -> V { V::load_f16(from, count) }
        fn store(value: V, to: Address, count: usize) { value.store_f16(to, count) }
        fn read(from: Address) -> f32 { from.read::<f16>().to_f32() }
        fn write_wide(value: f64, to: Address) { to.write(f16::from_f32(narrow_to_odd(value))) }
    }
}

impl<V: Single> Element<V> for Bf16 {
    const SIZE: usize = 2;

    intrinsics! {
        fn load(from: Address, count: usize) -> V { V::load_bf16(from, count) }
        fn store(value: V, to: Address, count: usize) { value.store_bf16(to, count) }
        fn read(from: Address) -> f32 { from.read::<bf16>().to_f32() }
        fn write_wide(value: f64, to: Address) { to.write(bf16::from_f32(narrow_to_odd(value))) }
    }
}

/// Loads and stores an integer dtype one lane at a time.
macro_rules! by_lanes {
    () => {
        intrinsics! {
            fn load(from: Address, count: usize) -> Lanes<i64, 2> {
                Lanes([Self::read(from), if count > 1 { Self::read(from.plus(Self::SIZE)) } else { 0 }])
            }

            fn store(value: Lanes<i64, 2>, to: Address, count: usize) {
                for lane in 0..count {
                    Self::write_wide(value.0[lane], to.plus(lane * Self::SIZE));
                }
            }
        }
    };
}

impl<const SIZE: usize> Element<Lanes<i64, 2>> for Wrapping<SIZE> {
    const SIZE: usize = SIZE;

    by_lanes!();

    intrinsics! {
        fn read(from: Address) -> i64 {
            let mut value = 0;
            from.copy_to(Address::of(&mut value), SIZE);
            value
        }

        fn write_wide(mut value: i64, to: Address) { Address::of(&mut value).copy_to(to, SIZE) }
    }
}

impl Element<Lanes<i64, 2>> for Bool {
    const SIZE: usize = 1;

    by_lanes!();

    intrinsics! {
        fn read(from: Address) -> i64 { (from.read::<u8>() != 0).into() }
        fn write_wide(value: i64, to: Address) { to.write(value != 0) }
    }
}
