"""Speech, vision and language models beside ONNX Runtime, at several shapes each."""

import onnx
import onnxruntime
import pytest

import rushlight as rl
from benchmarks.scenarios import every_scenario, relative_error

# A transformer's blocks are all alike, so two show what twelve would.
SCENARIOS = every_scenario(most_layers=2)
KOKORO = SCENARIOS.pop("kokoro")


@pytest.mark.parametrize("name", SCENARIOS)
def test_agrees_with_onnx_runtime(name):
    scenario = SCENARIOS[name]
    session = rl.onnx.InferenceSession(scenario.model(), strict=True)
    peer = onnxruntime.InferenceSession(scenario.model())
    for feed in scenario.calls():
        results, expected = session.run(None, feed), peer.run(None, feed)
        assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in expected]
        assert relative_error(results, expected) < scenario.tolerance
    assert session.stats.compilations <= scenario.most_compilations


def test_kokoro_agrees_before_and_after_its_spectrum():
    """Rounding decides the angles of the spectrum, so what follows it is given ONNX Runtime's."""
    model = onnx.load(KOKORO.model())
    (transform,) = (node for node in model.graph.node if node.op_type == "STFT")
    name = transform.output[0]
    spectrum = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, "frames", 11, 2])
    model.graph.output.append(spectrum)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    model.graph.input.append(spectrum)
    model.graph.output[-1].name = transform.output[0] = "own spectrum"
    session = rl.onnx.InferenceSession(model.SerializeToString())
    for feed in KOKORO.calls():
        expected = peer.run(None, feed)
        results = session.run(None, feed | {name: expected[1]})
        assert relative_error(results[:1], expected[:1]) < 1e-3
        # The signal is the sine of a running sum that reaches thousands of radians.
        assert relative_error(results[1:], expected[1:]) < 0.1
    assert session.stats.compilations == 1
