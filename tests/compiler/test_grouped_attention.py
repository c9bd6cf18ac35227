"""Attention as decoders use it: heads that share keys, a cache, and a mask that comes from positions."""

import functools

import numpy as np
import pytest
from processors import imitate

import rushlight as rl
from rushlight.functions.networks.attention import attend
from rushlight.kernels.attention.nest import AttentionNest
from rushlight.nn import functional as F
from rushlight.runtime import cache

DYNAMIC = [
    {0: "batch", 3: "length"},
    *[{0: "batch", 2: "capacity"}] * 2,
    {0: "batch", 1: "length"},
    {0: "total"},
]

#: Half of float16's last place, for values from 2 to 4.
WORD_BOUND = 2.0**-10


def compiled(window=None, cap=0.0):
    def function(query, keys, values, positions, extent):
        total = extent.shape[0]
        own, others = positions[:, None, None, :, None], rl.arange(total)
        masks = [others <= own, *([others > own - window] if window else [])]
        return attend(query, keys[:, :, None, :total], values[:, :, None, :total], masks, 0.25, cap)

    fast = rl.compile(function, DYNAMIC, strict=True)

    def run(query, keys, values, positions, total=None):
        extent = rl.zeros(total or positions.max() + 1)
        return fast(rl.tensor(query), keys, values, rl.tensor(positions), extent).numpy()

    return run


windowed = functools.cache(functools.partial(compiled, window=300))


def operands(group=3, width=16, dtype=rl.float16, length=150, capacity=900):
    generator = np.random.default_rng(0)
    query = generator.standard_normal((2, 2, group, length, width), np.float32)
    caches = generator.standard_normal((2, 2, 2, capacity, width), np.float32)
    return query, *(rl.tensor(x).to(dtype) for x in caches)


def in_numpy(query, keys, values, positions, window=None, cap=0.0):
    keys, values = (x.double().numpy()[:, :, None] for x in (keys, values))
    logits = query @ keys.mT * 0.25
    logits = cap * np.tanh(logits / cap) if cap else logits
    distance = positions[:, None, None, :, None] - np.arange(keys.shape[3])
    powers = np.exp(logits) * ((distance >= 0) & (distance < (window or np.inf)))
    return powers / powers.sum(-1, keepdims=True) @ values


def from_starts(starts, length):
    return np.array(starts)[:, None] + np.arange(length)


@pytest.mark.parametrize(
    ("group", "width", "dtype", "window", "cap", "processor"),
    [
        (1, 64, rl.float32, None, 0.0, "host"),
        (7, 20, rl.bfloat16, 200, 3.0, "host"),
        (4, 96, rl.float16, 140, 0.0, "x86-64-v4+vnni+bf16"),
    ],
)
def test_rows_of_any_length_agree_with_numpy(group, width, dtype, window, cap, processor, monkeypatch):
    imitate(processor, monkeypatch)
    run, (query, *caches) = compiled(window, cap), operands(group, width, dtype, 70, 700)
    for starts, length in [((600, 3), 1), ((0, 127), 2), ((380, 505), 8), ((0, 0), 9), ((630, 150), 70)]:
        arguments = query[..., :length, :], *caches, from_starts(starts, length)
        bound = WORD_BOUND if dtype is rl.float16 and length > 8 else 1e-5
        np.testing.assert_allclose(run(*arguments), in_numpy(*arguments, window, cap), 0, bound)


def test_products_in_words_round_less_than_float16_at_any_scale():
    run, (query, keys, values) = windowed(), operands(length=20, capacity=420)
    keys[..., 3] += 60  # Trained keys have a few large features.
    values *= rl.tensor(2.0 ** np.random.default_rng(0).integers(-6, 1, (420, 1))).half()
    keys[:, :, 5], values[:, :, 7], query[0, 0, 0, 0] = 0, 0, 0
    positions = from_starts((400, 0), 20)
    for key_scale, value_scale in [(1, 1), (2.0**9, 2.0**13), (2.0**-12, 2.0**-12)]:
        arguments = query / np.float32(key_scale), keys * key_scale, values * value_scale, positions
        np.testing.assert_allclose(
            run(*arguments), in_numpy(*arguments, 300), 0, 2 * WORD_BOUND * value_scale
        )


def test_words_do_not_overflow_where_every_operand_is_greatest():
    run, (query, keys, values) = windowed(), operands(length=20, capacity=420)
    keys[:], values[:], query[:] = 65504, -65504, 1e25
    np.testing.assert_allclose(run(query, keys, values, from_starts((400, 0), 20)), -65504, 3e-3)


def test_a_few_queries_have_the_same_bits_in_any_company():
    run, (query, keys, values) = windowed(), operands(length=8)
    positions = from_starts((508, 125), 8)
    together = run(query, keys, values, positions)
    np.testing.assert_array_equal(run(query, keys, values, positions, 900), together)
    for row in range(2):
        for start, stop in [(2, 5), *((number, number + 1) for number in range(8))]:
            rows, part = slice(row, row + 1), slice(start, stop)
            alone = run(query[rows, :, :, part], keys[rows], values[rows], positions[rows, part])
            np.testing.assert_array_equal(alone, together[rows, :, :, part])


def test_a_prompt_has_the_same_bits_however_it_is_cut():
    run, (query, *caches) = windowed(), operands()
    positions = from_starts((500, 0), 150)
    whole = run(query, *caches, positions)
    for start, stop in [(0, 9), (9, 77), (77, 150)]:
        part = run(query[..., start:stop, :], *caches, positions[:, start:stop])
        np.testing.assert_array_equal(part, whole[..., start:stop, :])


@pytest.mark.parametrize("length", [1, 40])
def test_the_bits_do_not_depend_on_the_threads(length):
    run, (query, *caches) = windowed(), operands(length=length)
    before, results = rl.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            rl.set_num_threads(threads)
            results.append(run(query, *caches, from_starts((850, 300), length)))
    finally:
        rl.set_num_threads(before)
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


@pytest.mark.parametrize("length", [1, 16])
def test_keys_far_out_of_sight_are_not_read(length):
    run, (query, *caches) = windowed(), operands(length=length)
    positions = from_starts((800, 20), length)
    expected = run(query, *caches, positions)
    for x in caches:
        x[0, :, :256] = x[1, :, 256:] = np.nan
    np.testing.assert_array_equal(run(query, *caches, positions), expected)
    assert np.isfinite(expected).all()


def test_a_query_before_every_key_gives_zeros():
    run, (query, *caches) = windowed(), operands(length=12)
    for length in (1, 12):
        assert not run(query[..., :length, :], *caches, from_starts((-50, -20), length), 400).any()


def test_a_mask_whose_integers_wrap_is_not_taken_for_steady():
    def function(query, key, value, shift):
        return attend(query, key, value, [rl.arange(key.shape[0]) + shift > 2**63 - 9], 0.25)

    query, key, value = np.random.default_rng(0).standard_normal((3, 100, 16), np.float32)
    fast = rl.compile(function, [{0: "length"}, None, None, None], strict=True)
    powers = np.exp(query.astype(float) @ key[42:50].T * 0.25)
    expected = powers / powers.sum(-1, keepdims=True) @ value[42:50]
    for length in (2, 100):
        result = fast(*map(rl.tensor, (query[:length], key, value, 2**63 - 50)))
        np.testing.assert_allclose(result.numpy(), expected[:length], 0, 1e-5)


def repeated(x):
    return x[:, :, None].expand(-1, -1, 6, -1, -1).flatten(1, 2)


SPELLINGS = {
    "enable_gqa": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
    "interleaved": lambda q, *x: F.scaled_dot_product_attention(q, *(y.repeat_interleave(6, 1) for y in x)),
    "exported": lambda q, k, v: (q @ repeated(k).mT / 4).softmax(-1) @ repeated(v),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_repeated_keys_are_found_to_be_shared(spelling, monkeypatch):
    groups, emit = [], AttentionNest.emit_task
    monkeypatch.setattr(
        AttentionNest, "emit_task", lambda x, *rest: groups.append(x.head.group) or emit(x, *rest)
    )
    monkeypatch.setattr(cache, "read", lambda *_: None)
    query, keys, values = operands(group=6, dtype=rl.float32, length=1, capacity=30)
    fast = rl.compile(SPELLINGS[spelling], [{0: "batch"}] * 3, strict=True)
    result = fast(rl.tensor(query).flatten(1, 2), keys, values).unflatten(1, (2, 6))
    np.testing.assert_allclose(
        result.numpy(), in_numpy(query, keys, values, from_starts((29, 29), 1)), 0, 1e-5
    )
    assert groups == [6]
