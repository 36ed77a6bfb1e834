//! Every op against the oracle, on any view, with poisoned memory and guard bands throughout.

use std::iter::repeat_n;

use truespan::DType;

use crate::harness::{Arrangement, Module, Subject, Target, Verdict, hash};
use crate::table::Row;

const MIXTURES: u64 = 4;

pub fn small_values(module: &mut Module<'_>) {
    module.for_each_row("", |_| true, dense);
}

pub fn small_views(module: &mut Module<'_>) {
    module.for_each_row("", |_| true, arranged);
    module.for_each_row("_broadcast", |row| !row.small[0].shapes.is_empty(), broadcast);
}

pub fn edges(module: &mut Module<'_>) {
    module.for_each_row("", |_| true, at_edges);
    module.for_each_row("_long", |row| !row.long.is_empty(), long);
}

fn dense(target: &Target, row: &Row, dtype: DType) -> Verdict {
    for case in row.small.iter().chain(&row.degenerate) {
        let subject = Subject::new(target, row, case, dtype);
        subject.verify(&subject.plain())?;
        subject.verify(&subject.all(&Arrangement::Sliced))?;
    }
    Ok(())
}

/// Each arrangement on all operands and on each alone, and some mixtures.
fn arranged(target: &Target, row: &Row, dtype: DType) -> Verdict {
    let arrangements = Arrangement::ordinary(target.is_host());
    for (index, case) in row.small.iter().chain(&row.degenerate).enumerate() {
        let subject = Subject::new(target, row, case, dtype);
        let operands = subject.operands().len();
        for arrangement in &arrangements {
            subject.verify(&subject.all(arrangement))?;
            for operand in (0..operands).filter(|_| operands > 1 && index < row.small.len()) {
                subject.verify(&subject.plain().with(operand, arrangement.clone()))?;
            }
        }
        for mixture in 0..MIXTURES {
            let pick = |operand| hash(index as u64 * MIXTURES + mixture, operand as u64) as usize;
            let mixed = (0..operands).fold(subject.plain(), |setup, operand| {
                setup.with(operand, arrangements[pick(operand) % arrangements.len()].clone())
            });
            subject.verify(&mixed)?;
        }
    }
    Ok(())
}

/// Each axis of each input with a stride of zero.
fn broadcast(target: &Target, row: &Row, dtype: DType) -> Verdict {
    for case in &row.small {
        let subject = Subject::new(target, row, case, dtype);
        for (operand, shape) in case.shapes.iter().enumerate() {
            for (axis, &extent) in shape.iter().enumerate().filter(|(_, extent)| **extent > 1) {
                let mut inputs = subject.inputs.clone();
                inputs[operand] = inputs[operand].take(axis, repeat_n(0, extent as usize));
                subject
                    .with_inputs(inputs)
                    .verify(&subject.plain().with(operand, Arrangement::Broadcast(axis)))?;
            }
        }
    }
    Ok(())
}

fn long(target: &Target, row: &Row, dtype: DType) -> Verdict {
    let mut subjects = row.long.iter().map(|case| Subject::new(target, row, case, dtype));
    subjects.try_for_each(|subject| subject.verify(&subject.plain()).map(drop))
}

/// The arrangements that kernels are chosen by.
fn at_edges(target: &Target, row: &Row, dtype: DType) -> Verdict {
    let subjects = row.edges.iter().map(|case| Subject::new(target, row, case, dtype));
    for subject in subjects.filter(|subject| !subject.is_refused()) {
        subject.verify(&subject.plain())?;
        subject.verify(&subject.all(&Arrangement::Pitched))?;
        let operands = subject.operands();
        let rank = operands.iter().map(|(shape, _)| shape.iter().filter(|&&extent| extent > 1).count()).max();
        if rank > Some(1) {
            subject.verify(&subject.all(&Arrangement::Transposed))?;
            subject.verify(&subject.plain().with(0, Arrangement::ChannelsInnermost))?;
            for operand in (0..operands.len().min(2)).filter(|_| operands.len() > 1) {
                subject.verify(&subject.plain().with(operand, Arrangement::Transposed))?;
            }
        }
    }
    Ok(())
}
