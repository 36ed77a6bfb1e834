"""Rate and peak memory against size, on both sides of 2^31 elements, beside PyTorch's."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

import truespan as ts
from contest import Bench, Contest
from measure import Work, median_seconds, with_peak_bytes
from report import show_bytes, show_rate

# In units of 2^31. The last is ten times the first.
SIZES = [0.4, 0.7, 0.99, 1.01, 1.5, 2.02, 3, 4]


def matvec(bench: Bench, count: int) -> Contest:
    a, v = bench.random(count // 174_000, 174_000), bench.random(174_000, 1)
    return Contest(partial(ts.matmul, a, v), {"PyTorch": lambda: a @ v}, "read", a.nbytes)


def pad(bench: Bench, count: int) -> Contest:
    x = torch.ones(3, dtype=torch.uint8, device=bench.device).expand(count // 16, 3)
    return Contest(partial(ts.pad, x, {1: (0, 13)}), {"PyTorch": lambda: F.pad(x, (0, 13))}, "fill", count)


def rms_norm(bench: Bench, count: int) -> Contest:
    x = bench.random(count // 5376, 5376)
    return Contest(partial(ts.rms_norm, x), {"PyTorch": lambda: F.rms_norm(x, (5376,))}, "copy", 2 * x.nbytes)


def conv(bench: Bench, count: int) -> Contest:
    x, w = bench.random(1, 128, 49, max(count // (128 * 49 * 864), 1), 864), bench.random(128, 128, 3, 3, 3)
    peer = partial(F.conv3d, x, w, padding=1)
    return Contest(partial(ts.conv, x, w, padding=1), {"PyTorch": peer}, "gemm", 2 * x.numel() * 128 * 27)


OPS: dict[str, Callable[[Bench, int], Contest]] = {
    "matvec": matvec,
    "pad": pad,
    "rms_norm": rms_norm,
    "conv": conv,
}


@dataclass(frozen=True)
class Point:
    op: str
    size: float
    by: str
    is_arithmetic: bool
    rate: float
    peak_bytes: int | None


def measure(op: str, size: float, bench: Bench) -> list[Point]:
    contest = OPS[op](bench, int(size * 2**31) // bench.shrink)
    works: dict[str, Work] = {"truespan": contest.ours, **contest.peers}
    peaks = {by: with_peak_bytes(work, bench.cuda)[1] for by, work in works.items()}
    times = median_seconds(works, bench.cuda, 0.1 if bench.cuda else 1)
    points = [
        Point(op, size, by, contest.ceiling == "gemm", contest.amount / times[by], peaks[by]) for by in works
    ]
    shown = (
        f"{point.by} {show_rate(point.rate, contest.ceiling)}, {show_bytes(point.peak_bytes)}"
        for point in points
    )
    print(f"{op:<10}{size:>5}", *shown, sep="   ", flush=True)
    return points


def plot(points: list[Point], title: str, file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.6), layout="constrained")
    for op, (rates, peaks) in zip(OPS, figure.subplots(2, len(OPS), sharex=True).T, strict=True):
        for by, colour in {"truespan": "tab:blue", "PyTorch": "tab:gray"}.items():
            own = [point for point in points if (point.op, point.by) == (op, by)]
            unit, sizes = "TFLOP/s" if own[0].is_arithmetic else "TB/s", [point.size for point in own]
            rates.plot(sizes, [point.rate / 1e12 for point in own], ".-", color=colour, label=by)
            peaks.plot(sizes, [(point.peak_bytes or 0) / 1e9 for point in own], ".-", color=colour)
        rates.set(title=op, ylabel=unit)
        peaks.set(xlabel="elements / 2³¹", ylabel="peak GB, with the result")
        for axes in (rates, peaks):
            axes.axvline(1, color="tab:red", linewidth=0.8)
            axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    figure.axes[0].legend(loc="lower right")
    figure.suptitle(title)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None} if file.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide each size by N")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the results")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw them, with Matplotlib")
    given = parser.parse_args()
    bench = Bench(given.device, given.shrink)
    points = [point for op in OPS for size in SIZES for point in measure(op, size, bench)]
    if given.json:
        given.json.write_text(json.dumps([asdict(point) for point in points], indent=2) + "\n")
    if given.plot:
        hardware = next(device.hardware for device in ts.devices() if device.startswith(given.device))
        plot(points, f"{hardware}, PyTorch {torch.__version__}", given.plot)


if __name__ == "__main__":
    main()
