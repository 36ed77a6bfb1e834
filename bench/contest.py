"""What a row of the benchmark is made of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch

import truespan as ts
from measure import Work

# "copy" counts bytes read and bytes written. "unmasked" is our own attention on the same shapes.
Ceiling = Literal["read", "fill", "copy", "gemm", "unmasked"]


@dataclass(frozen=True)
class Bench:
    """Where the rows run, and how large they are."""

    device: str
    shrink: int = 1
    half: str = "bfloat16"

    @property
    def cuda(self) -> bool:
        return self.device != "cpu"

    @property
    def dtype(self) -> Any:
        """What models compute in on this device."""
        return getattr(torch, self.half) if self.cuda else torch.float32

    def size(self, *, cuda: int, cpu: int) -> int:
        return max((cuda if self.cuda else cpu) // self.shrink, 1)

    def random(self, *shape: int, dtype: Any = None) -> Any:
        dtype = dtype or self.dtype
        if self.cuda:
            return torch.randn(shape, dtype=dtype, device=self.device)
        # PyTorch's generator would take longer than the benchmark.
        return torch.from_dlpack(ts.random.normal(shape, seed=int(torch.randint(2**62, ())), dtype=dtype))

    def eager_and_compiled(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Work]:
        """On CUDA, `torch.compile` is often the faster way to move memory."""
        eager: dict[str, Work] = {"PyTorch": partial(function, *arguments)}
        if not self.cuda:
            return eager
        torch.compiler.reset()
        return eager | {"compiled": partial(torch.compile(function, dynamic=False), *arguments)}

    def products(self, a: Any, b: Any) -> dict[str, Work]:
        """The peers' ways to `a @ b`."""
        if self.cuda:
            return {"cuBLAS": lambda: a @ b}
        left, right = a.numpy(), b.numpy()
        return {"PyTorch": lambda: a @ b, "NumPy": lambda: left @ right}


@dataclass(frozen=True)
class Contest:
    ours: partial[Any]
    peers: dict[str, Work]
    ceiling: Ceiling
    amount: int
    """Bytes read, bytes written or floating-point operations, as `ceiling` says."""
    agree: Callable[[], bool] | None = None
    """Compares ours with the peer, where their results are not arrays of the same values."""
    calls: int = 1
    """Calls in one timing, where one alone is too short to time."""
    unmasked: tuple[Work, int] | None = None
    """That ceiling's call, and its floating-point operations."""


@dataclass(frozen=True)
class Target:
    """The least ratio to the fastest peer, the least share of the ceiling, and the most time."""

    ratio: float | None = None
    share: float | None = None
    seconds: float | None = None

    def is_met(self, ratio: float, share: float, seconds: float) -> bool:
        return (
            ratio >= (self.ratio or 0) and share >= (self.share or 0) and seconds <= (self.seconds or seconds)
        )

    def __str__(self) -> str:
        time = self.seconds and f"{self.seconds * 1e6:.0f} µs"
        return ", ".join(str(part) for part in (self.ratio and f"{self.ratio}x", self.share, time) if part)


@dataclass(frozen=True)
class Row:
    name: str
    contest: Callable[[Bench], Contest]
    cuda: Target | None = None
    cpu: Target | None = None
