"""PyTorch. Its `mps` device has not been tried."""

from __future__ import annotations

from typing import Any, ClassVar

from dialect import COMMON, SMALL, Dialect, Point, attentions

BACK_ENDS = {
    "flash": "FLASH_ATTENTION",
    "efficient": "EFFICIENT_ATTENTION",
    "cudnn": "CUDNN_ATTENTION",
    "math": "MATH",
}


class Torch(Dialect):
    name = "PyTorch"
    imports = (
        "import torch as xp, torch.nn.functional as F, torch.nn.attention as sdpa\n"
        "xp.set_default_device('{device}')\n"
        "xp.backends.cudnn.allow_tf32 = False"
    )
    cast = "values(level).to(dtype)"
    listed = "xp.tensor({values}, dtype={dtype})"
    peaks: ClassVar = {"cuda": "xp.cuda.max_memory_reserved()", "mps": "xp.mps.driver_allocated_memory()"}
    ops: ClassVar = {
        **COMMON,
        **attentions("F.scaled_dot_product_attention({q}, {k}, {k}, {mask})"),
        **{f"conv{rank}d": f"F.conv{rank}d(x, w, padding=1)" for rank in (1, 2, 3)},
        **{f"reflect-pad{rank}d": f"F.pad(x, (1, 1) * {rank}, 'reflect')" for rank in (1, 2, 3)},
        **{name: f"F.{name}(x)" for name in ("sigmoid", "silu", "gelu")},
        **{name: f"xp.a{name}(x, -1)" for name in ("max", "min")},
        "equal": "xp.eq(a, b)",
        "linear": "F.linear(x, w, bias)",
        "depthwise": "F.conv2d(x, w, padding=1, groups=2)",
        "founding-patch-embed": "F.conv3d(x, w, stride=(2, 14, 14))",
        "conv_transpose": "F.conv_transpose2d(x, w, stride=2)",
        "copy": "x.clone()",
        "cast": "x.to({dtype})",
        "pad": "F.pad(x, (1, 2))",
        "founding-pad": "F.pad(x, (0, 13))",
        "edge-pad2d": "F.pad(x, (1, 1) * 2, 'replicate')",
        "take": "x.index_select(0, indices)",
        "scatter": "x.index_copy(0, indices.long(), updates)",
        "upsample": "F.interpolate(x, scale_factor=2)",
        "linear-upsample": "F.interpolate(x, scale_factor=2, mode='bilinear')",
        "max_pool": "F.max_pool2d(x, 2, 1)",
        "avg_pool": "F.avg_pool2d(x, 2, 1)",
        "softmax": "F.softmax(x, -1)",
        "layer_norm": "F.layer_norm(x, x.shape[-1:])",
        "rms_norm": "F.rms_norm(x, x.shape[-1:], eps=1e-6)",
        "group_norm": "F.group_norm(x, 2)",
    }

    def dtype(self, name: str) -> str:
        return f"xp.{name}"

    def call(self, trial: dict[str, Any]) -> str:
        call, back_end = super().call(trial), BACK_ENDS.get(trial["back_end"])
        return f"with sdpa.sdpa_kernel(sdpa.SDPBackend.{back_end}):\n    {call}" if back_end else call

    def describe(self) -> dict[str, Any]:
        torch = self.names["xp"]
        versions = {self.name: str(torch.__version__)}
        if self.device != "cuda":
            return {
                "versions": versions,
                "is_slow": self.device == "cpu",
                "has_lazy_memory": self.device == "cpu",
            }
        hardware = torch.cuda.get_device_name()
        versions |= {"CUDA": str(torch.version.cuda), "cuDNN": str(torch.backends.cudnn.version())}
        return {
            "versions": versions,
            "hardware": hardware,
            "free_memory": torch.cuda.mem_get_info()[0],
            "is_slow": False,
        }

    def module(self) -> Any:
        return getattr(self.names["xp"], self.device)

    def limit(self, memory: int) -> None:
        if self.device != "cpu":
            gpu = self.module()
            total = gpu.mem_get_info()[1] if self.device == "cuda" else gpu.recommended_max_memory()
            gpu.set_per_process_memory_fraction(min(memory / total, 1.0))

    def release(self) -> None:
        if self.device != "cpu":
            self.module().empty_cache()

    def wait(self, result: Any) -> None:
        self.module().synchronize()

    def read(self, array: Any, points: list[Point]) -> list[Any]:
        torch = self.names["xp"]
        # The default device is a Python hook on every subscript.
        with torch._C.DisableTorchFunction():
            if array.is_cpu or (array.numel() < SMALL and array.is_contiguous()):
                array = (
                    array.float() if array.dtype == torch.bfloat16 and array.numel() < SMALL else array
                ).cpu()
                array = array if array.dtype == torch.bfloat16 else array.numpy()
            return super().read(array, points)


DIALECT = Torch
