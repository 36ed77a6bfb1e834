"""Attention over a sequence that is sharded among the ranks of a `torch.distributed` group."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

import truespan as ts

__all__ = ["attention"]

_SEQUENCE_AXES = {"bhsd": 2, "bshd": 1}
# No message carries it.
_UNUSED_TAG = 0x7FFF


@dataclass(frozen=True)
class _Shard:
    """What a rank tells the others of its arguments."""

    queries: int = 0
    keys: int = 0
    common: str = ""
    """All that the ranks must agree on."""
    error: ts.Error | None = None


class _Ring:
    def __init__(self, group: Any, timeout: float | None) -> None:
        self.group, self.rank, self.size = group, dist.get_rank(group), dist.get_world_size(group)
        self.timeout = () if timeout is None else (timedelta(seconds=timeout),)
        self.is_on_host = dist.get_backend(group) == "gloo"

    def peer(self, step: int) -> int:
        return int(dist.get_global_rank(self.group, (self.rank + step) % self.size))

    def gather(self, shard: _Shard) -> list[_Shard]:
        # Only a request can be given a timeout.
        dist.barrier(self.group, async_op=True).wait(*self.timeout)
        shards = [shard] * self.size
        dist.all_gather_object(shards, shard, self.group)
        return shards

    def pass_on(self, held: list[Any], axis: int, arriving: int) -> Callable[[], list[Any]]:
        """Starts to send `held` and to receive `arriving` positions of each. The function returned waits."""
        sent = [x.cpu() if self.is_on_host else x for x in held]
        received = [x.new_empty((*x.shape[:axis], arriving, *x.shape[axis + 1 :])) for x in sent]
        moves = [
            dist.P2POp(move, x, self.peer(step), self.group, tag)
            for move, arrays, step in ((dist.isend, sent, 1), (dist.irecv, received, -1))
            for tag, x in enumerate(arrays)
            if x.numel()
        ]
        requests = dist.batch_isend_irecv(moves) if moves else []

        def wait() -> list[Any]:
            for request in requests:
                request.wait(*self.timeout)
            return [x.to(held[0].device) for x in received]

        return wait

    def abandon(self) -> None:
        """Closes this rank's connections, as gloo does when a wait times out, so that none waits for it."""
        for step in range(1, self.size if self.is_on_host else 0):
            with contextlib.suppress(RuntimeError):
                request = dist.irecv(torch.empty(1), self.peer(step), self.group, _UNUSED_TAG)
                request.wait(timedelta(milliseconds=1))


def _describe(q: Any, k: Any, v: Any, causal: bool | str, options: dict[str, Any]) -> _Shard:
    try:
        if not all(isinstance(x, torch.Tensor) for x in (q, k, v)):
            raise ts.DTypeError("distributed.attention: q, k and v must be PyTorch tensors")
        if torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v)):
            raise ts.DTypeError(
                "distributed.attention: it gives no gradients; use no_grad, or detach the inputs"
            )
        if options["layout"] not in _SEQUENCE_AXES:
            raise ts.ShapeError("distributed.attention: the layout must be bhsd or bshd")
        ts.explain(ts.attention, q, k, v, causal="top_left" if causal is True else causal, **options)  # type: ignore[arg-type]
    except ts.Error as error:
        return _Shard(error=error)
    axis = _SEQUENCE_AXES[options["layout"]]
    shapes = [[*x.shape[:axis], "*", *x.shape[axis + 1 :]] for x in (q, k, v)]
    return _Shard(q.shape[axis], k.shape[axis], f"{q.dtype} {shapes}, causal={causal!r}, {options}")


def _refusal(shards: list[_Shard], causal: bool | str) -> ts.Error | None:
    """The same on every rank."""
    for rank, shard in enumerate(shards):
        if shard.error:
            return type(shard.error)(f"{shard.error} (on rank {rank})")
    for rank, shard in enumerate(shards):
        if shard.common != shards[0].common:
            return ts.ShapeError(
                f"distributed.attention: rank 0 has {shards[0].common}, but rank {rank} has {shard.common}; "
                "only the lengths may differ"
            )
    queries, keys = sum(shard.queries for shard in shards), sum(shard.keys for shard in shards)
    if causal is True and queries != keys:
        return ts.ShapeError(
            f"distributed.attention: causal is ambiguous for {queries} queries and {keys} keys; "
            "say top_left or bottom_right"
        )
    return None


def _go_round(
    ring: _Ring, shards: list[_Shard], arrays: list[Any], causal: bool | str, options: dict[str, Any]
) -> tuple[Any, Any]:
    """This rank's result and log-sum-exp. The result is kept wide, so that joins do not round it."""
    (q, *held), layout = arrays, options["layout"]
    axis, held = _SEQUENCE_AXES[layout], [x.contiguous() for x in held]
    wide = torch.promote_types(q.dtype, torch.float32)
    out = q.new_zeros((*q.shape[:3], held[1].shape[3]), dtype=wide)
    lse = q.new_full((q.shape[0], q.shape[3 - axis], q.shape[axis]), -math.inf, dtype=torch.float32)
    first_keys = [0, *itertools.accumulate(shard.keys for shard in shards)]
    first_query = sum(shard.queries for shard in shards[: ring.rank])
    if causal == "bottom_right":
        first_query += first_keys[-1] - sum(shard.queries for shard in shards)
    for step in range(ring.size):
        owner = (ring.rank - step) % ring.size
        wait = ring.pass_on(held, axis, shards[owner - 1].keys) if step < ring.size - 1 else list
        diagonal = first_query - first_keys[owner] if causal else shards[owner].keys
        closed = max(-diagonal, 0)
        if closed < q.shape[axis] and shards[owner].keys and out.numel():
            rows = (axis, closed, q.shape[axis] - closed)
            window = (None, max(diagonal, 0)) if diagonal < shards[owner].keys else None
            part, part_lse = ts.attention(q.narrow(*rows), *held, window=window, return_lse=True, **options)
            outputs, lses = [out.narrow(*rows), part.to(wide)], [lse[..., closed:], part_lse]
            joined, lse[..., closed:] = ts.merge_attention(outputs, lses, layout=layout, return_lse=True)
            ts.copy(joined, out=outputs[0])
        held = wait()
    return out.to(q.dtype), lse


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    group: Any = None,
    causal: bool | str = False,
    scale: float | None = None,
    softcap: float | None = None,
    layout: str = "bhsd",
    return_lse: bool = False,
    timeout: float | None = None,
) -> Any:
    """`truespan.attention` of this rank's queries over the keys and values of all ranks.

    Every rank of `group` must call it, each with its own stretch of the sequence, in the order of the
    ranks. Lengths may differ, and may be zero. A rank that fails gives the others a `DeviceError`, as
    does one that takes more than `timeout` seconds for a step; the group cannot be used after that.
    """
    if not dist.is_initialized() or dist.get_rank(group) < 0:
        raise ts.DeviceError(
            "distributed.attention: this process is in no such group; call init_process_group"
        )
    ring = _Ring(dist.group.WORLD if group is None else group, timeout)
    options = {"scale": scale, "softcap": softcap, "layout": layout}
    try:
        shards = ring.gather(_describe(q, k, v, causal, options))
        if not (refusal := _refusal(shards, causal)):
            out, lse = _go_round(ring, shards, [x.detach() for x in (q, k, v)], causal, options)
            return (out, lse) if return_lse else out
    except BaseException as cause:
        ring.abandon()
        if isinstance(cause, RuntimeError):
            raise ts.DeviceError(f"distributed.attention: rank {ring.rank} lost the ring: {cause}") from cause
        raise
    raise refusal
