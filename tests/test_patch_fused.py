"""The fused ops that PyTorch's transformer modules take for inference, under `patch(torch)`."""

import pytest
import torch
from torch import nn

import truespan as ts

ITEMS, LENGTH, FEATURES, HEADS = 2, 200, 32, 4
WINDOW = 65536

pytestmark = pytest.mark.filterwarnings("error:truespan", "ignore:Converting mask")


def padding():
    return torch.arange(LENGTH) >= torch.tensor([[150], [LENGTH]])


def future():
    return torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)


MASKS = {
    "none": lambda: (None, None),
    "padding": lambda: (None, padding()),
    "causal": lambda: (future(), None),
    "both": lambda: (future(), padding()),
}


@pytest.fixture(autouse=True, params=["c++", ""], ids=["shortcut", "no compiler"])
def inference(request, monkeypatch):
    monkeypatch.setenv("TRUESPAN_CXX", request.param)
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def made(device, module, masks):
    """The module with no bias left at zero, its input, and its masks."""
    for parameter in module.parameters():
        parameter.add_(torch.randn_like(parameter) / 9)
    x = torch.randn(ITEMS, LENGTH, FEATURES, device=device)
    return module.to(device).eval(), x, [mask if mask is None else mask.to(device) for mask in MASKS[masks]()]


def profiled(call):
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as seen:
        result = call()
    events = seen.profiler.kineto_results.events()
    most = max(each.nbytes() for each in events if each.name() == "[memory]")
    return result, {each.name() for each in events}, most


@pytest.mark.parametrize("mode", ["kernels", "split"])
@pytest.mark.parametrize("masks", MASKS)
@pytest.mark.parametrize("weights", [None, "averaged", "by head"])
def test_multi_head_attention(weights, masks, mode, shared_device):
    module = nn.MultiheadAttention(FEATURES, HEADS, batch_first=True)
    module, x, (mask, padded) = made(shared_device, module, masks)

    def call():
        return module(x, x, x, padded, bool(weights), mask, average_attn_weights=weights == "averaged")

    expected, ops, _ = profiled(call)
    assert "aten::_native_multi_head_attention" in ops
    with ts.patch(torch, mode=mode, window=WINDOW) as handle:
        torch.testing.assert_close(call(), expected, rtol=1e-4, atol=1e-4)
    assert handle.rerouted == ({"matmul": 2, "softmax": 1} if weights else {"attention": 1})


@pytest.mark.parametrize("masks", MASKS)
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_an_encoder_layer_stores_no_scores(activation, masks, shared_device):
    layer = nn.TransformerEncoderLayer(FEATURES, HEADS, 96, activation=activation, batch_first=True)
    layer, x, (mask, padded) = made(shared_device, layer, masks)
    expected, ops, _ = profiled(lambda: layer(x, mask, padded))
    assert "aten::_transformer_encoder_layer_fwd" in ops
    with ts.patch(torch, window=WINDOW) as handle:
        seen, _, most = profiled(lambda: layer(x, mask, padded))
    torch.testing.assert_close(seen, expected, rtol=1e-4, atol=1e-4)
    assert handle.rerouted == {"attention": 1, "linear": 2}
    # PyTorch itself adds two masks into one of the scores' size.
    assert most < ITEMS * HEADS * LENGTH**2 or masks == "both"


def test_a_small_layer_keeps_its_bits(shared_device):
    layer = nn.TransformerEncoderLayer(FEATURES, HEADS, 96, batch_first=True)
    layer, x, _ = made(shared_device, layer, "none")
    expected = layer(x)
    with ts.patch(torch) as handle:
        assert torch.equal(layer(x), expected)
    assert not handle.rerouted


def test_a_mask_of_another_shape_is_still_refused():
    module, x, _ = made("cpu", nn.MultiheadAttention(FEATURES, HEADS, batch_first=True), "none")
    with ts.patch(torch, window=WINDOW), pytest.raises(RuntimeError, match="mask shape"):
        module(x, x, x, padding()[:1])


def test_verifying_leaves_the_fused_op_in_place():
    module, x, _ = made("cpu", nn.MultiheadAttention(FEATURES, HEADS, batch_first=True), "none")
    expected = module(x, x, x, need_weights=False)[0]
    with ts.patch(torch, window=WINDOW, verify=True), pytest.warns(UserWarning, match="cannot be verified"):
        assert torch.equal(module(x, x, x, need_weights=False)[0], expected)
