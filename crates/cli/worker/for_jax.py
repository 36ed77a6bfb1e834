"""JAX."""

from __future__ import annotations

import os
import shutil
import subprocess
from typing import Any, ClassVar

from dialect import COMMON, SMALL, Dialect, Point, attentions

POOL = "jax.lax.reduce_window(x, {start}, jax.lax.{join}, (1, 1, 2, 2), (1,) * 4, 'VALID')"
# JAX's attention has the sequence before the heads, and tells a bias from a mask.
ATTENTION = (
    "jax.nn.dot_product_attention({q}.swapaxes(1, 2), *[{k}.swapaxes(1, 2)] * 2, KIND={mask}).swapaxes(1, 2)"
)


class Jax(Dialect):
    name = "JAX"
    # Autotuning tries every kernel on the whole input, which for one large conv takes over a minute.
    imports = (
        "import os; os.environ.setdefault('XLA_FLAGS', '--xla_gpu_autotune_level=0')\n"
        "import jax, jax.numpy as xp, numpy\n"
        "jax.config.update('jax_default_device', jax.devices('{device}')[0])\n"
        "jax.config.update('jax_default_matmul_precision', 'highest')"
    )
    lacked_dtypes = ("int64",)
    # Each op is compiled for each shape, so the tables are left to NumPy.
    arange = "numpy.arange(count)"
    parent = ""
    peaks: ClassVar = {"gpu": "jax.devices('gpu')[0].memory_stats()['peak_bytes_in_use']"}
    ops: ClassVar = {
        **COMMON,
        **{
            label: source.replace("KIND", "bias" if "biased" in label else "mask")
            for label, source in attentions(ATTENTION).items()
        },
        **{f"conv{rank}d": f"jax.lax.conv(x, w, (1,) * {rank}, 'SAME')" for rank in (1, 2, 3)},
        **{name: f"jax.nn.{name}(x)" for name in ("sigmoid", "silu", "softmax")},
        "depthwise": "jax.lax.conv_general_dilated(x, w, (1, 1), 'SAME', feature_group_count=2)",
        "founding-patch-embed": "jax.lax.conv(x, w, (2, 14, 14), 'VALID')",
        "gelu": "jax.nn.gelu(x, approximate=False)",
        "copy": "xp.copy(x)",
        "scatter": "x.at[indices].set(updates)",
        "upsample": "jax.image.resize(x, shape, 'nearest')",
        "linear-upsample": "jax.image.resize(x, shape, 'linear')",
        "max_pool": POOL.format(start="-xp.inf", join="max"),
        "avg_pool": POOL.format(start="0.0", join="add") + " / 4",
    }

    def prepare(self, memory: int | None) -> None:
        # Its pool takes its share at once: grown in steps, it is soon too scattered for a large array.
        # It can be limited only before it starts, and only by a share of the whole GPU.
        if memory and self.device == "gpu" and shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
            total = int(subprocess.check_output(query).split()[0]) * 2**20
            os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", f"{min(memory / total, 0.9):.4f}")
        if self.device == "cpu":
            os.environ.setdefault("JAX_PLATFORMS", "cpu")

    def describe(self) -> dict[str, Any]:
        jax = self.names["jax"]
        found = {"versions": {self.name: jax.__version__}}
        if self.device == "cpu":
            return found
        gpu = jax.devices("gpu")[0]
        free = (gpu.memory_stats() or {}).get("bytes_limit")
        return found | {"hardware": gpu.device_kind, "free_memory": free, "is_slow": False}

    def wait(self, result: Any) -> None:
        result.block_until_ready()

    def read(self, array: Any, points: list[Point]) -> list[Any]:
        numpy = self.names["numpy"]
        if array.size < SMALL or self.device == "cpu":
            return super().read(numpy.asarray(array), points)
        # Each of its subscripts is a kernel, so they go together, in a number that seldom changes.
        padded = points + points[:1] * (-len(points) % 2048)
        return [value.item() for value in numpy.asarray(array[tuple(numpy.array(padded).T)])[: len(points)]]


DIALECT = Jax
