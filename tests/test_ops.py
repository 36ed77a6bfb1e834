"""Each op's arguments reach it with the meaning that NumPy or PyTorch gives them."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import truespan as ts
from frameworks import assert_same, random


@pytest.mark.parametrize(
    "widths",
    [
        2,
        np.int8(2),
        (2,),
        (1, 2),
        [[1, 2]],
        ((3,),),
        ((1,), (2,)),
        ((1, 2), (3, 0)),
        np.array(1),
        np.array([1, 2]),
        np.array([[0, 1], [2, 3]]),
    ],
    ids=repr,
)
def test_pad_widths(widths):
    a = random(3, 4)
    assert_same(ts.pad(a, widths), np.pad(a, widths))


def test_pad_widths_by_axis():
    a = random(3, 4, 2)
    assert_same(ts.pad(a, {0: 1, -1: (0, 2)}), np.pad(a, ((1, 1), (0, 0), (0, 2))))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad_modes(mode, device):
    a = random(3, 4)
    assert_same(ts.pad(a, (7, 2), mode, device=device), np.pad(a, (7, 2), mode))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, "?"),
        (np.True_, "u1"),
        (-(2**63), "i8"),
        (2**62 + 1, "i8"),
        (10**40, "f8"),
        (np.float16(0.5), "f4"),
    ],
)
def test_scalars_keep_their_value(value, dtype):
    assert_same(ts.full(2, value, np.dtype(dtype)), np.full(2, value, dtype))


@pytest.mark.parametrize(
    "dtype", ["bf16", "bfloat16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16), torch.bfloat16]
)
def test_forms_of_a_dtype(dtype):
    assert ts.copy(np.ones(2), dtype).dtype == ml_dtypes.bfloat16
    assert ts.full(2, 1, "bf16").dtype == dtype
    assert ts.full(2, 1, "f16").dtype != dtype


@pytest.mark.parametrize(
    ("module", "boolean"), [("numpy", "bool_"), ("mlx.core", "bool_"), ("jax.numpy", "bool_")]
)
def test_dtypes_of_frameworks(module, boolean):
    module = pytest.importorskip(module)
    names = [
        ts.full((), 1, dtype).dtype.name for dtype in (module.float16, module.uint8, getattr(module, boolean))
    ]
    assert names == ["float16", "uint8", "bool"]


def test_copy_casts_only_when_asked():
    a, out = random(3, 4), np.zeros((4, 3), "i4")
    with pytest.raises(ts.DTypeError, match=r"^copy"):
        ts.copy(a, out=out.T)
    assert not out.any()
    ts.copy(a, "i32", out=out.T)
    assert_same(out.T, a.astype("i4"))


def test_out_may_be_any_writable_view(device):
    a, parent = random(3, 3), np.zeros((7, 7), "f4")
    expected = parent.copy()
    expected[5:0:-2, 1::2] = a @ a
    ts.matmul(a, a, out=parent[5:0:-2, 1::2], device=device)
    assert_same(parent, expected)


@pytest.mark.parametrize(
    ("left", "right"), [((5,), (5,)), ((4, 5), (5,)), ((5,), (2, 5, 3)), ((2, 1, 4, 5), (3, 5, 6))]
)
def test_matmul(left, right):
    a, b = random(*left), random(*right)
    assert_same(ts.matmul(a, b), a @ b)


def test_linear(device):
    x, w, bias = random(2, 3, 5), random(4, 5), random(4)
    assert_same(ts.linear(x, w, device=device), x @ w.T)
    assert_same(ts.linear(x, w, bias, device=device), x @ w.T + bias)


@pytest.mark.parametrize(
    ("options", "widths"),
    [
        ({}, (0, 0, 0, 0)),
        ({"stride": 2, "padding": 1}, (1, 1, 1, 1)),
        ({"stride": (1, 3), "padding": (1, 2), "dilation": (1, 1), "groups": 1}, (2, 2, 1, 1)),
        ({"padding": ((2, 0), 1), "padding_mode": "constant"}, (1, 1, 2, 0)),
    ],
)
def test_conv(options, widths, device):
    x, w, bias = (torch.tensor(random(*shape)) for shape in [(2, 3, 7, 8), (4, 3, 3, 2), (4,)])
    expected = F.conv2d(F.pad(x, widths), w, bias, options.get("stride", 1))
    assert torch.equal(ts.conv(x, w, bias, **options, device=device), expected)
    last = ts.conv(x.movedim(1, -1), w.movedim(1, -1), bias, **options, layout="channels_last", device=device)
    assert torch.equal(last, expected.movedim(1, -1))


@pytest.mark.parametrize(
    ("causal", "keys", "diagonal"), [(False, 9, 9), (True, 6, 0), ("top_left", 9, 0), ("bottom_right", 9, 3)]
)
@pytest.mark.parametrize("scale", [None, 0.3])
def test_attention(causal, keys, diagonal, scale, device):
    torch.manual_seed(0)
    q, k, v = torch.randn(2, 3, 6, 8), torch.randn(2, 3, keys, 8), torch.randn(2, 3, keys, 8)
    mask = torch.ones(6, keys, dtype=torch.bool).tril(diagonal)
    expected = F.scaled_dot_product_attention(q, k, v, mask, scale=scale)
    options = {"causal": causal, "scale": scale, "device": device}
    torch.testing.assert_close(ts.attention(q, k, v, **options), expected)
    swapped = ts.attention(*(x.transpose(1, 2) for x in (q, k, v)), layout="bshd", **options)
    torch.testing.assert_close(swapped, expected.transpose(1, 2))


def test_generators(device):
    whole = ts.random.normal((100, 100), seed=2**64 - 1, device=device)
    assert (whole.shape, whole.dtype, whole.device) == ((100, 100), "float32", device)
    assert abs(whole.numpy().mean()) < 0.05 > abs(whole.numpy().std() - 1)
    assert_same(ts.random.normal(100, seed=2**64 - 1, offset=300, device=device), whole[3])
    assert not np.array_equal(ts.random.normal(100, seed=0, device=device), whole[0])
    out = ts.full((2, 3), 0, "f16", device=device)
    assert ts.random.normal((2, 3), seed=1, dtype=out.dtype, out=out) is out
    assert_same(out, ts.random.normal([2, 3], seed=1, dtype="f16", device=device))
