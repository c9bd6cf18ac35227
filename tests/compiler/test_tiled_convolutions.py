"""Winograd's and depthwise convolutions, against direct sums in float64."""

import random

import numpy as np
import pytest
from processors import imitate

import rushlight as rl
from rushlight.compiler import tiling
from rushlight.nn import functional as F

PROCESSORS = ["host", "host", "x86-64-v4", "aarch64"]


def direct(x, weight, stride, padding, dilation, depthwise):
    rank = x.ndim - 2
    x = np.pad(x.astype(np.float64), [(0, 0)] * 2 + [(size, size) for size in padding])
    spans = [(size - 1) * step + 1 for size, step in zip(weight.shape[2:], dilation)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(2, 2 + rank)))
    windows = windows[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    places, taps = "xyz"[:rank], "ijk"[:rank]
    rule = f"nc{places}{taps},co{taps}->nc{places}" if depthwise else f"nc{places}{taps},fc{taps}->nf{places}"
    with np.errstate(invalid="ignore"):
        return np.einsum(rule, windows, weight.astype(np.float64))


class Case:
    def __init__(
        self, seed, window, channels, filters, *, stride=None, dilation=None, depthwise=False, scale=1
    ):
        self.generator, rank = np.random.default_rng(seed), len(window)
        self.weight = self.generator.standard_normal(
            (filters, 1 if depthwise else channels, *window), np.float32
        )
        self.weight *= scale
        self.bias = self.generator.standard_normal(filters, np.float32)
        self.stride, self.dilation = stride or (1,) * rank, dilation or (1,) * rank
        self.padding = tuple(
            int(self.generator.integers(0, size * step)) for size, step in zip(window, self.dilation)
        )
        self.least = [
            max((size - 1) * step + 1 - 2 * pad, 1)
            for size, step, pad in zip(window, self.dilation, self.padding)
        ]
        self.channels, self.depthwise = channels, depthwise
        weight, bias, convolve = rl.tensor(self.weight), rl.tensor(self.bias), getattr(F, f"conv{rank}d")
        self.function = lambda x: (
            -convolve(x, weight, bias, self.stride, self.padding, self.dilation, channels if depthwise else 1)
        )
        self.dynamic = [{0: "batch"} | {2 + axis: f"size{axis}" for axis in range(rank)}]

    def input(self, batch, extra):
        return self.generator.standard_normal((batch, self.channels, *np.add(self.least, extra)), np.float32)

    def check(self, fast, x, kernel="tiled_convolution"):
        sums = direct(x, self.weight, self.stride, self.padding, self.dilation, self.depthwise)
        expected = -(sums + self.bias.reshape(-1, *[1] * len(self.least)))
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(fast(rl.from_numpy(x)).numpy(), expected, 0, 1e-5 * scale)
        assert kernel in fast.explain()

    def check_at_many_sizes(self):
        fast, rank = rl.compile(self.function, self.dynamic, strict=True), len(self.least)
        for batch, most in [(2, 9), (1, 1), (0, 3), (1, 5), (1, {1: 400, 2: 30, 3: 7}[rank])]:
            self.check(fast, self.input(batch, self.generator.integers(most // 2, most, rank)))


WINDOWS = [(3, 3), (3, 3), (3,), (4,), (5,), (7,), (11,), (2, 2), (5, 5), (1, 7), (3, 1), (3, 3, 3), (4, 3)]


@pytest.mark.parametrize(("seed", "window"), list(enumerate(WINDOWS)))
def test_winograd(seed, window, monkeypatch):
    monkeypatch.setattr(tiling, "_LEAST_GAIN", 0)  # Small cases, though they would not pay.
    imitate(PROCESSORS[seed % 4], monkeypatch)
    choose = random.Random(seed).choice
    dilation = tuple(choose([1, 1, 2, 3]) for _ in window)
    Case(seed, window, choose([16, 37, 150]), choose([24, 75, 100]), dilation=dilation).check_at_many_sizes()


@pytest.mark.parametrize(
    ("seed", "window"), list(enumerate([(3, 3), (5, 5), (7, 7), (31,), (4,), (3, 3), (2, 1), (3, 2, 3)]))
)
def test_depthwise(seed, window, monkeypatch):
    imitate(PROCESSORS[seed % 4], monkeypatch)
    choose = random.Random(seed).choice
    stride, dilation = zip(*(choose([(1, 1), (2, 1), (1, 2), (3, 1)]) for _ in window))
    channels = [16, 24, 35, 194, 200, 400, 33, 17][seed]
    Case(
        seed, window, channels, channels, stride=stride, dilation=dilation, depthwise=True
    ).check_at_many_sizes()


@pytest.mark.parametrize("window", [(3, 3), (7,)])
def test_what_is_not_finite_reaches_only_the_outputs_that_read_it(window):
    case = Case(0, window, 48, 70)
    fast, x = rl.compile(case.function, strict=True), case.input(2, 20 if len(window) == 2 else 200)
    for value in (np.inf, -np.inf, np.nan):
        x[(0, *(case.generator.integers(size) for size in x.shape[1:]))] = value
        case.check(fast, x)


def test_large_inputs_do_not_overflow_in_the_transform():
    case = Case(0, (3, 3), 48, 64, scale=1e-4)
    case.check(rl.compile(case.function), np.sign(case.input(1, 16)) * np.float32(3e38))


def test_winograd_sees_new_weights():
    layer, x = rl.nn.Conv2d(48, 64, 3), rl.randn(1, 48, 20, 20)
    fast = rl.compile(layer)
    with rl.no_grad():
        fast(x)
        layer.weight.mul_(-2)
        expected = direct(x.numpy(), layer.weight.detach().numpy(), (1, 1), (0, 0), (1, 1), False)
        np.testing.assert_allclose((fast(x) - layer.bias[:, None, None]).numpy(), expected, atol=1e-4)
    assert "tiled_convolution" in fast.explain()


def test_winograd_by_filters_that_are_made_from_far_fewer_numbers():
    """The filters are small enough to be worth storing, while their transform on its own is not."""
    x, across, window = rl.randn(1, 64, 20, 20), rl.randn(1, 64, 1, 1), rl.randn(64, 1, 3, 3)
    fast = rl.compile(lambda x: F.conv2d(x, across * window), strict=True)
    expected = direct(x.numpy(), (across * window).numpy(), (1, 1), (0, 0), (1, 1), False)
    np.testing.assert_allclose(fast(x).numpy(), expected, atol=1e-3)
    assert "tiled_convolution" in fast.explain()


@pytest.mark.parametrize("depthwise", [False, True])
def test_an_input_under_too_many_views_is_copied_with_its_channels_last(depthwise):
    case = Case(0, (3, 3), 64, 64, depthwise=depthwise)

    def function(x):
        x = x.permute(0, 3, 1, 2).expand(2, -1, -1, -1)
        for _ in range(6):
            x = x[:, :, 1:]
        return case.function(x)

    fast, x = rl.compile(function, strict=True), rl.randn(1, 26, 20, 64)
    images = x.numpy().transpose(0, 3, 1, 2)[:, :, 6:].repeat(2, 0)
    sums = direct(images, case.weight, case.stride, case.padding, case.dilation, depthwise)
    np.testing.assert_allclose(fast(x).numpy(), -(sums + case.bias[:, None, None]), atol=1e-3)
    assert "tiled_convolution" in fast.explain()


def test_a_dilation_far_beyond_the_input_makes_no_more_tiles():
    x, filters = rl.randn(1, 32, 4, 9), rl.randn(32, 1, 1, 1)
    fast = rl.compile(lambda x: F.conv2d(x, filters, dilation=10**6, groups=32), strict=True)
    np.testing.assert_allclose(fast(x).numpy(), x.numpy() * filters.numpy()[:, 0], 1e-6)
    assert "tiled_convolution" in fast.explain()


def test_a_loop_that_updates_what_its_convolutions_read(generated):
    generator = np.random.default_rng(0)
    shapes = (1, 48, 20, 20), (48, 1, 3, 3), (48, 48, 3, 3), (48, 48, 1, 1)
    x, *filters = (generator.standard_normal(shape, np.float32) / 8 for shape in shapes)
    tensors = [rl.tensor(weight) for weight in filters]

    def step(count, y):
        for weight in tensors:
            y = y + F.conv2d(y, weight, padding=weight.shape[2] // 2, groups=48 // weight.shape[1])
        return count + 1, y

    fast = rl.compile(lambda x: rl.while_loop(lambda count, _: count < 2, step, [rl.zeros(()), x])[1])
    result = fast(rl.from_numpy(x)).numpy()
    for weight in filters * 2:
        x = x + direct(x, weight, (1, 1), [weight.shape[2] // 2] * 2, (1, 1), weight.shape[1] == 1)
    np.testing.assert_allclose(result, x, 0, 1e-5 * np.abs(x).max())
    assert generated >= {"DepthwiseNest", "WinogradNest", "ShallowProductNest"}


@pytest.mark.parametrize(("window", "filters", "dilation"), [((7,), 1, (2,)), ((3, 2), 2, (1, 3))])
def test_the_taps_of_few_filters_are_columns_of_one_product(window, filters, dilation):
    case = Case(0, window, 40, filters, dilation=dilation)
    fast = rl.compile(case.function, case.dynamic, strict=True)
    for batch, extra in (2, 21), (1, 0):
        case.check(fast, case.input(batch, extra), kernel="packed_product")
    assert f", {np.prod(window) * filters}]" in fast.explain()
