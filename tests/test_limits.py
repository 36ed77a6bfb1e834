"""`limits`, `explain` and `devices`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import truespan as ts
from frameworks import assert_same, random

A = random(64, 64)


def launches():
    return ts.explain(ts.copy, A).launches


def test_limits_nest_and_only_lower():
    assert launches() == 1
    with ts.limits(window=4096):
        assert launches() == 4
        with ts.limits(window=10**40):
            assert launches() == 4
        with ts.limits(window=1024):
            assert launches() == 16
        assert launches() == 4
    assert launches() == 1


def test_limits_belong_to_one_thread():
    with ThreadPoolExecutor(1) as other, ts.limits(window=4096):
        assert (launches(), other.submit(launches).result()) == (4, 1)


def test_limits_may_be_left_out_of_order():
    def inside(window):
        with ts.limits(window=window):
            yield

    first, second = inside(1024), inside(4096)
    next(first), next(second)
    first.close()
    assert launches() == 4
    second.close()
    assert launches() == 1


def test_results_keep_their_bits_and_stay_in_one_buffer(framework):
    x = framework.make(np.asarray(ts.random.normal((200, 64), seed=0)))
    whole = framework.read(ts.matmul(x, x.T))
    with ts.limits(window=20011, buffer=30011, grid=3):
        assert ts.explain(ts.matmul, x, x.T).launches > 1
        assert_same(framework.read(ts.matmul(x, x.T)), whole)


def test_limits_that_are_too_small():
    out = np.zeros_like(A)
    with pytest.raises(ts.LimitError, match=r"^matmul.*window"), ts.limits(window=1):
        ts.matmul(A, A, out=out)
    assert not out.any()
    assert launches() == 1


def test_explain_runs_nothing():
    out = np.zeros_like(A)
    plan = ts.explain(ts.matmul, A, b=A, out=out)
    assert not out.any()
    assert (plan.device, plan.launches, plan.transfer_bytes, plan.window_bytes) == ("cpu", 1, 0, A.nbytes)
    assert str(plan).startswith("matmul(f32[64, 64], f32[64, 64]) on cpu")
    assert plan.kernel in str(plan)
    assert ts.explain(ts.random.normal, 2**50, seed=0).scratch_bytes == 0


def test_a_failed_explain_leaves_ops_running():
    with pytest.raises(TypeError, match="missing"):
        ts.explain(ts.matmul, A)
    assert_same(ts.copy(A), A)


def test_devices_are_usable():
    assert ts.devices()[0] == "cpu"
    for device in ts.devices():
        assert ts.full(1, 0, "u8", device=device).device == device
        assert 0 < device.free_memory <= device.total_memory
