"""Attention in each spelling and under each kind of mask, against NumPy in float64."""

import numpy as np
import pytest
from processors import imitate

import rushlight as rl
from rushlight.functions.networks.attention import attend
from rushlight.nn import functional as F

LOWEST = float(np.finfo(np.float32).min)
DYNAMIC = [{1: "queries"}, {1: "keys"}, {1: "keys"}, {0: "queries", 1: "keys"}]


def softmax(logits):
    weights = np.exp(logits - logits.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True)


def without_nan(weights):
    return rl.where(weights.isnan(), 0.0, weights)


#: Each has the function of (scores, bias), and the same in NumPy.
WEIGHTS = {
    "added": (
        lambda s, b: (s / 3 + b).softmax(-1),
        lambda s, b: softmax(np.float32(s / 3 + b).astype(float)),
    ),
    "chosen": (
        lambda s, b: s.masked_fill(b < -100, -np.inf).softmax(-1),
        lambda s, b: softmax(np.where(b < -100, -np.inf, s)),
    ),
    "cleared": (
        lambda s, b: without_nan((s + b).softmax(-1)),
        lambda s, b: np.nan_to_num(softmax(np.float32(s + b).astype(float))),
    ),
    "capped": (
        lambda s, b: (-5 * (s / 5).tanh() + b).softmax(-1),
        lambda s, b: softmax(np.float32(-5 * np.tanh(s / 5) + b).astype(float)),
    ),
    "not monotone": (
        lambda s, b: (-s * s + b).softmax(-1),
        lambda s, b: softmax(np.float32(-s * s + b).astype(float)),
    ),
    "no softmax": (
        lambda s, b: (s - s.sum(-1, True)) * (b == 0),
        lambda s, b: (s - s.sum(-1, keepdims=True)) * (b == 0),
    ),
}


def operands(queries, keys, seed=0, features=20, channels=13):
    generator = np.random.default_rng(seed)
    shapes = (3, queries, features), (3, keys, features), (3, keys, channels)
    return [generator.standard_normal(shape, np.float32) / 2 for shape in shapes]


def masks(queries, keys):
    row, column = np.ogrid[:queries, :keys]
    yield np.ones((queries, keys), bool)
    yield column <= row + keys - queries
    yield np.broadcast_to(column < keys // 3, (queries, keys))
    yield np.broadcast_to(column >= keys // 3, (queries, keys))
    yield abs(column - row) < 9


def check(fast, in_numpy, query, key, value, bias):
    with np.errstate(all="ignore"):
        expected = in_numpy(query.astype(float) @ key.astype(float).mT, bias) @ value
    result = fast(*map(rl.from_numpy, (query, key, value, bias))).numpy()
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(result, expected, 0, 2e-5 * scale)


def attention(name):
    return rl.compile(lambda q, k, v, b: WEIGHTS[name][0](q @ k.mT, b) @ v, DYNAMIC, strict=True)


@pytest.mark.parametrize(
    ("name", "processor"),
    [*((name, "host") for name in WEIGHTS), ("added", "x86-64-v4"), ("cleared", "aarch64")],
)
def test_every_size_and_mask(name, processor, monkeypatch):
    imitate(processor, monkeypatch)
    fast = attention(name)
    for queries, keys in [(40, 40), (1, 1), (1, 300), (3, 17), (4, 1), (17, 600), (70, 33), (0, 5)]:
        for seen in masks(queries, keys):
            for hidden in (-np.inf, LOWEST):
                check(
                    fast,
                    WEIGHTS[name][1],
                    *operands(queries, keys),
                    np.where(seen, 0, hidden).astype(np.float32),
                )
    assert "attention_" in fast.explain()


@pytest.mark.parametrize("name", ["added", "chosen", "cleared"])
@pytest.mark.parametrize("spoilt", [1, 2])
def test_a_mask_does_not_hide_what_is_not_finite(name, spoilt):
    fast, bias = attention(name), np.triu(np.full((40, 40), -np.inf, np.float32), 1)
    for number in (np.nan, np.inf):
        arrays = operands(40, 40)
        arrays[spoilt][1, 37, 2] = number
        check(fast, WEIGHTS[name][1], *arrays, bias)


def test_a_score_may_outweigh_its_mask():
    query, key, value = operands(20, 40)
    query[:, :, 0], key[:, -1, 0] = 100, 400
    bias = np.zeros((20, 40), np.float32)
    bias[:, 10:] = -10_000
    fast = attention("added")
    np.testing.assert_allclose(
        fast(*map(rl.from_numpy, (query, key, value, bias))).numpy(), np.repeat(value[:, -1:], 20, 1), 1e-6
    )


def test_causal_attention_and_queries_that_see_no_key():
    fast = rl.compile(lambda *x: F.scaled_dot_product_attention(*x[:3], x[3] == 0), DYNAMIC, strict=True)
    causal = rl.compile(
        lambda *x: F.scaled_dot_product_attention(*x[:3], is_causal=True), DYNAMIC, strict=True
    )

    def in_numpy(scores, bias):
        return np.nan_to_num(softmax(scores / 20**0.5 + bias))

    for queries, keys in [(50, 30), (2, 9), (200, 200), (5, 0), (1, 0)]:
        bias = np.full((queries, keys), -np.inf, np.float32)
        check(fast, in_numpy, *operands(queries, keys), np.triu(bias, -3))
        check(causal, in_numpy, *operands(queries, keys), np.triu(bias, 1))


@pytest.mark.parametrize(("dtype", "bound"), [(rl.float64, 1e-13), (rl.float16, 4e-3), (rl.bfloat16, 3e-2)])
def test_other_dtypes(dtype, bound):
    fast = rl.compile(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), DYNAMIC[:3], strict=True)
    for queries, keys in [(20, 21), (2, 7), (5, 1)]:
        tensors = [rl.from_numpy(x).to(dtype) for x in operands(queries, keys)]
        query, key, value = (x.double().numpy() for x in tensors)
        weights = softmax(query @ key.mT / 20**0.5 + np.triu(np.full((queries, keys), -np.inf), 1))
        np.testing.assert_allclose(fast(*tensors).double().numpy(), weights @ value, 0, bound)
    assert "attention_" in fast.explain()


@pytest.mark.parametrize("name", ["added", "cleared"])
@pytest.mark.parametrize("size", [1e-36, 1e25, 1e37, 3e38])
def test_values_of_any_size(name, size):
    fast = attention(name)
    for queries, keys in [(40, 700), (2, 700), (20, 20)]:
        query, key, value = operands(queries, keys)
        value = np.float32(size * (0.9 + value / 40))
        bias = np.triu(np.full((queries, keys), -np.inf, np.float32), keys - queries + 1)
        expected = WEIGHTS[name][1](query.astype(float) @ key.mT, bias) @ value
        result = fast(*map(rl.from_numpy, (query, key, value, bias))).numpy()
        np.testing.assert_allclose(result, expected, 1e-5)


@pytest.mark.parametrize("logit", [-80, -90, -95])
@pytest.mark.parametrize("number", [1e37, np.inf])
def test_a_tiny_weight_on_a_huge_value_counts(logit, number):
    query, key, value = (np.zeros_like(x) for x in operands(20, 2))
    value[:, 1], bias = number, np.tile(np.float32([0, logit]), (20, 1))
    result = attention("added")(*map(rl.from_numpy, (query, key, value, bias))).numpy()
    np.testing.assert_allclose(result, np.exp(float(logit)) * number, 1e-3)


def test_a_query_that_overflows_leaves_the_others_bits_alone():
    fast, (query, key, value) = attention("added"), operands(20, 700)
    bias = np.zeros((20, 700), np.float32)
    bias[1:, :50] = -np.inf
    usual = fast(*map(rl.from_numpy, (query, key, value, bias))).numpy()
    value[:, :50] = 3e38
    result = fast(*map(rl.from_numpy, (query, key, value, bias))).numpy()
    assert np.isfinite(result).all()
    np.testing.assert_array_equal(result[:, 1:], usual[:, 1:])


@pytest.mark.parametrize("sink", [None, 1.5])
def test_attention_by_name_is_fused_where_no_pattern_would_show_it(sink):
    """Spelled out, a product by stored keys looks like any other by weights."""
    query, key, value = operands(20, 30)
    stored, sinks = [rl.tensor(key), rl.tensor(value)], sink and rl.tensor(sink)
    fast = rl.compile(lambda x: attend(x, *stored, [], 0.5, softcap=2.0, sink=sinks), strict=True)
    powers = np.exp(2 * np.tanh(query.astype(float) @ key.mT / 4))
    expected = powers / (powers.sum(-1, keepdims=True) + (np.exp(sink) if sink else 0)) @ value
    np.testing.assert_allclose(fast(rl.from_numpy(query)).numpy(), expected, 0, 1e-6)
    assert "attention_" in fast.explain() and "product_" not in fast.explain()


def test_heads_too_wide_for_the_kernel_are_computed_in_parts():
    query, key, value = operands(5, 7, features=600)
    fast = rl.compile(lambda *x: F.scaled_dot_product_attention(*x), strict=True)
    expected = softmax(query.astype(float) @ key.mT / 600**0.5) @ value
    np.testing.assert_allclose(fast(*map(rl.from_numpy, (query, key, value))).numpy(), expected, 0, 1e-6)
    assert "attention_" not in fast.explain()
