//! Which kernel takes a problem, and the commands for each of its launches. Nothing here needs a GPU.

mod ampere_gemm;
mod attention;
mod check;
mod chunked;
mod conv;
mod depthwise;
mod elementwise;
#[cfg(test)]
mod every_kernel;
mod fold;
mod gemm;
mod heads;
mod hopper_gemm;
mod map;
mod packed_mask;
mod product;
mod scatter;
mod sorted_updates;
mod stencil;
mod take;
mod tensor_attention;
mod tensor_conv;
mod transpose;

use truespan_core::plan::Launch;
use truespan_core::problem::index::IndexOp;
use truespan_core::problem::reduce::ReduceOp;
use truespan_core::problem::{Family, Problem, matmul};
use truespan_core::{Bindings, DType, KernelSpec, Result};

use crate::command::Command;

/// The instructions that kernels may multiply halves with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cores {
    /// Those of every card.
    General,
    /// mma.sync, on sm_80 and later, within the 99 KB of shared memory that all of those have.
    Mma,
    /// wgmma and the copy engine, on sm_90.
    Hopper,
}

/// What kernels are chosen by.
#[derive(Clone, Copy)]
pub(crate) struct Card {
    pub cores: Cores,
    pub multiprocessors: u64,
}

impl Card {
    /// Whether it has tensor cores for `dtype`.
    fn multiplies(self, dtype: DType) -> bool {
        self.cores > Cores::General && matches!(dtype, DType::F16 | DType::BF16)
    }
}

/// Takes the commands of a launch, in order.
pub(crate) type Submit<'s> = dyn FnMut(Command) -> Result<()> + 's;

/// A [`Kernel`](truespan_core::Kernel) that describes its launches instead of running them.
pub(crate) trait Recipe {
    fn spec(&self) -> &KernelSpec;

    fn workspace(&self, _extents: &[u64]) -> u64 {
        0
    }

    fn commands(&self, launch: &Launch, bindings: &Bindings<'_>, submit: &mut Submit<'_>) -> Result<()>;
}

pub(crate) fn select(problem: &Problem, card: Card) -> Box<dyn Recipe + '_> {
    match problem.family {
        Family::Map(op) => match transpose::Transpose::for_problem(problem) {
            Some(transpose) => Box::new(transpose),
            None => Box::new(map::Map::new(problem, op)),
        },
        Family::Reduce(ReduceOp::Check(bounds)) => Box::new(check::Check::new(problem, bounds, card)),
        Family::Matmul => select_matmul(problem, card),
        Family::Elementwise(formula) => Box::new(elementwise::Elementwise::new(problem, formula)),
        Family::Fold(folding) => Box::new(fold::Fold::new(problem, folding)),
        Family::Index(IndexOp::Take) => Box::new(take::Take::new(problem)),
        Family::Index(IndexOp::Scatter { adds }) => Box::new(scatter::Scatter::new(problem, adds)),
        Family::Stencil(op) => match depthwise::Depthwise::for_problem(problem, op) {
            Some(depthwise) => Box::new(depthwise),
            None => Box::new(stencil::Stencil::new(problem, op)),
        },
        Family::Conv => match tensor_conv::TensorConv::for_problem(problem, card) {
            Some(conv) => Box::new(conv),
            None => Box::new(conv::Conv::new(problem)),
        },
        Family::Attention(scores) => {
            match tensor_attention::TensorAttention::for_problem(problem, scores, card) {
                Some(attention) => Box::new(attention),
                None => Box::new(attention::Attention::new(problem, scores)),
            }
        }
    }
}

/// Only the last choice reads M, and both its kernels sum in one order.
fn select_matmul(problem: &Problem, card: Card) -> Box<dyn Recipe + '_> {
    let shape = matmul::Shape::of(problem);
    if shape.n <= matmul::FEW_COLUMNS {
        Box::new(chunked::Chunked::few_columns(problem))
    } else if let Some(gemm) = hopper_gemm::HopperGemm::for_problem(problem, card) {
        Box::new(gemm)
    } else if let Some(gemm) = ampere_gemm::AmpereGemm::for_problem(problem, card) {
        Box::new(gemm)
    } else if shape.m <= chunked::FEW_ROWS {
        Box::new(chunked::Chunked::few_rows(problem))
    } else {
        Box::new(gemm::Gemm::new(problem))
    }
}
