//! Runs an op whose host arrays pass through the device in pieces.
//!
//! The host keeps one piece ahead. While the device computes piece `i`, the host unpacks the
//! result of piece `i - 1` and packs piece `i + 1`, and it waits for no result before the next
//! piece's launches are queued.

use std::slice;

use smallvec::SmallVec;
use truespan_core::plan::{Needs, Relay, Residence, Route, Schedule, Shipment};
use truespan_core::{Bindings, Block, Context, Limits, Result, Storage, Stream, ensure};

use crate::execute::{self, Forecast, Lowered, Setting};
use crate::ops::Definition;
use crate::{Device, Tensor};

/// An op whose tensors each lie on `device` or on the host.
pub(crate) struct Streaming<'c> {
    pub op: &'c dyn Definition,
    pub device: Device,
    /// The bytes of the device's memory that it may take.
    pub budget: u64,
    pub setting: &'c Setting<'c>,
}

struct Rehearsal {
    forecast: Forecast,
    needs: Needs,
    /// What each problem was planned within.
    budget: u64,
}

impl Streaming<'_> {
    pub fn plan(&self, arguments: &[Tensor], out: &Tensor) -> Result<Forecast> {
        let steps = execute::lower(self.op, arguments, out)?;
        self.rehearse(&steps, self.setting.limits_on(self.device)).map(|rehearsal| rehearsal.forecast)
    }

    pub fn run(&self, arguments: &[Tensor], out: &Tensor) -> Result<()> {
        let (steps, limits) = (execute::lower(self.op, arguments, out)?, self.setting.limits_on(self.device));
        let (Rehearsal { needs, budget, .. }, host) = (self.rehearse(&steps, limits)?, Device::cpu()?);
        for step in steps.iter().filter(|step| step.tensors[0].device() != self.device) {
            truespan_cpu::ensure_output_fits(&step.problem.operands[0], &step.tensors[0].shared.storage)?;
        }
        let each = |sizes: &[u64], device| -> Result<Vec<Storage>> {
            sizes.iter().map(|&bytes| self.setting.scratch(bytes, device)).collect()
        };
        let scratch = self.setting.scratch(needs.scratch, self.device)?;
        let (slots, mirrors) = (&each(&needs.slots, self.device)?, &each(&needs.mirrors, host)?);
        let (device, context) = (self.device, self.setting.context);
        self.setting.on_stream(arguments.iter().chain([out]), || {
            steps.iter().try_for_each(|step| {
                let ferry = Ferry { device, host, context, operands: &step.tensors, slots, mirrors };
                ferry.run(&self.relay(step, limits, budget)?, &scratch)
            })
        })
    }

    /// Plans every problem, and finds the memory that serves each in turn.
    fn rehearse(&self, steps: &[Lowered<'_>], limits: Limits) -> Result<Rehearsal> {
        let mut budget = self.budget;
        loop {
            let (mut forecast, mut needs) = (Forecast::default(), Needs::default());
            let mut relays = steps.iter().map(|step| self.relay(step, limits, budget));
            while let Some(relay) = relays.next() {
                let relay =
                    relay.map_err(|cause| cause.or_greedier(relays.by_ref().filter_map(Result::err)))?;
                forecast.add(relay.kernel_name(), relay.summary());
                needs.cover(relay.needs());
            }
            (forecast.summary.scratch_bytes, forecast.summary.host_scratch_bytes) = needs.totals();
            if forecast.summary.scratch_bytes <= self.budget {
                return Ok(Rehearsal { forecast, needs, budget });
            }
            // Each problem fits, but they want their largest slots for different operands.
            budget /= 2;
        }
    }

    fn relay<'s>(&self, step: &'s Lowered<'_>, limits: Limits, budget: u64) -> Result<Relay<'s>> {
        let residence = |tensor: &&Tensor| match &tensor.shared.storage {
            storage if tensor.device() == self.device => Residence::Device(storage.placement(&limits)),
            storage => Residence::Host(storage.placement(&self.setting.own_limits())),
        };
        let residences: SmallVec<[_; 4]> = step.tensors.iter().map(residence).collect();
        Relay::new(self.device.backend, &step.problem, &residences, limits, budget, &self.setting.context)
    }
}

/// Carries boxes between the host's arrays and their slots. Its lists are by operand.
struct Ferry<'c> {
    device: Device,
    host: Device,
    context: Context<'c>,
    operands: &'c [&'c Tensor],
    slots: &'c [Storage],
    mirrors: &'c [Storage],
}

impl Ferry<'_> {
    fn run(&self, relay: &Relay<'_>, scratch: &Storage) -> Result<()> {
        let on_device =
            self.operands.iter().zip(self.slots).map(|(tensor, slot)| {
                if tensor.device() == self.device { &tensor.shared.storage } else { slot }
            });
        let operands: SmallVec<[&Storage; 4]> = on_device.collect();
        let bindings = Bindings { operands: &operands, scratch };
        let mut finished = Vec::new();
        relay.for_each_leg(&self.context, &mut |leg| {
            // Packing comes first, because a back end may wait for the device in any transfer.
            leg.sends.iter().try_for_each(|shipment| self.repack(shipment))?;
            self.fetch_during(&finished, || {
                leg.sends.iter().try_for_each(|shipment| self.upload(shipment))?;
                relay.launch(&leg, &bindings, &self.context)
            })?;
            finished = leg.fetches;
            Ok(())
        })?;
        self.fetch_during(&finished, || Ok(()))
    }

    /// Packs a box of an input into its mirror, or unpacks a box of the output from there.
    fn repack(&self, &Shipment { operand, is_output, ref route, .. }: &Shipment) -> Result<()> {
        let Route::Mirrored(copies) = route else { return Ok(()) };
        let (own, mirror) = (&self.operands[operand].shared.storage, &self.mirrors[operand]);
        let operands = if is_output { [own, mirror] } else { [mirror, own] };
        let bindings = Bindings { operands: &operands, scratch: &Storage::unbacked(0) };
        let (limits, context) =
            (Limits { scratch: 0, ..Limits::NONE }, Context { stream: Stream::default(), ..self.context });
        copies.iter().try_for_each(|copy| {
            Schedule::new(self.host.backend, copy, &operands, limits, &context)?.run(&bindings, &context)
        })
    }

    fn upload(&self, shipment: &Shipment) -> Result<()> {
        let (start, slot) = self.ends(shipment)?;
        // SAFETY: the bytes lie in a mirror or in an input, which the call holds. A download may be
        // under way, but to another mirror or to the elements of another piece.
        let source = unsafe { slice::from_raw_parts(start, shipment.bytes as usize) };
        self.device.backend.upload(source, slot, 0, self.context)
    }

    /// Brings boxes of the outputs home, and meanwhile lets `queue` give the device more work.
    fn fetch_during(&self, shipments: &[Shipment], queue: impl FnOnce() -> Result<()>) -> Result<()> {
        let start_download = |shipment: &Shipment| {
            let (start, slot) = self.ends(shipment)?;
            // SAFETY: the bytes lie in an output's mirror or in the output, to which the call has sole
            // access. Nothing else touches them until they have arrived.
            let target = unsafe { slice::from_raw_parts_mut(start, shipment.bytes as usize) };
            self.device.backend.start_download(slot, 0, target, self.context)
        };
        let arrivals = shipments.iter().map(start_download).collect::<Result<Vec<_>>>()?;
        queue()?;
        arrivals.into_iter().try_for_each(|arrival| arrival())?;
        shipments.iter().try_for_each(|shipment| self.repack(shipment))
    }

    /// Where a shipment's bytes start on the host, and its slot. Both are known to hold them.
    fn ends(&self, &Shipment { operand, bytes, ref route, .. }: &Shipment) -> Result<(*mut u8, &Block)> {
        let (storage, first) = match *route {
            Route::Direct(first) => (&self.operands[operand].shared.storage, first),
            Route::Mirrored(_) => (&self.mirrors[operand], 0),
        };
        let slot = &self.slots[operand];
        ensure!(
            bytes <= storage.run_from(first).min(slot.bytes()),
            Internal,
            "a piece of {bytes} bytes leaves its memory; please report this"
        );
        let (block, inside) = storage.locate(first)?;
        Ok(((block.address() + inside) as *mut u8, slot.locate(0)?.0))
    }
}
