//! A matrix of up to 14 GB times a vector, whole and in column slices.

use std::ops::Range;

use rayon::prelude::*;
use truespan::{DType, Tensor};
use truespan_oracle::{Format, Value};

use super::boundaries::Rows;
use super::host::{Host, require_generated, require_match};
use super::products::{Sliced, slice_edges, sliced_products};
use super::session::{Checked, Evidence, Session, Work, require};

const ROWS: u64 = 12347;
const COLUMNS: [u64; 12] =
    [12000, 24000, 48000, 96000, 144_000, 168_000, 174_000, 192_000, 216_000, 240_000, 264_000, 288_000];
/// The error allowed, as a share of the largest output.
const TOLERANCE: f64 = 1e-6;
const MATRIX_SEED: u64 = 1;
const VECTOR_SEED: u64 = 2;

pub fn cases(session: &Session<'_>) -> Checked<()> {
    let sizes = session.choose_sizes("n =", &COLUMNS, 4 * (ROWS + 1));
    let widest = sizes[sizes.len() - 1];
    session.observer.working_on(format!("making f32[{ROWS}, {widest}]"));
    let values = session.normal(&[ROWS * widest], DType::F32, MATRIX_SEED)?;
    require_generated(&values, MATRIX_SEED, Rows::of(&values).telling_elements())?;
    let vector = session.normal(&[widest, 1], DType::F32, VECTOR_SEED)?;
    session.observer.working_on("multiplying in f64 on the host".into());
    let references = sliced_products(&values, &vector.to_vec()?, ROWS, &sizes)?;
    for (n, reference) in sizes.into_iter().zip(references) {
        let (a, v) = (values.narrow(0, 0, ROWS * n)?.reshape(&[ROWS, n])?, vector.narrow(0, 0, n)?);
        let of_slices = |slices: Range<usize>| -> Vec<f64> {
            reference.iter().map(|row: &Sliced| row[slices.clone()].iter().sum()).collect()
        };
        let edges = slice_edges(n);
        session.case(format!("{a} @ {v}"), || product(session, &a, &v, 0..n, &of_slices(0..edges.len() - 1)));
        for (at, edges) in edges.windows(2).enumerate() {
            let name = format!("{a}, columns {}:{}", edges[0], edges[1]);
            session.case(name, || product(session, &a, &v, edges[0]..edges[1], &of_slices(at..at + 1)));
        }
    }
    Ok(())
}

fn product(
    session: &Session<'_>,
    parent: &Tensor,
    v: &Tensor,
    columns: Range<u64>,
    reference: &[f64],
) -> Checked<Evidence> {
    let width = columns.end - columns.start;
    let (a, v) = (parent.narrow(1, columns.start, width)?, v.narrow(0, columns.start, width)?);
    let (runs, mut first_bits) = (if session.settings.full { 20 } else { 3 }, None);
    let y = session.zeros(&[ROWS, 1], DType::F32)?;
    let measurement = session.measure_each(
        truespan::matmul(&a, &v),
        &y,
        Work::Bytes(4 * a.count()),
        runs..=runs,
        || {
            let bits = y.to_bytes()?;
            require!(*first_bits.get_or_insert_with(|| bits.clone()) == bits, "two runs gave different bits");
            Ok(())
        },
    )?;
    let y = Host::download(&y)?.values;

    let (shape, v) = (Rows::of(parent), Host::download(&v)?);
    let sampled = shape.telling_rows(8);
    sampled.par_iter().try_for_each(|&row| {
        let a = Host::download_row(&a, row)?;
        let expected = |format| truespan_oracle::matmul(&a, &v, format, &[0, 0]);
        require_match(Value::Float(y[row as usize]), expected(Format::F32), "out", &[row, 0])?;
        require_match(
            Value::Float(reference[row as usize]),
            expected(Format::F64),
            "the f64 product",
            &[row, 0],
        )
    })?;

    let largest = reference.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let mut worst = 0.0;
    for (row, (seen, expected)) in y.iter().zip(reference).enumerate() {
        let error = (seen - expected).abs() / largest;
        require!(
            error < TOLERANCE,
            "out[{row}, 0] is {seen}, not {expected}: off by {error:.1e} of the largest"
        );
        worst = error.max(worst);
    }
    let notes = vec![
        format!("every row within {worst:.1e} of the largest against f64; the same bits on {runs} runs"),
        format!("oracle on {} rows, {}", sampled.len(), shape.reach()),
    ];
    Ok((measurement, notes))
}
