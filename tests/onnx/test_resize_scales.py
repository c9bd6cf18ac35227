import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import rushlight as rl


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    ("scale", "length", "expected"), [(0.7, 10, 7), (0.7, 9, 6), (1 / 300, 900, 3), (1.3, 10, 13)]
)
def test_a_scale_that_float32_cannot_hold_gives_the_size_that_was_meant(scale, length, expected, is_constant):
    scales, x = np.float32([1, 1, scale]), np.arange(length, dtype=np.float32)[None, None]
    feed = {"x": x} if is_constant else {"x": x, "scales": scales}
    graph = helper.make_graph(
        [helper.make_node("Resize", ["x", "", "scales"], ["y"], mode="linear")],
        "resize",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in feed.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(scales, "scales")] if is_constant else [],
    )
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8
    ).SerializeToString()
    (ours,), (theirs,) = (
        runtime.InferenceSession(model).run(None, feed) for runtime in (rl.onnx, onnxruntime)
    )
    assert ours.shape[-1] == expected
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
