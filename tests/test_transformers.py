"""``attn_implementation="truespan"``."""

import pytest
import torch

import truespan  # noqa: F401

transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
CONFIGS = {
    "llama": {},
    "gemma2": {"sliding_window": 6, "attn_logit_softcapping": 0.01},
    "gpt_oss": {"sliding_window": 6, "num_local_experts": 2, "num_experts_per_tok": 1},
}


def models(family, device):
    """One with plain attention, and the same with ours."""
    for implementation in ("eager", "truespan"):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(
            family, **SIZES, **HEADS, **CONFIGS[family], initializer_range=0.2
        )
        yield (
            transformers.AutoModelForCausalLM.from_config(config, attn_implementation=implementation)
            .to(device)
            .eval()
        )


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", [0, 4])
@pytest.mark.parametrize("family", CONFIGS)
def test_generation_with_padding_and_a_cache(family, padding, cache, shared_device, monkeypatch):
    monkeypatch.delattr(torch.nn.functional, "scaled_dot_product_attention")
    tokens = torch.randint(1, 99, (2, 11), device=shared_device)
    tokens[0, :padding] = 0
    options = {
        "max_new_tokens": 5,
        "do_sample": False,
        "cache_implementation": cache,
        "disable_compile": True,
    }
    expected, seen = (
        model.generate(
            tokens, attention_mask=tokens > 0, output_logits=True, return_dict_in_generate=True, **options
        )
        for model in models(family, shared_device)
    )
    torch.testing.assert_close(seen.logits, expected.logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("padding", [0, 4])
@pytest.mark.parametrize("family", CONFIGS)
def test_gradients_flow(family, padding):
    tokens = torch.randint(1, 99, (2, 11))
    tokens[0, 11 - padding :] = 0
    expected, seen = (
        torch.autograd.grad(model(tokens, tokens > 0, labels=tokens).loss, model.parameters())
        for model in models(family, "cpu")
    )
    torch.testing.assert_close(seen, expected, rtol=1e-4, atol=1e-4)


def test_it_is_there_whichever_is_imported_first(python):
    check = "print('truespan' in transformers.AttentionInterface().valid_keys())"
    assert (
        python(f"import truespan, sys; assert 'torch' not in sys.modules; import transformers; {check}")
        == "True"
    )
    assert python(f"import transformers.modeling_utils, truespan; {check}") == "True"
