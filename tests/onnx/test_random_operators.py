"""Random operators draw from the right distributions, and a seed fixes a stream rather than one draw."""

import numpy as np
import pytest
from single_nodes import feeds, node_model

import rushlight as rl

QUARTERS = np.full((100, 100), 0.25, np.float32)
LOGITS = np.float32([[np.log(3), -np.inf, 0, -np.inf]])
# Inputs, attributes, mean and variance.
CASES = {
    "RandomUniform": ([], {"shape": [100, 100], "low": 1.0, "high": 4.0}, 2.5, 0.75),
    "RandomUniformLike": ([QUARTERS], {"dtype": 11}, 0.5, 1 / 12),
    "RandomNormal": ([], {"shape": [100, 100], "mean": 3.0, "scale": 2.0}, 3, 4),
    "RandomNormalLike": ([QUARTERS], {"mean": 1.0}, 1, 1),
    "Bernoulli": ([QUARTERS], {}, 0.25, 3 / 16),
    "Multinomial": ([LOGITS], {"sample_size": 10000}, 0.5, 0.75),
    "Dropout": ([QUARTERS, np.array(0.75, np.float32), np.array(True)], {}, 0.25, 3 / 16),
}


@pytest.mark.parametrize("name", CASES)
def test_a_seeded_node(name):
    inputs, attributes, mean, variance = CASES[name]
    model = node_model(name, inputs, opset=22, seed=7 if name == "Dropout" else 7.5, **attributes)
    session, module = rl.onnx.InferenceSession(model.SerializeToString()), rl.onnx.load(model)
    first, second = (session.run(None, feeds(inputs))[0] for _ in range(2))
    assert (first.mean(), first.var()) == pytest.approx((mean, variance), rel=0.06)
    assert not np.array_equal(first, second)
    for drawn in (first, second):
        np.testing.assert_allclose(module(*inputs).numpy(), drawn, atol=1e-5)


def test_a_node_with_no_seed_follows_the_default_generator():
    module = rl.onnx.load(node_model("RandomUniform", [], opset=22, shape=[5]))
    rl.manual_seed(3)
    drawn = module()
    rl.manual_seed(3)
    assert drawn.tolist() == rl.rand(5).tolist()
