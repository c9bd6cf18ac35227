"""`cond` as one node with both sides, against Python's own `if`."""

import itertools

import numpy as np
import pytest
from beside_eager import check

import rushlight as rl
from rushlight import nn

X = rl.tensor(np.sin(np.arange(20, dtype=np.float32)).reshape(4, 5))
W = rl.tensor(np.cos(np.arange(25, dtype=np.float32)).reshape(5, 5))
YES, NO = rl.tensor(True), rl.tensor(False)


def with_if(pred, true_fn, false_fn, operands=()):
    return (true_fn if pred else false_fn)(*operands)


def check_both(function, *others, programs=1, flags=1, **options):
    """`function(cond, *flags, *others)` is run for every setting of its flags, and for the first again."""
    settings = list(itertools.product([YES, NO], repeat=flags))
    fast = check(
        lambda *given: function(rl.cond, *given),
        *((*setting, *others) for setting in [*settings, settings[0]]),
        plain=lambda *given: function(with_if, *given),
        **options,
    )
    assert programs is None or fast.stats.compilations == programs
    return fast


def test_independent_branches_make_one_program():
    def function(cond, *given):
        *flags, x = given
        for number, flag in enumerate(flags):
            x = cond(flag, lambda x, n=number: (x @ W).tanh() + n, lambda x: x.flip(0) * 2, (x,))
        return x

    assert check_both(function, X, flags=5, strict=True, fullgraph=True).explain().count("a branch") == 5


def test_nested_branches_with_structured_results():
    def function(cond, first, second, x):
        def inner():
            return cond(second, lambda: {"a": x + 1, "b": [x.sum(), 3]}, lambda: {"a": x, "b": [x.max(), 3]})

        return cond(first, inner, lambda: {"a": -x, "b": [x.min(), 3]})

    check_both(function, X, flags=2, fullgraph=True)


def test_a_long_chain_of_else_if():
    def pick(index, x, number=0):
        if number == 30:
            return x
        return rl.cond(index == number, lambda: x * number, lambda: pick(index, x, number + 1))

    fast = rl.compile(pick, fullgraph=True)
    assert [fast(rl.tensor(n), rl.tensor(2.0)).item() for n in (3, 29, 40)] == [6, 58, 2]
    assert fast.stats.compilations == 1


def test_the_sides_may_differ_in_shape():
    def function(cond, flag, x):
        y = cond(flag, lambda: x[:2, :3], lambda: rl.cat([x, x]))
        return y * 2, y.sum(0), y.shape[0]

    check_both(function, X)


def test_a_size_that_depends_on_data_inside_a_side():
    check_both(lambda cond, flag, x: cond(flag, lambda: x[x > 0].sum(), lambda: x[x < 0.5].mean()), X)
    check_both(lambda cond, flag, x: cond(flag, lambda: x[x > 0], lambda: x.flatten()) + 1, X)


@pytest.mark.parametrize(
    "other", [lambda x: x.sum(), lambda x: x.long(), lambda x: (x, x), lambda x: None], ids=range(4)
)
def test_sides_that_differ_in_kind_get_a_program_each(other):
    check_both(lambda cond, flag, x: cond(flag, lambda x: x + 1, other, (x,)), X, programs=None)


def test_writes_inside_reach_arguments_views_and_intermediates():
    def function(cond, first, second, x):
        y = x * 2
        row, column = y[1], x[:, 0]

        def then():
            y[1] += 1
            cond(second, lambda: x.mul_(3), lambda: x[2:].zero_().sum() + x)
            return row.sum() + column.sum()

        return cond(first, then, lambda: row.sum() - column.sum()), y, row * 1, column * 1

    check_both(function, X, flags=2, fullgraph=True)


def test_only_the_side_that_is_taken_draws():
    def function(cond, flag, x):
        return cond(flag, lambda: nn.functional.dropout(x) + rl.randn(5), lambda: x) + rl.rand(5)

    check_both(function, X, fullgraph=True)


def test_a_module_updates_its_statistics_only_when_it_runs():
    norms = nn.BatchNorm1d(5), nn.BatchNorm1d(5)
    fast = rl.compile(lambda flag, x: rl.cond(flag, norms[0], rl.relu, (x,)))
    with rl.no_grad():
        for flag in (NO, YES, NO, YES):
            rl.testing.assert_close(fast(flag, X), with_if(flag, norms[1], rl.relu, (X,)))
    rl.testing.assert_close(norms[0].state_dict(), norms[1].state_dict())
    assert fast.stats.compilations == 1


@pytest.mark.parametrize("wrap", [lambda function: function, rl.compile])
def test_a_result_shares_no_memory(wrap):
    x = X.clone()
    wrap(lambda flag, x: rl.cond(flag, lambda: x, lambda: -x).zero_())(YES, x)
    assert x.tolist() == X.tolist()


def test_a_side_that_cannot_be_traced_fails_only_when_it_is_taken():
    fast = rl.compile(lambda flag, x: rl.cond(flag, lambda: x.reshape(3, 7).sum(), lambda: x.sum()))
    for _ in range(2):
        rl.testing.assert_close(fast(NO, X), X.sum())
        with pytest.raises(rl.ShapeError):
            fast(YES, X)


def test_bad_values_fail_only_on_the_side_that_is_taken():
    fast = rl.compile(
        lambda n, x: rl.cond(n < 4, lambda: x.index_select(0, n[None]) * (8 // n), lambda: x[:1])
    )
    assert fast(rl.tensor(9), X).tolist() == X[:1].tolist()
    assert fast(rl.tensor(2), X).tolist() == (X[2:3] * 4).tolist()
    with pytest.raises(ZeroDivisionError):
        fast(rl.tensor(0), X)
    with pytest.raises(IndexError):
        fast(rl.tensor(-9), X)


def test_a_loop_that_would_never_end_on_the_other_side():
    def halvings(x):
        def count():
            return rl.while_loop(lambda x: x[-1] != 1, lambda x: (rl.cat([x, x[-1:] // 2]),), (x,))[0]

        return rl.cond(x[0] > 0, count, lambda: x)

    fast = rl.compile(halvings)
    assert [fast(rl.tensor([n])).tolist() for n in (0, 9)] == [[0], [9, 4, 2, 1]]
    assert fast.stats.compilations == 1


def test_a_condition_and_a_size_inside_that_both_come_from_a_loop():
    def function(cond, flag, x):
        (y,) = rl.while_loop(lambda y: y.abs().max() < 9, lambda y: (y * 2,), [x])
        return cond(flag & (y.abs().max() > 1), lambda: y[y > 0].sum(), lambda: y[y < 0].sum())

    check_both(function, X)


def test_a_side_reads_an_outer_value_and_then_computes_it_again():
    """Equal nodes are one object, which is then both outside the side and inside it."""

    def function(cond, flag, x):
        y = x.tanh()
        return cond(flag, lambda: y.exp() + x.tanh(), lambda: x)

    check_both(function, X)


def test_guards_of_one_side_do_not_bind_the_other():
    def function(flag, x, y):
        return rl.cond(flag, lambda: (x + y).sum(), lambda: x.sum() - y.sum()), x * 2, y * 2

    ones = rl.ones
    calls = (YES, ones(3), ones(3)), (NO, ones(4), ones(6)), (YES, ones(5), ones(5))
    fast = check(function, *calls, (NO, ones(2), ones(7)), dynamic_shapes=[None, {0: "m"}, {0: "n"}])
    assert fast.stats.compilations <= 2


def test_python_with_effects_runs_only_on_the_side_that_is_taken(capsys):
    seen = []

    def function(flag, x):
        return rl.cond(flag, lambda: seen.append(1) or x + 1, lambda: print("no") or x - 1)

    fast = rl.compile(function)
    assert [fast(flag, rl.zeros(())).item() for flag in (YES, NO, YES, YES)] == [1, -1, 1, 1]
    assert (seen, capsys.readouterr().out) == ([1, 1, 1], "no\n")


def test_both_sides_share_one_packed_copy_of_a_weight():
    weight = rl.randn(64, 64)
    fast = rl.compile(lambda flag, x: rl.cond(flag, lambda: (x @ weight).relu(), lambda: (x * 2) @ weight))
    fast(YES, rl.ones(8, 64))
    assert "weights: 16.0 KiB" in fast.explain()


def test_dtypes_that_have_no_kernels():
    def function(cond, flag, x):
        z = rl.complex(x, x.flip(0))
        return cond(flag, lambda: z * z, lambda: z[:2])

    check_both(function, X)


def gradients(function):
    def step(cond, *given):
        inputs = [x for x in given if x.requires_grad]
        return rl.autograd.grad(function(cond, *given).square().sum(), inputs, allow_unused=True)

    return step


def leaves(*tensors):
    return [x.clone().requires_grad_() for x in tensors]


def test_the_gradient_is_one_branch():
    def function(cond, first, second, x, w):
        h = x * 2
        inner = lambda: cond(second, lambda: (h @ w).softmax(1), lambda: h.detach() @ w + h)  # noqa: E731
        return cond(first, inner, lambda: (h * w[0]).relu())

    check_both(gradients(function), *leaves(X, W), flags=2, fullgraph=True)


def test_the_other_side_puts_no_nan_into_the_gradient():
    function = gradients(lambda cond, flag, x: cond(flag, lambda: x * 3, lambda: x.abs().sqrt() / x.abs()))
    assert rl.compile(lambda x: function(rl.cond, YES | (x.sum() > 0), x))(*leaves(rl.zeros(2)))[
        0
    ].tolist() == [0, 0]


def test_a_weight_that_only_the_other_side_reads_gets_no_gradient():
    def function(cond, flag, x, first, second):
        return cond(flag, lambda: x @ first, lambda: (x @ second)[:3])

    check_both(gradients(function), X, *leaves(W, W * 2), programs=None)


def test_nor_does_one_that_only_an_inner_side_reads():
    def in_a_branch(cond, first, second, x, w):
        return cond(first, lambda: cond(second, lambda: x @ w, lambda: x * 2), lambda: x * 3)

    def in_a_loop(cond, flag, x, w):
        body = lambda n, y: (n + 1, cond(flag, lambda: y @ w, lambda: y * 2).tanh())  # noqa: E731
        return rl.while_loop(lambda n, _: n < 2, body, [rl.tensor(0), x])[1]

    check_both(gradients(in_a_branch), *leaves(X, W), flags=2, programs=None)
    check_both(gradients(in_a_loop), *leaves(X, W), programs=None)


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_a_compiled_module_with_a_branch_in_an_eager_step(mode):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.shared, self.own = nn.Linear(5, 5), nn.Linear(5, 5)

        def forward(self, x, cond):
            x = cond(x.sum() > 0, lambda: self.shared(x).tanh(), lambda: self.shared(-x))
            return cond(x[0, 0] > 0, self.own, rl.sigmoid, (x,))

    model = getattr(Gated(), mode)()
    fast = rl.compile(model)
    for x in (X, -X, X.flip(0) * 9, -9 * X, X):
        found = []
        for run, cond in ((model, with_if), (fast, rl.cond)):
            model.zero_grad()
            run(x, cond).square().sum().backward()
            found.append([parameter.grad for parameter in model.parameters()])
        rl.testing.assert_close(*found)


def test_second_derivatives():
    def function(cond, flag, x, w):
        y = cond(flag, lambda: (x @ w).tanh(), lambda: (x * w[0]).sin())
        return rl.autograd.grad(y.sum(), x, create_graph=True)[0]

    check_both(gradients(function), *leaves(X, W))


def test_a_backward_pass_inside_a_side():
    def function(cond, flag, x):
        loss = x.exp().sum()
        cond(flag, lambda: loss.backward() or x, lambda: x)
        return x.grad

    check_both(function, *leaves(X), programs=None)


@pytest.mark.parametrize(
    "change",
    [
        lambda tracked, plain: tracked.register_hook(lambda grad: grad * 5),
        lambda tracked, plain: tracked.detach_(),
        lambda tracked, plain: plain.requires_grad_(),
        lambda tracked, plain: plain.unsqueeze_(0),
        lambda tracked, plain: setattr(plain, "mark", 1),
        lambda tracked, plain: rl.set_grad_enabled(False),
    ],
)
def test_only_the_side_that_is_taken_changes_more_than_values(change):
    def function(cond, flag, x):
        tracked, plain = x * 2, x.detach() * 3

        def side():
            change(tracked, plain)

        with rl.enable_grad():
            cond(flag, side, lambda: None)
            is_enabled = rl.is_grad_enabled()
        (grad,) = rl.autograd.grad((tracked * x).sum(), x)
        return grad, plain, plain.requires_grad, hasattr(plain, "mark"), is_enabled

    check_both(function, X.clone().requires_grad_(), programs=None)


def test_a_side_that_raises_has_its_effects_once_and_only_when_it_is_taken():
    log = []

    def refuse():
        log.append("refused")
        raise ValueError("no")

    fast = rl.compile(lambda flag: rl.cond(flag, lambda: X + 1, refuse))
    fast(YES)
    assert log == []
    with pytest.raises(ValueError, match="no"):
        fast(NO)
    assert log == ["refused"]


def test_a_new_object_from_the_only_side_that_can_be_traced():
    class Box:
        def __init__(self, content):
            self.content = content

    fast = rl.compile(lambda flag, x: rl.cond(flag, lambda: Box(x[x > 0]), lambda: x @ W).content)
    assert fast(YES, rl.tensor([-1.0, 2.0])).tolist() == [2.0]


def test_a_side_reads_numpys_memory_as_it_is_then():
    array = np.zeros(1, np.float32)
    shared = rl.from_numpy(array)

    @rl.compile
    def function(flag):
        array[0] = 1
        result = rl.cond(flag, lambda: shared * 2, lambda: shared * 3)
        array[0] = 10
        return result

    assert [function(flag).item() for flag in (YES, NO)] == [2, 3]


def test_a_bad_index_in_a_side_can_be_caught():
    @rl.compile
    def function(flag, index):
        try:
            return rl.cond(flag, lambda: X[index], lambda: X[:1])
        except IndexError:
            return None

    assert [function(YES, rl.tensor([n])) is None for n in (1, 7, 1)] == [False, True, False]


def test_a_side_that_reads_an_outer_view_and_then_takes_it_again():
    def function(cond, flag, x):
        doubled = x * 2
        columns = doubled.T
        cond(flag, lambda: columns[0].add_(1), lambda: x[:, 0])
        return doubled

    check_both(function, X)


def test_a_bad_index_or_divisor_among_the_weights_fails_only_when_it_is_reached():
    index, divisor = rl.tensor([7]), rl.tensor([0, 2])

    @rl.compile
    def function(x):
        row = rl.cond(index < 4, lambda: X[index] + x, lambda: x)
        return row, rl.cond((divisor != 0).all(), lambda: 6 // divisor, lambda: divisor)

    rl.testing.assert_close(function(X[:1]), (X[:1], divisor))
    index.fill_(2)
    divisor.add_(1)
    rl.testing.assert_close(function(X[:1]), (X[2:3] + X[:1], rl.tensor([6, 2])))


def test_experts_that_are_skipped_share_one_forward_program():
    experts = [nn.Linear(5, 5) for _ in range(3)]

    def mixture(cond, flags, x):
        return sum(cond(flag, expert, rl.zeros_like, (x,)) for flag, expert in zip(flags, experts))

    fast = rl.compile(lambda flags, x: mixture(rl.cond, flags, x))
    for setting in itertools.product([True, False], repeat=3):
        rl.testing.assert_close(fast(rl.tensor(setting), X).detach(), mixture(with_if, setting, X).detach())
    assert fast.stats.compilations == 1
    fast(rl.tensor([False, True, False]), X).sum().backward()
    assert [expert.bias.grad is not None and expert.bias.grad[0].item() for expert in experts] == [
        False,
        4,
        False,
    ]
