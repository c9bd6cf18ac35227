"""Statistics of float32 numbers whose squares or sums are beyond float32."""

import numpy as np
import pytest

import rushlight as rl
import rushlight.nn.functional as F

pytestmark = pytest.mark.parametrize(
    "form", [lambda function: function, rl.compile], ids=["eager", "compiled"]
)


def scaled(scale, *shape):
    return (np.random.default_rng(0).normal(size=shape) * scale).astype(np.float32)


def assert_near(actual, expected):
    assert actual.dtype is rl.float32
    np.testing.assert_allclose(actual.detach().numpy(), expected, 1e-5, 1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("length", [7, 5000])  # The larger runs as compiled programs in eager code too.
@pytest.mark.parametrize("scale", [1e-37, 1e-30, 1e20, 5e37])
def test_deviations_and_their_gradients(form, scale, length):
    array = np.abs(scaled(scale, 3, length))
    x, wide = rl.tensor(array, requires_grad=True), array.astype(np.float64)
    deviation, centre = form(lambda x: rl.std_mean(x, 1, keepdim=True))(x)
    expected = wide.std(1, ddof=1, keepdims=True)
    assert_near(deviation, expected)
    assert_near(centre, wide.mean(1, keepdims=True))
    deviation.sum().backward()
    assert_near(x.grad, (wide - wide.mean(1, keepdims=True)) / expected / (length - 1))


def test_a_variance_that_fits_though_its_sum_does_not(form):
    array = scaled(1e19, 100)
    assert_near(form(rl.var)(rl.tensor(array)), array.astype(np.float64).var(ddof=1))


def test_complex_numbers(form):
    array = scaled(1e20, 10).view(np.complex64)
    assert_near(form(rl.std)(rl.tensor(array)), array.astype(np.complex128).std(ddof=1))
    assert form(rl.sgn)(rl.tensor([1e-40j])).tolist() == [1j]


@pytest.mark.parametrize("scale", [1e20, 1e30])
def test_batch_norm(form, scale):
    array = scaled(scale, 20, 3)
    wide = array.astype(np.float64)
    result = form(lambda x: F.batch_norm(x, None, None, training=True))(rl.tensor(array))
    assert_near(result, (wide - wide.mean(0)) / wide.std(0))


def test_huber_loss_has_a_slope_at_an_error_that_overflows(form):
    x = rl.tensor([3e38, 0.5], requires_grad=True)
    form(lambda x: F.huber_loss(x, rl.tensor([-3e38, 0]), reduction="sum"))(x).backward()
    assert x.grad.tolist() == [1, 0.5]
