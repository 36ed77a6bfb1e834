"""Finds the first module of a model whose output goes bad."""

import contextlib
import dataclasses
import fnmatch
import math
import numbers
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from truespan import _native
from truespan._adapters.base import DLPACK_METAL
from truespan._dtypes import identify
from truespan._errors import BadTensor, DTypeError, ShapeError

_Observer = Callable[[Any], None]


def _float_arrays(output: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each one among nested tuples, lists, dicts and dataclasses, with the subscripts that lead to it."""
    if isinstance(output, (Mapping, tuple, list)):
        for key, item in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from _float_arrays(item, f"{path}[{key!r}]")
    elif dataclasses.is_dataclass(output):
        for field in dataclasses.fields(output):
            yield from _float_arrays(getattr(output, field.name, None), f"{path}.{field.name}")
    elif hasattr(output, "__dlpack__") and "float" in identify(output.dtype)[0]:
        yield path, output


class _Guard:
    def __init__(self, least: float | None, most: float | None, growth: float | None) -> None:
        self.least, self.most, self.growth = least, most, growth
        self.calls: Counter[str] = Counter()
        self.peaks: dict[tuple[str, str], float] = {}
        self.has_warned = False

    def observe(self, name: str, kind: str, output: Any) -> None:
        self.calls[name] += 1
        for path, array in _float_arrays(output):
            module = f"module {name!r}" if name else "the model"
            label = f"the output{path} of {module} ({kind}) in its call {self.calls[name]}"
            try:
                self.judge(array, label, (name, path))
            except BadTensor as found:
                found.module, found.call = name, self.calls[name]
                raise found from None
            except DTypeError as cause:
                if not self.has_warned:
                    self.has_warned = True
                    warnings.warn(f"truespan.watch cannot judge {label}: {cause}", stacklevel=2)

    def judge(self, array: Any, label: str, slot: tuple[str, str]) -> None:
        # The host reads Metal's memory where it lies.
        x = _native.asarray(array, "cpu" if _is_on_metal(array) else None)
        _native.check(x, min=self.least, max=self.most, name=label)
        if self.growth is None or x.size == 0:
            return
        peak = max(float(_native.max(x).item()), -float(_native.min(x).item()))
        earlier = self.peaks.get(slot, 0.0)
        if earlier and peak > (limit := self.growth * earlier):
            grown = f"{label}, whose peak grew from {earlier:.4g} to {peak:.4g}, past {self.growth} times,"
            _native.check(x, min=-limit, max=limit, name=grown)
        self.peaks[slot] = max(peak, earlier)


def _is_on_metal(array: Any) -> bool:
    return bool(array.is_mps if hasattr(array, "is_mps") else array.__dlpack_device__()[0] == DLPACK_METAL)


def _observe_torch(module: Any, observe: _Observer) -> Callable[[], None]:
    def hook(called: Any, _: Any, output: Any) -> None:
        # A copy of the module keeps its hooks.
        if called is module:
            observe(output)

    remove: Callable[[], None] = module.register_forward_hook(hook).remove
    return remove


def _observe_mlx(module: Any, observe: _Observer) -> Callable[[], None]:
    """MLX has no hooks, so the module belongs to a subclass for a while."""
    own = type(module)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        output = own.__call__(self, *args, **kwargs)
        # A copy of the module keeps the subclass.
        if self is module:
            observe(output)
        return output

    members = {"__call__": call, "__module__": own.__module__}
    object.__setattr__(module, "__class__", type(own.__name__, (own,), members))
    return partial(object.__setattr__, module, "__class__", own)


@contextlib.contextmanager
def watch(
    model: Any,
    *,
    min: float | None = None,
    max: float | None = None,
    growth: float | None = None,
    ignore: Iterable[str] = (),
) -> Iterator[None]:
    """Raises `BadTensor` from the first module of a PyTorch or MLX model whose output goes bad.

    That is NaN, infinity, a value outside [`min`, `max`], or a peak of more than `growth` times the
    greatest in the same module's earlier calls. `ignore` holds patterns of modules' names.
    """
    packages = {
        base.__module__.partition(".")[0] for base in type(model).__mro__ if base.__name__ == "Module"
    }
    if not packages & {"torch", "mlx"}:
        raise DTypeError(f"watch: a {type(model).__name__} is not a model; give a PyTorch or MLX module")
    if growth is not None and not (isinstance(growth, numbers.Real) and 1 <= growth < math.inf):
        raise ShapeError(f"watch: growth is {growth!r}; give a factor of 1 or more")
    _native.check(_native.full(0, 0, "float64"), min=min, max=max)
    patterns = [ignore] if isinstance(ignore, str) else list(ignore)
    guard, observe = _Guard(min, max, growth), _observe_torch if "torch" in packages else _observe_mlx
    with contextlib.ExitStack() as undo:
        for name, module in {id(named[1]): named for named in model.named_modules()}.values():
            if callable(module) and not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns):
                undo.callback(observe(module, partial(guard.observe, name, type(module).__name__)))
        yield
