//! The map family: each output element comes from at most one element of each input.

pub(crate) mod cast;
mod drawn;
mod elementwise;
pub(crate) mod formula;
mod normal;
mod pad;

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::map::MapOp;
use truespan_core::{Bindings, Context, Kernel, KernelSpec, Result, error};

use self::elementwise::Elementwise;
use self::normal::Normal;
use crate::Cpu;
use crate::walk::{Mover, Nest, TILE_BYTES, Tiles, Track, declared_tiling};

enum Method {
    Move(Mover),
    Fill(Mover, u64),
    Pad(Mover, u64),
    Unary(Elementwise<2>),
    Normal(Normal),
}

struct Map<'a> {
    cpu: &'a Cpu,
    problem: &'a Problem,
    spec: KernelSpec,
    method: Method,
}

pub(crate) fn select<'a>(cpu: &'a Cpu, problem: &'a Problem, op: MapOp) -> Result<Box<dyn Kernel + 'a>> {
    let (isa, dtype) = (cpu.isa(), problem.dtype());
    let mover = Mover::new(isa, dtype.size());
    let (name, method) = match op {
        MapOp::Copy if problem.operands[1].dtype == dtype => ("cpu copy", Method::Move(mover)),
        MapOp::Copy => ("cpu cast", Method::Unary(cast::between(isa, dtype, problem.operands[1].dtype)?)),
        MapOp::Fill { value } => ("cpu fill", Method::Fill(mover, value)),
        MapOp::Pad { value } => ("cpu pad", Method::Pad(mover, value)),
        MapOp::Normal { seed } => ("cpu normal", Method::Normal(Normal::new(isa, dtype, seed)?)),
    };
    Ok(Box::new(Map { cpu, problem, spec: KernelSpec::new(name, declared_tiling(problem)), method }))
}

impl Kernel for Map<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        let (cpu, piece) = (self.cpu, &launch.piece);
        let operand = |index: usize| Track::of_window(&launch.windows[index], bindings);
        let out_with = |source: Track| Ok(Nest::new(&piece.extents, [operand(0)?, source]));
        let copy = |mover: &Mover, nest: Nest<2>| {
            let tiles = Tiles::new(&nest, TILE_BYTES / mover.size());
            // SAFETY: the tiles are disjoint parts of windows that the checker has passed.
            tiles.for_each(cpu, context, &|ranges| unsafe { mover.copy(nest.part(ranges)) })
        };
        match &self.method {
            Method::Move(mover) => copy(mover, out_with(operand(1)?)?.joined()),
            Method::Fill(mover, value) => {
                copy(mover, out_with(Track::constant(&raw const *value as usize, piece.extents.len()))?)
            }
            Method::Pad(mover, value) => {
                let nest = out_with(operand(1)?)?;
                let padding = pad::Padding::new(&nest, &self.problem.operands[1], launch, *mover, value);
                let tiles = Tiles::new(&nest, TILE_BYTES / mover.size());
                // SAFETY: as for a copy; the source's window holds all that the piece reads.
                tiles.for_each(cpu, context, &|ranges| unsafe { padding.write(ranges) })
            }
            Method::Unary(op) => {
                let nest = out_with(operand(1)?)?.joined();
                let tiles = Tiles::new(&nest, op.tile_points(&nest));
                // SAFETY: as for a copy, and the tiles have the size that the op asked for.
                tiles.for_each(cpu, context, &|ranges| unsafe { op.apply(nest.part(ranges)) })
            }
            Method::Normal(normal) => {
                let position = self.problem.position.as_ref();
                let position = position.ok_or_else(|| error!(Internal, "normal has no position"))?;
                let nest = out_with(Track::of_position(position, piece))?;
                let tiles = Tiles::new(&nest, Normal::TILE_POINTS).costing(Normal::COST_BYTES);
                // SAFETY: as for a cast.
                tiles.for_each(cpu, context, &|ranges| unsafe { normal.write(nest.part(ranges)) })
            }
        }
    }
}
