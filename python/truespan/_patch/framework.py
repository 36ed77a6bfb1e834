"""Decides, call by call, between a framework and truespan."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from truespan import _native
from truespan._errors import LimitError
from truespan._native import window_limit
from truespan._patch import split
from truespan._patch.call import UNKNOWN, Call, Rule
from truespan._patch.handle import Patch
from truespan._verify import verify

TRACED = "it is being traced"
_UNSERVED = "truespan lacks this form of it"
_UNVERIFIABLE = "it is more than one of truespan's ops or overwrites an operand, and so cannot be verified"


class _Caller:
    """Lives as long as a thread that has met a hook."""

    # A thread that is not Python's own may come back with a new state, and must be met again.
    __del__ = staticmethod(_native.Gates.close)


class _ThreadState(threading.local):
    is_serving = False
    """Whether the framework's functions are being called for a call that was rerouted."""

    def __init__(self, callers: weakref.WeakSet[_Caller]) -> None:
        self.caller = _Caller()
        callers.add(self.caller)

    def start_serving(self) -> None:
        self.is_serving = True
        _native.Gates.close()


class Framework(split.Runner):
    """What is common to patching any framework."""

    def __init__(self) -> None:
        self.handle: Patch | None = None
        self._handles: list[Patch] = []
        self._callers: weakref.WeakSet[_Caller] = weakref.WeakSet()
        self._lock, self._thread = threading.RLock(), _ThreadState(self._callers)

    def install(self) -> None:
        """Puts a `hooked` function in place of each that has a rule."""
        raise NotImplementedError

    def uninstall(self) -> None:
        raise NotImplementedError

    def objection(self, arrays: Sequence[Any]) -> str | None:
        """Why a call on these must stay with the framework, if it must."""
        raise NotImplementedError

    def can_verify(self, objection: str) -> bool:
        """Whether the arrays of a call that has to stay can still be read."""
        return False

    def is_on_metal(self, x: Any) -> bool:
        raise NotImplementedError

    def run_ours(self, call: Call, shape: tuple[int, ...], device: str | None) -> Any:
        return call.op(**call.arguments(), device=device)

    def has_other_callers(self) -> bool:
        """Whether a thread besides this one has met a hook, and may be inside one now."""
        own = self._thread.caller
        return len(self._callers) > (own in self._callers)

    def obey(self, handle: Patch | None) -> None:
        self.handle = handle

    def add(self, handle: Patch) -> None:
        with self._lock:
            if not self._handles:
                self.install()
            self._handles.append(handle)
            self.obey(handle)

    def remove(self, handle: Patch | None) -> None:
        """Ends one patch, or all."""
        with self._lock:
            self._handles = [other for other in self._handles if handle not in (None, other)]
            was_patched = self.handle
            self.obey(self._handles[-1] if self._handles else None)
            if was_patched and not self._handles:
                self.uninstall()

    def hooked(self, rule: Rule, original: Callable[..., Any]) -> Callable[..., Any]:
        """What stands in for `original`."""
        name, bound, _, is_outer, unfused = rule
        thread = self._thread

        def hook(*args: Any, **kwargs: Any) -> Any:
            handle = self.handle
            if handle is None or thread.is_serving:
                return original(*args, **kwargs)
            try:
                most = bound(*args, **kwargs)
            except Exception:
                # Bad arguments and symbolic shapes are the framework's to deal with.
                most = -1
            window = window_limit() or handle._window
            if most > window or (handle._always and most >= 0 and not is_outer):
                if unfused and not handle._verifies and (result := unfused(*args, **kwargs)) is not None:
                    return result
                return self._route(handle, rule, partial(original, *args, **kwargs), window, most)
            if not is_outer:
                handle.left[name] += 1
            return original(*args, **kwargs)

        return hook

    def _route(self, handle: Patch, rule: Rule, own: partial[Any], window: int, most: float) -> Any:
        self._thread.start_serving()
        try:
            call, shape, widest, objection = self._examine(rule, own)
            widest = (0 if most == UNKNOWN else int(most)) if widest is None else widest
            name, is_wanted = call.name if call else rule.name, widest > window or handle._always
            if call and is_wanted and not objection and not handle._verifies:
                result = self._serve(call, shape, handle, window)
                handle.rerouted[name] += 1
                return result
        finally:
            self._thread.is_serving = False
        is_readable = (
            call and (call.judged or not call.finish) and (not objection or self.can_verify(objection))
        )
        verifies = is_wanted and is_readable and handle._verifies
        if verifies or not rule.is_outer:
            handle.left[name] += 1
        if call and verifies:
            return self._verified(call, shape, handle, own)
        # What the framework refuses needs no warning.
        result = own()
        if widest > window and (call or not rule.is_outer):
            is_servable = call or (rule.unfused and handle._verifies)
            handle._warn(name, objection or (_UNVERIFIABLE if is_servable else _UNSERVED))
        return result

    def _examine(
        self, rule: Rule, own: partial[Any]
    ) -> tuple[Call | None, tuple[int, ...], int | None, str | None]:
        """The call if truespan has it, its result's shape, its widest array's bytes, and any objection."""
        objection = None
        try:
            if call := rule.translate(*own.args, **own.keywords):
                objection = self.objection(call.arrays)
                placeholders = [self.placeholder(x) for x in call.arrays]
                shape, widest = _native.measure(call.op, (), call.arguments(placeholders))
                return call, shape, max(widest, call.beside), objection
        except (TypeError, ValueError, IndexError, RuntimeError):
            # truespan's refusals, or the framework's own while the arguments are reshaped.
            pass
        return None, (), None, objection

    def _serve(self, call: Call, shape: tuple[int, ...], handle: Patch, window: int) -> Any:
        on_metal = self.is_on_metal(call.arrays[0])
        if (handle._mode or ("split" if on_metal else "kernels")) == "kernels":
            result = self._run_ours_in_any_window(call, shape, None)
        elif (result := _native.unlimited(partial(split.run, self, call, shape, window))) is None:
            # One row passes the window. Splitting trusts none of our shaders, so on Metal the CPU has it.
            result = self._run_ours_in_any_window(call, shape, "cpu" if on_metal else None)
        result = result if call.shape in (None, shape) else result.reshape(call.shape)
        return call.finish(result) if call.finish else result

    def _run_ours_in_any_window(self, call: Call, shape: tuple[int, ...], device: str | None) -> Any:
        """A window that was lowered for the framework's sake may be less than our kernel needs."""
        run = partial(self.run_ours, call, shape, device)
        try:
            return run()
        except LimitError as refusal:
            if "the window limit" not in str(refusal):
                raise
            return _native.unlimited(run)

    def _verified(self, call: Call, shape: tuple[int, ...], handle: Patch, own: partial[Any]) -> Any:
        self._thread.start_serving()
        try:
            result = own()
            judged = call.judged(result) if call.judged else result
            verify(call.op, **call.arguments(), result=judged.reshape(shape))
        finally:
            self._thread.is_serving = False
        handle.verified[call.name] += 1
        return result
