"""Bad input gets a typed error that opens with the op and names the cause."""

import itertools
import pickle
import time

import numpy as np
import pytest

import truespan as ts

A = np.ones((4, 4), "f4")
X = np.ones((1, 2, 4, 4), "f4")
T = ts.asarray(A)
NAMES = {"ts": ts, "np": np, "itertools": itertools, "A": A, "X": X, "T": T, "I": np.array([1, 4])}

BAD_CALLS = {
    ts.ShapeError: [
        ("ts.matmul(A, A[:3])", "lengths 4 and 3"),
        ("ts.matmul(A, A, out=A)", "overlaps"),
        ("ts.copy(A, out=np.broadcast_to(A, A.shape))", "read-only"),
        ("ts.copy(A, out=np.lib.stride_tricks.as_strided(A.copy(), (4, 4), (4, 4)))", "overlaps itself"),
        ("ts.pad(A, -1)", "negative"),
        ("ts.pad(A, 2**62)", "overflow"),
        ("ts.pad(A, 10**50)", "overflow"),
        ("ts.pad(A, (1, 2, 3))", "widths"),
        ("ts.pad(A, [(1, 1)] * 3)", "3 pairs"),
        ("ts.pad(A, [])", "0 pairs"),
        ("ts.pad(A, range(10**12))", "entries"),
        ("ts.pad(A, {2: 1})", "axis 2"),
        ("ts.pad(A, 1, 'mirror')", "mirror"),
        ("ts.full(-1, 0, 'f32')", "negative"),
        ("ts.full((2**40, 2**40), 0, 'f32')", "overflow"),
        ("ts.full(2**64, 0, 'f32')", "overflow"),
        ("ts.random.normal(3, seed=-1)", "seed"),
        ("ts.random.normal(3, seed=0, offset=2**64 - 1)", "overflow"),
        ("ts.conv(X, X, stride=0)", "stride"),
        ("ts.conv(X, X, stride=(1, 1, 1))", "stride"),
        ("ts.conv(X, X, padding=-1)", "padding"),
        ("ts.conv(X, X, layout='nchw')", "nchw"),
        ("ts.conv(X, X, groups=3)", "groups"),
        ("ts.conv(X, X, dilation=(1, 2))", "does not fit"),
        ("ts.conv(X, X, padding_mode='mirror')", "mirror"),
        ("ts.conv_transpose(X, X)", "channels"),
        ("ts.attention(X, X, X, causal='left')", "left"),
        ("ts.attention(X[:, :, 1:], X, X, causal=True)", "top_left"),
        ("ts.attention(X, X, X, mask=A[:3])", "broadcast"),
        ("ts.attention(X, X, X, window=(1, 1, 1))", "window"),
        ("ts.attention(X, X, X, softcap=-1)", "softcap"),
        ("ts.attention(X[0], X[0], X[0], layout='thd')", "cu_seqlens"),
        ("ts.attention(X[0], X[0], X[0], layout='thd', cu_seqlens_q=I, cu_seqlens_k=I)", "start at 0"),
        ("ts.merge_attention([X, X], [X[..., 0]])", "lse"),
        ("ts.merge_attention([A[None, ..., None]], [A[None]])", "as many heads as queries"),
        ("ts.max_pool(X, 2**20, padding=2**20 - 1)", "padded window"),
        ("ts.attention(A, A, A)", "axes of bhsd"),
        ("ts.concat([A, A[:3, :3]])", "axis"),
        ("ts.concat([])", "array"),
        ("ts.split(A, 3)", "3"),
        ("ts.softmax(A, 2)", "axis 2"),
        ("ts.layer_norm(A, A[0, :3])", "shape"),
        ("ts.rms_norm(A, eps=-1)", "eps"),
        ("ts.group_norm(X, 3)", "3 groups"),
        ("ts.rope(A, A, A)", "one column for each pair"),
        ("ts.sum(A, (0, 0))", "twice"),
        ("ts.max(A[:0])", "empty"),
        ("ts.argmax(A, (0, 1))", "one axis"),
        ("ts.scatter(A, I[:1], A[:3])", "broadcast"),
        ("ts.upsample(X, 0.5)", "scale"),
        ("ts.upsample(X, 2, mode='cubic')", "cubic"),
        ("ts.max_pool(X, 5)", "does not fit"),
        ("ts.avg_pool(X, 2, padding=2)", "only padding"),
        ("ts.add(A, A[:3])", "broadcast"),
        ("ts.add(A, 1, out=A.T)", "overlaps"),
        ("ts.gelu(A, 'fast')", "fast"),
        ("ts.arange(-1, 'i32')", "negative"),
        ("ts.random.integers(3, 3, 2, seed=0)", "raise high"),
        ("ts.limits(window=-1)", "window"),
        ("T.reshape(5, -1)", "16 elements"),
        ("T.reshape(-1, -1)", "one -1"),
        ("T.reshape(0, -1)", "16 elements"),
        ("T.reshape(2**70)", "16 elements"),
        ("T.reshape(3)", "differ in size"),
        ("T.transpose(0, 0)", "each axis"),
        ("T.transpose(0, 2)", "axis 2"),
        ("T.broadcast_to((3, 4))", "broadcast"),
    ],
    ts.DTypeError: [
        ("ts.matmul(A, A.astype('f2'))", "mixed"),
        ("ts.sum(A, dtype='i32')", "cast x"),
        ("ts.cumsum(I, dtype='bool')", "cast x"),
        ("ts.matmul(A, [1, 2])", "list is not an array"),
        ("ts.linear(None, A)", "NoneType is not an array"),
        ("ts.copy(A, out='A')", "str is not an array"),
        ("ts.copy(A, 'f33')", "f33"),
        ("ts.copy(A, 4)", "not a dtype"),
        ("ts.copy(A, [])", "not a dtype"),
        ("ts.copy(A, np.floating)", "not a dtype"),
        ("ts.copy(A, np.ndarray)", "plain data"),
        ("ts.copy(A, 'complex64')", "no cast"),
        ("ts.pad(A, 1.5)", "integer"),
        ("ts.pad(A, '1')", "integer"),
        ("ts.pad(A, {1, 2})", "sequence"),
        ("ts.pad(A, itertools.count())", "integer"),
        ("ts.pad(A, 1, 0)", "mode"),
        ("ts.pad(A, 1, value='0')", "value"),
        ("ts.pad(A, 1, value=np.complex64(1j))", "value"),
        ("ts.pad(A.astype('c8'), 1, value='one')", "complex64"),
        ("ts.full(2, 256, 'u8')", "does not fit"),
        ("ts.full(2, 10**400, 'f32')", "value"),
        ("ts.full(2, None, 'f32')", "value"),
        ("ts.full(2, 0, None)", "not a dtype"),
        ("ts.random.normal(3, seed=0.5)", "seed"),
        ("ts.random.normal(3, seed=0, dtype='i32')", "not a float"),
        ("ts.conv(X, X, padding='same')", "padding"),
        ("ts.attention(X, X, X, scale='1')", "scale"),
        ("ts.attention(X, X, X, causal=2)", "causal"),
        ("ts.attention(X, X, X, mask=A.astype('i4'))", "mask"),
        ("ts.add(A, A.astype('f2'))", "mixed"),
        ("ts.add(1, 2)", "scalar"),
        ("ts.add(I, 0.5)", "0.5"),
        ("ts.exp(I)", "i64"),
        ("ts.where(A, A, A)", "bool"),
        ("ts.mean(I, dtype='i32')", "float"),
        ("ts.take(A, A)", "indices"),
        ("ts.random.integers(0, 257, 2, seed=0, dtype='u8')", "does not fit"),
        ("ts.check(A, min='0')", "min"),
        ("ts.check(A, name=3)", "name"),
        ("ts.limits(scratch='1G')", "scratch"),
        ("ts.explain(np.matmul, A, A)", "not an op"),
    ],
    ts.BadIndex: [
        ("ts.take(A, I)", "index 4"),
        ("ts.scatter(A, -I - 1, A[:2] * 2, out=A)", "index -5"),
    ],
    ts.DeviceError: [
        ("ts.copy(A, device='wgpu:99')", "wgpu"),
        ("ts.synchronize('tpu')", "unknown device"),
        ("ts.copy(A, device='cuda:99')", "cuda"),
        ("ts.asarray(A, device=0.5)", "unknown device"),
    ],
    ts.OutOfMemory: [
        ("ts.full(2**50, 0, 'u8')", "bytes"),
        ("ts.copy(np.broadcast_to(A, (2**40, 4, 4)))", "bytes"),
        ("ts.matmul(T[0, :1].broadcast_to(2**22, 1), T[0, :1].broadcast_to(1, 2**22))", "bytes"),
    ],
}


@pytest.mark.parametrize(
    ("error", "call", "cause"), [(error, *case) for error, cases in BAD_CALLS.items() for case in cases]
)
def test_bad_calls(error, call, cause):
    began = time.process_time()
    with pytest.raises(error, match=cause) as raised:
        eval(call, NAMES)
    assert time.process_time() - began < 1
    op = call.partition("(")[0].partition(".")[2]
    assert str(raised.value).startswith((f"{op}(", f"{op}: "))
    assert (A == 1).all()


@pytest.mark.parametrize(
    "key", [4, -5, 10**30, (0, 0, 0), (..., ...), 1.0, True, [0], np.array([0]), "0"], ids=repr
)
def test_bad_subscripts(key):
    with pytest.raises(ts.BadIndex, match=r"^slice"):
        T[key]


@pytest.mark.parametrize(
    ("error", "bases"),
    [
        (ts.ShapeError, [ValueError]),
        (ts.DTypeError, [TypeError]),
        (ts.BadIndex, [IndexError]),
        (ts.OutOfMemory, [MemoryError]),
        (ts.LimitError, [ts.OutOfMemory, ts.ShapeError]),
        (ts.DeviceError, []),
        (ts.BadTensor, []),
        (ts.Mismatch, []),
    ],
)
def test_errors_have_their_bases_and_pickle(error, bases):
    again = pickle.loads(pickle.dumps(error("why")))
    assert (type(again), str(again), error.__module__) == (error, "why", "truespan")
    assert all(isinstance(again, base) for base in [ts.Error, *bases])


def test_findings_survive_a_pickle():
    with pytest.raises(ts.BadTensor) as raised:
        ts.check(np.array([0, np.nan, -1]), min=0)
    again = pickle.loads(pickle.dumps(raised.value))
    assert (again.index, again.nan, again.infinite, again.out_of_range) == ((1,), 1, 0, 1)
