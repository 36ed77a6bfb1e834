//! The matrices of a launch.

use truespan_core::plan::Launch;
use truespan_core::problem::matmul::{A, B, BIAS, OUT};
use truespan_core::{Bindings, PerAxis, Result};

use crate::gemm::matrix::{Array, Matrix};
use crate::gemm::output::{Stage, Target};

/// One product, with both factors as lines by depth.
#[derive(Clone, Copy)]
pub struct Item {
    pub left: Matrix,
    pub right: Matrix,
    pub target: Target,
    pub stage: Stage,
}

/// One batch axis, and its strides in bytes.
struct Axis {
    extent: usize,
    left: isize,
    right: isize,
    out: isize,
    carry: isize,
}

pub struct Batch {
    first: Item,
    /// Innermost first.
    axes: PerAxis<Axis>,
}

impl Batch {
    /// With `swapped`, `b` is the left factor and the results are transposed.
    pub fn new(launch: &Launch, bindings: &Bindings<'_>, rank: usize, swapped: bool) -> Result<Self> {
        let array = |operand: usize| Array::new(&launch.windows[operand], bindings);
        let (out, a, b) = (array(OUT)?, array(A)?, array(B)?);
        let bias = Array::optional(launch.windows.get(BIAS), bindings)?;
        let carry = Array::optional(launch.carry.as_ref(), bindings)?;
        let matrix = |array: &Array| array.matrix(&[], [rank, rank + 1]);
        let bias = bias.as_ref().map(Array::in_every_row);
        let mut target = Target { out: matrix(&out), bias, carry: carry.as_ref().map(matrix) };
        let (mut left, mut right) = ((&a, matrix(&a)), (&b, matrix(&b).transposed()));
        if swapped {
            (left, right, target) = (right, left, target.transposed());
        }
        let axes = (0..rank).rev().map(|dim| Axis {
            extent: launch.piece.extents[dim] as usize,
            left: left.0.strides[dim],
            right: right.0.strides[dim],
            out: out.strides[dim],
            carry: carry.as_ref().map_or(0, |carry| carry.strides[dim]),
        });
        let first = Item { left: left.1, right: right.1, target, stage: Stage::of(launch) };
        Ok(Self { first, axes: axes.collect() })
    }

    #[inline(always)]
    pub fn item(&self, mut index: usize) -> Item {
        let mut item = self.first;
        for axis in &self.axes {
            let count;
            (index, count) =
                if index < axis.extent { (0, index) } else { (index / axis.extent, index % axis.extent) };
            let advance =
                |matrix: &mut Matrix, stride: isize| matrix.first = matrix.first.step(count, stride);
            advance(&mut item.left, axis.left);
            advance(&mut item.right, axis.right);
            advance(&mut item.target.out, axis.out);
            if let Some(carry) = &mut item.target.carry {
                advance(carry, axis.carry);
            }
        }
        item
    }
}
