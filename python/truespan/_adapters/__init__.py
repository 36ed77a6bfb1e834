"""One adapter for each framework. An adapter loads when its framework's first array arrives."""

import functools
import importlib

from truespan._adapters.base import Adapter
from truespan._errors import DTypeError

# By the package and the name of an array's class, or of one of its bases.
_MODULES = {
    ("numpy", "ndarray"): "numpy",
    ("numpy", "generic"): "numpy",
    ("torch", "Tensor"): "torch",
    ("mlx", "array"): "mlx",
    ("cupy", "ndarray"): "cupy",
    ("jax", "Array"): "jax",
    ("jax", "Tracer"): "jax",
}
_ANY_DLPACK_PRODUCER = Adapter()


@functools.lru_cache(maxsize=256)
def adapter_for(kind: type) -> Adapter:
    """The adapter for arrays of a class."""
    for base in kind.__mro__:
        if module := _MODULES.get((base.__module__.partition(".")[0], base.__name__)):
            adapter: Adapter = importlib.import_module(f"{__name__}.{module}").ADAPTER
            adapter.admit(kind)
            return adapter
    if hasattr(kind, "__dlpack__") and hasattr(kind, "__dlpack_device__"):
        return _ANY_DLPACK_PRODUCER
    raise DTypeError(
        f"the type {kind.__name__} is not an array; give a NumPy, PyTorch, MLX, CuPy or JAX array"
    )
