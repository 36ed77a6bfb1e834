//! Which kernel takes a problem, and the commands for each of its launches. Nothing here needs a GPU.

mod attention;
mod check;
mod chunked;
mod conv;
#[cfg(test)]
mod every_kernel;
mod gemm;
mod hopper_attention;
mod hopper_gemm;
mod map;
mod product;
mod transpose;

use truespan_core::plan::Launch;
use truespan_core::problem::reduce::ReduceOp;
use truespan_core::problem::{Family, Problem, matmul};
use truespan_core::{Bindings, KernelSpec, Result};

use crate::command::Command;

/// What kernels are chosen by.
#[derive(Clone, Copy)]
pub(crate) struct Card {
    pub is_hopper: bool,
    pub multiprocessors: u64,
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
        Family::Conv => Box::new(conv::Conv::new(problem)),
        Family::Attention(scores) => {
            match hopper_attention::HopperAttention::for_problem(problem, scores, card) {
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
    } else if shape.m <= chunked::FEW_ROWS {
        Box::new(chunked::Chunked::few_rows(problem))
    } else {
        Box::new(gemm::Gemm::new(problem))
    }
}
