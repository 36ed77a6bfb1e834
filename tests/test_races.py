"""Kernels at sizes that keep a whole card busy. Only then do their copies race with their arithmetic."""

import math

import pytest
import torch

import truespan as ts
from frameworks import need


@pytest.mark.parametrize("depth", [80, 128])
@pytest.mark.parametrize("heads_and_rows", [(1, 8000), (1, 1), (6, 8000)], ids=["shared", "one row", "own"])
def test_a_mask_that_is_copied_ahead_gives_the_bits_of_one_read_in_place(depth, heads_and_rows):
    place = {"device": need("cuda"), "dtype": torch.bfloat16}
    torch.manual_seed(1)
    q, k, v = torch.randn(3, 1, 6, 8000, depth, **place)
    unaligned = torch.randn(*heads_and_rows, 8001, **place)[..., 1:]
    unaligned[..., 1000:2000] = 0
    unaligned[..., 3000:3500] = -math.inf
    expected, aligned = ts.attention(q, k, v, mask=unaligned), unaligned.clone()
    for _ in range(8):
        assert torch.equal(ts.attention(q, k, v, mask=aligned), expected)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_a_conv_that_pads_as_it_loads_gives_the_bits_of_one_on_a_padded_copy(mode):
    place = {"device": need("cuda"), "dtype": torch.bfloat16}
    torch.manual_seed(1)
    # Whole numbers sum exactly in any order, and a wrap this wide sums its taps in blocks.
    x, w = (torch.randn(shape, **place).round() for shape in [(2, 9, 90, 220, 128), (136, 3, 3, 3, 128)])
    padding = [(2, 0), (1, 1), (1, 1)]
    expected = ts.conv(ts.pad(x, [(0, 0), *padding, (0, 0)], mode=mode), w, layout="channels_last")
    for _ in range(8):
        assert torch.equal(
            ts.conv(x, w, padding=padding, padding_mode=mode, layout="channels_last"), expected
        )
