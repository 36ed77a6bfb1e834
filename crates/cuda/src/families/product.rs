//! What the matmul kernels share: `totals.cuh` and `product.cuh`.

use truespan_core::plan::{Launch, Matrices};
use truespan_core::problem::matmul::{A, B, BIAS, LONGEST_F32_SUM, OUT, Shape};
use truespan_core::{Bindings, DType, KernelSpec, Result, Tiling};

use crate::command::Params;
use crate::program::Program;

/// The types in which a kernel sums.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub dtype: DType,
    /// Whether totals are kept in 64 bits.
    pub long: bool,
}

impl Totals {
    /// The narrowest totals that keep a sum of `terms` terms accurate.
    pub fn for_sum(dtype: DType, terms: u64) -> Self {
        Self { dtype, long: terms > LONGEST_F32_SUM }
    }

    pub fn partial_bytes(self) -> u64 {
        self.dtype.size().max(4)
    }

    pub fn total_bytes(self) -> u64 {
        if self.long { 8 } else { self.partial_bytes() }
    }

    pub fn program(self, file: &'static str) -> Program {
        Program::new(file).with("T", self.dtype).with("LONG_SUM", self.long)
    }

    /// The spec of a matmul kernel that walks M, N and K as `matrix` says.
    pub fn spec(self, name: &'static str, shape: Shape, matrix: [Tiling; 3]) -> KernelSpec {
        KernelSpec { carry_bytes: self.total_bytes(), ..KernelSpec::new(name, shape.tilings(matrix)) }
    }
}

/// Appends `Ends`. The bias is operand 3 of both matmul and conv.
pub(super) fn push_ends(params: &mut Params, launch: &Launch, bindings: &Bindings<'_>) -> Result<()> {
    let bias = launch.windows.get(BIAS);
    params.words([
        launch.resumes.into(),
        launch.finishes.into(),
        bias.map_or(Ok(0), |bias| bindings.address(bias))?,
    ]);
    params.signed([bias.map_or(0, |bias| bias.dims()[0].stride)]);
    Ok(())
}

/// One launch of a matmul.
pub(super) struct Product {
    pub out: Matrices,
    pub a: Matrices,
    pub b: Matrices,
    pub items: u64,
    pub m: u64,
    pub n: u64,
    pub k: u64,
    /// The kernel's `Product`, to which it adds its own fields.
    pub params: Params,
}

impl Product {
    pub fn new(launch: &Launch, bindings: &Bindings<'_>, totals: Totals) -> Result<Self> {
        let matrices = |operand: usize| {
            let window = &launch.windows[operand];
            bindings.address(window).map(|address| Matrices::new(address, window.extents_and_strides()))
        };
        let (out, a, b) = (matrices(OUT)?, matrices(A)?, matrices(B)?);
        let carry = match &launch.carry {
            Some(carry) => Matrices::new(bindings.address(carry)?, carry.carried_dims(totals.total_bytes())),
            None => Matrices::default(),
        };
        let (m, n, k) =
            (out.dims[Matrices::ROWS].0, out.dims[Matrices::COLUMNS].0, a.dims[Matrices::COLUMNS].0);
        let mut params = Params::default();
        params
            .divisors(out.batch())
            .words([m, n, k])
            .matrices(&out)
            .matrices(&a)
            .matrices(&b)
            .matrices(&carry);
        push_ends(&mut params, launch, bindings)?;
        Ok(Self { out, a, b, items: out.batch().iter().product(), m, n, k, params })
    }
}
