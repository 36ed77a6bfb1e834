"""Ring attention over gloo, in processes on this machine."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

RING = Path(__file__).with_name("ring.py")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_ring_gives_what_one_process_does(ranks):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    options = ["--master-port", free_port(), "--nproc-per-node", str(ranks)]
    done = subprocess.run([*torchrun, *options, RING, "agrees"], capture_output=True, text=True, timeout=300)
    assert done.stdout.count("agrees") == ranks, done.stderr[:3000]


@contextlib.contextmanager
def started(ranks, *arguments):
    """Without torchrun, which would end the other ranks itself when one fails."""
    group = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": str(ranks)}
    command = [sys.executable, RING, *arguments]
    processes = [subprocess.Popen(command, env=group | {"RANK": str(rank)}) for rank in range(ranks)]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("ranks", [3, 5])
def test_a_rank_that_dies_gives_the_others_an_error(ranks, tmp_path):
    with started(ranks, "outlives_rank_1", tmp_path) as processes:
        assert [process.wait(120) for process in processes] == [int(rank == 1) for rank in range(ranks)]


def test_the_timeout_covers_a_rank_that_never_calls():
    with started(2, "gives_up_on_rank_1") as processes:
        assert processes[0].wait(120) == 0
