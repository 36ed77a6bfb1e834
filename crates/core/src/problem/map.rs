//! Ops that write each output element from at most one element of each input.
//!
//! Every axis is parallel, and dim `i` of every operand follows axis `i`. There is at least one
//! axis. Axes come in the output's memory order, the innermost last, and are joined where
//! every operand allows it.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{Access, Axis, Dim, Family, Halo, Operand, PadMode, Position, Problem, View};
use crate::wide::{clamp_unsigned, distance};
use crate::{Layout, PerAxis, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapOp {
    /// Operands `[out, x]`. Equal dtypes move bits. Otherwise floats round once to nearest even,
    /// floats become integers by truncating and saturating (NaN gives 0), integers wrap, and bool
    /// is `x != 0`.
    Copy,
    /// Operands `[out, x]`. The padded dims of `x` have a [`Halo`] with step 1 and no tap.
    Pad { value: u64 },
    /// Operand `[out]`.
    Fill { value: u64 },
    /// Operand `[out]`, with a [`Position`] `p`.
    ///
    /// Philox4x32-10 with key `seed` and counter `p / 4` (low word first, upper words zero) gives
    /// words `w`. With `j = p & 2`, `u = f32(w[j]) · 2^-32 + 2^-33` rounded once to f32, and
    /// `a = 2π · (w[j + 1] >> 8) · 2^-24`, the value is `sqrt(-2 ln u)` times `cos a` for even `p`
    /// and `sin a` for odd. f64 computes that in f64, other dtypes in f32.
    Normal { seed: u64 },
}

impl MapOp {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Copy => "copy",
            Self::Pad { .. } => "pad",
            Self::Fill { .. } => "fill",
            Self::Normal { .. } => "normal",
        }
    }
}

/// A copy or cast between views of one shape.
pub fn copy(out: View<'_>, x: View<'_>) -> Problem {
    simplified(Family::Map(MapOp::Copy), out.layout, [direct(out), direct(x)], None)
}

pub fn fill(out: View<'_>, value: u64) -> Problem {
    simplified(Family::Map(MapOp::Fill { value }), out.layout, [direct(out)], None)
}

/// `offset` plus the output's count must fit 64 bits.
pub fn normal(out: View<'_>, seed: u64, offset: u64) -> Result<Problem> {
    let position = row_major(out.layout, offset)?;
    Ok(simplified(Family::Map(MapOp::Normal { seed }), out.layout, [direct(out)], Some(position)))
}

/// `x` starts at `before[i]` on axis `i` of `out`.
pub fn pad(out: View<'_>, x: View<'_>, before: &[u64], mode: PadMode, value: u64) -> Problem {
    let mut source = direct(x);
    for ((dim, &before), &padded) in source.dims.iter_mut().zip(before).zip(out.layout.shape()) {
        if padded != dim.extent {
            dim.access = Access::Halo(Box::new(Halo::padding(before, mode)));
        }
    }
    simplified(Family::Map(MapOp::Pad { value }), out.layout, [direct(out), source], None)
}

pub(super) fn direct(view: View<'_>) -> Operand {
    Operand::new(view, 0..)
}

pub fn row_major(layout: &Layout, first: u64) -> Result<Position> {
    Ok(Position { first, weights: Layout::contiguous(layout.shape())?.strides().into() })
}

/// Walks `lead` forwards in memory order with as few axes as possible.
pub(super) fn simplified(
    family: Family,
    lead: &Layout,
    operands: impl IntoIterator<Item = Operand>,
    mut position: Option<Position>,
) -> Problem {
    let mut operands: Vec<Operand> = operands.into_iter().collect();
    let mut order: PerAxis<usize> = (0..lead.rank()).filter(|&axis| lead.shape()[axis] > 1).collect();
    order.sort_by_key(|&axis| Reverse(lead.strides()[axis].unsigned_abs()));
    for &axis in &order {
        if lead.strides()[axis] < 0 && operands.iter().all(|operand| operand.dims[axis].halo().is_none()) {
            reverse(axis, &mut operands, position.as_mut());
        }
    }

    let mut axes = PerAxis::<Axis>::new();
    let mut weights = PerAxis::<i64>::new();
    let mut dims: SmallVec<[PerAxis<Dim>; 4]> = operands.iter().map(|_| PerAxis::new()).collect();
    for &axis in &order {
        let extent = lead.shape()[axis];
        let weight = position.as_ref().map_or(0, |position| position.weights[axis]);
        let joins = weights.last().is_some_and(|&outer| i128::from(outer) == distance(extent, weight))
            && dims.iter().zip(&operands).all(|(kept, operand)| continues(kept.last(), &operand.dims[axis]));
        if !joins {
            for (kept, operand) in dims.iter_mut().zip(&operands) {
                kept.push(Dim { axis: axes.len(), ..operand.dims[axis].clone() });
            }
            axes.push(Axis::parallel(extent));
            weights.push(weight);
        } else if let (Some(outer), Some(outer_weight)) = (axes.last_mut(), weights.last_mut()) {
            outer.extent = outer.extent.saturating_mul(extent);
            *outer_weight = weight;
            for (outer, operand) in dims.iter_mut().filter_map(|kept| kept.last_mut()).zip(&operands) {
                absorb(outer, &operand.dims[axis]);
            }
        }
    }
    if axes.is_empty() {
        axes.push(Axis::parallel(1));
        weights.push(0);
        dims.iter_mut().for_each(|kept| kept.push(Dim::direct(0, (1, 0))));
    }
    operands.iter_mut().zip(dims).for_each(|(operand, dims)| operand.dims = dims);
    Problem { family, axes, operands, position: position.map(|position| Position { weights, ..position }) }
}

fn reverse(axis: usize, operands: &mut [Operand], position: Option<&mut Position>) {
    let last = operands[0].dims[axis].extent.saturating_sub(1);
    let flip = |first: &mut u64, stride: &mut i64| {
        *first = clamp_unsigned(distance(last, *stride).saturating_add((*first).into()));
        *stride = stride.saturating_neg();
    };
    for operand in operands {
        flip(&mut operand.offset, &mut operand.dims[axis].stride);
    }
    if let Some(position) = position {
        flip(&mut position.first, &mut position.weights[axis]);
    }
}

/// Whether `outer` and `inner` can be walked as one dim.
fn continues(outer: Option<&Dim>, inner: &Dim) -> bool {
    outer.is_some_and(|outer| {
        let repeats_whole_rows =
            outer.halo().is_none_or(|halo| matches!(halo.mode, PadMode::Constant | PadMode::Wrap));
        inner.halo().is_none()
            && repeats_whole_rows
            && i128::from(outer.stride) == distance(inner.extent, inner.stride)
    })
}

fn absorb(outer: &mut Dim, inner: &Dim) {
    outer.extent = outer.extent.saturating_mul(inner.extent);
    outer.stride = inner.stride;
    if let Access::Halo(halo) = &mut outer.access {
        halo.before = halo.before.saturating_mul(inner.extent);
    }
}
