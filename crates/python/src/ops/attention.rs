//! Attention, and what goes with it.

use pyo3::prelude::*;
use pyo3::types::PyString;
use truespan::Causal;
use truespan_core::error;

use super::{Given, Optional};
use crate::failure::{Result, ensure, guarded};
use crate::invocation::{Gives, invoke};
use crate::{Object, arguments};

/// What an op gives, by its argument `return_lse`.
fn giving(op: &str, return_lse: Optional<'_, '_>) -> PyResult<Gives> {
    let flag = |given: Given<'_, '_>| guarded(given.py(), op, || arguments::flag(given, "return_lse"));
    Ok(if return_lse.map_or(Ok(false), flag)? { Gives::Pair } else { Gives::LikeFirst })
}

/// `(left, right)`, where None or -1 sets no bound.
fn read_window(window: &Object<'_>) -> Result<[Option<u64>; 2]> {
    let side = |side: &Object<'_>| match side.is_none() || arguments::integer(side, "window")? == -1 {
        true => Ok(None),
        false => arguments::unsigned(side, "window").map(Some),
    };
    match &arguments::items(window, "window")?[..] {
        [left, right] => Ok([side(left)?, side(right)?]),
        _ => Err(error!(Shape, "window is {}; give (left, right)", arguments::shown(window)).into()),
    }
}

fn read_causal(causal: &Object<'_>) -> Result<Causal> {
    if !causal.is_instance_of::<PyString>() {
        return Ok(if arguments::flag(causal, "causal")? { Causal::Square } else { Causal::No });
    }
    Ok(arguments::text(causal, "causal")?.parse()?)
}

/// `softmax(scale * q @ k.T) @ v`, without ever storing the scores.
///
/// `layout` is "bhsd", "bshd", or "thd" with `cu_seqlens_q`. `k` and `v` may have fewer heads than `q`, and
/// `v` another head dim. `causal` is "top_left", "bottom_right", or True, which is an error where the lengths
/// differ. A bool `mask` keeps the keys where it is True, and any other is added to the scores. `window` is
/// (left, right), inclusive. With `return_lse`, it returns the result and each row's log-sum-exp.
#[pyfunction]
#[pyo3(
    signature = (q, k, v, *, scale=None, causal=None, mask=None, window=None, softcap=None,
                 cu_seqlens_q=None, cu_seqlens_k=None, layout=None, return_lse=None, out=None, device=None),
    text_signature = "(q, k, v, *, scale=None, causal=False, mask=None, window=None, softcap=None, \
                      cu_seqlens_q=None, cu_seqlens_k=None, layout='bhsd', return_lse=False, \
                      out=None, device=None)"
)]
pub fn attention<'py>(
    q: Given<'_, 'py>,
    k: Given<'_, 'py>,
    v: Given<'_, 'py>,
    scale: Optional<'_, 'py>,
    causal: Optional<'_, 'py>,
    mask: Optional<'_, 'py>,
    window: Optional<'_, 'py>,
    softcap: Optional<'_, 'py>,
    cu_seqlens_q: Optional<'_, 'py>,
    cu_seqlens_k: Optional<'_, 'py>,
    layout: Optional<'_, 'py>,
    return_lse: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    let gives = giving("attention", return_lse)?;
    invoke(q.py(), ("attention", gives), &[Some(q), Some(k), Some(v), mask], out, device, |op| {
        let mut call = truespan::attention(op.input(0), op.input(1), op.input(2));
        ensure!(
            cu_seqlens_q.is_some() || cu_seqlens_k.is_none(),
            Shape,
            "cu_seqlens_k needs cu_seqlens_q; give both"
        );
        if let Some(queries) = cu_seqlens_q {
            let queries = arguments::many(queries, "cu_seqlens_q", arguments::unsigned)?;
            let keys = cu_seqlens_k
                .map(|keys| arguments::many(keys, "cu_seqlens_k", arguments::unsigned))
                .transpose()?;
            call = call.packed(&queries, keys.as_ref().unwrap_or(&queries));
        }
        if let Some([left, right]) = window.map(read_window).transpose()? {
            call = call.window(left, right);
        }
        let mask = op.optional_input(3);
        Ok(with!(if gives == Gives::Pair { call.return_lse() } else { call };
            mask => mask,
            scale => arguments::real(scale, "scale")?,
            softcap => arguments::real(softcap, "softcap")?,
            causal => read_causal(causal)?,
            layout => arguments::named(layout, "layout")?))
    })
}

/// The attention over all keys, from the `outputs` and `lses` of attentions over disjoint sets of them.
///
/// `layout` is that of the outputs; it is needed only where there are as many heads as queries.
/// With `return_lse`, it returns the joined log-sum-exp too.
#[pyfunction]
#[pyo3(
    signature = (outputs, lses, *, layout=None, return_lse=None, out=None, device=None),
    text_signature = "(outputs, lses, *, layout=None, return_lse=False, out=None, device=None)"
)]
pub fn merge_attention<'py>(
    outputs: Given<'_, 'py>,
    lses: Given<'_, 'py>,
    layout: Optional<'_, 'py>,
    return_lse: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    let (py, name) = (outputs.py(), "merge_attention");
    let (outputs, lses) =
        guarded(py, name, || Ok((arguments::list(outputs, "outputs")?, arguments::list(lses, "lses")?)))?;
    let inputs: Vec<_> = outputs.iter().chain(&lses).map(Some).collect();
    invoke(py, (name, giving(name, return_lse)?), &inputs, out, device, |op| {
        let tensors: Vec<_> = (0..inputs.len()).map(|at| op.input(at)).collect();
        let (outputs, lses) = tensors.split_at(outputs.len());
        Ok(with!(truespan::merge_attention(outputs, lses); layout => arguments::named(layout, "layout")?))
    })
}

/// Rotates pairs of the last axis of `x` by the angles whose `cos` and `sin` are given.
///
/// Tables of n columns rotate the first 2n elements, pairing i with i + n, or if `interleaved`, 2i with
/// 2i + 1. Their other axes broadcast to those of `x`.
#[pyfunction]
#[pyo3(
    signature = (x, cos, sin, *, interleaved=None, out=None, device=None),
    text_signature = "(x, cos, sin, *, interleaved=False, out=None, device=None)"
)]
pub fn rope<'py>(
    x: Given<'_, 'py>,
    cos: Given<'_, 'py>,
    sin: Given<'_, 'py>,
    interleaved: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    device: Optional<'_, 'py>,
) -> PyResult<Object<'py>> {
    invoke(x.py(), ("rope", Gives::LikeFirst), &[Some(x), Some(cos), Some(sin)], out, device, |op| {
        let call = truespan::rope(op.input(0), op.input(1), op.input(2));
        Ok(with!(call; interleaved => arguments::flag(interleaved, "interleaved")?))
    })
}
