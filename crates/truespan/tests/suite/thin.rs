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
/// On a software adapter, the positions of a longer axis would share windows, and wgpu zeroes all that
/// a window spans.
const LONGEST_AXIS_IN_SOFTWARE: u64 = 16;
/// Every axis reaches the farthest boundaries. This many, in turn, reach each of the others.
const TURNS: usize = 4;

pub fn thin(module: &mut Module<'_>) {
    module.for_each_row("", |_| true, in_huge_parent);
}

/// Where a view's last run lies: just below or just past `2^bits` elements or bytes.
#[derive(Clone, Copy, Debug)]
struct Boundary {
    bits: u32,
    in_bytes: bool,
    past: bool,
}

impl Boundary {
    const FARTHEST: Self = Self { bits: 32, in_bytes: false, past: true };
    const FARTHEST_BYTE: Self = Self { in_bytes: true, ..Self::FARTHEST };

    fn all() -> Vec<Self> {
        let sides = [(false, false), (false, true), (true, true), (true, false)];
        let around = |bits| sides.map(|(in_bytes, past)| Self { bits, in_bytes, past });
        [31, 32, 24, 16, 15].into_iter().flat_map(around).collect()
    }
}

fn in_huge_parent(target: &Target, row: &Row, dtype: DType) -> Verdict {
    let subjects: Vec<Subject<'_>> =
        row.small.iter().map(|case| Subject::new(target, row, case, dtype)).collect();
    let size = subjects.iter().flat_map(Subject::operands).map(|operand| operand.1.size()).fold(1, u64::max);
    let (_reserved, parent) = target.huge_parent(((1 << 32) + SPARE_ELEMENTS) * size)?;
    let is_cheap = |site: &Site<'_>| !target.is_software || site.extent <= LONGEST_AXIS_IN_SOFTWARE;
    let sites: Vec<Site<'_>> = subjects.iter().flat_map(Site::all).filter(is_cheap).collect();
    let mut in_place = false;
    for (at, site) in sites.iter().enumerate() {
        in_place |= site.reach(&parent, Boundary::FARTHEST, false)?;
        site.reach(&parent, Boundary::FARTHEST_BYTE, at % 2 == 0)?;
    }
    // No window of wgpu's is that wide. Its views reach as far in their storage, and are cut.
    require!(in_place != target.is_wgpu(), "whether a launch took a stride past 2^32 in place: {in_place}");
    for (at, boundary) in Boundary::all().into_iter().enumerate() {
        let fitting: Vec<&Site<'_>> = sites.iter().filter(|site| site.stride(boundary).is_some()).collect();
        require!(!fitting.is_empty(), "no small case has an axis that can reach {boundary:?}");
        for turn in 0..TURNS.min(fitting.len()) {
            fitting[(at * TURNS + turn) % fitting.len()].reach(&parent, boundary, turn == 1)?;
        }
    }
    Ok(())
}

/// An axis of an operand, whose positions are spread over the parent.
struct Site<'a> {
    subject: &'a Subject<'a>,
    operand: usize,
    axis: usize,
    dtype: DType,
    extent: u64,
    /// The elements at each position.
    run: u64,
}

impl<'a> Site<'a> {
    fn all(subject: &'a Subject<'a>) -> Vec<Self> {
        let mut sites = Vec::new();
        for (operand, (shape, dtype)) in subject.operands().into_iter().enumerate() {
            for (axis, &extent) in shape.iter().enumerate().filter(|dim| (2..=LONGEST_AXIS).contains(dim.1)) {
                let run = shape.iter().product::<u64>() / extent;
                sites.push(Self { subject, operand, axis, dtype, extent, run });
            }
        }
        sites
    }

    /// The stride that puts the last run at `boundary`, if the runs then lie apart.
    fn stride(&self, Boundary { bits, in_bytes, past }: Boundary) -> Option<u64> {
        let elements = (1u64 << bits) / if in_bytes { self.dtype.size() } else { 1 };
        let stride = if past {
            elements.div_ceil(self.extent - 1).next_multiple_of(ALIGNMENT)
        } else {
            elements.saturating_sub(self.run) / (self.extent - 1) / ALIGNMENT * ALIGNMENT
        };
        (stride >= Arrangement::room_for(self.run)).then_some(stride)
    }

    /// Verifies the op with this axis at `boundary`. Returns whether a launch saw it in place.
    fn reach(&self, parent: &Tensor, boundary: Boundary, backwards: bool) -> Verdict<bool> {
        let Self { subject, operand, axis, .. } = *self;
        let step = self.stride(boundary).expect("the runs fit");
        let stride = if backwards { -(step as i64) } else { step as i64 };
        let thin = Arrangement::Thin { parent: parent.clone(), axis, stride };
        let plan = subject.verify(&subject.plain().with(operand, thin))?.plan;
        // A strided conv may leave an axis's last positions unread.
        let in_place = plan.window_bytes > (self.extent - 1) * step * self.dtype.size() / 2;
        let avoided = plan.cuts.staged || (plan.launches > 1 && !subject.on_host());
        // Groups and packed sequences each take their own part of an axis, and each phase of a transposed
        // conv its own taps, which may be one.
        let is_by_phase = subject.name() == "conv_transpose" && operand == 1;
        let in_parts = plan.launches > 1 && (plan.window_bytes > step * self.dtype.size() || is_by_phase);
        require!(
            in_place || in_parts || avoided,
            "no launch saw the stride {stride} of axis {axis} of operand {operand} of {subject}: {plan}"
        );
        Ok(in_place)
    }
}
