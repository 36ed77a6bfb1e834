from collections.abc import Callable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import (
    Any,
    ClassVar,
    Literal,
    ParamSpec,
    SupportsFloat,
    SupportsIndex,
    TypeAlias,
    TypeVar,
    final,
    overload,
)

from numpy.typing import NDArray

from truespan._dtypes import DType

_Array = TypeVar("_Array")
_Arguments = ParamSpec("_Arguments")

_Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Widths: TypeAlias = SupportsIndex | Sequence[_Ints]
_Index: TypeAlias = SupportsIndex | slice | EllipsisType | None
_PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
_Layout: TypeAlias = Literal["channels_first", "channels_last"]
_Heads: TypeAlias = Literal["bhsd", "bshd", "thd"]
# A name, or a dtype of NumPy, ml_dtypes, PyTorch, MLX or JAX.
_DTypeLike: TypeAlias = object
# A name, or anything that prints as one, such as a torch.device.
_DeviceLike: TypeAlias = object

__all__ = [
    "AtenBound",
    "Gate",
    "Gates",
    "Plan",
    "Tensor",
    "__version__",
    "abs",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "asarray",
    "attention",
    "avg_pool",
    "check",
    "clip",
    "command_line",
    "concat",
    "conv",
    "conv_bound",
    "conv_transpose",
    "conv_transpose_bound",
    "copy",
    "cumsum",
    "divide",
    "equal",
    "exp",
    "explain",
    "full",
    "gelu",
    "greater",
    "greater_equal",
    "group_norm",
    "integers",
    "layer_norm",
    "less",
    "less_equal",
    "limits",
    "linear",
    "log",
    "matmul",
    "max",
    "max_pool",
    "maximum",
    "mean",
    "measure",
    "merge_attention",
    "min",
    "minimum",
    "multiply",
    "negative",
    "normal",
    "not_equal",
    "pad",
    "parts",
    "placeholder",
    "rms_norm",
    "rope",
    "scatter",
    "sigmoid",
    "silu",
    "softmax",
    "split",
    "sqrt",
    "subtract",
    "sum",
    "synchronize",
    "take",
    "tanh",
    "uniform",
    "unlimited",
    "upsample",
    "usable_devices",
    "verify",
    "where",
    "window_limit",
    "writable",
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
    def __numpy_dtype__(self) -> Any: ...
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
    def __eq__(self, other: Any, /) -> Any: ...
    def __ne__(self, other: Any, /) -> Any: ...
    def __lt__(self, other: Any, /) -> Any: ...
    def __le__(self, other: Any, /) -> Any: ...
    def __gt__(self, other: Any, /) -> Any: ...
    def __ge__(self, other: Any, /) -> Any: ...
    def __hash__(self) -> int: ...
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
def verify(
    op: object, args: tuple[Any, ...], kwargs: dict[str, Any], results: Sequence[Any], tf32: bool
) -> int: ...
def measure(op: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[int, ...], int]: ...
def parts(
    op: object, args: tuple[Any, ...], kwargs: dict[str, Any], window: int
) -> list[tuple[list[tuple[int, int]], list[list[tuple[int, int]]]]]: ...
def conv_bound(x: Sequence[int], w: Sequence[int], stride: int, padding: int) -> float: ...
def conv_transpose_bound(x: Sequence[int], w: Sequence[int], stride: int, dilation: int) -> float: ...

@final
class AtenBound:
    Norm: ClassVar[AtenBound]
    RmsNorm: ClassVar[AtenBound]
    Product: ClassVar[AtenBound]
    AddedProduct: ClassVar[AtenBound]
    Linear: ClassVar[AtenBound]
    StackedFactors: ClassVar[AtenBound]
    Conv: ClassVar[AtenBound]
    Pad: ClassVar[AtenBound]
    Concat: ClassVar[AtenBound]
    Attention: ClassVar[AtenBound]
    MultiHead: ClassVar[AtenBound]
    Softmax: ClassVar[AtenBound]
    Upsample: ClassVar[AtenBound]
    AvgPool: ClassVar[AtenBound]
    MaxPool: ClassVar[AtenBound]
    AdaptiveMaxPool: ClassVar[AtenBound]
    def __call__(self, *args: Any, **options: Any) -> float: ...

@final
class Gates:
    open_for: tuple[dict[str, Any], int, bool] | None
    def __new__(cls, thread: object) -> Gates: ...
    @staticmethod
    def close() -> None: ...

@final
class Gate:
    def __new__(
        cls,
        gates: Gates,
        name: str | None,
        bound: object,
        hook: Callable[..., Any],
        exit: tuple[Callable[..., Any], Sequence[object], Sequence[object]],
    ) -> Gate: ...
    @staticmethod
    def entry_address() -> int: ...
    def __call__(self, *args: Any, **options: Any) -> Any: ...

def placeholder(shape: Sequence[int], strides: Sequence[int], dtype: object) -> Tensor: ...
def writable(array: Any) -> Tensor: ...
def window_limit() -> int: ...
def unlimited(work: Callable[[], Any]) -> Any: ...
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
    layout: _Layout = "channels_first",
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
@overload
def attention(
    q: _Array,
    k: Any,
    v: Any,
    *,
    scale: SupportsFloat | None = None,
    causal: bool | Literal["top_left", "bottom_right"] = False,
    mask: Any = None,
    window: tuple[int | None, int | None] | None = None,
    softcap: SupportsFloat | None = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k: Any = None,
    layout: _Heads = "bhsd",
    return_lse: Literal[False] = False,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
@overload
def attention(
    q: _Array,
    k: Any,
    v: Any,
    *,
    scale: SupportsFloat | None = None,
    causal: bool | Literal["top_left", "bottom_right"] = False,
    mask: Any = None,
    window: tuple[int | None, int | None] | None = None,
    softcap: SupportsFloat | None = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k: Any = None,
    layout: _Heads = "bhsd",
    return_lse: Literal[True],
    out: Any = None,
    device: _DeviceLike = None,
) -> tuple[_Array, _Array]: ...
@overload
def merge_attention(
    outputs: Sequence[_Array],
    lses: Sequence[Any],
    *,
    layout: _Heads | None = None,
    return_lse: Literal[False] = False,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
@overload
def merge_attention(
    outputs: Sequence[_Array],
    lses: Sequence[Any],
    *,
    layout: _Heads | None = None,
    return_lse: Literal[True],
    out: Any = None,
    device: _DeviceLike = None,
) -> tuple[_Array, _Array]: ...
def rope(
    x: _Array, cos: Any, sin: Any, *, interleaved: bool = False, out: Any = None, device: _DeviceLike = None
) -> _Array: ...
def conv_transpose(
    x: _Array,
    w: Any,
    bias: Any = None,
    *,
    stride: _Ints = 1,
    padding: _Widths = 0,
    output_padding: _Ints = 0,
    dilation: _Ints = 1,
    groups: SupportsIndex = 1,
    layout: _Layout = "channels_first",
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def upsample(
    x: _Array,
    scale: SupportsFloat | Sequence[SupportsFloat],
    *,
    mode: Literal["nearest", "linear"] = "nearest",
    layout: _Layout = "channels_first",
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def max_pool(
    x: _Array,
    kernel: _Ints,
    *,
    stride: _Ints | None = None,
    padding: _Widths = 0,
    layout: _Layout = "channels_first",
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def avg_pool(
    x: _Array,
    kernel: _Ints,
    *,
    stride: _Ints | None = None,
    padding: _Widths = 0,
    layout: _Layout = "channels_first",
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def concat(
    arrays: Sequence[_Array], axis: SupportsIndex = 0, *, out: Any = None, device: _DeviceLike = None
) -> _Array: ...
def split(x: _Array, sections_or_indices: _Ints, axis: SupportsIndex = 0) -> list[_Array]: ...
def take(
    x: _Array, indices: Any, axis: SupportsIndex = 0, *, out: Any = None, device: _DeviceLike = None
) -> _Array: ...
def scatter(
    x: _Array,
    indices: Any,
    updates: Any,
    axis: SupportsIndex = 0,
    reduce: Literal["add"] | None = None,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def arange(
    n: SupportsIndex, dtype: _DTypeLike = "int64", *, out: Any = None, device: _DeviceLike = None
) -> Tensor: ...
def uniform(
    shape: _Ints,
    *,
    seed: SupportsIndex,
    offset: SupportsIndex = 0,
    dtype: _DTypeLike = "float32",
    out: Any = None,
    device: _DeviceLike = None,
) -> Tensor: ...
def integers(
    low: SupportsIndex,
    high: SupportsIndex,
    shape: _Ints,
    *,
    seed: SupportsIndex,
    offset: SupportsIndex = 0,
    dtype: _DTypeLike = "int64",
    out: Any = None,
    device: _DeviceLike = None,
) -> Tensor: ...
def softmax(
    x: _Array, axis: SupportsIndex = -1, *, out: Any = None, device: _DeviceLike = None
) -> _Array: ...
def layer_norm(
    x: _Array,
    weight: Any = None,
    bias: Any = None,
    eps: SupportsFloat = 1e-5,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def rms_norm(
    x: _Array, weight: Any = None, eps: SupportsFloat = 1e-6, *, out: Any = None, device: _DeviceLike = None
) -> _Array: ...
def group_norm(
    x: _Array,
    groups: SupportsIndex,
    weight: Any = None,
    bias: Any = None,
    eps: SupportsFloat = 1e-5,
    *,
    layout: _Layout = "channels_first",
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def sum(
    x: _Array,
    axis: _Ints | None = None,
    keepdims: bool = False,
    dtype: _DTypeLike = None,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def mean(
    x: _Array,
    axis: _Ints | None = None,
    keepdims: bool = False,
    dtype: _DTypeLike = None,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def max(
    x: _Array,
    axis: _Ints | None = None,
    keepdims: bool = False,
    dtype: _DTypeLike = None,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def min(
    x: _Array,
    axis: _Ints | None = None,
    keepdims: bool = False,
    dtype: _DTypeLike = None,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def argmax(
    x: _Array,
    axis: _Ints | None = None,
    keepdims: bool = False,
    dtype: _DTypeLike = None,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def argmin(
    x: _Array,
    axis: _Ints | None = None,
    keepdims: bool = False,
    dtype: _DTypeLike = None,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def any(
    x: _Array,
    axis: _Ints | None = None,
    keepdims: bool = False,
    dtype: _DTypeLike = None,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def all(
    x: _Array,
    axis: _Ints | None = None,
    keepdims: bool = False,
    dtype: _DTypeLike = None,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def cumsum(
    x: _Array,
    axis: SupportsIndex | None = None,
    dtype: _DTypeLike = None,
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def add(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def subtract(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def multiply(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def divide(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def maximum(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def minimum(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def equal(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def not_equal(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def less(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def less_equal(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def greater(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def greater_equal(a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def where(condition: Any, a: Any, b: Any, *, out: Any = None, device: _DeviceLike = None) -> Any: ...
def abs(x: _Array, *, out: Any = None, device: _DeviceLike = None) -> _Array: ...
def negative(x: _Array, *, out: Any = None, device: _DeviceLike = None) -> _Array: ...
def exp(x: _Array, *, out: Any = None, device: _DeviceLike = None) -> _Array: ...
def log(x: _Array, *, out: Any = None, device: _DeviceLike = None) -> _Array: ...
def sqrt(x: _Array, *, out: Any = None, device: _DeviceLike = None) -> _Array: ...
def tanh(x: _Array, *, out: Any = None, device: _DeviceLike = None) -> _Array: ...
def sigmoid(x: _Array, *, out: Any = None, device: _DeviceLike = None) -> _Array: ...
def silu(x: _Array, *, out: Any = None, device: _DeviceLike = None) -> _Array: ...
def gelu(
    x: _Array,
    approximate: bool | Literal["none", "tanh"] = "none",
    *,
    out: Any = None,
    device: _DeviceLike = None,
) -> _Array: ...
def clip(
    x: _Array, min: Any = None, max: Any = None, *, out: Any = None, device: _DeviceLike = None
) -> _Array: ...
