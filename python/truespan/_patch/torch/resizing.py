"""Aten's upsampling and pooling, in truespan's terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from truespan import _native as ts
from truespan._patch.call import Call
from truespan._patch.torch.layout import both_sides, memory_order, per_axis


def _repeats_evenly(length: int, scale: float, shift: float) -> bool:
    """Whether PyTorch's f32 arithmetic takes each element `scale` times, before size comes into it."""
    if scale != int(scale):
        return False
    taken = torch.arange(min(length, 256), dtype=torch.float32, device="cpu")
    ends = (taken * scale + at + shift for at in (0, scale - 1))
    return all(torch.equal((end * (1 / scale)).floor(), taken) for end in ends)


def _upsample(
    mode: str, shift: float, x: Any, size: Sequence[int], scales: Sequence[float | None]
) -> Call | None:
    scale = []
    for axis, (length, wanted) in enumerate(zip(x.shape[2:], size, strict=True)):
        given = scales[axis] if axis < len(scales) and wanted != length else None
        scale.append(given or (wanted / length if length else 1))
    if mode == "nearest" and not all(
        _repeats_evenly(*axis, shift) for axis in zip(x.shape[2:], scale, strict=True)
    ):
        return None
    call = Call(ts.upsample, {"x": x}, {"scale": scale, "mode": mode}, order=memory_order(x))
    ours = ts.measure(call.op, (), call.arguments([ts.placeholder(x.shape, x.stride(), x.dtype)]))[0]
    return call if ours[2:] == tuple(size) else None


def nearest(x: Any, size: Sequence[int], *scales: float | None) -> Call | None:
    return _upsample("nearest", 0, x, size, scales)


def nearest_exact(x: Any, size: Sequence[int], *scales: float | None) -> Call | None:
    """At a whole scale it takes what `nearest` does, which a split call uses. Both must round rightly."""
    return _upsample("nearest", 0.5, x, size, scales) and nearest(x, size, *scales)


def linear(x: Any, size: Sequence[int], aligns_corners: bool, *scales: float | None) -> Call | None:
    return None if aligns_corners else _upsample("linear", 0.5, x, size, scales)


def _pool(op: Callable[..., Any], rank: int, x: Any, kernel: Any, stride: Any, padding: Any) -> Call | None:
    kernel, pairs, batched = (
        per_axis(kernel, rank),
        both_sides(padding, rank),
        x if x.ndim == rank + 2 else x[None],
    )
    if batched.ndim != rank + 2 or any(2 * pair[0] > taps for pair, taps in zip(pairs, kernel, strict=True)):
        return None
    options = {"kernel": kernel, "stride": per_axis(stride or kernel, rank), "padding": pairs}
    axes = zip(x.shape[-rank:], kernel, options["stride"], pairs, strict=True)
    space = [(length + sum(pair) - taps) // max(step, 1) + 1 for length, taps, step, pair in axes]
    keeps_layout = batched is x and (op, rank) != (ts.avg_pool, 3)
    return Call(
        op, {"x": batched}, options, (*x.shape[:-rank], *space), memory_order(x) if keeps_layout else None
    )


def max_pool(
    rank: int,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceils: bool = False,
) -> Call | None:
    return None if ceils or set(dilation) != {1} else _pool(ts.max_pool, rank, x, kernel, stride, padding)


def avg_pool(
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


def adaptive_avg_pool(rank: int, x: Any, size: Sequence[int]) -> Call | None:
    axes = list(zip(x.shape[-rank:], size, strict=True))
    if not all(wanted and length % wanted == 0 for length, wanted in axes):
        return None
    return _pool(ts.avg_pool, rank, x, [length // wanted for length, wanted in axes], (), (0,))
