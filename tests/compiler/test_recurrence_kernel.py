"""Loops that become one launch, against the same Python run eagerly."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.core.devices import CPU
from rushlight.functions import control

GENERATOR = np.random.default_rng(0)


def draw(*shape):
    return rl.from_numpy(GENERATOR.standard_normal(shape, np.float32) / 3)


def compared(function, *shapes):
    """Return the compiled function, once it has agreed with the eager one at each of these shapes."""
    fast = rl.compile(function, [{0: "length", 1: "batch"}], strict=True)
    for shape in shapes:
        x = draw(*shape)
        with rl.no_grad():
            rl.testing.assert_close(fast(x), function(x), rtol=0, atol=1e-5)
    return fast


def test_both_directions_of_a_layer_are_one_launch_whose_bits_do_not_depend_on_the_threads():
    fast = compared(rl.nn.LSTM(5, 37, bidirectional=True, proj_size=11), (3, 2, 5), (1, 1, 5), (20, 23, 5))
    assert fast.explain().count("recurrence ->") == 1 and "a loop of" not in fast.explain()
    x, threads, results = draw(40, 7, 5), rl.get_num_threads(), []
    try:
        for count in (1, 3, 16):
            rl.set_num_threads(count)
            with rl.no_grad():
                results.append(fast(x)[0].numpy().tobytes())
    finally:
        rl.set_num_threads(threads)
    assert len(set(results)) == 1


def test_a_cell_may_swap_its_states_broadcast_a_column_and_follow_another():
    weight, scale = draw(6, 7), draw(6)

    def sweep(x, reverse):
        def body(_, values):
            first, second, row = values
            sums = (first * row) @ weight
            return [second, rl.tanh(sums[:, 1:] * sums[:, :1].sigmoid() + row * scale.exp())], [sums, second]

        starts = [rl.ones(x.shape[1:]), x.sum(0)]
        return control.repeat(body, starts, x.shape[0], CPU, scanned=[x], reverse=reverse)

    fast = compared(lambda x: sweep(sweep(x, True)[1][1], False), (4, 3, 6), (1, 9, 6))
    assert fast.explain().count("recurrence ->") == 2


@pytest.mark.parametrize("mixed", [lambda h: h.flip(0), lambda h: h - h.mean(0), lambda h: h.flip(1)])
def test_a_cell_that_mixes_rows_or_reverses_columns_stays_a_loop(mixed):
    weight = draw(4, 4)

    def recur(x):
        def body(_, values):
            return [rl.tanh(mixed(values[0] @ weight) + values[1])], []

        return control.repeat(body, [x[0]], x.shape[0], CPU, scanned=[x])[0]

    assert "a loop of" in compared(recur, (3, 8, 4)).explain()


def test_one_program_takes_no_step_one_step_and_no_row():
    weight = draw(3, 3)

    def recur(x):
        def body(_, values):
            return [rl.tanh(values[0] @ weight + values[1])], []

        return control.repeat(body, [rl.ones(x.shape[1:])], x.shape[0], CPU, scanned=[x], reverse=True)[0]

    fast = compared(recur, (70, 2, 3), (0, 2, 3), (1, 1, 3), (4, 0, 3))
    assert fast.stats.compilations == 1 and "recurrence ->" in fast.explain()
    x = draw(1, 1, 3)
    rl.testing.assert_close(rl.compile(recur)(x), recur(x))
