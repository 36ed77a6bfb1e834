"""`watch`, on PyTorch and MLX modules."""

import copy
import dataclasses
import math

import pytest
import torch

import truespan as ts


@pytest.fixture(params=["torch", "mlx"])
def kit(request):
    """A model that scales its input by a factor in its middle, and a way to make that input."""
    nn = torch.nn if request.param == "torch" else pytest.importorskip("mlx.nn")
    array = torch.tensor if request.param == "torch" else pytest.importorskip("mlx.core").array

    class Scale(nn.Module):
        factor = 1.0

        def forward(self, x):
            return {"scaled": (x * Scale.factor, None)}

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.scale, self.after = nn.ReLU(), Scale(), nn.ReLU()

        def forward(self, x):
            return self.after(self.scale(self.before(x))["scaled"][0])

    if request.param == "mlx":
        Scale.__call__, Model.__call__ = Scale.forward, Model.forward
    return Model(), Scale, array([[-1.0, 0.5, 2.0], [0.0, 3.0, -4.0]])


def test_the_first_bad_module_and_call_are_named(kit):
    model, scale, x = kit
    with ts.watch(model):
        model(x)
        scale.factor = math.inf
        with pytest.raises(
            ts.BadTensor, match=r"\['scaled'\]\[0\] of module 'scale' \(Scale\) in its call 2"
        ) as caught:
            model(x)
    found = caught.value
    assert (found.module, found.call, found.nan, found.infinite, found.index) == ("scale", 2, 3, 3, (0, 0))
    assert type(model.scale) is scale
    model(x)


def test_a_range(kit):
    model, scale, x = kit
    scale.factor = 4.0
    with ts.watch(model, max=5), pytest.raises(ts.BadTensor) as caught:
        model(x)
    assert (caught.value.module, caught.value.out_of_range, caught.value.index) == ("scale", 2, (0, 2))
    with ts.watch(model, max=5, ignore=["s*"]), pytest.raises(ts.BadTensor, match="'after'"):
        model(x)


def test_growth_is_held_against_the_modules_own_earlier_calls(kit):
    model, scale, x = kit
    with ts.watch(model, growth=10):
        for scale.factor in (100.0, 1.0, 900.0):
            model(x)
        scale.factor = -10_000.0
        with pytest.raises(ts.BadTensor, match=r"grew from 2700 to 3e\+04") as caught:
            model(x)
    assert (caught.value.module, caught.value.call, caught.value.index) == ("scale", 4, (1, 1))


def test_a_copy_of_the_model_is_not_watched(kit):
    model, scale, x = kit
    with ts.watch(model):
        other = copy.deepcopy(model)
    scale.factor = math.inf
    assert other(x)[0, 1].item() == math.inf


def test_fields_of_a_dataclass_are_watched():
    output = dataclasses.make_dataclass("Output", ["sample"])(torch.tensor([math.nan]))
    model = torch.nn.Identity()
    with ts.watch(model), pytest.raises(ts.BadTensor, match=r"output\.sample"):
        model(output)


def test_bad_arguments(kit):
    with pytest.raises(ts.DTypeError, match="not a model"), ts.watch(print):
        pass
    with pytest.raises(ts.ShapeError, match="growth"), ts.watch(kit[0], growth=0.5):
        pass
