"""MLX."""

from typing import Any

import mlx.core as mx

from truespan._adapters.base import DLPACK_HOST, DLPACK_METAL, Adapter, OnMetal, dtype_in
from truespan._errors import DTypeError, OutOfMemory, ShapeError

_LONGEST_AXIS = 2**31 - 1


class MlxAdapter(Adapter):
    immutable = True
    # mx.from_dlpack would copy a result. On Metal too, an array is written through its host pointer.
    fills = ("cpu",)

    def export(self, x: Any) -> object:
        # An export under mx.grad would succeed, and silently give zero gradients.
        try:
            mx.async_eval([mx.stop_gradient(x)])
        except ValueError as cause:
            raise DTypeError("the array is being traced; call outside mx.grad, vmap and compile") from cause
        mx.eval(x)
        if x.__dlpack_device__()[0] != DLPACK_METAL:
            return x.__dlpack__(dl_device=DLPACK_HOST)
        mx.synchronize()
        return OnMetal(x.__dlpack__(dl_device=DLPACK_HOST))

    def empty(self, shape: tuple[int, ...], dtype: str, gpu: int | None) -> Any:
        if any(extent > _LONGEST_AXIS for extent in shape):
            raise ShapeError(f"MLX has no axes as long as {list(shape)}; pass the input through ts.asarray")
        array = mx.zeros(shape, dtype_in(mx, "bool_" if dtype == "bool" else dtype), stream=mx.cpu)
        try:
            mx.eval(array)
        except (MemoryError, RuntimeError) as cause:
            raise OutOfMemory(f"MLX cannot allocate {dtype}{list(shape)}: {cause}") from None
        return array


ADAPTER = MlxAdapter()
