"""What `patch` adds to a call that it leaves, and what `verify` costs beside a founding op on the CPU."""

from __future__ import annotations

import argparse
import importlib.util
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F

import truespan as ts

Calls = dict[str, Callable[[], Any]]


def torch_calls() -> Calls:
    a, v, x, w = torch.randn(8, 8), torch.randn(8), torch.randn(1, 2, 4, 4), torch.randn(2, 2, 1, 1)
    return {
        "matmul": lambda: a @ a,
        "linear": lambda: F.linear(a, a, v),
        "conv": lambda: F.conv2d(x, w),
        "pad": lambda: F.pad(x, (1, 1)),
        "concat": lambda: torch.cat([a, a]),
        "attention": lambda: F.scaled_dot_product_attention(x, x, x),
        "softmax": lambda: a.softmax(-1),
        "layer_norm": lambda: F.layer_norm(a, (8,), v, v),
        "upsample": lambda: F.interpolate(x, (8, 8)),
        "max_pool": lambda: F.max_pool2d(x, 2),
    }


def mlx_calls(mx: Any) -> Calls:
    a, v, x, w = mx.ones((8, 8)), mx.ones(8), mx.ones((1, 4, 4, 2)), mx.ones((2, 1, 1, 2))
    return {
        "matmul": lambda: a @ a,
        "linear": lambda: mx.addmm(v, a, a),
        "conv": lambda: mx.conv2d(x, w),
        "pad": lambda: mx.pad(x, 1),
        "concat": lambda: mx.concatenate([a, a]),
        "attention": lambda: mx.fast.scaled_dot_product_attention(x, x, x, scale=1),
        "softmax": lambda: mx.softmax(a, -1),
        "layer_norm": lambda: mx.fast.layer_norm(a, v, v, 1e-5),
    }


def detours(framework: ModuleType, calls: Calls) -> None:
    for name, call in calls.items():
        plain, patched = [], []
        for _ in range(15):
            plain.append(timeit.timeit(call, number=500) / 500)
            with ts.patch(framework):
                patched.append(timeit.timeit(call, number=500) / 500)
        print(
            f"{framework.__name__:<10}{name:<14}{(min(patched) - min(plain)) * 1e6:5.1f} µs more", flush=True
        )


def founding_ops(shrink: int) -> Iterator[tuple[str, partial[Any]]]:
    def random(*shape: int, dtype: str = "bf16") -> ts.Tensor:
        return ts.random.normal(shape, seed=len(shape), dtype=dtype)

    yield (
        "matvec",
        partial(ts.matmul, random(12347 // shrink, 174000, dtype="f32"), random(174000, 1, dtype="f32")),
    )
    yield "pad", partial(ts.pad, ts.arange(3, "u8").broadcast_to(2**27 // shrink + 1, 3), ((0, 0), (0, 13)))
    yield (
        "patch-embed",
        partial(
            ts.conv, random(500_000 // shrink, 3, 2, 14, 14), random(1280, 3, 2, 14, 14), stride=(2, 14, 14)
        ),
    )
    yield "attention", partial(ts.attention, *[random(1, 56, 9122 // shrink, 128)] * 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shrink", type=int, default=1, metavar="N", help="divide each founding op's size by N"
    )
    shrink = parser.parse_args().shrink
    detours(torch, torch_calls())
    if importlib.util.find_spec("mlx"):
        mx = importlib.import_module("mlx.core")
        detours(mx, mlx_calls(mx))
    for name, op in founding_ops(shrink):
        began = time.perf_counter()
        result = op()
        seconds = time.perf_counter() - began
        checking = min(
            timeit.repeat(
                partial(ts.verify, op.func, *op.args, result=result, **op.keywords), number=1, repeat=3
            )
        )
        print(f"verify    {name:<14}{checking * 1e3:5.1f} ms, {checking / seconds:.1%} of the op", flush=True)
        del op, result


if __name__ == "__main__":
    main()
