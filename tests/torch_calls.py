"""Each form of call that a patch of PyTorch reaches, with the op that it counts as."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.functional import linear as linear_bound_early


def r(*shape):
    return torch.randn(shape)


def last(x):
    return x.contiguous(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d)


@torch.inference_mode(False)
def unbiased_layer():
    return nn.Linear(70, 90, bias=False)


def attend(*shapes, **options):
    return lambda: F.scaled_dot_product_attention(*(r(*shape) for shape in shapes), **options)


def wide(*shape):
    """A few elements that lie far apart."""
    return r(*shape, 9000)[..., 0]


def changed(method, target, *args):
    assert method(target, *args) is target
    return target


HEADS = (2, 4, 90, 16)
IMAGE = (3, 8, 30, 34)

CALLS = {
    "operator": ("matmul", lambda: r(300, 70) @ r(70, 90)),
    "vector": ("matmul", lambda: r(300, 70) @ r(70)),
    "dot": ("matmul", lambda: r(9000) @ r(9000)),
    "thin view": ("matmul", lambda: r(30, 9000)[:, 5:9] @ r(4, 3)),
    "transposed": ("matmul", lambda: torch.mm(r(70, 300).t(), r(70, 90))),
    "batched": ("matmul", lambda: torch.matmul(r(5, 3, 40, 30), r(3, 30, 50))),
    "einsum": ("matmul", lambda: torch.einsum("bik,bjk->bij", r(9, 40, 30), r(9, 50, 30))),
    "out": ("matmul", lambda: torch.mm(r(300, 70), r(70, 90), out=torch.empty(0))),
    "baddbmm": ("matmul", lambda: torch.baddbmm(r(40, 1), r(9, 40, 30), r(9, 30, 50), beta=2, alpha=0.5)),
    "addmm": ("matmul", lambda: torch.addmm(torch.full((1, 1), torch.nan), r(300, 70), r(70, 90), beta=0)),
    "addmv": ("matmul", lambda: torch.addmv(r(300), r(300, 70), r(70), beta=2, alpha=3)),
    "addmv of scalar": ("matmul", lambda: torch.addmv(r(1)[0], r(300, 70), r(70), out=torch.empty(0))),
    "addmv_": ("linear", lambda: changed(torch.Tensor.addmv_, r(300), r(300, 70), r(70))),
    "addmm_": ("matmul", lambda: changed(torch.Tensor.addmm_, r(90, 300).t(), r(300, 70), r(70, 90))),
    "baddbmm_": ("matmul", lambda: changed(torch.Tensor.baddbmm_, r(9, 40, 50), r(9, 40, 30), r(9, 30, 50))),
    "addbmm": ("matmul", lambda: torch.addbmm(r(300, 1), r(1, 300, 70), r(1, 70, 90))),
    "Linear": ("linear", lambda: nn.Linear(70, 90)(r(3, 100, 70))),
    "Linear without bias": (
        "linear",
        lambda: unbiased_layer()(r(3, 100, 70)),
    ),
    "name bound early": ("linear", lambda: linear_bound_early(r(300, 70), r(90, 70), r(90))),
    "stack that cannot be flattened": ("matmul", lambda: r(3, 900, 2, 4)[:, :2] @ r(4, 5)),
    "Linear of such a stack": ("linear", lambda: nn.Linear(4, 5)(r(3, 2000, 4)[:, :2])),
    "wide out": ("matmul", lambda: torch.mm(r(3, 4), r(4, 2), out=wide(3, 2))),
    "wide out of cat": ("concat", lambda: torch.cat([r(1, 2), r(2, 2)], out=wide(3, 2))),
    "wide bias": ("linear", lambda: F.linear(r(3, 4), r(2, 4), wide(2))),
    "wide bias of conv": ("conv", lambda: F.conv1d(r(1, 1, 4), r(2, 1, 1), wide(2))),
    "wide bias of layer_norm": ("layer_norm", lambda: F.layer_norm(r(3, 4), (4,), r(4), wide(4))),
    "wide weight of rms_norm": ("rms_norm", lambda: F.rms_norm(r(3, 4), (4,), wide(4))),
    "wide weight of group_norm": ("group_norm", lambda: F.group_norm(r(3, 4, 5), 2, wide(4))),
    "wide addend": ("matmul", lambda: torch.addmm(wide(3, 2), r(3, 4), r(4, 2))),
    "Conv1d": ("conv", lambda: nn.Conv1d(8, 6, 5, 2, 9, 2)(r(2, 8, 900))),
    "Conv2d": ("conv", lambda: nn.Conv2d(8, 6, 3, (1, 2), (1, 2))(r(*IMAGE))),
    "Conv2d last": ("conv", lambda: nn.Conv2d(8, 6, 3, groups=2, padding="same")(last(r(*IMAGE)))),
    "Conv2d of a slice": ("conv", lambda: nn.Conv2d(8, 6, 3)(last(r(*IMAGE))[:, :, 1:-1, 2:])),
    "Conv2d unbatched": ("conv", lambda: nn.Conv2d(8, 8, 3, groups=8)(r(*IMAGE[1:]))),
    "patch embed": ("conv", lambda: nn.Conv3d(3, 16, (2, 4, 4), (2, 4, 4))(r(120, 3, 2, 4, 4))),
    "ConvTranspose2d": ("conv_transpose", lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1)(r(30, 4, 5, 6))),
    "pad": ("pad", lambda: F.pad(r(*IMAGE), (1, -2, 0, 3), value=2.5)),
    "reflect": ("pad", lambda: nn.ReflectionPad2d((1, 2, 3, 0))(r(*IMAGE))),
    "replicate": ("pad", lambda: F.pad(r(9, 3, 4, 9, 9), (1, 1, 1, 1, 2, 0), "replicate")),
    "circular": ("pad", lambda: F.pad(r(90, 200), (3, 4), "circular")),
    "circular last": ("pad", lambda: F.pad(last(r(*IMAGE)), (1, 1, 2, 0), "circular")),
    "cat of slices": ("concat", lambda: torch.cat([last(r(*IMAGE))[:, :, 1:], last(r(*IMAGE))], 2)),
    "cat": ("concat", lambda: torch.cat([r(*IMAGE), r(0), r(34, 2, 30, 3).transpose(0, 3)], 1)),
    "attention": ("attention", attend(HEADS, HEADS, HEADS)),
    "causal": ("attention", attend(HEADS, (2, 2, 70, 16), (2, 2, 70, 8), is_causal=True, enable_gqa=True)),
    "three axes": ("attention", attend(*[HEADS[1:]] * 3, scale=0.1)),
    "five axes": ("attention", attend(*[(2, *HEADS)] * 3)),
    "masked": ("attention", lambda: attend(HEADS, HEADS, HEADS, attn_mask=r(2, 1, 90, 90) > 0)()),
    "biased": ("attention", lambda: attend(HEADS, HEADS, HEADS, attn_mask=r(90, 90))()),
    "Softmax": ("softmax", lambda: nn.Softmax(1)(r(*IMAGE))),
    "softmax method": ("softmax", lambda: r(300, 90).softmax(-1)),
    "softmax into out": ("softmax", lambda: torch.softmax(r(300, 90), 1, out=torch.empty(0))),
    "LayerNorm": ("layer_norm", lambda: F.layer_norm(r(300, 90), (90,), r(90), r(90), 1e-3)),
    "LayerNorm of two axes": (
        "layer_norm",
        lambda: nn.LayerNorm(IMAGE[2:], elementwise_affine=False)(r(*IMAGE)),
    ),
    "RMSNorm": ("rms_norm", lambda: nn.RMSNorm(90)(r(300, 90) * 1e-3)),
    "GroupNorm": ("group_norm", lambda: F.group_norm(r(*IMAGE), 4, r(8), r(8))),
    "nearest": ("upsample", lambda: nn.Upsample(scale_factor=(2, 1))(last(r(*IMAGE)))),
    "nearest-exact": (
        "upsample",
        lambda: nn.Upsample(scale_factor=(2.0, 3.0), mode="nearest-exact")(r(*IMAGE)),
    ),
    "nearest-exact video": (
        "upsample",
        lambda: F.interpolate(last(r(2, 8, 3, 9, 9)), (6, 18, 9), mode="nearest-exact"),
    ),
    "bilinear": ("upsample", lambda: F.interpolate(r(*IMAGE), (45, 34), mode="bilinear")),
    "trilinear": ("upsample", lambda: F.interpolate(r(9, 8, 3, 4, 5), scale_factor=1.5, mode="trilinear")),
    "MaxPool1d": ("max_pool", lambda: nn.MaxPool1d(3, 2, 1)(r(90, 200))),
    "MaxPool2d": ("max_pool", lambda: nn.MaxPool2d(2)(last(r(*IMAGE)))),
    "AvgPool1d": ("avg_pool", lambda: nn.AvgPool1d(3, 2, 1)(r(9, 9, 200))),
    "AdaptiveAvgPool1d": ("avg_pool", lambda: nn.AdaptiveAvgPool1d(40)(r(90, 200))),
    "AdaptiveAvgPool2d": ("avg_pool", lambda: nn.AdaptiveAvgPool2d((6, None))(last(r(*IMAGE)))),
    "AdaptiveAvgPool3d": ("avg_pool", lambda: nn.AdaptiveAvgPool3d((2, 1, 4))(last(r(9, 8, 4, 6, 8)))),
    "AvgPool3d last": ("avg_pool", lambda: F.avg_pool3d(last(r(9, 8, 4, 6, 8)), 2)),
    "MaxPool3d last": ("max_pool", lambda: F.max_pool3d(last(r(9, 8, 4, 6, 8)), 2)),
    "AvgPool3d": ("avg_pool", lambda: F.avg_pool3d(r(9, 8, 4, 6, 8), 2)),
}
