"""One block of the H3 video transformer, in truespan's ops and in PyTorch's.

With --full it takes 109,000 tokens. The exit status is 1 if the two forms differ.
"""

import math
import sys
from typing import Any

import torch.nn.functional as F

import truespan as ts
from comparison import Example, Tensors, torch_rope

DEPTH, ROTATED, EPS = 128, 96, 1e-6


def block(w: Tensors) -> Any:
    x, tokens = w["x"], len(w["x"])
    q, k, v = ts.split(ts.linear(ts.rms_norm(x, w["norm1"]), w["qkv"]).reshape(1, tokens, -1, DEPTH), 3, 2)
    q = ts.rope(ts.rms_norm(q, w["q_norm"]), w["cos"], w["sin"])
    k = ts.rope(ts.rms_norm(k, w["k_norm"]), w["cos"], w["sin"])
    x = ts.add(x, ts.linear(ts.attention(q, k, v, layout="bshd").reshape(tokens, -1), w["out"]))
    gate, value = ts.split(ts.linear(ts.rms_norm(x, w["norm2"]), w["up"]), 2, axis=1)
    return ts.add(x, ts.linear(ts.multiply(ts.silu(gate), value), w["down"]))


def torch_block(w: Tensors) -> Any:
    def norm(x: Any, name: str) -> Any:
        return F.rms_norm(x, x.shape[-1:], w[name], EPS)

    x, tokens = w["x"], len(w["x"])
    q, k, v = F.linear(norm(x, "norm1"), w["qkv"]).reshape(1, tokens, -1, DEPTH).chunk(3, 2)
    q = torch_rope(norm(q, "q_norm"), w["cos"], w["sin"])
    k = torch_rope(norm(k, "k_norm"), w["cos"], w["sin"])
    heads = F.scaled_dot_product_attention(*(part.transpose(1, 2).contiguous() for part in (q, k, v)))
    x = x + F.linear(heads.transpose(1, 2).reshape(tokens, -1), w["out"])
    gate, value = F.linear(norm(x, "norm2"), w["up"]).chunk(2, 1)
    return x + F.linear(F.silu(gate) * value, w["down"])


def main() -> int:
    example = Example.from_arguments(__doc__)
    grid, width, heads, hidden = ((109, 25, 40), 5376, 56, 14336) if example.full else ((3, 7, 9), 96, 2, 256)
    example.draw("x", math.prod(grid), width)
    example.norm("norm1", width)
    example.layer("qkv", 3 * heads * DEPTH, width)
    example.norm("q_norm", DEPTH)
    example.norm("k_norm", DEPTH)
    example.layer("out", width, heads * DEPTH)
    example.norm("norm2", width)
    example.layer("up", 2 * hidden, width)
    example.layer("down", width, hidden)
    example.rope_tables([grid], ROTATED // 2)
    return example.compare(block, torch_block)


if __name__ == "__main__":
    sys.exit(main())
