"""Loops and host calls, eager and compiled, against NumPy and Python's own loops."""

import numpy as np
import pytest
from beside_eager import check

import rushlight as rl
from rushlight.core.devices import CPU
from rushlight.functions import control

GENERATOR = np.random.default_rng(0)


def test_a_recurrence_is_compiled_once_for_every_length():
    weight = GENERATOR.standard_normal((20, 20), np.float32) / 5
    parameter = rl.tensor(weight)

    def recur(x):
        def body(step, states):
            hidden = rl.tanh(x.index_select(0, step[None])[0] + states[0] @ parameter.T)
            return [hidden], [hidden * 2, step]

        (last,), stacks = control.repeat(body, [rl.zeros(x.shape[1:])], x.shape[0], CPU)
        return last, *stacks

    fast = rl.compile(recur, [{0: "length", 1: "batch"}], strict=True)
    for length, batch in [(1, 1), (5, 3), (0, 2), (4100, 2)]:
        x = GENERATOR.standard_normal((length, batch, 20), np.float32)
        hidden = np.zeros((length + 1, batch, 20), np.float32)
        for step in range(length):
            hidden[step + 1] = np.tanh(x[step] + hidden[step] @ weight.T)
        for result, expected in zip(
            fast(rl.from_numpy(x)), [hidden[-1], hidden[1:] * 2, range(length)], strict=True
        ):
            np.testing.assert_allclose(result.numpy(), expected, atol=1e-5)
    assert fast.stats.compilations == 1
    assert "a loop of length steps" in fast.explain()


def collatz(start):
    def body(_, states):
        number = rl.where(states[1] % 2 == 0, states[1] // 2, 3 * states[1] + 1)
        return [number != 1, number], [number]

    return control.repeat(body, [start != 1, start], control.ENDLESS, CPU, conditional=True)[1][0] + 0


def test_a_condition_ends_a_loop_and_sets_the_length_of_its_stacks():
    fast = rl.compile(collatz, strict=True)
    assert collatz(rl.tensor(6)).tolist() == fast(rl.tensor(6)).tolist() == [3, 10, 5, 16, 8, 4, 2, 1]
    assert [len(fast(rl.tensor(start))) for start in (27, 1)] == [111, 0]
    assert fast.stats.compilations == 1


def test_nested_loops_with_states_that_swap():
    def fibonacci(a, b):
        def twice(_, states):
            return control.repeat(lambda _, pair: ([pair[1], pair[0] + pair[1]], []), states, 2, CPU)[0], []

        return control.repeat(twice, [a, b], 5, CPU)[0]

    a, b = rl.tensor([0, 2]), rl.tensor([1, 1])
    assert [x.tolist() for x in rl.compile(fibonacci, strict=True)(a, b)] == [[55, 123], [89, 199]]
    assert a.tolist() == [0, 2]


def counted(body, count, *states):
    """Run `body(step, *states)` in a `while_loop`."""
    advance = lambda step, *states: (step + 1, *body(step, *states))  # noqa: E731
    return rl.while_loop(lambda step, *_: step < count, advance, (rl.tensor(0), *states))[1:]


def with_while(body, count, *states):
    for step in range(int(count)):
        states = body(rl.tensor(step), *states)
    return tuple(states)


def check_counts(function, *others, counts=(3, 1, 0, 40, 2), programs=1, **options):
    """`function(loop, count, *others)` is run for each count, beside Python's own loop."""
    fast = check(
        lambda *given: function(counted, *given),
        *((rl.tensor(count), *others) for count in counts),
        plain=lambda *given: function(with_while, *given),
        **options,
    )
    assert programs is None or fast.stats.compilations == programs
    return fast


X = rl.tensor(GENERATOR.standard_normal((4, 5), np.float32))
W = rl.tensor(GENERATOR.standard_normal((5, 5), np.float32) / 3)


@pytest.mark.parametrize("rows", [0, 1, 4])
def test_states_that_grow(rows):
    def body(step, keys, values, query):
        keys, values = rl.cat([keys, query @ W]), rl.cat([values, query + step])
        return keys, values, ((query @ keys.T).softmax(1) @ values).tanh()

    check_counts(lambda loop, n, x: loop(body, n, x[:rows], -x[:rows], x[:1]), X, strict=True, fullgraph=True)


def test_a_state_that_shrinks_by_its_values():
    def primes(numbers):
        def sieve(found, rest):
            return rl.cat([found, rest[:1]]), rest[rest % rest[0] != 0]

        return rl.while_loop(lambda _, rest: rest.sum() > 0, sieve, (numbers[:0], numbers))[0]

    fast = rl.compile(primes, [{0: "count"}])
    assert fast(rl.arange(2, 30)).tolist() == [2, 3, 5, 7, 11, 13, 17, 19, 23, 29]
    assert len(fast(rl.arange(2, 1000))) == 168


def test_a_size_that_breaks_a_guard_in_a_late_step():
    def body(_, x):
        return (rl.cat([x, x[-1:] + 1]) * (2 if x.shape[0] > 9 else 1),)

    check_counts(lambda loop, n, x: loop(body, n, x), X, counts=(3, 8, 2), programs=None)


def test_a_state_that_doubles_for_ever_runs_out_of_memory():
    fast = rl.compile(lambda n, x: counted(lambda _, x: (x.repeat(1 << 10),), n, x)[0].sum())
    assert fast(rl.tensor(2), rl.ones(2)).item() == 2 << 20
    with pytest.raises(MemoryError):
        fast(rl.tensor(9), rl.ones(1 << 16))


def test_each_step_draws_anew():
    def body(_, x):
        return (rl.nn.functional.dropout(x, 0.1) + rl.randn_like(x),)

    check_counts(lambda loop, n, x: loop(body, n, x), X, strict=True, fullgraph=True)


def test_writes_to_outer_memory_and_to_states():
    def function(loop, n, x):
        seen, total = x * 0, rl.zeros(5)

        def body(step, log):
            seen[step % 4] += x[0]
            x.mul_(0.9)
            log[step % 5] = seen.sum()
            return (log,)

        (log,) = loop(body, n, total)
        return seen, total, log

    check_counts(function, X)


def test_a_branch_inside_a_loop_inside_a_branch():
    def function(loop, n, x):
        def body(step, x):
            return (rl.cond(step % 3 == 1, lambda: rl.cat([x, x[:1]]), lambda: (x @ W).tanh()),)

        return rl.cond(n != 2, lambda: loop(body, n, x)[0], lambda: x)

    check_counts(function, X, fullgraph=True)


def test_a_state_that_changes_its_rank_is_unrolled():
    check_counts(lambda loop, n, x: loop(lambda _, x: (x[None] + 1,), n, x), X, counts=(2, 3), programs=None)


def test_states_that_have_no_kernels():
    def function(loop, n, x):
        c = rl.complex(x, x.flip(1)) / 9
        return loop(lambda _, z, all: (z * z + c, rl.cat([all, z[:1]])), n, c, c)

    check_counts(function, X)


def test_an_operand_that_does_not_change_is_packed_once():
    fast = check_counts(lambda loop, n, x, w: loop(lambda _, x: ((x @ w.T).tanh(),), n, x), X, W)
    assert "in the first step only" in fast.explain()


def test_a_weight_that_is_passed_along_as_a_state():
    def function(loop, n, x, w):
        return loop(lambda _, h, w: ((h @ w).tanh(), w), n, x, w)

    assert "in the first step only" in check_counts(function, X, W).explain()
    check_counts(gradients(function), *leaves(X, W), counts=(3, 1, 2))


def gradients(function, **options):
    def step(loop, n, *leaves):
        loss = sum(x.square().sum() for x in function(loop, n, *leaves) if x.requires_grad)
        return rl.autograd.grad(loss, leaves, allow_unused=True, **options) if rl.is_tensor(loss) else None

    return step


def leaves(*tensors):
    return [x.clone().requires_grad_() for x in tensors]


def test_the_gradient_is_one_loop():
    def function(loop, n, x, w, unused):
        scale = w.sum(0)

        def body(step, h, c, norm):
            h = rl.nn.functional.dropout((h @ w + c.detach() * x[step % 4]).tanh(), 0.2)
            return h, c * 0.5 + h.softmax(1) * scale, (h * unused[0]).norm()

        return loop(body, n, x, rl.ones(4, 5), rl.zeros(()))[:2]

    check_counts(gradients(function), *leaves(X, W, W), counts=(3, 2, 12, 5), fullgraph=True)
    check_counts(gradients(function), *leaves(X, W, W), counts=(3, 0, 2), programs=None)


@pytest.mark.parametrize("case", ["growth", "gradient", "nested"])
def test_a_function_whose_python_runs_each_time_keeps_its_loops(case):
    def grow(loop, n, x, w):
        return loop(lambda _, rows: (rl.cat([rows, (rows[-1:] @ w).tanh()]),), n, x.detach())

    def nested(loop, n, x, w):
        return rl.cond(n > 1, lambda: grow(loop, n, x, w.detach())[0], lambda: x.detach()).sum(1)

    differentiate = gradients(lambda loop, n, x, w: loop(lambda _, h: ((h @ w).tanh() + x,), n, x))
    chosen = {"growth": lambda *given: grow(*given[:3], W), "gradient": differentiate, "nested": nested}[case]

    def function(*given):
        GENERATOR.random()
        return chosen(*given)

    fast = check_counts(function, *leaves(X, W), counts=(3, 4, 9, 1, 30, 5), programs=None)
    assert fast.stats.compilations <= 3


def test_gradients_through_nested_loops_and_branches():
    def function(loop, n, x, w):
        def inner(step, states):
            (h,) = states
            return [rl.cond(h.sum() > step, lambda: (h @ w).sin(), lambda: (h * w[1]).cos())], []

        return loop(lambda _, h: control.repeat(inner, [h], 3, CPU)[0], n, x)

    check_counts(gradients(function), *leaves(X, W), counts=(2, 3, 1))


def test_second_derivatives():
    def function(loop, n, x, w):
        (h,) = loop(lambda _, h: ((h @ w).tanh() * x,), n, x)
        return rl.autograd.grad(h.sum(), x, create_graph=True)

    # One step alone leaves part of the history unreached, which is another program.
    check_counts(gradients(function), *leaves(X, W), counts=(2, 4, 1, 3), programs=2)


def test_a_function_with_its_own_gradient_is_unrolled():
    class Reversed(rl.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: -grad)

    function = gradients(lambda loop, n, x: loop(lambda _, h: (Reversed.apply(h),), n, x))
    check_counts(function, *leaves(X), counts=(2, 3), programs=None)


@pytest.mark.parametrize("kind", [rl.nn.RNN, rl.nn.GRU, rl.nn.LSTM])
def test_a_recurrent_layer_trains_at_any_length_with_one_program(kind):
    layer = kind(5, 6, 2, dropout=0.2, bidirectional=True)

    def step(x):
        output, last = layer(x)
        loss = output.square().sum() + last[1].sum()
        return rl.autograd.grad(loss, [x, *layer.parameters()])

    calls = ([rl.randn(length, batch, 5, requires_grad=True)] for length, batch in [(7, 3), (1, 2), (30, 4)])
    fast = check(step, *calls, dynamic_shapes=[{0: "length", 1: "batch"}], strict=True, fullgraph=True)
    assert fast.stats.compilations == 1


@pytest.mark.parametrize("twice", [False, True])
def test_a_compiled_recurrent_layer_in_an_eager_step(twice):
    layer = rl.nn.GRU(5, 6, bidirectional=True)
    fast, optimizer = rl.compile(layer, [{0: "length"}]), rl.optim.SGD(layer.parameters(), 0.01)
    for length in (4, 9, 2, 20):
        x, found = rl.randn(length, 3, 5, requires_grad=True), []
        for run in (layer, fast):
            optimizer.zero_grad()
            loss = run(x)[0].square().sum()
            if twice:
                loss = rl.autograd.grad(loss, x, create_graph=True)[0].square().sum()
            loss.backward()
            found.append([parameter.grad for parameter in layer.parameters()])
        rl.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
        optimizer.step()
    assert twice or fast.stats.compilations == 2


def test_an_error_inside_a_loop_ends_it():
    def total(x):
        return control.repeat(
            lambda step, xs: ([xs[0] + x.index_select(0, step[None])], []), [x[:1]], 9, CPU
        )[0]

    with pytest.raises(IndexError, match="index 4 is out of range"):
        rl.compile(total)(rl.ones(4))


def test_a_host_call_may_give_sizes_that_depend_on_data():
    def distinct(x):
        (values,) = control.call_on_host(
            "Unique", lambda array: [np.unique(array)], [x * 2], [([None], x.dtype)]
        )
        return values + 1

    fast = rl.compile(distinct)
    assert distinct(rl.tensor([3, 1, 3])).tolist() == fast(rl.tensor([3, 1, 3])).tolist() == [3, 7]
    assert fast(rl.tensor([2, 1, 0])).tolist() == [1, 3, 5]
    assert fast.stats.compilations == 1
    assert "Unique runs on the host" in fast.explain()


@pytest.mark.parametrize("wrap", [lambda function: function, rl.compile])
def test_a_result_shares_no_memory(wrap):
    def function(n, x):
        first, second = counted(lambda _, a, b: (a + b,) * 2, n, x, x)
        first += 1
        return x + 0, first, second

    function = wrap(function)
    for count, expected in [(1, [1, 3, 2]), (0, [1, 2, 1])]:
        assert [x.item() for x in function(rl.tensor(count), rl.ones(()))] == expected


@pytest.mark.parametrize("is_read_first", [True, False])
@pytest.mark.parametrize("starts_as_view", [True, False])
def test_a_state_that_is_a_view_of_what_the_body_writes(is_read_first, starts_as_view):
    def function(loop, n, x):
        def body(_, row, total):
            early = total + row
            x.add_(1)
            return x[1] + 0 if starts_as_view else x[1], early if is_read_first else total + row

        return loop(body, n, x[0] if starts_as_view else x[0] + 0, rl.zeros(5))

    check_counts(function, X, counts=(2, 3), programs=1 if is_read_first else None)


def test_a_hook_on_a_state_is_called():
    def function(loop, n, x):
        def body(_, state):
            state.register_hook(lambda grad: grad * 3)
            return (state.sin(),)

        return rl.autograd.grad(loop(body, n, x * 2)[0].sum(), x)

    check_counts(function, X.clone().requires_grad_(), counts=(2,), programs=None)


def test_a_state_that_grows_along_two_axes():
    def body(step, mask):
        return (rl.nn.functional.pad(mask + step, (0, 1, 0, 1)),)

    check_counts(lambda loop, n, x: loop(body, n, x), X)


@pytest.mark.parametrize("start", [0, rl.tensor(0), rl.zeros(1, 5)])
def test_a_first_step_that_is_unlike_the_rest(start):
    def function(loop, n, x):
        return loop(lambda step, total: (total + x * step,), n, start)

    check_counts(function, X, counts=(3, 1, 2500, 2))


@pytest.mark.parametrize(("order", "floor"), [(1, 0.0), (2, 1.0)])
def test_the_gradient_skips_a_last_state_that_nothing_reads(order, floor):
    """With no floor, the last step takes the root of 0, whose derivative is infinite."""

    def function(loop, n, x, w):
        def body(step, state, total):
            return ((state @ w).square() * (step + 1 < n) + floor).sqrt(), total + state.sin()

        loss = loop(body, n, x, x @ w)[1].sum()
        if order == 2:
            loss = rl.autograd.grad(loss, x, create_graph=True)[0].square().sum()
        return rl.autograd.grad(loss, [x, w])

    tracked = (each.clone().requires_grad_() for each in (X, W))
    # One step alone does not reach the weight, which is another program.
    check_counts(function, *tracked, counts=(3, 1, 4, 2), programs=2 if order == 1 else None)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_strides_decide_whether_a_write_reaches_its_base(is_transposed):
    def body(_, a):
        doubled = a * 2
        doubled.reshape(-1)[0] = 7
        a.T.contiguous()[1] += 1
        return (doubled + a,)

    check_counts(
        lambda loop, n, x: loop(body, n, x.T if is_transposed else x), X, counts=(2, 3), programs=None
    )


def test_a_weight_that_the_steps_taken_do_not_reach_gets_no_gradient():
    def function(loop, n, x, w):
        return loop(lambda _, a, b, c: (b * x, c + 1, c @ w), n, x, x.detach(), x.detach())[:1]

    check_counts(
        lambda *given: gradients(function)(*given)[1], *leaves(X, W), counts=(1, 2, 3, 5, 2), programs=None
    )
