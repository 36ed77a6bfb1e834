//! One call of an op: its arguments, where it runs, and where its result goes.

use smallvec::SmallVec;
use truespan_core::overlap::{Located, overlaps_itself, views_overlap};
use truespan_core::{Context, DType, Error, Layout, Result, Stream, ensure};

use crate::execute::{self, Access, Setting};
use crate::ops::{Definition, Output};
use crate::{Allocator, Device, Explanation, Limits, Tensor, transfer};

/// An op that a [`Call`] can run. Only this crate defines them.
pub trait Op: Definition {}

impl<T: Definition> Op for T {}

/// An op with its arguments. Nothing happens until [`run`](Self::run).
#[must_use = "a call does nothing until it is run"]
pub struct Call<'a, O> {
    pub(crate) op: O,
    pub(crate) site: Site<'a>,
}

/// Everything about a call but its op.
pub(crate) struct Site<'a> {
    pub inputs: SmallVec<[&'a Tensor; 4]>,
    out: Option<&'a Tensor>,
    device: Option<Device>,
    setting: Setting<'a>,
}

impl<'a, O: Op> Call<'a, O> {
    pub(crate) fn new(op: O, inputs: impl IntoIterator<Item = &'a Tensor>) -> Self {
        let setting =
            Setting { limits: Limits::NONE, context: Context::default(), allocator: None, flat: false };
        Self { op, site: Site { inputs: inputs.into_iter().collect(), out: None, device: None, setting } }
    }

    /// Writes the result into `out`, which may be any view that overlaps neither itself nor an input.
    pub fn out(mut self, out: &'a Tensor) -> Self {
        self.site.out = Some(out);
        self
    }

    /// Runs on `device`. Inputs that lie elsewhere are sent there, and the result comes back to
    /// the first input's device.
    pub fn on(mut self, device: Device) -> Self {
        self.site.device = Some(device);
        self
    }

    /// Lowers the limits for this call alone.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.site.setting.limits = self.site.setting.limits.lowered_by(limits);
        self
    }

    /// Takes the output and the scratch from `allocator`.
    pub fn allocator(mut self, allocator: &'a dyn Allocator) -> Self {
        self.site.setting.allocator = Some(allocator);
        self
    }

    /// Makes a new output one block whatever the buffer limit, so that it has an
    /// [`address`](Tensor::address).
    pub fn flat(mut self) -> Self {
        self.site.setting.flat = true;
        self
    }

    /// Stops the call with [`Interrupted`](crate::ErrorKind::Interrupted) once `asked` returns
    /// true. It is asked often, and only on the calling thread.
    pub fn interrupt(mut self, asked: &'a (dyn Fn() -> bool + Sync)) -> Self {
        self.site.setting.context.interrupt = Some(asked);
        self
    }

    /// Orders the work on `stream` instead of the device's default stream.
    ///
    /// # Safety
    /// It must be a live stream of the one GPU that the call involves.
    pub unsafe fn stream(mut self, stream: Stream) -> Self {
        self.site.setting.context.stream = stream;
        self
    }

    /// The shape and dtype of the result, or the error in the op's arguments.
    pub fn output(&self) -> Result<(Vec<u64>, DType)> {
        let output = self.site.output(&self.op).map_err(|cause| self.site.blame(&self.op, cause))?;
        Ok((output.layout.shape().to_vec(), output.dtype))
    }

    /// What [`run`](Self::run) would do. Nothing runs, and nothing is allocated.
    pub fn explain(&self) -> Result<Explanation> {
        self.site.explain(&self.op).map_err(|cause| self.site.blame(&self.op, cause))
    }

    /// Runs the op and returns its result. On a GPU the work may still be queued.
    pub fn run(&self) -> Result<Tensor> {
        self.site.run(&self.op).map_err(|cause| self.site.blame(&self.op, cause))
    }
}

impl Site<'_> {
    fn blame(&self, op: &dyn Definition, cause: Error) -> Error {
        cause.within(self.describe(op))
    }

    fn describe(&self, op: &dyn Definition) -> String {
        let inputs: Vec<String> = self.inputs.iter().map(ToString::to_string).collect();
        format!("{}({})", op.name(), inputs.join(", "))
    }

    fn output(&self, op: &dyn Definition) -> Result<Output> {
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

    /// Plans the call with stand-ins for the tensors that do not yet lie on `device`.
    fn rehearse(&self, op: &dyn Definition, output: &Output, device: Device) -> Result<Explanation> {
        let mut sent = 0u64;
        let mut inputs = SmallVec::<[Tensor; 4]>::new();
        for &input in &self.inputs {
            let mut there = input.clone();
            if input.device() != device {
                there = Tensor::unbacked(input.layout.compacted()?, input.dtype(), device)?;
                sent = sent.saturating_add(there.shared.storage.bytes());
            }
            inputs.push(there);
        }
        let out = match self.out.filter(|out| out.device() == device) {
            Some(out) => out.clone(),
            None => Tensor::unbacked(output.layout.clone(), output.dtype, device)?,
        };
        if self.home(device) != device {
            sent = sent.saturating_add(out.shared.storage.bytes());
        }
        let (kernel, summary) = execute::plan(op, &inputs, &out, device, &self.setting)?;
        Ok(Explanation::new(self.describe(op), device, kernel, summary, sent))
    }

    fn explain(&self, op: &dyn Definition) -> Result<Explanation> {
        let (output, device) = self.validate(op)?;
        self.rehearse(op, &output, device)
    }

    /// Where the result goes.
    fn home(&self, device: Device) -> Device {
        self.out.or(self.inputs.first().copied()).map_or(device, Tensor::device)
    }

    fn run(&self, op: &dyn Definition) -> Result<Tensor> {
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
        let allocate = |device| match self.out.filter(|out| out.device() == device) {
            Some(out) => Ok(out.clone()),
            None => setting.allocate(output.layout.clone(), output.dtype, device),
        };
        let home = self.home(device);
        if tensors().any(|tensor| tensor.device() != device) {
            self.rehearse(op, &output, device)?;
        }
        let result = allocate(device)?;
        let returned = if home == device { result.clone() } else { allocate(home)? };
        let sent = |input: &&Tensor| transfer::asarray(input, None, device, setting);
        let inputs = self.inputs.iter().map(sent).collect::<Result<SmallVec<[Tensor; 4]>>>()?;
        execute::run(op, &inputs, &result, device, setting)?;
        if home != device {
            transfer::between_devices(&result, &returned, setting)?;
        }
        op.conclude(&self.inputs, returned, setting.context.stream)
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
