"""`rushlight tune`, and the error that `bench` and `build` print for a narrow precision."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from rushlight.onnx import InferenceSession

GENERATOR = np.random.default_rng(0)
FIRST, SECOND = GENERATOR.standard_normal((2, 64, 64), np.float32)
X = GENERATOR.standard_normal((12, 4, 64), np.float32)


@pytest.fixture
def model(write_model):
    """Its nodes have no names."""
    graph = """g (float[batch, 4, 64] x, float gain) => (float[batch, 4, 64] y) {
        hidden = MatMul(x, first)  active = Relu(hidden)
        mixed = MatMul(active, second)  y = Mul(mixed, gain) }"""
    return write_model(graph, first=FIRST, second=SECOND)


def error_of(model, precision, x):
    (y,) = InferenceSession(model, precision=precision).run(None, {"x": x, "gain": np.float32(2)})
    expected = np.maximum(x.astype(float) @ FIRST, 0) @ SECOND * 2
    return np.linalg.norm(y - expected) / np.linalg.norm(expected)


def test_a_plan_is_written_and_every_command_says_its_error(rushlight, model):
    np.savez("samples.npz", x=X, gain=np.float32(2))
    outcome = rushlight("tune", model, "--samples", "samples.npz", "--max-error", 0.1, "-o", "plan.json")
    assert outcome.status == 0 and "4 held-out" in outcome.out and "times as fast" in outcome.out, outcome
    layers = json.loads(Path("plan.json").read_text())["layers"]
    assert [(name, layer["precision"]) for name, layer in layers.items()] == [
        ("first", "int8"),
        ("second", "int8"),
    ]
    error = error_of(model, "plan.json", X)
    assert 1e-3 < error < 0.1
    for command in (
        ("bench", model, "--seconds", 0, "--rounds", 1),
        ("build", model, "-o", "library", "--max", "batch=12"),
    ):
        outcome = rushlight(*command, "--precision", "plan.json", "-i", "samples.npz")
        printed = re.search(r"float32 on the given inputs: (\S+) in the root", outcome.out)
        assert printed and float(printed[1]) == pytest.approx(error, rel=0.01), outcome
    outcome = rushlight("compile", model, "-o", "model.rushlight", "--precision", "plan.json")
    assert outcome.status == 0 and error_of("model.rushlight", "float32", X) == pytest.approx(error, rel=0.01)


@pytest.mark.parametrize(
    ("arrays", "budget", "cause"),
    [
        ({"x": X[:1], "gain": np.float32(2)}, 0.1, "at least 2 samples"),
        ({"x": X, "gain": np.ones(5, np.float32)}, 0.1, '"x" has 12, "gain" has 5'),
        ({"x": X}, 0.1, '"gain" is missing'),
        ({"x": X.astype(float), "gain": np.float32(2)}, 0.1, "must be float32"),
        ({"z": X, "gain": np.float32(2)}, 0.1, '"z", which is no input'),
        ({"x": X, "gain": np.float32(2)}, "inf", "not a finite number"),
    ],
)
def test_bad_samples_and_budgets_write_no_plan(rushlight, model, arrays, budget, cause):
    np.savez("samples.npz", **arrays)
    outcome = rushlight("tune", model, "--samples", "samples.npz", "--max-error", budget, "-o", "plan.json")
    outcome.assert_refused(cause)
    assert not Path("plan.json").exists()
