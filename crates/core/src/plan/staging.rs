//! The copies that move a staged window between its operand and the scratch.

use super::{Launch, Place, Window, WindowDim};
use crate::problem::{Access, Operand, Problem, View, map};
use crate::wide::{clamp_signed, distance, product, quotient, round_down, round_up, wrap_unsigned};
use crate::{Layout, PerAxis, Result};

/// A copy whose operands `[out, x]` lie at `places`.
pub struct Transfer {
    pub problem: Problem,
    pub places: [Place; 2],
}

/// A box that is regular in both memories: `[operand, scratch]`.
#[derive(Clone)]
struct Brick {
    offsets: [i128; 2],
    dims: PerAxis<(u64, [i64; 2])>,
}

/// The copies to run before `launch`, and those to run after it.
pub fn transfers(problem: &Problem, launch: &Launch) -> Result<(Vec<Transfer>, Vec<Transfer>)> {
    let (mut before, mut after) = (Vec::new(), Vec::new());
    // A kernel with no carry keeps its state in the output.
    let output_is_state = launch.carry.is_none();
    for (index, (operand, window)) in problem.operands.iter().zip(&launch.windows).enumerate() {
        if window.place() != Place::Scratch {
            continue;
        }
        for [own, packed] in copies(operand, window)? {
            let [own, packed] = [&own, &packed].map(|layout| View { layout, dtype: operand.dtype });
            if !problem.writes(index) || (output_is_state && launch.resumes) {
                before.push(Transfer {
                    problem: map::copy(packed, own),
                    places: [Place::Scratch, Place::Operand(index)],
                });
            }
            if problem.writes(index) && (output_is_state || problem.completes(&launch.piece)) {
                after.push(Transfer {
                    problem: map::copy(own, packed),
                    places: [Place::Operand(index), Place::Scratch],
                });
            }
        }
    }
    Ok((before, after))
}

/// The parts of a packed window, each as it lies in the operand and as it lies packed.
pub(super) fn copies(operand: &Operand, window: &Window) -> Result<Vec<[Layout; 2]>> {
    bricks(operand, window).iter().map(|brick| Ok([brick.layout(0)?, brick.layout(1)?])).collect()
}

fn bricks(operand: &Operand, window: &Window) -> Vec<Brick> {
    let offsets = [operand.offset, quotient(window.first(), operand.dtype.size())].map(i128::from);
    let mut bricks = vec![Brick { offsets, dims: PerAxis::new() }];
    for (dim, &WindowDim { start, extent, stride }) in operand.dims.iter().zip(window.dims()) {
        let only = [(dim.extent, dim.stride)];
        let parts = if let Access::Folded(parts) = &dim.access { &parts[..] } else { &only[..] };
        let end = start.saturating_add(if stride == 0 { 1 } else { extent });
        let mut cut = Vec::new();
        for mut brick in bricks {
            brick.offsets[1] = brick.offsets[1].saturating_sub(distance(start, stride));
            unfold(brick, parts, stride, start, end, &mut cut);
        }
        bricks = cut;
    }
    bricks
}

/// Covers positions `start..end` of a dim made of `parts` with bricks: a ragged head, whole
/// steps of the outermost part, and a ragged tail.
fn unfold(
    brick: Brick,
    parts: &[(u64, i64)],
    packed_stride: i64,
    start: u64,
    end: u64,
    bricks: &mut Vec<Brick>,
) {
    let Some((&(_, stride), inner)) = parts.split_first().filter(|_| start < end) else { return };
    let step = product(inner.iter().map(|part| part.0));
    let moved = |position: u64| {
        let shifts = [distance(quotient(position, step), stride), distance(position, packed_stride)];
        Brick {
            offsets: [0, 1].map(|side| brick.offsets[side].saturating_add(shifts[side])),
            ..brick.clone()
        }
    };
    let head_end = round_up(start, step).min(end);
    let tail_start = round_down(end, step).max(head_end);
    for (from, to) in [(start, head_end), (tail_start, end)] {
        let base = round_down(from, step);
        unfold(moved(base), inner, packed_stride, from.saturating_sub(base), to.saturating_sub(base), bricks);
    }
    if head_end < tail_start {
        let mut body = moved(head_end);
        let steps = quotient(tail_start.saturating_sub(head_end), step);
        let mut inside = tail_start.saturating_sub(head_end);
        for &(extent, stride) in [(steps, stride)].iter().chain(inner) {
            inside = quotient(inside, extent);
            body.dims.push((extent, [stride, clamp_signed(distance(inside, packed_stride))]));
        }
        bricks.push(body);
    }
}

impl Brick {
    fn layout(&self, side: usize) -> Result<Layout> {
        let (shape, strides): (PerAxis<u64>, PerAxis<i64>) =
            self.dims.iter().map(|dim| (dim.0, dim.1[side])).unzip();
        Layout::new(&shape, &strides, wrap_unsigned(self.offsets[side]))
    }
}
