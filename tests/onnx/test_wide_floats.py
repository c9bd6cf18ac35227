"""A model's 16-bit floats stay in float32 between its nodes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from exported import exported, run
from onnx_models import parse

import rushlight as rl
from tools import node_suite

H = np.float16
X = H([300, 400])
NORM = "s = Mul({0}, {0}) t = ReduceSum(s) r = Sqrt(t) {1} = Div({0}, r)"
UNIT = H([0.6, 0.8])


def row(body, expected, x=X, **constants):
    return body, expected, x, constants


#: ONNX Runtime gives the same.
AGREED = {
    "a norm in parts": row(NORM.format("x", "y"), UNIT),
    "a sum under a logarithm": row("s = Mul(x, x) t = ReduceSum(s) y = Log(t)", H([np.log(250_000)])),
    "a small square": row("s = Mul(x, x) y = Sqrt(s)", H([2**-14]), H([2**-14])),
    "digits that cancel": row("s = Add(x, w) y = Sub(s, w)", H([0.25]), H([0.25]), w=H([2048])),
    "a move": row("s = Mul(x, x) t = Reshape(s, n) y = Sqrt(t)", X[None], n=[1, 2]),
    "a join with a weight": row(
        "s = Mul(x, x) t = Concat<axis = 0>(w, s) y = Sqrt(t)", H([2, 300, 400]), w=H([4])
    ),
    "a cast to float32": row("s = Mul(x, x) y = Cast<to = 1>(s)", np.float32([90_000, 160_000])),
    "a scaled Gemm": row(
        "y = Gemm<alpha = 0.125>(x, w)",
        np.full((2, 3), 12_800, H),
        np.full((2, 64), 40, H),
        w=np.full((64, 3), 40, H),
    ),
    "a Gemm whose bias cancels": row(
        "y = Gemm<beta = -2.0>(x, w, c)", H([[30_000]]), H([[300]]), w=H([[300]]), c=H([30_000])
    ),
    "scores": row("s = MatMul(x, w) y = Softmax(s)", H([[0, 1]]), X[None], w=H([[200, 201]] * 2)),
    "an output overflows": row("y = Mul(x, x)", H([np.inf] * 2)),
    "IsInf asks about the model's dtype": row("s = Mul(x, x) y = IsInf(s)", np.array([True] * 2)),
    "in a branch": row(
        f"""y = If(c) <then_branch = a () => (float16[2] p) {{{NORM.format("x", "p")}}},
            else_branch = b () => (float16[2] q) {{q = Identity(x)}}>""",
        UNIT,
        c=True,
    ),
    "in a loop": row(
        f"""y = Loop(n, "", x) <body = b (int64 i, bool c, float16[2] v) => (bool d, float16[2] u)
            {{d = Identity(c) {NORM.format("v", "u")}}}>""",
        UNIT,
        n=1,
    ),
    "a loop's state is rounded": row(
        """y = Loop(n, "", x) <body = b (int64 i, bool c, float16[1] v) => (bool d, float16[1] u)
            {d = Identity(c) u = Add(v, w)}>""",
        H([2048]),
        H([2040]),
        n=20,
        w=H([1]),
    ),
}
CASES = AGREED | {
    "a Cast rounds": row("s = Mul(x, x) t = Cast<to = 10>(s) y = Sqrt(t)", H([np.inf] * 2)),
    "a CastLike rounds": row("s = Mul(x, x) t = CastLike(s, s) y = Sqrt(t)", H([np.inf] * 2)),
    "into and out of a branch": row(
        """s = Mul(x, x) t = If(c) <then_branch = a () => (float16[2] p) {p = Abs(s)},
            else_branch = b () => (float16[2] q) {q = Identity(x)}> y = Sqrt(t)""",
        X,
        c=True,
    ),
    "bfloat16": row(
        "s = Add(x, w) y = Sub(s, w)",
        *[np.array([0.25], ml_dtypes.bfloat16)] * 2,
        w=np.array([256], ml_dtypes.bfloat16),
    ),
}


def model_of(body, expected, x, constants):
    model = parse(f"(float[] x) => (float[] y) {{{body}}}", 21, **constants)
    for value, array in ((model.graph.input[0], x), (model.graph.output[0], expected)):
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, array.shape))
    return model


@pytest.mark.parametrize("name", CASES)
def test_every_way_to_run_a_model(name):
    _, expected, x, _ = CASES[name]
    model = model_of(*CASES[name])
    module = rl.onnx.load(model).requires_grad_(False)
    traced = exported(lambda x: module(x), rl.from_numpy(x))
    results = [module(x).numpy(), rl.compile(module)(rl.from_numpy(x)).numpy()]
    for proto in (model, exported(module), traced):
        results += rl.onnx.InferenceSession(proto).run(None, {"x": x})
    for result in [*results, *(run(model, x) if name in AGREED else ())]:
        np.testing.assert_array_equal(result, expected, strict=True)


def test_a_function_is_no_boundary():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "local": 1]>
        model (float16[2] x) => (float16[2] y) {s = local.square(x) y = Sqrt(s)}
        <domain: "local", opset_import: ["": 21]> square (a) => (b) {b = Mul(a, a)}
    """)
    np.testing.assert_array_equal(rl.onnx.InferenceSession(model).run(None, {"x": X})[0], X, strict=True)


def test_an_inner_value_that_is_asked_for_has_the_models_dtype():
    square, unit = rl.onnx.load(model_of(*CASES["a norm in parts"]), outputs=["s", "y"])(X)
    np.testing.assert_array_equal(square.numpy(), H([np.inf] * 2), strict=True)
    np.testing.assert_array_equal(unit.numpy(), UNIT, strict=True)


def test_gradients_reach_the_narrow_weights():
    module = rl.onnx.load(parse("(float16[2] x) => (float16[2] y) {s = Mul(x, w) y = Sqrt(s)}", w=X))
    module(X).sum().backward()
    np.testing.assert_array_equal(module.w.grad.numpy(), H([0.5, 0.5]), strict=True)


def test_weights_stay_narrow(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    generator = np.random.default_rng(0)
    weights = {name: generator.standard_normal((192, 192)).astype(H) for name in "tuvw"}
    body = "e = Gather(t, x) a = MatMul(e, u) r = Transpose(v) b = MatMul(a, r) y = Gemm<transB = 1>(b, w)"
    onnx.save(parse(f"(int64[n] x) => (float16[n, 192] y) {{{body}}}", **weights), tmp_path / "model.onnx")
    rl.onnx.InferenceSession(tmp_path / "model.onnx").run(None, {"x": [1, 2]})
    (packed,) = (tmp_path / "weights").iterdir()
    assert packed.stat().st_size < 1.1 * sum(weight.nbytes for weight in weights.values())


def with_half_inputs(case):
    """Return a test's one node with float16 for each float32 input, and the dtypes that ONNX then infers."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    halved = [x.type.tensor_type for x in model.graph.input if x.type.tensor_type.elem_type == 1]
    if not halved or any(x.HasField("g") for x in model.graph.node[0].attribute):
        return None
    for declared in halved:
        declared.elem_type = onnx.TensorProto.FLOAT16
    for output in model.graph.output:
        output.ClearField("type")
    try:
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return None
    return model, [output.type.tensor_type.elem_type for output in model.graph.output]


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_each_operator_gives_the_dtypes_of_its_schema():
    seen = set()
    for name, case in node_suite.cached_cases().items():
        node, *others = case.model.graph.node
        kind = node.op_type, len(node.input), len(node.output), *(x.name for x in node.attribute)
        if others or kind in seen or not (found := with_half_inputs(case)):
            continue
        seen.add(kind)
        model, elements = found
        inputs = [x.astype(H) if getattr(x, "dtype", 0) == np.float32 else x for x in case.data_sets[0][0]]
        with rl.no_grad():
            results = rl.onnx.load(model)(*inputs)
        for result, element in zip(results if type(results) is tuple else [results], elements, strict=True):
            if element:
                assert result.dtype.numpy == onnx.helper.tensor_dtype_to_np_dtype(element), name
    assert len(seen) > 200
