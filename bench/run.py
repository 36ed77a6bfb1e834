"""Times each workload beside the fastest peer present, in the same run.

The exit status is 1 if a row fails or differs from its peer. A missed target is only reported.
"""

from __future__ import annotations

import argparse
import fnmatch
import functools
import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

import truespan as ts
from measure import agree, median_seconds, with_peak_bytes
from rows import ROWS, Bench, Ceiling, Row, ceiling_peers, founding_matrix

_COLUMNS = "{:<19}{:>11}{:>14}  {:<11}{:>14}{:>9}  {:<15}{:>13}{:>9}{:>9}{:>9}  {}"
_HEADINGS = "row, time, rate, peer, its rate, ratio, target, of ceiling, peak, peer's, scratch, kernel"


@dataclass(frozen=True)
class Outcome:
    row: str
    call: str
    kernel: str
    seconds: float
    peer: str
    peer_seconds: dict[str, float]
    ratio: float
    amount: int
    ceiling: Ceiling
    share_of_ceiling: float
    target: float | None
    target_is_share: bool
    met: bool | None
    agrees: bool
    peak_bytes: int | None
    peer_peak_bytes: int | None
    scratch_bytes: int


@functools.cache
def ceiling_rate(bench: Bench, ceiling: Ceiling) -> float:
    peers, amount = ceiling_peers(bench, ceiling)
    for work in peers.values():
        work()
    return amount / min(median_seconds(peers, bench.cuda, budget=0.1 if bench.cuda else 1).values())


def run(row: Row, bench: Bench, budget: float) -> Outcome:
    contest = row.contest(bench)
    plan = ts.explain(contest.ours.func, *contest.ours.args, **contest.ours.keywords)
    ours, peak = with_peak_bytes(contest.ours, bench.cuda)
    agrees, peer_peaks = True, {}
    for name, work in contest.peers.items():
        theirs, peer_peaks[name] = with_peak_bytes(work, bench.cuda)
        agrees &= contest.agree() if contest.agree else agree(ours, theirs)
        del theirs
    del ours
    # A ceiling that is the target takes turns with the row, as a peer does.
    rivals, rivals_amount = ceiling_peers(bench, contest.ceiling) if row.of_ceiling else ({}, 0)
    rivals = {f"ceiling: {name}": work for name, work in rivals.items()}
    times = median_seconds(
        {"ours": contest.ours, **contest.peers, **rivals}, bench.cuda, budget, contest.calls
    )
    seconds, peer_seconds = times["ours"], {name: times[name] for name in contest.peers}
    ceiling = (
        rivals_amount / min(times[name] for name in rivals)
        if rivals
        else ceiling_rate(bench, contest.ceiling)
    )
    peer = min(peer_seconds, key=peer_seconds.__getitem__)
    ratio = peer_seconds[peer] / seconds
    share = contest.amount / seconds / ceiling
    target = row.cuda_target if bench.cuda else row.cpu_target
    return Outcome(
        row=row.name,
        call=str(plan).partition("\n")[0],
        kernel=plan.kernel,
        seconds=seconds,
        peer=peer,
        peer_seconds=peer_seconds,
        ratio=ratio,
        amount=contest.amount,
        ceiling=contest.ceiling,
        share_of_ceiling=share,
        target=target,
        target_is_share=row.of_ceiling,
        met=None if target is None else (share if row.of_ceiling else ratio) >= target,
        agrees=agrees,
        peak_bytes=peak,
        peer_peak_bytes=peer_peaks[peer],
        scratch_bytes=plan.scratch_bytes,
    )


def show_time(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def show_rate(rate: float, ceiling: Ceiling) -> str:
    if ceiling != "gemm":
        return f"{rate / 1e9:.1f} GB/s"
    return f"{rate / 1e12:.1f} TFLOP/s" if rate >= 1e13 else f"{rate / 1e9:.0f} GFLOP/s"


def show_bytes(count: int | None) -> str:
    return "?" if count is None else f"{count / 1e6:.0f} MB"


def show(outcome: Outcome) -> str:
    target = f"{outcome.target}{'' if outcome.target_is_share else 'x'} {'met' if outcome.met else 'MISSED'}"
    return _COLUMNS.format(
        outcome.row,
        show_time(outcome.seconds),
        show_rate(outcome.amount / outcome.seconds, outcome.ceiling),
        outcome.peer,
        show_rate(outcome.amount / outcome.peer_seconds[outcome.peer], outcome.ceiling),
        f"{outcome.ratio:.2f}x",
        "" if outcome.target is None else target,
        f"{outcome.share_of_ceiling:.2f} {outcome.ceiling}",
        show_bytes(outcome.peak_bytes),
        show_bytes(outcome.peer_peak_bytes),
        show_bytes(outcome.scratch_bytes),
        outcome.kernel + ("" if outcome.agrees else "  DIFFERS FROM THE PEER"),
    )


def peers_present() -> dict[str, str]:
    """Which BLAS NumPy has, and which kernels it is held to, can halve its speed."""
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"]
    if "OPENBLAS_CORETYPE" in os.environ:
        blas += f", held to its {os.environ['OPENBLAS_CORETYPE']} kernels by OPENBLAS_CORETYPE"
    return {"PyTorch": torch.__version__, "NumPy": f"{np.__version__} ({blas})"}


def arguments() -> argparse.Namespace:
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Rows: {', '.join(names)}.")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--only",
        action="append",
        metavar="NAME",
        help="a row, or a pattern such as 'matvec*'; may be repeated or hold commas",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the results")
    parser.add_argument("--seconds", type=float, help="time to spend on each row")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide each row's size by N")
    given = parser.parse_args()
    patterns = [pattern for option in given.only or ["*"] for pattern in option.split(",")]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no row is called {pattern}")
    given.rows = [row for row in ROWS if any(fnmatch.fnmatch(row.name, pattern) for pattern in patterns)]
    name = "cuda:0" if given.device == "cuda" else given.device
    given.device = next((device for device in ts.devices() if device == name), None)
    if given.device is None:
        parser.error(f"{name} cannot be used; `truespan devices` says why")
    return given


def main() -> int:
    given = arguments()
    bench = Bench(str(given.device), given.shrink)
    if bench.cuda:
        torch.cuda.set_device(bench.device)
    torch.manual_seed(0)
    hardware = f"{given.device.hardware} ({given.device.detail})"
    versions = {"truespan": ts.__version__, **peers_present()}
    print(hardware, *(f"{name} {version}" for name, version in versions.items()), sep="; ", end="\n\n")
    print(_COLUMNS.format(*_HEADINGS.split(", ")))
    outcomes, failures = [], {}
    for row in given.rows:
        if not row.name.startswith("matvec"):
            founding_matrix.cache_clear()
        try:
            outcomes.append(run(row, bench, given.seconds or (0.5 if bench.cuda else 4)))
            print(show(outcomes[-1]), flush=True)
        except (ts.Error, RuntimeError, MemoryError) as failure:
            failures[row.name] = str(failure)
            print(f"{row.name:<19}FAILED: {failure}", flush=True)
    ceilings = {outcome.ceiling: ceiling_rate(bench, outcome.ceiling) for outcome in outcomes}
    print("\nCeilings:", ", ".join(f"{name} {show_rate(rate, name)}" for name, rate in ceilings.items()))
    if given.json:
        report = {
            "device": bench.device,
            "hardware": hardware,
            "versions": versions,
            "shrink": bench.shrink,
            "ceilings": ceilings,
            "rows": [asdict(outcome) for outcome in outcomes],
            "failures": failures,
        }
        given.json.write_text(json.dumps(report, indent=2) + "\n")
    return int(bool(failures) or not all(outcome.agrees for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
