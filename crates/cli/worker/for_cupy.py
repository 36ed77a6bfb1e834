"""CuPy."""

from __future__ import annotations

from typing import Any

from dialect import SMALL, Point
from for_numpy import NumPy


class CuPy(NumPy):
    name = "CuPy"
    imports = "import cupy as xp"

    def describe(self) -> dict[str, Any]:
        cupy = self.names["xp"]
        runtime = cupy.cuda.runtime
        return {
            "versions": {self.name: cupy.__version__, "CUDA": str(runtime.runtimeGetVersion())},
            "hardware": runtime.getDeviceProperties(0)["name"].decode(),
            "free_memory": runtime.memGetInfo()[0],
            "is_slow": False,
        }

    def limit(self, memory: int) -> None:
        self.names["xp"].get_default_memory_pool().set_limit(memory)

    def release(self) -> None:
        self.names["xp"].get_default_memory_pool().free_all_blocks()

    def wait(self, result: Any) -> None:
        self.names["xp"].cuda.runtime.deviceSynchronize()

    def read(self, array: Any, points: list[Point]) -> list[Any]:
        return super().read(array.get() if array.size < SMALL and array.flags.c_contiguous else array, points)


DIALECT = CuPy
