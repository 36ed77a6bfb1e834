"""Times, memory and differences."""

from __future__ import annotations

import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Work = Callable[[], Any]

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 51
# Something this slow is timed only once.
_SLOW_SECONDS = 2.0


def _await_idle() -> None:
    """A peer's threads spin for a while after its call, on the cores that the next call needs."""
    for _ in range(40):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def _start(work: Work, calls: int, cuda: bool) -> Callable[[], float]:
    """Starts the calls. The function that it returns waits for them, and gives the seconds of one."""
    if not cuda:
        _await_idle()
        began = time.perf_counter()
        for _ in range(calls):
            work()
        seconds = (time.perf_counter() - began) / calls
        return lambda: seconds
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(calls):
        work()
    end.record()

    def finish() -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / calls

    return finish


def median_seconds(
    contenders: dict[str, Work], cuda: bool, budget: float, calls: int = 1
) -> dict[str, float]:
    """Times warmed-up contenders in turns, for about `budget` seconds in all."""
    began = time.perf_counter()
    first = {name: _start(work, calls, cuda)() for name, work in contenders.items()}
    rounds = min(max(int(budget / (time.perf_counter() - began)), _LEAST_ROUNDS), _MOST_ROUNDS)
    quick = [name for name, seconds in first.items() if seconds < _SLOW_SECONDS]
    # All are queued before any is awaited, so that a GPU never waits for the host. The order
    # alternates, so that none always follows the one that heats the device most.
    turns = [name for turn in range(rounds) for name in (quick if turn % 2 else quick[::-1])]
    pending = [(name, _start(contenders[name], calls, cuda)) for name in turns]
    return first | {
        name: statistics.median(finish() for other, finish in pending if other == name) for name in quick
    }


def median_wall_seconds(work: Work, wait: Work, budget: float, calls: int = 1) -> float:
    """Times `calls` calls and one wait for their device, for about `budget` seconds in all."""
    times: list[float] = []
    wait()
    while len(times) < _LEAST_ROUNDS or sum(times) < budget:
        began = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        times.append(time.perf_counter() - began)
        if times[0] > _SLOW_SECONDS:
            break
    return statistics.median(times) / calls


def _process_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def with_peak_bytes(work: Work, cuda: bool) -> tuple[Any, int | None]:
    """The result of `work`, and the most memory that it added, its output included."""
    if cuda:
        # truespan takes its output and scratch from PyTorch's pool too.
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return work(), torch.cuda.max_memory_allocated() - before
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return work(), None
    before = _process_bytes("VmRSS")
    return work(), max(_process_bytes("VmHWM") - before, 0)


def agree(ours: Any, theirs: Any) -> bool:
    """Whether every element differs by no more than rounding, relative to the largest one."""
    tolerance = {torch.float32: 1e-4, torch.bfloat16: 2e-2}.get(ours.dtype, 0)
    parts = [torch.as_tensor(result).reshape(-1).split(2**26) for result in (ours, theirs)]
    if not tolerance:
        return all(torch.equal(a, b) for a, b in zip(*parts, strict=True))
    difference = torch.stack([(a.float() - b.float()).abs().max() for a, b in zip(*parts, strict=True)])
    largest = torch.stack([b.abs().max() for b in parts[1]])
    return bool(difference.max() <= tolerance * largest.max())
