//! A call's arguments: checking them, and running the op where they all lie.

use smallvec::SmallVec;
use truespan_core::overlap::{overlaps_itself, views_overlap};
use truespan_core::{DType, Error, Layout, Result, ensure};

use crate::access::Access;
use crate::execute::{self, Setting};
use crate::inputs::Inputs;
use crate::journey::Journey;
use crate::ops::{Definition, Output};
use crate::temporary::Temporary;
use crate::{Device, Explanation, Tensor, transfer};

/// Everything about a call but its op.
pub(crate) struct Site<'a> {
    pub inputs: Inputs<'a>,
    pub out: Option<&'a Tensor>,
    /// Where the op's second result goes, if the caller has said.
    pub second: Option<&'a Tensor>,
    pub device: Option<Device>,
    pub setting: Setting<'a>,
}

impl Site<'_> {
    pub fn blame(&self, op: &dyn Definition, cause: Error) -> Error {
        cause.within(self.describe(op))
    }

    fn describe(&self, op: &dyn Definition) -> String {
        const MOST_NAMED: usize = 8;
        let mut inputs: Vec<String> = self.inputs.iter().take(MOST_NAMED).map(ToString::to_string).collect();
        inputs.extend(
            (self.inputs.len() > MOST_NAMED).then(|| format!("and {} more", self.inputs.len() - MOST_NAMED)),
        );
        format!("{}({})", op.name(), inputs.join(", "))
    }

    pub fn output(&self, op: &dyn Definition) -> Result<Output> {
        let views: SmallVec<[_; 4]> = self.inputs.iter().map(|input| input.view()).collect();
        let output = op.output(&views)?;
        if !op.only_moves() {
            output.layout.dense_bytes(output.dtype.size())?;
        }
        Ok(output)
    }

    /// Checks every argument, and returns the output and the device to run on.
    fn validate(&self, op: &dyn Definition) -> Result<(Output, Device)> {
        let output = self.output(op)?;
        let mut tensors = self.tensors();
        let device = match self.device.or(tensors.clone().next().map(|first| first.device())) {
            Some(device) => device,
            None => Device::cpu()?,
        };
        if let Some(stray) = tensors.find(|tensor| self.device.is_none() && tensor.device() != device) {
            let stray = stray.device();
            return Err(truespan_core::error!(
                Device,
                "the arrays lie on {device} and {stray}; name a device to run on"
            ));
        }
        if let Some(out) = self.out {
            ensure!(op.takes_out(), Shape, "this op takes no out; call it without one");
            self.validate_out(("out", out), (&output.layout, output.dtype), |input| op.may_overwrite(input))?;
        }
        if let Some(given) = self.second {
            let lacking = || truespan_core::error!(Shape, "this call has one result; give no second out");
            let (layout, dtype) = output.second.as_ref().ok_or_else(lacking)?;
            self.validate_out(("the second out", given), (layout, *dtype), |_| false)?;
            ensure!(
                !self.out.is_some_and(|out| overlap(out, given)),
                Shape,
                "the two outs overlap; part them"
            );
        }
        Ok((output, device))
    }

    fn tensors(&self) -> impl Iterator<Item = &Tensor> + Clone {
        self.inputs.iter().copied().chain(self.out).chain(self.second)
    }

    fn validate_out(
        &self,
        (name, out): (&str, &Tensor),
        (layout, dtype): (&Layout, DType),
        may_overwrite: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let (shape, strides) = (layout.shape(), out.strides());
        ensure!(
            out.shape() == shape,
            Shape,
            "{name} has shape {:?} but the result has {shape:?}",
            out.shape()
        );
        ensure!(
            out.dtype() == dtype,
            DType,
            "{name} is {} but the result is {dtype}; give an out of that dtype",
            out.dtype()
        );
        ensure!(out.is_writable(), Shape, "{name} is read-only; give a writable array");
        ensure!(
            !overlaps_itself(&out.layout),
            Shape,
            "{name} overlaps itself (strides {strides:?}); give a view that does not"
        );
        for (at, input) in self.inputs.iter().enumerate() {
            let is_apart = (may_overwrite(at) && out.is_exactly(input)) || !overlap(out, input);
            ensure!(is_apart, Shape, "{name} overlaps input {at}; write to other memory");
        }
        Ok(())
    }

    pub fn explain(&self, op: &dyn Definition) -> Result<Explanation> {
        let (output, device) = self.validate(op)?;
        let plan = |site: &Site<'_>| Journey::new(site, op, &output, device)?.plan();
        let forecast = match Temporary::of(op, &output, device, &self.setting)? {
            Some(temporary) => {
                let mut forecast = plan(&temporary.added_to(self, &temporary.stand_in()?))?;
                forecast.summary.scratch_bytes += temporary.bytes;
                forecast
            }
            None => plan(self)?,
        };
        Ok(Explanation::new(self.describe(op), device, forecast.kernel(), forecast.summary))
    }

    /// The result, and the second if there is one.
    pub fn run(&self, op: &dyn Definition) -> Result<(Tensor, Option<Tensor>)> {
        let (output, device) = self.validate(op)?;
        ensure!(
            self.tensors().all(|tensor| tensor.shared.storage.is_backed()),
            Device,
            "a placeholder has no data to run on"
        );
        let _access = Access::take(&self.inputs, [self.out, self.second])?;
        let setting = &self.setting;
        if op.only_moves() {
            return Ok((transfer::asarray(self.inputs[0], self.out, device, setting)?, None));
        }
        op.admit(&self.inputs, setting)?;
        let (result, second) = match Temporary::of(op, &output, device, setting)? {
            Some(temporary) => {
                temporary.added_to(self, &temporary.allocate(setting)?).compute(op, output, device)
            }
            None => self.compute(op, output, device),
        }?;
        Ok((op.conclude(&self.inputs, result, setting.context)?, second))
    }

    fn compute(
        &self,
        op: &dyn Definition,
        output: Output,
        device: Device,
    ) -> Result<(Tensor, Option<Tensor>)> {
        if self.tensors().any(|tensor| tensor.device() != device) {
            return Journey::new(self, op, &output, device)?.run();
        }
        let made = |given: Option<&Tensor>, layout, dtype| {
            given.cloned().map_or_else(|| self.setting.allocate(layout, dtype, device), Ok)
        };
        let result = made(self.out, output.layout, output.dtype)?;
        let second = output.second.map(|(layout, dtype)| made(self.second, layout, dtype)).transpose()?;
        let arguments: SmallVec<[Tensor; 4]> = self.inputs.iter().copied().chain(&second).cloned().collect();
        execute::run(op, &arguments, &result, device, &self.setting)?;
        Ok((result, second))
    }
}

fn overlap(a: &Tensor, b: &Tensor) -> bool {
    a.beside(b).is_some_and(|[a, b]| views_overlap(a, b))
}
