"""A framework's call, in truespan's terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

HIDDEN_SIZE = 4
"""The least bytes counted for an element of a hidden array."""
UNKNOWN = 2**63
"""The bound of a call that has to be measured."""


@dataclass(frozen=True)
class Call:
    op: Callable[..., Any]
    inputs: dict[str, Any]
    """The op's arrays by name, in its order. Those that are None are absent."""
    options: dict[str, Any] = field(default_factory=dict)
    shape: tuple[int, ...] | None = None
    """The framework's shape for the result, if it may be another than the op's."""
    order: Sequence[int] | None = None
    """The result's axes from the outermost in memory, if it is not row-major."""
    finish: Callable[[Any], Any] | None = None
    """What the framework still has to do to the result. Such a call needs `judged` to be verified."""
    judged: Callable[[Any], Any] | None = None
    """Makes the framework's own result into what the op should give."""
    beside: int = 0
    """The span in bytes of the widest array that only `finish` reads or writes."""

    @property
    def name(self) -> str:
        return self.op.__name__

    @property
    def arrays(self) -> list[Any]:
        return [array for array in self.inputs.values() if array is not None]

    def arguments(self, arrays: Sequence[Any] | None = None) -> dict[str, Any]:
        """All the op's arguments, with other `arrays` in place of the call's if they are given."""
        arrays = self.arrays if arrays is None else arrays
        if self.name == "concat":
            return {"arrays": arrays, **self.options}
        names = (name for name, array in self.inputs.items() if array is not None)
        return dict(zip(names, arrays, strict=True)) | self.options


class Rule(NamedTuple):
    """How one of a framework's functions is served. Both functions take its arguments."""

    name: str
    bound: Callable[..., float]
    """Bytes that no array of the call passes, hidden ones included. It runs on every call, so it is quick."""
    translate: Callable[..., Call | None]
    """Gives None for a form that truespan lacks."""
    is_outer: bool = False
    """Whether the framework makes the call into others that have rules. Those count it, if it is left."""
    unfused: Callable[..., Any] | None = None
    """The same call made of others that have rules. It takes the place of a large one, or gives None."""


def lacking(*args: Any, **options: Any) -> None:
    """Translates an op of which truespan has no form, so that a large call is left with a warning."""
