//! One call of an op, and its options.

use truespan_core::{Context, DType, Result, Stream};

use crate::audit::Audited;
use crate::execute::Setting;
use crate::ops::Definition;
use crate::site::Site;
use crate::{Allocator, Device, Explanation, Limits, Tensor};

/// An op that a [`Call`] can run. Only this crate defines them.
pub trait Op: Definition + Audited + Sync {}

impl<T: Definition + Audited + Sync> Op for T {}

/// An op with its arguments. Nothing happens until [`run`](Self::run).
#[must_use = "a call does nothing until it is run"]
pub struct Call<'a, O> {
    pub(crate) op: O,
    pub(crate) site: Site<'a>,
}

impl<'a, O: Op> Call<'a, O> {
    pub(crate) fn new(op: O, inputs: impl IntoIterator<Item = &'a Tensor>) -> Self {
        let setting =
            Setting { limits: Limits::NONE, context: Context::default(), allocator: None, flat: false };
        Self {
            op,
            site: Site {
                inputs: inputs.into_iter().collect(),
                out: None,
                second: None,
                device: None,
                setting,
            },
        }
    }

    pub(crate) fn changing(mut self, change: impl FnOnce(&mut O)) -> Self {
        change(&mut self.op);
        self
    }

    /// Writes the result into `out`, which may be any view that overlaps neither itself nor an input.
    pub fn out(mut self, out: &'a Tensor) -> Self {
        self.site.out = Some(out);
        self
    }

    /// Writes the op's second result, if it has one, into `second`, which may overlap no other tensor
    /// of the call.
    pub fn second_out(mut self, second: &'a Tensor) -> Self {
        self.site.second = Some(second);
        self
    }

    /// Runs on `device`. Inputs that lie elsewhere are sent there, and the result comes back to
    /// the first input's device.
    ///
    /// Host arrays that take more than the scratch limit, or than half the device's free memory,
    /// stream through it in pieces.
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
        self.outputs().map(|mut outputs| outputs.swap_remove(0))
    }

    /// The same for each result of [`run_all`](Self::run_all).
    pub fn outputs(&self) -> Result<Vec<(Vec<u64>, DType)>> {
        let output = self.site.output(&self.op).map_err(|cause| self.site.blame(&self.op, cause))?;
        let outputs = [(output.layout, output.dtype)].into_iter().chain(output.second);
        Ok(outputs.map(|(layout, dtype)| (layout.shape().to_vec(), dtype)).collect())
    }

    /// What [`run`](Self::run) would do. Nothing runs, and nothing is allocated.
    pub fn explain(&self) -> Result<Explanation> {
        self.site.explain(&self.op).map_err(|cause| self.site.blame(&self.op, cause))
    }

    /// Runs the op and returns its result. On a GPU the work may still be queued.
    pub fn run(&self) -> Result<Tensor> {
        self.run_all().map(|results| results.0)
    }

    /// Runs the op and returns its result, and its second if it has one, such as an attention's
    /// log-sum-exp.
    pub fn run_all(&self) -> Result<(Tensor, Option<Tensor>)> {
        self.site.run(&self.op).map_err(|cause| self.site.blame(&self.op, cause))
    }
}
