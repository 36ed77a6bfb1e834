"""Classifies a photograph with ViT. truespan does the patch embedding, linear layers and attention.

    pip install torch transformers scikit-image pillow
    python examples/vit.py [PHOTOGRAPH]

Without an argument it uses scikit-image's cat (CC0). The exit status is 1 if the logits differ
from PyTorch's by 1e-3 or more.
"""

import argparse
import sys
from collections import Counter
from functools import partial
from typing import Any

import skimage.data
import torch
from PIL import Image
from transformers import AttentionInterface, ViTForImageClassification, ViTImageProcessorPil

import truespan as ts

MODEL = "google/vit-base-patch16-224"
TOLERANCE = 1e-3

calls: Counter[str] = Counter()


def conv(layer: Any, x: Any) -> Any:
    calls["conv"] += 1
    return ts.conv(x, layer.weight, layer.bias, stride=layer.stride)


def linear(layer: Any, x: Any) -> Any:
    calls["linear"] += 1
    return ts.linear(x, layer.weight, layer.bias)


def attention(_layer: Any, q: Any, k: Any, v: Any, _mask: None, scaling: float, **_: Any) -> tuple[Any, None]:
    calls["attention"] += 1
    # transformers passes [B, H, S, D] and wants [B, S, H, D]. The transposes are only views.
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return ts.attention(q, k, v, scale=scaling, layout="bshd"), None


def use_truespan(model: Any) -> None:
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.forward = partial(conv, layer)
        elif isinstance(layer, torch.nn.Linear):
            layer.forward = partial(linear, layer)
    AttentionInterface.register("truespan", attention)
    model.set_attn_implementation("truespan")


def main() -> int:
    parser = argparse.ArgumentParser(description="Classifies a photograph with ViT.")
    parser.add_argument("photograph", nargs="?")
    path = parser.parse_args().photograph
    image = Image.open(path).convert("RGB") if path else skimage.data.chelsea()
    pixels = ViTImageProcessorPil.from_pretrained(MODEL)(image, return_tensors="pt").pixel_values
    model = ViTForImageClassification.from_pretrained(MODEL).eval()

    with torch.no_grad():
        expected = model(pixels).logits[0]
        use_truespan(model)
        logits = ts.check(model(pixels).logits[0], name="logits")

    for probability, label in zip(*logits.softmax(0).topk(3), strict=True):
        print(f"{probability:6.1%}  {model.config.id2label[int(label)]}")
    print("Calls of truespan:", ", ".join(f"{count} {op}" for op, count in calls.items()))
    difference = float((logits - expected).abs().max())
    print(f"Largest difference from PyTorch's logits: {difference:.1e}")
    return 0 if difference < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
