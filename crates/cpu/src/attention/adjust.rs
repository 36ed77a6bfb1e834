//! What comes between a block's products and its softmax: the cap and the mask.

use std::marker::PhantomData;

use truespan_core::problem::attention::Scores;
use truespan_core::{DType, Result, error};

use crate::Isa;
use crate::autovec::{Compiled, Routine, compiled};
use crate::element::{Bf16, Bool, Element, F16};
use crate::gemm::matrix::Matrix;
use crate::gemm::tile::MOST_PANEL;
use crate::number::{Double, Plain, Single};
use crate::simd::Address;

/// The products of some keys with some rows, to be turned into scores in place.
#[derive(Clone, Copy)]
pub struct Adjustment {
    pub scores: Scores,
    /// Both are keys by rows, and the products of a key adjoin.
    pub products: Matrix,
    pub mask: Option<Matrix>,
    pub keys: usize,
    pub rows: usize,
}

/// What a mask does to some keys of some rows.
#[derive(Clone, Copy, Default)]
pub struct Effect {
    pub opens_any: bool,
    /// Whether it closes any, or adds to any.
    pub changes_any: bool,
}

/// A mask of keys by rows, and its extents.
type Patch = (Matrix, [usize; 2]);

#[derive(Clone, Copy)]
pub struct Routines {
    pub adjust: Compiled<Adjustment>,
    pub survey: Compiled<Patch, Effect>,
}

/// The routines for a problem, unless its scores are its products. Under a bool mask alone they are
/// left unscaled, as they are without one.
pub fn routines(isa: Isa, dtype: DType, scores: Scores) -> Result<Option<Routines>> {
    fn of<N: Plain, Mask: Element>(isa: Isa) -> Routines {
        Routines {
            adjust: compiled::<Adjust<N, Mask>, _, _>(isa),
            survey: compiled::<Survey<N, Mask>, _, _>(isa),
        }
    }
    Ok(Some(match (dtype == DType::F64, scores.mask) {
        (_, None) if scores.softcap.is_none() => return Ok(None),
        (false, None | Some(DType::Bool)) => of::<Single, Bool>(isa),
        (false, Some(DType::F16)) => of::<Single, F16>(isa),
        (false, Some(DType::BF16)) => of::<Single, Bf16>(isa),
        (false, Some(DType::F32)) => of::<Single, f32>(isa),
        (true, None | Some(DType::Bool)) => of::<Double, Bool>(isa),
        (true, Some(DType::F32)) => of::<Double, f32>(isa),
        (true, Some(DType::F64)) => of::<Double, f64>(isa),
        (_, Some(other)) => return Err(error!(DType, "a mask of {other} does not suit {dtype}")),
    }))
}

struct Survey<N, Mask>(PhantomData<(N, Mask)>);

impl<N: Plain, Mask: Element> Routine<Patch, Effect> for Survey<N, Mask> {
    #[inline(always)]
    unsafe fn run((mask, [keys, rows]): Patch) -> Effect {
        let (zero, is_bool) = (N::default(), size_of::<Mask>() == 1);
        let [closed, idle] = if is_bool { [zero, zero.constant(1.0)] } else { [N::LEAST, zero] };
        let (mut opens_any, mut changes_any) = (false, false);
        for row in 0..if mask.strides[1] == 0 { 1 } else { rows } {
            let mut look = |address: Address| {
                // SAFETY: the caller vouches for the mask.
                let given = N::of(unsafe { address.read::<Mask>() });
                opens_any |= given != closed;
                changes_any |= given != idle;
            };
            if mask.strides[0] == size_of::<Mask>() as isize {
                (0..keys).for_each(|key| look(mask.at(0, row).plus(key * size_of::<Mask>())));
            } else {
                (0..keys).for_each(|key| look(mask.at(key, row)));
            }
            if opens_any && changes_any {
                break;
            }
        }
        Effect { opens_any, changes_any }
    }
}

/// Keys whose part of the mask is read together. Its rows often compete for one set of the cache, so
/// a line must be used up while it is there.
const STRIP: usize = 16;

/// Strips that are fetched ahead.
const STRIPS_AHEAD: isize = 2;

/// # Safety
/// The mask must exist over the extents.
#[inline(always)]
unsafe fn read_strip<N: Plain, Mask: Element>(
    mask: Matrix,
    [keys, rows]: [usize; 2],
    strip: &mut [[N; MOST_PANEL]; STRIP],
) {
    let ahead = mask.strides[0].wrapping_mul(STRIP as isize);
    for row in 0..rows {
        mask.at(0, row).step(1, ahead.wrapping_mul(STRIPS_AHEAD)).prefetch();
        let read = |(key, given): (usize, &mut [N; MOST_PANEL])| {
            // SAFETY: the caller's.
            given[row] = N::of(unsafe { mask.at(key, row).read::<Mask>() })
        };
        // A constant count unrolls.
        if keys == STRIP {
            strip.iter_mut().enumerate().for_each(read);
        } else {
            strip[..keys].iter_mut().enumerate().for_each(read);
        }
    }
}

struct Adjust<N, Mask>(PhantomData<(N, Mask)>);

impl<N: Plain, Mask: Element> Routine<Adjustment> for Adjust<N, Mask> {
    #[inline(always)]
    unsafe fn run(Adjustment { scores, products, mask, keys, rows }: Adjustment) {
        let constant = |value: f64| N::default().constant(value);
        let factor = if scores.are_adjusted() { scores.scale } else { 1f64.copysign(scores.scale) };
        let (factor, adds) = (constant(factor), scores.mask != Some(DType::Bool));
        let mut strip = [[N::default(); MOST_PANEL]; STRIP];
        for key in 0..keys {
            // SAFETY: the caller vouches for the products, which are aligned numbers.
            let own = unsafe { std::slice::from_raw_parts_mut(products.at(key, 0).pointer::<N>(), rows) };
            match scores.softcap.map(|cap| [cap.recip(), cap].map(constant)) {
                Some([inverse, cap]) => {
                    own.iter_mut().for_each(|score| *score = (*score * factor * inverse).tanh() * cap)
                }
                None => own.iter_mut().for_each(|score| *score = *score * factor),
            }
            let Some(mask) = mask else { continue };
            if key % STRIP == 0 {
                // SAFETY: the caller vouches for the mask.
                unsafe {
                    read_strip::<N, Mask>(mask.from(key, 0), [STRIP.min(keys - key), rows], &mut strip)
                };
            }
            for (score, &given) in own.iter_mut().zip(&strip[key % STRIP]) {
                // A closed key's product may be NaN.
                *score = if adds {
                    given.is_equal(N::LEAST).choose(N::LEAST, *score + given)
                } else {
                    given.choose(*score, N::LEAST)
                };
            }
        }
    }
}
