//! The search for bad values in latents, with some planted on both sides of each boundary.

use truespan::{DType, Findings, Tensor};
use truespan_oracle::{Value, coordinates, from_fn};

use super::boundaries::Rows;
use super::host::{format_of, require_generated};
use super::session::{Checked, Evidence, Session, USUAL_RUNS, Work, require};

/// A prime, so that no boundary falls at the start of a row.
const COLUMNS: u64 = 4099;
/// Just past 2^31 and 2^32 elements.
const ROWS: [u64; 2] = [(1 << 31) / COLUMNS + 2, (1 << 32) / COLUMNS + 2];
/// The generator gives nothing as far from zero as this.
const BOUND: f64 = 8.0;
const PLANTS: [f64; 5] = [f64::NAN, f64::INFINITY, 9.0, f64::NEG_INFINITY, -100.0];
const SEED: u64 = 10;

pub fn cases(session: &Session<'_>) -> Checked<()> {
    let dtypes = [DType::BF16, DType::F16, DType::F32];
    for &dtype in if session.settings.full { &dtypes[..] } else { &dtypes[..1] } {
        for rows in session.choose_sizes(&format!("{dtype}, rows ="), &ROWS, COLUMNS * dtype.size()) {
            session
                .case(format!("{dtype}[{rows}, {COLUMNS}] within ±{BOUND}"), || judge(session, rows, dtype));
        }
    }
    if !session.settings.full {
        session.leave_to_full("f16, f32".into());
    }
    Ok(())
}

fn findings(x: &Tensor) -> truespan::Result<Findings> {
    match truespan::check(x).min(-BOUND).max(BOUND).run() {
        Ok(_) => Ok(Findings::default()),
        Err(cause) => cause.findings().cloned().ok_or(cause),
    }
}

fn judge(session: &Session<'_>, rows: u64, dtype: DType) -> Checked<Evidence> {
    let x = session.normal(&[rows, COLUMNS], dtype, SEED)?;
    let places = Rows::of(&x).telling_elements();
    require_generated(&x, SEED, places.iter().copied())?;
    session.tamper(&x);
    let scratch_bytes = truespan::check(&x).explain()?.scratch_bytes;
    let measurement =
        session.time(scratch_bytes, Work::Bytes(x.count() * dtype.size()), USUAL_RUNS, || {
            let (found, seconds) = session.seconds(|| findings(&x))?;
            require!(found == Findings::default(), "a clean tensor gave {found:?}");
            Ok(seconds)
        })?;

    // From the last place to the first, so that each in turn is the first bad value.
    let (flat, mut planted) = (x.reshape(&[x.count()])?, Vec::new());
    for (&place, &value) in places.iter().rev().zip(PLANTS.iter().cycle()) {
        truespan::full(&[1], value, dtype).out(&flat.narrow(0, place, 1)?).run()?;
        planted.push(Value::Float(value));
        let plants = from_fn(&[planted.len() as u64], |at| planted[at[0] as usize]);
        let bad = truespan_oracle::check(
            &plants,
            format_of(&x),
            Some(Value::Float(-BOUND)),
            Some(Value::Float(BOUND)),
        );
        let expected = ([bad.nan, bad.infinite, bad.out_of_range], coordinates(x.shape(), place));
        let Findings { nan, infinite, out_of_range, index, .. } = findings(&x)?;
        let seen = ([nan, infinite, out_of_range], index);
        require!(seen == expected, "the counts and first index are {seen:?}, but should be {expected:?}");
    }
    let note = format!("clean, then found each of {} planted values, {}", places.len(), Rows::of(&x).reach());
    Ok((measurement, vec![note]))
}
