//! Convolution as an implicit product of positions by output channels, on [`crate::gemm`]'s main
//! loop. The input is unfolded only as it is packed.

mod depth;
mod positions;

use std::ops::Range;

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::conv::{BIAS, IN_CHANNELS, OUT, OUT_CHANNELS, TAPS, W, X, sum_tilings};
use truespan_core::{Bindings, Context, Kernel, KernelSpec, Limits, Result, Tiling};

use self::depth::Depth;
use self::positions::{Input, Output};
use crate::Cpu;
use crate::gemm::blocked::{self, Factor, Operands};
use crate::gemm::blocking::{BAND, Blocking};
use crate::gemm::crew::{self, Crew, product};
use crate::gemm::matrix::{Array, Matrix};
use crate::gemm::output::Stage;
use crate::gemm::size::Size;
use crate::gemm::{Order, Routines, form};

/// The dim of `out`, `x` and `w` that holds their last kind of channel.
const CHANNELS: usize = 4;

struct Conv<'a> {
    cpu: &'a Cpu,
    problem: &'a Problem,
    spec: KernelSpec,
    routines: Routines,
    order: Order,
    /// Input channels that are summed over all taps before the next ones.
    group: usize,
    /// Whether positions are the product's columns, and so lie along the lanes.
    swapped: bool,
    /// The workspace of the uncut problem.
    whole_bytes: usize,
}

pub fn select<'a>(cpu: &'a Cpu, problem: &'a Problem, limits: &Limits) -> Result<Box<dyn Kernel + 'a>> {
    let routines: Routines = form("conv", cpu.isa(), problem.dtype())?;
    let (group, order) = depth::order(problem, &routines);
    let parallel = [1, 1, 1, BAND, routines.panel].map(|tile| Tiling::tiles(tile as u64));
    let axes = parallel.into_iter().chain(sum_tilings(problem, Tiling::chunks(group as u64)));
    let name = cpu.isa().kernel_name("implicit gemm");
    let spec = KernelSpec { carry_bytes: routines.total_bytes(order) as u64, ..KernelSpec::new(name, axes) };
    let few_channels = problem.axes[OUT_CHANNELS].extent <= routines.lanes as u64 / 2;
    let swapped = few_channels || problem.operands[OUT].dims[CHANNELS].stride != 1;
    let mut conv = Conv { cpu, problem, spec, routines, order, group, swapped, whole_bytes: 0 };
    conv.whole_bytes = conv.fit(conv.size(&problem.extents()), crew::budget(limits)).shares().total_bytes();
    Ok(Box::new(conv))
}

impl Conv<'_> {
    fn depth(&self, extents: &[u64]) -> Depth {
        let taps = TAPS.map(|axis| extents[axis] as usize);
        Depth::new(extents[IN_CHANNELS] as usize, taps, self.group, self.routines.per_word)
    }

    fn size(&self, extents: &[u64]) -> Size {
        let rows = product(extents[..OUT_CHANNELS].iter().map(|&extent| extent as usize));
        let columns = extents[OUT_CHANNELS] as usize;
        let size = Size { items: 1, rows, columns, depth: self.depth(extents).len() };
        if self.swapped { size.transposed() } else { size }
    }

    fn fit(&self, size: Size, budget: usize) -> Blocking<'_> {
        Blocking::new(&self.routines, self.order, size, self.cpu.threads(), budget)
    }
}

impl Kernel for Conv<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        let size = self.size(extents);
        let least = Blocking::least_bytes(&self.routines, self.order, size.depth);
        crew::workspace(self.whole_bytes, self.cpu.threads(), size.elements(), least)
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        let (size, depth) = (self.size(&launch.piece.extents), self.depth(&launch.piece.extents));
        let input = Input::new(self.problem, launch, Array::new(&launch.windows[X], bindings)?, depth)?;
        let weights = Weights { array: Array::new(&launch.windows[W], bindings)?, depth };
        let output = Output {
            extents: &launch.piece.extents[..OUT_CHANNELS],
            out: Array::new(&launch.windows[OUT], bindings)?,
            bias: Array::optional(launch.windows.get(BIAS), bindings)?,
            carry: Array::optional(launch.carry.as_ref(), bindings)?,
            swapped: self.swapped,
        };
        let crew = Crew::new(self.cpu, launch, bindings, context)?;
        let blocking = self.fit(size, crew.bytes());
        crew.run(blocking.shares(), &|worker, unit| {
            let [left, right]: [&dyn Factor; 2] =
                if self.swapped { [&weights, &input] } else { [&input, &weights] };
            let operands = Operands { left, right, sink: &output, stage: Stage::of(launch) };
            // SAFETY: the checker has passed the windows, units have results of their own, and the
            // routines are those of the processor's instruction set.
            unsafe { blocked::run(&blocking, &operands, &size.unit(blocking.tile, unit), worker) }
        })
    }
}

/// The weights, as output channels by depth.
struct Weights {
    array: Array,
    depth: Depth,
}

impl Factor for Weights {
    unsafe fn pack(&self, routines: &Routines, lines: Range<usize>, depth: Range<usize>, to: Matrix) {
        for segment in self.depth.segments(depth) {
            let [d, h, w] = segment.tap;
            let from = self.array.matrix(&[lines.start, d, h, w, segment.channels.start], [0, CHANNELS]);
            // SAFETY: the caller's; a segment's channels exist.
            unsafe { (routines.pack)(from, [lines.len(), segment.channels.len()], to.from(0, segment.word)) }
        }
    }
}
