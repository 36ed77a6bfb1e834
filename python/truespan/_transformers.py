"""``attn_implementation="truespan"`` for transformers, which is registered when its models load."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from truespan import _native

_MODELS, _MASKS = "transformers.modeling_utils", "transformers.masking_utils"


def _with_gradients(
    q: Any, k: Any, v: Any, mask: Any, is_causal: bool, options: dict[str, Any]
) -> tuple[Any, None]:
    """The same attention in PyTorch's ops."""
    import torch
    import torch.nn.functional as F

    scale, softcap, sinks = options.get("scaling"), options.get("softcap"), options.get("s_aux")
    dropout = options.get("dropout") or 0.0
    if k.shape[1] != q.shape[1]:
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    is_fused = softcap is None and sinks is None
    if is_causal and not (is_fused and mask is None):
        band = q.new_ones((q.shape[2], k.shape[2]), dtype=torch.bool).tril()
        mask = band if mask is None else mask.where(band, float("-inf"))
    if is_fused:
        out = F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal and mask is None, scale=scale)
        return out.transpose(1, 2).contiguous(), None
    scores = (q @ k.mT).float() * (q.shape[3] ** -0.5 if scale is None else scale)
    scores = scores if softcap is None else (scores / softcap).tanh() * softcap
    least = torch.finfo(scores.dtype).min
    if mask is not None:
        scores = (scores + mask).clamp(least) if mask.is_floating_point() else scores.where(mask, least)
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:3], 1)], 3)
    weights = F.dropout(scores.softmax(3)[..., : k.shape[2]], dropout)
    return (weights.to(v.dtype) @ v).transpose(1, 2).contiguous(), None


def _attention(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any
) -> tuple[Any, None]:
    from truespan._patch.torch.framework import FRAMEWORK

    bias, sinks = options.get("position_bias"), options.get("s_aux")
    is_causal = options.get("is_causal")
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    # A mask holds the causality itself, and a lone query comes after all its keys.
    is_causal = is_causal and attention_mask is None and query.shape[2] > 1
    mask = None if attention_mask is None else attention_mask[..., : key.shape[2]]
    if bias is not None and mask is not None:
        mask = bias + mask if mask.is_floating_point() else bias.where(mask, float("-inf"))
    mask = bias if mask is None else mask
    arrays = [array for array in (query, key, value, mask, sinks) if array is not None]
    if options.get("dropout") or FRAMEWORK.objection(arrays):
        return _with_gradients(query, key, value, mask, is_causal, options)
    if mask is not None and mask.is_floating_point() and mask.dtype != query.dtype:
        mask = mask.float()
    # Under autocast, RoPE leaves q and k wider than v.
    q, k, v = (x.to(value.dtype).transpose(1, 2) for x in (query, key, value))
    settings: dict[str, Any] = {
        "scale": options.get("scaling"),
        "softcap": options.get("softcap"),
        "mask": mask,
        "layout": "bshd",
    }
    out, lse = _native.attention(
        q, k, v, causal="top_left" if is_causal else False, return_lse=True, **settings
    )
    if sinks is not None:
        out = (out * (lse.transpose(1, 2) - sinks).sigmoid()[..., None]).to(out.dtype)
    return out, None


def _register(models: ModuleType) -> None:
    # Older versions lack one of the interfaces.
    if hasattr(models, "AttentionInterface") and importlib.util.find_spec(_MASKS):
        masks = importlib.import_module(_MASKS)
        models.AttentionInterface.register("truespan", _attention)
        masks.AttentionMaskInterface.register("truespan", masks.sdpa_mask)


class _Watcher:
    """Lets the other finders find the models' module, and registers once that has run."""

    is_asking = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != _MODELS or self.is_asking:
            return None
        self.is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_asking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _MODELS:
                    _register(module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def register_on_import() -> None:
    """Importing transformers here would take seconds, in programs that never use it."""
    if _MODELS in sys.modules:
        _register(sys.modules[_MODELS])
    else:
        sys.meta_path.insert(0, _Watcher())
