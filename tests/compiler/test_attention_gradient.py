"""Attention's blockwise gradient, against its formula in NumPy's float64."""

from functools import partial

import numpy as np
import pytest
from processors import imitate
from test_attention_kernel import DYNAMIC, masks, operands, softmax

import rushlight as rl
from rushlight.functions.networks.attention import attend
from rushlight.measurement.memory import working_memory
from rushlight.nn import functional as F

SCALE = 0.3


def gradients(function, *tensors):
    """Of all the floats but the last, which is the gradient of the result."""
    *given, grad = tensors
    given[:3] = [x.detach().requires_grad_() for x in given[:3]]
    return rl.autograd.grad(function(*given), given[:3], grad)


def in_numpy(query, key, value, seen, grad, cap=0):
    query, key, value, grad = (x.astype(float) for x in (query, key, value, grad))
    with np.errstate(all="ignore"):
        scores = query @ key.mT * SCALE
        slope = SCALE / np.cosh(scores / cap) ** 2 if cap else SCALE
        logits = np.where(seen, np.tanh(scores / cap) * cap if cap else scores, -np.inf)
        weights = np.where(seen.any(-1, keepdims=True), softmax(logits), 0)
        of_weights = grad @ value.mT
        of_logits = weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True))
        of_scores = np.where(seen, of_logits, 0) * slope
        return of_scores @ key, of_scores.mT @ query, weights.mT @ grad


def compiled(function):
    return rl.compile(lambda *x: gradients(function, *x), [*DYNAMIC, {1: "queries"}], strict=True)


def check(fast, arrays, bound=2e-5, cap=0):
    for result, expected in zip(fast(*map(rl.tensor, arrays)), in_numpy(*arrays, cap), strict=True):
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(result.numpy(), expected, 0, bound * scale)


def case(queries, keys, seen, dtype=np.float32):
    grad = np.random.default_rng(1).standard_normal((3, queries, 13), np.float32)
    *matrices, grad = (x.astype(dtype) for x in (*operands(queries, keys), grad))
    return [*matrices, np.array(seen), grad]


@pytest.mark.parametrize(
    ("processor", "dtype", "cap"),
    [("host", np.float32, 0), ("x86-64-v4", np.float32, 0.5), ("aarch64", np.float64, 0)],
)
def test_every_size_and_mask(processor, dtype, cap, monkeypatch):
    imitate(processor, monkeypatch)
    fast = compiled(lambda q, k, v, seen: attend(q, k, v, [seen], SCALE, cap))
    for queries, keys in [(40, 41), (1, 1), (1, 300), (3, 17), (4, 1), (17, 600), (70, 33), (0, 5), (5, 0)]:
        for seen in masks(queries, keys):
            check(fast, case(queries, keys, seen, dtype), 2e-5 if dtype is np.float32 else 1e-13, cap)
    assert "attention_gradient_" in fast.explain()


def test_a_mask_does_not_hide_what_is_not_finite():
    fast = compiled(lambda q, k, v, seen: F.scaled_dot_product_attention(q, k, v, seen, scale=SCALE))
    for spoilt, row in (0, 3), (1, 37), (2, 37), (4, 3):
        arrays = case(40, 41, np.tri(40, 41, dtype=bool))
        arrays[spoilt][1, row, 2] = np.nan
        check(fast, arrays)


def test_shared_heads_and_broadcast_batches_sum_their_gradients():
    generator = np.random.default_rng(0)
    shapes = (2, 4, 35, 8), (1, 2, 35, 8), (2, 2, 35, 8), (2, 4, 35, 8)
    query, key, value, grad = arrays = [generator.standard_normal(shape, np.float32) for shape in shapes]
    function = partial(F.scaled_dot_product_attention, is_causal=True, scale=SCALE, enable_gqa=True)
    fast = rl.compile(lambda *x: gradients(function, *x), strict=True)
    of_query, *others = in_numpy(query, key.repeat(2, 1), value.repeat(2, 1), np.tri(35, dtype=bool), grad)
    of_key, of_value = (x.reshape(2, 2, 2, 35, 8).sum(2) for x in others)
    for result, expected in zip(fast(*map(rl.tensor, arrays)), (of_query, of_key.sum(0)[None], of_value)):
        np.testing.assert_allclose(result.numpy(), expected, 0, 2e-5)
    assert "attention_gradient_" in fast.explain()


@pytest.mark.parametrize(("length", "is_stored"), [(20, True), (90, False)])
def test_only_short_unmasked_attention_stores_its_weights(length, is_stored):
    def both(query, key, value, grad):
        given = [x.detach().requires_grad_() for x in (query, key, value)]
        result = F.scaled_dot_product_attention(*given, scale=SCALE)
        return *rl.autograd.grad(result, given, grad), result.detach()

    fast, arrays = rl.compile(both, strict=True), case(length, length, np.ones((length, length), bool))
    check(lambda q, k, v, _, grad: fast(q, k, v, grad)[:3], arrays)
    assert ("attention_" not in fast.explain()) == is_stored


def test_its_memory_is_linear_in_the_length():
    fast = rl.compile(
        lambda x: gradients(F.scaled_dot_product_attention, x, x, x, x), [{2: "length"}], strict=True
    )
    short, long = (sum(working_memory(partial(fast, rl.randn(1, 2, n, 16)))) for n in (256, 2048))
    assert 0 < long <= 8 * short


def test_the_numpy_definition_has_the_same_gradient_and_a_second_one():
    arrays = case(5, 6, np.tri(5, 6, dtype=bool), np.float64)
    query, key, value, seen, grad = (rl.tensor(x, device="reference") for x in arrays)

    def function(query, key, value):
        return attend(query, key, value, [seen], SCALE, 0.5)

    check(lambda *_: gradients(function, query, key, value, grad), arrays, 1e-13, 0.5)
    query.requires_grad_()
    (of_query,) = rl.autograd.grad(function(query, key, value), query, grad, create_graph=True)
    (second,) = rl.autograd.grad(of_query[0, 4, 0], query)
    step = np.zeros_like(arrays[0])
    step[0, 4, 1] = 1e-6
    high, low = (in_numpy(arrays[0] + side, *arrays[1:], 0.5)[0][0, 4, 0] for side in (step, -step))
    np.testing.assert_allclose(second[0, 4, 1].item(), (high - low) / 2e-6, 1e-5)


def test_dropout_draws_again_and_stores_nothing():
    def both(query, key, value, seen, grad):
        given = [x.detach().requires_grad_() for x in (query, key, value)]
        result = F.scaled_dot_product_attention(*given, seen, dropout_p=0.25, scale=SCALE)
        return result.detach(), *rl.autograd.grad(result, given, grad)

    fast = rl.compile(both, [*DYNAMIC, {1: "queries"}], strict=True)
    for queries, keys in (70, 300), (3, 17):
        arrays = case(queries, keys, np.tri(queries, keys, keys - queries, dtype=bool))
        query, key, value = given = [
            rl.tensor(x).double().to("reference").requires_grad_() for x in arrays[:3]
        ]
        rl.manual_seed(0)
        kept = (rl.rand(3, queries, keys) >= 0.25).to("reference") / 0.75
        logits = (query @ key.mT * SCALE).masked_fill(~rl.tensor(arrays[3], device="reference"), -np.inf)
        result = (logits.softmax(-1) * kept) @ value
        expected = result.detach(), *rl.autograd.grad(result, given, rl.tensor(arrays[4]).to(result))
        for function in fast, both:
            rl.manual_seed(0)
            for actual, exact in zip(function(*map(rl.tensor, arrays)), expected):
                np.testing.assert_allclose(actual.numpy(), exact.numpy(), 0, 5e-5)
    long = list(map(rl.tensor, case(1024, 1024, np.tri(1024, dtype=bool))))
    assert sum(working_memory(partial(fast, *long))) < 3 * 1024 * 1024  # A byte for each score.
