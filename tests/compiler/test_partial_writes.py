"""A write to part of a tensor costs as much as that part, and means what it does in eager code."""

from functools import partial

import numpy as np
import pytest

import rushlight as rl
from rushlight.compiler.pipeline import compile_graph
from rushlight.core import expressions
from rushlight.jit.recordings import Recording
from rushlight.kernels.target import host_target
from rushlight.runtime import threads
from rushlight.runtime.executable import Executable
from rushlight.runtime.timeline import recording
from tests.compiler.partial_writes import CASES, SHAPE, calls, integers

#: No launch in these tests has a reason to move this much, and every cache is larger.
MOST_BYTES = 1 << 14


def traffic(timeline):
    """Return the bytes that all launches read and write."""
    assert timeline.stages
    total = 0
    for call in timeline.stages:
        number = partial(expressions.evaluate, bindings=dict(zip(call.code.symbols, call.sizes)))
        total += sum(number(work.read_bytes + work.written_bytes) for work in call.code.work())
    return total


@pytest.mark.parametrize("is_argument", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_only_the_part_is_touched(case, is_argument):
    cache, expected = rl.tensor(integers(*SHAPE)), rl.tensor(integers(*SHAPE))
    fast = partial(rl.compile(case), cache) if is_argument else rl.compile(lambda *rest: case(cache, *rest))
    for arguments in calls():
        with recording() as timeline:
            result = fast(*arguments)
        rl.testing.assert_close(result, case(expected, *arguments))
        rl.testing.assert_close(cache, expected)
        assert traffic(timeline) < MOST_BYTES


@pytest.mark.parametrize("case", CASES)
def test_an_intermediate_is_stored_once(case):
    def function(start, *arguments):
        cache = start.cumsum(0)
        return case(cache, *arguments), cache

    fast, start = rl.compile(function), rl.tensor(integers(*SHAPE))
    for arguments in calls():
        with recording() as timeline:
            result = fast(start, *arguments)
        rl.testing.assert_close(result, function(start, *arguments))
        assert traffic(timeline) < 2 * start.numpy().nbytes + MOST_BYTES


@pytest.mark.parametrize("case", CASES)
def test_the_whole_old_value_can_be_read_afterwards(case):
    def function(cache, *arguments):
        old = cache.clone()
        return case(cache, *arguments), old.flip(2) - cache

    fast, cache, expected = rl.compile(function), rl.tensor(integers(*SHAPE)), rl.tensor(integers(*SHAPE))
    arguments = next(calls())
    rl.testing.assert_close(fast(cache, *arguments), function(expected, *arguments))
    rl.testing.assert_close(cache, expected)


def test_the_state_of_a_loop():
    def step(number, rows):
        rows = rows.clone()
        rows[number + 1] = rows[number] + 1
        rows[0, :2] += 1
        return number + 1, rows

    fast = rl.compile(lambda rows: rl.while_loop(lambda number, _: number < 5, step, (rl.tensor(0), rows))[1])
    expected = integers(4096, 8)
    result = fast(rl.tensor(expected))
    with recording() as timeline:
        fast(rl.tensor(expected))
    for number in range(5):
        expected[number + 1] = expected[number] + 1
        expected[0, :2] += 1
    np.testing.assert_array_equal(result.numpy(), expected)
    assert traffic(timeline) < 2 * expected.nbytes + MOST_BYTES  # The result is copied once.


def in_a_branch(cache, x, place):
    return rl.cond(place % 2 == 1, lambda: cache.index_copy_(0, place[None], x)[:4].sum(0), lambda: x[0])


def in_nested_branches_and_around_them(cache, x, place):
    cache[0] += 1
    first = cache[:2].sum(0)
    inner = rl.cond(first[0] > -1e9, lambda: in_a_branch(cache, x * first, place), lambda: -x[0])
    cache[1] = inner
    return cache[:3] * 1


def in_a_loop(cache, x, place):
    def body(step, total):
        cache.index_copy_(0, step[None], x + total)
        return step + 1, total + in_a_branch(cache, x, step + 1)

    return rl.while_loop(lambda step, _: step < place, body, (rl.tensor(0), x[0]))[1]


def as_a_state(cache, x, place):
    def body(step, rows):
        rows[step + 1] = rows[step] + x[0]
        return step + 1, rows

    return rl.while_loop(lambda step, _: step < place, body, (rl.tensor(0), cache))[1][:5] * 1


def before_a_branch(cache, x, place):
    cache.index_copy_(0, place[None], x)
    return rl.cond(cache[:4].sum() > 0, lambda: cache[:4].max(), lambda: cache[1].min())


def before_a_draw(cache, x, place):
    cache.index_copy_(0, place[None], x)
    rl.manual_seed(0)
    return x[0, rl.multinomial(cache[:4].sum(0).softmax(0), 1)]


@pytest.mark.parametrize(
    "case",
    [in_a_branch, in_nested_branches_and_around_them, in_a_loop, as_a_state, before_a_branch, before_a_draw],
)
def test_regions_and_checks_do_not_copy_a_large_input(case):
    fast, cache, expected = rl.compile(case), rl.tensor(integers(4096, 8)), rl.tensor(integers(4096, 8))
    for place in (3, 2, 0, 1):
        arguments = rl.tensor(integers(1, 8, seed=place)), rl.tensor(place)
        with recording() as timeline:
            result = fast(cache, *arguments)
        rl.testing.assert_close([result, cache], [case(expected, *arguments), expected])
        assert traffic(timeline) < MOST_BYTES


def test_the_old_value_of_a_large_input_outlives_a_branch():
    def function(cache, x, place):
        old = cache.clone()
        return in_a_branch(cache, x, place), old - cache

    cache, expected = rl.tensor(integers(4096, 8)), rl.tensor(integers(4096, 8))
    arguments = rl.ones(1, 8), rl.tensor(3)
    rl.testing.assert_close(
        [rl.compile(function)(cache, *arguments), cache], [function(expected, *arguments), expected]
    )


def test_nothing_is_written_before_a_guard():
    def function(cache, x, place):
        cache[0] += 1
        in_a_branch(cache, x, place)
        return rl.cond(cache[:4].sum() > 1e5, lambda: x, lambda: x.sum())  # Ranks differ, so this is a guard.

    fast, cache, expected = rl.compile(function), rl.tensor(integers(4096, 8)), rl.tensor(integers(4096, 8))
    for value in (1.0, 1.0, 1e6, 1e6, 1.0):
        arguments = rl.full((1, 8), value), rl.tensor(3)
        rl.testing.assert_close([fast(cache, *arguments), cache], [function(expected, *arguments), expected])


def second_index_of_a_write(cache, other, x, good, bad):
    cache.index_copy_(0, rl.cat([good, bad]), x.expand(2, 8))


def second_write(cache, other, x, good, bad):
    cache[good] = x
    other[bad] = cache[:4].sum(0)


def later_lookup(cache, other, x, good, bad):
    cache[good] = x
    return cache[:4].sum(0) + other[bad]


def later_division(cache, other, x, good, bad):
    cache[good] = x
    return cache[:4].long().sum(0) // (bad - 99)


def lookup_by_what_was_written(cache, other, x, good, bad):
    cache[good] = x
    return other[cache[:4].sum().long() * 0 + bad]


@pytest.mark.parametrize(
    "case", [second_index_of_a_write, second_write, later_lookup, later_division, lookup_by_what_was_written]
)
def test_a_program_that_fails_has_written_nothing(case):
    arrays = [integers(16, 8), integers(16, 8), integers(1, 8, seed=1), np.array([2]), np.array([3])]
    recorded = Recording(lambda tensors: case(*tensors), list(map(rl.tensor, arrays)), [{}] * 5)
    executable = Executable(compile_graph(recorded.graph, host_target()))
    arrays[-1][0] = 99
    with pytest.raises((IndexError, ZeroDivisionError)) as caught:
        executable.run(executable.prepare([]), {}, arrays, threads.pool())
    assert caught.value.is_clean
    np.testing.assert_array_equal(arrays[:2], [integers(16, 8)] * 2)


def test_a_replay_that_fails_writes_as_eager_code_does():
    def function(cache, other, x, good, bad):
        cache.index_add_(0, good, x)
        other.index_add_(0, bad, x)

    fast, cache, other = rl.compile(function), rl.zeros(4, 2), rl.zeros(4, 2)
    for _ in range(4):
        fast(cache, other, rl.ones(1, 2), rl.tensor([1]), rl.tensor([2]))
    with pytest.raises(IndexError):
        fast(cache, other, rl.ones(1, 2), rl.tensor([1]), rl.tensor([9]))
    assert (cache[:, 0].tolist(), other[:, 0].tolist()) == ([0, 5, 0, 0], [0, 0, 4, 0])


@pytest.mark.parametrize("dtype", [rl.bool, rl.int8, rl.float16, rl.bfloat16, rl.float64, rl.complex64])
def test_each_kind_of_dtype(dtype):
    def function(cache, x):
        cache[1:, 3:40:2] = x[:4, :19]
        cache.T[50:55] = x[:, :5]

    cache, expected = (rl.tensor(integers(5, 70)).to(dtype) for _ in range(2))
    x = rl.tensor(integers(5, 19, seed=1)).to(dtype)
    rl.compile(function)(cache, x)
    function(expected, x)
    assert cache.tolist() == expected.tolist()


def test_two_tensors_exchange_parts_and_then_places():
    def function(a, b):
        old = a[1].clone()
        a[1] = b[2]
        b[2] = old
        whole = a.clone()
        a.copy_(b)
        b.copy_(whole)
        b[0, 1:] += a[2, :-1]

    tensors, expected = ([rl.tensor(integers(4, 40, seed=seed)) for seed in (0, 1)] for _ in range(2))
    rl.compile(function)(*tensors)
    function(*expected)
    rl.testing.assert_close(tensors, expected)


def test_a_long_run_of_scatters_and_rearrangements():
    def function(x, places):
        for _ in range(24):
            x = x.T.reshape(6, 35).index_add(0, places, rl.ones(2, 35))
        return x

    arguments = rl.tensor(integers(6, 35)), rl.tensor([4, 1])
    rl.testing.assert_close(rl.compile(function)(*arguments), function(*arguments))


def test_a_convolution_is_updated_in_its_own_layout():
    weight = rl.tensor(integers(16, 3, 1, 1))

    def function(x):
        y = rl.nn.functional.conv2d(x, weight)
        y[:, 2:5, 1] = x[:, :, 0]
        return y.amax((2, 3))

    fast, x = rl.compile(function), rl.tensor(integers(2, 3, 20, 20))
    with recording() as timeline:
        result = fast(x)
    rl.testing.assert_close(result, function(x))
    assert traffic(timeline) < 3 * (2 * 16 * 20 * 20 * 4)
