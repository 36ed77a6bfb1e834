"""One rank of the tests of `truespan.distributed`."""

import os
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import truespan as ts
from truespan.distributed import attention

dist.init_process_group("gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()


def agrees():
    splits = [
        ([40, 40, 40],) * 2,
        ([1, 70, 33],) * 2,
        ([0, 50, 9],) * 2,
        ([30, 5, 9], [7, 0, 90]),
        ([9, 80, 7], [3] * 3),
    ]
    for queries, keys in ([lengths[:SIZE] for lengths in pair] for pair in splits):
        for layout, axis, dtype in [("bhsd", 2, torch.float32), ("bshd", 1, torch.bfloat16)]:
            torch.manual_seed(0)
            sizes = [(4, queries, 16), (2, keys, 16), (2, keys, 8)]
            whole = [torch.randn(2, h, sum(s), d).movedim(2, axis).to(dtype) for h, s, d in sizes]
            own = [x.split(size[1], axis)[RANK] for x, size in zip(whole, sizes, strict=True)]
            for causal in [False, "top_left", "bottom_right"] + [True] * (queries == keys):
                options = {"causal": causal, "layout": layout, "scale": 0.5, "return_lse": True}
                (out, lse), (all_out, all_lse) = attention(*own, **options), ts.attention(*whole, **options)
                # A kernel may round each weight to the dtype before it adds them up.
                tolerance, lse_tolerance = (1e-5, 1e-5) if dtype == torch.float32 else (2e-2, 2**-8)
                torch.testing.assert_close(out, all_out.split(queries, axis)[RANK], rtol=0, atol=tolerance)
                torch.testing.assert_close(lse, all_lse.split(queries, 2)[RANK], rtol=0, atol=lse_tolerance)

    x = torch.ones(1, 2, 5, 8)
    with pytest.raises(ts.ShapeError, match="only the lengths may differ"):
        attention(x, x, x, scale=RANK + 1)
    with pytest.raises(ts.DTypeError, match="on rank 1"):
        attention(x, x, x.double() if RANK == 1 else x)
    with pytest.raises(ts.DTypeError, match="no gradients"):
        attention(x.clone().requires_grad_(RANK == 1), x, x)
    pair = dist.new_group([0, SIZE - 1])
    if RANK in (0, SIZE - 1):
        assert torch.equal(attention(x, x, x * RANK, group=pair), x * (SIZE - 1) / 2)
    print(f"rank {RANK} agrees", flush=True)


def outlives_rank_1(folder):
    x = torch.ones(1, 2, 5, 8)
    if RANK == 1:
        ts.merge_attention = lambda *args, **options: os._exit(1)
    with pytest.raises(ts.DeviceError, match="lost the ring"):
        attention(x, x, x)
    # Those that have noticed stay alive, so the others cannot learn of it from their ends.
    Path(folder, str(RANK)).touch()
    while len(list(Path(folder).iterdir())) < SIZE - 1:
        time.sleep(0.05)
    os._exit(0)


def gives_up_on_rank_1():
    x = torch.ones(1, 2, 5, 8)
    if RANK == 1:
        time.sleep(600)
    with pytest.raises(ts.DeviceError, match="lost the ring"):
        attention(x, x, x, timeout=1)
    os._exit(0)


globals()[sys.argv[1]](*sys.argv[2:])
