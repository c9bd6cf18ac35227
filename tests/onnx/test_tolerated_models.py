"""Files that bend the specification, or leave a choice open, beside ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper
from single_nodes import assert_same, compiled, eager, node_model, peer

import rushlight as rl

GENERATOR = np.random.default_rng(0)


def draw(*shape):
    return np.asarray(GENERATOR.standard_normal(shape), np.float32)


def integers(*values):
    return np.array(values, np.int64)


IMAGE = draw(2, 3, 5, 6)

#: Each has an operator, an opset, inputs and attributes.
CASES = [
    ("Affine", 8, [IMAGE], {"alpha": 2.0, "beta": -1.0}),
    ("Scale", 8, [IMAGE], {"scale": 3.0}),
    ("ScaledTanh", 8, [IMAGE], {"alpha": 2.0, "beta": 0.5}),
    ("ParametricSoftplus", 8, [IMAGE], {"alpha": 2.0, "beta": 0.5}),
    ("ThresholdedRelu", 8, [IMAGE], {"alpha": 0.3}),
    ("ImageScaler", 8, [IMAGE], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
    ("Crop", 8, [IMAGE], {"border": [1, 2, 3, 1]}),
    ("Crop", 8, [IMAGE], {"border": [1, 2, 0, 0], "scale": [2, 4]}),
    ("DynamicSlice", 9, [IMAGE, integers(1), integers(-1), integers(3)], {}),
    ("MeanVarianceNormalization", 8, [IMAGE], {"across_channels": 1}),
    ("MeanVarianceNormalization", 8, [IMAGE], {"normalize_variance": 0}),
    ("Relu", 14, [IMAGE], {"__note": "from a tool"}),
    ("Conv", 11, [IMAGE, draw(2, 3, 2, 2)], {"auto_pad": "", "pads": [1, 0, 0, 1]}),
    ("Conv", 11, [IMAGE, draw(2, 3, 2, 2)], {"pads": [-1, 1, 0, -2]}),
    ("ConvTranspose", 11, [IMAGE, draw(3, 2, 2, 2)], {"auto_pad": "", "pads": [1, 0, 0, 1]}),
    ("MaxPool", 12, [IMAGE], {"kernel_shape": [2, 2], "strides": [2, 2], "auto_pad": "", "ceil_mode": 1}),
    ("MaxPool", 12, [IMAGE], {"kernel_shape": [3, 3], "auto_pad": "VALID", "pads": [1, 1, 1, 1]}),
    ("AveragePool", 11, [IMAGE], {"kernel_shape": [3, 3], "auto_pad": "SAME_UPPER", "pads": [0, 2, 0, 2]}),
    ("Squeeze", 13, [draw(1, 3, 1), integers(0, -3, 0)], {}),
    ("Squeeze", 11, [draw(1, 3, 1)], {"axes": [2, 2]}),
    ("Squeeze", 13, [draw(1, 3, 1), integers()], {}),
    ("ReduceSum", 13, [IMAGE, integers(1, -3, 2)], {"keepdims": 0}),
    ("ReduceMean", 13, [IMAGE], {"axes": [2, 2]}),
    ("ReduceMean", 13, [draw(2, 0)], {"axes": [1]}),
    ("ReduceMax", 13, [draw()], {"axes": [-1]}),
    ("ArgMax", 13, [draw()], {}),
    ("RoiAlign", 16, [IMAGE, np.float32([[0, 0, 3, 2]]), integers(1)], {"mode": "AVG"}),
    ("Pad", 18, [IMAGE, integers(1, 2, 3, 4), None, integers(1, 1)], {}),
    ("Concat", 13, [draw(0, 7), draw(2, 3), draw(1, 3)], {"axis": 0}),
    ("Concat", 13, [draw(2, 3), draw(1, 0), draw(2, 1)], {"axis": -1}),
    ("Compress", 11, [draw(2, 3), np.array([[False, True, True]])], {"axis": 0}),
    ("Split", 13, [draw(6), integers()], {"outputs": 2}),
    ("Slice", 10, [draw(5), integers(-1), integers(2**63 - 1), integers(0), integers(-1)], {}),
    ("Slice", 10, [draw(5), integers(3), integers(2**31 - 1), integers(0), integers(-2)], {}),
    ("ScatterND", 16, [draw(3), integers(1)[None], draw(1)], {"reduction": ""}),
    ("Resize", 13, [IMAGE, None, np.float32([[1, 1, 2, 2]])], {}),
]


def beside_peer(name, opset, inputs, attributes, run=eager):
    model = node_model(name, inputs, opset=opset, **attributes)
    for declared in model.graph.input:  # Or ONNX Runtime's shape inference refuses some.
        declared.type.tensor_type.ClearField("shape")
    assert_same(run(model, inputs), peer(model, inputs), 1e-5)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_node_gives_what_onnx_runtime_does(case):
    beside_peer(*case)


@pytest.mark.parametrize(
    ("name", "opset", "more"),
    [
        ("MaxPool", 12, {}),
        ("MaxPool", 12, {"outputs": 2, "dilations": [2, 1]}),
        ("AveragePool", 11, {}),
        ("AveragePool", 11, {"count_include_pad": 1}),
        ("AveragePool", 19, {"count_include_pad": 1}),
        ("LpPool", 18, {}),
    ],
)
def test_a_window_may_overhang_its_input(name, opset, more):
    for stride, pad, ceil_mode in itertools.product((2, 3, 4), (0, 1), (0, 1)):
        size = 4 if "dilations" in more else 7
        geometry = {"kernel_shape": [size, 2], "strides": [stride, 2], "pads": [pad, 0, 0, 0]}
        beside_peer(name, opset, [IMAGE], geometry | more | {"ceil_mode": ceil_mode})


def test_a_window_far_larger_than_its_input_is_refused():
    with pytest.raises(rl.ShapeError, match="does not fit"):
        eager(node_model("MaxPool", [IMAGE], opset=12, kernel_shape=[7, 7]), [IMAGE])


def test_one_session_takes_sizes_on_both_sides_of_each_special_case():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 13]>
        g (float[1, 1, length] x, float[rows, width] start)
            => (float[?, ?, ?] pooled, float[?, ?] joined, float[?, ?] mean) {
            pooled = AveragePool <kernel_shape = [4], strides = [4]> (x)
            row = Flatten(x)
            joined = Concat <axis = 0> (start, row)
            mean = ReduceMean <axes = [0]> (start)
        }""")
    session = rl.onnx.InferenceSession(model, strict=True)
    for length, rows, width in (9, 2, 9), (8, 0, 8), (3, 0, 5):
        x, start = draw(1, 1, length), draw(rows, width)
        mean = start.sum(0, keepdims=True) / np.float32(max(rows, 1))
        pooled = x[..., : max(length // 4, 1) * 4].reshape(1, 1, -1, min(length, 4)).mean(3)
        joined = np.concatenate([start, x[0]]) if rows else x[0]
        assert_same(session.run(None, {"x": x, "start": start}), [pooled, joined, mean], 1e-6)


@pytest.mark.parametrize(("name", "gates", "outputs"), [("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3)])
def test_an_empty_sequence_ends_in_zeros_and_a_long_one_is_refused(name, gates, outputs):
    weights = [draw(2, 4 * gates, 3), draw(2, 4 * gates, 4), draw(2, 8 * gates)]
    inputs = [draw(5, 3, 3), *weights, np.int32([5, 0, 2]), *(draw(2, 3, 4) for _ in range(outputs - 1))]
    model = node_model(name, inputs, opset=14, outputs=outputs, direction="bidirectional", hidden_size=4)
    assert_same(compiled(model, inputs), peer(model, inputs), 1e-5)
    inputs[4] = np.int32([6, 0, 2])
    with pytest.raises(IndexError, match="sequence_lens"):
        eager(model, inputs)


@pytest.mark.parametrize("queries", [1, 2, 4])
def test_unidirectional_attention_to_more_keys_than_queries(queries):
    inputs = [draw(2, queries, 8), draw(2, 4, 8), draw(2, 4, 8)]
    attributes = {"domain": "com.microsoft", "num_heads": 2, "unidirectional": 1}
    beside_peer("MultiHeadAttention", 1, inputs, attributes)


def test_an_input_that_is_declared_a_scalar_takes_a_vector():
    model, inputs = node_model("Neg", [np.array(1)], opset=13), [integers(16000)]
    for run in eager, compiled:
        assert_same(run(model, inputs), peer(model, inputs))


def test_a_domain_that_is_not_imported_has_its_newest_version(tmp_path):
    model = node_model("Gelu", [IMAGE], opset=1, domain="com.microsoft")
    del model.opset_import[1]
    assert_same(eager(model, [IMAGE]), peer(model, [IMAGE]), 1e-6)
    rl.onnx.export(rl.onnx.load(model), f=tmp_path / "again.onnx")
    assert helper.make_opsetid("com.microsoft", 1) in onnx.load(tmp_path / "again.onnx").opset_import
