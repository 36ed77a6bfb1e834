"""`patch(mlx.core)`, on MLX's CPU ops and on wrappers of them that have the founding faults."""

import hashlib
import math
import warnings

import numpy as np
import pytest

import truespan as ts

mx = pytest.importorskip("mlx.core")
nn = pytest.importorskip("mlx.nn")

WINDOW = 16384
MODES = ["kernels", "split"]
HEADS = (2, 4, 90, 16)
IMAGE = (3, 30, 34, 8)


@pytest.fixture(autouse=True)
def unpatched():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "truespan")
        yield
    ts.unpatch(mx)


def r(*shape):
    return mx.random.normal(shape)


def in_place():
    a = alias = r(300, 70)
    a @= r(70, 70)
    return alias


def attend(q, k, **options):
    return mx.fast.scaled_dot_product_attention(r(*q), r(*k), r(*k), scale=0.3, **options)


def with_weights(module):
    module.update({name: r(*value.shape) for name, value in module.parameters().items()})
    return module


CALLS = {
    "operator": ("matmul", lambda: r(300, 70) @ r(70, 90)),
    "in place": ("matmul", in_place),
    "thin view": ("matmul", lambda: mx.matmul(r(30, 9000)[:, 5:9], r(4))),
    "mixed and broadcast": ("matmul", lambda: r(5, 1, 40, 30) @ r(3, 30, 50).astype(mx.float16)),
    "addmm": ("matmul", lambda: mx.addmm(r(300, 1), r(300, 70), r(70, 90), 2, 0.5)),
    "Linear": ("linear", lambda: nn.Linear(70, 90)(r(3, 100, 70))),
    "wide addend": ("matmul", lambda: mx.addmm(r(3, 9000)[:, :2], r(3, 4), r(4, 2))),
    "wide weight": ("rms_norm", lambda: mx.fast.rms_norm(r(3, 4), r(4, 9000)[:, 0], 1e-5)),
    "promoted": ("concat", lambda: mx.concatenate([mx.ones(9000, mx.int8), r(1)])),
    "repeated keys": ("attention", lambda: attend((4, 4, 1, 16), (4, 1, 60, 16))),
    "Conv1d": ("conv", lambda: nn.Conv1d(8, 6, 5, 2, 9, 2)(r(2, 900, 8))),
    "Conv2d": ("conv", lambda: nn.Conv2d(8, 6, 3, (1, 2), (1, 2), groups=2)(r(*IMAGE))),
    "Conv3d": ("conv", lambda: nn.Conv3d(3, 16, (2, 4, 4), (2, 4, 4))(r(120, 2, 4, 4, 3))),
    "uneven": ("conv", lambda: mx.conv_general(r(*IMAGE), r(6, 3, 3, 8), padding=([2, 0], [0, 1]))),
    "ConvTranspose2d": ("conv_transpose", lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 1)(r(30, 3, 4, 4))),
    "pad": ("pad", lambda: mx.pad(r(*IMAGE), [(0, 0), (0, 0), (1, 2), (0, 8)], constant_values=2.5)),
    "edge": ("pad", lambda: mx.pad(r(90, 200), (3, 4), "edge")),
    "concatenate": ("concat", lambda: mx.concatenate([r(*IMAGE), r(8, 34, 2, 3).T.astype(mx.float16)], 1)),
    "stack": ("concat", lambda: mx.stack([r(*IMAGE), r(*IMAGE)], axis=-2)),
    "attention": ("attention", lambda: attend(HEADS, HEADS)),
    "causal": ("attention", lambda: attend(HEADS, (2, 2, 120, 16), mask="causal")),
    "masked": ("attention", lambda: attend(HEADS, HEADS, mask=r(2, 1, 90, 90) > 0)),
    "biased": ("attention", lambda: attend(HEADS, HEADS, mask=r(90, 90))),
    "softmax": ("softmax", lambda: mx.softmax(r(*IMAGE), axis=(2, 3))),
    "Softmax": ("softmax", lambda: nn.Softmax()(r(300, 90))),
    "LayerNorm": ("layer_norm", lambda: with_weights(nn.LayerNorm(90))(r(300, 90))),
    "RMSNorm": ("rms_norm", lambda: with_weights(nn.RMSNorm(90))(r(300, 90))),
    "GroupNorm": ("group_norm", lambda: with_weights(nn.GroupNorm(4, 8))(r(*IMAGE))),
    "as PyTorch's": (
        "group_norm",
        lambda: with_weights(nn.GroupNorm(4, 8, pytorch_compatible=True))(r(*IMAGE)),
    ),
    "nearest": ("upsample", lambda: nn.Upsample((2, 1))(r(*IMAGE))),
    "linear": ("upsample", lambda: nn.Upsample(2, "linear")(r(9, 10, 12, 8).astype(mx.float16))),
    "MaxPool2d": ("max_pool", lambda: nn.MaxPool2d(3, 2, 1)(r(*IMAGE))),
    "AvgPool1d": ("avg_pool", lambda: nn.AvgPool1d(3, 2, 1)(r(9, 200, 9))),
}


def run(call):
    mx.random.seed(0)
    return call()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("form", CALLS)
def test_a_large_call_is_rerouted_and_keeps_its_meaning(form, mode):
    name, call = CALLS[form]
    expected = run(call)
    with ts.limits(window=WINDOW), ts.patch(mx, mode=mode) as handle:
        seen = run(call)
    assert handle.rerouted == {name: 1}
    assert (type(seen), seen.dtype, seen.shape) == (mx.array, expected.dtype, expected.shape)
    np.testing.assert_allclose(seen, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("form", CALLS)
def test_a_small_call_is_left(form):
    expected = run(CALLS[form][1])
    with ts.patch(mx) as handle:
        assert mx.array_equal(run(CALLS[form][1]), expected)
    assert handle.left
    assert not handle.rerouted


@pytest.mark.parametrize(
    "product",
    [lambda x: mx.einsum("ik,jk->ij", x, x), lambda x: mx.tensordot(x, x), lambda x: mx.inner(x, x)],
    ids=["einsum", "tensordot", "inner"],
)
def test_other_large_products_are_not_left_in_silence(product):
    x = r(300, 70)
    expected = product(x)
    with ts.patch(mx, window=WINDOW), pytest.warns(UserWarning, match="lacks this form"):
        assert mx.array_equal(product(x), expected)


def hundreds(*shape):
    return mx.full(shape, 100, mx.float16)


EDGES = {
    "alpha": lambda: mx.addmm(hundreds(1), hundreds(3, 64), hundreds(64, 3), 1 / 64),
    "no beta": lambda: mx.addmm(mx.full((3, 3), math.nan), r(3, 8), r(8, 3), 1, 0),
    "bias alone": lambda: mx.fast.layer_norm(r(3, 8).astype(mx.float16), None, r(8), 1e-5),
    "traced constant": lambda: mx.grad(lambda c: mx.pad(r(3), 2, constant_values=c).sum())(mx.array(1.0)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("edge", EDGES)
def test_edges_of_mlxs_meaning_are_kept(edge, mode):
    expected = run(EDGES[edge])
    with ts.patch(mx, mode=mode, always=True):
        seen = run(EDGES[edge])
    assert seen.dtype == expected.dtype
    np.testing.assert_allclose(seen, expected, rtol=4e-3, atol=4e-3)


def test_a_row_with_no_open_key_raises_no_alarm():
    with ts.patch(mx, verify=True, always=True) as handle:
        attend((1, 2, 5, 8), (1, 2, 5, 8), mask=mx.tri(5, 5, -1, dtype=mx.bool_))
        with_weights(nn.GroupNorm(4, 8, pytorch_compatible=True))(r(2, 9, 8).astype(mx.bfloat16))
    assert handle.verified["attention"] == 1


def test_small_calls_stay_lazy():
    with ts.patch(mx):
        before = mx.get_active_memory()
        result = mx.ones((1000, 1000)) @ mx.ones((1000, 1000))
        assert mx.get_active_memory() - before < result.nbytes


def test_unpatch_restores_everything():
    owners = [mx, mx.fast, mx.array, nn.Softmax, nn.GroupNorm, nn.MaxPool2d]
    before = [dict(vars(owner)) for owner in owners]
    ts.patch(mx)
    ts.patch(mx, mode="split")
    assert [dict(vars(owner)) for owner in owners] != before
    ts.unpatch(mx)
    assert [dict(vars(owner)) for owner in owners] == before


@pytest.mark.parametrize("transform", ["grad", "vmap", "compile"])
def test_a_transformed_call_stays_with_mlx_under_one_warning(transform):
    def function(x):
        return ((x @ w) @ w.T).sum()

    x, w = r(2, 300, 70), r(70, 90)
    expected = getattr(mx, transform)(lambda x: function(x))(x)
    with (
        ts.patch(mx, window=WINDOW) as handle,
        pytest.warns(UserWarning, match="gradients or is being traced") as caught,
    ):
        seen = getattr(mx, transform)(function)(x)
    assert (len(caught), handle.rerouted) == (1, {})
    assert mx.array_equal(seen, expected)


# The wrappers go wrong past this many elements, as MLX did on Metal past 2^31.
BOUNDARY = 2**16


def steps(x):
    view = ts.asarray(x)
    return [stride // x.itemsize for stride in view.strides]


def span(x):
    return 1 + sum((extent - 1) * abs(step) for extent, step in zip(x.shape, steps(x), strict=True))


@pytest.fixture
def faulty(monkeypatch):
    """Gives the bytes of every array that the wrappers see or build."""
    spans, matmul, pad, conv3d = [], mx.matmul, mx.pad, mx.conv3d

    def spied(result, *operands):
        spans.extend(span(x) * x.itemsize for x in (result, *operands))
        return result

    def bad_matmul(a, b):
        starts = mx.arange(len(a))[:, None] * steps(a)[0]
        return spied(matmul(a, b) * mx.where(starts < BOUNDARY, 1, 0.75), a, b)

    def bad_pad(x, widths, *options):
        padded = pad(x, widths, *options)
        is_kept = mx.arange(padded.size).reshape(padded.shape) < BOUNDARY
        return spied(padded * is_kept, x)

    def bad_conv3d(x, w, *options):
        channels = [(0, 0)] * 4 + [(0, -x.shape[-1] % 16)]
        return spied(conv3d(bad_pad(x, channels), pad(w, channels), *options), w)

    def spy(own):
        return lambda *args: spied(own(*args))

    for name in ("concatenate", "contiguous"):
        monkeypatch.setattr(mx, name, spy(getattr(mx, name)))
    for name, wrapper in [("matmul", bad_matmul), ("pad", bad_pad), ("conv3d", bad_conv3d)]:
        monkeypatch.setattr(mx, name, wrapper)
    monkeypatch.setattr(mx.array, "__matmul__", bad_matmul)
    return spans


def matvec(columns):
    a, v = r(347, 1200), r(1200, 1)
    ts.verify(ts.matmul, a[:, columns], v[columns], result=a[:, columns] @ v[columns])


def founding_pad(rows):
    x, widths = mx.broadcast_to(mx.array([[1, 2, 3]], mx.uint8), (rows, 3)), [(0, 0), (0, 13)]
    padded = np.asarray(mx.pad(x, widths))
    assert all(
        (padded[first : first + 2**22] == [1, 2, 3] + [0] * 13).all() for first in range(0, rows, 2**22)
    )


def equal_hashes():
    """Of 120 images at each of two sizes, how many have the same features in the batch as alone."""

    def digest(features):
        return hashlib.sha256(np.asarray(features.view(mx.uint16))).digest()

    equal = 0
    for side in (14, 16):
        embed = nn.Conv3d(3, 4, (2, side, side), (2, side, side))
        embed.set_dtype(mx.bfloat16)
        images = r(120, 2, 3, 2, side, side).astype(mx.bfloat16)
        batch = embed(images.flatten(0, 1).moveaxis(1, 4)).reshape(120, -1)
        equal += sum(digest(batch[at]) == digest(embed(images[at].moveaxis(1, 4))) for at in range(120))
    return equal


def test_the_wrappers_have_the_founding_faults(faulty):
    for columns in (slice(None), slice(100, 130)):
        with pytest.raises(ts.Mismatch, match=r"2\^16 elements of a") as caught:
            matvec(columns)
        assert caught.value.index == (math.ceil(BOUNDARY / 1200), 0)
    with pytest.raises(AssertionError):
        founding_pad(BOUNDARY // 16 + 1)
    assert equal_hashes() < 20


@pytest.mark.parametrize("mode", MODES)
def test_a_patch_mends_the_founding_faults(mode, faulty):
    with ts.limits(window=BOUNDARY), ts.patch(mx, mode=mode) as handle:
        matvec(slice(None))
        matvec(slice(100, 130))
        founding_pad(BOUNDARY // 16 + 1)
        mx.concatenate([r(300, 90), r(300, 90)], 1)
    with ts.limits(window=BOUNDARY), ts.patch(mx, mode=mode, always=True):
        assert equal_hashes() == 240
    assert handle.rerouted == {"matmul": 2, "pad": 1, "concat": 1}
    assert (len(faulty) > 100) == (mode == "split")
    assert max(faulty, default=0) <= BOUNDARY


def test_a_verifying_patch_catches_them(faulty):
    with ts.patch(mx, verify=True, window=BOUNDARY) as handle:
        mx.softmax(r(300, 90), -1)
        with pytest.raises(ts.Mismatch, match=r"2\^16 elements of the input with padded channels"):
            equal_hashes()
    assert (handle.verified, handle.rerouted) == ({"softmax": 1}, {})


@pytest.mark.parametrize("mode", MODES)
def test_the_founding_pad_at_full_size(mode):
    with ts.patch(mx, mode=mode) as handle:
        founding_pad(2**27 + 1)
    mx.clear_cache()
    assert handle.rerouted == {"pad": 1}


def test_the_founding_matvec_at_full_size():
    rows, columns = 12347, 174000
    if ts.devices()[0].free_memory < 14e9:
        pytest.skip("it needs 14 GB of memory")
    a, v = mx.zeros((rows, columns)), r(columns, 1)
    ts.random.uniform(a.shape, seed=1, out=np.asarray(a))
    for mode in MODES:
        with ts.patch(mx, mode=mode) as handle:
            for part in (slice(None), slice(173_990, None)):
                ts.verify(ts.matmul, a[:, part], v[part], result=a[:, part] @ v[part])
        assert handle.rerouted == {"matmul": 2}
    del a
    mx.clear_cache()
