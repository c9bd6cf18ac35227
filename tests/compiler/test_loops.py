"""Loops and host calls, eager and compiled, against NumPy."""

import numpy as np
import pytest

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


def test_a_loop_that_changes_shapes_is_unrolled():
    fast = rl.compile(
        lambda x: control.repeat(lambda _, xs: ([rl.cat([xs[0], xs[0] + 1])], []), [x], 2, CPU)[0][0]
    )
    assert fast(rl.tensor([0])).tolist() == [0, 1, 1, 2]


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
