"""The aten ops that are patched. Each function takes the op's arguments, as the dispatcher gives them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from truespan import _native as ts
from truespan._native import AtenBound
from truespan._patch.call import Call, Rule, lacking
from truespan._patch.torch import fused, resizing
from truespan._patch.torch.layout import both_sides, memory_order, span
from truespan._patch.torch.products import added_product, linear_layer, product, ranked, result_shape

PAD_MODES = {"constant": "constant", "replicate": "edge", "reflect": "reflect", "circular": "wrap"}
_OVERLAPS = 1


def _conv(
    x: Any,
    w: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    added: Any,
    groups: int,
) -> Call:
    options = {
        "stride": stride,
        "padding": both_sides(padding, x.ndim - 2),
        "dilation": dilation,
        "groups": groups,
    }
    op, options = (
        (ts.conv_transpose, options | {"output_padding": added}) if transposed else (ts.conv, options)
    )
    return Call(op, {"x": x, "w": w, "bias": bias}, options, order=memory_order(x, w))


def _pad(x: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Call | None:
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    if mode not in PAD_MODES:
        return None
    if mode == "constant":
        for axis, (before, after) in enumerate(widths):
            x = x.narrow(axis, -min(before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    else:
        room = {"reflect": -1, "circular": 0}.get(mode, math.inf)
        fits = all(max(pair) <= extent + room for pair, extent in zip(widths, x.shape, strict=True))
        if value or not fits or len(pad) > 6 or x.ndim - len(pad) // 2 not in (1, 2):
            return None
    options = {"widths": widths, "mode": PAD_MODES[mode], "value": value or 0}
    return Call(ts.pad, {"x": x}, options, order=None if mode == "circular" else memory_order(x))


def _concat(arrays: Sequence[Any], dim: int = 0) -> Call | None:
    if any(x.dtype != arrays[0].dtype for x in arrays):
        return None
    # PyTorch passes over empty vectors.
    arrays = [x for x in arrays if x.shape != (0,)] or arrays
    order = memory_order(arrays[0]) if all(memory_order(x) for x in arrays) else None
    return Call(ts.concat, {str(number): x for number, x in enumerate(arrays)}, {"axis": dim}, order=order)


def _attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Call | None:
    shape = (*q.shape[:-1], v.shape[-1])
    if dropout or (is_causal and mask is not None) or max(k.ndim, v.ndim) > q.ndim:
        return None
    if q.ndim > 4 and mask is None and q.shape[:-3] == k.shape[:-3] == v.shape[:-3]:
        q, k, v = (x.flatten(0, -4) for x in (q, k, v))
    q, k, v = (x[(None,) * (4 - x.ndim)] for x in (q, k, v))
    k, v = (x.expand(len(q), -1, -1, -1) for x in (k, v))
    if k.shape[1] not in (1, q.shape[1]) and not enable_gqa:
        return None
    options = {"scale": scale, "causal": "top_left" if is_causal else False}
    order = (0, 2, 1, 3) if len(shape) == 4 and q.stride(2) > q.stride(1) and q.shape[1] > 1 else None
    return Call(ts.attention, {"q": q, "k": k, "v": v, "mask": mask}, options, shape, order)


def _softmax(x: Any, dim: int, widens: bool) -> Call:
    return Call(ts.softmax, {"x": x.float() if widens else x}, {"axis": dim})


def _weight(x: Any, shape: Sequence[int], weight: Any) -> Any:
    """truespan learns the normalised axes from the weight."""
    if weight is not None and weight.shape != tuple(shape):
        raise ValueError("PyTorch refuses this itself")
    return x.new_ones(tuple(shape)) if weight is None else weight


def _layer_norm(
    x: Any, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *others: Any
) -> Call:
    return Call(ts.layer_norm, {"x": x, "weight": _weight(x, shape, weight), "bias": bias}, {"eps": eps})


def _rms_norm(x: Any, shape: Any, weight: Any = None, eps: float | None = None) -> Call:
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    return Call(ts.rms_norm, {"x": x, "weight": _weight(x, shape, weight)}, {"eps": eps})


def _group_norm(
    x: Any, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *others: Any
) -> Call:
    options = {"groups": groups, "eps": eps, "layout": "channels_first"}
    return Call(
        ts.group_norm,
        {"x": x, "weight": weight, "bias": bias},
        options,
        order=memory_order(x) if x.is_cpu else None,
    )


def _into(rule: Rule) -> Rule:
    """The rule of the same op with `out=`."""

    def translate(*args: Any, out: Any, **options: Any) -> Call | None:
        call = rule.translate(*args, **options)
        first = args[0] if isinstance(args[0], torch.Tensor) else args[0][0]
        if not call or out.dtype != first.dtype or out.device != first.device:
            return None
        if torch._debug_has_internal_overlap(out) == _OVERLAPS:
            return None

        def finish(result: Any) -> Any:
            target = out if out.shape == result.shape else out.resize_(result.shape)
            result = call.finish(result) if call.finish else result
            return target.copy_(result) if target.is_mps else ts.copy(result, out=target)

        # PyTorch's own call would overwrite what its result is judged by.
        is_operand = any(torch._C._is_alias_of(out, x) for x in call.arrays)
        judged = None if call.finish or is_operand else lambda result: result
        return replace(call, finish=finish, judged=judged, beside=max(call.beside, span(out)))

    return rule._replace(translate=translate)


def _in_place(rule: Rule) -> Rule:
    """The rule of the same op's form that writes its first argument."""
    into = _into(rule).translate

    def translate(target: Any, a: Any, b: Any, **options: Any) -> Call | None:
        return into(target, a, b, out=target, **options) if target.shape == result_shape(a, b) else None

    return rule._replace(translate=translate)


_ADDING = {
    "addmm": Rule("linear", AtenBound.AddedProduct, ranked(added_product, 2, 2)),
    "addmv": Rule("matmul", AtenBound.AddedProduct, ranked(added_product, 2, 1)),
    "baddbmm": Rule("matmul", AtenBound.AddedProduct, ranked(added_product, 3, 3)),
}

_WITH_OUT = {
    **_ADDING,
    "mm": Rule("matmul", AtenBound.Product, ranked(product, 2, 2)),
    "bmm": Rule("matmul", AtenBound.Product, ranked(product, 3, 3)),
    "mv": Rule("matmul", AtenBound.Product, ranked(product, 2, 1)),
    "dot": Rule("matmul", AtenBound.Product, ranked(product, 1, 1)),
    "cat": Rule("concat", AtenBound.Concat, _concat),
    "_softmax": Rule("softmax", AtenBound.Softmax, _softmax),
}

_UPSAMPLINGS: dict[str, Callable[..., Call | None]] = {
    **{f"upsample_nearest{rank}d": resizing.nearest for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": resizing.nearest_exact for rank in (1, 2, 3)},
    **{f"upsample_{name}": resizing.linear for name in ("linear1d", "bilinear2d", "trilinear3d")},
    **dict.fromkeys(["upsample_bicubic2d", "_upsample_bicubic2d_aa", "_upsample_bilinear2d_aa"], lacking),
}

RULES = {
    **_WITH_OUT,
    **{f"{op}.out": _into(rule) for op, rule in _WITH_OUT.items()},
    **{f"{op}_": _in_place(rule) for op, rule in _ADDING.items()},
    # These come down to those above, but may first copy a view that has over two axes.
    "matmul": Rule("matmul", AtenBound.StackedFactors, product, is_outer=True),
    "linear": Rule("linear", AtenBound.StackedFactors, linear_layer, is_outer=True),
    "convolution": Rule("conv", AtenBound.Conv, _conv),
    "pad": Rule("pad", AtenBound.Pad, _pad),
    "scaled_dot_product_attention": Rule("attention", AtenBound.Attention, _attention),
    "layer_norm": Rule("layer_norm", AtenBound.Norm, _layer_norm),
    "rms_norm": Rule("rms_norm", AtenBound.RmsNorm, _rms_norm),
    "group_norm": Rule("group_norm", AtenBound.Norm, _group_norm),
    **{op: Rule("upsample", AtenBound.Upsample, translate) for op, translate in _UPSAMPLINGS.items()},
    **{
        f"max_pool{rank}d": Rule("max_pool", AtenBound.MaxPool, partial(resizing.max_pool, rank))
        for rank in (1, 2, 3)
    },
    **{
        f"avg_pool{rank}d": Rule("avg_pool", AtenBound.AvgPool, partial(resizing.avg_pool, rank))
        for rank in (2, 3)
    },
    **{
        f"_adaptive_avg_pool{rank}d": Rule(
            "avg_pool", AtenBound.Upsample, partial(resizing.adaptive_avg_pool, rank)
        )
        for rank in (2, 3)
    },
    **{f"adaptive_max_pool{rank}d": Rule("max_pool", AtenBound.AdaptiveMaxPool, lacking) for rank in (2, 3)},
    "_addmm_activation": Rule("linear", AtenBound.AddedProduct, lacking, unfused=fused.activated_product),
    "_native_multi_head_attention": Rule(
        "attention", AtenBound.MultiHead, lacking, unfused=fused.multi_head_attention
    ),
}

# For a back end whose own kernel calls none of the others, as that of MPS for `linear`.
OF_OWN_KERNELS = RULES | {"linear": Rule("linear", AtenBound.Linear, linear_layer)}
