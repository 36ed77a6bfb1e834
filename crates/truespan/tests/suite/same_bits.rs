//! An item's bits depend on nothing but the item: not on the batch, alignment, threads or the run.

use truespan::{DType, Tensor};

use crate::harness::{Arrangement, Array, Data, Module, Setup, Subject, Target, Verdict};
use crate::table::{Items, Row, rows};

const COUNTS: [u64; 5] = [1, 2, 8, 17, 257];

pub fn same_bits(module: &mut Module<'_>) {
    module.for_each_row("_items", |row| !row.batches.is_empty(), items);
    module.for_each_row("_runs", |_| true, runs);
    let target = module.target;
    for row in rows().iter().filter(|row| !row.large.is_empty()) {
        for dtype in
            [DType::F16, DType::BF16, DType::F32].into_iter().filter(|&dtype| target.covers(row, dtype))
        {
            module.test(format_args!("{}_{dtype}_large", row.name), move |target| large(target, row, dtype));
        }
    }
}

fn items(target: &Target, row: &Row, dtype: DType) -> Verdict {
    for case in &row.batches {
        let subject = Subject::new(target, row, case, dtype);
        for setup in [subject.plain(), subject.plain().with(0, Arrangement::Transposed)] {
            let whole = subject.verify(&setup)?.result;
            for &items in &case.items {
                among_fewer(&subject, &setup, items, &whole)?;
                if dtype.is_float() && subject.data() == Data::Tame {
                    among_nan(&subject, &setup, items, &whole)?;
                }
            }
        }
    }
    Ok(())
}

/// A few items get other tiles than the whole batch does.
fn large(target: &Target, row: &Row, dtype: DType) -> Verdict {
    for case in &row.large {
        let subject = Subject::new(target, row, case, dtype);
        subject.verify(&subject.plain().with(0, Arrangement::Transposed))?;
        let whole = subject.verify(&subject.plain())?.result;
        case.items.iter().try_for_each(|&items| among_fewer(&subject, &subject.plain(), items, &whole))?;
    }
    Ok(())
}

/// Views of a few items, from the start, the middle and the end of the batch.
fn among_fewer(
    subject: &Subject<'_>,
    setup: &Setup,
    Items { axis, inputs }: Items,
    whole: &Array,
) -> Verdict {
    let (placed, all) = (subject.place(setup)?, whole.shape[axis]);
    for count in COUNTS.into_iter().filter(|&count| count < all) {
        for start in [0, (all - count) / 2, all - count] {
            let mut views: Vec<Tensor> = placed.iter().map(|input| input.view.clone()).collect();
            for &input in inputs {
                views[input] = views[input].narrow(axis, start, count)?;
            }
            let part = subject.run_on(&views, setup)?;
            part.result.require_bits_of(&whole.take(axis, start..start + count), "the batch").map_err(
                |stop| {
                    let (kernel, first) = (&part.plan.kernel, &views[0]);
                    stop.during(format_args!(
                        "{subject}: {count} from {start} of axis {axis}, {first:?}, by {kernel}"
                    ))
                },
            )?;
        }
    }
    Ok(())
}

/// Every other item is NaN.
fn among_nan(subject: &Subject<'_>, setup: &Setup, Items { axis, inputs }: Items, whole: &Array) -> Verdict {
    let mut arrays = subject.inputs.clone();
    for &input in inputs {
        let array = &mut arrays[input];
        let item = array.shape[axis + 1..].iter().product::<u64>() as usize * array.size();
        let outers = array.bytes.chunks_mut(item * whole.shape[axis] as usize);
        outers.flat_map(|outer| outer.chunks_mut(item).step_by(2)).for_each(|bytes| bytes.fill(0xff));
    }
    let spoiled = subject.with_inputs(arrays).run(setup)?.result;
    let [seen, expected] =
        [&spoiled, whole].map(|result| result.take(axis, (1..whole.shape[axis]).step_by(2)));
    let attempt = format!("{subject}: the odd items of axis {axis}, between items of NaN");
    seen.require_bits_of(&expected, "the clean batch").map_err(|stop| stop.during(attempt))
}

fn runs(target: &Target, row: &Row, dtype: DType) -> Verdict {
    for case in row.batches.iter().chain(&row.cuttable) {
        let mut subject = Subject::new(target, row, case, dtype);
        let first = subject.run(&subject.plain())?.result;
        subject.repeat(&subject.plain(), &first, "the first run")?;
        let mut misaligned = vec![Arrangement::Shifted];
        misaligned.extend(target.is_host().then_some(Arrangement::ByteShifted));
        // Slicing keeps the unit strides, on which the order may depend, unless a last axis has length 1.
        let keeps_runs = subject.operands().iter().all(|(shape, _)| shape.last() > Some(&1));
        misaligned.extend(keeps_runs.then_some(Arrangement::Sliced));
        for arrangement in &misaligned {
            subject.repeat(&subject.all(arrangement), &first, "the aligned run")?;
        }
        for &device in &target.rethreaded {
            subject.device = device;
            subject
                .repeat(&subject.plain(), &first, "the first run")
                .map_err(|stop| stop.during(device.detail()))?;
        }
    }
    Ok(())
}
