"""PyTorch's own functions, taking the arguments that the rules give to truespan's ops."""

import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from truespan._patch.torch.rules import PAD_MODES

_LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}


def _conv(x: Any, w: Any, bias: Any = None, *, padding: Any, output_padding: Any = None, **given: Any) -> Any:
    before, is_transposed = [pair[0] for pair in padding], output_padding is not None
    return torch.convolution(
        x,
        w,
        bias,
        given["stride"],
        before,
        given["dilation"],
        is_transposed,
        output_padding or [0],
        given["groups"],
    )


def _pad(x: Any, widths: list[tuple[int, int]], mode: str, value: float) -> Any:
    flat = [width for pair in reversed(widths) for width in pair]
    if mode == "constant":
        return F.pad(x, flat, value=value)
    # The other modes leave the first one or two axes alone, and pad at most three.
    kept = max(1 if any(widths[1]) else 2, x.ndim - 3) if x.ndim > 2 else 1
    return F.pad(x, flat[: -2 * kept], next(theirs for theirs, ours in PAD_MODES.items() if ours == mode))


def _attention(q: Any, k: Any, v: Any, scale: float | None, causal: str | bool, mask: Any = None) -> Any:
    is_grouped = q.shape[1] != k.shape[1]
    return F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=bool(causal), scale=scale, enable_gqa=is_grouped
    )


def _norm(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, weight, **others: function(x, weight.shape, weight, **others)


def _upsample(x: Any, scale: list[float], mode: str) -> Any:
    return F.interpolate(x, scale_factor=scale, mode=_LINEAR_MODES[x.ndim] if mode == "linear" else mode)


def _pool(name: str) -> Callable[..., Any]:
    def pool(x: Any, kernel: list[int], stride: list[int], padding: list[tuple[int, int]]) -> Any:
        return getattr(F, f"{name}{x.ndim - 2}d")(x, kernel, stride, [pair[0] for pair in padding])

    return pool


def _avg_pool(x: Any, kernel: list[int], stride: list[int], padding: list[tuple[int, int]]) -> Any:
    # On the CPU, only the adaptive op averages 16-bit floats over three axes.
    lengths = x.shape[2:]
    is_tiled = kernel == stride and not any(map(any, padding)) and not any(map(operator.mod, lengths, kernel))
    if x.is_cpu and x.ndim == 5 and x.itemsize == 2 and is_tiled:
        return F.adaptive_avg_pool3d(x, list(map(operator.floordiv, lengths, kernel)))
    return _pool("avg_pool")(x, kernel, stride, padding)


OPS: dict[str, Callable[..., Any]] = {
    "matmul": lambda a, b: torch.matmul(a, b),
    "linear": lambda x, w, bias=None: F.linear(x, w, bias),
    "conv": _conv,
    "conv_transpose": _conv,
    "pad": _pad,
    "attention": _attention,
    "softmax": lambda x, axis: torch.softmax(x, axis),
    "layer_norm": _norm(F.layer_norm),
    "rms_norm": _norm(F.rms_norm),
    "group_norm": lambda x, groups, layout, **others: F.group_norm(x, groups, **others),
    "upsample": _upsample,
    "max_pool": _pool("max_pool"),
    "avg_pool": _avg_pool,
}
