//! `verify` accepts every op's own result, and finds where another goes wrong.

use truespan::{DType, ErrorKind, Index, Limits, Tensor};

use crate::harness::{Arrangement, Array, Module, Subject, Target, Verdict, refusal};
use crate::table::{Options, Row};
use crate::{require, require_eq, tests};

pub fn verify(module: &mut Module<'_>) {
    module.for_each_row("", |row| row.takes_out, accepts_and_refuses);
    tests!(module; names_the_boundary_in_an_operand, names_the_boundary_in_the_scores, reads_long_rows_in_pieces);
}

fn accepts_and_refuses(target: &Target, row: &Row, dtype: DType) -> Verdict {
    let edges = row.edges.iter().filter(|_| target.is_host());
    let mut found = 0;
    for case in row.small.iter().chain(&row.degenerate).chain(edges) {
        let subject = Subject::new(target, row, case, dtype);
        let setup = subject.all(&Arrangement::Reversed);
        let views: Vec<Tensor> = subject.place(&setup)?.into_iter().map(|input| input.view).collect();
        let call = || case.op.call(&views, dtype, Options::new(target.device, Limits::NONE));
        let during = |cause: truespan::Error| crate::harness::Stop::from(cause).during(&subject);
        let right = call().run()?;
        call().verify(&right).map_err(during)?;

        // The top two bits hold a float's sign and its greatest power of two.
        let mut bytes = right.to_bytes()?;
        let Some(last) = bytes.last_mut() else { continue };
        *last ^= if right.dtype() == DType::Bool { 1 } else { 0xc0 };
        if let Err(mismatch) =
            call().verify(&Array::new(right.shape(), right.dtype(), bytes).on(target.device)?)
        {
            let index: Vec<u64> = right.shape().iter().map(|extent| extent - 1).collect();
            require_eq!(mismatch.damage().map(|damage| &damage.index), Some(&index));
            found += 1;
        }
    }
    require!(found >= row.small.len(), "only {found} spoiled results were refused");
    Ok(())
}

fn zero(view: &Tensor) -> Verdict {
    Ok(truespan::full(view.shape(), 0, view.dtype()).out(view).run().map(drop)?)
}

/// As in the founding matvec, the rows that start past a boundary are wrong.
fn names_the_boundary_in_an_operand(target: &Target) -> Verdict {
    let random = |shape: &[u64]| truespan::random::normal(shape, 1).on(target.device).run();
    let (a, v) = (random(&[9001, 3001])?.narrow(1, 1000, 1001)?, random(&[1001])?);
    let y = truespan::matmul(&a, &v).run()?;
    require!(truespan::matmul(&a, &v).verify(&y).run()? < 300, "too many rows were recomputed");
    let first = (1u64 << 24).div_ceil(3001);
    zero(&y.narrow(0, first, 9001 - first)?)?;
    let mismatch = refusal(truespan::matmul(&a, &v).verify(&y).run(), ErrorKind::Mismatch)?;
    let damage = mismatch.damage().cloned().unwrap_or_default();
    require_eq!((damage.index, damage.boundaries), (vec![first], vec!["2^24 elements of a".to_owned()]));
    Ok(())
}

/// The scores are in another order than the result.
fn names_the_boundary_in_the_scores(target: &Target) -> Verdict {
    let q = truespan::random::normal(&[1, 150, 7, 8], 1).on(target.device).run()?;
    let call = || truespan::attention(&q, &q, &q).layout(truespan::AttentionLayout::Bshd);
    let y = call().run()?;
    let row = (1i64 << 16) / 150;
    zero(&y.slice(&[Index::ALL, Index::range(row % 150, 150), Index::At(row / 150)])?)?;
    zero(&y.slice(&[Index::ALL, Index::ALL, Index::range(row / 150 + 1, 7)])?)?;
    let damage = refusal(call().verify(&y).run(), ErrorKind::Mismatch)?.damage().cloned().unwrap_or_default();
    require_eq!(damage.index, [0, row as u64 % 150, row as u64 / 150, 0]);
    require_eq!(damage.boundaries, ["2^16 elements of the scores"]);
    Ok(())
}

fn reads_long_rows_in_pieces(target: &Target) -> Verdict {
    let x = truespan::random::integers(0, 9, &[3, 1_000_003], 1).dtype(DType::I32).on(target.device).run()?;
    let sums = truespan::cumsum(&x).run()?;
    truespan::cumsum(&x).verify(&sums).run()?;
    zero(&sums.narrow(0, 2_345_678, 3_000_009 - 2_345_678)?)?;
    let mismatch = refusal(truespan::cumsum(&x).verify(&sums).run(), ErrorKind::Mismatch)?;
    let damage = mismatch.damage().cloned().unwrap_or_default();
    require_eq!((damage.index, damage.boundaries.len()), (vec![2_345_678], 0));
    Ok(())
}
