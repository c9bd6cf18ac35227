"""A model's own functions, the bodies that schemas give, and the Gradient operator."""

import numpy as np
import onnx
import pytest

import rushlight as rl
from rushlight.onnx.registry import OPERATORS

OPSETS = 'opset_import: ["" : 18, "my" : 1, "ai.onnx.preview.training" : 1]'


def model_with(graph, *functions):
    """From the text of the main graph's nodes, and of functions in the domain "my"."""
    main = f"<ir_version: 10, {OPSETS}> main (float[n] x) => (float[n] y) {{ {graph} }}"
    return onnx.parser.parse_model(main + "".join(f'<domain: "my", {OPSETS}> {text}' for text in functions))


def results(model, x):
    """Eager and compiled results, which must agree."""
    (compiled,) = rl.onnx.InferenceSession(model, strict=True).run(None, {"x": x})
    np.testing.assert_allclose(rl.onnx.load(model)(x).detach().numpy(), compiled, rtol=1e-6)
    return compiled.tolist()


SCALE = """Scale <by: float = 2.0> (x) => (y) {
    k = Constant<value_float: float = @by>()
    y = Mul(x, k)
}"""


def test_attributes_are_passed_down_or_take_their_defaults():
    twice = "Twice <factor> (x) => (y) { k = my.Scale<by: float = @factor>(x) y = my.Scale(k) }"
    model = model_with("k = my.Twice<factor = 5.0>(x) y = my.Twice(k)", SCALE, twice)
    assert results(model, [1, -1]) == [5 * 2 * 2 * 2, -40]


def test_overloads():
    model = model_with(
        "a = my.F(x) y = my.F(a)", "F (x) => (y) { y = Neg(x) }", "F (x) => (y) { y = Mul(x, x) }"
    )
    model.functions[1].overload = model.graph.node[0].overload = "square"
    assert results(model, [3]) == [-9]


def test_inputs_and_outputs_may_be_left_out():
    limit = "Limit (x, low, high) => (same, y) { same = Identity(x) y = Clip(x, low, high) }"
    model = model_with(
        'k = Constant<value_float = 1.0>() a, b = my.Limit(x, "", k) c, y = my.Limit(b)', limit
    )
    model.graph.node[1].output[0] = ""
    assert results(model, [-4, 4]) == [-4, 1]


def test_a_function_keeps_its_own_opset():
    model = model_with("y = my.F(x)", "F (x) => (y) { y = Clip<max = 1.0>(x) }")
    model.functions[0].opset_import[0].version = 10
    assert results(model, [-4, 4]) == [-4, 1]


def test_calls_share_the_weights_inside_a_function():
    layer = """Layer <slope> (x) => (y) {
        c = Constant<value = bool {1}>()
        y = If(c) <
            then_branch = t () => (r) <float[1] w = {3}> {
                p = Mul(x, w)
                r = LeakyRelu<alpha: float = @slope>(p)
            },
            else_branch = e () => (r) { r = Identity(x) }
        >
    }"""
    model = model_with("a = my.Layer<slope = 0.5>(x) y = my.Layer<slope = 0.25>(a)", layer)
    assert results(model, [1, -8]) == [9, -9]
    assert [weight.tolist() for weight in rl.onnx.load(model).parameters()] == [[3]]


def chain(length, body):
    links = (f"F{n} (x) => (y) {{ {body.format(f'my.F{n + 1}')} }}" for n in range(length))
    return [*links, f"F{length} (x) => (y) {{ y = Neg(x) }}"]


@pytest.mark.parametrize(
    ("functions", "error", "message"),
    [
        (
            ["F0 (x) => (y) { y = my.G(x) }", "G (x) => (y) { y = my.F0(x) }"],
            rl.ModelError,
            "F0 calls G calls F0",
        ),
        (chain(100, "y = {0}(x)"), rl.UnsupportedError, "more than 64 deep"),
        (chain(40, "a = {0}(x) y = {0}(a)"), rl.UnsupportedError, "more than 1,000,000 nodes"),
        (["F0 (a) => (y) { y = Neg(x) }"], rl.ModelError, '"x" is read in function my.F0'),
        (["F0 () => (y) { y = Constant<value_int = 1>() }"], rl.ModelError, "has 0 input"),
        (["F0 (x) => (y) { y = my.Scale<times = 1>(x) }", SCALE], rl.ModelError, "attribute times"),
        (["F0 (x) => (y) { y = Zap(x) }"], rl.UnsupportedError, "not supported: Zap"),
    ],
)
def test_bad_functions_are_refused_when_loaded(functions, error, message):
    with pytest.raises(error, match=message):
        rl.onnx.load(model_with("y = my.F0(x)", *functions))


def test_nodes_need_not_be_sorted():
    assert results(model_with("y = Sub(b, a) b = Mul(a, a) a = Neg(x)"), [3]) == [12]


def test_an_operator_without_a_function_runs_its_schema_s_body(monkeypatch):
    """Softmax's body depends on the node, and Selu's refers to attributes that have defaults."""
    model, x = model_with("a = Selu<alpha = 2.0>(x) y = Softmax(a)"), [0.5, -1, 2]
    expected = results(model, x)
    for name in ("Selu", "Softmax"):
        monkeypatch.delitem(OPERATORS, ("", name))
    np.testing.assert_allclose(results(model, x), expected, rtol=1e-6)
    session = rl.onnx.InferenceSession(model)
    assert [len(session.run(None, {"x": x[:n]})[0]) for n in (3, 2)] == [3, 2]
    assert session.stats.compilations == 1
    for attribute, error in (("beta = 1.0", rl.UnsupportedError), ("alpha = 1", rl.ModelError)):
        with pytest.raises(error, match=attribute.split()[0]):
            rl.onnx.load(model_with(f"y = Selu<{attribute}>(x)"))


def gradient(result, of, by, at):
    return f'{result} = ai.onnx.preview.training.Gradient<xs = ["{by}"], y = "{of}">({at})'


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (gradient("y", "cube", "x", "x"), [12, 27]),
        (gradient("y", "cube", "x", "square"), [48, 243]),
        (gradient("y", "cube", "square", "square"), [2, 3]),
        (gradient("y", "square", "cube", "cube"), [0, 0]),
        (gradient("slope", "cube", "x", "x") + gradient("y", "slope", "x", "x"), [12, 18]),
    ],
)
def test_gradients(nodes, expected):
    model = model_with(f"square = Mul(x, x) cube = Mul(square, x) {nodes}")
    assert results(model, [2, 3]) == expected
    with rl.no_grad():
        assert rl.onnx.load(model)([2, 3]).tolist() == expected


def test_a_gradient_of_itself_is_refused():
    with pytest.raises(rl.ModelError, match="depends on itself"):
        rl.onnx.load(model_with(gradient("y", "y", "x", "x")))
