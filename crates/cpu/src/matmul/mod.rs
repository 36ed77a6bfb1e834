//! Matrix products.
//!
//! Rows that are runs, times a few columns, are [`dots`], with an order of their own. Everything
//! else sums in the order of [`crate::gemm`]: by its main loop, by a [`sweep`] where one factor is
//! too thin to repay packing the other, or by [`small`] where both are.

mod batch;
mod dots;
mod method;
mod small;
mod split;
mod sweep;

use std::iter::repeat_n;

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::matmul::Shape;
use truespan_core::{Bindings, Context, Kernel, KernelSpec, Limits, Result, Tiling, ensure};

use self::batch::Batch;
use self::method::{Method, Recipe};
use self::split::Split;
use crate::Cpu;
use crate::gemm::blocking::BAND;
use crate::gemm::crew::{self, Crew, product};
use crate::gemm::size::Size;

struct Matmul<'a> {
    cpu: &'a Cpu,
    spec: KernelSpec,
    recipe: Recipe,
    batch_rank: usize,
    /// The workspace of the uncut problem.
    whole_bytes: usize,
}

pub fn select<'a>(cpu: &'a Cpu, problem: &'a Problem, limits: &Limits) -> Result<Box<dyn Kernel + 'a>> {
    let (recipe, batch_rank) = (Recipe::choose(cpu.isa(), problem)?, Shape::of(problem).batch_rank);
    let (routines, order) = (&recipe.forms.gemm, recipe.order);
    let parallel =
        repeat_n(1, batch_rank).chain([BAND, routines.panel]).map(|tile| Tiling::tiles(tile as u64));
    let axes = parallel.chain([Tiling::chunks(order.chunk as u64)]);
    let name = cpu.isa().kernel_name(recipe.method.name());
    let spec = KernelSpec { carry_bytes: routines.total_bytes(order) as u64, ..KernelSpec::new(name, axes) };
    let mut matmul = Box::new(Matmul { cpu, spec, recipe, batch_rank, whole_bytes: 0 });
    let (size, budget) = (matmul.size(&problem.extents()), crew::budget(limits));
    matmul.whole_bytes = match Split::new(&matmul.recipe, size, cpu.threads(), budget) {
        Some(split) => split.bytes(),
        None => matmul.recipe.fit(size, cpu.threads(), budget).shares().total_bytes(),
    };
    Ok(matmul)
}

impl Matmul<'_> {
    fn size(&self, extents: &[u64]) -> Size {
        let (batch, matrix) = extents.split_at(self.batch_rank);
        let [rows, columns, depth] = [0, 1, 2].map(|axis| matrix[axis] as usize);
        let size = Size { items: product(batch.iter().map(|&extent| extent as usize)), rows, columns, depth };
        if self.recipe.swapped { size.transposed() } else { size }
    }
}

impl Kernel for Matmul<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        let size = self.size(extents);
        crew::workspace(
            self.whole_bytes,
            self.cpu.threads(),
            size.elements(),
            self.recipe.least_bytes(size.depth),
        )
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        let (recipe, size) = (&self.recipe, self.size(&launch.piece.extents));
        let batch = Batch::new(launch, bindings, self.batch_rank, recipe.swapped)?;
        // Staging keeps the order of dims in memory, so it keeps runs.
        let has_runs = batch.item(0).left.is_run(1, size.depth, recipe.forms.gemm.element);
        ensure!(
            has_runs || !matches!(recipe.method, Method::Dots(_)),
            Internal,
            "a's rows are no longer runs"
        );

        let crew = Crew::new(self.cpu, launch, bindings, context)?;
        if let Some(split) = Split::new(recipe, size, self.cpu.threads(), crew.bytes()) {
            // SAFETY: the checker has passed the windows, and the routines are the processor's.
            return unsafe { split.run(&batch, crew) };
        }
        let fitted = recipe.fit(size, self.cpu.threads(), crew.bytes());
        let tile = fitted.tile();
        crew.run(fitted.shares(), &|worker, unit| {
            let unit = size.unit(tile, unit);
            // SAFETY: as above, and units have results of their own.
            unsafe { fitted.run(&batch.item(unit.item), &unit, worker) }
        })
    }
}
