//! Random problems of every family, with a fake kernel, storage and limits for each.

use truespan_core::plan::{Launch, Placement, Plan, Request};
use truespan_core::problem::attention::Scores;
use truespan_core::problem::conv::Sampling;
use truespan_core::problem::matmul::Factors;
use truespan_core::problem::reduce::Bounds;
use truespan_core::problem::{
    Access, Family, Operand, PadMode, Problem, Role, View, attention, conv, map, matmul, reduce,
};
use truespan_core::{
    Bindings, Context, DType, Demand, Kernel, KernelSpec, Layout, Limits, Result, Tiling, WHOLE,
};

use crate::dice::Dice;
use crate::halo::MODES;

/// A longer plan is judged by its start.
const MOST_LAUNCHES: usize = 300;

#[derive(Debug)]
pub struct FakeKernel {
    pub spec: KernelSpec,
    /// Bytes of workspace for each position of the first axis, up to 16.
    pub workspace: u64,
}

impl Kernel for FakeKernel {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.workspace * extents[0].min(16)
    }

    fn launch(&self, _: &Launch, _: &Bindings<'_>, _: &Context<'_>) -> Result<()> {
        unreachable!("plans are never run")
    }
}

#[derive(Debug)]
pub struct Scenario {
    pub problem: Problem,
    pub kernel: FakeKernel,
    pub placements: Vec<Placement>,
    pub limits: Limits,
}

/// The launches of a plan, or its first few hundred.
pub struct Launches {
    pub launches: Vec<Launch>,
    pub complete: bool,
}

impl Scenario {
    /// No operand has more than about `2^bits` elements.
    pub fn new(dice: &mut Dice, bits: u32) -> Self {
        let problem = problem(dice, bits);
        Self::around(dice, problem)
    }

    /// A conv along one long, wrapped axis.
    pub fn wrapped_conv(dice: &mut Dice) -> Self {
        let (length, taps, channels) = (dice.within(100..=300), dice.within(1..=3), dice.within(1..=2));
        let shapes = [[1, 1, 1, length, 1], [1, 1, 1, length, channels], [1, 1, 1, taps, channels]];
        let layouts = shapes.map(|shape| layout(dice, &shape, false));
        let [out, x, w] = layouts.each_ref().map(|layout| View { layout, dtype: DType::F64 });
        let plain = Sampling { mode: PadMode::Wrap, ..Sampling::PLAIN };
        let wrapped = Sampling { before: dice.within(1..=40), ..plain };
        Self::around(dice, conv::problem(out, x, w, None, [plain, plain, wrapped]))
    }

    fn around(dice: &mut Dice, problem: Problem) -> Self {
        let kernel = kernel(dice, &problem);
        let placements: Vec<Placement> =
            problem.operands.iter().map(|operand| placement(dice, operand)).collect();
        let widest = placements.iter().map(|placement| placement.bytes).max().unwrap_or(1);
        let points = problem.axes.iter().fold(1, |points: u64, axis| points.saturating_mul(axis.extent));
        let mut share = |odds, of: u64| if dice.one_in(odds) { (of / dice.size(6)) | 1 } else { u64::MAX };
        let (window, buffer) = (share(2, widest), share(4, widest));
        let limits = Limits {
            window,
            buffer,
            scratch: share(2, widest),
            grid: share(4, points),
            work: share(4, points),
        };
        Self { problem, kernel, placements, limits }
    }

    pub fn request(&self) -> Request<'_> {
        Request {
            problem: &self.problem,
            kernel: &self.kernel,
            placements: &self.placements,
            limits: self.limits,
        }
    }

    pub fn plan(&self) -> Result<Launches> {
        let launches = Plan::new(self.request()).take(MOST_LAUNCHES).collect::<Result<Vec<_>>>()?;
        Ok(Launches { complete: launches.len() < MOST_LAUNCHES, launches })
    }
}

/// Extents whose product is at most about `2^bits`.
fn extents<const N: usize>(dice: &mut Dice, mut bits: u32) -> [u64; N] {
    let mut extents = [1; N];
    for axis in dice.permutation(N) {
        extents[axis] = dice.size(bits);
        bits -= extents[axis].ilog2().min(bits);
    }
    extents
}

/// A layout in any order of axes, with gaps and reversals, and broadcasts if it is an input.
fn layout(dice: &mut Dice, shape: &[u64], is_input: bool) -> Layout {
    let order = if dice.one_in(3) { dice.permutation(shape.len()) } else { (0..shape.len()).collect() };
    let mut strides = vec![0; shape.len()];
    let (mut next, mut left) = (1u64, shape.iter().product::<u64>());
    for axis in order.into_iter().rev() {
        let spread = match dice.within(0..=9) {
            7 => next + dice.within(1..=5),
            8 => next.next_multiple_of(16),
            9 => next.saturating_mul(dice.size(34)),
            _ => next,
        };
        next = if spread.saturating_mul(left) < 1 << 59 { spread } else { next };
        left /= shape[axis];
        if !(is_input && dice.one_in(10)) {
            strides[axis] = next as i64 * if dice.one_in(10) { -1 } else { 1 };
            next *= shape[axis];
        }
    }
    let lowest = Layout::from_lowest(shape, &strides).unwrap();
    Layout::new(shape, &strides, lowest.offset() + dice.pick(&[0, 0, 16, 1, 1003])).unwrap()
}

fn problem(dice: &mut Dice, bits: u32) -> Problem {
    // The widest elements leave room for gaps below 2^63 bytes only in the smaller problems.
    let dtype =
        if bits > 50 { DType::U8 } else { dice.pick(&[DType::U8, DType::F16, DType::F32, DType::F64]) };
    let of = |layout| View { layout, dtype };
    let mut layouts = Vec::new();
    let mut operands = |dice: &mut Dice, shapes: &[&[u64]]| {
        layouts.extend(shapes.iter().enumerate().map(|(at, shape)| layout(dice, shape, at > 0)));
    };
    match dice.within(0..=7) {
        kind @ 0..=2 => {
            let shape = extents::<3>(dice, bits);
            operands(dice, &[&shape, &shape]);
            match kind {
                0 => map::copy(of(&layouts[0]), of(&layouts[1])),
                1 => map::normal(of(&layouts[0]), 0, dice.size(62)).unwrap(),
                _ => reduce::check(of(&layouts[1]), Bounds::Int { min: 0, max: 1 }).unwrap(),
            }
        }
        3 => {
            let padded = extents::<3>(dice, bits);
            let own = padded.map(|extent| if dice.one_in(3) { extent } else { dice.within(1..=extent) });
            let before = [0, 1, 2].map(|axis| dice.within(0..=padded[axis] - own[axis]));
            operands(dice, &[&padded, &own]);
            map::pad(of(&layouts[0]), of(&layouts[1]), &before, dice.pick(&MODES), 0)
        }
        4 | 5 => {
            let [batch, m, n, outer, inner] = extents(dice, bits);
            let items = dice.pick(&[1, batch]);
            operands(dice, &[&[batch, m, n], &[batch, m, outer, inner], &[items, 1, outer, inner, n], &[n]]);
            let [out, a, b, bias] = [0, 1, 2, 3].map(|at| of(&layouts[at]));
            matmul::problem(Factors { out, a, b, bias: dice.one_in(2).then_some(bias), reduced_rank: 2 })
        }
        6 => {
            let [batch, depth, height, width, outputs, channels] =
                extents(dice, bits.saturating_sub(4).max(6));
            let (space, taps) = ([depth, height, width], [0; 3].map(|_| dice.within(1..=3)));
            let mode = dice.pick(&MODES);
            let sampling = taps.map(|_| Sampling {
                stride: dice.within(1..=3),
                dilation: dice.within(1..=2),
                before: dice.within(0..=4),
                divisor: 1,
                mode,
            });
            let [d, h, w] =
                [0, 1, 2].map(|axis| space[axis].div_ceil(sampling[axis].stride) + dice.within(0..=1));
            let filter = [outputs, taps[0], taps[1], taps[2], channels];
            operands(
                dice,
                &[&[batch, d, h, w, outputs], &[batch, depth, height, width, channels], &filter, &[outputs]],
            );
            conv::problem(of(&layouts[0]), of(&layouts[1]), of(&layouts[2]), Some(of(&layouts[3])), sampling)
        }
        _ => {
            let [batch, heads, group, queries, keys] = extents(dice, bits - 4);
            let [depth, value_depth] = [0; 2].map(|_| dice.within(1..=16));
            let [out, q] = [value_depth, depth].map(|dim| [batch, heads, group, queries, dim]);
            operands(dice, &[&out, &q, &[batch, heads, keys, depth], &[batch, heads, keys, value_depth]]);
            attention::problem(&[0, 1, 2, 3].map(|at| of(&layouts[at])), Scores::plain(1.0))
        }
    }
}

fn kernel(dice: &mut Dice, problem: &Problem) -> FakeKernel {
    let tilings = problem.axes.iter().map(|axis| {
        let granule = dice.pick(&[1, 1, 2, 7, 16]);
        let tiling = match axis.role {
            Role::Whole => return Tiling::UNCUT,
            Role::Reduced => Tiling::chunks(granule),
            Role::Parallel => Tiling { granule, tile: granule * dice.pick(&[1, 3, 128]), most: WHOLE },
        };
        if dice.one_in(8) { tiling.at_most((axis.extent / dice.size(3)).max(granule)) } else { tiling }
    });
    let mut spec = KernelSpec::new("fake", tilings);
    spec.tiles_per_group = dice.pick(&[1, 1, 5]);
    spec.least_groups = dice.pick(&[0, 0, 1000]);
    if !matches!(problem.family, Family::Map(_) | Family::Reduce(_)) {
        spec.carry_bytes = dice.pick(&[4, 8, 24, 0]);
    }
    for operand in &problem.operands {
        let unit_dim = dice.within(0..=operand.dims.len() as u64 - 1) as usize;
        spec.demands.push(dice.one_in(5).then_some(Demand { unit_dim, alignment: dice.pick(&[1, 16, 256]) }));
    }
    FakeKernel { spec, workspace: dice.pick(&[0, 0, 3, 100]) }
}

/// The dims of memory that an operand's dim walks, the outermost first.
pub fn parts(operand: &Operand, dim: usize) -> Vec<(u64, i64)> {
    match &operand.dims[dim].access {
        Access::Folded(parts) => parts.to_vec(),
        _ => vec![(operand.dims[dim].extent, operand.dims[dim].stride)],
    }
}

/// Storage that ends with the operand's highest element.
fn placement(dice: &mut Dice, operand: &Operand) -> Placement {
    let all = (0..operand.dims.len()).flat_map(|dim| parts(operand, dim));
    let highest =
        all.map(|(extent, stride)| (extent - 1) * stride.max(0) as u64).sum::<u64>() + operand.offset;
    let bytes = (highest + 1) * operand.dtype.size();
    let segment_bytes =
        if dice.one_in(5) { (bytes / dice.size(3) + 1).next_multiple_of(256) } else { u64::MAX };
    Placement { bytes, segment_bytes, base: dice.pick(&[1 << 40, 1 << 40, 8, 1]) }
}
