//! One case in one dtype: its data, and running it in any arrangement under any limits.

use std::cell::{OnceCell, RefCell};
use std::fmt;

use truespan::{DType, Device, DeviceKind, Explanation, Limits, Result, Tensor};
use truespan_oracle::Source;

use super::judge::Reference;
use super::{Arena, Arrangement, Array, Data, Placed, Target, Verdict};
use crate::table::{Case, Given, Options, Row};
use crate::{require, require_eq};

/// How a subject is run.
#[derive(Clone, Debug)]
pub struct Setup {
    pub inputs: Vec<Arrangement>,
    /// None lets the op allocate its result.
    pub out: Option<Arrangement>,
    pub limits: Limits,
}

impl Setup {
    /// The same, with one operand arranged otherwise. The output comes after the inputs.
    pub fn with(mut self, operand: usize, arrangement: Arrangement) -> Self {
        match self.inputs.get_mut(operand) {
            Some(input) => *input = arrangement,
            None => self.out = Some(arrangement),
        }
        self
    }

    pub fn under(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }
}

pub struct Outcome {
    pub result: Array,
    pub plan: Explanation,
}

pub struct Subject<'a> {
    pub case: &'a Case,
    pub dtype: DType,
    pub device: Device,
    pub inputs: Vec<Array>,
    row: &'a Row,
    reference: OnceCell<Reference>,
    /// The last result that the oracle admitted.
    accepted: RefCell<Option<Vec<u8>>>,
}

impl<'a> Subject<'a> {
    pub fn new(target: &Target, row: &'a Row, case: &'a Case, dtype: DType) -> Self {
        let random =
            |(at, (dtype, data)): (usize, _)| Array::random(&case.shapes[at], dtype, data, at as u64);
        let inputs = row.inputs(case, dtype).into_iter().enumerate().map(random).collect();
        Self {
            case,
            dtype,
            device: target.device,
            inputs,
            row,
            reference: OnceCell::new(),
            accepted: RefCell::new(None),
        }
    }

    /// The same op on other data.
    pub fn with_inputs(&self, inputs: Vec<Array>) -> Self {
        Self { inputs, reference: OnceCell::new(), accepted: RefCell::new(None), ..*self }
    }

    pub fn name(&self) -> &str {
        self.row.name
    }

    pub fn data(&self) -> Data {
        self.row.data
    }

    pub fn on_host(&self) -> bool {
        self.device.kind() == DeviceKind::Cpu
    }

    /// Whether it is work that the device must refuse.
    pub fn is_refused(&self) -> bool {
        self.row.is_refused(self.device, [self.dtype, self.case.op.dtype(self.dtype)])
    }

    pub fn output_shape(&self) -> Vec<u64> {
        self.case.op.shape(&self.inputs.iter().map(|input| &input.shape[..]).collect::<Vec<_>>())
    }

    /// The shape and dtype of each input, and then of the output if the op takes one.
    pub fn operands(&self) -> Vec<(Vec<u64>, DType)> {
        let out = self.row.takes_out.then(|| (self.output_shape(), self.case.op.dtype(self.dtype)));
        self.inputs.iter().map(|input| (input.shape.clone(), input.dtype)).chain(out).collect()
    }

    /// Dense inputs, and a result that the op allocates.
    pub fn plain(&self) -> Setup {
        Setup { inputs: vec![Arrangement::Dense; self.inputs.len()], out: None, limits: Limits::NONE }
    }

    /// Every operand arranged alike.
    pub fn all(&self, arrangement: &Arrangement) -> Setup {
        (0..self.operands().len())
            .fold(self.plain(), |setup, operand| setup.with(operand, arrangement.clone()))
    }

    pub fn place(&self, setup: &Setup) -> Result<Vec<Placed>> {
        let place = |(array, arrangement)| Placed::input(array, arrangement, self.device);
        self.inputs.iter().zip(&setup.inputs).map(place).collect()
    }

    /// Runs the op on poisoned memory, and sees that it wrote nothing but its output.
    pub fn run(&self, setup: &Setup) -> Verdict<Outcome> {
        let placed = self.place(setup)?;
        let views: Vec<Tensor> = placed.iter().map(|input| input.view.clone()).collect();
        let outcome = self.run_on(&views, setup)?;
        placed
            .iter()
            .try_for_each(Placed::require_untouched)
            .map_err(|stop| stop.during(self.attempt(setup)))?;
        Ok(outcome)
    }

    /// Runs the op on views that are already in place, which may hold fewer items than the case.
    pub fn run_on(&self, views: &[Tensor], setup: &Setup) -> Verdict<Outcome> {
        self.execute(views, setup).map_err(|stop| stop.during(views.iter().fold(self.attempt(setup), listed)))
    }

    fn execute(&self, views: &[Tensor], setup: &Setup) -> Verdict<Outcome> {
        let op = &self.case.op;
        let shape = op.shape(&views.iter().map(Tensor::shape).collect::<Vec<_>>());
        let dtype = op.dtype(self.dtype);
        let out =
            setup.out.as_ref().map(|out| Placed::output(&shape, dtype, out, self.device)).transpose()?;
        let arena = Arena::default();
        let options = Options {
            out: out.as_ref().map(|out| &out.view),
            allocator: Some(&arena),
            ..Options::new(self.device, setup.limits)
        };
        let call = op.call(views, self.dtype, options);
        let (plan, returned) = (call.explain()?, arena.run(call.as_ref())?);
        require_eq!((returned.shape(), returned.dtype()), (&shape[..], dtype));
        let (result, allocated) = match &out {
            Some(out) => (out.read()?, 0),
            None => (Array::new(&shape, dtype, returned.to_bytes()?), returned.count() * dtype.size()),
        };
        let taken = arena.audit()?;
        let as_planned = self.took_as_planned(taken, allocated + plan.scratch_bytes) || !self.row.takes_out;
        require!(
            as_planned,
            "{taken} bytes were allocated for a result of {allocated} and this plan: {plan}"
        );
        Ok(Outcome { result: result.holding(self.row.data), plan })
    }

    /// The check of indices takes a few bytes of its own, which only wgpu's count includes.
    pub fn took_as_planned(&self, taken: u64, planned: u64) -> bool {
        let has_indices =
            self.row.inputs(self.case, self.dtype).iter().any(|input| matches!(input.1, Data::Indices(_)));
        let unplanned = if has_indices && self.device.kind() == DeviceKind::Wgpu { 4096 } else { 0 };
        (planned..=planned + unplanned).contains(&taken)
    }

    /// What [`Self::run_on`] would do.
    pub fn explain(&self, views: &[Tensor], setup: &Setup) -> Result<Explanation> {
        let place =
            |out| Placed::output(&self.output_shape(), self.case.op.dtype(self.dtype), out, self.device);
        let out = setup.out.as_ref().map(place).transpose()?.map(|out| out.view);
        let options = Options { out: out.as_ref(), ..Options::new(self.device, setup.limits) };
        self.case.op.call(views, self.dtype, options).explain()
    }

    /// Runs the op, and holds its result against the oracle.
    pub fn verify(&self, setup: &Setup) -> Verdict<Outcome> {
        let outcome = self.run(setup)?;
        // Most arrangements give the bits that the one before gave.
        if self.accepted.borrow().as_ref() == Some(&outcome.result.bytes) {
            return Ok(outcome);
        }
        let reference = self.reference.get_or_init(|| {
            let inputs = self.inputs.iter().map(|input| input as &dyn Source).collect();
            let given = Given { inputs, dtype: self.dtype, shape: &outcome.result.shape };
            Reference::new(self.case.op.as_ref(), &given)
        });
        reference.judge(&outcome.result).map_err(|stop| stop.during(self.trace(setup, &outcome)))?;
        self.accepted.replace(Some(outcome.result.bytes.clone()));
        Ok(outcome)
    }

    /// Runs the op, and sees that its result has the bits of `expected`, which is `what`.
    pub fn repeat(&self, setup: &Setup, expected: &Array, what: &str) -> Verdict<Explanation> {
        let outcome = self.run(setup)?;
        outcome
            .result
            .require_bits_of(expected, what)
            .map_err(|stop| stop.during(self.trace(setup, &outcome)))?;
        Ok(outcome.plan)
    }

    fn attempt(&self, Setup { inputs, out, limits }: &Setup) -> String {
        let describe = |(array, arrangement): (&Array, &Arrangement)| {
            format!("{arrangement:?} with strides {:?}", arrangement.geometry(&array.shape).strides)
        };
        let inputs: Vec<String> = self.inputs.iter().zip(inputs).map(describe).collect();
        let limits = format!("{limits:?}").replace(&u64::MAX.to_string(), "-");
        format!("{self}\n  inputs {}\n  out {out:?}, {limits}", inputs.join("; "))
    }

    fn trace(&self, setup: &Setup, Outcome { plan, .. }: &Outcome) -> String {
        format!("{}\n  {} in {} launches, {:?}", self.attempt(setup), plan.kernel, plan.launches, plan.cuts)
    }
}

fn listed(text: String, view: &Tensor) -> String {
    format!("{text}\n  {view:?}")
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shapes: Vec<_> = self.inputs.iter().map(|input| &input.shape).collect();
        write!(f, "{:?} on {} {shapes:?}", self.case.op, self.dtype)
    }
}
