"""Runs unchanged models with and without `patch(torch)`, and compares their outputs and speeds.

ViT, ResNet-50 and Whisper-tiny come from the hub. Qwen2.5-VL's vision tower has seeded weights.
"""

from __future__ import annotations

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import truespan as ts

Work = Callable[[], Any]
PATCHES: dict[str, dict[str, Any] | None] = {
    "unpatched": None,
    "default": {},
    "kernels": {"mode": "kernels", "always": True},
    "split": {"mode": "split", "always": True},
}


def classifier(name: str, device: str) -> Work:
    model = transformers.AutoModelForImageClassification.from_pretrained(name).to(device).eval()
    images = torch.randn(2, 3, 224, 224, device=device)
    return lambda: model(images).logits


def whisper(device: str) -> Work:
    model = (
        transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").to(device).eval()
    )
    sound, tokens = torch.randn(1, 80, 3000, device=device), torch.randint(50_000, (1, 12), device=device)
    return lambda: model(sound, decoder_input_ids=tokens).logits


def qwen(device: str, dtype: Any) -> Work:
    """At the 7B model's size on a GPU, with 8 images of 4096 patches, and otherwise small."""
    from transformers.models.qwen2_5_vl import configuration_qwen2_5_vl, modeling_qwen2_5_vl

    depth, images, side = (2, 2, 12) if device == "cpu" else (32, 8, 64)
    config = configuration_qwen2_5_vl.Qwen2_5_VLVisionConfig(
        depth=depth, hidden_size=1280, intermediate_size=3420, fullatt_block_indexes=list(range(depth))[::-8]
    )
    with torch.device(device):
        model = modeling_qwen2_5_vl.Qwen2_5_VisionTransformerPretrainedModel._from_config(
            config, dtype=dtype
        ).eval()
        patches, grids = (
            torch.randn(images * side**2, 1176, dtype=dtype),
            torch.tensor([[1, side, side]] * images),
        )
    return lambda: model(patches, grids).pooler_output


MODELS: dict[str, Callable[[str], Work]] = {
    "vit": lambda device: classifier("google/vit-base-patch16-224", device),
    "resnet": lambda device: classifier("microsoft/resnet-50", device),
    "whisper": whisper,
    "qwen": lambda device: qwen(device, torch.bfloat16),
    "qwen-f32": lambda device: qwen(device, torch.float32),
}


def timed(work: Work, settings: dict[str, Any] | None) -> tuple[Any, float, int]:
    """The output, the seconds and the number of calls that were rerouted."""
    with (
        torch.inference_mode(),
        contextlib.nullcontext() if settings is None else ts.patch(torch, **settings) as handle,
    ):
        began = time.perf_counter()
        output = work()
        output.flatten()[0].item()
        return output.float(), time.perf_counter() - began, handle.rerouted.total() if handle else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each, after one that warms up")
    given = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    print(f"{'model':<10}{'patch':<10}{'rerouted':>9}{'speed':>8}{'difference':>12}")
    for name in given.models:
        torch.manual_seed(0)
        work = MODELS[name](given.device)
        rounds = [
            {patch: timed(work, settings) for patch, settings in PATCHES.items()}
            for _ in range(given.rounds + 1)
        ]
        expected = rounds[0]["unpatched"][0]
        for patch, (output, _, rerouted) in list(rounds[0].items())[1:]:
            speed = statistics.median(each["unpatched"][1] / each[patch][1] for each in rounds[1:] or rounds)
            difference = (output - expected).abs().max() / expected.abs().max()
            print(f"{name:<10}{patch:<10}{rerouted:>9}{speed:>7.2f}x{difference:>12.1e}", flush=True)


if __name__ == "__main__":
    main()
