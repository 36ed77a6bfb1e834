"""Sends a framework's large calls to truespan."""

import importlib
import operator
from types import ModuleType

from truespan._errors import DTypeError, ShapeError
from truespan._patch.framework import Framework
from truespan._patch.handle import DEFAULT_WINDOW, Mode, Patch

__all__ = ["Patch", "patch", "unpatch"]

_PACKAGES = {"torch": "torch", "mlx": "mlx", "mlx.core": "mlx"}


def _framework(asker: str, module: ModuleType) -> Framework:
    if not isinstance(module, ModuleType) or module.__name__ not in _PACKAGES:
        raise DTypeError(
            f"{asker}: {module!r} is not a framework that can be patched; give torch or mlx.core"
        )
    framework: Framework = importlib.import_module(
        f"{__name__}.{_PACKAGES[module.__name__]}.framework"
    ).FRAMEWORK
    return framework


def patch(
    module: ModuleType,
    *,
    mode: Mode | None = None,
    always: bool = False,
    verify: bool = False,
    window: int = DEFAULT_WINDOW,
) -> Patch:
    """Reroutes the calls of `torch` or `mlx.core` in which an array passes `window` bytes, on every thread.

    That counts operands by their true span, the result, and what the framework would build inside. A
    thread's own `limits(window=)` takes the place of `window`, and `always` reroutes every call that
    truespan can serve. The `mode` "kernels" runs truespan's kernels, and "split" runs the framework's on
    parts that fit the window; the default is "split" on Metal, and "kernels" elsewhere. With `verify`,
    those calls stay with the framework, and a wrong result raises `Mismatch`.

    The patch lasts until `unpatch`, or to the end of a `with` block.
    """
    framework = _framework("patch", module)
    if mode not in (None, "kernels", "split"):
        raise ShapeError(f"patch: unknown mode {mode!r}; use kernels or split")
    if not hasattr(window, "__index__") or not 0 < operator.index(window) < 2**63:
        raise ShapeError(f"patch: window is {window!r}; give a positive number of bytes")
    handle = Patch(framework.remove, mode, bool(always), bool(verify), operator.index(window))
    framework.add(handle)
    return handle


def unpatch(module: ModuleType) -> None:
    """Ends every patch of a framework, and restores what they replaced."""
    _framework("unpatch", module).remove(None)
