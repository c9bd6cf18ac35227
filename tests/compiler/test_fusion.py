"""What shares a kernel follows from a graph's structure, and never changes the answer."""

import re

import numpy as np
import pytest

import rushlight as rl
from rushlight import functions as F

GENERATOR = np.random.default_rng(0)


def normal(*shape):
    return GENERATOR.standard_normal(shape, np.float32)


def launches(function, arrays, expected, dynamic_shapes=None):
    """The kind of each launch, once the result has been checked."""
    fast = rl.compile(function, dynamic_shapes, strict=True)
    with rl.no_grad():
        result = fast(*map(rl.from_numpy, arrays))
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-4, atol=1e-4)
    return re.findall(r"^  ([a-z]+)_\d+:", fast.explain(), re.MULTILINE)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def test_views_broadcasts_and_gathers_collapse_into_one_loop():
    table, ids, scale = normal(50, 24), GENERATOR.integers(0, 50, (3, 7)), normal(12)
    expected = np.tanh(table[ids][:, 1:, ::2].transpose(1, 0, 2) * scale)
    kinds = launches(
        lambda t, i, s: rl.tanh(t[i][:, 1:, ::2].transpose(0, 1) * s), [table, ids, scale], expected
    )
    assert kinds == ["loop"]


def test_a_result_may_also_be_added_to_a_reduction_of_higher_rank():
    def function(x, y):
        grown = y.exp()
        return x.sum(1) + grown, grown

    x, y = normal(3, 4), normal(3)
    results = rl.compile(function, strict=True)(rl.from_numpy(x), rl.from_numpy(y))
    np.testing.assert_allclose([r.numpy() for r in results], [x.sum(1) + np.exp(y), np.exp(y)], atol=1e-5)


def by_deviations(x, power=2):
    centred = x - x.mean(-1, True)
    return centred / ((centred**power).mean(-1, True) + 1e-5) ** 0.5


def by_moments(x):
    mean = x.mean(-1, True)
    return (x - mean) * rl.rsqrt((x * x).mean(-1, True) - mean * mean + 1e-5)


@pytest.mark.parametrize("spelling", [by_deviations, by_moments, lambda x: F.layer_norm(x, (37,))])
def test_a_layer_norm_is_one_row_kernel_however_it_is_spelled(spelling):
    x = normal(5, 37)
    assert launches(spelling, [x], (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)) == ["rows"]


def test_almost_a_layer_norm_is_not_taken_for_one():
    assert launches(lambda x: by_deviations(x, 4), [np.float32([[0, 4]])], [[-0.5, 0.5]]) == ["rows"]


def test_work_after_a_matmul_is_its_epilogue_even_through_a_reshape():
    x, weight, bias, residual = normal(2, 5, 16), normal(16, 40), normal(40), normal(2, 5, 40)
    w, b = rl.tensor(weight), rl.tensor(bias)
    expected = np.maximum(x @ weight + bias, 0) + residual
    kinds = launches(
        lambda x, r: rl.relu((x.reshape(10, 16) @ w + b).reshape(2, 5, 40)) + r, [x, residual], expected
    )
    assert kinds == ["product"]


def test_sibling_matmuls_are_merged_and_attention_is_one_kernel():
    x, weights = normal(2, 19, 16), normal(3, 16, 16) / 4
    parameters = [rl.tensor(weight) for weight in weights]

    def attend(x):
        q, k, v = ((x @ weight).unflatten(-1, (2, 8)).transpose(1, 2) for weight in parameters)
        positions = rl.arange(x.shape[1])
        scores = (q @ k.mT).masked_fill(positions > positions[:, None], -np.inf)
        return (rl.softmax(scores, -1) @ v).transpose(1, 2).flatten(2) @ parameters[0]

    q, k, v = ((x @ weight).reshape(2, 19, 2, 8).swapaxes(1, 2) for weight in weights)
    mixed = softmax(np.where(np.tri(19, dtype=bool), q @ k.mT, -np.inf)) @ v
    expected = mixed.swapaxes(1, 2).reshape(2, 19, 16) @ weights[0]
    assert launches(attend, [x], expected, [{0: "batch", 1: "length"}]) == ["product", "attention", "product"]


def test_attention_is_found_through_reshapes_of_the_batch():
    q, k, v, bias = normal(6, 9, 8), normal(6, 11, 8), normal(6, 11, 5), normal(2, 1, 9, 11)

    def attend(q, k, v, bias):
        return rl.softmax(((q @ k.mT).reshape(2, 3, 9, 11) + bias).reshape(6, 9, 11), -1) @ v

    expected = softmax(q @ k.mT + np.repeat(bias[:, 0], 3, axis=0)) @ v
    assert launches(attend, [q, k, v, bias], expected) == ["attention"]


def test_batch_norm_joins_a_convolution_and_channels_stay_last():
    x, weight, (mean, scale, shift) = normal(2, 16, 5, 5), normal(16, 16, 1, 1) / 4, normal(3, 16)
    variance = np.abs(normal(16)) + 1
    w, statistics = rl.tensor(weight), [rl.tensor(array) for array in (mean, variance, scale, shift)]
    expected = x.transpose(0, 2, 3, 1)
    for _ in range(2):
        expected = np.maximum(
            (expected @ weight[:, :, 0, 0].T - mean) / np.sqrt(variance + 1e-5) * scale + shift, 0
        )

    def network(x):
        for _ in range(2):
            x = rl.relu(F.batch_norm(F.conv2d(x, w), *statistics))
        return x.mean((2, 3))

    assert launches(network, [x], expected.mean((1, 2))) == ["loop", "product", "product", "rows"]
    fast = rl.compile(network)
    fast(rl.from_numpy(x))
    assert fast.explain().count("multiply, packed_product, add, maximum ->") == 2


def test_equal_subexpressions_are_computed_once():
    x = normal(4, 20)
    fast = rl.compile(lambda x: x.exp().sum(0) + x.exp().sum(0))
    np.testing.assert_allclose(fast(rl.from_numpy(x)).numpy(), 2 * np.exp(x).sum(0), rtol=1e-5)
    assert "exp, reduce_sum, add ->" in fast.explain()


def test_the_arena_does_not_grow_with_the_depth():
    weight = rl.tensor(normal(32, 32) / 6)

    def arena(depth):
        def network(x):
            for _ in range(depth):
                x = rl.tanh(x @ weight)
            return x

        fast = rl.compile(network)
        fast.prepare(rl.zeros(64, 32))
        return re.search("arena: (.*) parts", fast.explain())[1]

    assert arena(4) == arena(40) == "16.0 KiB in 2"


def test_a_long_elementwise_chain_is_cut_into_kernels_of_bounded_depth():
    def chain(x):
        for _ in range(1500):
            x = x * 0.999 + 0.001
        return x

    x = normal(9)
    assert set(launches(chain, [x], chain(x.astype(np.float64)))) == {"loop"}


def test_a_result_that_is_a_view_in_the_order_of_memory_is_stored_once():
    x, weight = normal(2, 16, 3, 5), normal(8, 16, 1, 1)
    expected = np.einsum("bchw,fc->bhwf", x, weight[..., 0, 0]).reshape(30, 8)
    filters = rl.tensor(weight)
    arrays = [np.ascontiguousarray(x.transpose(0, 2, 3, 1))]
    kinds = launches(
        lambda x: rl.conv2d(x.permute(0, 3, 1, 2), filters).permute(0, 2, 3, 1).reshape(30, 8).clone(),
        arrays,
        expected,
    )
    assert kinds == ["product"]


def test_a_large_batch_of_images_is_summed_line_by_line():
    x = normal(4, 16, 70, 60)
    assert launches(lambda x: x.sum((0, 2, 3)), [x], x.sum((0, 2, 3), np.float64)) == ["rows", "rows"]
