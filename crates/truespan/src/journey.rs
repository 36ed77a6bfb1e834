//! A call whose arrays lie elsewhere than it runs. They are sent whole, or they stream.

use smallvec::SmallVec;
use truespan_core::problem::Family;
use truespan_core::{ErrorKind, Layout, Result};

use crate::execute::{Forecast, Lowered};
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
    /// Likewise for a second result.
    second: Option<Tensor>,
}

/// The operands as the op will see them. Those that are yet to be made are stand-ins.
struct Operands {
    /// The inputs, and then any second result.
    arguments: SmallVec<[Tensor; 4]>,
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
    forecast: Forecast,
}

impl<'c> Journey<'c> {
    pub fn new(site: &'c Site<'c>, op: &'c dyn Definition, output: &Output, device: Device) -> Result<Self> {
        let home = site.inputs.first().filter(|_| !op.only_moves()).map_or(device, |first| first.device());
        let place = |given: Option<&Tensor>, layout: &Layout, dtype| {
            given.cloned().map_or_else(|| Tensor::unbacked(layout.clone(), dtype, home), Ok)
        };
        let result = place(site.out, &output.layout, output.dtype)?;
        let second =
            output.second.as_ref().map(|(layout, dtype)| place(site.second, layout, *dtype)).transpose()?;
        Ok(Self { site, op, device, result, second })
    }

    pub fn plan(&self) -> Result<Forecast> {
        self.choose().map(|itinerary| itinerary.forecast)
    }

    pub fn run(&self) -> Result<(Tensor, Option<Tensor>)> {
        let (Itinerary { budget, operands, .. }, setting) = (self.choose()?, &self.site.setting);
        let made = |like: &Tensor| setting.allocate(like.layout.clone(), like.dtype(), like.device());
        // Where a result belongs, and where the op writes it.
        let places = |given: Option<&Tensor>, home: &Tensor, there: &Tensor| -> Result<[Tensor; 2]> {
            let home = given.cloned().map_or_else(|| made(home), Ok)?;
            let written = if there.device() == home.device() { home.clone() } else { made(there)? };
            Ok([home, written])
        };
        let result = places(self.site.out, &self.result, &operands.out)?;
        let second = self.second.as_ref().zip(operands.arguments.last());
        let second = second.map(|(home, there)| places(self.site.second, home, there)).transpose()?;
        let sent =
            |(input, there): (&&Tensor, &Tensor)| transfer::asarray(input, None, there.device(), setting);
        let mut arguments = self
            .site
            .inputs
            .iter()
            .zip(&operands.arguments)
            .map(sent)
            .collect::<Result<SmallVec<[_; 4]>>>()?;
        arguments.extend(second.as_ref().map(|[_, written]| written.clone()));
        match budget {
            Some(budget) => self.streaming(budget).run(&arguments, &result[1])?,
            None => execute::run(self.op, &arguments, &result[1], self.device, setting)?,
        }
        let come_home = |[home, written]: [Tensor; 2]| {
            if written.device() != home.device() {
                transfer::between_devices(&written, &home, setting)?;
            }
            Ok(home)
        };
        Ok((come_home(result)?, second.map(come_home).transpose()?))
    }

    fn streaming(&self, budget: u64) -> Streaming<'c> {
        Streaming { op: self.op, device: self.device, budget, setting: &self.site.setting }
    }

    fn can_stream(&self, tensor: &Tensor) -> bool {
        tensor.device().kind() == DeviceKind::Cpu && tensor.device() != self.device && !self.op.only_moves()
    }

    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.site.inputs.iter().copied().chain(&self.second).chain([&self.result])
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
        let arguments =
            self.site.inputs.iter().copied().chain(&self.second).map(&mut there).collect::<Result<_>>()?;
        let out = there(&self.result)?;
        let is_new_here = self.site.out.is_none() && self.result.device() == self.device;
        let allocated = sent.saturating_add(if is_new_here { out.shared.storage.bytes() } else { 0 });
        Ok(Operands { arguments, out, sent, allocated })
    }

    fn itinerary(&self, operands: Operands, budget: Option<u64>) -> Result<Itinerary> {
        let mut forecast = match budget {
            Some(budget) => self.streaming(budget).plan(&operands.arguments, &operands.out)?,
            None => {
                execute::plan(self.op, &operands.arguments, &operands.out, self.device, &self.site.setting)?
            }
        };
        forecast.summary.transfer_bytes = forecast.summary.transfer_bytes.saturating_add(operands.sent);
        Ok(Itinerary { budget, operands, forecast })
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
        let mut pairs = self.tensors().zip(whole.arguments.iter().chain([&whole.out]));
        if pairs.all(|(own, compact)| units(&own.layout).eq(units(&compact.layout))) {
            return Ok(false);
        }
        let steps = execute::lower(self.op, &whole.arguments, &whole.out)?;
        let sums = |step: &Lowered<'_>| {
            matches!(
                step.problem.family,
                Family::Matmul | Family::Conv | Family::Attention(_) | Family::Fold(_)
            )
        };
        Ok(steps.iter().any(sums))
    }
}
