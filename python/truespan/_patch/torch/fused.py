"""The fused ops of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`, made of patched ones."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

_KEY_PADDING = 1


def activated_product(added: Any, a: Any, b: Any, *, use_gelu: bool = False, **factors: float) -> Any:
    result = torch.addmm(added, a, b, **factors)
    # cuBLAS has only the tanh form, and PyTorch follows it on that device.
    return F.gelu(result, approximate="tanh" if result.is_cuda else "none") if use_gelu else result.relu_()


def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    features: int,
    heads: int,
    weights: Any,
    biases: Any,
    out_weight: Any,
    out_bias: Any,
    closed: Any = None,
    gives_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any] | None:
    if not (query.ndim == 3 and query.numel() and query.shape == key.shape == value.shape):
        return None
    items, length = query.shape[:2]
    mask_shapes = ((length, length), (items, length), (items, heads, length, length))
    if closed is not None and (mask_type is None or closed.shape != mask_shapes[mask_type]):
        return None
    q, k, v = (
        F.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip(
            (query, key, value), weights.split(features), biases.split(features), strict=True
        )
    )
    if closed is not None:
        closed = closed[:, None, None] if mask_type == _KEY_PADDING else closed
        # Converting a broadcast mask would write all of it out.
        closed = closed[tuple(slice(None if stride else 1) for stride in closed.stride())].bool()
    shares = None
    if gives_weights:
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        shares = (scores if closed is None else scores.masked_fill_(closed, -torch.inf)).softmax(-1)
        mixed, shares = shares @ v, shares.mean(1) if averages_weights else shares
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, None if closed is None else ~closed)
    return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), shares
