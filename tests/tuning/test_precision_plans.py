"""Plans of precisions: their files, and what each place that takes a precision does with one."""

import json
import pickle

import numpy as np
import pytest

import rushlight as rl
from rushlight.core.precision import checked_precision
from rushlight.onnx import InferenceSession

#: As the first release with plans wrote it. Every later one must open it.
VERSION_1 = """{
  "format": "rushlight precision plan",
  "version": 1,
  "layers": {
    "0.weight": {"precision": "int8", "input_range": [-1.0, 1.55], "checksum": "191d67e2"},
    "2.weight": {"precision": "float32"}
  }
}
"""


@pytest.fixture
def model():
    model = rl.nn.Sequential(rl.nn.Linear(32, 48), rl.nn.ReLU(), rl.nn.Linear(48, 8)).requires_grad_(False)
    model[0].weight.copy_(rl.tensor(np.arange(48 * 32).reshape(48, 32) * 37 % 1009 / 1009 - 0.375))
    return model.eval()


@pytest.fixture
def plan(tmp_path):
    (path := tmp_path / "plan.json").write_text(VERSION_1)
    return path


def by_hand(model, x, greatest=1.55):
    """The model with its first layer's operands rounded by NumPy."""
    first, first_bias, second, second_bias = (p.numpy().astype(float) for p in model.parameters())
    # The sum of each pair of weights fits a code too.
    largest = np.abs(np.hstack([first, first[:, ::2] + first[:, 1::2]])).max(1, keepdims=True)
    step, steps = (greatest + 1) / 255, largest / 127
    x = np.rint(np.clip(x, -1, greatest) / step) * step
    return np.maximum(x @ (np.rint(first / steps) * steps).T + first_bias, 0) @ second.T + second_bias


X = np.random.default_rng(0).standard_normal((5, 32), np.float32)


def test_a_plan_is_written_as_it_was_read(plan, tmp_path):
    checked_precision(plan).save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == VERSION_1


def test_a_compiled_module_follows_a_plan(model, plan):
    fast = pickle.loads(pickle.dumps(rl.compile(model, precision=str(plan))))
    np.testing.assert_allclose(fast(rl.tensor(X)).numpy(), by_hand(model, X), atol=1e-5)


def test_a_session_follows_the_content_of_a_plan_and_not_its_path(model, plan, tmp_path):
    rl.onnx.export(model, (rl.tensor(X),), tmp_path / "model.onnx", input_names=["x"])
    for greatest in 1.55, 4.1:
        plan.write_text(VERSION_1.replace("1.55", str(greatest)))
        (y,) = InferenceSession(tmp_path / "model.onnx", precision=plan).run(None, {"x": X})
        np.testing.assert_allclose(y, by_hand(model, X, greatest), atol=1e-5)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({"head.weight": {}}, 'another model: the model has no weight "head.weight"'),
        ({"0.weight": {}, "1.weight": {}}, 'unknown layer: the model has no weight "1.weight"'),
        ({"0.bias": {}}, '"0.bias", which is neither a matrix'),
        ({"2.weight": {"checksum": "00000000"}}, '"2.weight" has other values'),
    ],
)
def test_a_plan_for_another_model_is_refused(model, plan, layers, message, tmp_path):
    layers = {name: {"precision": "int8", **layer} for name, layer in layers.items()}
    plan.write_text(json.dumps(json.loads(VERSION_1) | {"layers": layers}))
    with pytest.raises(rl.PlanError, match=message):
        rl.compile(model, precision=plan)(rl.tensor(X))
    with pytest.raises(rl.PlanError, match=message):
        rl.deploy.build(model, tmp_path / "library", rl.tensor(X), precision=plan)


def test_a_plain_function_has_no_layers_to_name(model, plan):
    with pytest.raises(rl.PlanError, match="plain function"):
        rl.compile(lambda x: model(x) + 1, precision=plan)(rl.tensor(X))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  }\n}", "", "Expecting"),
        ("rushlight precision plan", "other", '"format"'),
        ('"version": 1', '"version": 2', '"version" is 2'),
        ('"layers"', '"lairs"', 'unknown entry "lairs"'),
        ("2.weight", "0.weight", '"0.weight" is given twice'),
        ('"float32"', '"int4"', '"2.weight" needs a "precision"'),
        ('"int8"', '"bfloat16"', "only for int8"),
        ("input_range", "range", 'unknown entry "range"'),
        *(("1.55", end, "two finite") for end in ("NaN", "1e39", "-2", '"1"', "1, 2")),
    ],
)
def test_a_damaged_plan_is_refused(model, plan, old, new, message):
    plan.write_text(VERSION_1.replace(old, new))
    with pytest.raises(rl.PlanError, match=f"plan.json cannot be read.*{message}"):
        rl.compile(model, precision=plan)
