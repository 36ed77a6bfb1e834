"""CuPy."""

from typing import Any

import cupy

from truespan._adapters.base import Adapter
from truespan._dtypes import to_numpy
from truespan._errors import OutOfMemory


class CuPyAdapter(Adapter):
    has_streams = True
    has_pool = True
    fills = ("cuda",)

    def export(self, x: Any) -> object:
        # Any dtype and any strides, on whichever device is current. An empty array may have no
        # device of its own, which CuPy writes as -1.
        gpu = x.data.device_id
        return x.data.ptr, x.shape, x.strides, x.dtype, gpu if gpu >= 0 else cupy.cuda.runtime.getDevice()

    def stream(self, gpu: int) -> int:
        return int(cupy.cuda.get_current_stream(gpu).ptr)

    def empty(self, shape: tuple[int, ...], dtype: str, gpu: int | None) -> Any:
        try:
            with cupy.cuda.Device(gpu):
                return cupy.empty(shape, to_numpy(dtype))
        except cupy.cuda.memory.OutOfMemoryError as cause:
            raise OutOfMemory(f"CuPy cannot allocate {dtype}{list(shape)}: {cause}") from None


ADAPTER = CuPyAdapter()
