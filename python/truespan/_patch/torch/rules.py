"""The aten ops that are patched. Each function takes the op's arguments, as the dispatcher gives them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from truespan import _native as ts
from truespan._native import AtenBound
from truespan._patch.call import Call, Rule

PAD_MODES = {"constant": "constant", "replicate": "edge", "reflect": "reflect", "circular": "wrap"}


def span(x: Any) -> int:
    """Bytes from the first element to the end of the last."""
    steps = sum((extent - 1) * stride for extent, stride in zip(x.shape, x.stride(), strict=True))
    return int((steps + 1) * x.element_size()) if x.numel() else 0


def _order(*images: Any) -> tuple[int, ...] | None:
    """That of channels-last, if PyTorch takes the strides of one of the tensors for it."""
    is_last = any(suggest_memory_format(x) != torch.contiguous_format for x in images)
    return (0, *range(2, images[0].ndim), 1) if is_last else None


def _each(values: Sequence[int], count: int) -> list[int]:
    return list(values) * (count if len(values) == 1 else 1)


def _pairs(padding: Sequence[int], count: int) -> list[tuple[int, int]]:
    return [(each, each) for each in _each(padding, count)]


def _product(a: Any, b: Any) -> Call:
    # The dispatcher gets a linear layer without a bias as a product with the weight's transpose.
    if b.ndim == 2 and b.stride(0) == 1 and isinstance(b._base, torch.nn.Parameter):
        return Call(ts.linear, {"x": a, "w": b.t()})
    return Call(ts.matmul, {"a": a, "b": b})


def _added_product(added: Any, a: Any, b: Any, *, beta: float = 1, alpha: float = 1) -> Call | None:
    if added.dtype != a.dtype or (
        torch.is_grad_enabled() and added.requires_grad and added.shape != b.shape[1:]
    ):
        return None
    if b.ndim == 2 and added.shape == b.shape[1:] and beta == alpha == 1:
        return Call(ts.linear, {"x": a, "w": b.t(), "bias": added})
    # A product that alpha brings back into f16's range must not overflow first.
    factors = [x.float() for x in (a, b)] if a.dtype == b.dtype == torch.half and abs(alpha) < 1 else [a, b]

    def finish(product: Any) -> Any:
        return product.mul_(alpha).add_(_compact(added) if beta else 0, alpha=beta).to(a.dtype)

    return Call(ts.matmul, dict(zip("ab", factors, strict=True)), finish=finish, beside=span(added))


def _compact(x: Any) -> Any:
    """`x` without its gaps, so that PyTorch need not step over them. Our copy would lose its gradient."""
    is_kept = span(x) <= x.nbytes or (x.requires_grad and torch.is_grad_enabled())
    return x if is_kept else ts.copy(x, device="cpu" if x.is_mps else None)


def _linear_layer(x: Any, w: Any, bias: Any = None) -> Call:
    return Call(ts.linear, {"x": x, "w": w, "bias": bias})


def _ranked(translate: Callable[..., Call | None], *ranks: int) -> Callable[..., Call | None]:
    """truespan's matmul takes more forms than each of PyTorch's, which must refuse the others itself."""

    def checked(*arrays: Any, **options: Any) -> Call | None:
        a, b = arrays[-2:]
        fits = (a.ndim, b.ndim) == ranks and a.shape[:-2] == b.shape[:-2]
        return translate(*arrays, **options) if fits else None

    return checked


def _into(rule: Rule) -> Rule:
    """The rule of the same op with `out=`."""

    def translate(*args: Any, out: Any, **options: Any) -> Call | None:
        call = rule.translate(*args, **options)
        first = args[0] if isinstance(args[0], torch.Tensor) else args[0][0]
        if not call or out.dtype != first.dtype or out.device != first.device:
            return None

        def finish(result: Any) -> Any:
            target = out if out.shape == result.shape else out.resize_(result.shape)
            result = call.finish(result) if call.finish else result
            return target.copy_(result) if target.is_mps else ts.copy(result, out=target)

        judged = None if call.finish else lambda result: result
        return replace(call, finish=finish, judged=judged, beside=max(call.beside, span(out)))

    return rule._replace(translate=translate)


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
        "padding": _pairs(padding, x.ndim - 2),
        "dilation": dilation,
        "groups": groups,
    }
    op, options = (
        (ts.conv_transpose, options | {"output_padding": added}) if transposed else (ts.conv, options)
    )
    return Call(op, {"x": x, "w": w, "bias": bias}, options, order=_order(x, w))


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
    return Call(ts.pad, {"x": x}, options, order=None if mode == "circular" else _order(x))


def _concat(arrays: Sequence[Any], dim: int = 0) -> Call | None:
    if any(x.dtype != arrays[0].dtype for x in arrays):
        return None
    # PyTorch passes over empty vectors.
    arrays = [x for x in arrays if x.shape != (0,)] or arrays
    order = _order(arrays[0]) if all(_order(x) for x in arrays) else None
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
        order=_order(x) if x.is_cpu else None,
    )


def _repeats_evenly(length: int, scale: float) -> bool:
    """Whether PyTorch's f32 arithmetic takes each element `scale` times, before size comes into it."""
    if scale != int(scale):
        return False
    taken = torch.arange(min(length, 256), dtype=torch.float32, device="cpu")
    return all(torch.equal(((taken * scale + at) * (1 / scale)).floor(), taken) for at in (0, scale - 1))


def _upsample(mode: str, x: Any, size: Sequence[int], scales: Sequence[float | None]) -> Call | None:
    scale = []
    for axis, (length, wanted) in enumerate(zip(x.shape[2:], size, strict=True)):
        given = scales[axis] if axis < len(scales) and wanted != length else None
        scale.append(given or (wanted / length if length else 1))
    if mode == "nearest" and not all(map(_repeats_evenly, x.shape[2:], scale)):
        return None
    call = Call(ts.upsample, {"x": x}, {"scale": scale, "mode": mode}, order=_order(x))
    ours = ts.measure(call.op, (), call.arguments([ts.placeholder(x.shape, x.stride(), x.dtype)]))[0]
    return call if ours[2:] == tuple(size) else None


def _nearest(x: Any, size: Sequence[int], *scales: float | None) -> Call | None:
    return _upsample("nearest", x, size, scales)


def _linear(x: Any, size: Sequence[int], aligns_corners: bool, *scales: float | None) -> Call | None:
    return None if aligns_corners else _upsample("linear", x, size, scales)


def _pool(op: Callable[..., Any], rank: int, x: Any, kernel: Any, stride: Any, padding: Any) -> Call | None:
    kernel, pairs, batched = _each(kernel, rank), _pairs(padding, rank), x if x.ndim == rank + 2 else x[None]
    if batched.ndim != rank + 2 or any(2 * pair[0] > taps for pair, taps in zip(pairs, kernel, strict=True)):
        return None
    options = {"kernel": kernel, "stride": _each(stride or kernel, rank), "padding": pairs}
    axes = zip(x.shape[-rank:], kernel, options["stride"], pairs, strict=True)
    space = [(length + sum(pair) - taps) // max(step, 1) + 1 for length, taps, step, pair in axes]
    return Call(op, {"x": batched}, options, (*x.shape[:-rank], *space), _order(x) if batched is x else None)


def _max_pool(
    rank: int,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceils: bool = False,
) -> Call | None:
    return None if ceils or set(dilation) != {1} else _pool(ts.max_pool, rank, x, kernel, stride, padding)


def _avg_pool(
    rank: int,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceils: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Call | None:
    is_plain = not ceils and divisor is None and (counts_padding or not any(padding))
    return _pool(ts.avg_pool, rank, x, kernel, stride, padding) if is_plain else None


_WITH_OUT = {
    "mm": Rule("matmul", AtenBound.Product, _ranked(_product, 2, 2)),
    "bmm": Rule("matmul", AtenBound.Product, _ranked(_product, 3, 3)),
    "mv": Rule("matmul", AtenBound.Product, _ranked(_product, 2, 1)),
    "dot": Rule("matmul", AtenBound.Product, _ranked(_product, 1, 1)),
    "addmm": Rule("linear", AtenBound.AddedProduct, _ranked(_added_product, 2, 2)),
    "baddbmm": Rule("matmul", AtenBound.AddedProduct, _ranked(_added_product, 3, 3)),
    "cat": Rule("concat", AtenBound.Concat, _concat),
}

RULES = {
    **_WITH_OUT,
    **{f"{op}.out": _into(rule) for op, rule in _WITH_OUT.items()},
    # These come down to those above, but may first copy a view that has over two axes.
    "matmul": Rule("matmul", AtenBound.StackedFactors, _product, is_outer=True),
    "linear": Rule("linear", AtenBound.StackedFactors, _linear_layer, is_outer=True),
    "convolution": Rule("conv", AtenBound.Conv, _conv),
    "pad": Rule("pad", AtenBound.Pad, _pad),
    "scaled_dot_product_attention": Rule("attention", AtenBound.Attention, _attention),
    "_softmax": Rule("softmax", AtenBound.Softmax, _softmax),
    "layer_norm": Rule("layer_norm", AtenBound.Norm, _layer_norm),
    "rms_norm": Rule("rms_norm", AtenBound.RmsNorm, _rms_norm),
    "group_norm": Rule("group_norm", AtenBound.Norm, _group_norm),
    **{f"upsample_nearest{rank}d": Rule("upsample", AtenBound.Upsample, _nearest) for rank in (1, 2, 3)},
    **{
        f"upsample_{name}": Rule("upsample", AtenBound.Upsample, _linear)
        for name in ("linear1d", "bilinear2d", "trilinear3d")
    },
    **{
        f"max_pool{rank}d": Rule("max_pool", AtenBound.MaxPool, partial(_max_pool, rank))
        for rank in (1, 2, 3)
    },
    **{f"avg_pool{rank}d": Rule("avg_pool", AtenBound.AvgPool, partial(_avg_pool, rank)) for rank in (2, 3)},
}

# For a back end whose own kernel calls none of the others, as that of MPS for `linear`.
OF_OWN_KERNELS = RULES | {"linear": Rule("linear", AtenBound.Linear, _linear_layer)}
