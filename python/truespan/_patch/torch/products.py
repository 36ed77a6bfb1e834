"""Aten's matrix products, in truespan's terms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from truespan import _native as ts
from truespan._patch.call import Call
from truespan._patch.torch.layout import span


def product(a: Any, b: Any) -> Call:
    # The dispatcher gets a linear layer without a bias as a product with the weight's transpose.
    if b.ndim == 2 and b.stride(0) == 1 and isinstance(b._base, torch.nn.Parameter):
        return Call(ts.linear, {"x": a, "w": b.t()})
    return Call(ts.matmul, {"a": a, "b": b})


def result_shape(a: Any, b: Any) -> tuple[int, ...]:
    return (*a.shape[:-1], *b.shape[a.ndim - 1 :])


def added_product(added: Any, a: Any, b: Any, *, beta: float = 1, alpha: float = 1) -> Call | None:
    if added.dtype != a.dtype or a.dtype == torch.bool:
        return None
    # This raises for an addend that does not broadcast, which PyTorch must then refuse itself.
    added.expand(result_shape(a, b))
    beta, alpha = map(float if a.is_floating_point() else int, (beta, alpha))
    if beta == alpha == 1 and b.ndim == 2 and added.shape == b.shape[1:]:
        return Call(ts.linear, {"x": a, "w": b.t(), "bias": added})
    if beta == alpha == 1 and b.ndim == 1 and added.shape == a.shape[:1]:
        return Call(ts.linear, {"x": b, "w": a, "bias": added})
    if torch.is_grad_enabled() and added.requires_grad:
        return None
    # A product that alpha brings back into f16's range must not overflow first.
    factors = [x.float() for x in (a, b)] if a.dtype == b.dtype == torch.half and abs(alpha) < 1 else [a, b]

    def finish(result: Any) -> Any:
        # A term whose factor is zero is left out, with any NaN in it.
        scaled = result.mul_(alpha) if alpha else result.zero_()
        return scaled.add_(_compact(added) if beta else 0, alpha=beta).to(a.dtype)

    return Call(ts.matmul, dict(zip("ab", factors, strict=True)), finish=finish, beside=span(added))


def _compact(x: Any) -> Any:
    """`x` without its gaps, so that PyTorch need not step over them."""
    return x if span(x) <= x.nbytes else ts.copy(x, device="cpu" if x.is_mps else None)


def linear_layer(x: Any, w: Any, bias: Any = None) -> Call:
    return Call(ts.linear, {"x": x, "w": w, "bias": bias})


def ranked(translate: Callable[..., Call | None], *ranks: int) -> Callable[..., Call | None]:
    """truespan's matmul takes more forms than each of PyTorch's, which must refuse the others itself."""

    def checked(*arrays: Any, **options: Any) -> Call | None:
        a, b = arrays[-2:]
        fits = (a.ndim, b.ndim) == ranks and a.shape[:-2] == b.shape[:-2]
        return translate(*arrays, **options) if fits else None

    return checked
