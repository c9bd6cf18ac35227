"""Exporting to memory, and running the result."""

import io

import numpy as np
import onnx
import onnxruntime

import rushlight as rl
from rushlight.tensors import structures


def exported(model, *args, **options):
    """The checked `ModelProto`."""
    file = io.BytesIO()
    rl.onnx.export(model, args, file, **options)
    proto = onnx.ModelProto.FromString(file.getvalue())
    onnx.checker.check_model(proto, full_check=True)
    return proto


def feeds(proto, arrays):
    return {value.name: np.asarray(array) for value, array in zip(proto.graph.input, arrays, strict=True)}


def run(proto, *arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds(proto, arrays))


def tensors_in(value):
    found = []
    structures.flatten(value, found)
    return found


def assert_agrees(proto, model, *args, tolerance=2e-5):
    with rl.no_grad():
        expected = [tensor.detach().numpy() for tensor in tensors_in(model(*args))]
    for got, wanted in zip(run(proto, *(x.numpy() for x in tensors_in(args))), expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def assert_both_agree(proto, model, *cases):
    """ONNX Runtime and our own session give the model's results for each case: a tensor, or a tuple."""
    session = rl.onnx.InferenceSession(proto)
    for case in cases:
        args = case if isinstance(case, tuple) else (case,)
        assert_agrees(proto, model, *args)
        arrays = [x.numpy() for x in tensors_in(args)]
        for ours, theirs in zip(session.run(None, feeds(proto, arrays)), run(proto, *arrays), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5, strict=True)


def count(proto, operator):
    return sum(node.op_type == operator for node in nodes_in(proto.graph))


def operators(proto):
    return [node.op_type for node in proto.graph.node]


def dimensions(value):
    return [each.dim_param or each.dim_value for each in value.type.tensor_type.shape.dim]


def nodes_in(graph):
    """Yield every node, with those of the subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_in(attribute.g)
