"""How PyTorch's tensors lie in memory, and how its arguments name axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format


def span(x: Any) -> int:
    """Bytes from the first element to the end of the last."""
    steps = sum((extent - 1) * stride for extent, stride in zip(x.shape, x.stride(), strict=True))
    return int((steps + 1) * x.element_size()) if x.numel() else 0


def memory_order(*images: Any) -> tuple[int, ...] | None:
    """That of channels-last, if PyTorch takes the strides of one of the tensors for it."""
    is_last = any(suggest_memory_format(x) != torch.contiguous_format for x in images)
    return (0, *range(2, images[0].ndim), 1) if is_last else None


def per_axis(values: Sequence[int], count: int) -> list[int]:
    return list(values) * (count if len(values) == 1 else 1)


def both_sides(padding: Sequence[int], count: int) -> list[tuple[int, int]]:
    return [(each, each) for each in per_axis(padding, count)]
