"""The founding workloads. A row is a function that makes a `Contest`, and one line of `ROWS`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import truespan as ts
from contest import Bench, Ceiling, Contest, Row, Target
from measure import Work, median_seconds


def attention(
    bench: Bench,
    length: int,
    heads: int = 56,
    depth: int = 128,
    causal: bool = False,
    layout: Literal["bhsd", "bshd"] = "bhsd",
    dtype: Any = None,
    beside_cudnn: bool = True,
) -> Contest:
    length = bench.size(cuda=length, cpu=min(length, 9122))
    heads = heads if bench.cuda else 2

    def swap(x: Any) -> Any:
        return x.transpose(1, 2) if layout == "bshd" else x

    q, k, v = (swap(bench.random(1, heads, length, depth, dtype=dtype)).contiguous() for _ in range(3))

    def peer(backend: Any) -> Any:
        with sdpa_kernel(backend):
            return swap(F.scaled_dot_product_attention(swap(q), swap(k), swap(v), is_causal=causal))

    peers: dict[str, Work] = {"PyTorch": partial(peer, SDPBackend.FLASH_ATTENTION)}
    if bench.cuda and beside_cudnn:
        peers["cuDNN"] = partial(peer, SDPBackend.CUDNN_ATTENTION)
    operations = (2 if causal else 4) * heads * length * length * depth
    return Contest(partial(ts.attention, q, k, v, causal=causal, layout=layout), peers, "gemm", operations)


@functools.lru_cache(maxsize=1)
def founding_matrix(bench: Bench) -> Any:
    return bench.random(bench.size(cuda=12347, cpu=12347), 174000, dtype=torch.float32)


def matvec(bench: Bench, view: Callable[[Any], Any] = lambda a: a, columns: int = 1) -> Contest:
    a = view(founding_matrix(bench))
    v = bench.random(a.shape[1], columns, dtype=torch.float32)
    return Contest(partial(ts.matmul, a, v), bench.products(a, v), "read", a.nbytes)


def pad(bench: Bench) -> Contest:
    rows = bench.size(cuda=2**27, cpu=2**27) + 1
    x = torch.tensor([[1, 2, 3]], dtype=torch.uint8, device=bench.device).expand(rows, 3)
    peers = bench.eager_and_compiled(lambda x: F.pad(x, (0, 13)), x)
    return Contest(partial(ts.pad, x, ((0, 0), (0, 13))), peers, "fill", rows * 16)


def patch_embed(bench: Bench, side: int = 14, features: int = 1280, as_matmul: bool = False) -> Contest:
    patches, patch = bench.size(cuda=500_000, cpu=8192), (3, 2, side, side)
    x, w = bench.random(patches, *patch), bench.random(features, *patch)
    bias = bench.random(features) if side == 16 else None
    peers: dict[str, Work] = {"conv3d": lambda: F.conv3d(x, w, bias, stride=patch[1:])}
    if as_matmul:
        peers = {"one matmul": lambda: F.linear(x.flatten(1), w.flatten(1), bias)}
    operations = 2 * patches * features * math.prod(patch)
    return Contest(partial(ts.conv, x, w, bias, stride=patch[1:]), peers, "gemm", operations)


def gemm(bench: Bench) -> Contest:
    n = bench.size(cuda=8192, cpu=4096)
    a, b = bench.random(n, n), bench.random(n, n)
    return Contest(partial(ts.matmul, a, b), bench.products(a, b), "gemm", 2 * n**3)


def linear(bench: Bench, given: int, made: int) -> Contest:
    tokens = bench.size(cuda=33654, cpu=256)
    x, w = bench.random(tokens, given), bench.random(made, given)
    return Contest(partial(ts.linear, x, w), bench.products(x, w.T), "gemm", 2 * tokens * given * made)


def check(bench: Bench) -> Contest:
    x = bench.random(bench.size(cuda=2**31, cpu=2**28))

    def both_find_a_last_nan() -> bool:
        x[-1] = math.nan
        try:
            ts.check(x)
        except ts.BadTensor as found:
            return found.index == (len(x) - 1,) and not torch.isfinite(x).all()
        finally:
            x[-1] = 0
        return False

    def awaited(work: Work) -> Work:
        return lambda: bool(work())

    peers = {
        name: awaited(work)
        for name, work in bench.eager_and_compiled(lambda x: x.isfinite().all(), x).items()
    }
    return Contest(partial(ts.check, x), peers, "read", x.nbytes, both_find_a_last_nan)


def small_call(bench: Bench) -> Contest:
    a = bench.random(8, 8)
    return Contest(partial(ts.matmul, a, a), {"PyTorch": lambda: a @ a}, "gemm", 2 * 8**3, calls=200)


_MATVEC, _LINEAR = (Target(1.0, 0.95), Target(1.0)), Target(0.95)

ROWS = [
    Row("attention", partial(attention, length=33654), Target(1.05), Target(1.15)),
    Row("attention-9122", partial(attention, length=9122), Target(1.05), Target(1.15)),
    Row("attention-causal", partial(attention, length=33654, causal=True), Target(1.0)),
    Row("attention-causal-9122", partial(attention, length=9122, causal=True), Target(1.0)),
    Row("attention-bshd", partial(attention, length=33654, layout="bshd"), Target(1.05)),
    Row("attention-16x72", partial(attention, length=4096, heads=16, depth=72), Target(1.1)),
    Row("attention-bf16", partial(attention, length=6500, dtype=torch.bfloat16), None, Target(1.3)),
    # The target is for TRUESPAN_CUDA_KERNELS=mma.
    Row("attention-flash", partial(attention, length=12362, beside_cudnn=False), Target(0.85)),
    Row("matvec", matvec, *_MATVEC),
    Row("matvec-transposed", partial(matvec, view=lambda a: a.T), *_MATVEC),
    Row("matvec-slice", partial(matvec, view=lambda a: a[:, 43_501:130_500]), *_MATVEC),
    Row("matvec-8", partial(matvec, columns=8), Target(3.5), Target(2.0)),
    Row("pad", pad, Target(1.0, 0.85), Target(2.0)),
    Row("patch-embed", patch_embed, Target(10.0), Target(1.3)),
    Row("patch-embed-16", partial(patch_embed, side=16, features=1152), Target(10.0), Target(1.3)),
    Row("patch-embed-matmul", partial(patch_embed, as_matmul=True), Target(0.9)),
    Row("gemm", gemm, Target(0.95), Target(0.95)),
    Row("linear-5376-21504", partial(linear, given=5376, made=21504), _LINEAR),
    Row("linear-7168-5376", partial(linear, given=7168, made=5376), _LINEAR),
    Row("linear-5376-28672", partial(linear, given=5376, made=28672), _LINEAR),
    Row("linear-14336-5376", partial(linear, given=14336, made=5376), _LINEAR),
    Row("check", check, Target(1.0, 0.85), Target(share=0.8)),
    Row("small-call", small_call, Target(seconds=15e-6), Target(seconds=10e-6)),
]


def ceiling_peers(bench: Bench, ceiling: Ceiling) -> tuple[dict[str, Work], int]:
    """The peers' fastest ways to read, fill, copy or multiply, and the amount that each does."""
    if ceiling == "gemm":
        contest = gemm(bench)
        return contest.peers, contest.amount
    x = bench.random(bench.size(cuda=2**16, cpu=2**14), 2**14, dtype=torch.float32)
    if ceiling == "fill":
        return {"fill": lambda: x.fill_(1), "zero": x.zero_}, x.nbytes
    if ceiling == "copy":
        y = torch.empty_like(x)
        return {"add": lambda: torch.add(x, 1, out=y), "copy": lambda: y.copy_(x)}, 2 * x.nbytes
    return {"sum": x.sum, **bench.products(x, x[0])}, x.nbytes


@functools.cache
def ceiling_rate(bench: Bench, ceiling: Ceiling) -> float:
    peers, amount = ceiling_peers(bench, ceiling)
    for work in peers.values():
        work()
    return amount / min(median_seconds(peers, bench.cuda, budget=0.1 if bench.cuda else 1).values())
