"""Models of one node, run eagerly, compiled, and by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import rushlight as rl


def node_model(name, inputs, *, opset, domain="", outputs=1, **attributes):
    """The inputs are arrays, or None for one that is left out."""
    names = ["" if array is None else f"x{place}" for place, array in enumerate(inputs)]
    declared = [
        helper.make_tensor_value_info(given, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for given, array in zip(names, inputs)
        if given
    ]
    results = [onnx.ValueInfoProto(name=f"y{place}") for place in range(outputs)]
    node = helper.make_node(name, names, [result.name for result in results], domain=domain, **attributes)
    opsets = [helper.make_opsetid(*pair) for pair in {"": 21, domain: opset}.items()]
    graph = helper.make_graph([node], name, declared, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def feeds(inputs):
    return {f"x{place}": array for place, array in enumerate(inputs) if array is not None}


def eager(model, inputs):
    results = rl.onnx.load(model)(**feeds(inputs))
    return [result.detach().numpy() for result in (results if isinstance(results, tuple) else [results])]


def compiled(model, inputs):
    return rl.onnx.InferenceSession(model.SerializeToString()).run(None, feeds(inputs))


def peer(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds(inputs))


def assert_same(actual, expected, tolerance=0.0):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if got.dtype == object:
            assert got.tolist() == wanted.tolist()
        else:
            np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), 0, tolerance)
