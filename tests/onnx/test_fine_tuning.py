"""Training a loaded file: which numbers are parameters, inner outputs, and gradients through control flow."""

import io
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import parse

import rushlight as rl
from rushlight import nn
from rushlight.onnx.weights import is_mask

generator = np.random.default_rng(0)


def floats(*shape):
    return generator.uniform(0.5, 1.5, shape).astype(np.float32)


def names(pairs):
    return {name for name, _ in pairs}


def classifier():
    text = """(float[n, 3] x) => (float[n, 2] logits) {
        hidden = MatMul(x, first)
        shared_variance = Identity(variance)
        normal = BatchNormalization(hidden, scale, bias, mean, shared_variance)
        dropped = Dropout(normal)
        [activation] features = Tanh(dropped)
        logits = MatMul(features, last)
    }"""
    vectors = {name: floats(4) for name in ("scale", "bias", "mean", "variance")}
    return parse(text, 15, first=floats(3, 4) - 1, last=floats(4, 2), **vectors)


def test_statistics_are_buffers_and_train_changes_nothing():
    model, x = rl.onnx.load(classifier()), floats(5, 3)
    assert names(model.named_parameters()) == {"first", "scale", "bias", "last"}
    assert names(model.named_buffers()) == {"mean", "variance"}
    before = model(x)
    assert rl.equal(model.train()(x), before) and rl.equal(model.eval()(x), before)


def test_masks_tables_and_settings_are_not_parameters():
    text = """(float[1, 1, 3, 3] x) => (float[1, 1, 6, 6] y) {
        a = Mul(x, causal)
        b = Add(a, hidden)
        c = Mul(b, half)
        d = Gather <axis = 2> (c, positions)
        e = MatMul(d, identity)
        f = Add(e, zeros)
        wide_scales = Cast <to = 1> (scales)
        y = Resize(f, , wide_scales)
    }"""
    ones = np.ones((3, 3), np.float32)
    stored = {
        "causal": np.tril(ones),
        "hidden": np.triu(ones * -np.inf, 1),
        "half": np.float32(0.5),
        "positions": np.arange(3),
        "identity": np.eye(3, dtype=np.float32),
        "zeros": ones * 0,
        "scales": np.float16([1, 1, 2, 2]),
    }
    assert names(rl.onnx.load(parse(text, **stored)).named_parameters()) == {"identity", "zeros"}


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda ones: np.concatenate([ones[:, :1] * 0, ones.cumsum(2)], 1), False),
        (lambda ones: ones * 0, False),
        (np.tril, True),
        (np.triu, True),
        (lambda ones: np.triu(ones * -1e9, 1), True),
        (lambda ones: np.triu(ones * -1e9, 1) * np.float32([1, 2])[:, None, None], False),
        (lambda ones: np.stack([np.tril(ones[0]), np.triu(ones[0])]), False),
    ],
)
def test_telling_a_mask_from_a_table_copies_neither(make, expected):
    array = make(np.ones((2, 900, 1100), np.float32))
    tracemalloc.start()
    try:
        assert is_mask(array) is expected
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 10
    finally:
        tracemalloc.stop()


def test_constant_nodes_are_weights_only_in_a_file_that_has_no_others():
    text = """(float[n, 2] x) => (float[n, 1] y) {
        weight = Constant <value = float[2, 1] {2, 3}> ()
        bias = Constant <value = float[1] {4}> ()
        product = MatMul(x, weight)
        y = Add(product, bias)
    }"""
    model = rl.onnx.load(parse(text))
    model(np.float32([[5, 6]])).sum().backward()
    assert {name: p.grad.tolist() for name, p in model.named_parameters()} == {
        "weight": [[5], [6]],
        "bias": [1],
    }
    assert names(rl.onnx.load(parse(text, other=floats(2))).named_parameters()) == {"other"}


def test_inner_outputs_drop_what_they_do_not_need():
    source, x = classifier(), floats(5, 3)
    source.graph.node[-1].op_type = "NotAnOperator"
    model = rl.onnx.load(source, outputs=["hidden", "x"])
    assert list(model.state_dict()) == ["first"]
    rl.testing.assert_close(
        [y.detach().numpy() for y in model(x)], [x @ model.state_dict()["first"].numpy(), x]
    )


@pytest.mark.parametrize(
    ("outputs", "error", "message"),
    [
        (["feature"], rl.InputError, 'no value "feature": the closest names are "features"'),
        (["activation"], rl.InputError, 'a node, which gives "features"'),
        ([""], rl.InputError, "no value"),
        ([], rl.InputError, "at least one"),
        (["hidden", "hidden"], rl.InputError, "none twice"),
        ("features", TypeError, "a list"),
    ],
)
def test_bad_outputs(outputs, error, message):
    with pytest.raises(error, match=message):
        rl.onnx.load(classifier(), outputs=outputs)


def test_a_new_head_on_a_partly_frozen_body_trains_and_exports():
    body = rl.onnx.load(classifier(), outputs=["features"])
    frozen = body.get_parameter("first").requires_grad_(False)
    model, x = nn.Sequential(body, nn.Linear(4, 3)), rl.from_numpy(floats(6, 3))
    before = {name: value.clone() for name, value in model.state_dict().items()}
    optimizer = rl.optim.AdamW(model.parameters(), lr=0.05)

    @rl.compile
    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    step(x)
    changed = {name for name, value in model.state_dict().items() if not rl.equal(value, before[name])}
    assert changed == {"0.scale", "0.bias", "1.weight", "1.bias"} and frozen.grad is None
    for exported in (model, body):
        rl.onnx.export(exported, (x,), file := io.BytesIO())
        onnx.checker.check_model(file.getvalue(), full_check=True)
        session = onnxruntime.InferenceSession(file.getvalue())
        (result,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        rl.testing.assert_close(result, exported(x).detach().numpy(), rtol=1e-5, atol=1e-5)


CONTROL_FLOW = """(double[n, 2] x, int64 count) => (double[2] y, double[n, 2] steps) {
    last, steps = Scan <num_scan_inputs = 1, body = scan (double[2] h, double[2] row) => (next, out) {
        mixed = MatMul(h, weight)
        next = Add(mixed, row)
        out = Tanh(next)
    }> (start, x)
    y = Loop(count, , last) <body = loop (int64 i, bool go, double[2] v) => (again, following) {
        again = Identity(go)
        total = ReduceSum <keepdims = 0> (v)
        zero = Constant <value = double {0}> ()
        is_positive = Greater(total, zero)
        following = If(is_positive) <
            then_branch = yes () => (a) { scaled = Mul(v, start) a = Neg(scaled) },
            else_branch = no () => (b) { b = MatMul(v, weight) }>
    }>
}"""


def test_weights_get_gradients_through_scan_loop_and_if():
    weight, start = floats(2, 2).astype(np.float64), floats(2).astype(np.float64)
    model = rl.onnx.load(parse(CONTROL_FLOW, 16, weight=weight, start=start))

    def loss_of(run, x, count):
        return sum(y.sum() for y in run(x, rl.tensor(count)))

    def by_hand(x, count, weight, start):
        h, total = start, 0
        for row in x:
            h = h @ weight + row
            total = total + h.tanh().sum()
        for _ in range(count):
            h = -h * start if h.sum() > 0 else h @ weight
        return total + h.sum()

    @rl.compile
    def whole(x, count):
        return rl.autograd.grad(sum(y.sum() for y in model(x, count)), list(model.parameters()))

    fast, parameters = rl.compile(model), list(model.parameters())
    for rows, count, sign in [(3, 2, 1), (3, 2, -9), (2, 1, 1)]:
        x = rl.from_numpy(floats(rows, 2)).double() * sign
        expected = rl.autograd.grad(by_hand(x, count, *parameters), parameters)
        for run in (model, fast):
            rl.testing.assert_close(rl.autograd.grad(loss_of(run, x, count), parameters), expected)
        rl.testing.assert_close(whole(x, rl.tensor(count)), expected)
