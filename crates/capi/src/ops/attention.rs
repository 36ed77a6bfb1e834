//! Attention.

use std::ffi::c_char;

use dlpark::ffi::DLTensor;
use truespan as ts;
use truespan_core::error;

use crate::call::{TruespanCall, serve};
use crate::pointers::{self, Growing, list, named};
use crate::status::TruespanStatus;

/// The options of attention. Zero is each field's default, and a null pointer to it that of all.
#[repr(C)]
pub struct TruespanAttention {
    /// `sizeof(TruespanAttention)`.
    pub size: usize,
    /// "bhsd", as for null, "bshd", or "thd" with `cu_seqlens_q`.
    pub layout: *const c_char,
    /// "top_left", "bottom_right", or "square", which is an error where the lengths differ.
    pub causal: *const c_char,
    /// The factor on the scores, by default 1 over the root of the head dim.
    pub scale: f64,
    /// Bounds each scaled score `s` to `softcap * tanh(s / softcap)`.
    pub softcap: f64,
    /// Broadcasts to [batch, heads, queries, keys]. Bools keep where they are true, and floats are added.
    pub mask: *const DLTensor,
    /// Two numbers: how many keys a query sees before and after its own position. -1 leaves a side open.
    pub window: *const i64,
    /// How many sequences are packed.
    pub sequences: usize,
    /// On the host: where each starts in `q`, and where the last ends.
    pub cu_seqlens_q: *const u64,
    /// The same for `k` and `v`, if it differs.
    pub cu_seqlens_k: *const u64,
    /// Receives each row's log-sum-exp, in f32, as [batch, heads, queries] or [heads, tokens].
    pub lse: *const DLTensor,
}

// SAFETY: it starts with its size, and holds only numbers and raw pointers.
unsafe impl Growing for TruespanAttention {
    const FIRST_SIZE: usize = 88;
}

fn reach(keys: i64) -> ts::Result<Option<u64>> {
    let keys = (keys != -1).then(|| u64::try_from(keys)).transpose();
    keys.map_err(|_| error!(Shape, "a side of the window is below -1"))
}

/// `softmax(scale * q kT) v`, without ever storing the scores. `k` and `v` may have fewer heads than `q`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_attention(
    q: *const DLTensor,
    k: *const DLTensor,
    v: *const DLTensor,
    options: *const TruespanAttention,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("attention", out, call, |request| {
            let (q, k, v) = (request.input(q, "q")?, request.input(k, "k")?, request.input(v, "v")?);
            let given = pointers::options(options, "options")?;
            let (mask, lse) =
                (request.optional(given.mask, "mask")?, request.import(given.lse, "lse", true)?);
            let mut op = ts::attention(&q, &k, &v).causal(named(given.causal, "causal")?);
            if given.scale != 0.0 {
                op = op.scale(given.scale);
            }
            if given.softcap != 0.0 {
                op = op.softcap(given.softcap);
            }
            if let Some(mask) = &mask {
                op = op.mask(mask);
            }
            if let Some(&[left, right]) = given.window.cast::<[i64; 2]>().as_ref() {
                op = op.window(reach(left)?, reach(right)?);
            }
            if given.sequences > 0 || !given.cu_seqlens_q.is_null() || !given.cu_seqlens_k.is_null() {
                let ends = given.sequences.saturating_add(1);
                let keys = if given.cu_seqlens_k.is_null() { given.cu_seqlens_q } else { given.cu_seqlens_k };
                op = op.packed(
                    list(given.cu_seqlens_q, ends, "cu_seqlens_q")?,
                    list(keys, ends, "cu_seqlens_k")?,
                );
            }
            if !given.layout.is_null() {
                op = op.layout(named(given.layout, "layout")?);
            }
            request.finish_both(if lse.is_some() { op.return_lse() } else { op }, lse.as_ref())
        })
    }
}

/// Joins `count` results over disjoint sets of keys. `layout` is as for attention, or null to find it from the
/// shapes. `lse` receives the joined log-sum-exp, and may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn truespan_merge_attention(
    outputs: *const DLTensor,
    lses: *const DLTensor,
    count: usize,
    layout: *const c_char,
    lse: *const DLTensor,
    out: *const DLTensor,
    call: *const TruespanCall,
) -> TruespanStatus {
    // SAFETY: the pointers are C's.
    unsafe {
        serve("merge_attention", out, call, |request| {
            let (outputs, lses) =
                (request.inputs(outputs, count, "outputs")?, request.inputs(lses, count, "lses")?);
            let lse = request.import(lse, "lse", true)?;
            let op = ts::merge_attention(&Vec::from_iter(&outputs), &Vec::from_iter(&lses));
            request.finish_both(
                if layout.is_null() { op } else { op.layout(named(layout, "layout")?) },
                lse.as_ref(),
            )
        })
    }
}
