"""Tensors on wgpu, and arrays on Metal. The latter are stand-ins: none of this ran on Apple hardware."""

import ctypes
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import truespan as ts
from frameworks import assert_same, need, random

HOST, METAL = (1, 0), (8, 0)
A = random(5, 5)


@pytest.fixture(autouse=True)
def _adapter():
    need("wgpu")


def test_a_tensor_stays_on_the_adapter():
    x = ts.asarray(A, "wgpu")
    assert ts.asarray(x) is x
    result = ts.pad(x[::-1] @ x.T, 1)
    ts.synchronize(result.device)
    assert result.device == "wgpu:0" in ts.devices()
    assert_same(result.numpy(), np.pad(A[::-1] @ A.T, 1))
    with pytest.raises(ts.DeviceError, match="name a device"):
        ts.matmul(x, A)


def test_a_tensor_is_handed_over_only_as_a_host_copy():
    x = ts.asarray(A, "wgpu").T
    assert x.__dlpack_device__() == (15, 0)
    for copy in (np.asarray(x), np.array(x), np.from_dlpack(x, device="cpu")):
        assert_same(copy, A.T)
    for refused in (np.from_dlpack, torch.from_dlpack, lambda x: x.__dlpack__(copy=True)):
        with pytest.raises(BufferError, match="cannot be shared"):
            refused(x)
    with pytest.raises(BufferError, match="copy"):
        np.from_dlpack(x, device="cpu", copy=False)
    with pytest.raises(ts.ShapeError, match="only a copy"):
        np.asarray(x, copy=False)


def test_f64_moves_but_is_not_computed_on():
    a = A.astype("f8") / 3
    assert_same(ts.pad(a, 1, device="wgpu"), np.pad(a, 1))
    with pytest.raises(ts.DTypeError, match="f64"):
        ts.matmul(a, a, device="wgpu")


def test_host_arrays_stream_under_a_scratch_limit():
    a, v = random(2048, 1024)[:, :1000], random(1000)
    assert not ts.explain(ts.matmul, a, v, device="wgpu").streamed
    with ts.limits(scratch=2**20):
        plan = ts.explain(ts.matmul, a, v, device="wgpu")
        assert_same(ts.matmul(a, v, device="wgpu"), a @ v)
    assert plan.streamed
    assert 0 < plan.host_scratch_bytes <= 2**20


def test_the_package_works_without_a_driver(python):
    if not any("Vulkan" in device.detail for device in ts.devices()):
        pytest.skip("only Vulkan can be hidden")
    program = """
        import truespan as ts
        try:
            ts.synchronize("wgpu")
        except ts.DeviceError as absence:
            print(ts.full((), 3, "u8").item(), absence)
    """
    printed = python(program, VK_DRIVER_FILES="/dev/null", LD_LIBRARY_PATH="")
    assert printed.startswith("3 synchronize: wgpu:0 is absent: no Metal or Vulkan adapter")


def buffer_handle(array):
    """A capsule as Metal's producers give one: its `data` is no address."""
    capsule = array.__dlpack__()
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_uint64.from_address(tensor).value = 0x40
    ctypes.c_int32.from_address(tensor + 8).value = METAL[0]
    return capsule


class MetalProducer:
    def __init__(self, array, lends=True):
        self.array, self.lends = array, lends

    def __dlpack_device__(self):
        return METAL

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        assert stream is None
        return self.array.__dlpack__() if self.lends and dl_device == HOST else buffer_handle(self.array)


def test_metal_arrays_are_read_on_the_host_and_run_on_wgpu():
    x = MetalProducer(A[::-1, 1:])
    assert ts.explain(ts.copy, x).device == ts.asarray(x).device == "wgpu:0"
    assert ts.explain(ts.copy, x, device="cpu").device == "cpu"
    assert ts.check(x) is x
    assert_same(ts.matmul(A, x), A @ x.array)
    assert_same(ts.linear(x, ts.asarray(x)), x.array @ x.array.T)


def test_a_buffer_handle_is_never_read_as_an_address():
    with pytest.raises(ts.DeviceError, match="Metal buffer"):
        ts.copy(MetalProducer(A, lends=False))


def test_metal_arrays_are_never_written():
    x = MetalProducer(A * 0)
    with pytest.raises(ts.ShapeError, match="out lies on Metal"):
        ts.copy(A, out=x)
    with pytest.raises(ts.ShapeError, match="read-only"):
        ts.copy(A, out=ts.asarray(x, "cpu"))
    assert not x.array.any()


def test_pytorch_on_metal_is_awaited_and_gets_its_result_there(monkeypatch):
    class OnMps(torch.Tensor):
        is_mps = True

    memory, moves = A * 0, []
    x = torch.from_numpy(memory).as_subclass(OnMps)
    # Its values arrive only when its queue is awaited.
    monkeypatch.setattr(torch.mps, "synchronize", lambda: np.copyto(memory, A))
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: moves.append(device) or tensor)
    result = ts.matmul(x, x)
    assert (type(result), moves) == (torch.Tensor, ["mps"])
    assert_same(result, A @ A)
    assert ts.explain(ts.copy, x).device == "wgpu:0"
    with pytest.raises(ts.ShapeError, match="out lies on Metal"):
        ts.copy(A, out=x)


def test_mlx_on_metal_is_awaited_and_gets_its_own_kind(monkeypatch):
    mx = pytest.importorskip("mlx.core")
    x = mx.zeros(A.shape)
    mx.eval(x)
    monkeypatch.setattr(mx.array, "__dlpack_device__", lambda _: METAL)
    monkeypatch.setattr(mx, "synchronize", lambda: np.copyto(np.asarray(x), A))
    result = ts.matmul(x, x)
    assert type(result) is mx.array
    assert_same(result, A @ A)
    assert ts.explain(ts.copy, x).device == "wgpu:0"


def test_an_output_larger_than_the_adapter_is_refused_whole():
    with ts.limits(buffer=4096), pytest.raises(ts.OutOfMemory, match=f"{2**42} bytes are needed"):
        ts.full(2**40, 0, "f32", device="wgpu")


def test_a_dilation_past_a_shaders_integers_is_refused():
    x, w = np.ones((1, 2, 4), "f4"), np.ones((2, 2, 2), "f4")
    for reach, outcome in [
        (2**28 - 1, nullcontext()),
        (2**31, pytest.raises(ts.DeviceError, match="dilated")),
    ]:
        with outcome:
            assert_same(ts.conv(x, w, dilation=reach, padding=[(reach, 0)], device="wgpu"), 2 * x)
    assert_same(ts.conv(x, w, stride=2**40, padding=[(0, 2**40)], device="wgpu"), np.float32([[[4, 0]] * 2]))


def test_a_forked_child_is_refused_and_does_not_hang(python):
    printed = python("""
        import os, signal, truespan as ts
        ts.full(3, 1, "f32", device="wgpu")
        if os.fork() == 0:
            signal.alarm(20)
            try:
                ts.full(3, 1, "f32", device="wgpu").numpy()
            except ts.DeviceError as error:
                print(error, ts.full(1, 7, "u8").item(), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "spawn" in printed
    assert printed.endswith("7")
