"""`ts.Tensor` behaves as a NumPy array does."""

import operator

import numpy as np
import pytest
import torch

import truespan as ts
from frameworks import assert_same

A = np.arange(60, dtype="i4").reshape(3, 4, 5)

VIEWS = {
    "index": lambda x: x[1],
    "element": lambda x: x[-1, np.int64(2), 3, ...],
    "reversed": lambda x: x[::-1, 1:, ::-2],
    "new axes": lambda x: x[None, ..., None, 2],
    "far bounds": lambda x: x[-(10**30) : 10**30, :: 10**30, 10**30 :: -(10**30)],
    "empty": lambda x: x[:, 3:1],
    "nothing": lambda x: x[()],
    "T": lambda x: x.T,
    "transpose": lambda x: x.transpose(-1, 0, 1).transpose((1, 0, 2)).transpose(),
    "reshape": lambda x: x.reshape(6, -1).reshape((-1, 2, 3)).reshape(-1),
    "split an axis": lambda x: x[:, :, ::2].reshape(3, 2, 2, 3),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views(view, device):
    seen, expected = view(ts.asarray(A, device=device)), view(A)
    assert (seen.shape, seen.ndim, seen.size) == (expected.shape, expected.ndim, expected.size)
    assert (seen.dtype, seen.device, seen.nbytes) == (expected.dtype, device, expected.nbytes)
    assert_same(seen.numpy(), expected)
    if device == "cpu" and expected.size:
        assert seen.numpy().ctypes.data == expected.ctypes.data


def test_reshape_copies_only_when_it_must(device):
    flat = ts.asarray(A, device=device).T.reshape(-1)
    assert_same(flat, A.T.reshape(-1))
    assert not np.shares_memory(flat, A)


def test_a_huge_broadcast_travels_as_its_own_elements(device):
    wide = ts.asarray(np.broadcast_to(A[0, 0], (2**40, 5)), device=device).broadcast_to((2, 2**40, 5))
    assert (len(wide), wide.strides) == (2, (0, 0, 4))
    assert_same(wide.numpy()[1, -1], A[0, 0])
    assert not wide.numpy().flags.writeable


def test_asarray_leaves_a_tensor_where_it_is(shared_device):
    x = ts.asarray(A, device=torch.device(shared_device))
    assert ts.asarray(x) is ts.asarray(x, device=shared_device) is x
    assert repr(x) == f"Tensor(shape=(3, 4, 5), dtype=int32, device='{shared_device}')"


def test_assignment_and_products(device):
    seen, expected = ts.copy(ts.asarray(A, device=device)), A.copy()
    for x in (seen, expected):
        x[0, ::-2] = 7
        x[1] = A[2, 3]
        x[2, 0] = x[0, 0]
        x[2, 1, 1] = x[0, 0, 3]
    assert_same(seen, expected)
    assert_same(seen[0] @ seen[1].T, expected[0] @ expected[1].T)


def test_pytorch_gets_a_copy_of_a_reversed_view(shared_device):
    reversed_view = ts.asarray(A, device=shared_device)[::-1]
    assert_same(torch.from_dlpack(reversed_view).cpu(), A[::-1])
    with pytest.raises(BufferError, match="copy"):
        torch.from_dlpack(reversed_view, copy=False)


def test_iteration_and_scalars():
    x = ts.asarray(A)[0, 0]
    assert [int(element) for element in x] == [0, 1, 2, 3, 4]
    assert (bool(x[0]), bool(x[1:2]), float(x[3]), x[4].item()) == (False, True, 3.0, 4)
    assert ts.full((), ts.full((), 2**62 + 1, "i64"), "i64").item() == 2**62 + 1
    with pytest.raises(TypeError, match="no length"):
        iter(x[0])
    with pytest.raises(ts.ShapeError, match="not one element"):
        bool(x)


def test_array_protocol():
    x = ts.asarray(A)
    assert np.shares_memory(np.asarray(x), A)
    assert not np.shares_memory(np.array(x), A)
    assert_same(np.asarray(x, "f4"), A.astype("f4"))
    with pytest.raises(ValueError, match="copy"):
        np.asarray(x, "f4", copy=False)


def test_dlpack_shares_memory(shared_device):
    x = ts.full((2, 3), 0, "f32", device=shared_device)
    torch.from_dlpack(x.T)[2, 0] = 7
    assert x.numpy().tolist() == [[0, 0, 7], [0, 0, 0]]
    assert x.__dlpack_device__() == ((1, 0) if shared_device == "cpu" else (2, 0))
    assert_same(np.from_dlpack(x, device="cpu"), x)


def test_dlpack_options():
    x = ts.asarray(A)[::-1]
    assert np.shares_memory(np.from_dlpack(x, copy=False), A)
    assert not np.shares_memory(np.from_dlpack(x, copy=True), A)
    assert_same(np.from_dlpack(x, copy=True), A[::-1])
    frozen = ts.asarray(np.broadcast_to(A, A.shape))
    assert not np.from_dlpack(frozen).flags.writeable
    for refused in (
        frozen.__dlpack__,
        ts.asarray(A.astype("m8[s]")).__dlpack__,
        lambda: x.__dlpack__(dl_device=(7, 0)),
    ):
        with pytest.raises(BufferError):
            refused()


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons_are_elementwise(name, device):
    compare, x = getattr(operator, name), ts.asarray(A, device)
    assert_same(compare(x, 7).numpy(), compare(A, 7))
    assert_same(compare(7, x).numpy(), compare(7, A))
    assert_same(compare(x, x[::-1]).numpy(), compare(A, A[::-1]))


def test_a_tensor_is_hashed_by_identity_and_searched_by_value():
    x = ts.asarray(A)
    assert {x: 1}[x] == 1
    assert x not in (None, "x")
    assert (3 in x[0, 0], 9 in x[0, 0]) == (True, False)
