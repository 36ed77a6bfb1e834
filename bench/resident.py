"""The rows for wgpu. No peer shares its memory, so their data lies in `ts.Tensor`s.

Results go to `out=`, and parts of them are compared with f64. Where PyTorch reaches the same card
through CUDA, it gives the peers and the ceilings. Elsewhere our own copy gives the memory rate.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

import rows
import truespan as ts
from contest import Bench, Ceiling, Contest
from measure import median_seconds, median_wall_seconds
from report import Outcome

_TOLERANCES = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}
_MOST_SCRATCH_BYTES = 256_000_000
# Calls that take about a millisecond share one wait.
_SHORT_CALLS = 10


@dataclass(frozen=True)
class Adapter:
    """Where the rows run, and how large they are."""

    device: str
    shrink: int
    twin: Bench | None
    """The same card through CUDA."""

    @staticmethod
    def of(device: ts.Device, shrink: int) -> Adapter:
        same = (
            gpu
            for gpu in range(torch.cuda.device_count())
            if torch.cuda.get_device_name(gpu) == device.hardware
        )
        gpu = next(same, None)
        if gpu is None:
            return Adapter(str(device), shrink, None)
        torch.cuda.set_device(gpu)
        return Adapter(str(device), shrink, Bench(f"cuda:{gpu}", shrink, "float16"))

    def size(self, full: int) -> int:
        return max(full // self.shrink, 1)

    def random(self, *shape: int, dtype: str) -> ts.Tensor:
        return ts.random.normal(shape, seed=int(torch.randint(2**62, ())), dtype=dtype, device=self.device)

    def poisoned(self, *shape: int, dtype: str) -> ts.Tensor:
        return ts.full(shape, 255 if dtype == "u8" else math.nan, dtype, device=self.device)

    def seconds(self, work: Callable[[], Any], budget: float, calls: int) -> float:
        return median_wall_seconds(work, partial(ts.synchronize, self.device), budget, calls)


@dataclass(frozen=True)
class Job:
    ours: partial[Any]
    ceiling: Ceiling
    amount: int
    """Bytes read, bytes written or floating-point operations, as `ceiling` says."""
    agrees: Callable[[], bool]
    calls: int = 1
    """Calls before each wait."""
    warm_up: Callable[[], Any] | None = None
    """Compiles the kernel, where a whole call is too slow to spend on that."""


@dataclass(frozen=True)
class Row:
    name: str
    job: Callable[[Adapter], Job]
    peers: Callable[[Bench], Contest] | None = None
    least_share: float | None = None
    least_teraflops: int | None = None


def in_f64(x: Any) -> Any:
    return ts.copy(ts.asarray(x, "cpu"), "f64").numpy()


def sampled(length: int, count: int = 8) -> list[int]:
    """Evenly spaced positions, the first and the last among them."""
    return sorted({step * (length - 1) // (count - 1) for step in range(count)})


def matches(out: ts.Tensor, expected: dict[Any, Any]) -> bool:
    """Whether no poison is left, and `out[at]` is near `expected[at]` relative to the largest."""
    try:
        ts.check(out)
    except ts.BadTensor:
        return False
    bound = _TOLERANCES[out.dtype.name] * max(np.abs(values).max() for values in expected.values())
    return all(np.abs(in_f64(out[at]) - values).max() <= bound for at, values in expected.items())


def product_matches(out: ts.Tensor, a: ts.Tensor, b: ts.Tensor) -> bool:
    right = in_f64(b)
    return matches(out, {row: in_f64(a[row]) @ right for row in sampled(len(a), 32)})


def attention(adapter: Adapter, dtype: str) -> Job:
    heads, length, depth = 56, adapter.size(33654), 128
    q, k, v = (adapter.random(1, heads, length, depth, dtype=dtype) for _ in range(3))
    out = adapter.poisoned(*q.shape, dtype=dtype)

    def agrees() -> bool:
        expected = {}
        for head in sampled(heads, 3):
            keys, values = in_f64(k[0, head]), in_f64(v[0, head])
            for row in sampled(length):
                weights = np.exp(keys @ in_f64(q[0, head, row]) / math.sqrt(depth))
                expected[0, head, row] = weights @ values / weights.sum()
        return matches(out, expected)

    warm_up = partial(ts.attention, q[:, :1], k[:, :1], v[:, :1])
    operations = 4 * heads * length * length * depth
    return Job(partial(ts.attention, q, k, v, out=out), "gemm", operations, agrees, warm_up=warm_up)


def matvec(adapter: Adapter, view: Callable[[Any], Any] = lambda a: a, home: str | None = None) -> Job:
    """With `home`, the operands lie there, and travel to the adapter in each call."""
    owner = replace(adapter, device=home or adapter.device)
    a = view(owner.random(adapter.size(12347), 174000, dtype="f32"))
    v, out = owner.random(a.shape[1], 1, dtype="f32"), owner.poisoned(len(a), 1, dtype="f32")
    ours = partial(ts.matmul, a, v, out=out, device=adapter.device)
    return Job(ours, "read", a.nbytes, partial(product_matches, out, a, v), 1 if home else _SHORT_CALLS)


def pad(adapter: Adapter) -> Job:
    count, band = adapter.size(2**27) + 1, 2**22
    row = np.array([1, 2, 3], np.uint8)
    x, out = ts.asarray(row, adapter.device).broadcast_to(count, 3), adapter.poisoned(count, 16, dtype="u8")

    def agrees() -> bool:
        expected = np.pad(row, (0, 13))
        return all((out[first : first + band].numpy() == expected).all() for first in range(0, count, band))

    return Job(partial(ts.pad, x, ((0, 0), (0, 13)), out=out), "fill", out.nbytes, agrees, _SHORT_CALLS)


def patch_embed(adapter: Adapter) -> Job:
    patches, features, patch = adapter.size(500_000), 1280, (3, 2, 14, 14)
    x, w = adapter.random(patches, *patch, dtype="f16"), adapter.random(features, *patch, dtype="f16")
    out = adapter.poisoned(patches, features, 1, 1, 1, dtype="f16")
    agrees = partial(product_matches, out[..., 0, 0, 0], x.reshape(patches, -1), w.reshape(features, -1).T)
    return Job(partial(ts.conv, x, w, stride=patch[1:], out=out), "gemm", 2 * patches * w.size, agrees)


def gemm(adapter: Adapter) -> Job:
    n = adapter.size(8192)
    a, b = adapter.random(n, n, dtype="f16"), adapter.random(n, n, dtype="f16")
    out = adapter.poisoned(n, n, dtype="f16")
    return Job(partial(ts.matmul, a, b, out=out), "gemm", 2 * n**3, partial(product_matches, out, a, b), 3)


def check(adapter: Adapter) -> Job:
    x = adapter.random(adapter.size(2**31), dtype="f16")

    def finds_a_last_nan() -> bool:
        x[-1] = math.nan
        try:
            ts.check(x)
        except ts.BadTensor as found:
            return (found.nan, found.index) == (1, (len(x) - 1,))
        return False

    return Job(partial(ts.check, x), "read", x.nbytes, finds_a_last_nan)


def _attention_peers(half: str) -> Callable[[Bench], Contest]:
    return lambda bench: rows.attention(replace(bench, half=half), length=33654)


def _matvec_row(name: str, view: Callable[[Any], Any], least_share: float | None = 0.8) -> Row:
    return Row(name, partial(matvec, view=view), partial(rows.matvec, view=view), least_share)


ROWS = [
    Row("attention", partial(attention, dtype="f16"), _attention_peers("float16"), least_teraflops=150),
    Row("attention-bf16", partial(attention, dtype="bf16"), _attention_peers("bfloat16")),
    _matvec_row("matvec", lambda a: a),
    _matvec_row("matvec-transposed", lambda a: a.T, None),
    _matvec_row("matvec-slice", lambda a: a[:, 43_501:130_500]),
    Row("matvec-from-host", partial(matvec, home="cpu")),
    Row("pad", pad, rows.pad, least_share=0.8),
    Row("patch-embed", patch_embed, rows.patch_embed),
    Row("gemm", gemm, rows.gemm, least_teraflops=250),
    Row("check", check, rows.check, least_share=0.8),
]


@functools.cache
def copy_rate(adapter: Adapter) -> float:
    """Bytes read and written in a second."""
    x = adapter.random(adapter.size(2**28), dtype="f32")
    return 2 * x.nbytes / adapter.seconds(partial(ts.copy, x, out=ts.copy(x)), 0.5, _SHORT_CALLS)


def ceiling_rate(adapter: Adapter, ceiling: Ceiling) -> float | None:
    if adapter.twin:
        return rows.ceiling_rate(adapter.twin, ceiling)
    return None if ceiling == "gemm" else copy_rate(adapter)


def time_peers(row: Row, job: Job, adapter: Adapter, budget: float) -> dict[str, float]:
    if job.ours.keywords.get("device") and job.ours.args[0].device == "cpu":
        # What a host array would cost if it stayed where it is.
        return {"our CPU": adapter.seconds(partial(job.ours, device="cpu"), budget, 1)}
    if not (row.peers and adapter.twin):
        return {}
    peers = row.peers(adapter.twin).peers
    for work in peers.values():
        work()
    return median_seconds(peers, True, budget / 2)


def run(row: Row, adapter: Adapter, budget: float) -> Outcome:
    # PyTorch's pool would keep the card's memory from wgpu.
    rows.founding_matrix.cache_clear()
    torch.cuda.empty_cache()
    job = row.job(adapter)
    plan = ts.explain(job.ours.func, *job.ours.args, **job.ours.keywords)
    (job.warm_up or job.ours)()
    seconds, agrees = adapter.seconds(job.ours, budget, job.calls), job.agrees()
    rate, ceiling = job.amount / seconds, ceiling_rate(adapter, job.ceiling)
    peer_seconds = time_peers(row, job, adapter, budget)
    peer = min(peer_seconds, key=peer_seconds.__getitem__, default=None)
    target, met = None, None
    if row.least_teraflops:
        target = f"{row.least_teraflops} TFLOP/s"
        met = rate >= row.least_teraflops * 1e12 and plan.scratch_bytes < _MOST_SCRATCH_BYTES
    elif row.least_share and ceiling:
        target, met = str(row.least_share), rate / ceiling >= row.least_share
    return Outcome(
        row=row.name,
        call=str(plan).partition("\n")[0],
        kernel=plan.kernel,
        seconds=seconds,
        peer=peer,
        peer_seconds=peer_seconds,
        ratio=peer_seconds[peer] / seconds if peer else None,
        amount=job.amount,
        ceiling=job.ceiling,
        ceiling_rate=ceiling,
        share_of_ceiling=rate / ceiling if ceiling else None,
        target=target,
        met=met,
        agrees=bool(agrees),
        peak_bytes=None,
        peer_peak_bytes=None,
        scratch_bytes=plan.scratch_bytes,
    )
