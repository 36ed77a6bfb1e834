//! A matrix of up to 14 GB times a vector, whole and in column slices.

use std::ops::Range;

use rayon::prelude::*;
use truespan::{DType, Tensor};
use truespan_oracle::{Format, Value};

use super::boundaries::Rows;
use super::host::{Host, require_generated, require_match};
use super::session::{Checked, Evidence, Session, Work, require};

const ROWS: u64 = 12347;
const COLUMNS: [u64; 12] =
    [12000, 24000, 48000, 96000, 144_000, 168_000, 174_000, 192_000, 216_000, 240_000, 264_000, 288_000];
/// The f64 reference is made this many rows at a time, which stay below 2^31 bytes.
const BAND_ROWS: u64 = ROWS.div_ceil(16);
/// The error allowed, as a share of the largest output.
const TOLERANCE: f64 = 1e-6;
const MATRIX_SEED: u64 = 1;
const VECTOR_SEED: u64 = 2;

pub fn cases(session: &Session<'_>) -> Checked<()> {
    let sizes = session.choose_sizes("n =", &COLUMNS, 4 * ROWS + 8 * BAND_ROWS);
    let widest = sizes[sizes.len() - 1];
    session.observer.working_on(format!("making f32[{ROWS}, {widest}]"));
    let values = session.normal(&[ROWS * widest], DType::F32, MATRIX_SEED)?;
    require_generated(&values, MATRIX_SEED, Rows::of(&values).telling_elements())?;
    let band = session.zeros(&[BAND_ROWS * widest], DType::F64)?;
    for n in sizes {
        let a = values.narrow(0, 0, ROWS * n)?.reshape(&[ROWS, n])?;
        let v = session.normal(&[n, 1], DType::F32, VECTOR_SEED)?;
        let name = format!("{a} @ {v}");
        session.case(name, || product(session, &a, &v, 0..n, &band));
        // The last two slices start off every vector boundary.
        for edges in [0, n / 4, n / 2 + 1, 3 * n / 4 + 2, n].windows(2) {
            let name = format!("{a}, columns {}:{}", edges[0], edges[1]);
            session.case(name, || product(session, &a, &v, edges[0]..edges[1], &band));
        }
    }
    Ok(())
}

fn product(
    session: &Session<'_>,
    parent: &Tensor,
    v: &Tensor,
    columns: Range<u64>,
    band: &Tensor,
) -> Checked<Evidence> {
    let width = columns.end - columns.start;
    let (a, v) = (parent.narrow(1, columns.start, width)?, v.narrow(0, columns.start, width)?);
    let (runs, mut first_bits) = (if session.settings.full { 20 } else { 3 }, None);
    let y = session.zeros(&[ROWS, 1], DType::F32)?;
    let measurement =
        session.measure_each(truespan::matmul(&a, &v), &y, Work::Bytes(4 * a.count()), runs, || {
            let bits = y.to_bytes()?;
            require!(*first_bits.get_or_insert_with(|| bits.clone()) == bits, "two runs gave different bits");
            Ok(())
        })?;
    let (y, reference) = (Host::download(&y)?.values, in_f64(session, &a, &v, band)?);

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
    for (row, (seen, expected)) in y.iter().zip(&reference).enumerate() {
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

/// Every row of the product, summed on the device in f64.
fn in_f64(session: &Session<'_>, a: &Tensor, v: &Tensor, band: &Tensor) -> Checked<Vec<f64>> {
    let v = truespan::copy(v).dtype(DType::F64).run()?;
    let y = session.zeros(&[ROWS, 1], DType::F64)?;
    for first in (0..ROWS).step_by(BAND_ROWS as usize) {
        let rows = BAND_ROWS.min(ROWS - first);
        let narrow = a.narrow(0, first, rows)?;
        let wide = band.narrow(0, 0, narrow.count())?.reshape(narrow.shape())?;
        truespan::copy(&narrow).dtype(DType::F64).out(&wide).run()?;
        truespan::matmul(&wide, &v).out(&y.narrow(0, first, rows)?).limits(session.limits()).run()?;
    }
    Ok(y.to_vec()?)
}
