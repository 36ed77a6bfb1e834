"""The GIL, threads and Ctrl-C."""

import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import truespan as ts
from frameworks import assert_same, random


def endless():
    """Years of work in no memory."""
    row = np.broadcast_to(np.float32(1), (2, 2**50))
    ts.matmul(row, row.T)


def endless_plan():
    with ts.limits(window=64):
        ts.explain(ts.full, 2**50, 0, "f32")


@pytest.mark.parametrize("call", [endless, endless_plan])
def test_other_threads_run_during_a_call_and_a_signal_stops_it(call):
    def stop(*_):
        raise TimeoutError("from the handler")

    previous = signal.signal(signal.SIGUSR1, stop)
    # The timer needs the GIL to send the signal.
    timer = threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    try:
        timer.start()
        with pytest.raises(TimeoutError, match=r"^from the handler$"):
            call()
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, previous)
    assert_same(ts.copy(random(3)), random(3))


def test_ctrl_c_is_answered_within_a_second(device):
    sent = []

    def press():
        sent.append(time.monotonic())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # On a GPU it is host arrays, streamed through, that keep a call waiting.
    q, keys = random(1, 1, 8192, 64), np.zeros((1, 1, 2**25, 64), "f4")
    ts.attention(q[:, :, :64], keys[:, :, :64], keys[:, :, :64], device=device)
    previous, timer = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Timer(1, press)
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            ts.attention(q, keys, keys, device=device)
        assert time.monotonic() - sent[0] < 1
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert_same(ts.copy(q, device=device), q)


def test_a_handler_that_raises_nothing_lets_the_call_go_on():
    signals = []

    def stop_at_the_third(*_):
        signals.append(ts.full(1, 1, "u8").item())
        if len(signals) == 3:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, stop_at_the_third)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            endless()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert signals[:3] == [1, 1, 1]


def test_ctrl_c_stops_the_command():
    # A test runner may have been started with the signal ignored, which children inherit.
    program = """
        import signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        from truespan.__main__ import main
        sys.exit(main())
    """
    arguments = [
        sys.executable,
        "-c",
        textwrap.dedent(program),
        "selftest",
        "--device",
        "cpu",
        "--max-memory",
        "1G",
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as command:
        try:
            command.stdout.readline()
            command.send_signal(signal.SIGINT)
            assert command.wait(timeout=5) == -signal.SIGINT
        finally:
            command.kill()


def test_many_threads_share_tensors(device):
    a = random(96, 96)
    shared, out = ts.asarray(a, device=device), ts.full((16, 96, 96), 0, "f32", device=device)

    def work(at):
        for _ in range(10):
            ts.matmul(shared, ts.asarray(a * at, device=device), out=out[at])

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(16)))
    assert_same(out, np.stack([a @ a * np.float32(at) for at in range(16)]))
