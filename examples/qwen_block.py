"""Two vision blocks of Qwen-VL on packed images, in truespan's ops and in PyTorch's.

The first attends within windows of 64 tokens, and the second within each image.
The exit status is 1 if the two forms differ.
"""

import itertools
import sys
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import truespan as ts
from comparison import Example, Tensors, torch_rope

HEADS, WINDOW = 16, 64


def block(x: Any, w: Tensors, edges: list[int]) -> Any:
    qkv = ts.linear(ts.layer_norm(x, w["norm1"], w["norm1.bias"]), w["qkv"], w["qkv.bias"])
    q, k, v = ts.split(qkv.reshape(len(x), 3 * HEADS, -1), 3, axis=1)
    q, k = ts.rope(q, w["cos"], w["sin"]), ts.rope(k, w["cos"], w["sin"])
    packing = np.array(edges)
    heads = ts.attention(q, k, v, cu_seqlens_q=packing, cu_seqlens_k=packing, layout="thd")
    x = ts.add(x, ts.linear(heads.reshape(x.shape), w["out"], w["out.bias"]))
    hidden = ts.linear(ts.layer_norm(x, w["norm2"], w["norm2.bias"]), w["up"], w["up.bias"])
    return ts.add(x, ts.linear(ts.gelu(hidden, "tanh", out=hidden), w["down"], w["down.bias"]))


def torch_block(x: Any, w: Tensors, edges: list[int]) -> Any:
    qkv = F.linear(F.layer_norm(x, x.shape[1:], w["norm1"], w["norm1.bias"]), w["qkv"], w["qkv.bias"])
    q, k, v = qkv.reshape(len(x), 3 * HEADS, -1).chunk(3, 1)
    q, k = torch_rope(q, w["cos"], w["sin"]), torch_rope(k, w["cos"], w["sin"])
    sequences = [
        F.scaled_dot_product_attention(*(part[None, start:end].transpose(1, 2) for part in (q, k, v)))
        for start, end in itertools.pairwise(edges)
    ]
    x = x + F.linear(torch.cat(sequences, 2).transpose(1, 2).reshape(x.shape), w["out"], w["out.bias"])
    hidden = F.linear(F.layer_norm(x, x.shape[1:], w["norm2"], w["norm2.bias"]), w["up"], w["up.bias"])
    return x + F.linear(F.gelu(hidden, approximate="tanh"), w["down"], w["down.bias"])


def encoder(layer: Any, images: list[int], w: Tensors) -> Any:
    edges = [0, *itertools.accumulate(images)]
    windows = [start for image in itertools.pairwise(edges) for start in range(*image, WINDOW)]
    return layer(layer(w["x"], w, [*windows, edges[-1]]), w, edges)


def main() -> int:
    example = Example.from_arguments(__doc__)
    depth, hidden = (72, 4304) if example.full else (8, 200)
    grids = [(64, 64)] * 30 + [(48, 70), (36, 52)] if example.full else [(8, 16), (10, 9), (10, 9), (4, 6)]
    width, images = HEADS * depth, [rows * columns for rows, columns in grids]
    example.draw("x", sum(images), width)
    example.norm("norm1", width)
    example.layer("qkv", 3 * width, width)
    example.layer("out", width, width)
    example.norm("norm2", width)
    example.layer("up", hidden, width)
    example.layer("down", width, hidden)
    example.rope_tables(grids, depth // 2)
    return example.compare(partial(encoder, block, images), partial(encoder, torch_block, images))


if __name__ == "__main__":
    sys.exit(main())
