"""What ONNX's node tests leave out: older opsets, edge cases, and sizes that stay symbolic."""

import numpy as np
import onnxruntime
import pytest
from onnx_models import evaluate, parse, trace

import rushlight as rl

LEAST, GREATEST = -(2**63), 2**63 - 1
F = np.float32


def run(body, x, opset=13, **constants):
    module = rl.onnx.load(parse(f"(float[] x) => (y) {{ {body} }}", opset, **constants))
    return module(x).detach().numpy()


@pytest.mark.parametrize(
    ("body", "x", "constants", "expected"),
    [
        ("i = Cast<to = 6>(x) y = Cast<to = 9>(i)", [-0.2, 0, 0.2], {}, [False] * 3),
        ("y = Cast<to = 9>(x)", [np.nan, -0.0, 7.5], {}, [True, False, True]),
        ("y = Expand(x, s)", np.ones((4, 1)), {"s": [1, 5]}, np.ones((4, 5), F)),
        ("y = Expand(x, s)", [1], {"s": [1, 1]}, F([[1]])),
        ("y = Expand(x, s)", 3, {"s": np.zeros(0, np.int64)}, F(3)),
        ("y = ConstantOfShape(s)", 3, {"s": np.zeros(0, np.int64)}, F(0)),
        ("y = Softmax(x)", [-np.inf, -np.inf], {}, F([np.nan, np.nan])),
        (
            "y = Div(a, b)",
            0,
            {"a": [-7, 7, 2**31 - 1, 2**40], "b": [2, -2, 11, 11]},
            [-3, -3, 195225786, 99955602525],
        ),
        ("y = Slice(x, m, e, z, m)", [1, 2, 3], {"m": [-1], "e": [LEAST], "z": [0]}, F([3, 2, 1])),
        ("y = Slice(x, s, e, z, m)", [1, 2, 3], {"s": [-9], "m": [-1], "e": [LEAST], "z": [0]}, F([1])),
        ("y = Slice(x, e, e, z, m)", [], {"m": [-1], "e": [LEAST], "z": [0]}, F([])),
        ("y = Pad(x, p)", [1, 2, 3], {"p": [-1, 2]}, F([2, 3, 0, 0])),
        ('y = Pad<mode = "reflect">(x, p)', [1, 2, 3], {"p": [-1, 2]}, F([2, 3, 2, 3])),
        ("y = NonZero(x)", 2, {}, np.zeros((0, 1), np.int64)),
        ("y = Range(a, b, c)", 0, {"a": 5, "b": 9, "c": -2}, np.zeros(0, np.int64)),
        ("y = ReduceMean<keepdims = 0>(a)", 0, {"a": np.int32([2**31 - 1] * 2)}, np.int32(2**31 - 1)),
    ],
)
def test_edge_cases(body, x, constants, expected):
    np.testing.assert_array_equal(run(body, F(x), **constants), np.asarray(expected), strict=True)


@pytest.mark.parametrize(
    ("body", "constants", "error"),
    [
        ("y = Expand(x, s)", {"s": [0]}, rl.ShapeError),
        ("y = Expand(x, s)", {"s": [-2]}, rl.ShapeError),
        ("y = Reshape(x, s)", {"s": [2, -1]}, rl.ShapeError),
        ("y = Reshape(x, s)", {"s": [3, 0]}, rl.ShapeError),
        ("y = Reshape(x, s)", {"s": F([3])}, rl.DTypeError),
        ("y = Squeeze(x, s)", {"s": [0]}, rl.ShapeError),
        ("y = Unsqueeze(x, s)", {"s": [0, -3]}, rl.ShapeError),
        ("y, z = Split(x)", {}, rl.ShapeError),
        ("y = Slice(x, s, s, s, s)", {"s": [0]}, rl.ShapeError),
        ("y = Range(s, s, s)", {"s": 0}, rl.ShapeError),
        ("y = Range(s, s, s)", {"s": F(0)}, rl.ShapeError),
        ("y = Div(s, s)", {"s": 0}, rl.DivisionError),
        ("y = Gather(x, s)", {"s": -4}, rl.IndexRangeError),
        ("y = Softmax<axis = 1>(x)", {}, rl.IndexRangeError),
        ('y = Pad<mode = "mirror">(x, s)', {"s": [1, 1]}, rl.ModelError),
    ],
)
def test_errors_name_the_node(body, constants, error):
    with pytest.raises(error, match='in node "'):
        run(body, np.ones(3, F), **constants)


def images(batch, height, width):
    return np.random.default_rng(0).standard_normal((batch, 2, height, width), F)


SPELLINGS = [
    (7, "y = Softmax(x)"),
    (11, "y = LogSoftmax<axis = -2>(x)"),
    (13, "y = Softmax<axis = 1>(x)"),
    (7, "y = Clip<min = -0.5>(x)"),
    (7, "y = Slice<starts = [1], ends = [-1], axes = [3]>(x)"),
    (7, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(x)"),
    (7, 'y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], mode = "edge">(x)'),
    (11, "a = Unsqueeze<axes = [-1, 0]>(x) y = Squeeze<axes = [0]>(a)"),
    (11, "a, y = Split<axis = 1, split = [1, 1]>(x)"),
    (11, "y = ReduceSum<axes = [-1, 0], keepdims = 0>(x)"),
    (13, "y = ReduceMean<axes = [2]>(x)"),
    (9, "y, i = TopK<k = 1>(x)"),
    (10, "y = Dropout(x)"),
    (13, "y = Flatten<axis = -1>(x)"),
    (13, 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, w)'),
    (13, 'y = Conv<auto_pad = "SAME_LOWER">(x, w)'),
    (13, 'y = MaxPool<auto_pad = "SAME_LOWER", kernel_shape = [2, 3], strides = [2, 2]>(x)'),
    (13, "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x)"),
    (13, "y = GlobalAveragePool(x)"),
    (13, "s = Shape(x) y = ConstantOfShape(s)"),
    (13, "s = Shape(x) n = Gather(s, three) r = Range(zero, n, three) y = Cast<to = 1>(r)"),
    (13, "y = Slice(x, first, last)"),
    (14, "y = Trilu(x)"),
    (14, "y = CumSum<reverse = 1, exclusive = 1>(x, three)"),
    (13, "s = Shape(x) a = Slice(s, first, second) b = Concat<axis = 0>(a, rest) y = Reshape(x, b)"),
    # How TorchScript's exporter spells `expand(x.shape)`.
    (13, "s = Shape(x) e = Equal(s, rest) t = Where(e, second, s) m = ReduceMax(x) y = Expand(m, t)"),
]
CONSTANTS = {
    "w": images(3, 3, 2),
    "zero": 0,
    "three": 3,
    "first": [0],
    "second": [1],
    "last": [GREATEST],
    "rest": [-1],
}


@pytest.mark.parametrize(("opset", "body"), SPELLINGS)
def test_one_trace_at_size_one_agrees_with_onnxruntime_at_every_size(opset, body):
    used = {name: value for name, value in CONSTANTS.items() if f" {name}" in body or f"({name}" in body}
    model = parse(f"(float[n, 2, h, w] x) => (float[] y) {{ {body} }}", opset, **used)
    module, peer = rl.onnx.load(model), onnxruntime.InferenceSession(model.SerializeToString())
    traced = trace(module, [images(1, 1, 1)])
    assert traced.stages == 1
    for sizes in [(1, 1, 1), (3, 4, 7), (2, 5, 2)]:
        x = images(*sizes)
        (expected,) = peer.run(None, {"x": x})
        for result in (module(x).detach().numpy(), *evaluate(traced, [x])):
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)


def test_unnamed_dimensions_are_separate_symbols():
    module = rl.onnx.load(parse("(float[?, ?] a, float[?, ?] b) => (y) { y = Concat<axis = 0>(a, b) }"))
    traced = trace(module, [np.ones((1, 1), F)] * 2)
    assert evaluate(traced, [np.ones((2, 5), F), np.ones((4, 5), F)])[0].shape == (6, 5)


def test_a_size_of_zero_read_from_a_shape_still_means_copy_in_reshape():
    model = parse("(float[m] x, float[n] like) => (y) { s = Shape(like) y = Reshape(x, s) }")
    traced = trace(rl.onnx.load(model), [np.ones(3, F), np.ones(0, F)])
    assert evaluate(traced, [np.ones(4, F), np.ones(0, F)])[0].shape == (4,)
