"""Dtypes by name. NumPy's names are the common ground of all frameworks."""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import TYPE_CHECKING, Any

from truespan._errors import DTypeError

if TYPE_CHECKING:
    import numpy as np

_SHORT_NAMES = {
    "bool": ("bool", 1),
    "bf16": ("bfloat16", 2),
    **{f"f{bits}": (f"float{bits}", bits // 8) for bits in (16, 32, 64)},
    **{f"i{bits}": (f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)},
}
# Grows as dtypes are met, so that the name of any array's dtype is also an argument.
_SIZES = dict(_SHORT_NAMES.values()) | {"complex64": 8, "float8_e4m3fn": 1, "float8_e5m2": 1}
# NumPy cannot make a structured dtype from its name, so those that were met are kept.
_NUMPY_DTYPES: dict[str, np.dtype[Any]] = {}
_PYTHON_TYPES: dict[object, str] = {bool: "bool", int: "int64", float: "float64"}


class DType(str):
    """A dtype's name, such as ``"float32"``. It equals any framework's form of the same dtype."""

    __module__ = "truespan"
    __slots__ = ()

    @property
    def name(self) -> str:
        """The name as a plain string."""
        return str.__str__(self)

    @property
    def itemsize(self) -> int:
        """Bytes in one element."""
        return identify(self)[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's form, under the name by which NumPy and JAX look for it."""
        return to_numpy(self.name)

    def __eq__(self, other: object) -> bool:
        # The cache of `identify` compares its keys, so it must not be asked about this class.
        if isinstance(other, DType):
            return self.name == other.name
        try:
            return self.name == identify(other)[0]
        except TypeError:
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def named(name: str, size: int) -> DType:
    """The dtype of a tensor."""
    _SIZES[name] = size
    return DType(name)


@functools.lru_cache(maxsize=256, typed=True)
def identify(dtype: Any) -> tuple[str, int]:
    """The name and the item size of a dtype in any framework's form."""
    if isinstance(dtype, str):
        return _identify_name(str.__str__(dtype))
    if dtype in _PYTHON_TYPES:
        return _identify_name(_PYTHON_TYPES[dtype])
    kind = type(dtype)
    if (kind.__module__, kind.__name__) == ("torch", "dtype"):
        return str(dtype).removeprefix("torch."), dtype.itemsize
    if (kind.__module__, kind.__name__) == ("mlx.core", "Dtype"):
        return str(dtype).removeprefix("mlx.core."), dtype.size
    # NumPy's dtypes, and the scalar types of NumPy, ml_dtypes and JAX.
    lineage = dtype.__mro__ + kind.__mro__ if isinstance(dtype, type) else kind.__mro__
    if any(base.__module__.partition(".")[0] in ("numpy", "jax") for base in lineage):
        import numpy as np

        return _identify_numpy(np.dtype(dtype))
    raise DTypeError(f"{dtype!r} is not a dtype; give a name such as 'float32', or a framework's dtype")


def _identify_name(name: str) -> tuple[str, int]:
    if name in _SIZES:
        return name, _SIZES[name]
    if name in _SHORT_NAMES:
        return _SHORT_NAMES[name]
    raise DTypeError(f"unknown dtype {name!r}; use one of {', '.join(_SHORT_NAMES)}, or its long name")


def _identify_numpy(dtype: np.dtype[Any]) -> tuple[str, int]:
    if dtype.hasobject or dtype.itemsize not in (1, 2, 4, 8):
        raise DTypeError(f"{dtype} is not plain data of 1, 2, 4 or 8 bytes; convert it with astype")
    name = str(dtype) if dtype.isnative else f"byte-swapped {dtype.newbyteorder()}"
    _NUMPY_DTYPES.setdefault(name, dtype)
    return name, dtype.itemsize


@functools.cache
def to_numpy(name: str) -> np.dtype[Any]:
    """NumPy's form of a dtype."""
    import numpy as np

    if name in _NUMPY_DTYPES:
        return _NUMPY_DTYPES[name]
    with contextlib.suppress(TypeError):
        return np.dtype(name)
    with contextlib.suppress(ImportError, AttributeError):
        extension: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
        return extension
    raise DTypeError(f"NumPy has no {name}; install ml_dtypes, or cast with copy")


def element_bits(value: Any, name: str) -> int:
    """The bytes of `value` as one element of a dtype that truespan only moves."""
    import numpy as np

    try:
        element = np.array(value, dtype=to_numpy(name)).reshape(())
    except (TypeError, ValueError, OverflowError) as cause:
        raise DTypeError(f"{value!r} is not a value of {name}: {cause}") from cause
    return int.from_bytes(element.tobytes(), "little")
