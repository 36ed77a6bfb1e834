//! Runs an op whose tensors all lie on one device.

use smallvec::SmallVec;
use truespan_core::plan::{Schedule, Summary};
use truespan_core::problem::map::MapOp;
use truespan_core::problem::{Family, Problem};
use truespan_core::{Bindings, Context, DType, Layout, Result, Storage, Stream, ensure};

use crate::memory::Source;
use crate::ops::{Definition, Slot, Step};
use crate::{Allocator, Device, Limits, Tensor};

/// The caller's choices that every step of a call follows.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub limits: Limits,
    pub context: Context<'a>,
    pub allocator: Option<&'a dyn Allocator>,
    pub flat: bool,
}

impl Setting<'_> {
    /// The limits that the caller has set, for this call and for the thread.
    pub fn own_limits(&self) -> truespan_core::Limits {
        self.limits.lowered_by(Limits::in_force()).0
    }

    pub fn limits_on(&self, device: Device) -> truespan_core::Limits {
        device.backend.limits().lowered_by(self.own_limits())
    }

    pub fn allocate(&self, layout: Layout, dtype: DType, device: Device) -> Result<Tensor> {
        let source = Source { device, allocator: self.allocator, flat: self.flat };
        let segment_bytes = self.limits_on(device).segment_bytes();
        let bytes = layout.span().end.saturating_mul(dtype.size());
        // Each segment alone would be granted, however many there are.
        if bytes > segment_bytes && source.gives_own_segments() {
            let free = device.free_memory();
            ensure!(
                bytes <= free,
                OutOfMemory,
                "{bytes} bytes are needed and {free} are available; free some memory or work in smaller parts"
            );
        }
        Tensor::allocate(layout, dtype, &source, segment_bytes, self.context.stream)
    }

    /// One block of temporary memory, or none for no bytes.
    pub fn scratch(&self, bytes: u64, device: Device) -> Result<Storage> {
        let source = Source { device, allocator: self.allocator, flat: true };
        Storage::allocate(&source, bytes, u64::MAX, self.context.stream)
    }

    /// Runs `work`, which uses `tensors` on this call's stream. Tensors that truespan allocated
    /// live on the default stream, so the two streams meet before and after.
    pub fn on_stream<'t>(
        &self,
        mut tensors: impl Iterator<Item = &'t Tensor>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (own, default) = (self.context.stream, Stream::default());
        let on_gpu = |tensor: &&Tensor| {
            own != default && tensor.shared.native && tensor.device().kind() != crate::DeviceKind::Cpu
        };
        let Some(native) = tensors.find(on_gpu) else { return work() };
        native.device().backend.order(default, own)?;
        let outcome = work();
        native.device().backend.order(own, default).and(outcome)
    }
}

/// A problem, and the tensors that are its operands.
pub(crate) struct Lowered<'t> {
    pub problem: Problem,
    pub tensors: SmallVec<[&'t Tensor; 6]>,
}

/// The op's problems. Empty outputs need none.
pub(crate) fn lower<'t>(
    op: &dyn Definition,
    arguments: &'t [Tensor],
    out: &'t Tensor,
) -> Result<SmallVec<[Lowered<'t>; 1]>> {
    if out.layout.is_empty() {
        return Ok(SmallVec::new());
    }
    let views: SmallVec<[_; 4]> = arguments.iter().map(Tensor::view).collect();
    let tensor = |slot: &Slot| if let Slot::Argument(at) = *slot { &arguments[at] } else { out };
    let lowered = |Step { problem, slots }| Lowered { problem, tensors: slots.iter().map(tensor).collect() };
    let mut steps: SmallVec<[_; 1]> = op.lower(&views, out.view())?.0.into_iter().map(lowered).collect();
    // An op that starts from a copy of its input needs none when it works in place.
    if let [first, _, ..] = &steps[..]
        && first.problem.family == Family::Map(MapOp::Copy)
        && out.is_exactly(first.tensors[1])
    {
        steps.remove(0);
    }
    Ok(steps)
}

impl<'t> Lowered<'t> {
    fn storages(&self) -> SmallVec<[&'t Storage; 6]> {
        self.tensors.iter().map(|tensor| &tensor.shared.storage).collect()
    }

    fn schedule(
        &self,
        device: Device,
        limits: truespan_core::Limits,
        context: &Context<'_>,
    ) -> Result<Schedule<'_>> {
        Schedule::new(device.backend, &self.problem, &self.storages(), limits, context)
    }
}

/// The kernels' names and what they would do, gathered from one problem after another.
#[derive(Default)]
pub(crate) struct Forecast {
    kernels: Vec<String>,
    pub summary: Summary,
}

impl Forecast {
    pub fn add(&mut self, kernel: &str, summary: Summary) {
        if self.kernels.iter().all(|known| known != kernel) {
            self.kernels.push(kernel.into());
        }
        self.summary = self.summary.then(summary);
    }

    pub fn kernel(&self) -> String {
        if self.kernels.is_empty() { "none".into() } else { self.kernels.join(", then ") }
    }
}

fn forecast(
    steps: &[Lowered<'_>],
    device: Device,
    limits: truespan_core::Limits,
    context: &Context<'_>,
) -> Result<Forecast> {
    let mut forecast = Forecast::default();
    let mut schedules = steps.iter().map(|step| step.schedule(device, limits, context));
    while let Some(schedule) = schedules.next() {
        let schedule =
            schedule.map_err(|cause| cause.or_greedier(schedules.by_ref().filter_map(Result::err)))?;
        forecast.add(schedule.kernel_name(), schedule.summary());
    }
    Ok(forecast)
}

pub(crate) fn plan(
    op: &dyn Definition,
    arguments: &[Tensor],
    out: &Tensor,
    device: Device,
    setting: &Setting<'_>,
) -> Result<Forecast> {
    forecast(&lower(op, arguments, out)?, device, setting.limits_on(device), &setting.context)
}

pub(crate) fn run(
    op: &dyn Definition,
    arguments: &[Tensor],
    out: &Tensor,
    device: Device,
    setting: &Setting<'_>,
) -> Result<()> {
    let (steps, limits, context) = (lower(op, arguments, out)?, setting.limits_on(device), &setting.context);
    let Some((first, rest)) = steps.split_first() else { return Ok(()) };
    // Nothing is written until every problem is known to fit. The later ones are planned again as they run.
    let (schedule, later) =
        (first.schedule(device, limits, context), forecast(rest, device, limits, context));
    let schedule = schedule.map_err(|cause| cause.or_greedier(later.as_ref().err().cloned().into_iter()))?;
    let summary = schedule.summary().then(later?.summary);
    let scratch = &setting.scratch(summary.scratch_bytes, device)?;
    setting.on_stream(arguments.iter().chain([out]), || {
        schedule.run(&Bindings { operands: &first.storages(), scratch }, context)?;
        rest.iter().try_for_each(|step| {
            step.schedule(device, limits, context)?
                .run(&Bindings { operands: &step.storages(), scratch }, context)
        })
    })
}
