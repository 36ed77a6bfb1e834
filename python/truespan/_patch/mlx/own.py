"""MLX's own functions, taking the arguments that the rules give to truespan's ops."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import mlx.nn as nn


def _unpacked(values: list[int]) -> Any:
    """MLX's 1-D functions take no sequences."""
    return values[0] if len(values) == 1 else tuple(values)


def _conv(x: Any, w: Any, stride: list[int], dilation: list[int], groups: int, **others: Any) -> Any:
    return getattr(mx, f"conv{x.ndim - 2}d")(x, w, _unpacked(stride), 0, _unpacked(dilation), groups)


def _conv_transpose(x: Any, w: Any, padding: list[tuple[int, int]], **given: Any) -> Any:
    steps = [given["stride"], [pair[0] for pair in padding], given["dilation"], given["output_padding"]]
    return getattr(mx, f"conv_transpose{x.ndim - 2}d")(x, mx.swapaxes(w, 0, -1), *map(_unpacked, steps))


def _attention(q: Any, k: Any, v: Any, scale: float, causal: str | bool, mask: Any = None) -> Any:
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask="causal" if causal else mask)


def _group_norm(x: Any, groups: int, eps: float, layout: str, weight: Any = None, bias: Any = None) -> Any:
    normal = nn.GroupNorm(groups, x.shape[-1], eps, affine=False, pytorch_compatible=True)(x)
    return normal if weight is None else weight * normal + bias


def _pool(name: str) -> Callable[..., Any]:
    def pool(
        x: Any, kernel: list[int], stride: list[int], padding: list[tuple[int, int]], layout: str
    ) -> Any:
        sizes = (kernel, stride, [pair[0] for pair in padding])
        return getattr(nn, f"{name}{x.ndim - 2}d")(*map(_unpacked, sizes))(x)

    return pool


OPS: dict[str, Callable[..., Any]] = {
    "matmul": lambda a, b: mx.matmul(a, b),
    "linear": lambda x, w, bias: mx.addmm(bias, x, w.T),
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "pad": lambda x, widths, mode, value: mx.pad(x, widths, mode, value),
    "attention": _attention,
    "softmax": lambda x, axis: mx.softmax(x, axis, precise=True),
    "layer_norm": lambda x, eps, weight=None, bias=None: mx.fast.layer_norm(x, weight, bias, eps),
    "rms_norm": lambda x, eps, weight=None: mx.fast.rms_norm(x, weight, eps),
    "group_norm": _group_norm,
    "upsample": lambda x, scale, mode, layout: nn.Upsample(scale, mode)(x),
    "max_pool": _pool("MaxPool"),
    "avg_pool": _pool("AvgPool"),
}
