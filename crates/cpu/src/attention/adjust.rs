//! What comes between a block's products and its softmax: the cap and the mask.

use std::marker::PhantomData;

use truespan_core::problem::attention::Scores;
use truespan_core::{DType, Result, error};

use crate::Isa;
use crate::autovec::{Compiled, Routine, compiled};
use crate::element::{Bf16, Bool, Element, F16};
use crate::gemm::matrix::Matrix;
use crate::number::{Double, Plain, Single};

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

/// The routine for a problem, unless its scores are its products. Under a bool mask alone they are
/// left unscaled, as they are without one.
pub fn routine(isa: Isa, dtype: DType, scores: Scores) -> Result<Option<Compiled<Adjustment>>> {
    Ok(Some(match (dtype == DType::F64, scores.mask) {
        (_, None) if scores.softcap.is_none() => return Ok(None),
        (false, None | Some(DType::Bool)) => compiled::<Adjust<Single, Bool>, _, _>(isa),
        (false, Some(DType::F16)) => compiled::<Adjust<Single, F16>, _, _>(isa),
        (false, Some(DType::BF16)) => compiled::<Adjust<Single, Bf16>, _, _>(isa),
        (false, Some(DType::F32)) => compiled::<Adjust<Single, f32>, _, _>(isa),
        (true, None | Some(DType::Bool)) => compiled::<Adjust<Double, Bool>, _, _>(isa),
        (true, Some(DType::F32)) => compiled::<Adjust<Double, f32>, _, _>(isa),
        (true, Some(DType::F64)) => compiled::<Adjust<Double, f64>, _, _>(isa),
        (_, Some(other)) => return Err(error!(DType, "a mask of {other} does not suit {dtype}")),
    }))
}

struct Adjust<N, Mask>(PhantomData<(N, Mask)>);

impl<N: Plain, Mask: Element> Routine<Adjustment> for Adjust<N, Mask> {
    #[inline(always)]
    unsafe fn run(Adjustment { scores, products, mask, keys, rows }: Adjustment) {
        let constant = |value: f64| N::default().constant(value);
        let factor = if scores.are_adjusted() { scores.scale } else { 1f64.copysign(scores.scale) };
        let (factor, adds) = (constant(factor), scores.mask != Some(DType::Bool));
        let mut given = [N::default(); crate::gemm::tile::MOST_PANEL];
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
            for (row, given) in given[..rows].iter_mut().enumerate() {
                // SAFETY: the caller vouches for the mask.
                *given = N::of(unsafe { mask.at(key, row).read::<Mask>() });
            }
            for (score, &given) in own.iter_mut().zip(&given) {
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
