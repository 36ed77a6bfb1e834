//! The choice among the ways to multiply.

use truespan_core::problem::Problem;
use truespan_core::problem::matmul::{A, B, FEW_COLUMNS, OUT, Shape};
use truespan_core::{DType, Result};

use super::batch::Item;
use super::dots::{self, DotRoutine, Dots};
use super::small::{self, Small, SmallRoutine};
use super::sweep::{self, Sweep, SweepRoutine};
use crate::Isa;
use crate::gemm::blocked::{self, Operands};
use crate::gemm::blocking::Blocking;
use crate::gemm::crew::{Shares, Worker};
use crate::gemm::size::{Size, Unit};
use crate::gemm::{CHUNK_WORDS, Order, Routines, form};
use crate::simd::{Element, Form, Real, Vector};

/// The shortest rows for which dot products repay summing across lanes, for one column and for any.
const SHORTEST_DOT: [u64; 2] = [8, 32];

/// The longest f32 matrix-vector product that is not worth totals in f64.
const LONGEST_NARROW_MATVEC: u64 = 2048;

#[derive(Clone, Copy)]
pub struct Forms {
    pub gemm: Routines,
    pub sweep: SweepRoutine,
    pub small: SmallRoutine,
    dots: Option<DotRoutine>,
}

impl Forms {
    fn new<V: Vector, E: Element<V>>(dots: Option<DotRoutine>) -> Self {
        Self {
            gemm: Routines::new::<V, E>(),
            sweep: sweep::chunk::<V, E>,
            small: small::multiply::<V, E>,
            dots,
        }
    }
}

impl Form for Forms {
    fn of_floats<V: Real, E: Element<V>>() -> Self {
        Self::new::<V, E>(Some(dots::block::<V, E>))
    }

    fn of_integers<V: Vector, E: Element<V>>() -> Option<Self> {
        Some(Self::new::<V, E>(None))
    }
}

#[derive(Clone, Copy)]
pub enum Method {
    Dots(DotRoutine),
    Small,
    /// The large matrix is read along its lines, or else across them.
    Sweep {
        along: bool,
    },
    Blocked,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dots(_) => "matvec by rows",
            Self::Small => "small gemm",
            Self::Sweep { along: false } => "matvec by columns",
            Self::Sweep { along: true } => "matvec by transposed rows",
            Self::Blocked => "gemm",
        }
    }
}

/// What is the same in every launch of one problem.
pub struct Recipe {
    pub isa: Isa,
    pub forms: Forms,
    pub method: Method,
    pub order: Order,
    /// Whether `b` is the left factor, and the results are transposed.
    pub swapped: bool,
}

impl Recipe {
    /// The order depends on the dtype, K, N and whether `a`'s rows are runs. The method may
    /// depend on anything.
    pub fn choose(isa: Isa, problem: &Problem) -> Result<Self> {
        let (shape, dtype) = (Shape::of(problem), problem.dtype());
        let forms: Forms = form("matmul", isa, dtype)?;
        let is_matvec = shape.n <= FEW_COLUMNS;
        if let Some(routine) = forms.dots.filter(|_| {
            is_matvec && shape.a_rows_are_runs && shape.k >= SHORTEST_DOT[usize::from(shape.n > 1)]
        }) {
            let order = dots::order(&forms.gemm);
            return Ok(Self { isa, forms, method: Method::Dots(routine), order, swapped: false });
        }
        let mut order = Order::new(dtype, CHUNK_WORDS * forms.gemm.per_word, shape.k);
        order.wide |= dtype == DType::F32 && is_matvec && shape.k > LONGEST_NARROW_MATVEC;

        let adjoins =
            |operand: usize, dim: usize| problem.operands[operand].dims[shape.batch_rank + dim].stride == 1;
        let is_small = |columns: u64| columns <= small::MOST_COLUMNS && shape.k <= small::MOST_DEPTH;
        let sweeps = |few: u64, many: u64| few <= sweep::MOST_ROWS as u64 && many >= forms.gemm.lanes as u64;
        let swapped = adjoins(OUT, 0) && (shape.n > 1 || adjoins(A, 0));
        let (method, swapped) = if sweeps(shape.n, shape.m) && adjoins(A, 0) && !is_small(shape.m) {
            (Method::Sweep { along: false }, true)
        } else if is_small(if swapped { shape.m } else { shape.n }) {
            (Method::Small, swapped)
        } else if sweeps(shape.m, shape.n) && (adjoins(B, 0) || adjoins(B, 1)) {
            (Method::Sweep { along: !adjoins(B, 1) }, false)
        } else {
            (Method::Blocked, swapped)
        };
        Ok(Self { isa, forms, method, order, swapped })
    }

    /// The fastest blocking whose workspace is within `budget`, or else the smallest.
    pub fn fit(&self, size: Size, threads: usize, budget: usize) -> Fitted<'_> {
        self.fit_in(self.order, size, threads, budget)
    }

    pub fn fit_in(&self, order: Order, size: Size, threads: usize, budget: usize) -> Fitted<'_> {
        let (forms, routines) = (&self.forms, &self.forms.gemm);
        match self.method {
            Method::Dots(routine) => Fitted::Dots(Dots::new(routines, routine, size, threads, budget)),
            Method::Small => Fitted::Small(Small::new(forms, size, threads, budget)),
            Method::Sweep { along } => Fitted::Sweep(Sweep::new(forms, order, size, along, threads, budget)),
            Method::Blocked => Fitted::Blocked(Blocking::new(routines, order, size, threads, budget)),
        }
    }

    /// A bound on the workspace of the smallest blocking.
    pub fn least_bytes(&self, depth: usize) -> usize {
        let routines = &self.forms.gemm;
        match self.method {
            Method::Dots(_) => Dots::least_bytes(routines, depth),
            Method::Small => Small::least_bytes(routines, depth),
            Method::Sweep { .. } => Sweep::least_bytes(routines, self.order, depth),
            Method::Blocked => Blocking::least_bytes(routines, self.order, depth),
        }
    }
}

/// A method, fitted to one launch.
pub enum Fitted<'a> {
    Dots(Dots<'a>),
    Small(Small<'a>),
    Sweep(Sweep<'a>),
    Blocked(Blocking<'a>),
}

impl Fitted<'_> {
    pub fn shares(&self) -> Shares {
        match self {
            Self::Dots(dots) => dots.shares(),
            Self::Small(small) => small.shares(),
            Self::Sweep(sweep) => sweep.shares(),
            Self::Blocked(blocking) => blocking.shares(),
        }
    }

    /// The rows and columns of a unit.
    pub fn tile(&self) -> [usize; 2] {
        match self {
            Self::Dots(dots) => dots.tile,
            Self::Small(small) => small.tile,
            Self::Sweep(sweep) => sweep.tile,
            Self::Blocked(blocking) => blocking.tile,
        }
    }

    /// # Safety
    /// The item must exist over the unit, whose results no other thread may use, and the worker
    /// must have the bytes of [`Self::shares`].
    #[inline(always)]
    pub unsafe fn run(&self, item: &Item, unit: &Unit, worker: &Worker<'_>) {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Dots(dots) => dots.run(item, unit, worker),
                Self::Small(small) => small.run(item, unit, worker),
                Self::Sweep(sweep) => sweep.run(item, unit, worker),
                Self::Blocked(blocking) => {
                    let Item { left, right, target, stage } = item;
                    blocked::run(
                        blocking,
                        &Operands { left, right, sink: target, stage: *stage },
                        unit,
                        worker,
                    );
                }
            }
        }
    }
}
