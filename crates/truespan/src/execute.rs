//! Runs an op whose tensors all lie on one device.

use std::sync::{Arc, PoisonError, RwLockReadGuard, RwLockWriteGuard};

use smallvec::SmallVec;
use truespan_core::plan::{Schedule, Summary};
use truespan_core::problem::Problem;
use truespan_core::{Bindings, Context, DType, Layout, Result, Storage, Stream, ensure};

use crate::memory::Source;
use crate::ops::{Definition, Work};
use crate::{Allocator, Device, Limits, Tensor};

/// The caller's choices that every step of a call follows.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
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
        if bytes > segment_bytes && self.allocator.is_none() && !self.flat {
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

/// Shared access to a call's inputs and sole access to its output.
pub(crate) struct Access<'t> {
    _reading: SmallVec<[RwLockReadGuard<'t, ()>; 4]>,
    _writing: Option<RwLockWriteGuard<'t, ()>>,
}

impl<'t> Access<'t> {
    pub fn take(inputs: &[&'t Tensor], out: Option<&'t Tensor>) -> Self {
        let mut storages: SmallVec<[_; 5]> =
            inputs.iter().copied().chain(out).map(|tensor| &tensor.shared).collect();
        // One order for every thread rules out deadlock.
        storages.sort_by_key(|shared| Arc::as_ptr(shared));
        storages.dedup_by_key(|shared| Arc::as_ptr(shared));
        let (mut reading, mut writing) = (SmallVec::new(), None);
        for shared in storages {
            if out.is_some_and(|out| Arc::ptr_eq(shared, &out.shared)) {
                writing = Some(shared.access.write().unwrap_or_else(PoisonError::into_inner));
            } else {
                reading.push(shared.access.read().unwrap_or_else(PoisonError::into_inner));
            }
        }
        Self { _reading: reading, _writing: writing }
    }
}

type Operands<'t> = SmallVec<[&'t Tensor; 4]>;

/// The op's problem, and the tensors that are its operands. An empty output needs no work, and
/// gives none.
pub(crate) fn lower<'t>(
    op: &dyn Definition,
    inputs: &'t [Tensor],
    out: &'t Tensor,
) -> Result<Option<(Problem, Operands<'t>)>> {
    if out.layout.is_empty() {
        return Ok(None);
    }
    let views: SmallVec<[_; 4]> = inputs.iter().map(Tensor::view).collect();
    let Work { problem, reads } = op.lower(&views, out.view())?;
    Ok(Some((problem, [out].into_iter().chain(&inputs[reads]).collect())))
}

/// Lowers and plans the op, then hands the schedule and its operands to `then`.
fn scheduled<T>(
    op: &dyn Definition,
    inputs: &[Tensor],
    out: &Tensor,
    device: Device,
    setting: &Setting<'_>,
    then: impl FnOnce(&Schedule<'_>, &[&Storage]) -> Result<T>,
) -> Result<Option<T>> {
    let Some((problem, tensors)) = &lower(op, inputs, out)? else { return Ok(None) };
    let operands: SmallVec<[&Storage; 4]> = tensors.iter().map(|tensor| &tensor.shared.storage).collect();
    let schedule =
        Schedule::new(device.backend, problem, &operands, setting.limits_on(device), &setting.context)?;
    then(&schedule, &operands).map(Some)
}

/// The kernel's name and what it would do.
pub(crate) fn plan(
    op: &dyn Definition,
    inputs: &[Tensor],
    out: &Tensor,
    device: Device,
    setting: &Setting<'_>,
) -> Result<(String, Summary)> {
    let planned = scheduled(op, inputs, out, device, setting, |schedule, _| {
        Ok((schedule.kernel_name().into(), schedule.summary()))
    })?;
    Ok(planned.unwrap_or_else(|| ("none".into(), Summary::default())))
}

pub(crate) fn run(
    op: &dyn Definition,
    inputs: &[Tensor],
    out: &Tensor,
    device: Device,
    setting: &Setting<'_>,
) -> Result<()> {
    let done = scheduled(op, inputs, out, device, setting, |schedule, operands| {
        let scratch = setting.scratch(schedule.summary().scratch_bytes, device)?;
        let bindings = Bindings { operands, scratch: &scratch };
        setting.on_stream(inputs.iter().chain([out]), || schedule.run(&bindings, &setting.context))
    });
    done.map(drop)
}
