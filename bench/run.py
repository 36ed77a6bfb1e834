"""Times each workload beside the fastest peer present, in the same run.

The exit status is 1 if a row fails or differs from its reference. A missed target is only reported.
"""

from __future__ import annotations

import argparse
import fnmatch
import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch

import families
import resident
import rows
import truespan as ts
from contest import Bench, Row
from measure import agree, median_seconds, with_peak_bytes
from report import HEADER, Outcome, show, show_rate
from rows import ceiling_peers, ceiling_rate, founding_matrix

ROWS = rows.ROWS + families.ROWS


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
    target = row.cuda if bench.cuda else row.cpu
    of_ceiling = target and target.share
    if contest.unmasked:
        rivals, rivals_amount = {"unmasked": contest.unmasked[0]}, contest.unmasked[1]
    else:
        rivals, rivals_amount = ceiling_peers(bench, contest.ceiling) if of_ceiling else ({}, 0)
    for work in rivals.values():
        work()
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
        ceiling_rate=ceiling,
        share_of_ceiling=share,
        target=str(target) if target else None,
        met=target.is_met(ratio, share, seconds) if target else None,
        agrees=agrees,
        peak_bytes=peak,
        peer_peak_bytes=peer_peaks[peer],
        scratch_bytes=plan.scratch_bytes,
    )


def peers_present() -> dict[str, str]:
    """Which BLAS NumPy has, and which kernels it is held to, can halve its speed."""
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"]
    if "OPENBLAS_CORETYPE" in os.environ:
        blas += f", held to its {os.environ['OPENBLAS_CORETYPE']} kernels by OPENBLAS_CORETYPE"
    return {"PyTorch": torch.__version__, "NumPy": f"{np.__version__} ({blas})"}


def arguments() -> argparse.Namespace:
    usual, on_wgpu = [row.name for row in ROWS], [row.name for row in resident.ROWS]
    epilog = f"Rows: {', '.join(usual)}. On wgpu: {', '.join(on_wgpu)}."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog)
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
    names = on_wgpu if given.device.startswith("wgpu") else usual
    patterns = [pattern for option in given.only or ["*"] for pattern in option.split(",")]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no row is called {pattern}")
    given.rows = {name for pattern in patterns for name in fnmatch.filter(names, pattern)}
    name = f"{given.device}:0" if given.device in ("cuda", "wgpu") else given.device
    given.device = next((device for device in ts.devices() if device == name), None)
    if given.device is None:
        parser.error(f"{name} cannot be used; `truespan devices` says why")
    return given


def runners(device: ts.Device, shrink: int, seconds: float | None) -> dict[str, Callable[[], Outcome]]:
    if device.startswith("wgpu"):
        adapter = resident.Adapter.of(device, shrink)
        return {row.name: partial(resident.run, row, adapter, seconds or 1) for row in resident.ROWS}
    bench = Bench(str(device), shrink)
    if bench.cuda:
        torch.cuda.set_device(bench.device)
    return {row.name: partial(run, row, bench, seconds or (0.5 if bench.cuda else 4)) for row in ROWS}


def main() -> int:
    given = arguments()
    torch.manual_seed(0)
    hardware = f"{given.device.hardware} ({given.device.detail})"
    versions = {"truespan": ts.__version__, **peers_present()}
    print(hardware, *(f"{name} {version}" for name, version in versions.items()), sep="; ", end="\n\n")
    print(HEADER)
    outcomes, failures = [], {}
    for name, runner in runners(given.device, given.shrink, given.seconds).items():
        if name not in given.rows:
            continue
        if not name.startswith("matvec"):
            founding_matrix.cache_clear()
        try:
            outcomes.append(runner())
            print(show(outcomes[-1]), flush=True)
        except (ts.Error, RuntimeError, MemoryError) as failure:
            failures[name] = str(failure)
            print(f"{name:<21}FAILED: {failure}", flush=True)
    ceilings = {
        outcome.ceiling: outcome.ceiling_rate
        for outcome in outcomes
        if outcome.ceiling_rate and outcome.ceiling != "unmasked"
    }
    print("\nCeilings:", ", ".join(f"{name} {show_rate(rate, name)}" for name, rate in ceilings.items()))
    if given.json:
        report = {
            "device": given.device,
            "hardware": hardware,
            "versions": versions,
            "shrink": given.shrink,
            "ceilings": ceilings,
            "rows": [asdict(outcome) for outcome in outcomes],
            "failures": failures,
        }
        given.json.write_text(json.dumps(report, indent=2) + "\n")
    return int(bool(failures) or not all(outcome.agrees for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
