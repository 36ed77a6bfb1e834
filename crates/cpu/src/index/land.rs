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

pub(super) fn casting(to: DType, from: DType) -> Result<Land> {
    with_element!(to, To => with_element!(from, From => cast::<To, From> as Land)?)
}

unsafe fn replace<T>(named: &Named<'_>) {
    // SAFETY: the caller's.
    unsafe { named.for_each_pair::<T, T>(|total, update| store(total, 0, load::<T>(update, 0))) }
}

unsafe fn cast<To: Element, From: Element>(named: &Named<'_>) {
    // SAFETY: the caller's.
    unsafe { named.for_each_pair::<To, From>(|to, from| store(to, 0, load::<From>(from, 0).cast::<To>())) }
}

#[inline(always)]
fn plus<Total: Element, T: Element>(total: Total, update: T) -> Total {
    let is_float = Total::from_f32(0.5).cast::<f32>() == 0.5;
    match size_of::<Total>() {
        4 if is_float => Total::from_f32(total.cast::<f32>() + update.cast::<f32>()),
        _ if is_float => Total::from_f64(total.cast::<f64>() + update.cast::<f64>()),
        _ => Total::from_i64(total.cast::<i64>().wrapping_add(update.cast())),
    }
}

unsafe fn add<Total: Element, T: Element>(named: &Named<'_>) {
    // SAFETY: the caller's.
    unsafe {
        named.for_each_pair::<Total, T>(|total, update| {
            store(total, 0, plus(load::<Total>(total, 0), load::<T>(update, 0)))
        });
    }
}

pub(super) unsafe fn clear_count(named: &Named<'_>) {
    // SAFETY: the caller's.
    unsafe { named.for_each_pair::<u8, u8>(|count, _| store(count, 0, 0u8)) }
}

pub(super) unsafe fn raise_count(named: &Named<'_>) {
    // SAFETY: the caller's.
    unsafe {
        named.for_each_pair::<u8, u8>(|count, _| store(count, 0, load::<u8>(count, 0).saturating_add(1)))
    }
}
