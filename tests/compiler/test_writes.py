"""In-place writes mean the same compiled as they do in NumPy."""

import numpy as np
import pytest

import rushlight as rl


def accumulate(a, b):
    a += b * 2
    return a * 1


def swap(a, b):
    old = a * 1
    a[...] = b
    b[...] = old
    return a - b


def add_transposed(a, b):
    a[...] = a + a.T
    return b * 1


def read_the_old_value_afterwards(a, b):
    old = a * 1
    a *= 3
    return (a @ b) @ old


def update_from_a_product_of_itself(a, b):
    a -= a @ b
    b += a
    return b.sum(0)


def through_a_view(a, b):
    row = a[1, ::2]
    row *= b[0, ::2]
    return a[1] * 1


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
@pytest.mark.parametrize(
    "function",
    [
        accumulate,
        swap,
        add_transposed,
        read_the_old_value_afterwards,
        update_from_a_product_of_itself,
        through_a_view,
    ],
)
def test_arguments_and_outside_tensors_are_updated(function, layout):
    expected = np.random.default_rng(0).integers(-1, 2, (2, 37, 37)).astype(np.float64)
    argument, outside = (rl.from_numpy(layout(array.copy())) for array in expected)
    fast = rl.compile(lambda a: function(a, outside), strict=True)
    for _ in range(2):
        np.testing.assert_equal(fast(argument).numpy(), function(*expected))
        np.testing.assert_equal([argument.numpy(), outside.numpy()], expected)
    assert fast.stats.compilations == 1


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_swap_beside_a_write_on_the_host(dtype):
    def exchange(a, other, b):
        old = a.clone()
        a.copy_(b)
        other.mul_(2)
        b.copy_(old)

    arrays = np.array([1, 2], dtype), np.complex64([1j]), np.array([3, 4], dtype)
    rl.compile(exchange)(*map(rl.from_numpy, arrays))
    assert [array.tolist() for array in arrays] == [[3, 4], [2j], [1, 2]]


def test_a_write_of_what_the_host_gave_as_a_view_of_the_same_input():
    x = np.arange(800, dtype=np.float32).reshape(400, 2)
    expected = x[::-1].copy()
    rl.compile(lambda x: x.copy_(rl.view_as_real(rl.view_as_complex(x)).flip(0)))(rl.from_numpy(x))
    np.testing.assert_equal(x, expected)


def test_writing_to_one_of_two_overlapping_arguments():
    fast, x, expected = rl.compile(accumulate), rl.arange(5.0), np.arange(5.0)
    for _ in range(2):  # While tracing, and then with a program in hand.
        assert fast(x[1:], x[:-1]).tolist() == accumulate(expected[1:], expected[:-1]).tolist()
        fast(rl.ones(4), rl.ones(4))
    assert x.tolist() == expected.tolist()


def test_gradients_are_set_and_then_accumulate():
    weight = rl.tensor([1.0, 2.0]).requires_grad_()
    fast = rl.compile(lambda x: (x * weight * weight).sum().backward())
    for calls in (1, 2, 3):
        fast(rl.tensor([3.0, 5.0]))
        assert weight.grad.tolist() == [6 * calls, 20 * calls]
