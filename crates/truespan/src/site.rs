//! A call's arguments: checking them, and running the op where they all lie.

use smallvec::SmallVec;
use truespan_core::overlap::{Located, overlaps_itself, views_overlap};
use truespan_core::{DType, Error, Layout, Result, ensure};

use crate::execute::{self, Access, Setting};
use crate::inputs::Inputs;
use crate::journey::Journey;
use crate::ops::{Definition, Output};
use crate::{Device, Explanation, Tensor, transfer};

/// Everything about a call but its op.
pub(crate) struct Site<'a> {
    pub inputs: Inputs<'a>,
    pub out: Option<&'a Tensor>,
    pub device: Option<Device>,
    pub setting: Setting<'a>,
}

impl Site<'_> {
    pub fn blame(&self, op: &dyn Definition, cause: Error) -> Error {
        cause.within(self.describe(op))
    }

    fn describe(&self, op: &dyn Definition) -> String {
        let inputs: Vec<String> = self.inputs.iter().map(ToString::to_string).collect();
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
        let mut tensors = self.inputs.iter().chain(&self.out);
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
            self.validate_out(op, out, &output)?;
        }
        Ok((output, device))
    }

    fn validate_out(&self, op: &dyn Definition, out: &Tensor, output: &Output) -> Result<()> {
        ensure!(op.takes_out(), Shape, "this op takes no out; call it without one");
        let (shape, dtype) = (output.layout.shape(), output.dtype);
        ensure!(out.shape() == shape, Shape, "out has shape {:?} but the result has {shape:?}", out.shape());
        ensure!(
            out.dtype() == dtype,
            DType,
            "out is {} but the result is {dtype}; give an out of that dtype",
            out.dtype()
        );
        ensure!(out.is_writable(), Shape, "out is read-only; give a writable array");
        let strides = out.strides();
        ensure!(
            !overlaps_itself(&out.layout),
            Shape,
            "out overlaps itself (strides {strides:?}); give a view that does not"
        );
        for (at, input) in self.inputs.iter().enumerate() {
            let Some((written, read)) = in_one_address_space(out, input) else { continue };
            let first = |view: Located<'_>| view.base + view.layout.offset() * view.size;
            let same = first(written) == first(read)
                && written.size == read.size
                && out.strides() == input.strides();
            let in_place = op.is_elementwise() && same;
            ensure!(
                in_place || !views_overlap(written, read),
                Shape,
                "out overlaps input {at}; write to other memory"
            );
        }
        Ok(())
    }

    pub fn explain(&self, op: &dyn Definition) -> Result<Explanation> {
        let (output, device) = self.validate(op)?;
        let (kernel, summary) = Journey::new(self, op, &output, device)?.plan()?;
        Ok(Explanation::new(self.describe(op), device, kernel, summary))
    }

    pub fn run(&self, op: &dyn Definition) -> Result<Tensor> {
        let (output, device) = self.validate(op)?;
        let tensors = || self.inputs.iter().copied().chain(self.out);
        ensure!(
            tensors().all(|tensor| tensor.shared.storage.is_backed()),
            Device,
            "a placeholder has no data to run on"
        );
        let _access = Access::take(&self.inputs, self.out);
        let setting = &self.setting;
        if op.only_moves() {
            return transfer::asarray(self.inputs[0], self.out, device, setting);
        }
        let result = if tensors().all(|tensor| tensor.device() == device) {
            let result = match self.out {
                Some(out) => out.clone(),
                None => setting.allocate(output.layout, output.dtype, device)?,
            };
            let inputs: SmallVec<[Tensor; 4]> = self.inputs.iter().copied().cloned().collect();
            execute::run(op, &inputs, &result, device, setting)?;
            result
        } else {
            Journey::new(self, op, &output, device)?.run()?
        };
        op.conclude(&self.inputs, result, setting.context.stream)
    }
}

/// Two tensors as views of one address space, if they could share memory.
fn in_one_address_space<'t>(a: &'t Tensor, b: &'t Tensor) -> Option<(Located<'t>, Located<'t>)> {
    let at = |layout: &'t Layout, dtype: DType, base| Located { layout, base, size: dtype.size() };
    let bases = match (a.shared.storage.segments(), b.shared.storage.segments()) {
        _ if std::sync::Arc::ptr_eq(&a.shared, &b.shared) => (0, 0),
        ([a_block], [b_block]) if a.device() == b.device() => (a_block.address(), b_block.address()),
        _ => return None,
    };
    Some((at(&a.layout, a.dtype(), bases.0), at(&b.layout, b.dtype(), bases.1)))
}
