"""MLX. Its GPU has not been tried."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy

from dialect import COMMON, Dialect, Point, attentions


def padded(rank: int, mode: str) -> str:
    return f"xp.pad(x, [(0, 0)] + [(1, 1)] * {rank} + [(0, 0)], '{mode}')"


class Mlx(Dialect):
    name = "MLX"
    imports = "import mlx.core as xp, mlx.nn as nn\nxp.set_default_device(xp.{device})"
    parent = "xp.zeros((rows, stride), dtype)"
    # An assignment would copy the whole parent, so rows are written through its buffer.
    write_row = (
        "memoryview(whole).cast('B')[row * stride * dense.itemsize:][:width * dense.itemsize]"
        " = bytes(dense[row])"
    )
    dirty = "xp.eval(xp.full({shape}, -1, dtype={dtype}))"
    peaks: ClassVar = {"gpu": "xp.get_peak_memory()"}
    ops: ClassVar = {
        **COMMON,
        **attentions(
            "xp.fast.scaled_dot_product_attention({q}, {k}, {k}, scale=q.shape[-1] ** -0.5, mask={mask})"
        ),
        **{f"conv{rank}d": f"xp.conv{rank}d(x, w, padding=1)" for rank in (1, 2, 3)},
        **{f"reflect-pad{rank}d": padded(rank, "reflect") for rank in (1, 2, 3)},
        **{name: f"nn.{name}(x)" for name in ("sigmoid", "silu", "gelu")},
        "edge-pad2d": padded(2, "edge"),
        "linear": "xp.addmm(bias, x, w.T)",
        "depthwise": "xp.conv2d(x, w, padding=1, groups=2)",
        "founding-patch-embed": "xp.conv3d(x, w, (2, 14, 14))",
        "conv_transpose": "xp.conv_transpose2d(x, w.swapaxes(0, -1), 2)",
        "copy": "xp.contiguous(x)",
        "byte-cumsum": "xp.cumsum(x, 0)",
        "scatter": "y = x[:]\ny[indices] = updates",
        "upsample": "nn.Upsample(2)(x)",
        "linear-upsample": "nn.Upsample(2, 'linear')(x)",
        "max_pool": "nn.MaxPool2d(2, 1)(x)",
        "avg_pool": "nn.AvgPool2d(2, 1)(x)",
        "softmax": "xp.softmax(x, -1)",
        "layer_norm": "xp.fast.layer_norm(x, None, None, 1e-5)",
        "rms_norm": "xp.fast.rms_norm(x, None, 1e-6)",
        "group_norm": "nn.GroupNorm(2, 2, affine=False, pytorch_compatible=True)(x)",
    }

    def describe(self) -> dict[str, Any]:
        mx = self.names["xp"]
        found: dict[str, Any] = {"versions": {self.name: mx.__version__}}
        if self.device == "gpu":
            found |= {"hardware": mx.device_info().get("device_name"), "is_slow": False}
        return found

    def limit(self, memory: int) -> None:
        self.names["xp"].set_memory_limit(memory)

    def release(self) -> None:
        self.names["xp"].clear_cache()

    def wait(self, result: Any) -> None:
        self.names["xp"].eval(result)

    def read(self, array: Any, points: list[Point]) -> list[Any]:
        mx = self.names["xp"]
        if array.dtype == mx.bfloat16:
            halves = super().read(numpy.asarray(array.view(mx.uint16)), points)
            return list((numpy.array(halves, "u4") << 16).view("f4").tolist())
        return super().read(numpy.asarray(array), points)


DIALECT = Mlx
