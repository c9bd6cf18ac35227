"""Attention under `precision="bfloat16"`, on an imitation of a processor that multiplies bfloat16."""

import ml_dtypes
import numpy as np
from processors import imitate
from test_attention_kernel import DYNAMIC, WEIGHTS, masks, operands

import rushlight as rl


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def test_only_the_operands_of_the_products_are_rounded(monkeypatch):
    imitate("x86-64-v4+vnni+bf16", monkeypatch)
    weigh, in_numpy = WEIGHTS["cleared"]
    fast = rl.compile(lambda q, k, v, bias: weigh(q @ k.mT, bias) @ v, DYNAMIC, "bfloat16", strict=True)

    def attend(*arrays):
        return fast(*map(rl.from_numpy, arrays)).numpy()

    for queries, keys in (41, 301), (9, 2):
        query, key, value = operands(queries, keys, features=21)
        for is_seen in masks(queries, keys):
            bias = np.where(is_seen, np.float32(0), np.float32(-np.inf))
            with np.errstate(invalid="ignore"):
                weights = in_numpy(rounded(query).astype(float) @ rounded(key).mT, bias)
            result = attend(query, key, value, bias)
            # What is left is half a step of each weight.
            error, bound = abs(result - weights @ rounded(value)), 2**-8 * (weights @ abs(value)) + 1e-6
            assert (error <= bound).all()
    assert abs(result - weights @ value).max() > 1e-4

    query, key, value = operands(41, 77, features=21)
    causal = np.triu(np.full((41, 77), -np.inf, np.float32), 1)
    whole = attend(query, key, value, causal)
    np.testing.assert_array_equal(
        attend(query[:, :13], key[:, :13], value[:, :13], causal[:13, :13]), whole[:, :13]
    )
    np.testing.assert_allclose(
        attend(query, key, value * np.float32(2**120), causal) / 2.0**120, whole, 0, 2e-2
    )
    value[:, -1, 0] = np.inf
    result = attend(query, key, value, np.zeros_like(causal))
    assert np.isposinf(result[..., 0]).all() and np.isfinite(result[..., 1:]).all()


def test_the_result_is_rounded_for_the_next_product_as_it_is_stored(monkeypatch):
    imitate("x86-64-v4+vnni+bf16", monkeypatch)
    weight, x = rl.randn(48, 16), rl.randn(3, 11, 16)

    def layer(x):
        return ((x @ x.mT / 8).softmax(-1) @ x).transpose(0, 1).flatten(1) @ weight

    fast = rl.compile(lambda x: layer(x), precision="bfloat16")
    assert (fast(x) - layer(x)).norm() < 6e-3 * layer(x).norm()
    assert "attention, cast -> bfloat16[11, 48]" in fast.explain()
