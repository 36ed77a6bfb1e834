//! Host arrays that stream through a device in pieces. Their bits must be those of resident ones.
//!
//! A [`SmallDevice`] stands in for a GPU on the host's leading target.

use std::sync::atomic::{AtomicU64, Ordering};

use truespan::testing::{Event, SmallDevice};
use truespan::{
    AttentionLayout, Call, Cuts, DType, Device, ErrorKind, Explanation, Limits, Op, PadMode, Result, Tensor,
    attention, check, conv, copy, matmul, pad,
};

use crate::harness::{
    Arena, Arrangement, Array, Data, Module, Placed, Setup, Subject, Target, Verdict, refusal,
};
use crate::limits::bytes_asked;
use crate::table::{Cut, Options, Row};
use crate::{require, require_eq, tests};

/// A plan of more launches than this is not run.
const MOST_LAUNCHES: u64 = 400;
const MIB: u64 = 1 << 20;

pub fn streaming(module: &mut Module<'_>) {
    // Streaming is the same under every set of kernels, and these are slow.
    if (module.target.is_host() || module.target.is_software) && !module.target.leads {
        return;
    }
    module.for_each_row("", |_| true, streamed);
    if module.target.only_in.is_some() {
        return;
    }
    tests!(
        module;
        a_cast_in_place_streams,
        an_interrupt_stops_between_pieces,
        limits_do_not_change_the_bits_of_a_stepped_view,
        a_broadcast_streams_as_its_own_elements,
        a_wrap_needs_no_whole_axis,
        a_sum_resumes_across_a_wrap,
    );
    if module.target.is_host() {
        tests!(
            module;
            arrays_larger_than_the_memory_pass_through_it,
            no_result_is_waited_for_before_the_next_piece_is_queued,
            a_small_operand_is_sent_once,
            large_operands_are_sent_little_more_than_they_must_be,
            a_limit_too_small_to_stream_in_is_an_error_only_if_nothing_else_works,
            a_refused_call_sends_and_writes_nothing,
        );
    }
}

fn accelerator(target: &Target) -> Result<Device> {
    if target.is_host() {
        SmallDevice::with_memory(1 << 30).map(SmallDevice::device)
    } else {
        Ok(target.device)
    }
}

/// One subject in one arrangement, with some of its operands on the host.
struct Trip<'a> {
    subject: &'a Subject<'a>,
    setup: &'a Setup,
    resident: &'a Array,
    inputs: Vec<Placed>,
    out_device: Device,
}

impl<'a> Trip<'a> {
    /// The output comes after the inputs.
    fn new(
        subject: &'a Subject<'a>,
        setup: &'a Setup,
        resident: &'a Array,
        on_host: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let host = Device::cpu()?;
        let device = |operand| if on_host(operand) { host } else { subject.device };
        let place = |(at, array)| Placed::input(array, &setup.inputs[at], device(at));
        let inputs = subject.inputs.iter().enumerate().map(place).collect::<Result<Vec<_>>>()?;
        Ok(Self { subject, setup, resident, out_device: device(inputs.len()), inputs })
    }

    /// The plan under `limits`, unless they are refused. It is run if it streams in few enough launches.
    fn attempt(&self, limits: Limits) -> Verdict<Option<Explanation>> {
        let Self { subject, setup, .. } = self;
        self.run(limits).map_err(|stop| {
            let devices: Vec<Device> = self.inputs.iter().map(|input| input.view.device()).collect();
            stop.during(format_args!(
                "{subject}, {setup:?}, from {devices:?} to {}, {limits:?}",
                self.out_device
            ))
        })
    }

    fn run(&self, limits: Limits) -> Verdict<Option<Explanation>> {
        let Subject { case, dtype, device, .. } = *self.subject;
        let (shape, result_dtype) = (self.subject.output_shape(), case.op.dtype(dtype));
        let place = |out| Placed::output(&shape, result_dtype, out, self.out_device);
        let (out, arena) = (self.setup.out.as_ref().map(place).transpose()?, Arena::default());
        let views: Vec<Tensor> = self.inputs.iter().map(|input| input.view.clone()).collect();
        let options = Options {
            out: out.as_ref().map(|out| &out.view),
            allocator: Some(&arena),
            ..Options::new(device, limits)
        };
        let call = case.op.call(&views, dtype, options);
        let plan = match call.explain() {
            Err(refusal) if refusal.kind() == ErrorKind::Limits && limits != Limits::NONE => return Ok(None),
            plan => plan?,
        };
        if !is_run(&plan) {
            return Ok(Some(plan));
        }
        let returned = arena.run(call.as_ref())?;
        let result = match &out {
            Some(out) => out.read()?,
            None => Array::new(&shape, result_dtype, returned.to_bytes()?),
        };
        result.holding(self.subject.data()).require_bits_of(self.resident, "the resident run")?;
        self.inputs.iter().try_for_each(Placed::require_untouched)?;
        let taken = arena.audit()?;
        let planned = plan.scratch_bytes + plan.host_scratch_bytes;
        require!(
            out.is_none() || self.subject.took_as_planned(taken, planned),
            "{taken} bytes were allocated for this plan: {plan}"
        );
        Ok(Some(plan))
    }

    /// Streams under two scratch limits, and under other limits too. Returns the cuts of
    /// the plans that ran in pieces under the first two.
    fn sweep(&self) -> Verdict<Vec<Cuts>> {
        let whole = self.attempt(Limits::NONE)?.map_or(0, |plan| plan.transfer_bytes);
        let mut ran = Vec::new();
        for (scratch, others) in [
            (whole * 2 / 3, Limits::NONE),
            (whole / 5, Limits::NONE),
            (whole * 2 / 3, Limits::NONE.grid(3).window((whole / 11).max(256 << 10))),
        ] {
            let limits = others.scratch(scratch);
            if let Some(plan) = self.attempt(limits)? {
                require!(plan.scratch_bytes <= scratch, "{} passes {limits:?}: {plan}", self.subject);
                ran.extend(
                    (is_run(&plan) && plan.launches > 1 && others == Limits::NONE).then_some(plan.cuts),
                );
            }
        }
        Ok(ran)
    }
}

fn is_run(plan: &Explanation) -> bool {
    plan.cuts.streamed && plan.launches <= MOST_LAUNCHES
}

fn streamed(target: &Target, row: &Row, dtype: DType) -> Verdict {
    let (device, mut ran) = (accelerator(target)?, Vec::new());
    for case in &row.cuttable {
        let mut subject = Subject::new(target, row, case, dtype);
        subject.device = device;
        let arrangements =
            [Arrangement::Transposed, Arrangement::Stepped, Arrangement::Reversed, Arrangement::Segmented];
        for setup in [subject.plain()].into_iter().chain(arrangements.map(|each| subject.all(&each))) {
            let resident = subject.run(&setup)?.result;
            ran.extend(Trip::new(&subject, &setup, &resident, |_| true)?.sweep()?);
        }
        let setup = subject.all(&Arrangement::Sliced);
        let resident = subject.verify(&setup)?.result;
        for alone in 0..subject.operands().len() {
            ran.extend(Trip::new(&subject, &setup, &resident, |operand| operand == alone)?.sweep()?);
        }
    }
    require!(!ran.is_empty(), "nothing streamed in pieces");
    let sums_were_cut = ran.iter().any(|cuts| cuts.reduced);
    require!(sums_were_cut || !row.cuts.contains(&Cut::Reduced), "no streamed plan cut a sum");
    Ok(())
}

fn random(shape: &[u64], seed: u64) -> Result<Tensor> {
    Array::random(shape, DType::F32, Data::Tame, seed).on(Device::cpu()?)
}

fn on_host(shape: &[u64]) -> Result<Tensor> {
    Tensor::placeholder(shape, DType::F16, Device::cpu()?)
}

fn a_cast_in_place_streams(target: &Target) -> Verdict {
    let x = random(&[700, 301], 1)?.narrow(1, 1, 299)?;
    let (expected, out) = (copy(&x).dtype(DType::I32).run()?.to_bytes()?, x.reinterpret(DType::I32)?);
    let call =
        copy(&x).dtype(DType::I32).out(&out).on(accelerator(target)?).limits(Limits::NONE.scratch(100_000));
    require!(call.explain()?.cuts.streamed, "it does not stream");
    require!(call.run()?.to_bytes()? == expected, "the cast differs from the host's");
    Ok(())
}

fn an_interrupt_stops_between_pieces(target: &Target) -> Verdict {
    let (x, device) = (random(&[400_000], 1)?, accelerator(target)?);
    let asked = AtomicU64::new(0);
    let run_until = |last: u64, out: &Tensor| {
        asked.store(0, Ordering::Relaxed);
        let stop = || asked.fetch_add(1, Ordering::Relaxed) >= last;
        copy(&x).out(out).on(device).limits(Limits::NONE.scratch(100_000)).interrupt(&stop).run()
    };
    let out = truespan::full(x.shape(), f64::NAN, DType::F32).run()?;
    // A wait for the device asks any number of times, so the stop comes later and later until a piece is out.
    // If a busy device then falls idle, the call may end before it asks that often, and the search starts again.
    let (mut last, mut written, mut searches) = (0, 0, 1);
    while written == 0 {
        let outcome = run_until(last, &out);
        if asked.load(Ordering::Relaxed) <= last {
            outcome?;
            require!(searches < 5, "it was never stopped between two pieces");
            truespan::full(x.shape(), f64::NAN, DType::F32).out(&out).run()?;
            (last, searches) = (0, searches + 1);
            continue;
        }
        refusal(outcome, ErrorKind::Interrupted)?;
        written = out.to_vec::<f32>()?.iter().filter(|value| !value.is_nan()).count();
        last += 1 + last / 16;
    }
    require!(written < 380_000, "it stopped after {written} elements");
    require!(run_until(u64::MAX, &out)?.to_bytes()? == x.to_bytes()?, "the next call is wrong");
    Ok(())
}

/// Sent whole, its rows would become runs, and be summed in another order.
fn limits_do_not_change_the_bits_of_a_stepped_view(target: &Target) -> Verdict {
    let (device, parent, v) = (accelerator(target)?, random(&[90, 3000, 2], 1)?, random(&[3000], 2)?);
    let stepped = |parent: &Tensor| parent.as_strided(&[90, 3000], &[6000, 2], 0);
    let resident = matmul(&stepped(&parent.to_device(device)?)?, &v.to_device(device)?).run()?.to_bytes()?;
    for limits in [Limits::NONE, Limits::NONE.scratch(400_000)] {
        let seen = matmul(&stepped(&parent)?, &v).on(device).limits(limits).run()?.to_bytes()?;
        require!(seen == resident, "the bits differ under {limits:?}");
    }
    let cramped = matmul(&stepped(&parent)?, &v).on(device).limits(Limits::NONE.scratch(0)).run();
    refusal(cramped, ErrorKind::Limits).map(drop)
}

fn a_broadcast_streams_as_its_own_elements(target: &Target) -> Verdict {
    let (row, device) = (random(&[1, 300], 1)?, accelerator(target)?);
    let x = row.broadcast_to(&[900, 300])?;
    let call = copy(&x).on(device).limits(Limits::NONE.scratch(200_000));
    let plan = call.explain()?;
    require_eq!((plan.cuts.streamed, plan.transfer_bytes), (true, 4 * (row.count() + x.count())));
    require!(call.run()?.to_bytes()? == x.to_bytes()?, "the copy differs");
    Ok(())
}

fn a_wrap_needs_no_whole_axis(target: &Target) -> Verdict {
    let x = random(&[300_001], 1)?;
    let call = || pad(&x, &[(70_001, 400_003)]).mode(PadMode::Wrap);
    let streamed = call().on(accelerator(target)?).limits(Limits::NONE.scratch(200_000));
    let plan = streamed.explain()?;
    require!(plan.cuts.streamed && plan.launches < 100, "{plan}");
    require!(streamed.run()?.to_bytes()? == call().run()?.to_bytes()?, "the result differs from the host's");
    Ok(())
}

/// The wrapped axis does not fit, so the taps come one at a time, and each meets the wrap at another place.
fn a_sum_resumes_across_a_wrap(target: &Target) -> Verdict {
    let (length, device, host) = (20_000, accelerator(target)?, Device::cpu()?);
    let value = |position: u64| (position % length % 251) as f64;
    let x = Array::from_values(&[1, 1, length], DType::F32, value).on(host)?;
    let w = Tensor::from_slice(&[1f32, 2.0, 4.0], &[1, 1, 3])?;
    let call = conv(&x, &w, None).padding(&[(1, 1)]).padding_mode(PadMode::Wrap);
    let call = call.on(device).limits(Limits::NONE.scratch(1 << 16));
    let plan = call.explain()?;
    require!(plan.cuts.streamed && plan.cuts.reduced, "{plan}");
    let sum = |at: u64| value(at + length - 1) + 2.0 * value(at) + 4.0 * value(at + 1);
    let seen = Array::new(x.shape(), DType::F32, call.run()?.to_bytes()?);
    seen.require_bits_of(&Array::from_values(x.shape(), DType::F32, sum), "the exact sums")
}

/// Runs a call on a new device with `capacity` bytes, and holds what it did against its plan.
fn watched(call: Call<'_, impl Op>, capacity: u64) -> Verdict<(Tensor, Explanation, Vec<Event>)> {
    let small = SmallDevice::with_memory(capacity)?;
    let call = call.on(small.device());
    let (plan, result, events) = (call.explain()?, call.run()?, small.take_events());
    let moved =
        |event: &Event| if let Event::Upload(bytes) | Event::Download(bytes) = *event { bytes } else { 0 };
    require!(plan.to_string().contains("streamed"), "{plan}");
    require_eq!(events.iter().map(moved).sum::<u64>(), plan.transfer_bytes);
    require_eq!(events.iter().filter(|&&event| event == Event::Launch).count() as u64, plan.launches);
    require_eq!((small.peak(), small.device().free_memory()), (plan.scratch_bytes, capacity));
    require!(small.peak() <= capacity / 2, "{} of {capacity} bytes were taken", small.peak());
    Ok((result, plan, events))
}

fn arrays_larger_than_the_memory_pass_through_it(_: &Target) -> Verdict {
    fn agrees<'a, O: Op>(call: impl Fn() -> Call<'a, O>) -> Verdict {
        let (result, plan, _) = watched(call(), 2 * MIB)?;
        require!(result.to_bytes()? == call().run()?.to_bytes()?, "the host gives other bits: {plan}");
        Ok(())
    }
    let (a, b, heads) = (random(&[700, 900], 1)?, random(&[900, 800], 2)?, random(&[1, 2, 4500, 64], 3)?);
    let queries = heads.narrow(2, 0, 300)?;
    agrees(|| matmul(&a, &b))?;
    agrees(|| attention(&queries, &heads, &heads).layout(AttentionLayout::Bhsd))?;
    agrees(|| pad(&a, &[(3, 4), (5, 6)]).mode(PadMode::Reflect))?;
    agrees(|| check(&a))
}

fn no_result_is_waited_for_before_the_next_piece_is_queued(_: &Target) -> Verdict {
    use Event::{Download, Launch, Upload, Wait};
    let x = random(&[1000, 1000], 1)?;
    for (x, is_dense) in [(x.narrow(1, 1, 998)?, false), (x, true)] {
        let (_, plan, events) = watched(copy(&x), MIB)?;
        require_eq!(plan.host_scratch_bytes == 0, is_dense);
        let [Upload(_), Launch, middle @ .., Download(_), Wait] = &events[..] else {
            require!(false, "the first piece or the last is out of order: {events:?}");
            continue;
        };
        let overlaps = |piece: &[Event]| matches!(piece, [Download(_), Upload(_), Launch, Wait]);
        require!(middle.len() > 40 && middle.chunks(4).all(overlaps), "{events:?}");
    }
    Ok(())
}

fn a_small_operand_is_sent_once(_: &Target) -> Verdict {
    let (large, small) = (random(&[5003, 200], 1)?, random(&[200, 90], 2)?);
    let once = 4 * (large.count() + small.count() + 5003 * 90);
    require_eq!(watched(matmul(&large, &small), 2 * MIB)?.1.transfer_bytes, once);
    let (large, small) = (large.transpose(&[1, 0])?, small.transpose(&[1, 0])?);
    require_eq!(watched(matmul(&small, &large), 2 * MIB)?.1.transfer_bytes, once);

    // Limits on launches cut the pieces on the device, and send nothing again.
    require_eq!(
        watched(matmul(&small, &large).limits(Limits::NONE.grid(1).window(65536)), 2 * MIB)?.1.transfer_bytes,
        once
    );
    Ok(())
}

fn large_operands_are_sent_little_more_than_they_must_be(_: &Target) -> Verdict {
    let device = SmallDevice::with_memory(2 << 30)?.device();
    let heads = on_host(&[1, 56, 336_540, 128])?;
    let plan = attention(&heads, &heads, &heads).layout(AttentionLayout::Bhsd).on(device).explain()?;
    require_eq!(plan.transfer_bytes, 4 * 2 * heads.count());

    let square = on_host(&[100_000, 100_000])?;
    let plan = matmul(&square, &square).on(device).explain()?;
    // If the memory held nothing but the f32 sums of one square tile, each factor would be sent
    // once for each tile along a side.
    let least = 2 * square.count() * (1 + 2 * 100_000u64.div_ceil((1u64 << 28).isqrt()));
    require!(plan.scratch_bytes <= 1 << 30 && plan.transfer_bytes < 2 * least, "{least} would do: {plan}");
    Ok(())
}

fn a_limit_too_small_to_stream_in_is_an_error_only_if_nothing_else_works(_: &Target) -> Verdict {
    let (x, none) = (random(&[500_000], 1)?, Limits::NONE.scratch(0));
    let whole = copy(&x).on(SmallDevice::with_memory(5 * MIB)?.device()).limits(none);
    require!(!whole.explain()?.cuts.streamed, "it streams in no memory");
    require!(whole.run()?.to_bytes()? == x.to_bytes()?, "the copy differs");

    let (cramped, a) = (SmallDevice::with_memory(MIB)?.device(), x.reshape(&[20, 25_000])?);
    let v = a.narrow(0, 0, 1)?.reshape(&[25_000])?;
    let call = |limits| matmul(&a, &v).on(cramped).limits(limits);
    let asked = bytes_asked(&refusal(call(none).run(), ErrorKind::Limits)?)?;
    let result = call(Limits::NONE.scratch(asked)).run()?;
    require!(result.to_bytes()? == matmul(&a, &v).run()?.to_bytes()?, "the host gives other bits");
    refusal(copy(&x).on(SmallDevice::with_memory(100)?.device()).run(), ErrorKind::OutOfMemory).map(drop)
}

fn a_refused_call_sends_and_writes_nothing(_: &Target) -> Verdict {
    let (small, a, out) = (SmallDevice::with_memory(MIB)?, random(&[600, 600], 1)?, random(&[600, 600], 2)?);
    let (before, narrow) = (out.to_bytes()?, a.narrow(0, 0, 599)?);
    refusal(matmul(&a, &narrow).out(&out).on(small.device()).run(), ErrorKind::Shape)?;
    refusal(matmul(&a, &out).out(&out).on(small.device()).run(), ErrorKind::Shape)?;
    let call = matmul(&a, &a).out(&out).on(small.device()).limits(Limits::NONE.window(8));
    let refused = refusal(call.run(), ErrorKind::Limits)?;
    require!(refused.to_string().contains("window"), "{refused}");
    require_eq!(small.take_events(), []);
    require!(out.to_bytes()? == before, "out was written");
    Ok(())
}
