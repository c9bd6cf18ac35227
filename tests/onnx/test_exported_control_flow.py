"""Exported branches and loops, on every path: in ONNX Runtime, and in our own session."""

import numpy as np
import onnx
import pytest
from onnx import parser
from onnx_models import parse

import rushlight as rl
from rushlight import nn
from rushlight.core.errors import IndexRangeError, UnsupportedError
from rushlight.functions import control
from tests.onnx.exported import (
    assert_agrees,
    assert_both_agree,
    count,
    exported,
    feeds,
    nodes_in,
    operators,
    run,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LENGTH = [{0: "n"}]


def assert_both_fail(proto, x):
    with pytest.raises(Exception, match="assumes"):
        run(proto, x.numpy())
    with pytest.raises(IndexRangeError):
        rl.onnx.InferenceSession(proto).run(None, feeds(proto, [x.numpy()]))


def vectors(*rows):
    return [rl.tensor(row, dtype=rl.float32) for row in rows]


def nested(x):
    def inner(y):
        return rl.cond(y[0] > 1, lambda: (y * x, y.sum()), lambda: (x, x[-1]))

    return rl.cond(x.sum() > 0, inner, lambda y: (y.exp(), rl.tensor(3.0)), (x + 1,))


def other_shapes(x):
    y = rl.cond(x.sum() > 0, lambda: rl.cat([x, x]), lambda: x[:1])
    return y, rl.arange(y.shape[0]), y.reshape(1, -1).flip(1)


def sizes_read_inside(x):
    y = rl.cond(x.sum() > 0, lambda: x[x > 1].flip(0), lambda: rl.arange((x < -1).sum()).float())
    return y.flip(0), y.sum()


def writes_inside(x):
    y = x.clone()
    return rl.cond(x.sum() > 0, lambda: y[1:].mul_(2).sum(), lambda: y.sum()), y


def branch_in_a_loop(x):
    def body(y, n):
        return rl.cond(y.sum() > 4, lambda: y - 3, lambda: y * 2 + 1), n + 1

    return rl.while_loop(lambda y, n: n < 3, body, (x, rl.tensor(0)))


def loop_in_a_branch(x):
    # On the other side, this loop would never end.
    return rl.cond(
        x.sum() > 0, lambda: rl.while_loop(lambda y: y.sum() < 50, lambda y: (y * 2,), (x,))[0], x.neg
    )


@pytest.mark.parametrize(
    ("model", "branches"),
    [
        (nested, 2),
        (other_shapes, 1),
        (sizes_read_inside, 1),
        (writes_inside, 1),
        (branch_in_a_loop, 1),
        (loop_in_a_branch, 1),
    ],
)
@pytest.mark.parametrize("example", [1.5, -1.5])
def test_a_branch_keeps_both_sides(model, branches, example):
    proto = exported(model, rl.full((3,), example), dynamic_shapes=LENGTH)
    assert count(proto, "If") == branches
    cases = vectors([2, 3, 0.5, 4], [-1, 3], [-2, -3, 0.5, -4, -5], [0.5], [-0.5])
    if example > 0:
        assert_both_agree(proto, model, *cases)
    else:
        for x in cases:
            assert_agrees(proto, model, x)


def test_what_would_fail_runs_only_on_its_own_side():
    def model(x, place):
        return rl.cond(place < 3, lambda: x[place], lambda: x.sum())

    x = rl.arange(3.0)
    assert_both_agree(exported(model, x, rl.tensor(1)), model, (x, rl.tensor(2)), (x, rl.tensor(9)))


def test_a_guard_is_checked_only_inside_its_side():
    def model(x):
        return rl.cond(x.sum() > 0, lambda: x * len(x.unbind()), lambda: x - 1), x.flip(0)

    with pytest.warns(UserWarning, match="n == 3 in a branch"):
        proto = exported(model, rl.ones(3), dynamic_shapes=LENGTH)
    assert_both_agree(proto, model, rl.ones(3), -rl.ones(5))
    assert_both_fail(proto, rl.ones(5))


def test_a_side_that_cannot_be_traced_fails_when_it_is_taken():
    def model(x):
        return rl.cond(x.sum() > 0, lambda: x + 1, lambda: x @ rl.ones(7, 7)) * 2

    with pytest.warns(UserWarning, match="could not be traced.*ShapeError"):
        proto = exported(model, rl.ones(3))
    assert_both_agree(proto, model, rl.ones(3))
    assert_both_fail(proto, -rl.ones(3))


def test_a_side_is_traced_at_other_sizes_if_it_needs_them():
    def model(x):
        return rl.cond(x[0] > 0, lambda: x.sum(), lambda: x.reshape(1, -1).unfold(1, 8, 1).sum())

    assert_both_agree(exported(model, rl.ones(3), dynamic_shapes=LENGTH), model, rl.ones(2), -rl.ones(11))


def test_draws_inside_are_fresh_and_leave_no_state_in_the_file():
    def model(x):
        noise = rl.cond(x.sum() > 0, lambda: rl.rand_like(x), lambda: rl.randn_like(x))
        _, total = rl.while_loop(
            lambda n, y: n < 4, lambda n, y: (n + 1, y + rl.randn_like(y)), (rl.tensor(0), x * 0)
        )
        return noise, total, rl.rand_like(x)

    proto = exported(model, rl.ones(3), dynamic_shapes=LENGTH)
    assert not any(each.dims == [2] for each in proto.graph.initializer)
    session = rl.onnx.InferenceSession(proto)
    for sign, deviation in (1, 12**-0.5), (-1, 1):
        x = np.full(20_000, sign, np.float32)
        for noise, total, after in run(proto, x), session.run(None, {"x": x}):
            # Four equal draws would add up to a deviation of 4.
            np.testing.assert_allclose(
                [noise.std(), total.std(), after.mean()], [deviation, 2, 0.5], atol=0.06
            )


def test_a_side_that_onnx_cannot_hold_is_refused():
    with pytest.raises(UnsupportedError, match="cannot export"):
        exported(lambda x: rl.cond(x.sum() > 0, lambda: x[rl.randperm(3)], lambda: x), rl.ones(3))


def test_a_tensor_keeps_its_name_in_a_branch():
    def model(x):
        def side():
            inner = x.exp()
            inner.name = "inner"
            return inner + outer

        outer = x.sin()
        outer.name = "outer"
        return rl.cond(x.sum() > 0, side, x.neg)

    assert {"inner", "outer"} <= {x.output[0] for x in nodes_in(exported(model, rl.ones(2)).graph)}


def test_a_loop_may_read_the_result_of_an_earlier_one():
    def model(x):
        (first,) = rl.while_loop(lambda y: y.sum() < 10, lambda y: (y * 2,), (x,))
        return rl.while_loop(lambda y: y.sum() < 100, lambda y: (y + first,), (x,))

    assert run(exported(model, rl.ones(2)), np.ones(2, np.float32))[0].tolist() == [57, 57]


def test_a_loop_stays_a_loop():
    def model(x):
        return rl.while_loop(lambda y, n: y.sum() < 100, lambda y, n: (y * 2 + x, n + 1), (x, rl.tensor(0)))

    proto = exported(model, rl.ones(2), dynamic_shapes=[["n"]])
    assert operators(proto).count("Loop") == 1
    assert_agrees(proto, model, rl.rand(5))
    assert_agrees(proto, model, rl.full((3,), 50.0))


def test_a_loop_stacks_over_a_symbolic_count():
    def model(x):
        def body(step, states):
            return [states[0] + x[step]], [states[0] * 2]

        return control.repeat(body, [rl.zeros(4)], x.shape[0], x.device)

    assert_agrees(exported(model, rl.randn(2, 4), dynamic_shapes=[{0: "n"}]), model, rl.randn(6, 4))


def test_a_state_may_grow():
    def model(x):
        (y,) = rl.while_loop(lambda y: y.sum() < 20, lambda y: (rl.cat([y, y.flip(0)[:1] + 1]),), (x,))
        return y, rl.arange(y.shape[0])

    proto = exported(model, rl.ones(2), dynamic_shapes=LENGTH)
    assert count(proto, "Loop") == 1
    assert_both_agree(proto, model, *vectors([1], [0, -3, -4], [30, 1]))


def test_a_loop_stacks_until_its_condition_fails():
    def model(x):
        def body(_, states):
            return [states[1].sum() < 40, states[1] * 2], [states[1]]

        _, stacks = control.repeat(body, [x.sum() < 40, x], 9, x.device, conditional=True)
        return stacks[0].flip(0)

    proto = exported(model, rl.ones(2), dynamic_shapes=LENGTH)
    assert_both_agree(proto, model, *vectors([1], [9, 3, 4], [0, 0]))
    assert run(proto, np.full(3, 50, np.float32))[0].shape == (0, 3)


def test_a_loop_of_no_steps_computes_nothing():
    def model(x, place):
        return rl.while_loop(lambda y: y < 5, lambda y: (y + x[place],), (x.sum(),))

    assert_both_agree(exported(model, rl.ones(3), rl.tensor(0)), model, (rl.full((3,), 2.0), rl.tensor(7)))


LOADED = """<ir_version: 8, opset_import: ["": 17]>
main (float[n, 2, 2] x) => (float[m] y) <float[2, 2] shared = {1, 2, 3, 4}, int64 two = {2}> {
    shape = Shape(x)
    zero = Constant<value = int64 {0}>()
    n = Gather(shape, zero)
    is_long = Greater(n, two)
    y = If(is_long) <
        then_branch = long () => (float[m] p) {
            a = MatMul(x, shared)
            total = ReduceSum<keepdims = 0>(x)
            positive = Constant<value = float {0}>()
            is_positive = Greater(total, positive)
            p = If(is_positive) <
                then_branch = up () => (float[m] r) { r = Det(a) },
                else_branch = down () => (float[m] s) { s = ReduceMean<axes = [0, 1], keepdims = 0>(a) }
            >
        },
        else_branch = short () => (float[m] q) <float[2] own = {5, 6}> {
            b = MatMul(shared, x)
            c = Mul(b, own)
            q = ReduceMax<axes = [1, 2], keepdims = 0>(c)
        }
    >
}"""


@pytest.mark.parametrize("length", [2, 4])
def test_a_traced_model_keeps_its_branches_and_one_copy_of_its_weights(length):
    source = parser.parse_model(LOADED)
    model = nn.Sequential(rl.onnx.load(source), nn.Identity())
    proto = exported(model, rl.ones(length, 2, 2), dynamic_shapes=LENGTH)
    assert (count(proto, "If"), count(proto, "Det")) == (2, 1)
    weights = [x for x in proto.graph.initializer if x.data_type == onnx.TensorProto.FLOAT and x.dims]
    assert sorted(x.name for x in weights) == ["0.own", "0.shared"]
    for x in rl.rand(5, 2, 2), -rl.rand(3, 2, 2), rl.rand(1, 2, 2):
        assert_both_agree(proto, model, x)
        np.testing.assert_allclose(run(proto, x.numpy())[0], run(source, x.numpy())[0], rtol=1e-5)


@pytest.mark.parametrize("size", [3, 5000])
def test_a_side_of_a_branch_on_sizes_is_traced_at_sizes_that_take_it(size):
    """At any other size the sum has a meaning only for 1, which it would then assume."""
    text = """(float[n] x) => (y) {
        n = Shape(x)
        fits = Equal(n, size)
        y = If(fits) <then_branch = a () => (p) { p = Add(x, w) }, else_branch = b () => (q) { q = Neg(x) }>
    }"""
    model = rl.onnx.load(parse(text, 17, size=np.array([size]), w=np.arange(size, dtype=np.float32)))
    with pytest.warns(UserWarning, match=f"n == {size} in a branch"):
        proto = exported(model, rl.ones(6), output_names=["sum"])
    assert_both_agree(proto, model, rl.randn(size), rl.randn(1))
