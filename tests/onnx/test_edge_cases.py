"""Inputs that tensor libraries have got wrong, run eagerly and compiled."""

import numpy as np
import pytest
from onnx_models import parse

import rushlight as rl

F = np.float32
NO_SIZES = np.zeros(0, np.int64)
TYPE_NAMES = {"float32": "float", "float64": "double"}
FLOAT8 = "q = Cast<to = {}, saturate = {}>(x) y = Cast<to = 1>(q)"
ALMOST_LAYER_NORM = """m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) p = Pow(d, four)
    v = ReduceMean<axes = [-1]>(p) e = Add(v, epsilon) s = Sqrt(e) y = Div(d, s)"""


def row(body, inputs, *expected, opset=13, **constants):
    """`inputs` may be just the array `x`. The outputs are `y` and then `z`."""
    return body, inputs if isinstance(inputs, dict) else {"x": inputs}, expected, opset, constants


CASES = {
    "a lossy cast stays": row("i = Cast<to = 6>(x) y = Cast<to = 9>(i)", F([-0.2, 0, 0.2]), [False] * 3),
    "cast to bool": row("y = Cast<to = 9>(x)", F([np.nan, -0.0, 7.5]), [True, False, True]),
    "float8 saturates": row(FLOAT8.format(17, 1), F([464, 465, 1000]), F([448] * 3), opset=19),
    "float8 overflows": row(FLOAT8.format(17, 0), F([464, 465, 1000]), F([448, np.nan, np.nan]), opset=19),
    "infinity to FNUZ at 21": row(FLOAT8.format(18, 1), F([np.inf]), F([np.nan]), opset=21),
    "infinity to FNUZ at 24": row(FLOAT8.format(18, 1), F([np.inf]), F([240]), opset=24),
    "a sum under a logarithm is not rounded to 16 bits": row(
        "s = ReduceSum(x) y = Log(s)", np.float16([60000, 60000]), np.float16([np.log(120000)])
    ),
    "expand both ways": row("y = Expand(x, s)", np.ones((4, 1), F), np.ones((4, 5), F), s=[1, 5]),
    "expand adds an axis": row("y = Expand(x, s)", F([1]), F([[1]]), s=[1, 1]),
    "expand a scalar": row("y = Expand(x, s)", np.array(3, F), F(3), s=NO_SIZES),
    "a scalar of the default value": row("y = ConstantOfShape(x)", NO_SIZES, F(0)),
    "a fill does not pass through a float": row(
        f"y = ConstantOfShape<value = int64[1] {{{2**63 - 1}}}>(x)", np.array([2]), [2**63 - 1] * 2
    ),
    "a transpose that moves nothing": row(
        "t = Transpose<perm = [0, 1]>(x) y = MatMul(t, w)",
        F([[1, 2], [3, 4]]),
        F([[1, 2], [3, 4]]),
        w=np.eye(2, dtype=F),
    ),
    "zeros padded before a pool": row(
        "p = Pad(x, pads) y = MaxPool<kernel_shape = [2], strides = [2]>(p)",
        F([[[-1, -2]]]),
        F([[[0, 0]]]),
        pads=[0, 0, 1, 0, 0, 1],
    ),
    "almost a layer norm": row(ALMOST_LAYER_NORM, F([[0, 4]]), F([[-0.5, 0.5]]), four=F(4), epsilon=F(1e-12)),
    "fusion keeps dtypes and outputs": row(
        "a = Mul(c, x) z = Sigmoid(a) y = Mul(x, z)", np.ones(1), [0.8457957659], [0.8457957659], c=1.702
    ),
    "a fully masked row": row(
        "y = Attention(q, q, v, mask)",
        {
            "q": np.zeros((1, 1, 2, 1), F),
            "v": F([[[[2], [4]]]]),
            "mask": np.array([[True, True], [False, False]]),
        },
        F([[[[3], [0]]]]),
        opset=23,
    ),
    "softmax of nothing but -inf": row("y = Softmax(x)", F([-np.inf] * 2), F([np.nan] * 2)),
    "integer division": row(
        "y = Div(x, d)",
        np.array([-7, 7, 2**31 - 1, 2**40]),
        [-3, -3, 195225786, 99955602525],
        d=[2, -2, 11, 11],
    ),
    "a slice clamps": row(
        "y = Slice(x, m, e, a, m)", F([1, 2, 3, 4]), F([4, 3, 2, 1]), m=[-1], e=[-(2**63)], a=[0]
    ),
    "ties in nearest resize": row(
        'y = Resize<nearest_mode = "round_prefer_ceil">(x, , , s)',
        np.arange(20, dtype=F),
        F([1, 5, 8, 11, 15, 18]),
        s=[6],
    ),
    "an empty inner size": row("t = Transpose(x) y = MatMul(x, t)", np.ones((2, 0), F), np.zeros((2, 2), F)),
    "empty reductions": row(
        "y = ReduceMax<axes = [1]>(x) z = ReduceProd<axes = [1]>(x)",
        np.ones((1, 0), F),
        F([[-np.inf]]),
        F([[1]]),
    ),
    "an empty softmax": row("y = Softmax(x)", np.ones((2, 0), F), np.ones((2, 0), F)),
    "padding of nothing": row("y = Pad(x, p)", F([]), F([0, 0, 0]), p=[1, 2]),
}

both_ways = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])


def run(body, inputs, expected, opset, constants, compiled):
    declared = ", ".join(
        f"{TYPE_NAMES.get(x.dtype.name, x.dtype.name)}[] {name}" for name, x in inputs.items()
    )
    outputs = ", ".join("yz"[: len(expected)])
    model = parse(f"({declared}) => ({outputs}) {{ {body} }}", opset, **constants)
    if compiled:
        return rl.onnx.InferenceSession(model).run(None, inputs)
    results = rl.onnx.load(model)(**inputs)
    return [result.detach().numpy() for result in (results if len(expected) > 1 else [results])]


@both_ways
@pytest.mark.parametrize("name", CASES)
def test_edge_case(name, compiled):
    for result, expected in zip(run(*CASES[name], compiled), CASES[name][2], strict=True):
        if result.dtype.kind == "f":
            np.testing.assert_allclose(
                result, expected, rtol=1e-10 if result.itemsize == 8 else 1e-6, strict=True
            )
        else:
            np.testing.assert_array_equal(result, expected, strict=True)


@both_ways
def test_expand_does_not_shrink_to_nothing(compiled):
    with pytest.raises(rl.ShapeError, match="do not broadcast"):
        run(*row("y = Expand(x, s)", np.ones(3, F), None, s=[0]), compiled)


@pytest.mark.parametrize("rest", [[-1], [-1, 3], [5, -1]])
def test_an_empty_batch_leaves_minus_one_its_meaning_under_allowzero(rest):
    """ONNX Runtime gives the sizes that any other batch would."""
    text = """(float[n, 5, 6] x) => (y) {
        n = Shape<end = 1>(x) s = Concat<axis = 0>(n, rest) y = Reshape<allowzero = 1>(x, s)
    }"""
    model, sizes = parse(text, 17, rest=np.array(rest)), np.ones(30).reshape(rest).shape
    assert rl.onnx.load(model)(rl.ones(0, 5, 6)).shape == (0, *sizes)
    for batches in (0, 2), (2, 0):
        session = rl.onnx.InferenceSession(model)
        for batch in batches:
            assert session.run(None, {"x": np.ones((batch, 5, 6), F)})[0].shape == (batch, *sizes)
