use half::{bf16, f16};

use super::*;

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

/// Checks that take their vector and element from the form.
struct Checks {
    moves: unsafe fn(),
    /// Stores a vector of this value, and gives the bits of a 16-bit element.
    round: unsafe fn(f32) -> u16,
}

impl Form for Checks {
    fn of_floats<V: Real, E: Element<V>>() -> Self {
        Self { moves: moves::<V, E>, round: round::<V, E> }
    }
}

unsafe fn lanes<V: Real>(vector: V) -> Vec<f64> {
    let mut room = [V::Lane::default(); MOST_LANES];
    // SAFETY: the room holds any vector.
    unsafe { vector.store(Address::of(&mut room), V::LANES) };
    room[..V::LANES].iter().map(|lane| lane.widen()).collect()
}

unsafe fn moves<V: Real, E: Element<V>>() {
    const ELEMENTS: usize = MOST_LANES * MOST_LANES;
    let mut memory = [0u64; ELEMENTS + 1];
    let (first, size) = (Address::of(&mut memory).plus(1), E::SIZE);
    let ramp = |start: usize, step: usize, count: usize| -> Vec<f64> {
        (0..V::LANES).map(|lane| if lane < count { (start + lane * step) as f64 } else { 0.0 }).collect()
    };
    // SAFETY: every access stays inside `memory` or `room`.
    unsafe {
        (0..ELEMENTS).for_each(|at| E::write_wide(at as f64, first.plus(at * size)));
        for (step, count) in (0..4).flat_map(|step| (1..=V::LANES).map(move |count| (step, count))) {
            let loaded = E::load_strided(first.plus(size), (step * size) as isize, count);
            assert_eq!(lanes(loaded), ramp(1, step, count), "step {step}, count {count}");
            let mut room = [0u8; 128];
            E::store(E::load(first.plus(size), V::LANES), Address::of(&mut room), count);
            assert_eq!(lanes(E::load(Address::of(&mut room), V::LANES)), ramp(1, 1, count));
        }
        let mut square = [V::zero(); MOST_LANES];
        for (row, vector) in square[..V::LANES].iter_mut().enumerate() {
            *vector = E::load(first.plus(row * V::LANES * size), V::LANES);
        }
        assert_eq!(square[0].sum().widen(), ramp(0, 1, V::LANES).iter().sum::<f64>());
        V::transpose(&mut square);
        for (column, &vector) in square[..V::LANES].iter().enumerate() {
            assert_eq!(lanes(vector), ramp(column, V::LANES, V::LANES));
        }
    }
}

unsafe fn round<V: Real, E: Element<V>>(value: f32) -> u16 {
    let mut room = Spill::default();
    // SAFETY: a spill holds any vector.
    unsafe {
        V::enter(|| E::store(V::splat(V::Lane::nearest(value.into())), room.address(), V::LANES));
        room.address().read()
    }
}

#[test]
fn loads_stores_and_transposes_move_the_right_lanes() {
    for (isa, dtype) in Isa::available().into_iter().flat_map(|isa| FLOATS.map(|dtype| (isa, dtype))) {
        // SAFETY: the processor has the instruction set.
        unsafe { (instantiate::<Checks>(isa, dtype).unwrap().moves)() }
    }
}

#[test]
fn halves_round_to_nearest_even_and_keep_nan() {
    // On, and on both sides of, a tie of each dtype.
    let tails = [0, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff];
    for isa in Isa::available() {
        let [half, brain] = [DType::F16, DType::BF16].map(|dtype| instantiate::<Checks>(isa, dtype).unwrap());
        for value in (0..=0xffff).flat_map(|head| tails.map(|tail| f32::from_bits(head << 16 | tail))) {
            // SAFETY: the processor has the instruction set.
            let (half, brain) = unsafe { ((half.round)(value), (brain.round)(value)) };
            if value.is_nan() {
                assert!(f16::from_bits(half).is_nan() && bf16::from_bits(brain).is_nan(), "{isa}");
            } else {
                let nearest = (f16::from_f32(value).to_bits(), bf16::from_f32(value).to_bits());
                assert_eq!((half, brain), nearest, "{value:e} on {isa}");
            }
        }
    }
}
