//! A video model's attention, whose score matrix would take up to 127 GB.

use rayon::prelude::*;
use truespan::{AttentionLayout, DType, Tensor};
use truespan_oracle::Source;

use super::Measurement;
use super::boundaries::Rows;
use super::host::{Host, format_of, require_finite, require_match};
use super::session::{Checked, Evidence, Session, USUAL_RUNS, Work};

const HEADS: u64 = 56;
const HEAD_DIM: u64 = 128;
const LENGTHS: [u64; 6] = [6500, 9122, 12362, 14339, 26358, 33654];
/// The shortest length whose scores pass 2^32.
const FIRST_PAST_32_BITS: u64 = 9122;
const SECONDS_PER_CASE: f64 = 30.0;
const TRIAL_LENGTH: u64 = 2048;
const TRIAL_HEADS: u64 = 4;

#[derive(Clone, Copy)]
struct Size {
    dtype: DType,
    heads: u64,
    length: u64,
    layout: AttentionLayout,
}

pub fn cases(session: &Session<'_>) -> Checked<()> {
    session.half_dtypes().iter().try_for_each(|&dtype| cases_in(session, dtype))
}

fn cases_in(session: &Session<'_>, dtype: DType) -> Checked<()> {
    for longest in
        session.choose_sizes(&format!("{dtype}, S ="), &LENGTHS, 4 * HEADS * HEAD_DIM * dtype.size())
    {
        let shorter = if session.settings.full { longest } else { longest.min(FIRST_PAST_32_BITS) };
        for (length, layout) in [(longest, AttentionLayout::Bhsd), (shorter, AttentionLayout::Bshd)] {
            let size = Size { dtype, heads: HEADS, length, layout };
            let trial =
                || Ok(Size { heads: TRIAL_HEADS, length: TRIAL_LENGTH.min(length), ..size }.run(session)?.2);
            let heads = session.parts_in(SECONDS_PER_CASE, (HEADS, size.flops_per_head()), trial)?;
            if heads < HEADS {
                session
                    .skip(size.name(), format!("there is time for {heads} heads; --full runs all {HEADS}"));
            }
            let size = Size { heads, ..size };
            session.case(size.name(), || size.judge(session));
        }
    }
    Ok(())
}

impl Size {
    /// Takes batch, heads, sequence and head dim to the layout's order, and back.
    fn axes(self) -> [usize; 4] {
        if self.layout == AttentionLayout::Bhsd { [0, 1, 2, 3] } else { [0, 2, 1, 3] }
    }

    fn shape(self) -> [u64; 4] {
        self.axes().map(|axis| [1, self.heads, self.length, HEAD_DIM][axis])
    }

    fn name(self) -> String {
        format!("{}{:?}, {}", self.dtype, self.shape(), format!("{:?}", self.layout).to_lowercase())
    }

    fn flops_per_head(self) -> u64 {
        4 * self.length * self.length * HEAD_DIM
    }

    fn run(self, session: &Session<'_>) -> Checked<([Tensor; 3], Tensor, Measurement)> {
        let input = |seed| session.normal(&self.shape(), self.dtype, seed);
        let (q, k, v) = (input(7)?, input(8)?, input(9)?);
        let call = || truespan::attention(&q, &k, &v).layout(self.layout);
        let out = session.output_of(&call())?;
        let mut runs = USUAL_RUNS;
        // Many adapters have no matrix units for bf16. A few rows compile its kernel, and one run is timed.
        if session.is_on_wgpu() && self.dtype == DType::BF16 {
            let few = |all: &Tensor| all.narrow(self.axes()[2], 0, self.length.min(HEAD_DIM));
            truespan::attention(&few(&q)?, &few(&k)?, &few(&v)?).layout(self.layout).run()?;
            runs = 1..=1;
        }
        let work = Work::Flops(self.heads * self.flops_per_head());
        let measurement = session.measure_each(call(), &out, work, runs, || Ok(()))?;
        Ok(([q, k, v], out, measurement))
    }

    fn judge(self, session: &Session<'_>) -> Checked<Evidence> {
        let ([q, k, v], out, measurement) = self.run(session)?;
        require_finite(&out)?;
        // A library that stores the scores may do so in bf16 or in f32.
        let scores =
            |element_bytes| Rows { rows: self.heads * self.length, row_length: self.length, element_bytes };
        let sampled = Vec::from_iter(&scores(2).telling_rows(4) | &scores(4).telling_rows(0));
        sampled.par_chunk_by(|a, b| a / self.length == b / self.length).try_for_each(|rows| {
            let head = rows[0] / self.length;
            let of_head = |all: &Tensor| all.transpose(&self.axes())?.narrow(1, head, 1);
            let (k, v) = (Host::download(&of_head(&k)?)?, Host::download(&of_head(&v)?)?);
            rows.par_iter().map(|row| row % self.length).try_for_each(|query| {
                let of_query = |all| Host::download(&of_head(all)?.narrow(2, query, 1)?);
                let (q, seen) = (of_query(&q)?, of_query(&out)?);
                let expected =
                    truespan_oracle::Attention::default().row([&q, &k, &v], format_of(&out), &[0; 4]);
                expected.into_iter().zip(0..).try_for_each(|(expected, column)| {
                    let at = self.axes().map(|axis| [0, head, query, column][axis]);
                    require_match(seen.at(&[0, 0, 0, column]), expected, "out", &at)
                })
            })
        })?;
        Ok((measurement, vec![format!("oracle on {} rows; scores {}", sampled.len(), scores(2).reach())]))
    }
}
