from collections.abc import Callable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, Literal, ParamSpec, SupportsFloat, SupportsIndex, TypeAlias, TypeVar, final

from numpy.typing import NDArray

from truespan._dtypes import DType

_Array = TypeVar("_Array")
_Arguments = ParamSpec("_Arguments")

_Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Widths: TypeAlias = SupportsIndex | Sequence[_Ints]
_Index: TypeAlias = SupportsIndex | slice | EllipsisType | None
_PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
# A name, or a dtype of NumPy, ml_dtypes, PyTorch, MLX or JAX.
_DTypeLike: TypeAlias = object
# A name, or anything that prints as one, such as a torch.device.
_DeviceLike: TypeAlias = object

__all__ = [
    "Plan",
    "Tensor",
    "__version__",
    "asarray",
    "attention",
    "check",
    "command_line",
    "conv",
    "copy",
    "explain",
    "full",
    "limits",
    "linear",
    "matmul",
    "normal",
    "pad",
    "synchronize",
    "usable_devices",
]

__version__: str

@final
class Tensor:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def device(self) -> str: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def T(self) -> Tensor: ...
    def reshape(self, *shape: _Ints) -> Tensor: ...
    def transpose(self, *axes: _Ints | None) -> Tensor: ...
    def broadcast_to(self, *shape: _Ints) -> Tensor: ...
    def numpy(self) -> NDArray[Any]: ...
    def item(self) -> Any: ...
    def __getitem__(self, key: _Index | tuple[_Index, ...], /) -> Tensor: ...
    def __setitem__(self, key: _Index | tuple[_Index, ...], value: object, /) -> None: ...
    def __matmul__(self, other: Any, /) -> Tensor: ...
    def __rmatmul__(self, other: _Array, /) -> _Array: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __len__(self) -> int: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __index__(self) -> int: ...
    def __float__(self) -> float: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Plan:
    @property
    def kernel(self) -> str: ...
    @property
    def launches(self) -> int: ...
    @property
    def scratch_bytes(self) -> int: ...
    @property
    def host_scratch_bytes(self) -> int: ...
    @property
    def streamed(self) -> bool: ...
    @property
    def window_bytes(self) -> int: ...
    @property
    def transfer_bytes(self) -> int: ...
    @property
    def device(self) -> str: ...

@final
class limits:
    def __new__(
        cls,
        *,
        scratch: SupportsIndex | None = None,
        window: SupportsIndex | None = None,
        buffer: SupportsIndex | None = None,
        grid: SupportsIndex | None = None,
    ) -> limits: ...
    def __enter__(self) -> limits: ...
    def __exit__(self, *_exception: object) -> None: ...

def explain(
    op: Callable[_Arguments, object], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Plan: ...
def command_line(arguments: Sequence[str]) -> int: ...
def synchronize(device: _DeviceLike) -> None: ...
def usable_devices() -> list[tuple[str, tuple[str, str, int, int]]]: ...
def check(
    x: _Array,
    *,
    min: SupportsFloat | None = None,
    max: SupportsFloat | None = None,
    name: str | None = None,
    device: _DeviceLike = None,
) -> _Array: ...
def asarray(x: Any, device: _DeviceLike = None, *, out: Any = None) -> Tensor: ...
def copy(x: _Array, dtype: _DTypeLike = None, *, out: Any = None, device: _DeviceLike = None) -> _Array: ...
def pad(
    x: _Array,
    widths: _Widths | Mapping[int, _Ints],
    mode: _PadMode = "constant",
    value: object = 0,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def full(
    shape: _Ints, value: object, dtype: _DTypeLike, *, out: Any = None, device: _DeviceLike = None
) -> Tensor: ...
def normal(
    shape: _Ints,
    *,
    seed: SupportsIndex,
    offset: SupportsIndex = 0,
    dtype: _DTypeLike = "float32",
    out: Any = None,
    device: _DeviceLike = None,
) -> Tensor: ...
def matmul(a: _Array, b: Any, *, out: Any = None, device: _DeviceLike = None) -> _Array: ...
def linear(x: _Array, w: Any, bias: Any = None, *, out: Any = None, device: _DeviceLike = None) -> _Array: ...
def conv(
    x: _Array,
    w: Any,
    bias: Any = None,
    *,
    stride: _Ints = 1,
    padding: _Widths = 0,
    dilation: _Ints = 1,
    groups: SupportsIndex = 1,
    padding_mode: _PadMode = "constant",
    layout: Literal["channels_first", "channels_last"] = "channels_first",
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def attention(
    q: _Array,
    k: Any,
    v: Any,
    *,
    scale: SupportsFloat | None = None,
    causal: bool | Literal["top_left", "bottom_right"] = False,
    mask: Any = None,
    window: tuple[int, int] | None = None,
    softcap: SupportsFloat | None = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k: Any = None,
    layout: Literal["bhsd", "bshd", "thd"] = "bhsd",
    return_lse: bool = False,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
