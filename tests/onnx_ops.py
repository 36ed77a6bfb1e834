"""ONNX's operators in terms of ours. Each takes the ops, then a node's inputs, then its attributes.

NumPy only makes views and builds arguments here. An output that we have no op for is given as None.
"""

import functools
import math

import numpy as np
from onnx import helper

OPERATORS = {}


class Unmapped(Exception):
    """The case asks for something that truespan has no op or option for."""


def unmapped_if(condition, reason):
    if condition:
        raise Unmapped(reason)


def operator(*names):
    return lambda function: OPERATORS.update(dict.fromkeys(names, function)) or function


def elementwise(op):
    def apply(ts, *inputs):
        unmapped_if(op == "divide" and inputs[0].dtype.kind in "iu", "divide takes floats")
        return getattr(ts, op)(*inputs)

    return apply


def variadic(op):
    return lambda ts, first, *others: functools.reduce(getattr(ts, op), others, ts.copy(first))


def reduction(op):
    def apply(ts, x, axes=None, keepdims=1, noop_with_empty_axes=0):
        unmapped_if(op in ("max", "min") and x.size == 0, "an empty axis has no max or min, as in NumPy")
        axes = None if axes is None or len(axes) == 0 else tuple(axes)
        return getattr(ts, op)(x, () if axes is None and noop_with_empty_axes else axes, bool(keepdims))

    return apply


def position(op):
    def apply(ts, x, axis=0, keepdims=1, select_last_index=0):
        found = getattr(ts, op)(np.flip(x, axis) if select_last_index else x, axis, bool(keepdims))
        return ts.subtract(x.shape[axis] - 1, found) if select_last_index else found

    return apply


def global_pool(op):
    return lambda ts, x: getattr(ts, op)(x, tuple(range(2, x.ndim)), True)


NAMESAKES = "Abs Add Equal Exp Greater Less Log Sigmoid Sqrt Tanh Where"
RENAMED = {
    "And": "multiply",
    "Div": "divide",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "MatMul": "matmul",
    "Mul": "multiply",
    "Neg": "negative",
    "Or": "add",
    "Sub": "subtract",
    "Xor": "not_equal",
}
OPERATORS |= {name: elementwise(name.lower()) for name in NAMESAKES.split()}
OPERATORS |= {name: elementwise(op) for name, op in RENAMED.items()}
OPERATORS |= {f"Reduce{name}": reduction(name.lower()) for name in ("Sum", "Mean", "Max", "Min")}
OPERATORS |= {
    "ArgMax": position("argmax"),
    "ArgMin": position("argmin"),
    "Clip": lambda ts, x, least=None, most=None: ts.clip(x, least, most),
    "Concat": lambda ts, *parts, axis: ts.concat(parts, axis),
    "ConstantOfShape": lambda ts, shape, value: ts.full(shape.tolist(), value[0], value.dtype).numpy(),
    "Expand": lambda ts, x, shape: ts.copy(np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))),
    "Gather": lambda ts, x, indices, axis=0: ts.take(x, indices, axis),
    "Gelu": lambda ts, x, approximate="none": ts.gelu(x, approximate),
    "GlobalAveragePool": global_pool("mean"),
    "GlobalMaxPool": global_pool("max"),
    "GroupNormalization": lambda ts, x, w, b, num_groups, epsilon=1e-5: ts.group_norm(
        x, num_groups, w, b, epsilon
    ),
    "InstanceNormalization": lambda ts, x, w, b, epsilon=1e-5: ts.group_norm(x, x.shape[1], w, b, epsilon),
    "IsNaN": lambda ts, x: ts.not_equal(x, x),
    "Max": variadic("maximum"),
    "Min": variadic("minimum"),
    "Not": lambda ts, x: ts.equal(x, False),
    "Reciprocal": lambda ts, x: ts.divide(1, x),
    "Relu": lambda ts, x: ts.maximum(x, 0),
    "Softmax": lambda ts, x, axis=-1: ts.softmax(x, axis),
    "Sum": variadic("add"),
    "Transpose": lambda ts, x, perm=None: ts.copy(x.transpose(perm)),
}


@operator("Identity")
def identity(ts, x):
    return ts.copy(x)


def reshaping(shaped):
    """NumPy says what the shape is, and the view is our own."""
    return lambda ts, x, *rest, **given: ts.asarray(x).reshape(shaped(x, *rest, **given).shape).numpy()


def reshaped(x, shape, allowzero=0):
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(shape)])


OPERATORS |= {
    "Flatten": reshaping(lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))),
    "Reshape": reshaping(reshaped),
    "Squeeze": reshaping(lambda x, axes=None: x.squeeze(None if axes is None else tuple(axes))),
    "Unsqueeze": reshaping(lambda x, axes: np.expand_dims(x, tuple(axes))),
}


@operator("Slice")
def slice_of(ts, x, starts, ends, axes=None, steps=None):
    subscript = [slice(None)] * x.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        subscript[axis] = slice(int(starts[at]), int(ends[at]), None if steps is None else int(steps[at]))
    return ts.copy(ts.asarray(x)[tuple(subscript)]).numpy()


@operator("Mean")
def mean(ts, *inputs):
    return ts.divide(variadic("add")(ts, *inputs), len(inputs))


@operator("SwiGLU")
def swiglu(ts, gate, x, **given):
    return ts.multiply(swish(ts, gate, **given), x)


@operator("GeGLU")
def geglu(ts, gate, x, approximate="none"):
    return ts.multiply(ts.gelu(gate, approximate), x)


@operator("CausalConvWithState")
def causal_conv(ts, x, w, bias=None, past=None, dilation=1, activation="none"):
    held = (w.shape[2] - 1) * dilation
    whole = ts.pad(x, {-1: (held, 0)}) if past is None else ts.concat([past, x], 2)
    unmapped_if(x.size == 0, "a conv's input is no shorter than its kernel")
    y = ts.conv(whole, w, bias, dilation=dilation, groups=x.shape[1])
    return y if activation == "none" else ts.silu(y), whole[..., x.shape[2] :]


@operator("Swish")
def swish(ts, x, alpha=1.0):
    unmapped_if(alpha != 1, "silu has no alpha")
    return ts.silu(x)


@operator("Cast", "CastLike")
def cast(ts, x, like=None, to=None, saturate=1, round_mode=None):
    return ts.copy(x, helper.tensor_dtype_to_np_dtype(to) if like is None else like.dtype)


@operator("Range")
def arange(ts, start, limit, delta, stash_type=1):
    count = max(math.ceil((float(limit) - float(start)) / float(delta)), 0)
    return ts.add(ts.multiply(ts.arange(count, start.dtype).numpy(), delta), start)


@operator("Gemm")
def gemm(ts, a, b, c=None, alpha=1.0, beta=1.0, transA=0, transB=0):
    a, w = a.mT if transA else a, b if transB else b.T
    if alpha == beta == 1 and (c is None or c.shape == (len(w),)):
        return ts.linear(a, w, c)
    product = ts.multiply(ts.linear(a, w), alpha)
    return product if c is None else ts.add(product, ts.multiply(c, beta))


@operator("Pad")
def pad(ts, x, pads, value=None, axes=None, mode="constant"):
    before, after = pads.reshape(2, -1).tolist()
    ends = dict(
        zip(range(x.ndim) if axes is None else axes.tolist(), zip(before, after, strict=True), strict=True)
    )
    widths = {axis: (max(a, 0), max(b, 0)) for axis, (a, b) in ends.items()}
    value = 0 if value is None else value.item()
    # A negative pad crops, before the other modes read the ends.
    crops = {axis % x.ndim: slice(max(-a, 0), b if b < 0 else None) for axis, (a, b) in ends.items()}
    crop = tuple(crops.get(axis, slice(None)) for axis in range(x.ndim))
    return ts.pad(x, widths, mode, value)[crop] if mode == "constant" else ts.pad(x[crop], widths, mode)


@operator("Split")
def split(ts, x, sizes=None, axis=0, num_outputs=None, outputs=None):
    count = num_outputs or outputs
    sizes = [math.ceil(x.shape[axis] / count)] * count if sizes is None else sizes
    return ts.split(x, np.cumsum(sizes)[:-1].tolist(), axis)


@operator("CumSum")
def cumsum(ts, x, axis, exclusive=0, reverse=0):
    axis = int(axis)
    x = np.flip(x, axis) if reverse else x
    if exclusive:
        x = ts.split(ts.pad(x, {axis: (1, 0)}), [-1], axis)[0]
    sums = ts.cumsum(x, axis, x.dtype)
    return np.flip(sums, axis) if reverse else sums


def flat_rows(x, indices):
    """`x` with its indexed axes as one, and the indices into that."""
    indexed = x.shape[: indices.shape[-1]]
    rows = np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), indexed, mode="wrap")
    return x.reshape(math.prod(indexed), *x.shape[len(indexed) :]), np.asarray(rows)


def element_indices(indices, axis):
    coordinates = np.indices(indices.shape)
    coordinates[axis] = indices
    return np.moveaxis(coordinates, 0, -1)


@operator("GatherND")
def gather_rows(ts, x, indices, batch_dims=0):
    batches = np.moveaxis(np.indices(indices.shape[:-1])[:batch_dims], 0, -1)
    return ts.take(*flat_rows(x, np.concatenate([batches, indices], -1)))


@operator("GatherElements")
def gather_elements(ts, x, indices, axis=0):
    return gather_rows(ts, x, element_indices(indices, axis))


@operator("ScatterND")
def scatter_rows(ts, x, indices, updates, reduction="none"):
    unmapped_if(reduction not in ("none", "add"), "scatter replaces or adds")
    return ts.scatter(*flat_rows(x, indices), updates, reduce="add" if reduction == "add" else None).reshape(
        x.shape
    )


@operator("Scatter", "ScatterElements")
def scatter_elements(ts, x, indices, updates, axis=0, reduction="none"):
    return scatter_rows(ts, x, element_indices(indices, axis), updates, reduction)


@operator("LayerNormalization")
def layer_norm(ts, x, weight, bias, axis=-1, epsilon=1e-5):
    normalised = ts.layer_norm(x, np.broadcast_to(weight, x.shape[axis:]), bias, epsilon)
    return normalised, ts.mean(x, tuple(range(axis % x.ndim, x.ndim)), True), None


@operator("RMSNormalization")
def rms_norm(ts, x, weight, axis=-1, epsilon=1e-5):
    return ts.rms_norm(x, np.broadcast_to(weight, x.shape[axis:]), epsilon)


def padding_of(space, reach, strides, pads, auto_pad):
    if not auto_pad.startswith("SAME"):
        return np.reshape(pads or [0] * 2 * len(space), (2, -1)).T
    total = np.maximum((-(-np.array(space) // strides) - 1) * strides + reach - space, 0)
    return np.stack([total // 2, total - total // 2][:: 1 if auto_pad == "SAME_UPPER" else -1], 1)


@operator("Conv")
def conv(ts, x, w, bias=None, kernel_shape=None, pads=None, strides=1, dilations=1, group=1, auto_pad=""):
    padding = padding_of(x.shape[2:], (np.array(w.shape[2:]) - 1) * dilations + 1, strides, pads, auto_pad)
    return ts.conv(x, w, bias, stride=strides, padding=padding, dilation=dilations, groups=group)


@operator("ConvTranspose")
def conv_transpose(ts, x, w, bias=None, strides=1, dilations=1, group=1, output_padding=0, **given):
    space, auto_pad = np.array(x.shape[2:]), given.get("auto_pad", "")
    whole = (space - 1) * strides + (np.array(w.shape[2:]) - 1) * dilations + 1
    padding = padding_of(space, None, None, given.get("pads"), "")
    if "output_shape" in given:
        output_padding = given["output_shape"] - whole
    elif auto_pad:
        total = whole + output_padding - space * strides
        padding = np.stack([total // 2, total - total // 2][:: 1 if auto_pad == "SAME_UPPER" else -1], 1)
    options = {"stride": strides, "dilation": dilations, "groups": group}
    return ts.conv_transpose(x, w, bias, padding=padding, output_padding=output_padding, **options)


def pool(op):
    def apply(ts, x, kernel_shape, strides=1, pads=None, auto_pad="", dilations=1, ceil_mode=0, **given):
        unmapped_if(np.max(dilations) > 1, "pooling has no dilation")
        space, kernel = np.array(x.shape[2:]), np.array(kernel_shape)
        padding = padding_of(space, kernel, strides, pads, auto_pad)
        options, overhang = {"kernel": kernel_shape, "stride": strides}, 0
        if ceil_mode:
            # One more window, unless it would start in the padding.
            overhang = -(space + padding.sum(1) - kernel) % strides
            overhang *= padding[:, 1] + overhang < kernel
        extended = padding + np.outer(overhang, [0, 1])
        pooled = getattr(ts, op)(x, padding=extended, **options)
        if op == "max_pool":
            return pooled, None
        # Ours counts all of the padding. The same pooling of ones says what share ONNX counts.
        counted = np.ones_like(x)
        if given.get("count_include_pad"):
            counted, extended = ts.pad(counted, [(0, 0), (0, 0), *padding], value=1), extended - padding
        return ts.divide(pooled, ts.avg_pool(counted, padding=extended, **options))

    return apply


OPERATORS |= {"MaxPool": pool("max_pool"), "AveragePool": pool("avg_pool")}


@operator("Upsample")
def upsample(ts, x, scales, mode="nearest"):
    return ts.upsample(x, scales[2:].tolist(), mode=mode)


@operator("Resize")
def resize(ts, x, roi=None, scales=None, sizes=None, mode="nearest", axes=None, **given):
    centres = given.get("coordinate_transformation_mode", "half_pixel")
    unmapped_if(mode == "cubic", "upsample is nearest or linear")
    unmapped_if("keep_aspect_ratio_policy" in given, "upsample takes a scale for each axis")
    axes, factors = axes or list(range(x.ndim)), np.ones(x.ndim)
    factors[axes] = sizes / np.array(x.shape)[axes] if scales is None else scales
    unmapped_if(factors.min() < 1, "upsample does not shrink")
    same_places = centres == "half_pixel"
    if mode == "nearest":
        # With whole factors, rounding from the centres is flooring from the corners.
        floors = centres == "asymmetric" and given.get("nearest_mode") == "floor"
        same_places = floors or (same_places and "nearest_mode" not in given and not (factors % 1).any())
    unmapped_if(not same_places, "upsample places its samples as PyTorch does")
    return upsample(ts, x, factors, mode)


@operator("RotaryEmbedding")
def rope(ts, x, cos, sin, positions=None, interleaved=0, num_heads=None, rotary_embedding_dim=0):
    heads = x.reshape(*x.shape[:2], num_heads, -1) if x.ndim == 3 else x
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2
    tables = (table if positions is None else ts.take(table, positions) for table in (cos, sin))
    tables = (np.expand_dims(table[..., :pairs], 2 if x.ndim == 3 else 1) for table in tables)
    return ts.rope(heads, *tables, interleaved=bool(interleaved)).reshape(x.shape)


@operator("Attention")
def attention(ts, q, k, v, mask=None, past_k=None, past_v=None, lengths=None, **given):
    has_flat_heads = q.ndim == 3
    if has_flat_heads:
        counts = given["q_num_heads"], given["kv_num_heads"], given["kv_num_heads"]
        q, k, v = (
            x.reshape(*x.shape[:2], n, -1).swapaxes(1, 2) for x, n in zip((q, k, v), counts, strict=True)
        )
    if past_k is not None:
        k, v = ts.concat([past_k, k], 2), ts.concat([past_v, v], 2)
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    if mask is not None:
        mask = ts.pad(mask, {-1: (0, keys - mask.shape[-1])}, value=0 if mask.dtype == bool else -math.inf)
        mask = np.broadcast_to(mask, (batch, heads, queries, keys))
    left, right = (given.get(f"{side}_window_size", -1) for side in ("left", "right"))
    options = {"scale": given.get("scale"), "softcap": given.get("softcap"), "window": (left, right)}

    def attend(items, keys, before):
        """`before` is how many keys precede the first query's own."""
        causal = given.get("is_causal") and ("bottom_right" if before else "top_left")
        unmapped_if(
            before and not causal and max(left, right) >= 0, "only a causal window is aligned at the end"
        )
        keys = min(keys, before + queries) if causal and before else keys
        unmapped_if(causal and before and keys != before + queries, "causal is aligned at a corner")
        own = None if mask is None else mask[items, ..., :keys]
        return ts.attention(
            q[items], k[items, :, :keys], v[items, :, :keys], mask=own, causal=causal or False, **options
        )

    if lengths is None:
        y = attend(slice(None), keys, 0 if past_k is None else past_k.shape[2])
    else:
        y = ts.concat([attend(slice(at, at + 1), n, n - queries) for at, n in enumerate(lengths.tolist())])
    return y.swapaxes(1, 2).reshape(batch, queries, -1) if has_flat_heads else y, k, v, None


@operator("FlexAttention")
def flex_attention(ts, q, k, v, scale=None, **given):
    unmapped_if(given, "attention runs no graph on its scores")
    return ts.attention(q, k, v, scale=scale)
