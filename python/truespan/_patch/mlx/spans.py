"""The true spans of MLX's arrays.

An array has strides only once it is evaluated, and evaluating every operand would stall MLX's lazy graphs.
So an operand is looked at only if it is large, if the window has been lowered, or once the program has
sliced an array that passes the window.
"""

from __future__ import annotations

import weakref
from typing import Any

from truespan import _native
from truespan._errors import DTypeError
from truespan._native import window_limit

_LARGE = 2**25

least_suspect = _LARGE
"""The bytes from which an operand is looked at."""
_known: dict[int, int] = {}


def suspect_all(suspects: bool) -> None:
    global least_suspect
    least_suspect = 0 if suspects else _LARGE


def on_host(x: Any) -> _native.Tensor:
    """Evaluates the array, or raises `DTypeError` if it is being traced."""
    return _native.asarray(x, "cpu")


def size(x: Any) -> int:
    """Bytes that neither the array's span nor a dense copy of it passes, as far as is known."""
    dense: int = x.nbytes
    if dense < least_suspect and not window_limit():
        return dense
    if id(x) not in _known:
        try:
            view = on_host(x)
        except DTypeError:
            return dense
        steps = sum(
            (extent - 1) * abs(stride) for extent, stride in zip(view.shape, view.strides, strict=True)
        )
        _known[id(x)] = steps + x.itemsize
        weakref.finalize(x, _known.pop, id(x), None)
    return max(dense, _known[id(x)])
