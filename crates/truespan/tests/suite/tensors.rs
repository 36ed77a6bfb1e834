//! Views of tensors, and their travels between the host and a device.

use truespan::ErrorKind::{BadIndex, Shape};
use truespan::{DType, Device, Index, Limits, Tensor, copy, ops};

use crate::harness::{Arrangement, Array, Data, Module, Placed, Subject, Target, Verdict, refusal};
use crate::table::{Options, Row, rows};
use crate::{require, require_eq, tests};

pub fn small_tensors(module: &mut Module<'_>) {
    tests!(module; views_follow_numpy, bad_views_are_refused, any_view_travels, a_view_travels_as_its_own_elements);
    tests!(module; limits_nest_and_belong_to_a_thread, threads_share_tensors);
    for row in rows().iter().filter(|row| row.takes_out) {
        module.test(format_args!("{}_of_host_arrays", row.name), move |target| of_host_arrays(target, row));
    }
}

fn counting(target: &Target, shape: &[u64]) -> Verdict<Tensor> {
    Ok(Array::from_bits(shape, DType::U8, |at| at).on(target.device)?)
}

fn views_follow_numpy(target: &Target) -> Verdict {
    let x = counting(target, &[2, 3, 4])?;
    let backwards = Index::Slice { start: Some(-2), stop: Some(-9), step: -2 };
    let columns = x.slice(&[Index::Ellipsis, Index::At(1)])?;
    let views: [(Tensor, &[u64], &[u8]); 8] = [
        (x.slice(&[Index::At(-1), Index::range(1, 9), backwards])?, &[2, 2], &[18, 16, 22, 20]),
        (x.slice(&[Index::At(0), Index::NewAxis, Index::At(2)])?, &[1, 4], &[8, 9, 10, 11]),
        (x.slice(&[Index::range(2, 1)])?, &[0, 3, 4], &[]),
        (columns.transpose(&[1, 0])?, &[3, 2], &[1, 13, 5, 17, 9, 21]),
        (columns.reshape(&[3, 2])?, &[3, 2], &[1, 5, 9, 13, 17, 21]),
        (columns.transpose(&[1, 0])?.reshape(&[6])?, &[6], &[1, 13, 5, 17, 9, 21]),
        (columns.narrow(1, 2, 1)?.broadcast_to(&[2, 2])?, &[2, 2], &[9, 9, 21, 21]),
        (columns.as_strided(&[2, 2], &[-3, 1], 4)?, &[2, 2], &[5, 6, 2, 3]),
    ];
    for (view, shape, values) in views {
        require_eq!((view.shape(), &view.to_bytes()?[..]), (shape, values));
    }
    truespan::full(&[6], 0, DType::U8).out(&columns.reshape(&[6])?).run()?;
    require_eq!(x.to_bytes()?[..6], [0, 0, 2, 3, 4, 0]);
    Ok(())
}

fn bad_views_are_refused(target: &Target) -> Verdict {
    let x = counting(target, &[2, 3])?;
    refusal(x.slice(&[Index::At(2)]), BadIndex)?;
    refusal(x.slice(&[Index::At(i64::MIN)]), BadIndex)?;
    refusal(x.slice(&[Index::ALL; 3]), BadIndex)?;
    refusal(x.slice(&[Index::Ellipsis; 2]), BadIndex)?;
    refusal(x.slice(&[Index::step(0)]), Shape)?;
    refusal(x.narrow(2, 0, 1), BadIndex)?;
    refusal(x.narrow(1, u64::MAX, 2), BadIndex)?;
    refusal(x.transpose(&[0, 0]), Shape)?;
    refusal(x.broadcast_to(&[2, 6]), Shape)?;
    refusal(x.reshape(&[7]), Shape)?;
    refusal(x.as_strided(&[2], &[6], 0), Shape)?;
    refusal(x.as_strided(&[2], &[-1], 0), Shape)?;
    refusal(x.as_strided(&[3], &[i64::MAX], 0), Shape)?;
    refusal(x.as_strided(&[2], &[1, 1], 0), Shape)?;
    refusal(x.narrow(0, 1, 1)?.as_strided(&[1], &[1], -1), Shape)?;
    refusal(Tensor::from_slice(&[1u8; 5], &[2, 3]), Shape).map(drop)
}

/// Each way, from any view into any view, whole and in small pieces.
fn any_view_travels(target: &Target) -> Verdict {
    let (host, array) = (Device::cpu()?, Array::random(&[3, 17, 22], DType::F16, Data::Bits, 0));
    let mut arrangements = Arrangement::ordinary(false);
    arrangements.extend([Arrangement::Dense, Arrangement::Segmented]);
    for (from, to) in [(host, target.device), (target.device, host)] {
        for (at, arrangement) in arrangements.iter().enumerate() {
            let x = Placed::input(&array, arrangement, from)?;
            require!(
                x.view.to_device(to)?.to_bytes()? == array.bytes,
                "{arrangement:?} changed on its way to {to}"
            );
            for (other, limits) in [(at, Limits::NONE), (at * 5 + 1, Limits::NONE.scratch(700))] {
                let other = &arrangements[other % arrangements.len()];
                let out = Placed::output(&array.shape, array.dtype, other, to)?;
                ops::asarray(&x.view, to).out(&out.view).limits(limits).run()?;
                require!(
                    out.read()?.bytes == array.bytes,
                    "{arrangement:?} changed on its way to {other:?} on {to}"
                );
            }
        }
    }
    Ok(())
}

fn a_view_travels_as_its_own_elements(target: &Target) -> Verdict {
    let parent = Array::from_bits(&[5, 100_000], DType::U8, |at| at / 100_000).on(Device::cpu()?)?;
    let x = parent.narrow(1, 7, 1)?.broadcast_to(&[1 << 40, 5, 2])?;
    let there = x.to_device(target.device)?;
    require_eq!((there.device(), there.shape()), (target.device, x.shape()));
    require_eq!(there.narrow(0, (1 << 40) - 1, 1)?.to_bytes()?, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]);
    let plan = copy(&x.narrow(0, 0, 3)?).on(target.device).explain()?;
    require_eq!(plan.transfer_bytes, if target.is_host() { 0 } else { 5 + 30 });
    Ok(())
}

/// Host arrays go to the device and the result comes back, into a view or into a new array.
fn of_host_arrays(target: &Target, row: &Row) -> Verdict {
    let (host, case, dtype) = (Device::cpu()?, &row.small[0], row.usual_dtype());
    let subject = Subject::new(target, row, case, dtype);
    let resident = subject.verify(&subject.plain())?.result;
    let placed =
        subject.inputs.iter().map(|array| Ok(Placed::input(array, &Arrangement::Sliced, host)?.view));
    let inputs = placed.collect::<Verdict<Vec<Tensor>>>()?;
    let options = Options::new(target.device, Limits::NONE);
    let new = case.op.call(&inputs, dtype, options).run()?;
    require_eq!(new.device(), if inputs.is_empty() { target.device } else { host });
    Array::new(new.shape(), new.dtype(), new.to_bytes()?).require_bits_of(&resident, "the resident run")?;
    let out = Placed::output(&resident.shape, resident.dtype, &Arrangement::Sliced, host)?;
    case.op.call(&inputs, dtype, Options { out: Some(&out.view), ..options }).run()?;
    out.read()?.require_bits_of(&resident, "the resident run")
}

fn limits_nest_and_belong_to_a_thread(target: &Target) -> Verdict {
    let x = counting(target, &[1 << 16])?;
    let widest = || copy(&x).explain().map(|plan| plan.window_bytes).ok();
    let window = |bytes| Limits::NONE.window(bytes);
    let seen = truespan::limits(window(1 << 14), || {
        let elsewhere = std::thread::scope(|scope| scope.spawn(widest).join().ok().flatten());
        [
            truespan::limits(window(1 << 12), widest),
            truespan::limits(window(1 << 15), widest),
            widest(),
            elsewhere,
        ]
    });
    require_eq!(seen, [1 << 12, 1 << 14, 1 << 14, 1 << 16].map(Some));
    require_eq!(widest(), Some(1 << 16));
    Ok(())
}

/// Copies in opposite directions neither deadlock nor tear.
fn threads_share_tensors(target: &Target) -> Verdict {
    let filled = |value| truespan::full(&[1 << 18], value, DType::U8).on(target.device).run();
    let tensors = [filled(0)?, filled(0)?];
    let work = |thread: usize| -> Verdict {
        let (from, to) = (&tensors[thread % 2], &tensors[1 - thread % 2]);
        for round in 0..20 {
            truespan::full(from.shape(), (20 * thread + round) as u8, DType::U8).out(from).run()?;
            let seen = copy(from).out(to).run()?.to_bytes()?;
            require!(seen.iter().all(|&byte| byte == seen[0]), "a copy saw half of a write");
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let workers = [0, 1, 2, 3].map(|thread| scope.spawn(move || work(thread)));
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })
}
