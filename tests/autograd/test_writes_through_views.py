"""Writing in place and through views: eagerly, under autograd and compiled."""

import gc
import weakref

import numpy as np
import pytest
import view_programs

import rushlight as rl
from rushlight.tensors.tracing import Trace


def leaf(*values):
    return rl.tensor(values, dtype=rl.float32, requires_grad=True)


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    return rl.compile if request.param == "compiled" else lambda function: function


def test_an_overlapping_update_reads_the_old_values(mode):
    a = rl.arange(4.0).reshape(2, 2)
    mode(lambda a: a.add_(a.t()))(a)
    assert a.tolist() == [[0, 3], [3, 6]]


def test_an_older_view_sees_the_value_and_the_history_of_a_write(mode):
    def function(x):
        base = rl.zeros(2, 2)
        column = base[:, 0]
        assert not column.requires_grad
        base[0] = x * x
        return column.detach(), rl.autograd.grad(column.sum(), x)[0]

    assert [each.tolist() for each in mode(function)(leaf(3, 4))] == [[9, 0], [6, 0]]


def test_what_is_overwritten_gets_a_zero_gradient():
    x = leaf(1, 2)
    (x * 2).zero_().sum().backward()
    assert x.grad.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        (lambda y: y.add_(1), [1, 1]),
        (lambda y: y.relu_(), [0, 1]),
        (lambda y: y.mul_(y), [-2, 4]),
        (lambda y: y.pow_(3).relu_(), [0, 12]),
        (lambda y: y[1:].pow_(2), [0, 4]),
    ],
)
def test_an_in_place_form_keeps_what_its_own_gradient_needs(update, expected):
    x = leaf(-1, 2)
    update(rl.nn.functional.linear(x, rl.eye(2), rl.zeros(2))).sum().backward()
    assert x.grad.tolist() == expected


@pytest.mark.parametrize("alias", [lambda y: y, lambda y: y[:1], lambda y: y.detach()])
@pytest.mark.parametrize("use", [lambda y: y * y, lambda y: y.sin(), rl.nn.functional.gelu])
def test_changing_a_saved_operand_is_detected(use, alias):
    y = leaf(1, 2) + 1
    z = use(y)
    alias(y).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        z.sum().backward()


def test_changing_a_saved_result_is_detected():
    with pytest.raises(RuntimeError, match="ExpBackward needs"):
        leaf(1).exp().add_(1).backward()


def test_changing_what_no_rule_reads_is_allowed():
    x = leaf(1, 2)
    y = x + 1
    z = (y * 3).sum() + y[[0]].sum() + y.exp().log().sum() + y.mean()
    y += 1
    z.backward()
    assert x.grad.tolist() == pytest.approx([5.5, 4.5])


@pytest.mark.parametrize("alias", [lambda x: x, lambda x: x[0]])
def test_a_leaf_is_written_only_without_recording(alias):
    x = leaf(1)
    with pytest.raises(RuntimeError, match="leaf"):
        alias(x).add_(1)
    with rl.no_grad():
        alias(x).add_(1)
    assert (x.tolist(), x.is_leaf) == ([2], True)


def test_an_expanded_tensor_is_written_only_where_it_does_not_repeat(mode):
    def function(x):
        y = x * 1
        y.expand(3, 2)[1].mul_(x)
        return rl.autograd.grad(y.sum(), x)[0]

    assert mode(function)(leaf(1, 2)).tolist() == [2, 4]
    with pytest.raises(RuntimeError, match="single memory location"):
        mode(lambda x: x.expand(3, 2).add_(x))(rl.ones(2))


def test_read_only_memory_is_refused():
    array = np.ones(2)
    array.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        rl.from_numpy(array).add_(1)


def test_setting_data_leaves_old_views_behind():
    x = rl.zeros(2)
    old = x[:1]
    x.data = rl.ones(3)
    old.add_(leaf(5))
    assert (x.tolist(), x.requires_grad, old.tolist()) == ([1, 1, 1], False, [5])


def test_retain_grad_follows_a_write_and_a_hook_stays_with_the_old_value():
    y, seen = leaf(1) + 0, []
    y.retain_grad()
    y.register_hook(lambda grad: seen.append(grad.item()))
    y.mul_(3).backward()
    assert (y.grad.item(), seen) == (1, [3])


def test_writes_through_views_make_no_cycle():
    gc.disable()
    try:
        y = leaf(1, 2) * 2
        y[:1].mul_(y[1:])
        memory = weakref.ref(y._data)
        del y
        assert memory() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_compile_to_what_they_do_eagerly(seed):
    compiled = rl.compile(lambda x, w: view_programs.run(rl, seed, x, w))
    expected = view_programs.run(rl, seed, *view_programs.inputs(rl))
    for actual, each in zip(compiled(*view_programs.inputs(rl)), expected, strict=True):
        np.testing.assert_allclose(actual.numpy(), each.numpy(), atol=1e-10, strict=True)


def test_a_trace_changes_no_real_tensor():
    example, weight = rl.ones(2), leaf(1, 2)
    trace = Trace()
    with trace.active():
        x = trace.add_input(example, {})
        (x * weight).sum().backward()
        x[0] = 5
        weight.data.sub_(weight.grad)
        assert [memory.tensor is x or memory.array is weight._data for memory in trace.captures.written] == [
            True
        ] * 2
        trace.finish([x])
    assert (example.tolist(), weight.tolist(), weight.grad) == ([1, 1], [1, 2], None)
    assert (example._version.count, weight._version.count) == (0, 0)


def test_aliases_made_outside_a_compiled_function_stay_aliases():
    state = rl.zeros(2, 2)
    row, column, same = state[0], state[:, 1], state.detach()

    @rl.compile
    def step(x):
        before = column * 1
        row.add_(x)
        return before, column * 1, same.sum()

    step(rl.tensor([1.0, 2.0]))
    assert [each.tolist() for each in step(rl.tensor([1.0, 2.0]))] == [[2, 0], [4, 0], 6]
    assert state.tolist() == [[2, 4], [0, 0]]


def test_a_gradient_reaches_the_base_of_a_view_made_outside():
    weight = leaf(1, 2)
    last = weight[1:]
    rl.compile(lambda x: (x * last).sum().backward())(rl.tensor([3.0]))
    assert weight.grad.tolist() == [0, 3]


def test_a_write_reaches_an_alias_that_is_no_view():
    state = rl.zeros(2)
    part = state[:1].detach()
    fast = rl.compile(lambda: state.add_(1) + part)
    assert [fast().tolist() for _ in range(3)] == [[2, 2], [4, 4], [6, 6]]
