"""The arguments of the ops that models are made of mean what they do in NumPy or PyTorch."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import truespan as ts
from frameworks import assert_same, need, random


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


BINARY = "add subtract multiply divide maximum minimum equal not_equal less less_equal greater greater_equal"


@pytest.mark.parametrize("name", BINARY.split())
def test_binary(name, device):
    ours, theirs = getattr(ts, name), getattr(np, name)
    a, b = 2 ** random(3, 1, 4), -(2 ** random(5, 4))
    for pair in [(a, b), (a, -b), (a, 2), (0.5, b)]:
        assert_same(ours(*pair, device=device), theirs(*pair))


@pytest.mark.parametrize("name", ["abs", "negative", "exp", "log", "sqrt", "tanh", "sigmoid", "silu", "gelu"])
def test_unary(name, device):
    x = 3 * normal(7, 9)
    expected = (getattr(torch, name, None) or getattr(F, name))(x)
    assert_close(getattr(ts, name)(x, device=device), expected, equal_nan=True)


def test_gelu_where_and_clip(device):
    x, a = normal(50), random(4, 5)
    assert_close(ts.gelu(x, approximate="tanh", device=device), F.gelu(x, approximate="tanh"))
    assert_same(ts.where(a > 0, a, 7, device=device), np.where(a > 0, a, 7))
    for bounds in [(-1, 2), (None, 2), (a[0], None)]:
        assert_same(ts.clip(a, *bounds, device=device), np.clip(a, *bounds))


def test_an_elementwise_op_may_overwrite_its_input(device):
    a = random(4, 5)
    expected = a * a
    assert ts.multiply(a, a, out=a, device=device) is a
    assert_same(a, expected)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "argmax", "argmin", "any", "all"])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions(name, keepdims, device):
    a = random(2, 8, 4)
    for axis in [None, 0, -1] + ([] if name.startswith("arg") else [(0, 2), ()]):
        expected = getattr(np, name)(a, axis, keepdims=keepdims)
        assert_same(getattr(ts, name)(a, axis, keepdims, device=device), expected)


def test_sums_of_integers(device):
    a = np.full((3, 200), 200, "u1")
    assert_same(ts.sum(a, device=device), a.sum(dtype="i8"))
    assert_same(ts.sum(a > 0, 1, device=device), (a > 0).sum(1))
    assert_same(ts.cumsum(a, device=device), a.cumsum(dtype="i8"))
    assert_same(ts.cumsum(a, 0, "u8", device=device), a.cumsum(0, "u1"))


def test_softmax_and_norms(device):
    x, weight, bias = normal(2, 6, 5, 6), normal(6), normal(1, 6)[0]
    assert_close(ts.softmax(x, device=device), x.softmax(-1))
    assert_close(ts.softmax(x, 1, device=device), x.softmax(1))
    assert_close(ts.layer_norm(x, weight, bias, 0.1, device=device), F.layer_norm(x, (6,), weight, bias, 0.1))
    assert_close(ts.layer_norm(x, bias=bias, device=device), F.layer_norm(x, (6,), bias=bias))
    assert_close(ts.rms_norm(x, weight, device=device), F.rms_norm(x, (6,), weight, 1e-6))
    expected = F.group_norm(x, 3, weight, bias)
    assert_close(ts.group_norm(x, 3, weight, bias, device=device), expected)
    last = ts.group_norm(x.movedim(1, -1), 3, weight, bias, layout="channels_last", device=device)
    assert_close(last, expected.movedim(1, -1))


def test_rope(device):
    x, angles = normal(5, 3, 10), normal(5, 1, 4)
    turn = torch.polar(torch.ones_like(angles), angles)
    halves = torch.complex(x[..., :4], x[..., 4:8]) * turn
    expected = torch.cat([halves.real, halves.imag, x[..., 8:]], -1)
    assert_close(ts.rope(x, angles.cos(), angles.sin(), device=device), expected)
    pairs = torch.view_as_real(torch.complex(x[..., :8:2], x[..., 1:8:2]) * turn)
    expected = torch.cat([pairs.flatten(-2), x[..., 8:]], -1)
    assert_close(ts.rope(x, angles.cos(), angles.sin(), interleaved=True, device=device), expected)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_take_and_scatter(axis, device):
    a, indices = random(4, 5, 6), np.array([[3, -1], [0, 3]], "i4")
    taken = np.take(a, indices, axis)
    assert_same(ts.take(a, indices, axis, device=device), taken)
    updates, at = random(*taken.shape), (slice(None),) * (axis % 3) + (indices,)
    replaced, added = a.copy(), a.copy()
    replaced[at] = updates
    np.add.at(added, at, updates)
    assert_same(ts.scatter(a, indices, updates, axis, device=device), replaced)
    assert ts.scatter(a, indices, updates, axis, "add", out=a, device=device) is a
    assert_same(a, added)


def test_concat(device):
    parts = [random(2, count, 3) for count in (1, 0, 4)]
    assert_same(ts.concat(parts, -2, device=device), np.concatenate(parts, -2))


@pytest.mark.parametrize("where", [3, [1, 4], [-2], [4, 2, 9]])
def test_split(where, framework):
    a = random(2, 6)
    x = framework.make(a)
    for seen, expected in zip(ts.split(x, where, 1), np.split(a, where, 1), strict=True):
        assert type(seen) is type(x)
        assert_same(framework.read(seen), expected)


def test_split_gives_views():
    a = np.zeros(4, "f4")
    for x in (a, torch.from_numpy(a), ts.asarray(a)):
        part = ts.split(x, 2)[1]
        ts.add(part, 1, out=part)
    assert a.tolist() == [0, 0, 3, 3]


def test_results_are_of_the_first_arrays_kind(framework):
    a = random(1, 2, 4, 4)
    x = framework.make(a)
    out, lse = ts.attention(x, x, x, return_lse=True)
    merged = ts.merge_attention([out], [lse])
    results = [ts.subtract(1, x), ts.sum(x, 1), ts.concat([x, x]), ts.max_pool(x, 2), lse, merged]
    assert {type(result) for result in results} == {type(x)}
    assert_same(framework.read(results[0]), 1 - a)
    assert_same(framework.read(merged), framework.read(out))


@pytest.mark.parametrize("scale", [2, (1.5, 3)])
@pytest.mark.parametrize(("mode", "theirs"), [("nearest", "nearest"), ("linear", "bilinear")])
def test_upsample(scale, mode, theirs, device):
    x = normal(2, 3, 4, 5)
    expected = F.interpolate(x, scale_factor=scale, mode=theirs)
    assert_close(ts.upsample(x, scale, mode=mode, device=device), expected)
    last = ts.upsample(x.movedim(1, -1), scale, mode=mode, layout="channels_last", device=device)
    assert_close(last, expected.movedim(1, -1))


@pytest.mark.parametrize("options", [{}, {"stride": (1, 2), "padding": 1}])
@pytest.mark.parametrize(("ours", "theirs"), [(ts.max_pool, F.max_pool2d), (ts.avg_pool, F.avg_pool2d)])
def test_pools(ours, theirs, options, device):
    x = normal(2, 3, 7, 8)
    assert_close(ours(x, (3, 2), **options, device=device), theirs(x, (3, 2), **options))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_conv(mode, groups, device):
    x, w = random(2, 4, 7, 8), torch.tensor(random(8, 4 // groups, 3, 2))
    padded = torch.tensor(np.pad(x, ((0, 0), (0, 0), (2, 0), (1, 1)), mode))
    options = {"stride": (1, 2), "dilation": (2, 1), "groups": groups}
    seen = ts.conv(x, w, padding=((2, 0), 1), padding_mode=mode, **options, device=device)
    assert_same(seen, F.conv2d(padded, w, **options))


@pytest.mark.parametrize(
    "options",
    [{}, {"stride": (2, 3), "padding": 1, "output_padding": (1, 0), "dilation": (1, 2), "groups": 2}],
)
def test_conv_transpose(options, device):
    x, w = torch.tensor(random(2, 4, 5, 6)), torch.tensor(random(4, 3, 3, 2))
    bias = torch.tensor(random(3 * options.get("groups", 1)))
    expected = F.conv_transpose2d(x, w, bias, **options)
    assert torch.equal(ts.conv_transpose(x, w, bias, **options, device=device), expected)
    x, w = x.movedim(1, -1), w.movedim(1, -1)
    last = ts.conv_transpose(x, w, bias, **options, layout="channels_last", device=device)
    assert torch.equal(last, expected.movedim(1, -1))


def attend(q, k, v, keeps=None, added=0, softcap=None):
    """The result and its lse."""
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    scores = (softcap * (scores / softcap).tanh() if softcap else scores) + added
    scores = scores if keeps is None else scores.masked_fill(~keeps, -math.inf)
    return scores.softmax(-1).nan_to_num() @ v, scores.logsumexp(-1)


QKV = normal(2, 4, 6, 8), normal(2, 2, 9, 8), normal(2, 2, 9, 5)
AHEAD = torch.arange(9) - torch.arange(6)[:, None]
KEEPS = (normal(4, 6, 9) > 0) & (torch.arange(6) != 2)[:, None]


@pytest.mark.parametrize(
    ("options", "meaning"),
    [
        ({"mask": KEEPS}, {"keeps": KEEPS}),
        ({"mask": normal(2, 1, 1, 9), "softcap": 0.5}, {"added": normal(2, 1, 1, 9), "softcap": 0.5}),
        ({"window": (1, 2)}, {"keeps": (AHEAD >= -1) & (AHEAD <= 2)}),
        ({"window": (None, 1)}, {"keeps": AHEAD <= 1}),
        ({"window": (2, -1), "causal": "bottom_right"}, {"keeps": (AHEAD >= 1) & (AHEAD <= 3)}),
    ],
)
def test_attention(options, meaning, device):
    assert_close(ts.attention(*QKV, **options, return_lse=True, device=device), attend(*QKV, **meaning))


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("depth", [64, 80, 256])
def test_a_mask_whose_rows_open_far_apart(depth, additive, device):
    """Each row has a band of its own, with whole blocks closed, open, added to and mixed."""
    q, k, v = (normal(1, heads, length, depth).half() for heads, length in [(2, 300), (1, 4104), (1, 4104)])
    v, keys = v.flip(2), torch.arange(4104)  # The seed is the shape, so v would equal k.
    along = keys - 12 * torch.arange(300)[:, None]
    keeps = (along >= 0) & (along < 900) & (keys != 2100)
    added = (normal(300, 4104) * (along > 500) * additive).half()
    expected, _ = attend(q.double(), k.double(), v.double(), keeps, added)
    k[:, :, 2100] = math.nan
    mask = added.masked_fill(~keeps, -math.inf) if additive else keeps
    assert_close(ts.attention(q, k, v, mask=mask, device=device).double(), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("mask_dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("depth", [64, 80, 256])
def test_a_bias_closes_keys_whose_scores_are_not_finite(depth, mask_dtype, device):
    q, k, v = (normal(1, 2, length, depth).half() for length in (140, 2312, 2312))
    v, bias, keeps = v.flip(2), normal(140, 2312).to(mask_dtype), normal(2312, 140).T < 2
    odd = {30: math.nan, 1100: math.inf, 1501: -math.inf, 2311: math.nan}
    keeps[:, list(odd)] = False
    keeps[7, 30] = True
    for key, value in odd.items():
        k[:, 0, key, 3] = value
    scores = (q.double() @ k.double().mT / math.sqrt(depth) + bias).masked_fill(~keeps, -math.inf)
    expected = scores.softmax(-1) @ v.double()
    assert expected.isnan().any(-1).nonzero().tolist() == [[0, 0, 7]]
    seen = ts.attention(q, k, v, mask=bias.masked_fill(~keeps, -math.inf), device=device)
    assert_close(seen.double(), expected, atol=1e-3, rtol=1e-3, equal_nan=True)


@pytest.mark.parametrize("closing", ["causal", "bias"])
@pytest.mark.parametrize(("heads", "queries"), [(51, 2200), (29, 4100), (403, 100)])
def test_each_of_many_heads_is_as_it_is_alone(heads, queries, closing):
    """Enough tiles for several rounds of a card's multiprocessors, in counts that fill no round or group."""
    device, generator = need("cuda"), torch.Generator().manual_seed(0)
    q, k, v = torch.randn(3, 1, heads, queries, 128, generator=generator).bfloat16().to(device)
    bias = normal(queries, 4104).bfloat16().to(device)[:, :queries]
    given = {"causal": True} if closing == "causal" else {"mask": bias}
    together = ts.attention(q, k, v, **given, out=torch.full_like(q, math.nan))
    alone = [ts.attention(*(x[:, head : head + 1] for x in (q, k, v)), **given) for head in range(heads)]
    assert torch.equal(together, torch.cat(alone, 1))


def test_packed_attention(device):
    q, k, v = (x[0].transpose(0, 1) for x in QKV)
    edges = {"cu_seqlens_q": np.array([0, 2, 2, 6], "i4"), "cu_seqlens_k": torch.tensor([0, 3, 4, 9])}
    out, lse = ts.attention(q, k, v, **edges, layout="thd", return_lse=True, device=device)
    keeps = torch.tensor([0, 0, 2, 2, 2, 2])[:, None] == torch.tensor([0, 0, 0, 1, 2, 2, 2, 2, 2])
    assert_close((out.transpose(0, 1), lse), attend(*(x[0] for x in QKV), keeps))


@pytest.mark.parametrize("layout", ["bhsd", "bshd"])
def test_merge_attention(layout, device):
    def laid(x):
        return x.transpose(1, 2) if layout == "bshd" else x

    q, k, v = QKV
    parts = [attend(q, k[:, :, keys], v[:, :, keys], KEEPS[..., keys]) for keys in torch.arange(9).split(4)]
    outputs, lses = [laid(part[0]) for part in parts], [part[1] for part in parts]
    out, lse = attend(q, k, v, KEEPS)
    assert_close(ts.merge_attention(outputs, lses, device=device), laid(out))
    assert_close(ts.merge_attention(outputs, lses, return_lse=True, device=device), (laid(out), lse))


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("odd", [[np.nan], [np.inf, -np.inf], [np.nan, np.inf], [-3e38, -3e38, 3e38, 3e38]])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_extreme_sees_an_odd_value_anywhere(name, odd, axis, shared_device):
    x, row = np.asarray(normal(203, 101)), np.arange(0, 202, 2)
    for shift, value in enumerate(odd):
        x[row, (row // 2 + 8 * shift) % 101] = value
    np.testing.assert_array_equal(
        getattr(ts, name)(x, axis, device=shared_device), getattr(np, name)(x, axis)
    )


def test_arange(device):
    assert_same(ts.arange(5, device=device), np.arange(5))
    assert_same(ts.arange(3000, "f16", device=device), np.arange(3000).astype("f2"))


def test_uniform(device):
    values = ts.random.uniform(10_000, seed=1, device=device).numpy()
    assert 0 <= values.min() < values.max() < 1
    assert abs(np.histogram(values, 10, (0, 1))[0] - 1000).max() < 120
    assert_same(ts.random.uniform(10, seed=1, offset=90), values[90:100])


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (0, 3 * 2**30), (-(2**63), 2**62)])
def test_integers_are_uniform_over_any_range(low, high, device):
    values = ts.random.integers(low, high, 30_000, seed=2, device=device).numpy().tolist()
    assert low <= min(values) <= max(values) < high
    for thirds in ([(value - low) * 3 // (high - low) for value in values], [value % 3 for value in values]):
        assert abs(np.bincount(thirds) - 10_000).max() < 350
