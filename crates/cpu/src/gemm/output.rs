//! Where totals are kept, and how they become results.

use truespan_core::plan::Launch;

use super::Routines;
use super::matrix::Matrix;
use crate::simd::{Address, Element, Lane, MOST_LANES, Vector};

/// Running totals in the workspace. Each row is a run.
#[derive(Clone, Copy)]
pub struct Totals {
    pub matrix: Matrix,
    pub wide: bool,
}

impl Totals {
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        Self { matrix: self.matrix.from(row, column), ..self }
    }
}

/// The places of a box of results.
#[derive(Clone, Copy)]
pub struct Target {
    pub out: Matrix,
    pub bias: Option<Matrix>,
    /// Totals that pass from one launch to the next.
    pub carry: Option<Matrix>,
}

/// Where a launch stands in its sums.
#[derive(Clone, Copy)]
pub struct Stage {
    pub resumes: bool,
    pub finishes: bool,
}

impl Stage {
    pub fn of(launch: &Launch) -> Self {
        Self { resumes: launch.resumes, finishes: launch.finishes }
    }
}

impl Target {
    fn map(self, change: impl Fn(Matrix) -> Matrix) -> Self {
        Self { out: change(self.out), bias: self.bias.map(&change), carry: self.carry.map(&change) }
    }

    #[inline]
    pub fn from(self, row: usize, column: usize) -> Self {
        self.map(|matrix| matrix.from(row, column))
    }

    pub fn transposed(self) -> Self {
        self.map(Matrix::transposed)
    }

    /// Fetches the totals that the last launch left.
    ///
    /// # Safety
    /// The totals and the target must exist over `extents`.
    pub unsafe fn resume(&self, totals: Totals, extents: [usize; 2]) {
        if let Some(carry) = self.carry {
            // SAFETY: the caller's.
            unsafe { copy(carry, totals.matrix, extents, totals.matrix.strides[1] as usize) }
        }
    }

    /// Writes the results, or leaves the totals for the next launch.
    ///
    /// # Safety
    /// The totals and the target must exist over `extents`, and no other thread may use them.
    pub unsafe fn deliver(&self, routines: &Routines, stage: Stage, totals: Totals, extents: [usize; 2]) {
        // SAFETY: the caller's.
        unsafe {
            match self.carry.filter(|_| !stage.finishes) {
                Some(carry) => copy(totals.matrix, carry, extents, totals.matrix.strides[1] as usize),
                None => (routines.round)(totals, self, extents),
            }
        }
    }
}

/// Copies elements of 4 or 8 bytes.
///
/// # Safety
/// Both matrices must exist over the extents.
pub unsafe fn copy(from: Matrix, to: Matrix, [rows, columns]: [usize; 2], size: usize) {
    for row in 0..rows {
        if from.is_run(1, columns, size) && to.is_run(1, columns, size) {
            // SAFETY: the caller's.
            unsafe { from.at(row, 0).copy_to(to.at(row, 0), columns * size) };
            continue;
        }
        for column in 0..columns {
            let (from, to) = (from.at(row, column), to.at(row, column));
            // SAFETY: the caller's.
            unsafe { if size == 4 { from.copy_to(to, 4) } else { from.copy_to(to, 8) } }
        }
    }
}

/// Adds `count` sums, in lanes, to the first row of `totals`, or replaces it.
///
/// # Safety
/// The processor must have `V`, and both rows must exist.
pub unsafe fn accumulate<V: Vector>(sums: Address, totals: Totals, count: usize, replaces: bool) {
    #[inline(always)]
    unsafe fn each<S, T: Lane>(
        sums: Address,
        to: Address,
        count: usize,
        replaces: bool,
        convert: fn(S) -> T,
    ) {
        for at in 0..count {
            // SAFETY: the caller's.
            unsafe {
                let (sum, total) =
                    (convert(sums.plus(at * size_of::<S>()).read()), to.plus(at * size_of::<T>()));
                total.write(if replaces { sum } else { total.read::<T>().plus(sum) });
            }
        }
    }
    // SAFETY: the caller's.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                if totals.wide {
                    each(sums, totals.matrix.first, count, replaces, V::Lane::widen);
                } else {
                    each(sums, totals.matrix.first, count, replaces, |sum: V::Lane| sum);
                }
            },
        );
    }
}

/// Adds the bias to `[rows, columns]` totals, and rounds them into the output.
///
/// # Safety
/// The processor must have `V`, and the totals and the target must exist over the extents.
pub unsafe fn round<V: Vector, E: Element<V>>(totals: Totals, target: &Target, [rows, columns]: [usize; 2]) {
    let &Target { mut out, bias, .. } = target;
    if columns == 1 {
        out.strides[1] = E::SIZE as isize;
    }
    // SAFETY: the caller's; every count stays inside the extents.
    unsafe {
        if totals.wide {
            if columns >= rows {
                round_wide::<V, E>(totals.matrix, *target, [rows, columns]);
            } else {
                round_wide::<V, E>(totals.matrix.transposed(), target.transposed(), [columns, rows]);
            }
        } else if out.is_run(1, columns, E::SIZE) || out.strides[0] != E::SIZE as isize || rows < V::LANES / 4
        {
            V::enter(
                #[inline(always)]
                move || {
                    for row in 0..rows {
                        for column in (0..columns).step_by(V::LANES) {
                            let count = V::LANES.min(columns - column);
                            let total = V::load(totals.matrix.at(row, column), count);
                            let value = biased::<V, E>(total, bias, [row, column], count);
                            E::store_strided(value, out.at(row, column), out.strides[1], count);
                        }
                    }
                },
            );
        } else {
            V::enter(
                #[inline(always)]
                move || {
                    let mut square = [V::zero(); MOST_LANES];
                    for column in (0..columns).step_by(V::LANES) {
                        for row in (0..rows).step_by(V::LANES) {
                            let (height, width) = (V::LANES.min(rows - row), V::LANES.min(columns - column));
                            for (at, vector) in square[..height].iter_mut().enumerate() {
                                let total = V::load(totals.matrix.at(row + at, column), width);
                                *vector = biased::<V, E>(total, bias, [row + at, column], width);
                            }
                            V::transpose(&mut square);
                            for (at, &vector) in square[..width].iter().enumerate() {
                                E::store(vector, out.at(row, column + at), height);
                            }
                        }
                    }
                },
            );
        }
    }
}

unsafe fn round_wide<V: Vector, E: Element<V>>(totals: Matrix, target: Target, [rows, columns]: [usize; 2]) {
    for row in 0..rows {
        for column in 0..columns {
            // SAFETY: the caller's.
            unsafe {
                let total: <V::Lane as Lane>::Wide = totals.at(row, column).read();
                let biased =
                    target.bias.map_or(total, |bias| total.plus(E::read(bias.at(row, column)).widen()));
                E::write_wide(biased, target.out.at(row, column));
            }
        }
    }
}

/// `total` plus `count` elements of a row of the bias.
///
/// # Safety
/// The processor must have `V`, and those elements must exist.
#[inline(always)]
pub unsafe fn biased<V: Vector, E: Element<V>>(
    total: V,
    bias: Option<Matrix>,
    [row, column]: [usize; 2],
    count: usize,
) -> V {
    // SAFETY: the caller's.
    unsafe {
        match bias {
            None => total,
            Some(bias) if bias.strides[1] == 0 => total.add(V::splat(E::read(bias.at(row, 0)))),
            Some(bias) => total.add(E::load_strided(bias.at(row, column), bias.strides[1], count)),
        }
    }
}
