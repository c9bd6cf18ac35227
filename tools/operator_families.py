"""The sections of docs/operators.md. The examples run as tests, in order, after `PRELUDE`."""

from typing import NamedTuple

PRELUDE = '''
import numpy as np
import onnx
from onnx import TensorProto

from rushlight.onnx import backend


def run(name, *inputs, outputs=1, **attributes):
    """The outputs of one node, compiled, at the newest opset."""
    sources = [f"x{n}" for n in range(len(inputs))]
    node = onnx.helper.make_node(name, sources, [f"y{n}" for n in range(outputs)], **attributes)
    results = backend.run_node(node, inputs)
    return results[0] if outputs == 1 else results


def floats(values):
    return np.array(values, np.float32)
'''


class Family(NamedTuple):
    title: str
    #: Modules and packages of `rushlight.onnx.operators`. "" stands for the schemas' function bodies.
    modules: tuple[str, ...]
    text: str
    example: str


FAMILIES = (
    Family(
        "Casts",
        ("casts",),
        "Cast converts between every pair of element types. A float loses its fraction on the way to an\n"
        "integer, and by default a value beyond the range of a float8 type becomes its largest.",
        """
assert run("Cast", floats([-1.7, 2.5]), to=TensorProto.INT32).tolist() == [-1, 2]
assert run("Cast", floats([1000]), to=TensorProto.FLOAT8E4M3FN).tolist() == [448]
assert np.isnan(run("Cast", floats([1000]), to=TensorProto.FLOAT8E4M3FN, saturate=0)).all()
assert run("Cast", np.array(["1e3", "-INF"], object), to=TensorProto.FLOAT).tolist() == [1000, -np.inf]
""",
    ),
    Family(
        "Shapes",
        ("shapes", "padding"),
        "Expand broadcasts both ways: a 1 in the target keeps the size that the input has.",
        """
column = floats([[1], [2]])
assert run("Expand", column, np.array([1, 3])).tolist() == [[1, 1, 1], [2, 2, 2]]
assert run("Reshape", column, np.array([-1])).shape == (2,)
""",
    ),
    Family(
        "Arithmetic and logic",
        ("arithmetic", "logic"),
        "Operands broadcast as in NumPy. Integer division truncates towards zero.",
        """
assert run("Div", np.array([-7, 7]), np.array(2)).tolist() == [-3, 3]
""",
    ),
    Family(
        "Activations",
        ("activations",),
        "Before opset 13, Softmax, LogSoftmax and Hardmax take all the axes from `axis` on as one.",
        """
assert run("Softmax", floats([3, 3, -np.inf])).tolist() == [0.5, 0.5, 0]
""",
    ),
    Family(
        "Generators",
        ("generators", "random"),
        "Random operators draw from Rushlight's generator, so a seed repeats a result but gives other\n"
        "numbers than it does in other runtimes.",
        """
assert run("Range", np.array(5), np.array(0), np.array(-2)).tolist() == [5, 3, 1]
assert (run("RandomUniform", shape=[3], low=2.0, high=4.0) >= 2).all()
""",
    ),
    Family(
        "Indexing",
        ("indexing",),
        "An index out of range raises `IndexError`. The size of a result may depend on the data.",
        """
assert run("Gather", floats([10, 20, 30]), np.array([-1, 0])).tolist() == [30, 10]
assert run("NonZero", floats([0, 4, 0, 2])).tolist() == [[1, 3]]
""",
    ),
    Family(
        "Reductions",
        ("reductions",),
        "Axes are an attribute in older opsets, and an input in newer ones.",
        """
assert run("ReduceSum", floats([[1, 2], [3, 4]]), np.array([0]), keepdims=0).tolist() == [4, 6]
""",
    ),
    Family(
        "Products",
        ("products",),
        "Elementwise work after a product is done in the same kernel.",
        """
assert run("Einsum", floats([[1, 2], [3, 4]]), floats([1, 1]), equation="ij,j->i").tolist() == [3, 7]
""",
    ),
    Family(
        "Convolutions and pools",
        ("convolutions", "pools"),
        "Inputs have the shape (batch, channels, *extents).",
        """
signal = floats([[[1, 4, 9, 16]]])
assert run("Conv", signal, floats([[[-1, 1]]])).tolist() == [[[3, 5, 7]]]
assert run("MaxPool", signal, kernel_shape=[2], strides=[2]).tolist() == [[[4, 16]]]
""",
    ),
    Family(
        "Images",
        ("resizing", "sampling", "images"),
        "ImageDecoder needs Pillow, which the extra `images` installs.",
        """
doubled = run("Resize", floats([0, 4]), floats([]), floats([2]), mode="linear")
assert doubled.tolist() == [0, 1, 3, 4]
""",
    ),
    Family(
        "Norms and losses",
        ("normalisation", "losses"),
        "A stored running mean or variance loads as a buffer, and a stored scale or bias as a parameter.",
        """
assert np.allclose(run("LayerNormalization", floats([[0, 4]]), floats([1, 1])), [[-1, 1]])
""",
    ),
    Family(
        "Attention and recurrence",
        ("attention", "recurrence"),
        "A query for which every key is masked gives zeros.",
        """
zeros, mask = floats([[[[0], [0]]]]), np.array([[True, True], [False, False]])
assert run("Attention", zeros, zeros, floats([[[[2], [4]]]]), mask).ravel().tolist() == [3, 0]
""",
    ),
    Family(
        "Signals",
        ("signals",),
        "The last axis holds a real part, and perhaps an imaginary one.",
        """
assert np.allclose(run("DFT", floats([[[1], [3]]])), [[[4, 0], [-2, 0]]], atol=1e-6)
""",
    ),
    Family(
        "Quantisation",
        ("quantisation", "quantised_products", "quantised_layers", "packed_blocks"),
        "Both forms load: pairs of QuantizeLinear and DequantizeLinear, and operators on the codes.",
        """
assert run("QuantizeLinear", floats([-1, 0.5, 900]), floats(0.5), np.uint8(10)).tolist() == [8, 11, 255]
""",
    ),
    Family(
        "Strings",
        ("strings",),
        "Strings are arrays of Python objects. A pattern of more than a few classes of characters needs RE2, "
        "which the extra `regex` installs.",
        """
assert run("StringConcat", np.array(["rush"], object), np.array(["light"], object)).tolist() == ["rushlight"]
""",
    ),
    Family(
        "Branches and loops",
        ("control_flow",),
        "[The guide](onnx.md#branches-and-loops) says how these are compiled.",
        """
body = onnx.parser.parse_graph("step (total, x) => (sum, seen) { sum = Add(total, x) seen = Identity(sum) }")
total, running = run("Scan", floats(0), floats([1, 2, 3]), outputs=2, body=body, num_scan_inputs=1)
assert (total, running.tolist()) == (6, [1, 3, 6])
""",
    ),
    Family(
        "Sequences and optionals",
        ("sequences",),
        "A sequence is a list, and an empty optional is None.",
        """
parts = run("SplitToSequence", floats([1, 2, 3]), np.array(2))
assert [part.tolist() for part in parts] == [[1, 2], [3]]
assert not run("OptionalHasElement", None)
""",
    ),
    Family(
        "Training",
        ("training",),
        "Gradient uses Rushlight's autograd, so it takes any differentiable graph, and another Gradient too.",
        """
rate, step, weight, slope, velocity = floats(0.5), np.array(0), floats([4]), floats([2]), floats([0])
settings = {"domain": "ai.onnx.preview.training", "alpha": 0.9, "beta": 1.0, "norm_coefficient": 0.0}
updated = run("Momentum", rate, step, weight, slope, velocity, outputs=2, mode="standard", **settings)
assert updated == (3, 2)
""",
    ),
    Family(
        "Classical machine learning",
        ("features", "estimators", "support_vectors", "trees", "maps"),
        "The operators that converters from scikit-learn and its kin write. A map is a dict.",
        """
rows = run("ZipMap", floats([[0.25, 0.75]]), domain="ai.onnx.ml", classlabels_strings=["cat", "dog"])
assert rows == [{"cat": 0.25, "dog": 0.75}]
""",
    ),
    Family(
        "Experimental operators of early opsets",
        ("legacy",),
        "ONNX has dropped these, but files from Core ML and Caffe2 still have them.",
        """
assert run("Affine", floats([1, 2]), alpha=2.0, beta=1.0).tolist() == [3, 5]
""",
    ),
    Family(
        "ONNX Runtime's fused operators",
        ("microsoft",),
        "ONNX has no node tests for these. They are tested beside ONNX Runtime.\n"
        "MatMulBnb4 keeps its weights at 4 bits if `K` is a multiple of 16, and else widens them once.",
        """
product = run("FusedMatMul", floats([[1, 2]]), floats([[3, 4]]), domain="com.microsoft", transB=1, alpha=2.0)
assert product.tolist() == [[22]]
""",
    ),
    Family(
        "Operators that run their function bodies",
        ("",),
        "The specification defines these in terms of other operators, and that is what is compiled.",
        """
assert run("CenterCropPad", floats([1, 2, 3, 4]), np.array([2])).tolist() == [2, 3]
""",
    ),
)
