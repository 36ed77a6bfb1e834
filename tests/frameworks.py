"""Each kind of array behind one face, so that a test runs on all of them."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
import torch

import truespan as ts


@dataclass(frozen=True)
class Framework:
    make: Callable
    """An array of its own memory with the values of a NumPy array."""
    read: Callable
    address: Callable
    mutable: bool = True
    device: str = "cpu"


@functools.cache
def why_absent(family):
    try:
        ts.synchronize(family)
    except ts.DeviceError as absence:
        return str(absence)
    return "PyTorch has no CUDA" if family == "cuda" and not torch.cuda.is_available() else None


def need(device):
    """Returns the device. Its absence skips the test, or fails it if TRUESPAN_REQUIRE names it."""
    family = device.partition(":")[0]
    if why_absent(family):
        required = family in os.environ.get("TRUESPAN_REQUIRE", "").split(",")
        (pytest.fail if required else pytest.skip)(why_absent(family))
    return device


def numpy_kind(device):
    return Framework(np.array, np.asarray, lambda x: x.ctypes.data)


def tensor_kind(device):
    return Framework(
        lambda a: ts.asarray(np.array(a), device=device),
        lambda x: x.numpy(),
        lambda x: torch.from_dlpack(x).data_ptr(),
        device=device,
    )


def torch_kind(device):
    def make(a):
        if a.dtype == ml_dtypes.bfloat16:
            return make(a.astype("f4")).bfloat16()
        return torch.tensor(np.array(a), device=device)

    def read(x):
        if x.dtype == torch.bfloat16:
            return read(x.float()).astype(ml_dtypes.bfloat16)
        return x.detach().cpu().numpy()

    return Framework(make, read, torch.Tensor.data_ptr, device=device)


def mlx_kind(device):
    mx = pytest.importorskip("mlx.core")

    def make(a):
        if a.dtype == ml_dtypes.bfloat16:
            return make(a.astype("f4")).astype(mx.bfloat16)
        return mx.array(np.array(a))

    def read(x):
        if x.dtype == mx.bfloat16:
            return read(x.astype(mx.float32)).astype(ml_dtypes.bfloat16)
        return np.array(x)

    return Framework(make, read, lambda x: np.asarray(x).ctypes.data, mutable=False)


def jax_kind(device):
    jax = pytest.importorskip("jax")
    where = jax.devices("cpu" if device == "cpu" else "gpu")[0]
    return Framework(
        lambda a: jax.device_put(np.array(a), where),
        np.asarray,
        lambda x: x.unsafe_buffer_pointer(),
        mutable=False,
        device=device,
    )


def cupy_kind(device):
    cupy = pytest.importorskip("cupy")
    return Framework(lambda a: cupy.asarray(np.array(a)), cupy.asnumpy, lambda x: x.data.ptr, device=device)


KINDS = {
    "numpy": (numpy_kind, "cpu"),
    "tensor": (tensor_kind, "cpu"),
    "torch": (torch_kind, "cpu"),
    "mlx": (mlx_kind, "cpu"),
    "jax": (jax_kind, "cpu"),
    "tensor-cuda": (tensor_kind, "cuda:0"),
    "torch-cuda": (torch_kind, "cuda:0"),
    "cupy-cuda": (cupy_kind, "cuda:0"),
    "jax-cuda": (jax_kind, "cuda:0"),
}


def load(name):
    kind, device = KINDS[name]
    return kind(need(device))


def random(*shape, dtype="f4"):
    """Small whole numbers, so that sums of their products are exact."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def assert_same(seen, expected):
    """The same dtype, shape and bits."""
    seen, expected = np.asarray(seen), np.asarray(expected)
    assert (seen.dtype, seen.shape) == (expected.dtype, expected.shape)
    if seen.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(seen, expected)
        assert seen.dtype.kind == "f", "only the sign of a zero may differ"
