"""A row or more for each family of kernels, on the shapes of vision encoders and video models."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F

import truespan as ts
from contest import Bench, Ceiling, Contest, Row, Target
from measure import Work, agree

Maker = Callable[[Bench], Contest]


def matrix(bench: Bench, width: int = 4096) -> Any:
    return bench.random(max(bench.size(cuda=2**30, cpu=2**26) // width, 1), width)


def video(bench: Bench, last: bool = False, frames_on_cpu: int = 2) -> Any:
    """As [N, C, D, H, W]. With `last`, its channels lie last in memory."""
    shape = (1, 128, 49 if bench.cuda else frames_on_cpu, 2 * bench.size(cuda=240, cpu=120), 864)
    return bench.random(1, *shape[2:], 128).movedim(-1, 1) if last else bench.random(*shape)


def moving(ours: partial[Any], peer: Work, amount: int, ceiling: Ceiling = "copy") -> Contest:
    return Contest(ours, {"PyTorch": peer}, ceiling, amount)


def unary(op: Any, peer: Any, width: int = 4096) -> Maker:
    """An op that reads a matrix, and writes as much."""

    def contest(bench: Bench) -> Contest:
        x = matrix(bench, width)
        return moving(partial(op, x), lambda: peer(x), 2 * x.nbytes)

    return contest


def reduction(op: Any, peer: Any, axis: int | None, width: int = 4096) -> Maker:
    def contest(bench: Bench) -> Contest:
        x = matrix(bench, width)
        written = 0 if axis is None else x.numel() // x.shape[axis] * x.element_size()
        return moving(partial(op, x, axis), lambda: peer(x, axis), x.nbytes + written, "read")

    return contest


def softmax(bench: Bench) -> Contest:
    x = matrix(bench)
    return Contest(
        partial(ts.softmax, x), bench.eager_and_compiled(lambda x: x.softmax(-1), x), "copy", 2 * x.nbytes
    )


def long_softmax(bench: Bench) -> Contest:
    x = matrix(bench).reshape(4 if bench.cuda else 1, -1)
    contest = moving(partial(ts.softmax, x), lambda: x.softmax(-1), 3 * x.nbytes)
    # PyTorch's own sum of so many is too far off to compare with.
    return replace(contest, agree=lambda: agree(contest.ours()[0], x[0].double().softmax(0)))


def add(bench: Bench) -> Contest:
    a, b = matrix(bench), matrix(bench)
    return moving(partial(ts.add, a, b), lambda: a + b, 3 * a.nbytes)


def transpose(bench: Bench) -> Contest:
    x = matrix(bench).T
    return Contest(
        partial(ts.copy, x), bench.eager_and_compiled(lambda x: x.contiguous(), x), "copy", 2 * x.nbytes
    )


def concat(bench: Bench) -> Contest:
    parts = matrix(bench).chunk(2)
    return moving(partial(ts.concat, parts, 1), lambda: torch.cat(parts, 1), 4 * parts[0].nbytes)


def norm(bench: Bench, width: int, op: Any, peer: Any) -> Contest:
    x, weight = matrix(bench, width), bench.random(width)
    peers = bench.eager_and_compiled(lambda x, weight: peer(x, (width,), weight, eps=1e-6), x, weight)
    return Contest(partial(op, x, weight), peers, "copy", 2 * x.nbytes)


def group_norm(bench: Bench, last: bool = False) -> Contest:
    x, weight, bias = video(bench, last), bench.random(128), bench.random(128)
    ours = partial(ts.group_norm, x, 32, weight, bias, out=torch.empty_like(x))
    peers = bench.eager_and_compiled(lambda x, *affine: F.group_norm(x, 32, *affine), x, weight, bias)
    return Contest(ours, peers, "copy", 3 * x.nbytes)


def cumsum(bench: Bench, axis: int) -> Contest:
    x = matrix(bench).float()
    return moving(partial(ts.cumsum, x, axis), lambda: x.cumsum(axis), 2 * x.nbytes)


def rope(bench: Bench) -> Contest:
    x = bench.random(bench.size(cuda=109_000, cpu=8192), 56, 128)
    cos, sin = (bench.random(len(x), 1, 48, dtype=torch.float32) for _ in range(2))

    def peer() -> Any:
        a, b, rest = x.split([48, 48, 32], -1)
        return torch.cat([(a * cos - b * sin).to(x.dtype), (b * cos + a * sin).to(x.dtype), rest], -1)

    return moving(partial(ts.rope, x, cos, sin), peer, 2 * x.nbytes)


def take(bench: Bench) -> Contest:
    x = matrix(bench)
    indices = torch.randperm(len(x), device=bench.device)
    return moving(partial(ts.take, x, indices), lambda: x.index_select(0, indices), 2 * x.nbytes)


def scatter(bench: Bench) -> Contest:
    x, updates = matrix(bench), matrix(bench)
    indices = torch.randperm(len(x), device=bench.device)
    ours = partial(ts.scatter, x, indices, updates, out=x)
    theirs = x.clone()
    return moving(ours, lambda: theirs.index_copy_(0, indices, updates), 2 * x.nbytes)


def scatter_add(bench: Bench) -> Contest:
    x, updates = matrix(bench), matrix(bench)
    indices = torch.randperm(len(x), device=bench.device)
    ours = partial(ts.scatter, x, indices, updates, reduce="add", out=x)
    theirs = x.clone()
    return moving(ours, lambda: theirs.index_add_(0, indices, updates), 3 * x.nbytes)


def single_elements(bench: Bench, kind: Literal["take", "scatter", "add"]) -> Contest:
    """Four random indices for each element. Updates that meet are equal, since a peer may keep any."""
    length = bench.size(cuda=2**22, cpu=2**20)
    x, other = (bench.random(length, dtype=torch.float32) for _ in range(2))
    indices = torch.randint(length, (4 * length,), device=bench.device)
    updates = other[indices]
    ours, peer = {
        "take": (partial(ts.take, x, indices), partial(x.index_select, 0, indices)),
        "scatter": (partial(ts.scatter, x, indices, updates), partial(x.index_copy, 0, indices, updates)),
        "add": (
            partial(ts.scatter, x, indices, updates, reduce="add"),
            partial(x.index_add, 0, indices, updates),
        ),
    }[kind]
    return moving(ours, peer, indices.nbytes + updates.nbytes + x.nbytes)


def upsample(bench: Bench) -> Contest:
    x = video(bench)[..., ::2, ::2].contiguous()
    ours = partial(ts.upsample, x, (1, 2, 2))
    peers = bench.eager_and_compiled(lambda x: F.interpolate(x, scale_factor=(1, 2, 2)), x)
    return Contest(ours, peers, "copy", 5 * x.nbytes)


def pool(bench: Bench, op: Any, peer: Any) -> Contest:
    # PyTorch refuses to pool past 2^31 elements.
    x = video(bench)[0, :, :16].contiguous()
    return moving(partial(op, x, 2), lambda: peer(x, 2), x.nbytes * 5 // 4)


def conv(
    bench: Bench, last: bool = False, mode: Literal["constant", "edge", "reflect"] = "constant"
) -> Contest:
    """The peer pads with zeros in every mode, since for any other it would first copy the video."""
    x = video(bench, last, frames_on_cpu=3)[..., : None if bench.cuda else 48, : None if bench.cuda else 108]
    x = x.contiguous(memory_format=torch.channels_last_3d if last else torch.contiguous_format)
    w = bench.random(128, 3, 3, 3, 128).movedim(-1, 1) if last else bench.random(128, 128, 3, 3, 3)
    ours = partial(ts.conv, x, w)
    if last:
        ours = partial(ts.conv, x.movedim(1, -1), w.movedim(1, -1), layout="channels_last")
    ours = partial(ours, padding=1, padding_mode=mode)

    def peer() -> Any:
        y = F.conv3d(x, w, padding=1)
        return y.movedim(1, -1) if last else y

    def last_frame_agrees() -> bool:
        expected = F.conv3d(F.pad(x[:, :, -2:], (1, 1, 1, 1, 0, 1), mode.replace("edge", "replicate")), w)
        return agree((ours().movedim(-1, 1) if last else ours())[:, :, -1:], expected)

    peers: dict[str, Work] = {"cuDNN" if bench.cuda else "PyTorch": peer}
    return Contest(
        ours, peers, "gemm", 2 * x.numel() * 128 * 27, None if mode == "constant" else last_frame_agrees
    )


def depthwise(bench: Bench, last: bool = False) -> Contest:
    frames = video(bench)[0, :, :16].transpose(0, 1)
    x = frames.contiguous(memory_format=torch.channels_last if last else torch.contiguous_format)
    w = bench.random(128, 1, 3, 3)
    operands = [each.movedim(1, -1) if last else each for each in (x, w)]
    ours = partial(
        ts.conv, *operands, padding=1, groups=128, layout="channels_last" if last else "channels_first"
    )

    def peer() -> Any:
        y = F.conv2d(x, w, padding=1, groups=128)
        return y.movedim(1, -1) if last else y

    return moving(ours, peer, 2 * x.nbytes)


def masked(bench: Bench, kind: str) -> Contest:
    """Frames of 2048 tokens that see the earlier ones, or a window of that many on either side.

    An "additive" mask adds nothing to the open keys, and a "bias" adds a value of its own to each.
    """
    heads, length = (16 if bench.cuda else 1), 8 * bench.size(cuda=2048, cpu=1024)
    q, k, v = (bench.random(1, heads, length, 128) for _ in range(3))
    place, frame = torch.arange(length, device=bench.device), length // 8
    keeps = place[:, None] // frame >= place // frame
    if kind == "window":
        keeps = (place[:, None] - place).abs() <= frame
    mask = keeps
    if kind in ("additive", "bias"):
        mask = bench.random(length, length).mul_(kind == "bias").masked_fill_(~keeps, -math.inf)
    closing: dict[str, Any] = {"window": (frame, frame)} if kind == "window" else {"mask": mask}
    return Contest(
        partial(ts.attention, q, k, v, **closing),
        {"PyTorch": lambda: F.scaled_dot_product_attention(q, k, v, mask)},
        "unmasked",
        4 * heads * 128 * int(keeps.sum()),
        unmasked=(partial(ts.attention, q, k, v), 4 * heads * 128 * length**2),
    )


def packed(bench: Bench) -> Contest:
    """Images of about 4096 tokens, no two neighbours alike."""
    usual, heads = bench.size(cuda=4096, cpu=2048), 16 if bench.cuda else 2
    lengths = [usual + usual * (image * 7 % 5 - 2) // 9 for image in range(30 if bench.cuda else 5)]
    edges = torch.tensor([0, *lengths]).cumsum(0)
    q, k, v = (bench.random(sum(lengths), heads, 80) for _ in range(3))

    def peer() -> Any:
        images = zip(*(x[None].transpose(1, 2).split(lengths, 2) for x in (q, k, v)), strict=True)
        return torch.cat([F.scaled_dot_product_attention(*image)[0].transpose(0, 1) for image in images])

    even = [x[: len(x) // usual * usual].unflatten(0, (-1, usual)) for x in (q, k, v)]
    return Contest(
        partial(ts.attention, q, k, v, cu_seqlens_q=edges, cu_seqlens_k=edges, layout="thd"),
        {"PyTorch": peer},
        "unmasked",
        4 * heads * 80 * sum(length**2 for length in lengths),
        unmasked=(partial(ts.attention, *even, layout="bshd"), 4 * even[0].numel() * usual),
    )


def wide_head(bench: Bench) -> Contest:
    length = bench.size(cuda=32400, cpu=4096)
    q, k, v = (bench.random(1, 1, length, 512) for _ in range(3))
    peers: dict[str, Work] = {"PyTorch": lambda: F.scaled_dot_product_attention(q, k, v)}
    return Contest(partial(ts.attention, q, k, v), peers, "gemm", 4 * 512 * length**2)


def one_query(bench: Bench) -> Contest:
    q = bench.random(1, 1, 1, 128)
    k, v = (bench.random(1, 1, bench.size(cuda=2**20, cpu=2**20), 128) for _ in range(2))
    peer = partial(F.scaled_dot_product_attention, q, k, v)
    return moving(partial(ts.attention, q, k, v), peer, 2 * k.nbytes, "read")


def uniform(bench: Bench) -> Contest:
    out = matrix(bench).float()
    ours = partial(ts.random.uniform, out.shape, seed=0, out=out)

    def has_the_moments() -> bool:
        ours()
        return abs(float(out.mean()) - 0.5) < 0.01 and abs(float(out.var()) - 1 / 12) < 0.01

    return Contest(ours, {"PyTorch": out.uniform_}, "fill", out.nbytes, has_the_moments)


def memory_bound(name: str, contest: Maker, share: float | None = None) -> Row:
    """A row with a `share` of its own must also be as fast as its peers on CUDA."""
    return Row(name, contest, Target(1.0, share) if share else Target(share=0.7), Target(1.0))


_OVER_OPEN_KEYS = Target(share=0.7), Target(share=0.7)

ROWS = [
    memory_bound("add", add),
    memory_bound("silu", unary(ts.silu, F.silu)),
    memory_bound("gelu", unary(ts.gelu, F.gelu)),
    memory_bound("rope", rope),
    memory_bound("transpose", transpose, 0.85),
    memory_bound("concat", concat),
    memory_bound("sum", reduction(ts.sum, torch.sum, None)),
    memory_bound("sum-rows", reduction(ts.sum, torch.sum, 1)),
    memory_bound("sum-short-rows", reduction(ts.sum, torch.sum, 1, width=16)),
    memory_bound("sum-columns", reduction(ts.sum, torch.sum, 0)),
    memory_bound("max-rows", reduction(ts.max, torch.amax, 1)),
    memory_bound("max-columns", reduction(ts.max, torch.amax, 0)),
    memory_bound("argmax", reduction(ts.argmax, torch.argmax, 1)),
    memory_bound("cumsum", partial(cumsum, axis=1)),
    memory_bound("softmax", softmax, 0.85),
    memory_bound("softmax-short-rows", unary(ts.softmax, partial(torch.softmax, dim=-1), 16)),
    memory_bound("softmax-long-rows", long_softmax),
    memory_bound("layer-norm", partial(norm, width=1152, op=ts.layer_norm, peer=F.layer_norm)),
    memory_bound("rms-norm", partial(norm, width=5376, op=ts.rms_norm, peer=F.rms_norm), 0.85),
    memory_bound("rms-norm-heads", partial(norm, width=128, op=ts.rms_norm, peer=F.rms_norm), 0.85),
    memory_bound("group-norm", group_norm, 0.8),
    memory_bound("group-norm-last", partial(group_norm, last=True), 0.8),
    memory_bound("take", take),
    memory_bound("scatter", scatter),
    memory_bound("scatter-add", scatter_add),
    Row("take-elements", partial(single_elements, kind="take"), None, Target(1.0)),
    Row("scatter-elements", partial(single_elements, kind="scatter"), None, Target(1.0)),
    Row("scatter-add-elements", partial(single_elements, kind="add"), None, Target(1.0)),
    memory_bound("upsample", upsample, 0.85),
    memory_bound("max-pool", partial(pool, op=ts.max_pool, peer=F.max_pool2d)),
    memory_bound("avg-pool", partial(pool, op=ts.avg_pool, peer=F.avg_pool2d)),
    memory_bound("uniform", uniform),
    Row("conv", conv, Target(1.1)),
    Row("conv-last", partial(conv, last=True), Target(0.9)),
    Row("conv-edge", partial(conv, mode="edge"), Target(1.1)),
    Row("conv-reflect-last", partial(conv, last=True, mode="reflect"), Target(0.9)),
    memory_bound("conv-depthwise", depthwise),
    memory_bound("conv-depthwise-last", partial(depthwise, last=True)),
    Row("attention-masked", partial(masked, kind="bool"), *_OVER_OPEN_KEYS),
    Row("attention-additive", partial(masked, kind="additive"), *_OVER_OPEN_KEYS),
    Row("attention-bias", partial(masked, kind="bias"), *_OVER_OPEN_KEYS),
    Row("attention-window", partial(masked, kind="window"), *_OVER_OPEN_KEYS),
    Row("attention-packed", packed, *_OVER_OPEN_KEYS),
    Row("attention-1x512", wide_head, Target(2.5)),
    Row("attention-one-query", one_query),
]
