"""Writes a trial as Python for some framework."""

from __future__ import annotations

import math
from typing import Any, ClassVar

Point = tuple[int, ...]
SMALL = 2**23
"""A dense array of fewer elements is read on the host, which is quicker than one by one."""

# `level` in the probe's `input.rs` is the same.
LEVEL = "(i % 251 * (i % 241 + 50) + i // 7 * 3 + seed) % 127"
VALUES = {
    "signed": "(n - 63) / 64",
    "positive": "(n + 1) / 64",
    "steep": "(n - 126) * 8.0",
    "whole": "n",
    "flags": "n % 3 == 2",
}

UNARY = ["abs", "negative", "exp", "log", "sqrt", "tanh"]
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum", "not_equal"]
BINARY += ["equal", "less", "less_equal", "greater", "greater_equal"]
REDUCTIONS = ["sum", "mean", "max", "min", "argmax", "argmin", "any", "all", "cumsum"]

# What nearly every framework spells as NumPy does. `xp` is the framework's module.
COMMON = {
    **{name: f"xp.{name}(x)" for name in UNARY},
    **{name: f"xp.{name}(a, b)" for name in BINARY},
    **{name: f"xp.{name}(x, -1)" for name in REDUCTIONS},
    **dict.fromkeys(
        ["matmul", "matvec", "batched-matmul", "founding-matvec", "founding-slice"], "xp.matmul(a, b)"
    ),
    "column-sum": "xp.sum(x, 0)",
    "column-mean": "xp.mean(x, 0)",
    "whole-mean": "xp.mean(x)",
    "where": "xp.where(condition, a, b)",
    "clip": "xp.clip(x, -0.5, 0.75)",
    "concat": "xp.concatenate([a, b], 1)",
    "take": "xp.take(x, indices, 0)",
    "cast": "x.astype({dtype})",
    "full": "xp.full(shape, 3, dtype={dtype})",
    "arange": "xp.arange(shape[0], dtype={dtype})",
    "byte-cumsum": "xp.cumsum(x, 0, dtype={dtype})",
    "pad": "xp.pad(x, [(0, 0), (1, 2)])",
    "founding-pad": "xp.pad(x, [(0, 0), (0, 13)])",
    **{
        f"reflect-pad{rank}d": f"xp.pad(x, [(0, 0)] * 2 + [(1, 1)] * {rank}, 'reflect')" for rank in (1, 2, 3)
    },
    "edge-pad2d": "xp.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2, 'edge')",
}

# The queries, the keys, which are the values too, and the mask.
ATTENTIONS = {
    "attention": ("q", "q", "None"),
    "founding-attention": ("q", "q", "None"),
    "cross-attention": ("q", "k", "None"),
    "masked-attention": ("q", "k", "mask"),
    "biased-attention": ("q", "k", "mask"),
}


def attentions(template: str) -> dict[str, str]:
    return {label: template.format(q=q, k=k, mask=mask) for label, (q, k, mask) in ATTENTIONS.items()}


class Lacking(Exception):
    """The framework has no such op, dtype or view."""


class Dialect:
    """Each text is Python source, with fields to fill. They suit NumPy unless a subclass says otherwise."""

    name: str
    imports: str
    ops: ClassVar[dict[str, str]]
    """For each label of the probe's table, an expression or statements that leave the result in `y`."""
    lacked_dtypes: tuple[str, ...] = ()

    arange = "xp.arange(count)"
    cast = "values(level).astype(dtype)"
    ones = "xp.ones({shape}, dtype={dtype})"
    listed = "xp.array({values}, dtype={dtype})"
    parent = "xp.empty((rows, stride), dtype=dtype)"
    """An array whose memory need not be touched. Empty where the framework has no views."""
    write_row = "whole[row, :width] = dense[row].reshape(-1)"
    broadcast = "xp.broadcast_to({array}, {shape})"
    dirty = "xp.full({shape}, -1, dtype={dtype})"
    peaks: ClassVar[dict[str, str]] = {}
    """For each device with memory of its own, the most bytes that the framework has held there."""

    names: dict[str, Any]
    """What the source has defined."""

    def __init__(self, device: str) -> None:
        self.device = device

    def prepare(self, memory: int | None) -> None:
        """Whatever must come before the framework is imported."""

    def header(self) -> str:
        return self.imports.format(device=self.device)

    def describe(self) -> dict[str, Any]:
        """The fields of the probe's `Platform`. It raises if the device is absent."""
        raise NotImplementedError

    def limit(self, memory: int) -> None:
        """Keeps the framework to this many bytes of a device's own memory."""

    def release(self) -> None:
        """Empties the framework's pool."""

    def wait(self, result: Any) -> None:
        """Returns once the result has been computed."""

    def read(self, array: Any, points: list[Point]) -> list[Any]:
        """Plain subscripts need no kernel, which might have the very fault that is sought."""
        return [array[point].item() for point in points]

    def dtype(self, name: str) -> str:
        if name in self.lacked_dtypes:
            raise Lacking(f"{self.name} has no {name}")
        return "xp.bool_" if name == "bool" else f"xp.{name}"

    def call(self, trial: dict[str, Any]) -> str:
        if trial["label"] not in self.ops:
            raise Lacking(f"{self.name} has no such op")
        source = self.ops[trial["label"]].format(dtype=self.dtype(trial["dtype"]))
        return source if source.startswith("y = ") else f"y = {source}"

    def array(self, given: dict[str, Any]) -> str:
        shape, dtype, stride = tuple(given["shape"]), self.dtype(given["dtype"]), given["stride"]
        if given["fill"] == "list":
            return self.listed.format(values=given["values"], dtype=dtype)
        if given["fill"] == "ones":
            return self.ones.format(shape=shape, dtype=dtype)
        own, period = (1, *shape[1:]) if stride == 0 else shape, given["period"]
        rows, rest = divmod(math.prod(own), period)
        arguments = (
            f"{rows + bool(rest)}, {period}, {given['seed']}, lambda n: {VALUES[given['fill']]}, {dtype}"
        )
        cut = f".reshape(-1)[:{math.prod(own)}]" if rest else ""
        dense = f"grid({arguments}){cut}.reshape({own})"
        if stride is None:
            return dense
        return f"spread({dense}, {stride})" if stride else self.broadcast.format(array=dense, shape=shape)

    def helpers(self, inputs: str) -> list[str]:
        lines = []
        if "grid(" in inputs:
            lines += [
                "def grid(rows, columns, seed, values, dtype):  # each element depends on its index",
                "    def table(count, seed):",
                f"        i = {self.arange}",
                f"        level = {LEVEL}",
                f"        return {self.cast}",
                "    return xp.maximum(table(rows, 0)[:, None], table(columns, seed))",
            ]
        if "spread(" in inputs:
            if not self.parent:
                raise Lacking(f"{self.name} has no strided views")
            lines += [
                f"parent = lambda rows, stride, dtype: {self.parent}",
                "def spread(dense, stride):  # the same elements, as a view whose rows lie far apart",
                "    whole, width = parent(len(dense), stride, dense.dtype), len(dense[0].reshape(-1))",
                f"    for row in range(len(dense)): {self.write_row}",
                "    return whole[:len(dense), :width].reshape(dense.shape)",
            ]
        return lines

    def write(self, trial: dict[str, Any]) -> dict[str, Any]:
        lines = [f"{given['name']} = {self.array(given)}" for given in trial["inputs"]]
        inputs = "\n".join([*lines, f"shape = {tuple(trial['shape'])}"])
        helpers = "\n".join(self.helpers(inputs))
        # All ones are NaN in every float. MLX's axes are shorter than 2^31.
        columns = min(trial["result_bytes"] // 4 + 1, 1024)
        words = (-(-trial["result_bytes"] // (4 * columns)), columns)
        return {
            "helpers": helpers,
            "inputs": inputs,
            "imports": self.header(),
            "setup": "\n".join(filter(None, [helpers, inputs])),
            "peak": self.peaks.get(self.device),
            "call": self.call(trial),
            "dirty": self.dirty.format(shape=words, dtype=self.dtype("int32")),
        }
