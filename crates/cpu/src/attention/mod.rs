//! Attention with a streaming softmax.
//!
//! Queries lie along the lanes: scores are `k qᵀ` and results `vᵀ p`, both by [`crate::gemm`]'s
//! tiles. So the softmax never works across lanes, and a row cannot tell which rows are beside it.
//!
//! Keys come in fixed blocks from key 0, each summed from zero and then added to the row's
//! [`state`]. In f32, long rows add their state to one in f64 after each fixed segment of keys.

mod adjust;
mod blocking;
mod rows;
mod softmax;
mod split;
mod state;
mod stream;

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::attention::{
    DEPTH, GROUP, K, KEYS, MASK, OUT, Q, QUERIES, Scores, V, VALUE_DEPTH, key_block,
};
use truespan_core::{Bindings, Context, Kernel, KernelSpec, Limits, Result, Tiling, ensure};

use self::blocking::Stream;
use self::rows::Operands;
use self::softmax::{Softmax, Step};
use self::state::State;
use crate::Cpu;
use crate::gemm::crew::{self, Crew, product};
use crate::gemm::matrix::Array;
use crate::gemm::size::Size;
use crate::gemm::{Routines, form};
use crate::simd::{Element, Form, Real};

/// The most keys in a block.
const MOST_BLOCK: usize = 128;

/// Far beyond any workspace, and far below where its size would overflow.
const MOST_DEPTH: usize = 1 << 32;

/// Keys after which f32 sums move to f64. A multiple of every block.
const SEGMENT: usize = 1 << 14;

struct Forms {
    gemm: Routines,
    step: unsafe fn(&Step<'_>),
    reset: unsafe fn(State),
    normalize: unsafe fn(State),
}

impl Form for Forms {
    fn of_floats<V: Real, E: Element<V>>() -> Self {
        let gemm = Routines::new::<V, E>();
        Self {
            gemm,
            step: softmax::step::<V>,
            reset: state::reset::<V::Lane>,
            normalize: state::normalize::<V>,
        }
    }
}

/// What is the same in every launch, and so fixes the bits.
struct Recipe {
    forms: Forms,
    scores: Scores,
    adjust: Option<adjust::Routines>,
    softmax: Softmax,
    depth: usize,
    value_depth: usize,
    /// Keys in a block.
    block: usize,
    /// Whether rows have a second state, in f64.
    is_long: bool,
}

struct Attention<'a> {
    cpu: &'a Cpu,
    spec: KernelSpec,
    recipe: Recipe,
    /// The workspace of the uncut problem.
    whole_bytes: usize,
}

pub fn select<'a>(
    cpu: &'a Cpu,
    problem: &'a Problem,
    scores: Scores,
    limits: &Limits,
) -> Result<Box<dyn Kernel + 'a>> {
    let forms: Forms = form("attention", cpu.isa(), problem.dtype())?;
    let Routines { word, per_word, panel, .. } = forms.gemm;
    let [keys, depth, value_depth] =
        [KEYS, DEPTH, VALUE_DEPTH].map(|axis| problem.axes[axis].extent as usize);
    let widest = depth.max(value_depth);
    ensure!(widest <= MOST_DEPTH, OutOfMemory, "a head dim of {widest} fits no workspace; use a smaller one");
    let block = (key_block(problem, MOST_BLOCK as u64) as usize).max(per_word);
    let is_long = word == size_of::<f32>() && keys > SEGMENT;
    let adjust = adjust::routines(cpu.isa(), problem.dtype(), scores)?;
    let recipe =
        Recipe { forms, scores, adjust, softmax: Softmax::new(scores), depth, value_depth, block, is_long };

    let parallel = [1, 1, 1, panel as u64].map(Tiling::tiles);
    let axes = parallel.into_iter().chain([Tiling::chunks(block as u64), Tiling::UNCUT, Tiling::UNCUT]);
    let name = cpu.isa().kernel_name("streaming attention");
    let spec = KernelSpec { carry_bytes: recipe.state_bytes() as u64, ..KernelSpec::new(name, axes) };
    let whole = Stream::new(&recipe, recipe.size(&problem.extents()), cpu.threads(), crew::budget(limits));
    let whole_bytes = whole
        .shares()
        .total_bytes()
        .max(whole.split(cpu.threads(), crew::budget(limits)).map_or(0, |split| split.bytes()));
    Ok(Box::new(Attention { cpu, spec, recipe, whole_bytes }))
}

impl Recipe {
    /// A piece as products: one for each key head, of its queries in every group by its keys.
    fn size(&self, extents: &[u64]) -> Size {
        let count = |axes: &[u64]| product(axes.iter().map(|&extent| extent as usize));
        Size {
            items: count(&extents[..GROUP]),
            rows: count(&extents[GROUP..=QUERIES]),
            columns: extents[KEYS] as usize,
            depth: self.depth.saturating_add(self.value_depth),
        }
    }

    /// Bytes in one row's states.
    fn state_bytes(&self) -> usize {
        let long = if self.is_long { size_of::<f64>() } else { 0 };
        state::height(self.value_depth).saturating_mul(self.forms.gemm.word + long)
    }
}

impl Kernel for Attention<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        let size = self.recipe.size(extents);
        let least = Stream::least_bytes(&self.recipe, size);
        crew::workspace(self.whole_bytes, self.cpu.threads(), size.elements(), least)
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        let scores = self.recipe.scores;
        let array = |operand: usize| Array::new(&launch.windows[operand], bindings);
        let mask = Array::optional(scores.mask.and(launch.windows.get(MASK)), bindings)?;
        let operands = Operands {
            launch,
            out: array(OUT)?,
            q: array(Q)?,
            k: array(K)?,
            v: array(V)?,
            carry: Array::optional(launch.carry.as_ref(), bindings)?,
            mask: mask.as_ref(),
            lse: Array::optional(launch.windows.last().filter(|_| scores.gives_lse), bindings)?,
            band: scores.band_in(&launch.piece),
        };
        let mut crew = Crew::new(self.cpu, launch, bindings, context)?;
        let size = self.recipe.size(&launch.piece.extents);
        let stream = Stream::new(&self.recipe, size, self.cpu.threads(), crew.bytes());
        if let Some(split) = stream.split(self.cpu.threads(), crew.bytes()).filter(|_| launch.carry.is_none())
        {
            return split.run(&operands, &mut crew);
        }
        // SAFETY: the checker has passed the windows, units have rows of their own, and the
        // routines are those of the processor's instruction set.
        crew.run(stream.shares(), &|worker, unit| unsafe { stream.run(&operands, unit, worker) })
    }
}
