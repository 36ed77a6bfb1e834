"""`verify` on PyTorch's results, and on results that were spoiled."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import truespan as ts

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
UNARY = ["abs", "negative", "exp", "tanh", "sigmoid"]
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum"]
BINARY += ["not_equal", "less", "less_equal", "greater", "greater_equal"]


def rotated(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def with_lse(q, k, v):
    scores = q.double() @ k.double().mT / q.shape[-1] ** 0.5
    return F.scaled_dot_product_attention(q, k, v), scores.logsumexp(-1).float()


def results_of_pytorch(r):
    """Each op, its arguments and options, and PyTorch's result."""
    x, y, long, image = r(37, 300), r(300), r(3, 70_000), r(2, 16, 23, 40) + 3
    indices, w, bias = torch.tensor([5, 0, 36, 5], device=x.device), r(8, 16, 3, 3), r(8)
    for name in UNARY:
        yield getattr(ts, name), [x], {}, getattr(torch, name)(x)
    for name in BINARY:
        yield getattr(ts, name), [x, y], {}, getattr(torch, name)(x, y)
    for name in ("log", "sqrt"):
        yield getattr(ts, name), [x.abs()], {}, getattr(torch, name)(x.abs())
    yield ts.add, [x, 0.1], {}, x + 0.1
    yield ts.equal, [x, y], {}, x == y
    yield ts.silu, [x * 4], {}, F.silu(x * 4)
    for form in ("none", "tanh"):
        yield ts.gelu, [x * 4], {"approximate": form}, F.gelu(x * 4, approximate=form)
    yield ts.clip, [x, -1, 0.5], {}, x.clip(-1, 0.5)
    yield ts.where, [x > 0, x, y], {}, torch.where(x > 0, x, y)
    yield ts.copy, [x.T, "float16"], {}, x.T.half()
    yield ts.asarray, [x], {}, x
    yield ts.concat, [[x, x[:2]]], {}, torch.cat([x, x[:2]])
    yield ts.split, [x, 3, 1], {}, x.chunk(3, 1)
    yield (
        ts.pad,
        [image, ((0, 0), (0, 0), (1, 2), (3, 0)), "reflect"],
        {},
        F.pad(image, (3, 0, 1, 2), "reflect"),
    )
    yield ts.full, [(3, 4), 0.1, x.dtype], {}, x.new_full((3, 4), 0.1)
    yield ts.arange, [70_000], {}, torch.arange(70_000)
    yield ts.take, [x, indices], {}, x[indices]
    yield ts.scatter, [x, indices[1:], x[:3]], {}, x.index_copy(0, indices[1:], x[:3])
    yield ts.scatter, [x, indices, x[:4]], {"reduce": "add"}, x.index_add(0, indices, x[:4])
    for rows in (x, long, long.abs() / 16):
        for axis in (0, 1):
            for name in ("sum", "mean", "argmax", "argmin", "cumsum", "softmax"):
                yield getattr(ts, name), [rows, axis], {}, getattr(torch, name)(rows, axis)
        for name in ("max", "min", "any", "all"):
            yield getattr(ts, name), [rows], {}, getattr(torch, name)(rows)
        yield ts.matmul, [rows, rows.T], {}, rows @ rows.T
        yield ts.matmul, [rows, rows[0]], {}, rows @ rows[0]
        yield (
            ts.layer_norm,
            [rows + 3, rows[0], rows[1]],
            {},
            F.layer_norm(rows + 3, rows.shape[1:], *rows[:2]),
        )
        yield ts.rms_norm, [rows, rows[0]], {}, F.rms_norm(rows, rows.shape[1:], rows[0], 1e-6)
    yield ts.linear, [x, x[:8], bias], {}, F.linear(x, x[:8], bias)
    yield ts.group_norm, [image, 4, y[:16], y[16:32]], {}, F.group_norm(image, 4, y[:16], y[16:32])
    yield ts.conv, [image, w, bias], {"padding": 1}, F.conv2d(image, w, bias, padding=1)
    yield ts.conv_transpose, [image[:, :8], w], {"stride": 2}, F.conv_transpose2d(image[:, :8], w, stride=2)
    yield ts.upsample, [image, 2], {}, F.interpolate(image, scale_factor=2)
    yield ts.upsample, [long[None], 1.5], {"mode": "linear"}, F.interpolate(long[None], None, 1.5, "linear")
    yield ts.max_pool, [image, 3], {"padding": 1}, F.max_pool2d(image, 3, padding=1)
    yield ts.avg_pool, [image, 3], {"padding": 1}, F.avg_pool2d(image, 3, padding=1)
    yield ts.rope, [x, y[:150].cos(), y[:150].sin()], {}, rotated(x, y[:150].cos(), y[:150].sin())
    q, k, v, mask = r(2, 3, 200, 64), r(2, 3, 900, 64) * 3, r(2, 3, 900, 64), r(200, 900)
    yield ts.attention, [q, k, v], {"mask": mask}, F.scaled_dot_product_attention(q, k, v, mask)
    yield (
        ts.attention,
        [q, k, v],
        {"causal": "top_left"},
        F.scaled_dot_product_attention(q, k, v, is_causal=True),
    )
    yield ts.attention, [q, k, v], {"return_lse": True}, with_lse(q, k, v)
    outputs, lses = zip(*(with_lse(q, k[:, :, at], v[:, :, at]) for at in np.s_[:400, 400:]), strict=True)
    weights = torch.stack(lses).double().softmax(0)[..., None]
    yield ts.merge_attention, [outputs, lses], {}, (weights * torch.stack(outputs)).sum(0).to(q.dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_pytorchs_results_raise_no_alarm_and_spoiled_ones_do(dtype, shared_device):
    torch.manual_seed(0)
    ops, alarms = set(), []
    for op, args, options, result in results_of_pytorch(
        lambda *shape: torch.randn(shape).to(shared_device, dtype)
    ):
        ops.add(op.__name__)
        try:
            assert ts.verify(op, *args, result=result, **options) is result
        except ts.Mismatch as alarm:
            alarms.append(str(alarm))
        if isinstance(result, torch.Tensor):
            spoiled = ~result if result.dtype == torch.bool else -1 - result * 3
            with pytest.raises(ts.Mismatch):
                ts.verify(op, *args, result=spoiled, **options)
    assert alarms == []
    others = {
        "check",
        "devices",
        "explain",
        "limits",
        "patch",
        "random",
        "synchronize",
        "unpatch",
        "verify",
        "watch",
    }
    assert ops == {name for name in ts.__all__ if name.islower() and name[0] != "_"} - others


def test_the_lost_row_of_the_founding_pad():
    x, widths = np.broadcast_to(np.array([[1, 2, 3]], np.uint8), (2**27 + 1, 3)), ((0, 0), (0, 13))
    padded = ts.verify(ts.pad, x, widths, result=ts.pad(x, widths))
    padded[-1] = 0
    with pytest.raises(ts.Mismatch, match=r"pad\(u8.*starts at 2\^31 elements of the result") as caught:
        ts.verify(ts.pad, x, widths, result=padded)
    found = pickle.loads(pickle.dumps(caught.value))
    assert (found.index, found.expected, found.seen) == ((2**27, 0), 1, 0)
    assert found.boundary == "2^31 elements of the result"


def test_scores_past_2e32_are_named_though_they_are_never_stored(device):
    """Every head reads the same few keys over and over, so the right result is cheap."""
    length, dtype = 9122, "float32"
    q = ts.random.normal((1, 1, length, 2), seed=1, device=device).broadcast_to(1, 56, length, 2)
    result = ts.copy(ts.attention(q[:, :1], q[:, :1], q[:, :1]).broadcast_to(q.shape), dtype)
    ts.verify(ts.attention, q, q, q, result=result)
    head, row = divmod(2**32 // length, length)
    result[0, head, row:] = result[0, head + 1 :] = 9
    with pytest.raises(ts.Mismatch) as caught:
        ts.verify(ts.attention, q, q, q, result=result)
    assert (caught.value.index, caught.value.boundary) == ((0, head, row, 0), "2^32 elements of the scores")


@pytest.mark.parametrize("item", [0, 77, 239])
def test_one_wrong_item_of_a_batch_is_found(item):
    x, w = torch.randn(240, 3, 16, 16), torch.randn(64, 3, 4, 4)
    result = F.conv2d(x, w, stride=4)
    result[item] = result[item - 1]
    with pytest.raises(ts.Mismatch) as caught:
        ts.verify(ts.conv, x, w, stride=4, result=result)
    assert caught.value.index == (item, 0, 0, 0)


def test_narrow_accumulators_are_found():
    ones = np.ones((2**25, 3), np.float32)
    with pytest.raises(ts.Mismatch, match=r"is 0\.5, but should be 1"):
        ts.verify(ts.mean, ones, 0, result=np.full(3, 0.5, np.float32))
    with pytest.raises(ts.Mismatch):
        ts.verify(ts.sum, np.ones(4096, np.float16), result=np.float16(2048))


def test_tf32_is_a_fault_unless_it_is_allowed():
    a = torch.randn(40, 64)
    cut = (a.view(torch.int32) & -8192).view(torch.float32)
    ts.verify(ts.matmul, a, a.T, result=cut @ cut.T, tf32=True)
    with pytest.raises(ts.Mismatch):
        ts.verify(ts.matmul, a, a.T, result=cut @ cut.T)


def test_random_numbers_and_empty_results():
    drawn = ts.random.integers(0, 99, (50,), seed=3, offset=2**40)
    ts.verify(ts.random.integers, 0, 99, (50,), seed=3, offset=2**40, result=drawn)
    with pytest.raises(ts.Mismatch):
        ts.verify(ts.random.integers, 0, 99, (50,), seed=3, result=drawn)
    ts.verify(ts.exp, np.ones((0, 3)), result=np.ones((0, 3)))


def test_bad_arguments():
    x = np.ones((2, 2), np.float32)
    for error, cause, call in [
        (ts.ShapeError, "should have shape", lambda: ts.verify(ts.exp, x, result=x[0])),
        (ts.DTypeError, "should be of f32", lambda: ts.verify(ts.exp, x, result=x.astype("f8"))),
        (ts.ShapeError, "one result", lambda: ts.verify(ts.exp, x, result=(x, x))),
        (ts.DTypeError, "not an op", lambda: ts.verify(np.exp, x, result=x)),
        (ts.DTypeError, "not an array", lambda: ts.verify(ts.matmul, x, x, result=1.0)),
        (ts.DTypeError, "no result", lambda: ts.verify(ts.check, x, result=x)),
        (ts.BadIndex, "index 2", lambda: ts.verify(ts.take, x, np.array([2, 0]), result=x)),
    ]:
        with pytest.raises(error, match=cause):
            call()
