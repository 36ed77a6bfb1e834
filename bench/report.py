"""What a row found, and how it is printed."""

from __future__ import annotations

from dataclasses import dataclass

from contest import Ceiling

_COLUMNS = "{:<21}{:>11}{:>14}  {:<11}{:>14}{:>9}  {:<22}{:>15}{:>9}{:>9}{:>9}  {}"
_HEADINGS = "row, time, rate, peer, its rate, ratio, target, of ceiling, peak, peer's, scratch, kernel"
HEADER = _COLUMNS.format(*_HEADINGS.split(", "))


@dataclass(frozen=True)
class Outcome:
    row: str
    call: str
    kernel: str
    seconds: float
    peer: str | None
    peer_seconds: dict[str, float]
    ratio: float | None
    amount: int
    ceiling: Ceiling
    ceiling_rate: float | None
    share_of_ceiling: float | None
    target: str | None
    met: bool | None
    agrees: bool
    peak_bytes: int | None
    peer_peak_bytes: int | None
    scratch_bytes: int


def show_time(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def show_rate(rate: float, ceiling: Ceiling) -> str:
    if ceiling not in ("gemm", "unmasked"):
        return f"{rate / 1e9:.1f} GB/s"
    return f"{rate / 1e12:.1f} TFLOP/s" if rate >= 1e13 else f"{rate / 1e9:.0f} GFLOP/s"


def show_bytes(count: int | None) -> str:
    return "?" if count is None else f"{count / 1e6:.0f} MB"


def show(outcome: Outcome) -> str:
    target = f"{outcome.target} {'met' if outcome.met else 'MISSED'}"
    return _COLUMNS.format(
        outcome.row,
        show_time(outcome.seconds),
        show_rate(outcome.amount / outcome.seconds, outcome.ceiling),
        outcome.peer or "",
        show_rate(outcome.amount / outcome.peer_seconds[outcome.peer], outcome.ceiling)
        if outcome.peer
        else "",
        f"{outcome.ratio:.2f}x" if outcome.ratio else "",
        "" if outcome.target is None else target,
        f"{outcome.share_of_ceiling:.2f} {outcome.ceiling}" if outcome.share_of_ceiling else "",
        show_bytes(outcome.peak_bytes),
        show_bytes(outcome.peer_peak_bytes),
        show_bytes(outcome.scratch_bytes),
        outcome.kernel + ("" if outcome.agrees else "  DIFFERS FROM THE REFERENCE"),
    )
