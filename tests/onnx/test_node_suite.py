"""ONNX's own node tests, for every operator that is registered: eagerly, and through a symbolic trace."""

import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx_models import evaluate, trace

import rushlight as rl
from rushlight.onnx.registry import OPERATORS

# What the operators refuse. A case that is refused for any other reason fails.
KNOWN_REFUSALS = (
    "uses operators that are not supported",
    "the element type",
    "has the type",
    "a cast from",
    "in training mode",
    "training_mode=0",
    "MaxPool supports 1 output",
)

# Cases whose expected values we do not give.
KNOWN_DIFFERENCES = re.compile(
    # The expected values come from Attention itself; its body rounds to float16 after every step.
    "test_attention_4d_causal_fp16_expanded"
    # It divides by a count that takes in what ceil_mode adds. ONNX Runtime and PyTorch leave that out.
    "|test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    # log(1 + tiny) is 0, as in PyTorch and in the specification's own body. The cases want log1p(tiny).
    "|test_logsoftmax_small_log_probability_(float32|float64|.*expanded).*"
)


@functools.cache
def cases_by_operator():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    found = {}
    for case in cases:
        for name in {node.op_type for node in case.model.graph.node}:
            found.setdefault(name, []).append(case)
    return found


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def assert_agrees(case, results, expected):
    for result, wanted in zip(results, map(as_array, expected), strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), case.name
        if wanted.dtype.kind in "biuO":
            np.testing.assert_array_equal(result, wanted, err_msg=case.name)
        else:
            # As in onnx's own runner, bfloat16 gets the two units in the last place that its 8 bits need.
            rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(
                result.astype(np.float64), wanted.astype(np.float64), rtol, case.atol, err_msg=case.name
            )


@functools.cache
def passes(name, operator_name):
    """True if the case passes, and False if it is refused for a known reason."""
    (case,) = (case for case in cases_by_operator()[operator_name] if case.name == name)
    try:
        model = rl.onnx.load(case.model)
        for inputs, expected in case.data_sets:
            arrays = list(map(as_array, inputs))
            results = model(*arrays)
            assert_agrees(
                case, [x.numpy() for x in (results if isinstance(results, tuple) else [results])], expected
            )
            assert_agrees(case, evaluate(trace(model, arrays), arrays), expected)
    except rl.UnsupportedError as error:
        assert any(reason in str(error) for reason in KNOWN_REFUSALS), case.name
        return False
    return True


@pytest.mark.parametrize("name", sorted(name for _, name in OPERATORS))
def test_operator(name):
    # Each case runs once, under the first of its operators.
    outcomes = [
        passes(case.name, min(node.op_type for node in case.model.graph.node))
        for case in cases_by_operator()[name]
        if not KNOWN_DIFFERENCES.fullmatch(case.name)
    ]
    assert any(outcomes)
