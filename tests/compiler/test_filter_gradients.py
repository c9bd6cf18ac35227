"""Winograd's kernels in a training step, against direct sums in float64."""

import numpy as np
import pytest
from processors import imitate

import rushlight as rl
from rushlight.nn import functional


def with_gradients(x, weight, grad, **settings):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    result = (functional.conv1d if x.ndim == 3 else functional.conv2d)(x, weight, **settings)
    return result.detach(), *rl.autograd.grad(result, (x, weight), grad)


def check(fast, x, weight, grad, **settings):
    """Each error must be small beside the sum of the magnitudes of that result's own products."""
    wide = [operand.double().to("reference") for operand in (x, weight, grad)]
    expected, scales = with_gradients(*wide, **settings), with_gradients(*map(abs, wide), **settings)
    for actual, exact, scale in zip(fast(x, weight, grad, **settings), expected, scales):
        assert np.all(abs(actual.numpy() - exact.numpy()) <= 5e-6 * scale.numpy())


@pytest.mark.parametrize(
    ("processor", "shape", "filters", "settings"),
    [
        ("host", (3, 48, 37, 39), (40, 3, 3), {"padding": 1}),
        pytest.param("host", (2, 136, 700), (160, 5), {"padding": 4, "dilation": 2}, marks=pytest.mark.sweep),
        pytest.param("x86-64-v4", (5, 48, 15, 15), (48, 3, 3), {"padding": 1}, marks=pytest.mark.sweep),
    ],
)
def test_all_three_products_bear_outliers(processor, shape, filters, settings, monkeypatch, generated):
    imitate(processor, monkeypatch)
    rl.manual_seed(0)
    x, weight = rl.randn(shape), rl.randn(filters[0], shape[1], *filters[1:])
    grad, fast = rl.randn(shape[0], filters[0], *shape[2:]), rl.compile(with_gradients)
    check(fast, x, weight, grad, **settings)
    assert {"WinogradNest", "FilterGradientNest"} <= generated
    # A marker for missing data, around which the loss is masked.
    x[(1, 3, *[5] * (x.ndim - 2))] = 1e12
    grad[(1, slice(None), *[slice(4, 7) if x.ndim == 4 else slice(1, 10)] * (x.ndim - 2))] = 0
    check(fast, x, weight, grad, **settings)


def test_a_batch_that_varies_and_any_number_of_threads():
    fast = rl.compile(with_gradients, dynamic_shapes=[{0: "batch"}, None, {0: "batch"}])
    weight, threads = rl.randn(64, 64, 3, 3), rl.get_num_threads()
    for batch in 3, 2:
        x, grad = rl.randn(batch, 64, 18, 18), rl.randn(batch, 64, 16, 16)
        check(fast, x, weight, grad)
    assert "filter_gradient" in fast.explain()
    expected = fast(x, weight, grad)
    try:
        rl.set_num_threads(threads + 1)
        rl.testing.assert_close(fast(x, weight, grad), expected, rtol=0, atol=0)
    finally:
        rl.set_num_threads(threads)
