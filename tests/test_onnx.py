"""The node tests of the installed onnx package. The run ends with a list of those that do not map."""

import functools
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import truespan as ts
from onnx_ops import OPERATORS, Unmapped, unmapped_if

DTYPES = {"bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"}


class OnDevice:
    """The ops, each with `device=` given."""

    def __init__(self, device):
        self.device = device

    def __getattr__(self, op):
        return ts.split if op == "split" else functools.partial(getattr(ts, op), device=self.device)


@pytest.fixture(scope="module")
def cases():
    """By operator. Those of several nodes are under None."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loaded = load_model_tests(kind="node")
    by_operator = defaultdict(list)
    for case in loaded:
        nodes = case.model.graph.node
        by_operator[nodes[0].op_type if len(nodes) == 1 else None].append(case)
    return by_operator


@pytest.fixture(scope="module")
def left_out(cases, notes):
    """The names of cases by reason, which are printed after the run."""
    reasons = defaultdict(set)
    yield reasons
    others = {name: len(own) for name, own in cases.items() if name and name not in OPERATORS}
    lines = [
        f"onnx {onnx.__version__} has {sum(map(len, cases.values()))} node tests. These do not map:",
        f"- {len(cases[None])} are graphs of several nodes, mostly another test's operator expanded",
        f"- {sum(others.values())} are of operators that truespan has no op for: {', '.join(sorted(others))}",
        *(
            f"- {len(names)}, as {reason}: {', '.join(sorted(names))}"
            for reason, names in sorted(reasons.items())
        ),
    ]
    notes.extend(lines)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def attribute_value(attribute):
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return as_array(value)
    return value.decode() if isinstance(value, bytes) else value


def rounded_once(model, inputs):
    """ONNX's f16 attention rounds at every step, which alone uses up its tolerance. Tensor cores round
    the weights elsewhere, so they are held, as closely, to what ONNX's own evaluator gives in f64."""
    widened = (x.astype("f8") if x.dtype == "f2" else x for x in inputs)
    feeds = dict(zip((value.name for value in model.graph.input), widened, strict=True))
    return [y.astype("f2") for y in ReferenceEvaluator(model).run(None, feeds)]


def run(case, device):
    node = case.model.graph.node[0]
    attributes = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
    if node.op_type == "Split":
        attributes["outputs"] = len(node.output)
    for data in case.data_sets:
        holds_arrays = not any(value is None or isinstance(value, list) for value in data[0])
        unmapped_if(not holds_arrays, "truespan has no sequences or optional values")
        inputs, outputs = ([as_array(value) for value in values] for values in data)
        dtypes = {array.dtype.name for array in inputs + outputs}
        unmapped_if(dtypes - DTYPES, "truespan does not compute on their dtypes")
        unmapped_if(device.startswith("wgpu") and "float64" in dtypes, "wgpu alone does not compute on f64")
        if node.op_type == "Attention" and "float16" in dtypes and device != "cpu":
            outputs = rounded_once(case.model, inputs)
        given, expected = iter(inputs), iter(outputs)
        arguments = [next(given) if name else None for name in node.input]
        results = OPERATORS[node.op_type](OnDevice(device), *arguments, **attributes)
        results = results if isinstance(results, tuple | list) else [results]
        for position in (position for position, name in enumerate(node.output) if name):
            compare(results[position], next(expected), case)


def compare(seen, expected, case):
    if seen is None:
        return
    assert (seen.shape, seen.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(seen, expected)
        return
    # ONNX's own runner allows bf16 two of its last places.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    np.testing.assert_allclose(seen.astype("f8"), expected.astype("f8"), rtol, case.atol)


@pytest.mark.parametrize("operator", sorted(OPERATORS))
def test_node_tests(operator, device, cases, left_out):
    passed, failures = 0, []
    for case in cases[operator]:
        try:
            run(case, device)
            passed += 1
        except Unmapped as reason:
            left_out[str(reason)].add(case.name.removeprefix("test_"))
        except (AssertionError, ts.Error) as failure:
            failures.append(f"{case.name}: {failure}")
    assert not failures, "\n".join(failures)
    assert passed > 0
