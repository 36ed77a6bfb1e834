"""truespan itself, through its Python package."""

from __future__ import annotations

from typing import Any, ClassVar

from dialect import COMMON, SMALL, Dialect, Point, attentions


class Truespan(Dialect):
    name = "truespan"
    imports = "import numpy, truespan as xp\ndevice = '{device}'"
    arange = "numpy.arange(count)"
    cast = "xp.copy(xp.asarray(values(level).astype('float32'), device), dtype)"
    ones = "xp.full({shape}, 1, {dtype}, device=device)"
    listed = "xp.asarray(numpy.array({values}, {dtype}), device)"
    broadcast = "{array}.broadcast_to({shape})"
    dirty = "xp.full({shape}, -1, {dtype}, device=device)"
    ops: ClassVar = {
        **COMMON,
        **attentions("xp.attention({q}, {k}, {k}, mask={mask})"),
        **{f"conv{rank}d": "xp.conv(x, w, padding=1)" for rank in (1, 2, 3)},
        **{
            name: f"xp.{name}(x)"
            for name in ("sigmoid", "silu", "gelu", "copy", "softmax", "layer_norm", "rms_norm")
        },
        **{name: f"xp.{name}(x, 2, stride=1)" for name in ("max_pool", "avg_pool")},
        "linear": "xp.linear(x, w, bias)",
        "depthwise": "xp.conv(x, w, padding=1, groups=2)",
        "founding-patch-embed": "xp.conv(x, w, stride=(2, 14, 14))",
        "conv_transpose": "xp.conv_transpose(x, w, stride=2)",
        "merge_attention": "xp.merge_attention([a, a], [lse, lse])",
        "cast": "xp.copy(x, {dtype})",
        "concat": "xp.concat([a, b], 1)",
        "scatter": "xp.scatter(x, indices, updates)",
        "full": "xp.full(shape, 3, {dtype}, device=device)",
        "arange": "xp.arange(shape[0], device=device)",
        "upsample": "xp.upsample(x, 2)",
        "linear-upsample": "xp.upsample(x, 2, mode='linear')",
        "group_norm": "xp.group_norm(x, 2)",
        "rope": "xp.rope(x, cos, sin)",
    }

    def __init__(self, device: str) -> None:
        super().__init__(device)
        on_host = "xp.asarray(numpy.empty((rows, stride), dtype))"
        self.parent = on_host if device == "cpu" else "xp.full((rows, stride), 0, dtype, device=device)"

    def dtype(self, name: str) -> str:
        return repr(name)

    def describe(self) -> dict[str, Any]:
        ts = self.names["xp"]
        name = ts.full((), 0, "int32", device=self.device).device
        device = next(device for device in ts.devices() if device == name)
        is_host = name == "cpu" or "software" in device.detail
        return {
            "versions": {self.name: ts.__version__},
            "hardware": f"{device.hardware} ({device.detail})",
            "free_memory": None if is_host else device.free_memory,
            "is_slow": is_host,
            "has_lazy_memory": name == "cpu",
        }

    def wait(self, result: Any) -> None:
        self.names["xp"].synchronize(self.device)

    def read(self, array: Any, points: list[Point]) -> list[Any]:
        ts = self.names["xp"]
        if array.size < SMALL or (self.device == "cpu" and array.dtype != "bfloat16"):
            # NumPy alone has no bfloat16.
            array = ts.asarray(array, "cpu")
            return super().read(
                (ts.copy(array, "float32") if array.dtype == "bfloat16" else array).numpy(), points
            )
        gathered = ts.concat([array[(*point, None)] for point in points])
        return self.read(gathered, [(at,) for at in range(len(points))])


DIALECT = Truespan
