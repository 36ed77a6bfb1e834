"""Checks anyone's result of an op."""

from collections.abc import Callable
from typing import Any, TypeVar

from truespan import _native
from truespan._adapters import adapter_for
from truespan._errors import ShapeError

_Result = TypeVar("_Result")
_PRODUCTS = ("matmul", "linear", "conv", "conv_transpose", "attention")


def verify(
    op: Callable[..., Any], /, *args: Any, result: _Result, tf32: bool | None = None, **kwargs: Any
) -> _Result:
    """Returns `result`, or raises `Mismatch` if it is not what ``op(*args, **kwargs)`` should give.

    It recomputes chosen elements in f64: those on both sides of each boundary of size, at the ends of
    each axis, in every batch item and head, and some at random. `result` may be a pair, for an op
    with two results. `tf32` allows for f32 factors that were cut to TF32; by default it follows the
    settings of the result's framework.
    """
    results = list(result) if isinstance(result, (tuple, list)) else [result]
    if op is _native.split:
        parts = _native.split(*args, **kwargs)
        if len(parts) != len(results):
            raise ShapeError(f"verify: the result has {len(results)} parts, but should have {len(parts)}")
        for part, given in zip(parts, results, strict=True):
            verify(_native.copy, part, result=given)
        return result
    if not 1 <= len(results) <= 2:
        raise ShapeError(f"verify: the result holds {len(results)} arrays; give one, or a pair")
    if tf32 is None:
        name = getattr(op, "__name__", "")
        kind: type = type(results[0])
        tf32 = name in _PRODUCTS and adapter_for(kind).cuts_to_tf32(name, results[0])
    _native.verify(op, args, kwargs, results, bool(tf32))
    return result
