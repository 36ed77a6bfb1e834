//! Checks that say where a tensor went bad.

use truespan_core::problem::reduce::{self, Bounds, Tally};
use truespan_core::problem::{View, map};
use truespan_core::{Context, DType, Error, Findings, Result, Scalar, ensure};
use truespan_oracle::Expected;

use crate::audit::{Anatomy, Audited, Given};
use crate::element::as_bytes_mut;
use crate::execute::{self, Setting};
use crate::ops::{Definition, Output, Work};
use crate::{Call, Limits, Tensor, transfer};

/// The op of [`check`].
pub struct Check {
    min: Option<Scalar>,
    max: Option<Scalar>,
    label: Option<String>,
}

/// Looks for NaN, infinity and values out of range, in one pass, and waits for the answer.
///
/// Running it returns `x`, or an error whose [`findings`](Error::findings) say what was found.
pub fn check(x: &Tensor) -> Call<'_, Check> {
    Call::new(Check { min: None, max: None, label: None }, [x])
}

/// [`check`], for a call that already holds `x`. It is no part of that call's plan, so it takes
/// neither its limits nor its memory.
pub(crate) fn check_held(x: &Tensor, min: i64, max: i64, setting: &Setting<'_>) -> Result<()> {
    let op = Check { min: Some(min.into()), max: Some(max.into()), label: None };
    let setting = &Setting { limits: Limits::NONE, allocator: None, ..*setting };
    let Output { layout, dtype, .. } = op.output(&[x.view()])?;
    let tally = setting.allocate(layout, dtype, x.device())?;
    execute::run(&op, std::slice::from_ref(x), &tally, x.device(), setting)?;
    op.conclude(&[x], tally, setting.context).map(drop)
}

impl Call<'_, Check> {
    /// The least value allowed. For a float tensor it is rounded to the tensor's dtype.
    pub fn min(mut self, min: impl Into<Scalar>) -> Self {
        self.op.min = Some(min.into());
        self
    }

    /// The greatest value allowed. For a float tensor it is rounded to the tensor's dtype.
    pub fn max(mut self, max: impl Into<Scalar>) -> Self {
        self.op.max = Some(max.into());
        self
    }

    /// What the error calls the tensor.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.op.label = Some(name.into());
        self
    }
}

impl Definition for Check {
    fn name(&self) -> &'static str {
        "check"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let dtype = inputs[0].dtype;
        ensure!(dtype.is_numeric(), DType, "values of {dtype} cannot be judged; cast them first");
        Bounds::new(dtype, self.min, self.max)?;
        Output::new(&[Tally::WORDS], DType::U64)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let View { layout, dtype } = inputs[0];
        if layout.is_empty() {
            return Ok(Work::generating(map::fill(out, 0)));
        }
        // A broadcast's elements are read once, and counted as often as they repeat.
        let once = View { layout: &layout.without_repeats()?, dtype };
        Ok(Work::of(reduce::check(once, Bounds::new(dtype, self.min, self.max)?)?, 0..1))
    }

    fn takes_out(&self) -> bool {
        false
    }

    fn conclude(&self, inputs: &[&Tensor], out: Tensor, context: Context<'_>) -> Result<Tensor> {
        let mut words = [0u64; 4];
        transfer::read_bytes(&out, as_bytes_mut(&mut words), context)?;
        let (x, tally) = (inputs[0], Tally::from_words(words));
        if tally == Tally::default() {
            return Ok(x.clone());
        }
        let once = x.layout.without_repeats()?;
        let repeats = x.count() / once.count();
        let mut findings = Findings::default();
        findings.nan = tally.nan * repeats;
        findings.infinite = tally.infinite * repeats;
        findings.out_of_range = tally.out_of_range * repeats;
        findings.index = once.coordinates(!tally.not_first);
        let Findings { nan, infinite, out_of_range, index, .. } = &findings;
        let message = format!(
            "{} has {nan} NaN, {infinite} infinite and {out_of_range} out-of-range values, the first at index \
             {index:?}; look at the op that made it",
            self.label.as_deref().unwrap_or("the tensor"),
        );
        Err(Error::bad_tensor(findings, message))
    }
}

impl Audited for Check {
    fn anatomy(&self, _: &[View<'_>], _: &[u64]) -> Result<Anatomy> {
        Err(unverifiable())
    }

    fn expected(&self, _: &Given<'_>, _: &[u64]) -> Result<Expected> {
        Err(unverifiable())
    }
}

fn unverifiable() -> Error {
    truespan_core::error!(DType, "check computes no result to verify; call it instead")
}
