//! Dilation, which no op passes on yet.

use truespan_core::plan::Schedule;
use truespan_core::problem::View;
use truespan_core::problem::conv::{self, Sampling};
use truespan_core::{Backend, Bindings, Context, DType, Layout, Limits, Storage, Stream};

use crate::gemm::matrix::unravel;
use crate::{Cpu, Isa};

/// Small integers, whose sums are exact in any order.
fn values(layout: &Layout) -> Vec<f32> {
    (0..layout.count()).map(|at| ((at + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 61) as f32 - 3.0).collect()
}

/// The channels-last convolution of [`values`], and whether its channels were cut.
fn run(cpu: &Cpu, layouts: &[Layout; 3], sampling: [Sampling; 3], limits: Limits) -> (Vec<f32>, bool) {
    let allocate = |bytes: u64| Storage::from_block(cpu.allocator().allocate(bytes, Stream(0)).unwrap());
    let storages = layouts.each_ref().map(|layout| {
        let bytes: Vec<u8> = values(layout).into_iter().flat_map(f32::to_ne_bytes).collect();
        let storage = allocate(bytes.len() as u64);
        cpu.upload(&bytes, &storage.segments()[0], 0, Stream(0)).unwrap();
        storage
    });
    let [out, x, w] = layouts.each_ref().map(|layout| View { layout, dtype: DType::F32 });
    let (problem, operands, context) =
        (conv::problem(out, x, w, None, sampling), storages.each_ref(), Context::default());
    let schedule = Schedule::new(cpu, &problem, &operands, limits, &context).unwrap();
    let scratch = allocate(schedule.summary().scratch_bytes);
    schedule.run(&Bindings { operands: &operands, scratch: &scratch }, &context).unwrap();
    let mut bytes = vec![0; layouts[0].count() as usize * 4];
    cpu.download(&storages[0].segments()[0], 0, &mut bytes, Stream(0)).unwrap();
    (bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect(), schedule.summary().cuts.reduced)
}

fn naive([out, x, w]: &[Layout; 3], sampling: [Sampling; 3]) -> Vec<f32> {
    let (inputs, weights) = (values(x), values(w));
    let per_filter = weights.len() / w.shape()[0] as usize;
    let result = |index: usize| {
        let (mut at, mut tap) = ([0; 5], [0; 4]);
        unravel(index, out.shape(), &mut at);
        let terms =
            weights[at[4] * per_filter..][..per_filter].iter().enumerate().filter_map(|(term, weight)| {
                unravel(term, &w.shape()[1..], &mut tap);
                let mut offset = at[0] as u64;
                for (axis, Sampling { stride, dilation, before }) in sampling.into_iter().enumerate() {
                    let (padded, extent) =
                        (at[axis + 1] as u64 * stride + tap[axis] as u64 * dilation, x.shape()[axis + 1]);
                    offset =
                        offset * extent + padded.checked_sub(before).filter(|&source| source < extent)?;
                }
                Some(weight * inputs[(offset * x.shape()[4]) as usize + tap[3]])
            });
        terms.sum()
    };
    (0..out.count() as usize).map(result).collect()
}

#[test]
fn dilated_taps_are_read_whole_and_in_pieces() {
    let sampled = |stride, dilation, before| Sampling { stride, dilation, before };
    let sampling = [sampled(1, 1, 0), sampled(2, 12, 7), sampled(1, 15, 20)];
    // Such a reach makes groups of 64 channels.
    for (channels, is_cut) in [(3, false), (150, true)] {
        let shapes = [[2, 1, 5, 30, 17], [2, 1, 26, 33, channels], [17, 1, 3, 3, channels]];
        let layouts = shapes.map(|shape| Layout::contiguous(&shape).unwrap());
        let expected = naive(&layouts, sampling);
        for isa in Isa::available() {
            let cpu = Cpu::new(isa, 2).unwrap();
            assert_eq!(run(&cpu, &layouts, sampling, Limits::NONE), (expected.clone(), false), "{isa}");
            let narrow = Limits { window: 256 << 10, ..Limits::NONE };
            assert_eq!(run(&cpu, &layouts, sampling, narrow), (expected.clone(), is_cut), "{isa}");
        }
    }
}
