//! The elementwise family: a formula over tiles of packed numbers.

use std::array;
use std::marker::PhantomData;

use truespan_core::formula::{Function, MOST_ARGUMENTS};
use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::elementwise::{Argument, Formula};
use truespan_core::{Bindings, Context, Kernel, KernelSpec, Result};

use super::cast::Converter;
use super::drawn::{Draw, Drawn};
use crate::Cpu;
use crate::autovec::{Compiled, Routine, compiled, load, store};
use crate::number::{Plain, with_number};
use crate::walk::{Nest, Room, Tiles, Track, declared_tiling};

/// The output, and then the arguments.
const TRACKS: usize = 1 + MOST_ARGUMENTS;

/// A function, the addresses of its packed results and arguments, and their length.
type Batch = (Function, [usize; TRACKS], usize);

struct Evaluate<N>(PhantomData<N>);

impl<N: Plain> Routine<Batch> for Evaluate<N> {
    #[inline(always)]
    unsafe fn run((function, [out, arguments @ ..], count): Batch) {
        function.specialised(
            #[inline(always)]
            |function| {
                for at in 0..count {
                    // SAFETY: every address holds `count` numbers.
                    unsafe {
                        let [a, b, c, d, e] = arguments;
                        let values = [load::<N>(a, at), load(b, at), load(c, at), load(d, at), load(e, at)];
                        store(out, at, function.apply(values).canonical());
                    }
                }
            },
        );
    }
}

struct Elementwise<'a> {
    cpu: &'a Cpu,
    problem: &'a Problem,
    spec: KernelSpec,
    formula: Formula,
    /// By operand.
    converters: smallvec::SmallVec<[Converter; 5]>,
    /// Spreads a constant.
    filler: Converter,
    evaluate: Compiled<Batch>,
    draw: Compiled<Draw>,
}

pub(crate) fn select<'a>(
    cpu: &'a Cpu,
    problem: &'a Problem,
    formula: Formula,
) -> Result<Box<dyn Kernel + 'a>> {
    let (isa, numbers) = (cpu.isa(), formula.domain.dtype());
    let converters = problem.operands.iter().map(|operand| Converter::new(isa, operand.dtype, numbers));
    let (evaluate, draw) = with_number!(formula.domain, N => (compiled::<Evaluate<N>, _, _>(isa), compiled::<Drawn<N>, _, _>(isa)));
    let (spec, filler) = (
        KernelSpec::new("cpu elementwise", declared_tiling(problem)),
        Converter::new(isa, numbers, numbers)?,
    );
    Ok(Box::new(Elementwise {
        cpu,
        problem,
        spec,
        formula,
        converters: converters.collect::<Result<_>>()?,
        filler,
        evaluate,
        draw,
    }))
}

impl Elementwise<'_> {
    /// # Safety
    /// The tile's operands must exist, and its numbers must fit a [`Room`].
    unsafe fn write(&self, tile: &Nest<TRACKS>) {
        let (mut rooms, size) =
            ([const { Room::new() }; TRACKS], self.formula.domain.dtype().size() as usize);
        let out = tile.only([0]);
        let mut addresses = [self.converters[0].target(&out, rooms[0].address()); TRACKS];
        // SAFETY: the caller's. Every argument is read at a point before the result there is written.
        unsafe {
            for (track, &argument) in (1..).zip(&self.formula.arguments[..self.formula.function.arity()]) {
                let (own, room) = (tile.only([track]), rooms[track].address());
                addresses[track] = match argument {
                    Argument::Operand(operand) => self.converters[operand].read(&own, room),
                    Argument::Constant(_) => self.filler.read(&own, room),
                    _ => {
                        let runs = own.only([0; 2]).packed(0, room, size).joined();
                        let (step, count) = (runs.inner().steps[1], runs.inner().extent);
                        runs.for_each_row(|[address, first]| {
                            (self.draw)(Draw { argument, address, first, step, count })
                        });
                        room
                    }
                };
            }
            (self.evaluate)((self.formula.function, addresses, tile.points()));
            self.converters[0].write(&out, addresses[0]);
        }
    }
}

impl Kernel for Elementwise<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        let (piece, rank) = (&launch.piece, launch.piece.extents.len());
        let mut tracks: [Track; TRACKS] = array::from_fn(|_| Track::constant(0, rank));
        tracks[0] = Track::of_window(&launch.windows[0], bindings)?;
        for (track, argument) in tracks[1..].iter_mut().zip(&self.formula.arguments) {
            match (argument, &self.problem.position) {
                (Argument::Operand(operand), _) => {
                    *track = Track::of_window(&launch.windows[*operand], bindings)?
                }
                (Argument::Constant(bits), _) => track.first = std::ptr::from_ref(bits) as usize,
                (_, position) => {
                    position.iter().for_each(|position| *track = Track::of_position(position, piece))
                }
            }
        }
        let nest = Nest::new(&piece.extents, tracks).joined();
        let tiles = Tiles::new(&nest, Room::BYTES / self.formula.domain.dtype().size() as usize).costing(4);
        // SAFETY: the tiles are disjoint parts of windows that the checker has passed, and fit a room.
        tiles.for_each(self.cpu, context, &|ranges| unsafe { self.write(&nest.part(ranges)) })
    }
}
