"""`precision="int8"` on the inputs that make plain rounding fail, against NumPy."""

import numpy as np
import pytest
from test_tiled_convolutions import direct

import rushlight as rl
from rushlight.nn import functional


def normal(*shapes):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


def rounded(function, x, **options):
    with rl.no_grad():
        return rl.compile(function, precision="int8", strict=True, **options)(rl.tensor(x)).numpy()


def error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("depth", [32, 64, 128])
def test_no_sum_overflows_when_inputs_and_weights_are_aligned(depth):
    # Each channel alone is a constant magnitude once rotated, and Hadamard's rows become single elements.
    bits = np.arange(depth)
    hadamard = 1 - 2.0 * (np.bitwise_count(bits[:, None] & bits) & 1)
    signs = 1 - 2 * np.random.RandomState(0).randint(2, size=depth)
    sets = (bits[:, None] % (depth // 32) == bits % (depth // 32)) & (bits[:, None] < depth // 2)
    x = np.vstack([np.eye(depth), hadamard * signs / depth**0.5, sets @ hadamard * signs / depth**0.5])
    x = np.vstack([x, -x]).astype(np.float32)
    x = x[x.any(1)] / np.linalg.norm(x[x.any(1)], axis=1, keepdims=True)
    weight = rl.tensor(x)
    assert np.abs(rounded(lambda x: x @ weight.T, x) - x @ x.T).max() < 0.03


def test_a_large_channel_does_not_swamp_the_others():
    x, w = normal((20, 256), (256, 64))
    x[:, 7], w[7] = 300, w[7] / 300
    weight = rl.tensor(w)
    assert error(rounded(lambda x: x @ weight, x), x @ w) < 0.025


def test_raw_features_of_any_scale_cost_little():
    x, w = normal((20, 64), (64, 64))
    scales = np.logspace(-2, 3, 64, dtype=np.float32)
    weight = rl.tensor(w / scales[:, None])
    assert error(rounded(lambda x: x @ weight, x * scales), x @ w) < 0.025


def test_a_norm_with_a_large_shift_and_uneven_gains_costs_little():
    x, w, gain, shift = normal((2, 10, 128), (128, 64), 128, 128)
    gain, shift = np.exp(gain), 100 * shift
    stored = [rl.tensor(part) for part in (gain, shift, w)]
    result = rounded(lambda x: functional.layer_norm(x, [128], *stored[:2]) @ stored[2], x)
    scaled = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * gain
    assert error(result - shift @ w, scaled @ w) < 0.015


def test_standardising_raw_features_is_not_taken_for_a_norm():
    x, w, spread, mean = normal((20, 128), (128, 64), 128, 128)
    spread, mean = np.exp(3 * spread), 300 * mean
    gain, shift, weight = map(rl.tensor, (1 / spread, -mean, w))
    assert error(rounded(lambda raw: (raw * gain + shift) @ weight, (x + mean) * spread), x @ w) < 0.015


@pytest.mark.parametrize(
    ("size", "window", "strides", "padding", "dilations"),
    [((9, 8), (3, 2), (1, 2), (2, 1), (2, 1)), ((7, 6), (1, 1), (2, 3), (2, 0), (1, 1))],
)
def test_convolutions_at_any_size(size, window, strides, padding, dilations):
    x, w = normal((3, 40, *size), (37, 40, *window))
    weight = rl.tensor(w)
    fast = rl.compile(
        lambda x: functional.conv2d(x, weight, None, strides, padding, dilations),
        [{0: "batch", 2: "height", 3: "width"}],
        "int8",
        True,
    )
    whole = fast(rl.tensor(x)).numpy()
    for part in (x, x[:2, :, :2, :3], x[:1, :, :1, :1]):
        expected = direct(part, w, strides, padding, dilations, False)
        assert 3e-3 < error(fast(rl.tensor(part)).numpy(), expected) < 0.03
    np.testing.assert_array_equal(fast(rl.tensor(x[1:2])).numpy(), whole[1:2])


def test_a_convolution_keeps_offsets_markers_and_nan_from_other_places():
    x, w, offsets = normal((1, 64, 18), (48, 64, 1), (64, 1))
    weight = rl.tensor(w)
    fast = rl.compile(lambda x: functional.conv1d(x, weight), precision="int8")
    result = fast(rl.tensor(x + 3 * offsets)).numpy()
    assert error(result - w[..., 0] @ (3 * offsets), w[..., 0] @ x) < 0.017
    for place in range(18):
        for marker in (-1e20, np.nan):
            marked = x.copy()
            marked[..., place] = marker
            result = fast(rl.tensor(marked)).numpy()
            assert error(np.delete(result, place, 2), np.delete(w[..., 0] @ x, place, 2)) < 0.017
            assert np.isnan(result[..., place]).all() == np.isnan(marker)


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_a_filter_bank_before_a_logarithm_stays_wide(precision):
    times, noise = np.arange(128), normal((6, 128))[0]
    x = (np.sin(2 * np.pi * times / 16) + 1e-3 * noise).astype(np.float32)
    fourier = np.exp(-2j * np.pi * times[:, None] * np.arange(64) / 128)
    bands = np.kron(np.eye(32), np.ones((2, 1)))
    real, imaginary, bank = (rl.tensor(m, dtype=rl.float32) for m in (fourier.real, fourier.imag, bands))

    def spectrogram(x):
        return (((x @ real) ** 2 + (x @ imaginary) ** 2) @ bank).clamp(min=1e-10).log10()

    result = rl.compile(spectrogram, precision=precision)(rl.tensor(x)).numpy()
    np.testing.assert_allclose(result, np.log10(np.abs(x @ fourier) ** 2 @ bands), 0, 0.01)


def test_a_convolution_that_is_compared_stays_wide():
    mask, ones = np.ones((1, 32, 20), np.float32), rl.ones(32, 32, 3)
    mask[..., 5:10] = 0
    assert rounded(lambda x: functional.conv1d(x, ones) == 0, mask).sum() == 3 * 32


def test_a_logarithm_of_a_softmax_is_no_filter_bank():
    x, w = normal((6, 64), (64, 32))
    weight = rl.tensor(w / 8)
    expected = x @ w / 8 - np.log(np.exp(x @ w / 8).sum(1, keepdims=True))
    assert 1e-3 < error(rounded(lambda x: (x @ weight).log_softmax(1), x), expected) < 0.01


def test_a_first_residual_branch_that_cancels_its_input_is_not_amplified():
    x, *matrices = normal((8, 64), *[(64, 64)] * 4)
    matrices = [matrices[0] / 80 - np.eye(64, dtype=np.float32), *(m / 16 for m in matrices[1:])]
    weights = list(map(rl.tensor, matrices))

    def network(x, weights=weights):
        for weight in weights:
            x = x + x @ weight
        return x

    assert 3e-3 < error(rounded(network, x), network(x, matrices)) < 0.03


def test_attention_keeps_masks_hidden_rows_and_huge_values():
    queries, keys, values = normal(*[(2, 41, 32)] * 3)
    queries, keys, values = queries / 1e6, keys * 1e6, values * np.float32(1e37)
    mask = np.tri(41, dtype=bool)
    mask[5] = False
    scores = np.where(mask, queries.astype(float) @ keys.mT / 32**0.5, -np.inf)
    weights = np.exp(scores)
    expected = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ values
    fast = rl.compile(functional.scaled_dot_product_attention, precision="int8", strict=True)
    assert error(fast(*map(rl.tensor, (queries, keys, values, mask))).numpy(), expected) < 5e-3
    values[0, 40, 3] = np.nan
    result = fast(*map(rl.tensor, (queries, keys, values, mask))).numpy()
    assert np.isnan(result[0, 40, 3]) and error(result[1], expected[1]) < 5e-3
