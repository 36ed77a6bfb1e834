//! Matrix products.
//!
//! Rows that are runs, times a few columns, are [`dots`], with an order of their own. Everything
//! else sums in the order of [`crate::gemm`]: by its main loop, or by a [`sweep`] where one factor
//! is too thin to repay packing the other.

mod dots;
mod sweep;

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::matmul::{A, B, BIAS, FEW_COLUMNS, OUT, Shape};
use truespan_core::{Bindings, Context, DType, Kernel, KernelSpec, Limits, PerAxis, Result, Tiling, ensure};

use self::dots::{DotRoutine, Dots};
use self::sweep::{Sweep, SweepRoutine};
use crate::Cpu;
use crate::gemm::blocked::{BAND, Blocked, Operands, Size, Unit};
use crate::gemm::crew::{self, Crew, Shares, Worker, product};
use crate::gemm::matrix::{Array, Matrix, unravel};
use crate::gemm::output::{Stage, Target};
use crate::gemm::{CHUNK_WORDS, Order, Routines, form};
use crate::simd::{Element, Form, Real, Vector};

/// The shortest rows for which dot products repay summing across lanes.
const SHORTEST_DOT: u64 = 32;

/// The longest f32 matrix-vector product that is not worth totals in f64.
const LONGEST_NARROW_MATVEC: u64 = 2048;

struct Forms {
    gemm: Routines,
    sweep: SweepRoutine,
    dots: Option<DotRoutine>,
}

impl Form for Forms {
    fn of_floats<V: Real, E: Element<V>>() -> Self {
        Self {
            gemm: Routines::of_floats::<V, E>(),
            sweep: sweep::chunk::<V, E>,
            dots: Some(dots::block::<V, E>),
        }
    }

    fn of_integers<V: Vector, E: Element<V>>() -> Option<Self> {
        Some(Self { gemm: Routines::of_integers::<V, E>()?, sweep: sweep::chunk::<V, E>, dots: None })
    }
}

/// How a product is computed. With `swapped`, `b` is the left factor and the results are transposed.
#[derive(Clone, Copy)]
enum Method {
    Dots(DotRoutine),
    Sweep { swapped: bool, along: bool },
    Blocked { swapped: bool },
}

/// A method, fitted to one launch.
enum Fitted<'a> {
    Dots(Dots<'a>),
    Sweep(Sweep<'a>),
    Blocked(Blocked<'a>),
}

/// One product of the batch, with both factors as lines by depth.
struct Item {
    left: Matrix,
    right: Matrix,
    target: Target,
    stage: Stage,
}

struct Matmul<'a> {
    cpu: &'a Cpu,
    spec: KernelSpec,
    forms: Forms,
    method: Method,
    order: Order,
    batch_rank: usize,
    /// The workspace of the uncut problem.
    whole_bytes: usize,
}

pub fn select<'a>(cpu: &'a Cpu, problem: &'a Problem, limits: &Limits) -> Result<Box<dyn Kernel + 'a>> {
    let (shape, dtype) = (Shape::of(problem), problem.dtype());
    let forms: Forms = form("matmul", cpu.isa(), dtype)?;
    let (routines, method) = (&forms.gemm, Method::choose(problem, shape, &forms));
    let order = if let Method::Dots(_) = method {
        dots::order(routines)
    } else {
        let order = Order::new(dtype, CHUNK_WORDS * routines.per_word, shape.k);
        let is_long_matvec = dtype == DType::F32 && shape.n <= FEW_COLUMNS && shape.k > LONGEST_NARROW_MATVEC;
        Order { wide: order.wide || is_long_matvec, ..order }
    };
    let matrix = [
        Tiling::tiles(BAND as u64),
        Tiling::tiles(routines.panel as u64),
        Tiling::chunks(order.chunk as u64),
    ];
    let axes = std::iter::repeat_n(Tiling::tiles(1), shape.batch_rank).chain(matrix);
    let name = format!("cpu {} ({})", method.name(), cpu.isa());
    let spec = KernelSpec { carry_bytes: routines.total_bytes(order) as u64, ..KernelSpec::new(name, axes) };
    let mut matmul = Matmul { cpu, spec, forms, method, order, batch_rank: shape.batch_rank, whole_bytes: 0 };
    matmul.whole_bytes =
        matmul.fit(matmul.size(&problem.extents()), crew::budget(limits)).shares().total_bytes();
    Ok(Box::new(matmul))
}

impl Method {
    fn choose(problem: &Problem, shape: Shape, forms: &Forms) -> Self {
        let is_dots = shape.n <= FEW_COLUMNS && shape.a_rows_are_runs && shape.k >= SHORTEST_DOT;
        if let Some(routine) = forms.dots.filter(|_| is_dots) {
            return Self::Dots(routine);
        }
        let adjoins =
            |operand: usize, dim: usize| problem.operands[operand].dims[shape.batch_rank + dim].stride == 1;
        let sweeps = |few: u64, many: u64| few <= sweep::MOST_ROWS as u64 && many >= forms.gemm.lanes as u64;
        if sweeps(shape.n, shape.m) && adjoins(A, 0) {
            Self::Sweep { swapped: true, along: false }
        } else if sweeps(shape.m, shape.n) && (adjoins(B, 0) || adjoins(B, 1)) {
            Self::Sweep { swapped: false, along: !adjoins(B, 1) }
        } else {
            Self::Blocked { swapped: adjoins(OUT, 0) && (shape.n > 1 || adjoins(A, 0)) }
        }
    }

    fn is_swapped(self) -> bool {
        matches!(self, Self::Sweep { swapped: true, .. } | Self::Blocked { swapped: true })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Dots(_) => "matvec by rows",
            Self::Sweep { swapped: true, .. } => "matvec by columns",
            Self::Sweep { .. } => "vecmat",
            Self::Blocked { .. } => "gemm",
        }
    }
}

impl Fitted<'_> {
    fn shares(&self) -> Shares {
        match self {
            Self::Dots(dots) => dots.shares(),
            Self::Sweep(sweep) => sweep.shares(),
            Self::Blocked(blocked) => blocked.shares(),
        }
    }

    fn tile(&self) -> [usize; 2] {
        match self {
            Self::Dots(dots) => dots.tile,
            Self::Sweep(sweep) => sweep.tile,
            Self::Blocked(blocked) => blocked.tile,
        }
    }

    unsafe fn run(&self, item: &Item, unit: &Unit, worker: &Worker<'_>) {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Dots(dots) => dots.run(item, unit, worker),
                Self::Sweep(sweep) => sweep.run(item, unit, worker),
                Self::Blocked(blocked) => {
                    let Item { left, right, target, stage } = item;
                    blocked.run(&Operands { left, right, sink: target, stage: *stage }, unit, worker);
                }
            }
        }
    }
}

impl Matmul<'_> {
    fn size(&self, extents: &[u64]) -> Size {
        let (batch, matrix) = extents.split_at(self.batch_rank);
        let [rows, columns, depth] = [0, 1, 2].map(|axis| matrix[axis] as usize);
        let size = Size { items: product(batch.iter().map(|&extent| extent as usize)), rows, columns, depth };
        if self.method.is_swapped() { size.transposed() } else { size }
    }

    fn fit(&self, size: Size, budget: usize) -> Fitted<'_> {
        let (routines, order, threads) = (&self.forms.gemm, self.order, self.cpu.threads());
        match self.method {
            Method::Dots(routine) => Fitted::Dots(Dots::new(routines, routine, size, threads, budget)),
            Method::Sweep { along, .. } => {
                Fitted::Sweep(Sweep::new(&self.forms, order, size, along, threads, budget))
            }
            Method::Blocked { .. } => Fitted::Blocked(Blocked::new(routines, order, size, threads, budget)),
        }
    }
}

impl Kernel for Matmul<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        let (routines, size) = (&self.forms.gemm, self.size(extents));
        let least = match self.method {
            Method::Dots(_) => Dots::least_bytes(routines, size.depth),
            Method::Sweep { .. } => Sweep::least_bytes(routines, self.order, size.depth),
            Method::Blocked { .. } => Blocked::least_bytes(routines, self.order, size.depth),
        };
        crew::workspace(self.whole_bytes, self.cpu.threads(), size.elements(), least)
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        let array = |operand: usize| Array::new(&launch.windows[operand], bindings);
        let (out, a, b) = (array(OUT)?, array(A)?, array(B)?);
        let bias = Array::optional(launch.windows.get(BIAS), bindings)?;
        let bias = bias.as_ref().map(Array::in_every_row);
        let carry = Array::optional(launch.carry.as_ref(), bindings)?;
        let (size, dims) = (self.size(&launch.piece.extents), [self.batch_rank, self.batch_rank + 1]);
        // Staging keeps the order of dims in memory, so it keeps runs.
        let has_runs = a.matrix(&[], dims).is_run(1, size.depth, self.forms.gemm.element);
        ensure!(has_runs || !matches!(self.method, Method::Dots(_)), Internal, "a's rows are no longer runs");

        let crew = Crew::new(self.cpu, launch, bindings, context)?;
        let fitted = self.fit(size, crew.bytes());
        crew.run(fitted.shares(), &|worker, unit| {
            let unit = size.unit(fitted.tile(), unit);
            let mut batch = PerAxis::from_elem(0, self.batch_rank);
            unravel(unit.item, &launch.piece.extents[..self.batch_rank], &mut batch);
            let matrix = |array: &Array| array.matrix(&batch, dims);
            let (mut left, mut right) = (matrix(&a), matrix(&b).transposed());
            let mut target = Target { out: matrix(&out), bias, carry: carry.as_ref().map(matrix) };
            if self.method.is_swapped() {
                (left, right, target) = (right, left, target.transposed());
            }
            // SAFETY: the checker has passed the windows, units have results of their own, and the
            // routines are those of the processor's instruction set.
            unsafe { fitted.run(&Item { left, right, target, stage: Stage::of(launch) }, &unit, worker) }
        })
    }
}
