"""Each output of Winograd's kernel is as good as a direct sum over its own window, whatever is nearby."""

import numpy as np
import pytest
from processors import imitate
from test_tiled_convolutions import direct

import rushlight as rl
from rushlight.compiler import tiling
from rushlight.nn import functional as F

# Errors are in roundings of sum(|x| * |w|). The worst output of a direct sum in float32 has 10 to 25.
ROUNDING = 2.0**-24
SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)


def along(axes, shape):
    """Return a shape that varies only along these axes."""
    return [size if axis in axes else 1 for axis, size in enumerate(shape)]


def some_axes(generator, shape):
    """Return a shape that varies by element, place, channel, line, or their like."""
    places = tuple(range(2, len(shape)))
    choices = [range(len(shape)), (0, *places), places, (1,), (0, 1), (1, *places), (0,), (2,), places[-1:]]
    return along(choices[generator.integers(len(choices))], shape)


def with_zeros(generator, x):
    return x * (
        generator.random(some_axes(generator, x.shape)) < generator.choice([0.003, 0.03, 0.3, 0.7, 0.95])
    )


def with_spread_scales(generator, x):
    return x * np.exp(generator.normal(0, generator.choice([1, 2, 4]), some_axes(generator, x.shape)))


def with_two_scales(generator, x):
    chosen = generator.random(some_axes(generator, x.shape)) < generator.choice([0.01, 0.1, 0.5, 0.9])
    return x * np.where(chosen, generator.choice([10, 30, 100, 1e3, 1e6]), 1)


def with_markers(generator, x):
    places = generator.random(along(range(2, x.ndim), x.shape)) < generator.choice([0.003, 0.03, 0.3])
    channels = generator.random(along([1], x.shape)) < generator.choice([0.05, 0.3, 1])
    return np.where(places & channels, generator.choice([-20, 100, -9999, 1e20, -1e30, np.inf, np.nan]), x)


def rescaled(generator, x):
    return x * 10.0 ** generator.choice([-42, -36, -25, -15, -8, 8, 15, 25, 30])


def near_identity(generator, weight):
    ones = np.zeros(weight.shape)
    for row in ones.reshape(len(ones), -1):
        row[generator.integers(len(row))] = 1
    return ones + weight * generator.choice([0, 1e-6, 1e-4, 1e-3, 1e-2])


def in_two_groups(generator, weight):
    filters, channels = np.indices(weight.shape)[:2] % 2
    return weight * np.where(filters == channels, 1, generator.choice([0, 1e-4, 1e-2]))


def positive(_, x):
    return np.abs(x)


def rectified(_, x):
    return np.maximum(x, 0)


EITHER = [with_zeros, with_spread_scales, with_two_scales, rescaled, positive, rectified]


def drawn(generator, shape, changes, most):
    x = generator.standard_normal(shape)
    for _ in range(generator.integers(most + 1)):
        x = changes[generator.integers(len(changes))](generator, x)
    return x.astype(np.float32)


class Layer:
    """One compiled convolution, whose weights are replaced."""

    def __init__(self, window, channels=32, dilation=1, filters=24):
        rank = len(window)
        self.shape = (2, channels, *{1: [150], 2: [17, 18], 3: [5, 6, 9]}[rank])
        self.weight = rl.zeros(filters, channels, *window)
        self.geometry = (1,) * rank, tuple(size // 2 * dilation for size in window), (dilation,) * rank
        convolve = getattr(F, f"conv{rank}d")
        self.fast = rl.compile(lambda x: convolve(x, self.weight, None, *self.geometry), strict=True)

    def __call__(self, x, weight):
        self.weight.copy_(rl.from_numpy(np.float32(weight)))
        result = self.fast(rl.from_numpy(np.float32(x))).numpy()
        assert "tiled_convolution" in self.fast.explain()
        return result

    def expected(self, x, weight):
        return direct(np.float32(x), np.float32(weight), *self.geometry, False)

    def worst_error(self, x, weight):
        """Return the largest error beside its own window's sum of magnitudes."""
        result, expected, scale = (
            self(x, weight),
            self.expected(x, weight),
            self.expected(abs(x), abs(weight)),
        )
        in_range = scale < 1e38
        np.testing.assert_array_equal(result[scale == 0], 0)
        assert not np.isfinite(result[~np.isfinite(expected)]).any()
        return (abs(result - expected) / (scale + 100 * SMALLEST_NORMAL))[in_range].max(initial=0)


@pytest.fixture(autouse=True)
def small_cases_too(monkeypatch):
    monkeypatch.setattr(tiling, "_LEAST_GAIN", 0)


LAYERS = [
    ((3, 3), 32, 1, "host"),
    ((3, 3), 37, 2, "x86-64-v4"),
    ((5, 5), 18, 1, "aarch64"),
    ((3,), 70, 1, "host"),
    ((5,), 32, 3, "host"),
    ((7,), 48, 1, "aarch64"),
    ((11,), 32, 1, "x86-64-v4"),
    ((3, 3, 3), 16, 1, "host"),
]


@pytest.mark.parametrize(("window", "channels", "dilation", "processor"), LAYERS)
def test_errors_are_relative_to_each_window(window, channels, dilation, processor, monkeypatch):
    imitate(processor, monkeypatch)
    layer = Layer(window, channels, dilation)
    errors = []
    for seed in range(40):
        generator = np.random.default_rng([seed, channels])
        with np.errstate(all="ignore"):
            weight = drawn(generator, layer.weight.shape, [*EITHER, near_identity, in_two_groups], 2)
            x = drawn(generator, layer.shape, [*EITHER, with_markers, with_markers], 3)
            errors.append(layer.worst_error(x, weight) / ROUNDING)
    assert np.max(errors) < 256, f"seed {np.argmax(errors)}"
    assert np.quantile(errors, 0.9) < 48


@pytest.mark.parametrize("window", [(3, 3), (5,)])
@pytest.mark.parametrize(("inputs", "weights"), [(1, 1), (255, 3), (1, 2000), (15, 127), (9000, 1)])
def test_sums_of_small_integers_are_exact(window, inputs, weights):
    layer, generator = Layer(window), np.random.default_rng(0)
    x, shape = generator.integers(inputs + 1, size=layer.shape), layer.weight.shape
    weight = generator.integers(1, weights + 1, shape) * generator.choice([-1, 1], shape)
    for step in (1, 2.0**-7):
        np.testing.assert_array_equal(layer(x * step, weight * step), layer.expected(x * step, weight * step))
    # Neither fractions nearby nor other filters spoil them.
    mixed, others = np.float32(x), np.float32(weight)
    mixed[..., 8] += generator.random(mixed[..., 8].shape)
    others[1::2] += generator.random(others[1::2].shape)
    apart = (slice(None), slice(None, None, 2), ..., abs(np.arange(x.shape[-1]) - 8) > window[-1] // 2)
    np.testing.assert_array_equal(layer(mixed, others)[apart], layer.expected(x, weight)[apart])


def test_an_identity_filter_copies_its_input():
    layer, weight = Layer((3, 3), filters=32), np.zeros((32, 32, 3, 3))
    x, weight[:, :, 1, 1] = np.random.default_rng(0).standard_normal(layer.shape, np.float32), np.eye(32)
    np.testing.assert_array_equal(layer(x, weight), x)


def test_a_hole_in_a_mask_stays_zero():
    mask, ones = np.ones((1, 32, 32, 32), np.float32), rl.ones(32, 32, 3, 3)
    mask[..., 9:22, 9:22] = 0
    inside = rl.compile(lambda x: (F.conv2d(x, ones, padding=1) == 0).sum())
    returned = rl.compile(lambda x: F.conv2d(x, ones, padding=1))
    assert inside(rl.from_numpy(mask)).item() == (returned(rl.from_numpy(mask)).numpy() == 0).sum() == 3872


@pytest.mark.parametrize("density", [0.02, 0.1, 0.5])
def test_sparse_sums_of_positive_terms_are_not_negative(density):
    layer, generator = Layer((3, 3)), np.random.default_rng(0)
    x, weight = (
        generator.random(x) * (generator.random(x) < density) for x in (layer.shape, layer.weight.shape)
    )
    np.testing.assert_allclose(np.sqrt(layer(x, weight)), np.sqrt(layer.expected(x, weight)), 1e-6)


@pytest.mark.parametrize("marker", [100, -9999, 1e20])
@pytest.mark.parametrize("channels", [0, slice(None)])
def test_a_marker_does_not_spread(marker, channels):
    layer, generator = Layer((3, 3)), np.random.default_rng(0)
    x, weight = generator.normal(1, 0.1, layer.shape), generator.normal(0, 1 / 17, layer.weight.shape)
    x[:, channels, 9, 9] = marker
    errors = abs(layer(x, weight) - layer.expected(x, weight))
    errors[..., 8:11, 8:11] = 0
    assert errors.max() < 1e-5


def test_equal_windows_compare_equal():
    generator = np.random.default_rng(0)
    weight = rl.from_numpy(generator.standard_normal((32, 32, 3, 3), np.float32))
    pattern = rl.from_numpy(np.tile(generator.standard_normal((1, 32, 3, 3), np.float32), (7, 7)))

    def repeats(x):
        y = F.conv2d(x, weight).abs()
        return y[..., 3:] == y[..., :-3]

    assert rl.compile(repeats)(pattern).all()


@pytest.mark.parametrize("window", [(3, 3), (5,)])
def test_ordinary_tiles_are_transformed_whatever_else_is_in_the_batch(window):
    """One filter of ones has every tile summed directly, which gives the other filters other bits."""
    layer, generator = Layer(window), np.random.default_rng(0)
    x, weight = (
        np.maximum(generator.standard_normal(layer.shape), 0),
        generator.standard_normal(layer.weight.shape),
    )
    usual, directly = layer(x, weight), layer(x, np.concatenate([weight[:-1], np.ones_like(weight[:1])]))
    assert (usual != directly)[:, :-1].any(1).mean() > 0.98
    x[0] = with_zeros(generator, x[0]) * 1e10
    x[0, :, 3] = np.nan
    np.testing.assert_array_equal(layer(x, weight)[1], usual[1])
