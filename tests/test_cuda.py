"""Streams and pools. A slow kernel holds a stream back, so that work out of order would show."""

import gc
import signal
import time

import numpy as np
import pytest
import torch

import truespan as ts
from frameworks import assert_same, load, need, random

A = random(64, 64)


@pytest.fixture(autouse=True)
def _compiled_kernels():
    """Loading a kernel can wait for the device, which would hide a missing wait."""
    need("cuda")
    x = torch.tensor(A, device="cuda")
    ts.check(ts.matmul(ts.copy(x), x)).zero_().add_(x).clone()
    torch.cuda.synchronize()


def hold_back():
    """Occupies PyTorch's current stream for about a tenth of a second."""
    torch.cuda._sleep(200_000_000)


def written_late():
    """A tensor that holds `A` only once the current stream has got past a slow kernel."""
    values = torch.tensor(A, device="cuda")
    late = torch.zeros_like(values)
    hold_back()
    return late.add_(values)


@pytest.mark.parametrize("view", [lambda x: x, ts.asarray], ids=["torch", "tensor"])
def test_work_follows_torchs_stream_without_waiting(view):
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        # Fills this stream's pool, as allocating afresh may wait.
        ts.matmul(written_late(), written_late())
        x = view(written_late())
        result = ts.matmul(x, x)
        assert not stream.query()
        assert_same(torch.from_dlpack(result).cpu(), A @ A)


def test_check_waits_for_the_stream():
    with torch.cuda.stream(torch.cuda.Stream()), pytest.raises(ts.BadTensor):
        ts.check(written_late(), max=0)


@pytest.mark.parametrize(
    "wait",
    [ts.check, lambda x: ts.asarray(x).numpy(), lambda x: ts.synchronize("cuda")],
    ids=["check", "numpy", "synchronize"],
)
def test_a_signal_stops_a_wait_for_the_device(wait):
    x = written_late()
    for _ in range(15):
        hold_back()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            wait(x)
        assert not torch.cuda.current_stream().query()
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert_same(ts.matmul(x, x).cpu(), A @ A)


def test_our_own_memory_meets_a_side_stream():
    ours, out = ts.asarray(A, device="cuda"), ts.full(A.shape, 0, "f32", device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        ts.matmul(written_late(), ours, out=out)
    assert_same(out, A @ A)


def test_an_export_makes_the_consumers_stream_wait():
    ours = ts.full(A.shape, 0, "f32", device="cuda")
    ts.copy(written_late(), out=ours)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_same(torch.from_dlpack(ours).clone().cpu(), A)


@pytest.mark.parametrize("kind", ["cupy-cuda", "jax-cuda"])
def test_two_frameworks_on_two_streams(kind):
    framework = load(kind)
    x = framework.make(A)
    ts.matmul(x, x)
    with torch.cuda.stream(torch.cuda.Stream()):
        result = ts.matmul(x, written_late())
    assert_same(framework.read(result), A @ A)


@pytest.mark.filterwarnings("ignore:.*ExternalStream:DeprecationWarning")
def test_work_follows_cupys_stream():
    cupy = pytest.importorskip("cupy")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        late = written_late()
    memory = cupy.cuda.UnownedMemory(late.data_ptr(), late.nbytes, late)
    x = cupy.ndarray(A.shape, "f4", cupy.cuda.MemoryPointer(memory, 0))
    with cupy.cuda.ExternalStream(stream.cuda_stream):
        assert_same(ts.matmul(x, x).get(), A @ A)
        assert_same(ts.copy(x[::-1]).get(), A[::-1])


def test_a_jax_input_outlives_the_work_on_it():
    jax = load("jax-cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = jax.make(A)
        result = ts.matmul(written_late(), x)
        del x
        gc.collect()
        reusers = [jax.make(A * 0) for _ in range(8)]
        assert_same(result.cpu(), A @ A)
    assert not np.any(reusers[0])


def test_output_and_scratch_come_from_torchs_pool():
    x = torch.ones(4096, 4096, device="cuda")
    with ts.limits(window=2**20):
        scratch = ts.explain(ts.matmul, x.T, x[0]).scratch_bytes
        assert scratch > 0
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        result = ts.matmul(x.T, x[0])
    assert torch.cuda.memory_allocated() - before == result.nbytes
    assert torch.cuda.max_memory_allocated() - before >= result.nbytes + scratch
    assert (result == 4096).all()


@pytest.mark.parametrize(("kind", "name"), [("torch-cuda", "PyTorch"), ("cupy-cuda", "CuPy")])
def test_a_pools_refusal_becomes_ours(kind, name):
    x = load(kind).make(np.ones(1, "u1"))
    began = time.monotonic()
    with pytest.raises(ts.OutOfMemory, match=f"^pad: {name} cannot allocate"):
        ts.pad(x, (0, ts.devices()[1].total_memory - 2))
    assert time.monotonic() - began < 1


def test_a_call_can_be_captured_in_a_graph():
    x, graph = torch.zeros(64, 64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = ts.matmul(x, x)
    x.copy_(torch.tensor(A))
    graph.replay()
    assert_same(result.cpu(), A @ A)


def test_arrays_on_two_devices_need_a_named_one():
    x = torch.tensor(A, device="cuda")
    with pytest.raises(ts.DeviceError, match="name a device"):
        ts.matmul(x, A)
    assert_same(ts.matmul(x, A, device="cuda").cpu(), A @ A)
