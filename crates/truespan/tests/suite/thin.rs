//! Thin views of real huge parents. Shrunk limits cannot overflow a 32-bit multiply; these can.

use truespan::{DType, Tensor};

use crate::harness::{Arrangement, Module, Subject, Target, Verdict};
use crate::require;
use crate::table::Row;

/// Strides are multiples of this many elements, so that kernels take them in place.
const ALIGNMENT: u64 = 64;
/// More than the rounding of strides and one run with its guards add to a span.
const SPARE_ELEMENTS: u64 = 1 << 20;
/// The positions of a thin axis travel one by one, so longer axes are left dense.
const LONGEST_AXIS: u64 = 80;
/// How many of the other boundaries each axis gets. They take turns.
const TURNS: usize = 3;

pub fn thin(module: &mut Module<'_>) {
    module.for_each_row("", |_| true, in_huge_parent);
}

/// Where a view's last run lies: just below or just past `2^bits` elements or bytes.
#[derive(Clone, Copy)]
struct Boundary {
    bits: u32,
    in_bytes: bool,
    past: bool,
}

impl Boundary {
    const FARTHEST: Self = Self { bits: 32, in_bytes: false, past: true };

    fn all() -> Vec<Self> {
        let sides = [(false, false), (false, true), (true, true), (true, false)];
        let around = |bits| sides.map(|(in_bytes, past)| Self { bits, in_bytes, past });
        [31, 32, 24, 16, 15].into_iter().flat_map(around).collect()
    }

    /// The stride that puts it there, if the runs then lie apart.
    fn stride(self, extent: u64, run: u64, dtype: DType) -> Option<u64> {
        let elements = (1u64 << self.bits) / if self.in_bytes { dtype.size() } else { 1 };
        let stride = if self.past {
            elements.div_ceil(extent - 1).next_multiple_of(ALIGNMENT)
        } else {
            elements.saturating_sub(run) / (extent - 1) / ALIGNMENT * ALIGNMENT
        };
        (stride >= Arrangement::room_for(run)).then_some(stride)
    }
}

fn in_huge_parent(target: &Target, row: &Row, dtype: DType) -> Verdict {
    let size = row.small.iter().map(|case| case.op.dtype(dtype).size()).filter(|_| row.takes_out);
    let (_reserved, parent) =
        target.huge_parent(((1 << 32) + SPARE_ELEMENTS) * size.fold(dtype.size(), u64::max))?;
    let boundaries = Boundary::all();
    let mut turns = boundaries.iter().copied().cycle();
    let mut taken = 0;
    // A row with few axes goes round again, so that every boundary has its turn.
    while taken < boundaries.len() {
        for case in &row.small {
            let subject = Subject::new(target, row, case, dtype);
            for (operand, (shape, _)) in subject.operands().into_iter().enumerate() {
                for axis in (0..shape.len()).filter(|&axis| (2..=LONGEST_AXIS).contains(&shape[axis])) {
                    for boundary in turns.by_ref().take(TURNS).chain([Boundary::FARTHEST]) {
                        let backwards = taken % 5 == 4;
                        reach(&subject, &parent, [operand, axis], boundary, backwards)?;
                    }
                    taken += TURNS;
                }
            }
        }
    }
    Ok(())
}

fn reach(
    subject: &Subject<'_>,
    parent: &Tensor,
    [operand, axis]: [usize; 2],
    boundary: Boundary,
    backwards: bool,
) -> Verdict {
    let (shape, dtype) = subject.operands().swap_remove(operand);
    let run = shape.iter().product::<u64>() / shape[axis];
    let Some(step) = boundary.stride(shape[axis], run, dtype) else { return Ok(()) };
    let stride = if backwards { -(step as i64) } else { step as i64 };
    let plan = subject
        .verify(&subject.plain().with(operand, Arrangement::Thin { parent: parent.clone(), axis, stride }))?
        .plan;
    // A strided conv may leave an axis's last positions unread.
    let span = (shape[axis] - 1) * step * dtype.size();
    let seen = plan.window_bytes > span / 2 || plan.cuts.staged || (plan.launches > 1 && !subject.on_host());
    require!(
        seen,
        "no launch saw the stride {stride} of axis {axis} of operand {operand} of {subject}: {plan}"
    );
    Ok(())
}
