"""The functions, operators and modules of MLX that are patched. Each function here takes their arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import mlx.core as mx
import mlx.nn as nn

from truespan import _native as ts
from truespan._patch.call import HIDDEN_SIZE, UNKNOWN, Call, Rule, lacking
from truespan._patch.mlx.spans import on_host, size

_LAST = {"layout": "channels_last"}


def _promoted(*arrays: Any, floats: bool = True) -> list[Any]:
    """The arrays in their common dtype. Those that are None stay so."""
    dtype = mx.result_type(*(x for x in arrays if x is not None))
    if floats and not mx.issubdtype(dtype, mx.floating):
        raise TypeError("MLX refuses or converts these itself")
    return [x if x is None or x.dtype == dtype else x.astype(dtype) for x in arrays]


def _each(values: int | Sequence[int], count: int) -> list[int]:
    values = [values] if isinstance(values, int) else list(values)
    return values * (count if len(values) == 1 else 1)


def _pairs(padding: Any, count: int) -> list[tuple[int, int]]:
    is_uneven = not isinstance(padding, int) and not isinstance(padding[0], int)
    before, after = padding if is_uneven else (padding, padding)
    return list(zip(_each(before, count), _each(after, count), strict=True))


def _first_bound(x: Any, *others: Any, **options: Any) -> int:
    return size(x)


def _norm_bound(x: Any, weight: Any = None, bias: Any = None, *others: Any, **options: Any) -> int:
    return _widest(x, weight, bias)


def _widest(*given: Any) -> int:
    """Over those that are arrays."""
    return max([size(x) for x in given if isinstance(x, mx.array)])


def _operands_bound(*given: Any, **options: Any) -> int:
    return _widest(*given)


def _group_norm_bound(module: Any, x: Any) -> int:
    return _widest(x, module.get("weight"), module.get("bias"))


def _module_bound(module: Any, x: Any) -> int:
    return size(x)


def _product_bound(a: Any, b: Any, **options: Any) -> int:
    left, right = a.shape, b.shape
    if not left[-1]:
        return UNKNOWN
    columns = right[-1] if left[:-2] == right[:-2] and len(right) > 1 else b.size // left[-1]
    return int(max(size(a), size(b), a.size // left[-1] * columns * max(a.itemsize, b.itemsize)))


def _product(a: Any, b: Any, stream: Any = None) -> Call:
    return Call(ts.matmul, dict(zip("ab", _promoted(a, b), strict=True)))


def _product_in_place(a: Any, b: Any) -> Call:
    def overwrite(result: Any) -> Any:
        # Other names for the array must see the result, which MLX can assign only if it is like the array.
        if (result.shape, result.dtype) != (a.shape, a.dtype):
            return result
        a[...] = result
        return a

    return replace(_product(a, b), finish=overwrite)


def _added_product_bound(added: Any, a: Any, b: Any, *others: Any, **options: Any) -> int:
    return max(_product_bound(a, b), size(added))


def _added_product(added: Any, a: Any, b: Any, alpha: float = 1, beta: float = 1, stream: Any = None) -> Call:
    added, a, b = _promoted(added, a, b)
    if b.ndim == 2 and added.shape == b.shape[1:] and alpha == beta == 1:
        return Call(ts.linear, {"x": a, "w": b.T, "bias": added})
    # A product that alpha brings back into f16's range must not overflow first.
    wide = mx.float32 if a.dtype == mx.float16 and abs(alpha) < 1 else a.dtype

    def finish(product: Any) -> Any:
        compact = ts.copy(added, device="cpu") if size(added) > added.nbytes else added
        return (alpha * product + (beta * compact if beta else 0)).astype(a.dtype)

    return Call(ts.matmul, {"a": a.astype(wide), "b": b.astype(wide)}, finish=finish, beside=size(added))


def _conv_bound(
    input: Any, weight: Any, stride: Any = 1, padding: Any = 0, *others: Any, **options: Any
) -> float:
    least = stride if isinstance(stride, int) else min(stride)
    most = padding if isinstance(padding, int) else max(map(max, _pairs(padding, 1)))
    return max(ts.conv_bound(input.shape, weight.shape, least, most), size(input), size(weight))


def _conv(
    rank: int | None,
    input: Any,
    weight: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    stream: Any = None,
) -> Call | None:
    count = input.ndim - 2
    options = {
        "stride": _each(stride, count),
        "padding": _pairs(padding, count),
        "dilation": _each(dilation, count),
    }
    inputs = dict(zip("xw", _promoted(input, weight), strict=True))
    return Call(ts.conv, inputs, options | _LAST | {"groups": groups}) if rank in (None, count) else None


def _general_conv(
    input: Any,
    weight: Any,
    stride: Any = 1,
    padding: Any = 0,
    kernel_dilation: Any = 1,
    input_dilation: Any = 1,
    groups: int = 1,
    flip: bool = False,
    stream: Any = None,
) -> Call | None:
    if flip or set(_each(input_dilation, 1)) != {1}:
        return None
    return _conv(None, input, weight, stride, padding, kernel_dilation, groups)


def _conv_transpose_bound(
    input: Any,
    weight: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    *others: Any,
    **options: Any,
) -> float:
    steps = max(_each(stride, 1)), max(_each(dilation, 1))
    return max(ts.conv_transpose_bound(input.shape, weight.shape, *steps), size(input), size(weight))


def _conv_transpose(
    rank: int,
    input: Any,
    weight: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    output_padding: Any = 0,
    groups: int = 1,
    stream: Any = None,
) -> Call | None:
    call = _conv(rank, input, mx.swapaxes(weight, 0, -1), stride, padding, dilation) if groups == 1 else None
    added = {"output_padding": _each(output_padding, rank)}
    return call and replace(call, op=ts.conv_transpose, options=call.options | added)


def _widths(x: Any, pad_width: Any) -> list[tuple[int, int]]:
    if isinstance(pad_width, int):
        return [(pad_width, pad_width)] * int(x.ndim)
    pairs = [(pad_width[0], pad_width[-1])] if isinstance(pad_width[0], int) else list(map(tuple, pad_width))
    return pairs * (x.ndim if len(pairs) == 1 else 1)


def _pad_bound(a: Any, pad_width: Any, *others: Any, **options: Any) -> int:
    result = a.itemsize
    for extent, (before, after) in zip(a.shape, _widths(a, pad_width), strict=True):
        result *= extent + before + after
    return int(max(size(a), result))


def _pad(
    a: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0, stream: Any = None
) -> Call | None:
    if isinstance(constant_values, mx.array):
        # This refuses a traced value, whose gradient would be lost.
        on_host(constant_values)
    options = {
        "widths": _widths(a, pad_width),
        "mode": mode,
        "value": mx.array(constant_values).astype(a.dtype).item(),
    }
    return None if mode == "wrap" else Call(ts.pad, {"x": a}, options)


def _concat_bound(arrays: Sequence[Any], *others: Any, **options: Any) -> int:
    # Two dtypes of one size, such as f16 and bf16, promote to one of twice that, and integers to f32.
    promoted = max(2 * max([x.itemsize for x in arrays]), HIDDEN_SIZE)
    return int(max(sum([x.size for x in arrays]) * promoted, *map(size, arrays)))


def _concat(arrays: Sequence[Any], axis: int | None = 0, stream: Any = None) -> Call:
    arrays = _promoted(*(x.reshape(-1) if axis is None else x for x in arrays), floats=False)
    return Call(ts.concat, {str(number): x for number, x in enumerate(arrays)}, {"axis": axis or 0})


def _stack(arrays: Sequence[Any], axis: int = 0, stream: Any = None) -> Call:
    return _concat([mx.expand_dims(x, axis) for x in arrays], axis)


def _softmax(
    a: Any, axis: int | Sequence[int] | None = None, precise: bool = False, stream: Any = None
) -> Call | None:
    axes = range(a.ndim) if axis is None else sorted(range(a.ndim)[each] for each in _each(axis, 1))
    if list(axes) != list(range(axes[0], axes[-1] + 1)):
        return None
    return Call(ts.softmax, {"x": mx.flatten(*_promoted(a), axes[0], axes[-1])}, {"axis": axes[0]}, a.shape)


def _attention_bound(q: Any, k: Any, v: Any, mask: Any = None, **options: Any) -> int:
    (batch, heads, queries, depth), (*_, keys, value_depth) = q.shape, v.shape
    hidden = batch * heads * max(queries * keys, max(queries, keys) * max(depth, value_depth)) * HIDDEN_SIZE
    return int(max(hidden, size(q), size(k), size(v), size(mask) if isinstance(mask, mx.array) else 0))


def _attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    scale: float,
    mask: Any = None,
    sinks: Any = None,
    window_size: int = -1,
    force_fused: bool = False,
    stream: Any = None,
) -> Call | None:
    is_named = isinstance(mask, str)
    if sinks is not None or window_size != -1 or (is_named and (mask != "causal" or q.shape[2] > k.shape[2])):
        return None
    q, k, v = _promoted(q, k, v)
    if not is_named and mask is not None and mask.dtype != mx.bool_:
        mask = _promoted(q, mask)[1]
        if mask.dtype != q.dtype:
            return None
    options = {"scale": scale, "causal": "bottom_right" if is_named else False}
    call = Call(ts.attention, {"q": q, "k": k, "v": v, "mask": None if is_named else mask}, options)
    if is_named or mask is None or mask.dtype != mx.bool_:
        return call
    # What MLX leaves in a row with no open key means nothing.
    return replace(call, judged=lambda result: mx.where(mask.any(-1, keepdims=True), result, 0))


def _layer_norm(x: Any, weight: Any, bias: Any, eps: float, stream: Any = None) -> Call:
    if weight is None and bias is not None:
        bias = bias.astype(x.dtype)
    inputs = dict(zip(("x", "weight", "bias"), _promoted(x, weight, bias), strict=True))
    return Call(ts.layer_norm, inputs, {"eps": eps})


def _rms_norm(x: Any, weight: Any, eps: float, stream: Any = None) -> Call:
    return Call(ts.rms_norm, dict(zip(("x", "weight"), _promoted(x, weight), strict=True)), {"eps": eps})


def _group_norm(module: Any, x: Any) -> Call:
    options = {"groups": module.num_groups, "eps": module.eps, **_LAST}
    weight, bias = module.get("weight"), module.get("bias")
    if module.pytorch_compatible and (weight is None or weight.dtype == bias.dtype == x.dtype):
        return Call(ts.group_norm, {"x": x, "weight": weight, "bias": bias}, options)
    # MLX rounds before it applies wider weights, and by default deals the channels to the groups in turn.
    grouped = x if module.pytorch_compatible else x.reshape(len(x), -1, module.num_groups)
    finish = None if weight is None else lambda normal: weight * normal + bias
    return Call(ts.group_norm, {"x": grouped}, options, x.shape, finish=finish)


def _scales(module: Any, x: Any) -> list[float]:
    scale = module.scale_factor
    return list(scale) if isinstance(scale, tuple) else [scale] * (x.ndim - 2)


def _upsample_bound(module: Any, x: Any) -> int:
    return max(size(x), math.ceil(x.size * math.prod(_scales(module, x)) * max(x.itemsize, HIDDEN_SIZE)))


def _upsample(module: Any, x: Any) -> Call | None:
    scale, mode = _scales(module, x), module.mode
    # At other scales, and at aligned corners, MLX samples other positions.
    if any(each != int(each) for each in scale) or (mode != "nearest" and module.align_corners):
        return None
    if mode == "linear":
        x = x.astype(mx.result_type(x, mx.float32))
    return (
        None
        if getattr(module, "antialias", False)
        else Call(ts.upsample, {"x": x}, {"scale": scale, "mode": mode, **_LAST})
    )


def _pool_bound(module: Any, x: Any) -> int:
    axes = zip(x.shape[-2::-1], module._padding[::-1], strict=False)
    return math.ceil(size(x) * math.prod(1 + sum(pair) / length for length, pair in axes))


def _pool(module: Any, x: Any) -> Call | None:
    op = ts.max_pool if module._padding_value else ts.avg_pool
    options = {
        "kernel": list(module._kernel_size),
        "stride": list(module._stride),
        "padding": list(module._padding),
    }
    return Call(op, {"x": x}, options | _LAST) if x.ndim == len(module._kernel_size) + 2 else None


_PRODUCT = Rule("matmul", _product_bound, _product)
_CONCAT = Rule("concat", _concat_bound, _concat)

RULES: dict[tuple[Any, str], Rule] = {
    (mx, "matmul"): _PRODUCT,
    (mx.array, "__matmul__"): _PRODUCT,
    (mx.array, "__imatmul__"): _PRODUCT._replace(translate=_product_in_place),
    (mx, "addmm"): Rule("linear", _added_product_bound, _added_product),
    **{(mx, name): Rule("matmul", _operands_bound, lacking) for name in ("einsum", "tensordot", "inner")},
    **{(mx, f"conv{rank}d"): Rule("conv", _conv_bound, partial(_conv, rank)) for rank in (1, 2, 3)},
    (mx, "conv_general"): Rule("conv", _conv_bound, _general_conv),
    **{
        (mx, f"conv_transpose{rank}d"): Rule(
            "conv_transpose", _conv_transpose_bound, partial(_conv_transpose, rank)
        )
        for rank in (1, 2, 3)
    },
    (mx, "pad"): Rule("pad", _pad_bound, _pad),
    (mx, "concatenate"): _CONCAT,
    (mx, "concat"): _CONCAT,
    (mx, "stack"): _CONCAT._replace(translate=_stack),
    (mx, "softmax"): Rule("softmax", _first_bound, _softmax),
    (mx.fast, "scaled_dot_product_attention"): Rule("attention", _attention_bound, _attention),
    (mx.fast, "layer_norm"): Rule("layer_norm", _norm_bound, _layer_norm),
    (mx.fast, "rms_norm"): Rule("rms_norm", _norm_bound, _rms_norm),
    # These modules are compiled, or are made of ops that are not patched.
    (nn.Softmax, "__call__"): Rule("softmax", _module_bound, lambda module, x: _softmax(x, -1)),
    (nn.GroupNorm, "__call__"): Rule("group_norm", _group_norm_bound, _group_norm),
    (nn.Upsample, "__call__"): Rule("upsample", _upsample_bound, _upsample),
    **{
        (getattr(nn, f"MaxPool{rank}d"), "__call__"): Rule("max_pool", _pool_bound, _pool)
        for rank in (1, 2, 3)
    },
    **{
        (getattr(nn, f"AvgPool{rank}d"), "__call__"): Rule("avg_pool", _pool_bound, _pool)
        for rank in (1, 2, 3)
    },
}
