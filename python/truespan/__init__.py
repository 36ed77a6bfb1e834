"""Tensor kernels that give the right answer at any size and on any strided view.

Every op takes NumPy, PyTorch, MLX, CuPy and JAX arrays without a copy, and returns the first
array argument's kind on its device.
"""

from truespan import random
from truespan._devices import Device, devices
from truespan._dtypes import DType
from truespan._errors import (
    BadIndex,
    BadTensor,
    DeviceError,
    DTypeError,
    Error,
    LimitError,
    Mismatch,
    OutOfMemory,
    ShapeError,
)
from truespan._native import (
    Plan,
    Tensor,
    __version__,
    asarray,
    attention,
    check,
    conv,
    copy,
    explain,
    full,
    limits,
    linear,
    matmul,
    pad,
    synchronize,
)

__all__ = [
    "BadIndex",
    "BadTensor",
    "DType",
    "DTypeError",
    "Device",
    "DeviceError",
    "Error",
    "LimitError",
    "Mismatch",
    "OutOfMemory",
    "Plan",
    "ShapeError",
    "Tensor",
    "__version__",
    "asarray",
    "attention",
    "check",
    "conv",
    "copy",
    "devices",
    "explain",
    "full",
    "limits",
    "linear",
    "matmul",
    "pad",
    "random",
    "synchronize",
]
