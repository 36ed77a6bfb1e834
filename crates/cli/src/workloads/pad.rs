//! Rows of 3 bytes padded to 16, so that the output's span passes 2^31 and 2^32.

use rayon::prelude::*;
use truespan::{DType, Tensor};
use truespan_oracle::{Expected, Format, Padding, Source, Value};

use super::Measurement;
use super::boundaries::Rows;
use super::host::{Host, require_match};
use super::session::{Checked, Evidence, Session, Work, require};

const GIVEN: u64 = 3;
const PADDED: u64 = 16;
const BROADCAST_ROWS: u64 = (1 << 27) + 1;
const DENSE_ROWS: u64 = (1 << 28) + 1;
/// How many rows are made, or brought to the host, at a time.
const BAND_ROWS: u64 = 1 << 18;
const SEED: u64 = 3;

pub fn cases(session: &Session<'_>) -> Checked<()> {
    for rows in session.choose_sizes("broadcast, rows =", &[BROADCAST_ROWS], PADDED) {
        session.case(format!("u8[1, {GIVEN}] broadcast to {rows} rows, to {PADDED} columns"), || {
            broadcast(session, rows)
        });
    }
    for rows in session.choose_sizes("dense, rows =", &[DENSE_ROWS], GIVEN + PADDED) {
        session.case(format!("u8[{rows}, {GIVEN}] to {PADDED} columns"), || dense(session, rows));
    }
    Ok(())
}

fn run(session: &Session<'_>, x: &Tensor, bytes_per_row: u64) -> Checked<(Tensor, Measurement)> {
    let call = || truespan::pad(x, &[(0, 0), (0, PADDED - GIVEN)]);
    let out = session.output_of(&call())?;
    let measurement = session.measure(call(), &out, Work::Bytes(x.shape()[0] * bytes_per_row))?;
    Ok((out, measurement))
}

fn expected_row(x: &Host) -> [Value; PADDED as usize] {
    std::array::from_fn(|column| {
        truespan_oracle::pad(x, &[0, 0], Padding::Constant(Value::Int(0)), &[0, column as u64])
    })
}

fn bands(rows: u64) -> Vec<(u64, u64)> {
    (0..rows).step_by(BAND_ROWS as usize).map(|first| (first, BAND_ROWS.min(rows - first))).collect()
}

fn broadcast(session: &Session<'_>, rows: u64) -> Checked<Evidence> {
    let row = Tensor::from_slice(&[1u8, 2, 3], &[1, GIVEN])?;
    let (out, measurement) =
        run(session, &row.to_device(session.settings.device)?.broadcast_to(&[rows, GIVEN])?, PADDED)?;
    let expected = expected_row(&Host::download(&row)?).map(|value| value.whole() as u8);
    bands(rows).into_par_iter().try_for_each(|(first, length)| {
        for (seen, row) in out.narrow(0, first, length)?.to_bytes()?.as_chunks().0.iter().zip(first..) {
            require!(*seen == expected, "out[{row}] is {seen:?}, but should be {expected:?}");
        }
        Checked::Ok(())
    })?;
    Ok((measurement, vec![format!("oracle on every row, {}", Rows::of(&out).reach())]))
}

/// Equal rows cannot show that one came from the wrong place; these can.
fn dense(session: &Session<'_>, rows: u64) -> Checked<Evidence> {
    let x = session.zeros(&[rows, GIVEN], DType::U8)?;
    for (first, length) in bands(rows) {
        let random =
            truespan::random::normal(&[length, GIVEN], SEED).offset(first * GIVEN).on(x.device()).run()?;
        let low_bytes = random.reinterpret(DType::I32)?;
        truespan::copy(&low_bytes).dtype(DType::U8).out(&x.narrow(0, first, length)?).run()?;
    }
    let (out, measurement) = run(session, &x, GIVEN + PADDED)?;
    let sampled = Rows::of(&out).telling_rows(500);
    for &row in &sampled {
        let seen = Host::download_row(&out, row)?;
        for (value, column) in expected_row(&Host::download_row(&x, row)?).into_iter().zip(0..) {
            require_match(
                seen.at(&[0, column]),
                Expected::exactly(value, Format::Unsigned(8)),
                "out",
                &[row, column],
            )?;
        }
    }
    Ok((measurement, vec![format!("oracle on {} rows, {}", sampled.len(), Rows::of(&out).reach())]))
}
