"""A stage of a video VAE's decoder, in truespan's ops and in PyTorch's.

Attention over the latents with a block-causal mask, nearest upsampling, and a residual block of causal
convs, which with --full works on [1, 128, 49, 480, 864]. The exit status is 1 if the two forms differ.
"""

import sys
from typing import Any

import torch
import torch.nn.functional as F

import truespan as ts
from comparison import Example, Tensors

GROUPS, SCALE = 32, (10, 8, 8)
CAUSAL = ((2, 0), (1, 1), (1, 1))


def stage(w: Tensors) -> Any:
    def norm(x: Any, name: str) -> Any:
        return ts.group_norm(x, GROUPS, w[name], w[f"{name}.bias"])

    def conv(x: Any, name: str, mode: Any) -> Any:
        x = norm(x, f"{name}.norm")
        return ts.conv(ts.silu(x, out=x), w[name], w[f"{name}.bias"], padding=CAUSAL, padding_mode=mode)

    x = w["x"]
    _, channels, frames, rows, columns = x.shape
    tokens = norm(x, "norm").reshape(channels, -1).T
    q, k, v = ts.split(ts.linear(tokens, w["qkv"], w["qkv.bias"])[None, None], 3, axis=-1)
    frame = ts.arange(frames, device=x.device)[:, None].broadcast_to(frames, rows * columns).reshape(-1)
    seen = ts.attention(q, k, v, mask=ts.greater_equal(frame[:, None], frame))
    x = ts.add(x, ts.linear(seen[0, 0], w["out"], w["out.bias"]).T.reshape(x.shape))
    # The first frame stands for fewer than the others.
    x = ts.upsample(ts.conv(x, w["narrow"], w["narrow.bias"]), SCALE)[:, :, 1:]
    y = conv(conv(x, "conv1", "edge"), "conv2", "constant")
    return ts.add(x, y, out=y)


def torch_stage(w: Tensors) -> Any:
    def norm(x: Any, name: str) -> Any:
        return F.group_norm(x, GROUPS, w[name], w[f"{name}.bias"])

    def conv(x: Any, name: str, mode: str) -> Any:
        x = F.pad(F.silu(norm(x, f"{name}.norm"), inplace=True), sum(CAUSAL[::-1], ()), mode)
        return F.conv3d(x, w[name], w[f"{name}.bias"])

    x = w["x"]
    _, channels, frames, rows, columns = x.shape
    tokens = norm(x, "norm").reshape(channels, -1).T
    q, k, v = F.linear(tokens, w["qkv"], w["qkv.bias"])[None, None].chunk(3, -1)
    frame = torch.arange(frames, device=x.device).repeat_interleave(rows * columns)
    seen = F.scaled_dot_product_attention(q, k, v, frame[:, None] >= frame)
    x = x + F.linear(seen[0, 0], w["out"], w["out.bias"]).T.reshape(x.shape)
    x = F.interpolate(F.conv3d(x, w["narrow"], w["narrow.bias"]).contiguous(), scale_factor=SCALE)[:, :, 1:]
    return x + conv(conv(x, "conv1", "replicate"), "conv2", "constant")


def main() -> int:
    example = Example.from_arguments(__doc__)
    latent, channels, grid = (512, 128, (5, 60, 108)) if example.full else (64, 32, (2, 2, 3))
    example.draw("x", 1, latent, *grid)
    example.norm("norm", latent)
    example.layer("qkv", 3 * latent, latent)
    example.layer("out", latent, latent)
    example.layer("narrow", channels, latent, 1, 1, 1)
    for name in ("conv1", "conv2"):
        example.norm(f"{name}.norm", channels)
        example.layer(name, channels, channels, 3, 3, 3)
    return example.compare(stage, torch_stage)


if __name__ == "__main__":
    sys.exit(main())
