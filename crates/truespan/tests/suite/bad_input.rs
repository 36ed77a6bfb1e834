//! Bad input gets its typed error before anything is written.

use std::sync::atomic::{AtomicU64, Ordering};

use truespan::ErrorKind::{self, Interrupted, OutOfMemory, Shape};
use truespan::{
    self as ts, Allocator, AttentionLayout, Causal, DType, Device, Error, Limits, Memory, PadMode, RawView,
    Result, Stream, Tensor, attention, check, conv, copy, full, linear, matmul, pad, random,
};

use crate::harness::{Arrangement, Module, Placed, Subject, Target, Verdict, refusal};
use crate::table::{Options, Row, rows};
use crate::{require, require_eq, tests};

pub fn small_errors(module: &mut Module<'_>) {
    for row in rows() {
        module.test(row.name, move |target| refused_before_any_write(target, row));
        module.test(format_args!("{}_interrupted", row.name), move |target| interrupted(target, row));
    }
    tests!(module; shapes, dtypes, sizes_that_overflow, outputs_larger_than_memory, overlaps, devices);
    tests!(module; indices_out_of_range, every_op_has_a_row);
}

struct Exhausted;

impl Allocator for Exhausted {
    fn allocate(&self, _: Device, _: u64, _: Stream) -> Result<Memory> {
        Err(Error::new(OutOfMemory, "the pool is empty"))
    }
}

/// Only someone else's memory can be read-only, so for wgpu this is a copy on the host.
fn read_only(tensor: &Tensor) -> Result<Tensor> {
    let tensor = if tensor.address().is_some() { tensor.clone() } else { tensor.to_device(Device::cpu()?)? };
    let (address, shape, strides) = (tensor.address().unwrap_or(0), tensor.shape(), tensor.strides());
    let view =
        RawView { address, dtype: tensor.dtype(), shape, strides, device: tensor.device(), writable: false };
    // SAFETY: it is the tensor's own view, and keeps the tensor alive.
    unsafe { Tensor::from_raw(view, tensor.clone()) }
}

fn refused_before_any_write(target: &Target, row: &Row) -> Verdict {
    let (case, dtype) = (&row.small[0], row.usual_dtype());
    let subject = Subject::new(target, row, case, dtype);
    let placed = subject.place(&subject.plain())?;
    let inputs: Vec<Tensor> = placed.iter().map(|input| input.view.clone()).collect();
    let (shape, result) = (subject.output_shape(), case.op.dtype(dtype));
    let out = Placed::output(&shape, result, &Arrangement::Dense, target.device)?;
    let options =
        Options { out: row.takes_out.then_some(&out.view), ..Options::new(target.device, Limits::NONE) };
    let refuses = |inputs: &[Tensor], options: Options<'_>, kind, cause: &str| -> Verdict {
        let error =
            refusal(case.op.call(inputs, dtype, options).run(), kind).map_err(|stop| stop.during(cause))?;
        let message = error.to_string();
        require!(message.contains(cause), "the message does not say {cause:?}: {message}");
        let names_shapes = inputs.iter().all(|input| message.contains(&input.to_string()));
        require!(names_shapes, "the message does not name the shapes: {message}");
        placed.iter().chain([&out]).try_for_each(Placed::require_untouched)
    };

    let none = Limits::NONE;
    for (limits, name) in [(none.window(3), "window"), (none.buffer(3), "buffer"), (none.grid(0), "grid")] {
        refuses(&inputs, Options { limits, ..options }, ErrorKind::Limits, name)?;
    }
    refuses(&inputs, Options { interrupt: Some(&|| true), ..options }, Interrupted, "stopped")?;
    let from_empty_pool = Options { out: None, allocator: Some(&Exhausted), ..options };
    if target.is_wgpu() {
        // It asks no allocator.
        case.op.call(&inputs, dtype, from_empty_pool).run()?;
    } else {
        refuses(&inputs, from_empty_pool, OutOfMemory, "pool")?;
    }
    let alike: Vec<usize> = (0..inputs.len()).filter(|&input| inputs[input].dtype() == dtype).collect();
    // A first input of the wrong dtype is the others' rule if they may differ from it.
    for &input in alike
        .iter()
        .filter(|&&input| alike.len() > 1 && (input > 0 || case.op.input(1, &case.shapes).is_none()))
    {
        let mut mixed = inputs.clone();
        mixed[input] = mixed[input].reinterpret(DType::I32)?;
        refuses(&mixed, options, ErrorKind::DType, "mixed")?;
    }
    if !row.takes_out {
        return Ok(());
    }
    let other = DType::opaque(1, result.size() as u8)?;
    let bad_outs = [
        (out.view.narrow(0, 0, 1)?, Shape, "shape"),
        (out.view.reinterpret(other)?, ErrorKind::DType, "dtype"),
        (read_only(&out.view)?, Shape, "read-only"),
        (out.view.narrow(0, 0, 1)?.broadcast_to(&shape)?, Shape, "overlaps itself"),
    ];
    let diagonal = (out.view.as_strided(&shape, &vec![1; shape.len()], 0)?, Shape, "overlaps itself");
    for (bad, kind, cause) in bad_outs.into_iter().chain((shape.len() > 1).then_some(diagonal)) {
        refuses(&inputs, Options { out: Some(&bad), ..options }, kind, cause)?;
    }
    for input in (0..inputs.len()).filter(|&input| inputs[input].dtype() == result) {
        let mut overlapping = inputs.clone();
        let last = out.view.count() as i64 - 1;
        overlapping[input] = out.view.as_strided(&[], &[], last)?.broadcast_to(inputs[input].shape())?;
        refuses(&overlapping, options, Shape, "overlaps input")?;
    }
    Ok(())
}

/// A call of many launches stops wherever it is asked to, on its own thread, and the next is right.
fn interrupted(target: &Target, row: &Row) -> Verdict {
    let subject = Subject::new(target, row, &row.cuttable[0], row.usual_dtype());
    let inputs: Vec<Tensor> = subject.place(&subject.plain())?.into_iter().map(|input| input.view).collect();
    let widest = subject.explain(&inputs, &subject.plain())?.window_bytes;
    let (caller, asked, strays) = (std::thread::current().id(), AtomicU64::new(0), AtomicU64::new(0));
    let run = |patience: u64| {
        asked.store(0, Ordering::Relaxed);
        let interrupt = || {
            strays.fetch_add((std::thread::current().id() != caller).into(), Ordering::Relaxed);
            asked.fetch_add(1, Ordering::Relaxed) >= patience
        };
        let limits = Limits::NONE.window(widest / 2);
        let options = Options { interrupt: Some(&interrupt), ..Options::new(target.device, limits) };
        subject.case.op.call(&inputs, subject.dtype, options).run().map(drop)
    };
    run(u64::MAX)?;
    // Planning asks once for each launch, and running at least once more.
    require!(asked.load(Ordering::Relaxed) >= 4, "a call of several launches hardly asks");
    for patience in 0..4 {
        refusal(run(patience), Interrupted)?;
    }
    require_eq!(strays.load(Ordering::Relaxed), 0);
    subject.verify(&subject.plain()).map(drop)
}

/// Ones of any shape and dtype, in one element of memory.
fn ones(target: &Target, shape: &[u64], dtype: DType) -> Tensor {
    let one = Tensor::from_bytes(&[1; 8][..dtype.size() as usize], &[], dtype);
    one.and_then(|one| one.to_device(target.device)?.broadcast_to(shape)).expect("one element fits")
}

/// Each call must fail with the given kind.
macro_rules! refused {
    ($kind:expr; $($call:expr),+ $(,)?) => {
        $(refusal($call.run(), $kind).map_err(|stop| stop.during(stringify!($call)))?;)+
    };
}

fn shapes(target: &Target) -> Verdict {
    let x = |shape: &[u64]| ones(target, shape, DType::F32);
    let (image, filter, heads) = (x(&[1, 3, 8, 8]), x(&[4, 3, 3, 3]), x(&[1, 4, 5, 8]));
    let tokens = x(&[5, 4, 8]);
    refused!(Shape;
        matmul(&x(&[2, 3]), &x(&[4, 2])),
        matmul(&x(&[]), &x(&[1])),
        matmul(&x(&[2, 2, 3]), &x(&[3, 3, 2])),
        linear(&x(&[2, 3]), &x(&[3, 2]), None),
        linear(&x(&[]), &x(&[1, 1]), None),
        linear(&x(&[3]), &x(&[3]), None),
        linear(&x(&[2, 3]), &x(&[4, 3]), Some(&x(&[3]))),
        pad(&image, &[(1, 1), (1, 1)]),
        pad(&x(&[0]), &[(1, 0)]).mode(PadMode::Edge),
        conv(&x(&[3, 8]), &x(&[3, 3]), None),
        conv(&x(&[1; 6]), &x(&[1; 6]), None),
        conv(&image, &x(&[4, 3, 3]), None),
        conv(&image, &x(&[4, 2, 3, 3]), None),
        conv(&image, &x(&[4, 3, 9, 3]), None),
        conv(&image, &x(&[4, 3, 0, 3]), None),
        conv(&image, &filter, Some(&x(&[3]))),
        conv(&image, &filter, None).stride(&[0]),
        conv(&image, &filter, None).stride(&[]),
        conv(&image, &filter, None).stride(&[1, 1, 1]),
        conv(&image, &filter, None).padding(&[]),
        attention(&x(&[4, 5, 8]), &heads, &heads),
        attention(&x(&[2, 4, 5, 8]), &heads, &heads),
        attention(&x(&[1, 6, 5, 8]), &heads, &heads),
        attention(&heads, &x(&[1, 0, 5, 8]), &x(&[1, 0, 5, 8])),
        attention(&x(&[1, 4, 5, 7]), &heads, &heads),
        attention(&heads, &heads, &x(&[1, 4, 6, 8])),
        attention(&x(&[1, 4, 5, 0]), &x(&[1, 4, 5, 0]), &heads),
        attention(&x(&[1, 4, 6, 8]), &heads, &heads).causal(Causal::Square),
        attention(&heads, &heads, &heads).scale(f64::NAN),
        attention(&heads, &heads, &heads).scale(f64::INFINITY),
        attention(&heads, &heads, &heads).mask(&x(&[5, 4])),
        attention(&heads, &heads, &heads).softcap(0.0),
        attention(&tokens, &tokens, &tokens).packed(&[0, 3, 2, 5], &[0, 1, 2, 5]),
        attention(&tokens, &tokens, &tokens).packed(&[0, 4], &[0, 4]),
        attention(&tokens, &tokens, &tokens).packed(&[0, 5], &[0, 2, 5]),
        attention(&tokens, &tokens, &tokens).layout(AttentionLayout::Thd),
        ts::merge_attention(&[&heads, &heads], &[&x(&[1, 4, 5])]),
        ts::merge_attention(&[&heads], &[&x(&[1, 4, 6])]),
        conv(&image, &filter, None).groups(0),
        conv(&image, &x(&[4, 1, 3, 3]), None).groups(3),
        conv(&image, &filter, None).dilation(&[4]),
        ts::conv_transpose(&image, &filter, None),
        ts::conv_transpose(&image, &x(&[3, 4, 3, 3]), None).padding(&[(6, 5)]),
        ts::concat([], 0),
        ts::concat([&image, &filter], 0),
        ts::add(&x(&[2]), &x(&[3])),
        ts::sum(&image).axes(&[4]),
        ts::sum(&image).axes(&[1, -3]),
        ts::max(&x(&[2, 0])).axes(&[1]),
        ts::argmax(&image).axes(&[0, 1]),
        ts::softmax(&x(&[]), -1),
        ts::layer_norm(&image, Some(&x(&[7])), None),
        ts::rms_norm(&image, None).eps(-1.0),
        ts::group_norm(&image, 2, None, None),
        ts::group_norm(&image, 0, None, None),
        ts::rope(&heads, &x(&[5, 5]), &x(&[5, 5])),
        ts::rope(&heads, &x(&[6, 4]), &x(&[6, 4])),
        ts::upsample(&image, &[0.5]),
        ts::upsample(&image, &[f64::NAN]),
        ts::max_pool(&image, &[9]),
        ts::avg_pool(&image, &[2]).padding(&[(2, 0)]),
        random::integers(3, 3, &[2], 0),
        check(&image).min(1).max(0),
        check(&image).min(f64::NAN),
        check(&image).out(&full(&[4], 0, DType::U64).on(target.device).run()?),
    );
    Ok(())
}

fn dtypes(target: &Target) -> Verdict {
    let x = |dtype| ones(target, &[1, 1, 2, 2], dtype);
    let (bytes, shorts, opaque) = (x(DType::U8), x(DType::U16), x(DType::opaque(1, 4)?));
    refused!(ErrorKind::DType;
        matmul(&shorts, &shorts),
        conv(&bytes, &bytes, None),
        attention(&bytes, &bytes, &bytes),
        copy(&opaque).dtype(DType::F32),
        copy(&bytes).dtype(DType::U16),
        check(&opaque),
        pad(&bytes, &[(1, 1)]).value(256),
        pad(&bytes, &[(1, 1)]).value(f64::NAN),
        pad(&opaque, &[(1, 1)]).value(1),
        full(&[2], -1, DType::U8),
        full(&[2], 1e30, DType::I64),
        random::normal(&[2], 0).dtype(DType::I32),
        random::integers(0, 257, &[2], 0).dtype(DType::U8),
        ts::arange(257, DType::U8),
        ts::add(&bytes, 256),
        ts::add(&bytes, 0.5),
        ts::equal(&ones(target, &[2], DType::Bool), 2),
        ts::divide(&bytes, &bytes),
        ts::r#where(&bytes, &bytes, &bytes),
        ts::softmax(&bytes, 0),
        ts::sum(&shorts),
        ts::argmax(&bytes).dtype(DType::I32),
        ts::take(&bytes, &x(DType::F32), 0),
    );
    refusal(DType::opaque(1, 3), ErrorKind::DType)?;
    refusal("float24".parse::<DType>(), ErrorKind::DType)?;
    refusal(bytes.to_vec::<i8>(), ErrorKind::DType)?;
    refusal(bytes.reinterpret(DType::F32), ErrorKind::DType).map(drop)
}

fn sizes_that_overflow(target: &Target) -> Verdict {
    let x = |shape: &[u64]| ones(target, shape, DType::F32);
    refused!(Shape;
        full(&[1 << 32, 1 << 32], 0, DType::U8),
        full(&[1 << 62], 0, DType::F32),
        full(&[u64::MAX], 0, DType::U8),
        full(&[0, 1 << 40, 1 << 40], 0, DType::U8),
        random::normal(&[2], 0).offset(u64::MAX),
        copy(&x(&[1 << 62])),
        pad(&x(&[2]), &[(u64::MAX, 1)]),
        pad(&x(&[2]), &[(1 << 63, 1 << 63)]),
        pad(&x(&[2, 2]), &[(1 << 32, 0)]),
        ts::add(&x(&[1 << 32, 1]), &x(&[1 << 32])),
        ts::concat([&x(&[1 << 60]); 17], 0),
        ts::upsample(&x(&[1, 1, 1 << 50]), &[1e6]),
        ts::conv_transpose(&x(&[1, 1, 4]), &x(&[1, 1, 2]), None).stride(&[1 << 62]),
        matmul(&x(&[1 << 32, 1]), &x(&[1, 1 << 32])),
        linear(&x(&[1 << 31, 1]), &x(&[1 << 31, 1]), None),
        conv(&x(&[1, 1, 4]), &x(&[1, 1, 2]), None).padding(&[(u64::MAX, 2)]),
        conv(&x(&[1, 1, 4]), &x(&[1, 1, 2]), None).stride(&[u64::MAX]),
        attention(&x(&[1, 1, 1 << 40, 1]), &x(&[1, 1, 1, 1]), &x(&[1, 1, 1, 1 << 40])),
    );
    refusal(x(&[1]).broadcast_to(&[1 << 32, 1 << 32]), Shape)?;
    refusal(x(&[1 << 62]).to_bytes(), Shape).map(drop)
}

/// Just more than the device has, which the system would grant and later kill for, and far more.
fn outputs_larger_than_memory(target: &Target) -> Verdict {
    let x = |shape: &[u64]| ones(target, shape, DType::F32);
    for count in [target.device.total_memory() / 4 + (1 << 28), 1 << 56] {
        refused!(OutOfMemory;
            full(&[count], 0, DType::F32).on(target.device),
            full(&[count], 0, DType::F32).on(target.device).limits(Limits::NONE.buffer(1 << 20)),
            random::normal(&[count], 0).on(target.device),
            copy(&x(&[count])),
            pad(&x(&[1]), &[(count, 0)]),
            matmul(&x(&[count / 16, 2]), &x(&[2, 16])),
            conv(&x(&[1, 1, count]), &x(&[1, 1, 2]), None),
            attention(&x(&[1, 1, count / 64, 64]), &x(&[1, 1, 2, 64]), &x(&[1, 1, 2, 64])),
        );
    }
    refusal(x(&[1 << 56]).to_bytes(), OutOfMemory)?;
    require_eq!(full(&[2], 3, DType::U8).on(target.device).run()?.to_bytes()?, [3, 3]);
    Ok(())
}

fn overlaps(target: &Target) -> Verdict {
    let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6., 7., 8.], &[8])?.to_device(target.device)?;
    let view = |shape: &[u64], strides: &[i64], offset| x.as_strided(shape, strides, offset);
    let square = view(&[2, 2], &[2, 1], 0)?;
    refused!(Shape;
        copy(&view(&[7], &[1], 0)?).out(&view(&[7], &[1], 1)?),
        copy(&x).out(&view(&[8], &[-1], 7)?),
        copy(&square).out(&square.transpose(&[1, 0])?),
        pad(&x, &[(0, 0)]).out(&x),
        matmul(&square, &view(&[2, 2], &[2, 1], 4)?).out(&square),
    );
    if !target.is_wgpu() {
        refused!(Shape; copy(&read_only(&view(&[4], &[1], 0)?)?).out(&view(&[4], &[1], 3)?));
    }
    require_eq!(x.to_vec::<f32>()?, [1., 2., 3., 4., 5., 6., 7., 8.]);

    // Views that interleave share no byte, and an elementwise op may work in place.
    copy(&view(&[4], &[2], 0)?).out(&view(&[4], &[2], 1)?).run()?;
    copy(&x).out(&x).run()?;
    let whole = copy(&x).dtype(DType::I32).out(&x.reinterpret(DType::I32)?).run()?;
    require_eq!(whole.to_vec::<i32>()?, [1, 1, 3, 3, 5, 5, 7, 7]);
    ts::multiply(&whole, &whole).out(&whole).run()?;
    require_eq!(whole.to_vec::<i32>()?, [1, 1, 9, 9, 25, 25, 49, 49]);
    Ok(())
}

fn indices_out_of_range(target: &Target) -> Verdict {
    let x = Tensor::from_slice(&[1u8, 2, 3], &[3])?.to_device(target.device)?;
    for bad in [3, -4, 1 << 32, i64::MIN] {
        let indices = Tensor::from_slice(&[0, -3, bad], &[3])?.to_device(target.device)?;
        let (out, zeros) = (copy(&x).run()?, full(&[3], 0, DType::U8).on(target.device).run()?);
        for outcome in [
            ts::take(&zeros, &indices, 0).out(&out).run(),
            ts::scatter(&zeros, &indices, &zeros, 0).out(&out).run(),
        ] {
            let message = refusal(outcome, ErrorKind::BadIndex)?.to_string();
            require!(message.contains(&format!("index {bad}, at [2]")), "the index is not named: {message}");
            require_eq!(out.to_bytes()?, [1, 2, 3]);
        }
    }
    Ok(())
}

/// The ops are the functions that the crate's root takes from its module `ops`.
fn every_op_has_a_row(_: &Target) -> Verdict {
    let exports = include_str!("../../src/lib.rs").split("pub use ").filter(|path| path.contains("ops::"));
    let lists = exports.filter_map(|path| path.split(';').next()?.rsplit("::").next());
    let names =
        lists.flat_map(|list| list.split(['{', '}', ',']).map(|name| name.trim().trim_start_matches("r#")));
    let ops: Vec<&str> = names.filter(|name| name.starts_with(char::is_lowercase)).collect();
    require!(ops.contains(&"matmul") && ops.contains(&"uniform"), "the ops were not found: {ops:?}");
    // It gives views, and runs no kernel.
    for op in ops.into_iter().filter(|&op| op != "split") {
        require!(rows().iter().any(|row| row.name == op), "{op} has no row in the table");
    }
    Ok(())
}

fn devices(target: &Target) -> Verdict {
    for name in ["", "gpu", "cpu:1", "cuda:x", "cuda:-1", "cuda:4096", "wgpu:x", "wgpu:4096"] {
        refusal(name.parse::<Device>(), ErrorKind::Device).map_err(|stop| stop.during(name))?;
    }
    require_eq!(target.device.to_string().parse::<Device>()?, target.device);
    let placeholder = Tensor::placeholder(&[2], DType::F32, target.device)?;
    refused!(ErrorKind::Device; copy(&placeholder), full(&[2], 0, DType::F32).out(&placeholder));
    if !target.is_host() {
        refused!(ErrorKind::Device; matmul(&ones(target, &[2], DType::F32), &Tensor::from_slice(&[1f32; 2], &[2])?));
    }
    Ok(())
}
