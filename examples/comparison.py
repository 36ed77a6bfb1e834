"""What the three model examples share: their arguments, seeded weights, and the comparison."""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import truespan as ts

# The most that an element may differ from PyTorch's, as a share of the largest. In bf16 the two round at
# different places, and one rounding is up to 2^-8.
TOLERANCES = {"float32": 1e-5, "bfloat16": 2e-2}

Tensors = dict[str, Any]


@dataclass
class Example:
    """A model's inputs and weights, which lie in `ts.Tensor`s on one device."""

    device: str
    full: bool
    tensors: Tensors = field(default_factory=dict)

    @staticmethod
    def from_arguments(description: str | None) -> "Example":
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--device", default="cpu", help="cpu, cuda or wgpu")
        parser.add_argument("--full", action="store_true", help="the real model's size, in bf16")
        return Example(**vars(parser.parse_args()))

    @property
    def dtype(self) -> str:
        return "bfloat16" if self.full else "float32"

    def draw(self, name: str, *shape: int, spread: float = 1.0, mean: float = 0.0) -> None:
        x = ts.random.normal(shape, seed=len(self.tensors), dtype=self.dtype, device=self.device)
        self.tensors[name] = ts.add(ts.multiply(x, spread, out=x), mean, out=x)

    def layer(self, name: str, *shape: int) -> None:
        """A weight that keeps its input's spread, and a bias."""
        self.draw(name, *shape, spread=math.prod(shape[1:]) ** -0.5)
        self.draw(f"{name}.bias", shape[0], spread=0.1)

    def norm(self, name: str, width: int) -> None:
        self.draw(name, width, spread=0.1, mean=1.0)
        self.draw(f"{name}.bias", width, spread=0.1)

    def rope_tables(self, grids: Sequence[tuple[int, ...]], pairs: int) -> None:
        """`cos` and `sin`, as [tokens, 1, pairs], for packed grids whose axes share the pairs equally."""
        each = pairs // len(grids[0])
        places = torch.cat([torch.cartesian_prod(*map(torch.arange, grid)) for grid in grids]).double()
        angles = (places[:, :, None] * 10_000 ** -(torch.arange(each) / each)).reshape(-1, 1, pairs)
        for name, table in {"cos": angles.cos(), "sin": angles.sin()}.items():
            self.tensors[name] = ts.asarray(table.float(), self.device)

    def compare(self, ours: Callable[[Tensors], Any], theirs: Callable[[Tensors], Any]) -> int:
        """Runs both forms of the model, and returns the exit status."""
        # By default cuDNN rounds the factors of an f32 conv to 10 bits.
        torch.backends.cudnn.allow_tf32 = False
        shared = {name: to_torch(x) for name, x in self.tensors.items()}
        seen, our_seconds = self.timed(lambda: ours(self.tensors))
        expected, their_seconds = self.timed(lambda: theirs(shared))
        parts = [x.reshape(-1).split(2**26) for x in (to_torch(ts.check(seen, name="the output")), expected)]
        difference = max(float((a.float() - b.float()).abs().max()) for a, b in zip(*parts, strict=True))
        share = difference / max(float(part.abs().max()) for part in parts[1])
        print(f"{self.dtype}{list(seen.shape)} on {self.device}")
        print(f"First call: truespan {our_seconds:.2f} s, PyTorch {their_seconds:.2f} s")
        print(f"Largest difference from PyTorch, as a share of the largest value: {share:.1e}")
        return 0 if seen.shape == expected.shape and share < TOLERANCES[self.dtype] else 1

    def timed(self, model: Callable[[], Any]) -> tuple[Any, float]:
        began = time.perf_counter()
        result = model()
        ts.synchronize(self.device)
        return result, time.perf_counter() - began


def to_torch(x: ts.Tensor) -> Any:
    """PyTorch shares the memory of every device but wgpu."""
    return torch.from_dlpack(ts.asarray(x, "cpu") if x.device.startswith("wgpu") else x)


def torch_rope(x: Any, cos: Any, sin: Any) -> Any:
    pairs = cos.shape[-1]
    a, b, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
    return torch.cat([(a * cos - b * sin).to(x.dtype), (b * cos + a * sin).to(x.dtype), rest], -1)
