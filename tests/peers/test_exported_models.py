"""Real networks are exported, and run in ONNX Runtime at shapes other than the traced one."""

import contextlib

import numpy as np
import onnx
import onnxruntime
import pytest

import rushlight as rl
from benchmarks import models
from examples import digits, gpt2
from rushlight import nn
from tests.onnx.exported import assert_agrees, dimensions, exported, operators
from tests.peers.test_real_models import sentences

pytestmark = pytest.mark.filterwarnings("error:the model:UserWarning")


def test_the_digits_network():
    rl.manual_seed(0)
    network = digits.make_network().eval()
    proto = exported(network, rl.rand(1, 1, 28, 28), dynamic_shapes=[{0: "batch"}])
    pool = "MaxPool IsNaN Less Cast Where MaxPool Equal Where Equal Where"
    assert " ".join(operators(proto)) == f"Conv BatchNormalization Relu {pool} " * 2 + "Reshape Gemm"
    assert_agrees(proto, network, rl.rand(5, 1, 28, 28))


def test_gpt2_with_a_cache():
    def arguments(batch, length, past):
        pasts = [(rl.randn(batch, 2, past, 8), rl.randn(batch, 2, past, 8)) for _ in range(2)]
        return rl.randint(50, (batch, length)), pasts

    rl.manual_seed(0)
    model = gpt2.GPT2(vocabulary=50, context=32, width=16, heads=2, layers=2).eval()
    shapes = {"tokens": {0: "batch", 1: "length"}, "pasts": {0: "batch", 2: "past"}}
    proto = exported(model, *arguments(2, 3, 4), dynamic_shapes=shapes)
    assert dimensions(proto.graph.output[1]) == ["batch", 2, "length + past", 8]
    for sizes in (1, 1, 9), (3, 5, 0):
        assert_agrees(proto, model, *arguments(*sizes), tolerance=1e-4)


@pytest.mark.parametrize("opset", [None, 20], ids=["written back", "traced"])
def test_minilm(tmp_path, opset):
    path, inputs = tmp_path / "minilm.onnx", sentences(3, 21)
    with pytest.warns(UserWarning, match="512") if opset else contextlib.nullcontext():
        rl.onnx.export(rl.onnx.load(models.minilm()), f=path, kwargs=sentences(1, 8), opset_version=opset)
    onnx.checker.check_model(path, full_check=True)
    actual, expected = (onnxruntime.InferenceSession(x).run(None, inputs)[0] for x in (path, models.minilm()))
    assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


def test_minilm_with_a_new_head():
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = rl.onnx.load(models.minilm()), nn.Linear(384, 3)

        def forward(self, inputs):
            return self.head(self.body(**inputs)[:, 0])

    def arguments(*shape):
        return {name: rl.from_numpy(array) for name, array in sentences(*shape).items()}

    rl.manual_seed(0)
    model = Classifier().eval()
    with pytest.warns(UserWarning, match="512"):  # Its number of positions.
        proto = exported(model, arguments(2, 8), dynamic_shapes=[("batch", "length")])
    assert {x.name for x in proto.graph.initializer} >= model.state_dict().keys()
    assert_agrees(proto, model, arguments(3, 21), tolerance=1e-4)
