//! Runs an op whose host arrays pass through the device in pieces.
//!
//! The host keeps one piece ahead. While the device computes piece `i`, the host unpacks the
//! result of piece `i - 1` and packs piece `i + 1`, and it waits for no result before the next
//! piece's launches are queued.

use std::slice;

use smallvec::SmallVec;
use truespan_core::plan::{Relay, Residence, Route, Schedule, Shipment, Summary};
use truespan_core::problem::Problem;
use truespan_core::{Bindings, Block, Context, Limits, Result, Storage, Stream, ensure, error};

use crate::execute::{self, Setting};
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

impl Streaming<'_> {
    /// The kernel's name and what it would do.
    pub fn plan(&self, inputs: &[Tensor], out: &Tensor) -> Result<(String, Summary)> {
        self.relayed(inputs, out, |relay, _, _| Ok((relay.kernel_name().into(), relay.summary())))
    }

    pub fn run(&self, inputs: &[Tensor], out: &Tensor) -> Result<()> {
        self.relayed(inputs, out, |relay, problem, operands| {
            if out.device() != self.device {
                truespan_cpu::ensure_output_fits(&problem.operands[0], &out.shared.storage)?;
            }
            let (needs, host) = (relay.needs(), Device::cpu()?);
            let each = |sizes: &[u64], device| -> Result<Vec<Storage>> {
                sizes.iter().map(|&bytes| self.setting.scratch(bytes, device)).collect()
            };
            let scratch = self.setting.scratch(needs.scratch, self.device)?;
            let (slots, mirrors) = (each(&needs.slots, self.device)?, each(&needs.mirrors, host)?);
            let ferry =
                Ferry { device: self.device, host, context: self.setting.context, operands, slots, mirrors };
            self.setting.on_stream(operands.iter().copied(), || ferry.run(relay, &scratch))
        })
    }

    fn relayed<T>(
        &self,
        inputs: &[Tensor],
        out: &Tensor,
        then: impl FnOnce(&Relay<'_>, &Problem, &[&Tensor]) -> Result<T>,
    ) -> Result<T> {
        let (problem, operands) = execute::lower(self.op, inputs, out)?
            .ok_or_else(|| error!(Internal, "there is nothing to stream"))?;
        let (limits, context) = (self.setting.limits_on(self.device), &self.setting.context);
        let residence = |tensor: &&Tensor| match &tensor.shared.storage {
            storage if tensor.device() == self.device => Residence::Device(storage.placement(&limits)),
            storage => Residence::Host(storage.placement(&self.setting.own_limits())),
        };
        let residences: SmallVec<[_; 4]> = operands.iter().map(residence).collect();
        let relay = Relay::new(self.device.backend, &problem, &residences, limits, self.budget, context)?;
        then(&relay, &problem, &operands)
    }
}

/// Carries boxes between the host's arrays and their slots. Its lists are by operand.
struct Ferry<'c> {
    device: Device,
    host: Device,
    context: Context<'c>,
    operands: &'c [&'c Tensor],
    slots: Vec<Storage>,
    mirrors: Vec<Storage>,
}

impl Ferry<'_> {
    fn run(&self, relay: &Relay<'_>, scratch: &Storage) -> Result<()> {
        let on_device =
            self.operands.iter().zip(&self.slots).map(|(tensor, slot)| {
                if tensor.device() == self.device { &tensor.shared.storage } else { slot }
            });
        let operands: SmallVec<[&Storage; 4]> = on_device.collect();
        let bindings = Bindings { operands: &operands, scratch };
        let mut finished = None;
        relay.for_each_leg(&self.context, &mut |leg| {
            // Packing comes first, because a back end may wait for the device in any transfer.
            leg.sends.iter().try_for_each(|shipment| self.repack(shipment))?;
            self.fetch_during(finished.take(), || {
                leg.sends.iter().try_for_each(|shipment| self.upload(shipment))?;
                relay.launch(&leg, &bindings, &self.context)
            })?;
            finished = leg.fetch;
            Ok(())
        })?;
        self.fetch_during(finished, || Ok(()))
    }

    /// Packs a box of an input into its mirror, or unpacks a box of the output from there.
    fn repack(&self, &Shipment { operand, ref route, .. }: &Shipment) -> Result<()> {
        let Route::Mirrored(copies) = route else { return Ok(()) };
        let (own, mirror) = (&self.operands[operand].shared.storage, &self.mirrors[operand]);
        let operands = if operand == 0 { [own, mirror] } else { [mirror, own] };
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
        self.device.backend.upload(source, slot, 0, self.context.stream)
    }

    /// Brings a box of the output home, and meanwhile lets `queue` give the device more work.
    fn fetch_during(&self, shipment: Option<Shipment>, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some(shipment) = shipment else { return queue() };
        let (start, slot) = self.ends(&shipment)?;
        // SAFETY: the bytes lie in the output's mirror or in the output, to which the call has sole
        // access. Nothing else touches them until they have arrived.
        let target = unsafe { slice::from_raw_parts_mut(start, shipment.bytes as usize) };
        let arrival = self.device.backend.start_download(slot, 0, target, self.context.stream)?;
        queue()?;
        arrival()?;
        self.repack(&shipment)
    }

    /// Where a shipment's bytes start on the host, and its slot. Both are known to hold them.
    fn ends(&self, &Shipment { operand, bytes, ref route }: &Shipment) -> Result<(*mut u8, &Block)> {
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
