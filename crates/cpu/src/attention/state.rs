//! What a row has gathered from the keys so far.

use super::softmax::Softmax;
use crate::gemm::matrix::Matrix;
use crate::gemm::output::Totals;
use crate::simd::{Address, Float, Lane, Real};

const GREATEST: usize = 0;
const SUM: usize = 1;
const VALUES: usize = 2;

/// Numbers in the state of one row.
pub fn height(value_depth: usize) -> usize {
    value_depth.saturating_add(VALUES)
}

/// For each row of a panel, in a column: its greatest score, the sum of its weights, and its
/// weighted sum of values. There is room for whole vectors of rows.
#[derive(Clone, Copy)]
pub struct State {
    pub matrix: Matrix,
    pub rows: usize,
    pub value_depth: usize,
}

impl State {
    #[inline(always)]
    pub fn greatest(self, row: usize) -> Address {
        self.matrix.at(GREATEST, row)
    }

    #[inline(always)]
    pub fn sum(self, row: usize) -> Address {
        self.matrix.at(SUM, row)
    }

    /// Value depth by rows.
    #[inline(always)]
    pub fn values(self, wide: bool) -> Totals {
        Totals { matrix: self.matrix.from(VALUES, 0), wide }
    }
}

/// Makes a state of `T` that has seen no key.
///
/// # Safety
/// The state must exist.
pub unsafe fn reset<T: Float>(state: State) {
    let pitch = state.matrix.strides[0] as usize;
    // SAFETY: the caller's.
    unsafe {
        state.matrix.first.clear(height(state.value_depth) * pitch);
        for row in 0..pitch / size_of::<T>() {
            // Not an infinity, whose difference from a closed key's score would be NaN.
            state.greatest(row).write(T::nearest(-T::MAX.widen()));
        }
    }
}

/// Turns weighted sums into results.
///
/// # Safety
/// The processor must have `V`, and the state must exist.
pub unsafe fn normalize<V: Real>(state: State) {
    let values = state.values(false).matrix;
    // SAFETY: the caller's.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for row in (0..state.rows).step_by(V::LANES) {
                    let sum = V::load(state.sum(row), V::LANES);
                    for at in 0..state.value_depth {
                        // Adding zero clears the sign of a zero, which closed keys could flip.
                        let value = V::load(values.at(at, row), V::LANES).div(sum).add(V::zero());
                        value.store(values.at(at, row), V::LANES);
                    }
                }
            },
        );
        for row in (0..state.rows).filter(|&row| state.sum(row).read::<V::Lane>().widen() == 0.0) {
            (0..state.value_depth).for_each(|at| values.at(at, row).write(V::Lane::default()));
        }
    }
}

/// As [`normalize`], for a state in f64.
///
/// # Safety
/// The state must exist.
pub unsafe fn normalize_long(state: State) {
    for row in 0..state.rows {
        // SAFETY: the caller's.
        unsafe {
            let sum: f64 = state.sum(row).read();
            for value in (0..state.value_depth).map(|at| state.values(true).matrix.at(at, row)) {
                value.write(if sum == 0.0 { 0.0 } else { value.read::<f64>() / sum + 0.0 });
            }
        }
    }
}

/// Moves all that `recent`, in f32, has gathered into `long`, in f64.
///
/// # Safety
/// Both states must exist.
pub unsafe fn merge(softmax: Softmax, recent: State, long: State) {
    let rate = f64::from(softmax.rate::<f32>());
    // SAFETY: the caller's.
    unsafe {
        for row in 0..recent.rows {
            let greatests = [long.greatest(row).read(), recent.greatest(row).read::<f32>().into()];
            let greatest = f64::max(greatests[0], greatests[1]);
            let [old, new] = greatests.map(|own: f64| ((own - greatest) * rate).exp2());
            long.greatest(row).write(greatest);
            for at in SUM..height(recent.value_depth) {
                let (total, part) = (long.matrix.at(at, row), recent.matrix.at(at, row));
                total.write(total.read::<f64>() * old + f64::from(part.read::<f32>()) * new);
            }
        }
        reset::<f32>(recent);
    }
}
