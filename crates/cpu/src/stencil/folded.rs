//! The stencils that compute: pooling, linear upsampling and depthwise conv.

use std::marker::PhantomData;

use smallvec::SmallVec;
use truespan_core::formula::Fold;
use truespan_core::problem::conv::{BIAS, W, X};
use truespan_core::problem::stencil::{CHANNELS, StencilOp, TAPS_IN_A_RUN};

use super::{GATHERED_WEIGHTS, RUN, Reach, Strip, WIDTH};
use crate::autovec::{Routine, store};
use crate::element::Element;
use crate::number::Plain;
use crate::walk::Room;

/// Elements of `T`, computed on as `N`.
pub(super) struct Folded<T, N>(PhantomData<(T, N)>);

/// What the elements of one tap are multiplied by: one number, one each, or elements this many bytes apart.
#[derive(Clone, Copy)]
enum Weights<'w, N> {
    All(N),
    Gathered(&'w [N]),
    Each(usize, isize),
}

impl<T: Element, N: Plain> Folded<T, N> {
    #[inline(always)]
    unsafe fn number(first: usize, at: usize, step: isize) -> N {
        // A loop vectorises only if it steps a pointer, and not a number.
        let element = (first as *const T).wrapping_byte_offset((at as isize).wrapping_mul(step));
        // SAFETY: the caller's.
        N::of(unsafe { element.read_unaligned() })
    }

    /// Folds elements `step` bytes apart into `row`.
    #[inline(always)]
    unsafe fn add(fold: Fold, row: &mut [N], x: usize, step: isize, weights: Weights<'_, N>) {
        #[inline(always)]
        unsafe fn with_step<T: Element, N: Plain>(
            fold: Fold,
            row: &mut [N],
            x: usize,
            step: isize,
            weights: Weights<'_, N>,
        ) {
            // SAFETY: the caller's.
            let (number, totals) = (
                |first, at, step| unsafe { Folded::<T, N>::number(first, at, step) },
                row.iter_mut().enumerate(),
            );
            match (fold, weights) {
                (Fold::Max, _) => totals.for_each(|(at, total)| *total = total.max(number(x, at, step))),
                (_, Weights::All(weight)) => {
                    totals.for_each(|(at, total)| *total = *total + number(x, at, step) * weight)
                }
                (_, Weights::Gathered(weights)) => totals
                    .zip(weights)
                    .for_each(|((at, total), &weight)| *total = *total + number(x, at, step) * weight),
                (_, Weights::Each(w, apart)) => {
                    totals
                        .for_each(|(at, total)| *total = *total + number(x, at, step) * number(w, at, apart));
                }
            }
        }
        let size = size_of::<T>() as isize;
        // SAFETY: the caller's. The common steps are constants, so that their loops vectorise.
        unsafe {
            match step {
                _ if step == size => with_step::<T, N>(fold, row, x, size, weights),
                _ if step == 2 * size => with_step::<T, N>(fold, row, x, 2 * size, weights),
                _ => with_step::<T, N>(fold, row, x, step, weights),
            }
        }
    }

    /// Folds one tap of a run along W, whose row of `x` starts at `x`, into `row`.
    #[inline(always)]
    unsafe fn add_along_width(
        fold: Fold,
        row: &mut [N],
        x: usize,
        (width, first, tap): (&Reach, usize, usize),
        weights: Weights<'_, N>,
    ) {
        let (start, step) = (width.unbounded(first, tap).0, width.read.step.max(1));
        let before = |edge: u64| {
            ((edge as i64).saturating_sub(start).max(0) as u64).div_ceil(step).min(row.len() as u64) as usize
        };
        let inside = before(0)..before(width.read.length);
        // SAFETY: the caller's; the window holds every source.
        unsafe {
            for at in (0..inside.start).chain(inside.end..row.len()) {
                if let Some(offset) = width.source(first + at, tap) {
                    Self::add(fold, &mut row[at..=at], x.wrapping_add_signed(offset), 0, weights);
                }
            }
            if let Some(offset) = width.source(first + inside.start, tap).filter(|_| !inside.is_empty()) {
                let step = width.stride.wrapping_mul(step as isize);
                Self::add(fold, &mut row[inside], x.wrapping_add_signed(offset), step, weights);
            }
        }
    }
}

/// Moves what a run of taps has gathered into the totals.
#[inline(always)]
fn end_run<N: Plain>(fold: Fold, totals: &mut [N], gathered: &mut [N], weight: N) {
    let pairs = totals.iter_mut().zip(&*gathered);
    match fold {
        Fold::Max => pairs.for_each(|(total, &own)| *total = total.max(own)),
        _ => pairs.for_each(|(total, &own)| *total = *total + own * weight),
    }
    gathered.fill(N::neutral(fold));
}

/// The weight of a tap in a linear upsample.
#[inline(always)]
fn share<N: Plain>(reach: &Reach, position: usize, tap: usize) -> N {
    let (rest, divisor) = (reach.unbounded(position, 0).1, reach.read.divisor);
    N::from_count(if tap == 0 { divisor - rest } else { rest } as usize) / N::from_count(divisor as usize)
}

impl<T: Element, N: Plain> Routine<usize> for Folded<T, N> {
    #[inline(always)]
    unsafe fn run(strip: usize) {
        // SAFETY: it is a strip's address.
        let strip = unsafe { &*(strip as *const Strip<'_>) };
        let (op, [depth, height, width], count) = (strip.stencil.op, &strip.reaches, strip.count());
        let (fold, one) = (if op == StencilOp::Max { Fold::Max } else { Fold::Sum }, N::from_count(1));
        let along = |operand: usize, dim: usize| {
            if strip.inner == WIDTH { 0 } else { strip.tracks[operand].steps[dim] }
        };
        // Where positions along W read at no even step: each tap's offset and weight for each.
        let is_tabled = strip.inner == WIDTH && width.read.divisor > 1;
        let mut tables = [[(0, one); RUN]; 2];
        for (tap, table) in tables.iter_mut().enumerate().filter(|_| is_tabled) {
            for (entry, position) in table.iter_mut().zip(strip.ranges[WIDTH].clone()) {
                *entry = (width.source(position, tap).unwrap_or(0), share(width, position, tap));
            }
        }
        // A channel's weights lie together, so each tap would gather them again at every position.
        let (mut gathered, taps) =
            (SmallVec::<[N; GATHERED_WEIGHTS]>::new(), depth.taps * height.taps * width.taps);
        if op == StencilOp::Weighted && strip.inner != WIDTH && taps * count <= GATHERED_WEIGHTS {
            for (line, tap) in (0..taps).map(|tap| (tap / width.taps, tap % width.taps)) {
                let at = [strip.ranges[CHANNELS].start, line / height.taps, line % height.taps, tap];
                let first = strip.address(W, &at);
                // SAFETY: the window holds every weight.
                gathered.extend((0..count).map(|at| unsafe { Self::number(first, at, along(W, 0)) }));
            }
        }
        let (mut totals, mut row, mut room) = ([one; RUN], [N::neutral(fold); RUN], Room::new());
        let (totals, row) = (&mut totals[..count], &mut row[..count]);
        for at @ [batch, d, h, w, channel] in strip.starts() {
            totals.fill(N::neutral(fold));
            let (image, mut taken) = (strip.address(X, &[batch, 0, 0, 0, channel]), 0);
            // SAFETY: the windows hold every source and weight, and the room holds a run.
            unsafe {
                for (d_tap, h_tap) in
                    (0..depth.taps * height.taps).map(|tap| (tap / height.taps, tap % height.taps))
                {
                    let (Some(plane), Some(line)) = (depth.source(d, d_tap), height.source(h, h_tap)) else {
                        continue;
                    };
                    let x = image.wrapping_add_signed(plane + line);
                    for tap in 0..width.taps {
                        let weight = || strip.address(W, &[channel, d_tap, h_tap, tap]);
                        let weights = match op {
                            StencilOp::Weighted if strip.inner == WIDTH => {
                                Weights::All(Self::number(weight(), 0, 0))
                            }
                            StencilOp::Weighted if gathered.is_empty() => {
                                Weights::Each(weight(), along(W, 0))
                            }
                            StencilOp::Weighted => {
                                let earlier = (d_tap * height.taps + h_tap) * width.taps + tap;
                                Weights::Gathered(&gathered[earlier * count..][..count])
                            }
                            StencilOp::Linear => Weights::All(share(width, w, tap)),
                            _ => Weights::All(one),
                        };
                        if let Some(table) = tables.get(tap).filter(|_| is_tabled) {
                            for (total, &(offset, weight)) in row.iter_mut().zip(table) {
                                *total = *total + Self::number(x, 1, offset) * weight;
                            }
                        } else if strip.inner == WIDTH {
                            Self::add_along_width(fold, row, x, (width, w, tap), weights);
                        } else if let Some(offset) = width.source(w, tap) {
                            Self::add(fold, row, x.wrapping_add_signed(offset), along(X, CHANNELS), weights);
                        }
                        taken += 1;
                        if taken % TAPS_IN_A_RUN == 0 {
                            end_run(fold, totals, row, one);
                        }
                    }
                    if op == StencilOp::Linear {
                        end_run(fold, totals, row, share::<N>(depth, d, d_tap) * share(height, h, h_tap));
                    }
                }
                end_run(fold, totals, row, one);
                if op == StencilOp::Mean {
                    totals.iter_mut().for_each(|total| *total = *total / N::from_count(taps));
                } else if strip.tracks[BIAS].first != 0 {
                    Self::add(
                        Fold::Sum,
                        totals,
                        strip.address(BIAS, &[channel]),
                        along(BIAS, 0),
                        Weights::All(one),
                    );
                }
                let run = strip.run_at(at);
                let out = strip.stencil.writer.target(&run, room.address());
                totals.iter().enumerate().for_each(|(at, &total)| store(out, at, total));
                strip.stencil.writer.write(&run, out);
            }
        }
    }
}
