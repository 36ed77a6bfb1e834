"""Runs a call in parts that fit the window, each by the framework's own kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from truespan import _native
from truespan._errors import LimitError
from truespan._patch.call import Call

Ranges = Sequence[tuple[int, int]]


class Runner:
    """What a framework does for a split call. None of it may give the framework an array past the window."""

    def placeholder(self, x: Any) -> _native.Tensor:
        """A tensor with the array's shape, strides and dtype."""
        raise NotImplementedError

    def blank(
        self, like: Any, shape: Sequence[int], order: Sequence[int] | None = None, *, zeroed: bool = False
    ) -> Any:
        """A new dense array with the dtype and the device of `like`."""
        raise NotImplementedError

    def move(self, source: Any, taken: Ranges, target: Any, filled: Ranges, window: int) -> None:
        """Copies a box of any array into a box of a `blank` one."""
        raise NotImplementedError

    def band(self, like: Any, queries: int, keys: int, diagonal: int) -> Any:
        """The bool mask that opens key `j` to query `i` where ``j <= i + diagonal``."""
        raise NotImplementedError

    def run_own(self, name: str, arguments: dict[str, Any]) -> Any:
        """The framework's result for the arguments of truespan's op."""
        raise NotImplementedError


def slices(ranges: Ranges) -> tuple[slice, ...]:
    return tuple(slice(*each) for each in ranges)


def _whole(x: Any) -> Ranges:
    return [(0, extent) for extent in x.shape]


def _is_dense(layout: _native.Tensor) -> bool:
    step = layout.dtype.itemsize
    for stride, extent in sorted(zip(layout.strides, layout.shape, strict=True)):
        if extent > 1 and stride != step:
            return False
        step *= extent
    return True


def _compacted(runner: Runner, x: Any, ranges: Ranges, window: int) -> Any:
    """A dense array of a box of `x`, with zeros where the box lies outside it."""
    if list(ranges) == _whole(x) and _is_dense(runner.placeholder(x)):
        return x
    taken = [(max(start, 0), min(end, extent)) for (start, end), extent in zip(ranges, x.shape, strict=True)]
    part = runner.blank(x, [end - start for start, end in ranges], zeroed=taken != list(ranges))
    if all(start < end for start, end in taken):
        filled = [
            (start - first, end - first) for (start, end), (first, _) in zip(taken, ranges, strict=True)
        ]
        runner.move(x, taken, part, filled, window)
    return part


def _adjusted(runner: Runner, call: Call, out: Ranges, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of one part, where they depend on its place."""
    if call.name == "conv":
        return arguments | {"padding": [(0, 0)] * (len(out) - 2)}
    if call.name == "group_norm":
        axis = 1 if arguments["layout"] == "channels_first" else -1
        return arguments | {
            "groups": arguments["groups"] * arguments["x"].shape[axis] // call.inputs["x"].shape[axis]
        }
    if call.name == "attention" and arguments["causal"]:
        (first, end), queries, keys = out[2], call.inputs["q"].shape[2], call.inputs["k"].shape[2]
        if end - first < queries:
            diagonal = first + (keys - queries if arguments["causal"] == "bottom_right" else 0)
            return arguments | {
                "causal": False,
                "mask": runner.band(arguments["q"], end - first, keys, diagonal),
            }
    return arguments


def _concat(runner: Runner, call: Call, result: Any, window: int) -> None:
    axis, start = call.options["axis"] % result.ndim, 0
    for x in call.arrays:
        filled = list(_whole(x))
        filled[axis] = (start, start := start + x.shape[axis])
        runner.move(x, _whole(x), result, filled, window)


def run(runner: Runner, call: Call, shape: tuple[int, ...], window: int) -> Any:
    """The call's result, or None if it has no parts that fit."""
    arrays = call.arrays
    if call.name == "concat":
        _concat(runner, call, result := runner.blank(arrays[0], shape, call.order), window)
        return result
    try:
        parts = _native.parts(call.op, (), call.arguments([runner.placeholder(x) for x in arrays]), window)
    except LimitError:
        return None
    result = runner.blank(arrays[0], shape, call.order)
    # Neighbouring parts often share an operand's box, such as the weights.
    held: list[tuple[Ranges | None, Any]] = [(None, None)] * len(arrays)
    for out, inputs in parts:
        for number, ranges in enumerate(inputs):
            if held[number][0] != ranges:
                held[number] = (None, None)
                held[number] = (ranges, _compacted(runner, arrays[number], ranges, window))
        arguments = _adjusted(runner, call, out, call.arguments([part for _, part in held]))
        part = runner.run_own(call.name, arguments)
        runner.move(part, _whole(part), result, out, window)
    return result
