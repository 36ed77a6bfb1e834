//! Nearest upsampling, which moves bits.

use std::marker::PhantomData;

use truespan_core::problem::conv::X;
use truespan_core::problem::stencil::CHANNELS;

use super::{RUN, Strip, WIDTH};
use crate::autovec::{Routine, load, store};
use crate::walk::Room;

pub(super) struct Nearest<T>(PhantomData<T>);

impl<T: Copy> Routine<usize> for Nearest<T> {
    #[inline(always)]
    unsafe fn run(strip: usize) {
        // SAFETY: it is a strip's address.
        let strip = unsafe { &*(strip as *const Strip<'_>) };
        let ([depth, height, width], count, size) = (strip.reaches, strip.count(), size_of::<T>() as isize);
        let (mut offsets, mut room, first) = ([0; RUN], Room::new(), strip.ranges[strip.inner].start);
        for (at, offset) in offsets[..count].iter_mut().enumerate() {
            *offset = match strip.inner {
                WIDTH => width.source(first + at, 0).unwrap_or(0) - width.source(first, 0).unwrap_or(0),
                _ => at as isize * strip.tracks[X].steps[CHANNELS],
            };
        }
        let repeats = |times: usize| (0..count).all(|at| offsets[at] == (at / times) as isize * size);
        let (is_plain, is_doubled) = (repeats(1), count.is_multiple_of(2) && repeats(2));
        for at @ [batch, d, h, w, channel] in strip.starts() {
            let place: isize =
                [depth.source(d, 0), height.source(h, 0), width.source(w, 0)].into_iter().flatten().sum();
            let (x, run) =
                (strip.address(X, &[batch, 0, 0, 0, channel]).wrapping_add_signed(place), strip.run_at(at));
            let out = strip.stencil.writer.target(&run, room.address());
            // SAFETY: the window holds every source, and the room holds a run.
            unsafe {
                if is_plain {
                    (0..count).for_each(|at| store(out, at, load::<T>(x, at)));
                } else if is_doubled {
                    (0..count / 2).for_each(|at| store(out, at, [load::<T>(x, at); 2]));
                } else {
                    (0..count)
                        .for_each(|at| store(out, at, load::<T>(x.wrapping_add_signed(offsets[at]), 0)));
                }
                strip.stencil.writer.write(&run, out);
            }
        }
    }
}
