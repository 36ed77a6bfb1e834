//! The reduce family: many elements fold into few.

mod check;
mod key;

use truespan_core::problem::Problem;
use truespan_core::problem::reduce::ReduceOp;
use truespan_core::{Kernel, Result};

use crate::Cpu;

pub(crate) fn select<'a>(cpu: &'a Cpu, problem: &'a Problem, op: ReduceOp) -> Result<Box<dyn Kernel + 'a>> {
    match op {
        ReduceOp::Check(bounds) => Ok(Box::new(check::Check::new(cpu, problem, bounds)?)),
    }
}
