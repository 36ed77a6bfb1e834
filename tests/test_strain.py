"""Forks, exhausted memory, a troubled compile cache, long runs and large jobs.

test_threads.py has threads and Ctrl-C, and test_cuda.py streams.
"""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import truespan as ts
from confinement import memory_cap
from frameworks import assert_same, need, random


def test_a_fork_after_use(python, device):
    program = f"""
        import os, signal, threading, numpy as np, truespan as ts
        x = np.ones((512, 512), "f4")
        def is_right(device):
            return (ts.matmul(x, x, device=device) == 512).all()
        def keep_busy():
            while True:
                is_right("cpu")
        assert is_right("{device}")
        # The forks then meet the thread pool and its locks in every state.
        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(20):
            if os.fork() == 0:
                signal.alarm(60)
                try:
                    os._exit(0 if is_right("cpu") and is_right("{device}") else 1)
                except ts.DeviceError as refusal:
                    os._exit(2 if "fork" in str(refusal) else 1)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        assert is_right("{device}")
    """
    assert set(python(program).split()) == {"0" if device == "cpu" else "2"}


@pytest.mark.parametrize("gpu", ["cuda:0", "wgpu:0"])
def test_running_out_of_device_memory_and_going_on(gpu):
    found = ts.devices()[ts.devices().index(need(gpu))]
    if "software" in found.detail:
        pytest.skip("a software adapter's memory is the host's")
    a, hoard = random(64, 64), []
    kept = ts.asarray(a, gpu)
    with pytest.raises(ts.OutOfMemory):
        hoard.extend(ts.full(found.total_memory // 16, 1, "u8", device=gpu) for _ in range(17))
    assert hoard[0][-1].item() == 1
    hoard.clear()
    assert_same(ts.matmul(kept, kept), a @ a)
    assert ts.full(found.total_memory // 16, 2, "u8", device=gpu)[-1].item() == 2


def test_a_containers_limit_is_respected():
    program = """
        import truespan as ts
        assert ts.devices()[0].total_memory == 2**30
        hoard = []
        try:
            while True:
                hoard.append(ts.full(2**26, 1, "u8"))
        except ts.OutOfMemory:
            print(len(hoard))
        hoard.clear()
        assert ts.sum(ts.full(2**29, 1, "u8")).item() == 2**29
    """
    with memory_cap(2**30) as inside:
        done = subprocess.run([*inside, sys.executable, "-c", textwrap.dedent(program)], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert 8 < int(done.stdout) < 16


def test_a_cache_that_is_shared_corrupt_or_read_only(python, tmp_path):
    def use(_=None):
        program = "import truespan as ts; print(ts.sum(ts.arange(9, 'i32', device='cuda')).item())"
        assert python(program, TRUESPAN_CACHE=str(tmp_path)) == "36"
        return {file: file.read_bytes() for file in (tmp_path / "cuda").iterdir()}

    need("cuda")
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(use, range(2)))
    sound = use()
    assert len(sound) >= 2
    for file, content in sound.items():
        file.write_bytes(content[:100] + bytes(len(content) - 100))
    assert use() == sound
    # Permissions do not bind root, but nobody can replace a folder by a file.
    for file in sound:
        file.unlink()
        file.mkdir()
    (tmp_path / "cuda").chmod(0o500)
    program = "import truespan as ts; print(ts.sum(ts.arange(9, 'i32', device='cuda')).item())"
    assert python(program, TRUESPAN_CACHE=str(tmp_path)) == "36"
    assert set((tmp_path / "cuda").iterdir()) == set(sound)


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="the process's memory cannot be read")
def test_memory_stays_flat_over_100_000_calls(python, device):
    has_queue = (
        device.startswith("wgpu") and "software" not in ts.devices()[ts.devices().index(device)].detail
    )
    program = f"""
        import os, numpy as np, truespan as ts
        host = np.ones((1, 1, 4, 4), "f4")
        x = ts.asarray(host, "{device}")
        def five_calls():
            ts.matmul(x, x[..., ::-1]), ts.attention(x, x, x), ts.add(host, 1)
            ts.explain(ts.softmax, x)
            try:
                ts.concat([x, x[0]])
            except ts.ShapeError:
                pass
        def resident_after(rounds):
            for _ in range(rounds):
                five_calls()
            ts.synchronize("{device}")
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        if {has_queue}:
            # The driver keeps the memory of the longest queue so far. Small calls fill it behind slow ones.
            large = ts.full((8192, 8192), 1, "f32", device="{device}")
            for _ in range(4):
                for _ in range(20):
                    ts.matmul(large, large)
                resident_after(1000)
        warm = resident_after(4000)
        print(resident_after(20_000) - warm)
    """
    # A leak of 64 bytes in any one of the five would exceed this.
    assert int(python(program)) < 2**20


def unborn(*shape, dtype="f4"):
    """A dense array that must never be read."""
    return np.lib.stride_tricks.as_strided(
        np.zeros(1, dtype),
        shape,
        np.cumprod([np.dtype(dtype).itemsize, *shape[:0:-1]])[::-1],
        writeable=False,
    )


# Each gives a call whose work is in proportion to n, and has a founding size at 1.
JOBS = {
    "matvec": lambda n: (ts.matmul, unborn(12347 * n, 174000), unborn(174000)),
    "long-matvec": lambda n: (ts.matmul, unborn(174000 * n, 12347).T, unborn(174000 * n)),
    "pad": lambda n: (ts.pad, unborn(2**27 * n, 3, dtype="u1"), ((0, 0), (0, 13))),
    "conv": lambda n: (
        ts.conv,
        unborn(1, 128, 49 * n, 480, 864, dtype="f2"),
        unborn(128, 128, 1, 3, 3, dtype="f2"),
    ),
    "attention": lambda n: (ts.attention, unborn(1, 56, 9122, 128), *[unborn(1, 56, 9122 * n, 128)] * 2),
    "many-queries": lambda n: (ts.attention, unborn(1, 56, 9122 * n, 128), *[unborn(1, 56, 9122, 128)] * 2),
    # A kernel takes long keys in segments, which cost scratch and so launches. Both sizes are past that step.
    "long-attention": lambda n: (
        ts.attention,
        unborn(1, 4, 9122, 128),
        *[unborn(1, 4, 2 * 109_000 * n, 128)] * 2,
    ),
    "softmax": lambda n: (ts.softmax, unborn(4, 2**28 * n)),
}


@pytest.mark.parametrize("job", JOBS)
def test_ten_times_the_job_takes_no_more_than_its_share(job, device):
    large = ts.explain(*JOBS[job](10), device=device)
    assert large.scratch_bytes <= (1 << 30 if large.streamed else 192 << 20)
    # With a limit both sizes stream through a GPU, though one would fit it whole.
    with ts.limits(scratch=192 << 20):
        usual, large = (ts.explain(*JOBS[job](n), device=device) for n in (1, 10))
    assert usual.streamed == large.streamed
    # Cuts are made by halving, so their number may be rounded up to twice its share.
    assert large.launches <= 20 * usual.launches
