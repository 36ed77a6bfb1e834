//! A call whose arrays lie elsewhere than it runs. They are sent whole, or they stream.

use smallvec::SmallVec;
use truespan_core::plan::Summary;
use truespan_core::problem::reduce::ReduceOp;
use truespan_core::problem::{Family, Role};
use truespan_core::{ErrorKind, Layout, Result};

use crate::ops::{Definition, Output};
use crate::site::Site;
use crate::streaming::Streaming;
use crate::{Device, DeviceKind, Tensor, execute, transfer};

/// The most of a device's memory that streaming takes. Larger pieces would gain nothing.
const LARGEST_BUDGET: u64 = 1 << 30;
/// Sending less than this costs less than asking the device how much memory is free.
const NEGLIGIBLE_BYTES: u64 = 256 << 10;

pub(crate) struct Journey<'c> {
    site: &'c Site<'c>,
    op: &'c dyn Definition,
    device: Device,
    /// Where the result belongs: the caller's `out`, or a stand-in for a new array.
    result: Tensor,
}

/// The operands as the op will see them. Those that are yet to be made are stand-ins.
struct Operands {
    inputs: SmallVec<[Tensor; 4]>,
    out: Tensor,
    /// Bytes that travel whole.
    sent: u64,
    /// Bytes of the stand-ins on the device.
    allocated: u64,
}

/// How a call will run.
struct Itinerary {
    /// The bytes of the device's memory to stream in; none to send everything whole.
    budget: Option<u64>,
    operands: Operands,
    kernel: String,
    summary: Summary,
}

impl<'c> Journey<'c> {
    pub fn new(site: &'c Site<'c>, op: &'c dyn Definition, output: &Output, device: Device) -> Result<Self> {
        let home = site.inputs.first().filter(|_| !op.only_moves()).map_or(device, |first| first.device());
        let result = match site.out {
            Some(out) => out.clone(),
            None => Tensor::unbacked(output.layout.clone(), output.dtype, home)?,
        };
        Ok(Self { site, op, device, result })
    }

    /// The kernel's name and what it would do.
    pub fn plan(&self) -> Result<(String, Summary)> {
        self.choose().map(|Itinerary { kernel, summary, .. }| (kernel, summary))
    }

    pub fn run(&self) -> Result<Tensor> {
        let (Itinerary { budget, operands, .. }, setting) = (self.choose()?, &self.site.setting);
        let made = |like: &Tensor| setting.allocate(like.layout.clone(), like.dtype(), like.device());
        let result = self.site.out.cloned().map_or_else(|| made(&self.result), Ok)?;
        let out =
            if operands.out.device() == result.device() { result.clone() } else { made(&operands.out)? };
        let sent =
            |(input, there): (&&Tensor, &Tensor)| transfer::asarray(input, None, there.device(), setting);
        let inputs =
            self.site.inputs.iter().zip(&operands.inputs).map(sent).collect::<Result<SmallVec<[_; 4]>>>()?;
        match budget {
            Some(budget) => self.streaming(budget).run(&inputs, &out)?,
            None => execute::run(self.op, &inputs, &out, self.device, setting)?,
        }
        if out.device() != result.device() {
            transfer::between_devices(&out, &result, setting)?;
        }
        Ok(result)
    }

    fn streaming(&self, budget: u64) -> Streaming<'c> {
        Streaming { op: self.op, device: self.device, budget, setting: &self.site.setting }
    }

    fn can_stream(&self, tensor: &Tensor) -> bool {
        tensor.device().kind() == DeviceKind::Cpu && tensor.device() != self.device && !self.op.only_moves()
    }

    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.site.inputs.iter().copied().chain([&self.result])
    }

    /// Puts a stand-in on the device for each tensor that travels whole.
    fn operands(&self, streams: bool) -> Result<Operands> {
        let mut sent = 0u64;
        let mut there = |tensor: &Tensor| {
            if tensor.device() == self.device || (streams && self.can_stream(tensor)) {
                return Ok(tensor.clone());
            }
            let stand_in = Tensor::unbacked(tensor.layout.compacted()?, tensor.dtype(), self.device)?;
            sent = sent.saturating_add(stand_in.shared.storage.bytes());
            Ok(stand_in)
        };
        let inputs = self.site.inputs.iter().copied().map(&mut there).collect::<Result<_>>()?;
        let out = there(&self.result)?;
        let is_new_here = self.site.out.is_none() && self.result.device() == self.device;
        let allocated = sent.saturating_add(if is_new_here { out.shared.storage.bytes() } else { 0 });
        Ok(Operands { inputs, out, sent, allocated })
    }

    fn itinerary(&self, operands: Operands, budget: Option<u64>) -> Result<Itinerary> {
        let (kernel, mut summary) = match budget {
            Some(budget) => self.streaming(budget).plan(&operands.inputs, &operands.out)?,
            None => execute::plan(self.op, &operands.inputs, &operands.out, self.device, &self.site.setting)?,
        };
        summary.transfer_bytes = summary.transfer_bytes.saturating_add(operands.sent);
        Ok(Itinerary { budget, operands, kernel, summary })
    }

    /// Plans the call. Host arrays stream if they take more than the caller's scratch limit or than
    /// half the free memory, unless there is too little room to stream in.
    fn choose(&self) -> Result<Itinerary> {
        let whole = self.operands(false)?;
        if self.result.layout.is_empty() || !self.tensors().any(|tensor| self.can_stream(tensor)) {
            return self.itinerary(whole, None);
        }
        let (streamed, limit) = (self.operands(true)?, self.site.setting.own_limits().scratch);
        let free = if whole.allocated < NEGLIGIBLE_BYTES { u64::MAX } else { self.device.free_memory() };
        let room = limit.min(free.saturating_sub(streamed.allocated) / 2);
        let must_stream = self.compacting_changes_bits(&whole)?;
        if whole.sent - streamed.sent <= room && !must_stream {
            return self.itinerary(whole, None);
        }
        let budget = room.min(LARGEST_BUDGET).min(self.device.backend.limits().buffer);
        // A refusal blames the caller's limit. Where memory is what is short, the allocator will say so.
        let has_no_other_way = budget == limit && (must_stream || whole.allocated > free);
        match self.itinerary(streamed, Some(budget)) {
            Err(refusal) if refusal.kind() == ErrorKind::Limits && !has_no_other_way => {
                self.itinerary(whole, None)
            }
            planned => planned,
        }
    }

    /// The order of a sum may depend on which dims have unit stride. A view that gains or loses
    /// one when its gaps are closed always streams, so that free memory has no say in the bits.
    fn compacting_changes_bits(&self, whole: &Operands) -> Result<bool> {
        fn units(layout: &Layout) -> impl Iterator<Item = bool> {
            layout.strides().iter().map(|stride| stride.unsigned_abs() == 1)
        }
        let mut pairs = self.tensors().zip(whole.inputs.iter().chain([&whole.out]));
        if pairs.all(|(own, compact)| units(&own.layout).eq(units(&compact.layout))) {
            return Ok(false);
        }
        let lowered = execute::lower(self.op, &whole.inputs, &whole.out)?;
        Ok(lowered.is_some_and(|(problem, _)| {
            let only_counts = matches!(problem.family, Family::Reduce(ReduceOp::Check(_)));
            !only_counts && problem.axes.iter().any(|axis| axis.role == Role::Reduced)
        }))
    }
}
