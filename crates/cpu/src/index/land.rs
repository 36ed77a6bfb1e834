//! What becomes of a row that an index names.

use truespan_core::{DType, Result};

use super::lookup::{Land, Named};
use crate::autovec::{load, store};
use crate::element::{Element, with_element};

pub(super) fn replacing(dtype: DType) -> Land {
    match dtype.size() {
        1 => replace::<u8>,
        2 => replace::<u16>,
        4 => replace::<u32>,
        _ => replace::<u64>,
    }
}

pub(super) fn adding(total: DType, update: DType) -> Result<Land> {
    match total {
        DType::F32 => with_element!(update, T => add::<f32, T> as Land),
        DType::F64 => with_element!(update, T => add::<f64, T> as Land),
        _ => with_element!(update, T => add::<T, T> as Land),
    }
}

unsafe fn replace<T>(named: &Named<'_>) {
    // SAFETY: the caller's.
    unsafe { named.for_each_pair::<T, T>(|total, update, at| store(total, at, load::<T>(update, at))) }
}

#[inline(always)]
pub(super) fn plus<Total: Element, T: Element>(total: Total, update: T) -> Total {
    let is_float = Total::from_f32(0.5).cast::<f32>() == 0.5;
    match size_of::<Total>() {
        ..=4 if is_float => Total::from_f32(total.cast::<f32>() + update.cast::<f32>()),
        _ if is_float => Total::from_f64(total.cast::<f64>() + update.cast::<f64>()),
        _ => Total::from_i64(total.cast::<i64>().wrapping_add(update.cast())),
    }
}

unsafe fn add<Total: Element, T: Element>(named: &Named<'_>) {
    // SAFETY: the caller's.
    unsafe {
        named.for_each_pair::<Total, T>(|total, update, at| {
            store(total, at, plus(load::<Total>(total, at), load::<T>(update, at)))
        });
    }
}
