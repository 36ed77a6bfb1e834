//! What was found of one case. This is the form that reports are stored in.

use std::fmt;

use serde::{Deserialize, Serialize};
use truespan::audit::{Located, Sample};

use super::case::{Case, Kind, Side};
use super::input::Input;

/// A plot shows about this many samples at most.
const MOST_PLOTTED: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Wrong,
    Crashed,
    Hung,
    Refused,
    Right,
    Skipped,
}

impl Verdict {
    pub const ALL: [Self; 6] =
        [Self::Right, Self::Wrong, Self::Refused, Self::Crashed, Self::Hung, Self::Skipped];
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Serialize)]
pub struct Outcome {
    pub id: String,
    pub op: &'static str,
    pub kind: Kind,
    pub boundary: String,
    pub verdict: Verdict,
    /// Whether the control was right and a larger size was not, or any size crashed or hung.
    pub fault: bool,
    /// Whether the baseline has this fault too.
    pub known: bool,
    /// The side that was not right, and its inputs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side: Option<Side>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// For the batch kind, whether the first item had the same bits alone as among others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_bits: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damage: Option<Damage>,
    /// The bytes that were too few, if it ran out of memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<u64>,
    pub seconds: f64,
    /// The Python that builds that side's inputs, and the statement that computes its result.
    #[serde(skip)]
    pub source: Option<Source>,
}

#[derive(Clone, Deserialize)]
pub struct Source {
    pub imports: String,
    pub setup: String,
    /// The expression for the most bytes that the framework has held on a GPU.
    pub peak: Option<String>,
    pub call: String,
    /// The statement that leaves other values in the framework's free memory.
    pub dirty: String,
}

/// Where a wrong result starts to be wrong.
#[derive(Clone, Serialize)]
pub struct Damage {
    pub index: Vec<u64>,
    /// As text, since JSON has no NaN.
    pub expected: String,
    pub seen: String,
    pub tolerance: f64,
    pub boundary: String,
    /// The run that was wrong, from 1.
    pub run: u32,
    /// The array that `samples` give offsets in, and the boundary's offset there.
    pub array: String,
    pub boundary_offset: Option<u64>,
    /// Each one's offset, its absolute error if that is finite, and whether it is wrong.
    pub samples: Vec<(u64, Option<f64>, bool)>,
    /// Other wrong elements, with their right values and tolerances.
    #[serde(skip)]
    pub witnesses: Vec<(Vec<u64>, f64, f64)>,
}

/// How far from the exact value a result may lie once it is rounded.
fn tolerance(sample: &Sample) -> f64 {
    sample.expected.slack + sample.expected.format.roundoff() * sample.expected.value.real().abs()
}

impl Damage {
    pub fn new(located: Located, samples: &[Sample], case: &Case, run: u32) -> Self {
        let Located { first, boundaries, array, boundary_offset, offsets } = located;
        let plotted = |(sample, offset): (&Sample, u64)| {
            let error = (sample.seen.real() - sample.expected.value.real()).abs();
            (offset, error.is_finite().then_some(error), sample.is_wrong())
        };
        let (wrong, right): (Vec<_>, Vec<_>) =
            samples.iter().zip(offsets).map(plotted).partition(|sample| sample.2);
        let thinned = |all: Vec<_>| {
            let step = all.len().div_ceil(MOST_PLOTTED / 2).max(1);
            all.into_iter().step_by(step)
        };
        // The first wrong element may be barely so, and dirty memory may be right by chance.
        let witness =
            |sample: &Sample| (sample.index.clone(), sample.expected.value.real(), tolerance(sample));
        let excess =
            |sample: &&Sample| (sample.seen.real() - sample.expected.value.real()).abs() / tolerance(sample);
        let worst =
            samples.iter().filter(|sample| sample.is_wrong()).max_by(|a, b| excess(a).total_cmp(&excess(b)));
        Self {
            expected: first.expected.value.to_string(),
            seen: first.seen.to_string(),
            tolerance: tolerance(&first),
            boundary: boundaries.into_iter().next().unwrap_or_else(|| case.boundary.clone()),
            run,
            array,
            boundary_offset,
            samples: thinned(right).chain(thinned(wrong)).collect(),
            witnesses: [&first]
                .into_iter()
                .chain(worst.filter(|worst| worst.index != first.index))
                .map(witness)
                .collect(),
            index: first.index,
        }
    }
}

impl Outcome {
    pub fn new(case: &Case, verdict: Verdict, detail: impl Into<String>) -> Self {
        Self {
            id: case.id.clone(),
            op: case.op.name,
            kind: case.kind,
            boundary: case.boundary.clone(),
            verdict,
            fault: false,
            known: false,
            side: None,
            inputs: Vec::new(),
            detail: detail.into(),
            same_bits: None,
            damage: None,
            memory_limit: None,
            seconds: 0.0,
            source: None,
        }
    }

    pub fn is_new_fault(&self) -> bool {
        self.fault && !self.known
    }
}

pub fn describe(input: &Input) -> String {
    let view = input.stride.map(|stride| format!(", first stride {stride}")).unwrap_or_default();
    format!("{}: {}{:?}{view}", input.name, input.dtype, input.shape)
}
