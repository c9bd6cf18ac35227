"""Weights that are quantised in blocks, against NumPy."""

import numpy as np
import pytest
from block_matrices import assert_product, random_matrix, whole_steps
from processors import imitate

import rushlight as rl
from rushlight.core.errors import ArgumentError, IndexRangeError, ShapeError
from rushlight.functions.linear_algebra.blocks import (
    block_linear,
    block_rows,
    block_values,
    pack_blocks,
    quantise_blocks,
)
from rushlight.primitives.blocks import BlockFormat

FORMATS = [
    BlockFormat(4, 32, zero=8),
    BlockFormat(8, 32, zero=128),
    BlockFormat(6, 16, zero=32, multiplier_bits=8),
    BlockFormat(5, 32, has_offsets=True),
    BlockFormat(2, 16, has_offsets=True, multiplier_bits=4),
    BlockFormat(3, 16, zero=4, scale=rl.float32),
    BlockFormat(8, 128, scale=rl.float32, has_offsets=True),
]


@pytest.mark.parametrize("format", FORMATS, ids=repr)
def test_packing_keeps_every_weight_and_the_definition_is_their_product(format):
    matrix, values = random_matrix(format, 19, 272)
    np.testing.assert_allclose(block_values(matrix).numpy(), values, 2e-7, 1e-7 * abs(values).max())
    indices = np.array([[18, 0], [3, 16]])
    assert rl.equal(block_rows(matrix, rl.from_numpy(indices)), block_values(matrix)[indices])
    x = whole_steps(3, 272)
    on_reference = matrix._replace(words=matrix.words.to("reference"))
    assert_product(block_linear(rl.from_numpy(x).to("reference"), on_reference).cpu().numpy(), x, values)


@pytest.mark.parametrize(
    ("processor", "format"),
    [
        *(("host", format) for format in FORMATS),
        ("x86-64-v4+vnni+bf16", BlockFormat(8, 32, zero=128, scale=rl.float32)),
    ],
    ids=str,
)
def test_a_row_has_the_same_right_result_beside_any_others(processor, format, monkeypatch):
    imitate(processor, monkeypatch)
    (matrix, values), x = random_matrix(format, 83, 1300), whole_steps(110, 1300)
    fast = rl.compile(lambda x: block_linear(x, matrix), [{0: "rows"}], strict=True)
    whole = fast(rl.from_numpy(x)).numpy()
    assert_product(whole, x, values)
    for rows in range(9):
        np.testing.assert_array_equal(fast(rl.from_numpy(x[:rows])).numpy(), whole[:rows])
    assert "block_product" in fast.explain()


def test_activations_are_rounded_to_the_nearest_step_and_bad_ones_spoil_only_their_row():
    matrix = pack_blocks(
        FORMATS[0], rl.from_numpy((np.eye(64, dtype=np.uint8) + 8).view(np.int32)), rl.ones(64, 2)
    )
    x = np.random.default_rng(0).standard_normal((6, 64), np.float32)
    x[1], x[2], x[3] = 0, x[2] * 1e30, x[3] * 1e-30
    x[4, 3], x[5, 40] = np.nan, np.inf
    result = rl.compile(lambda x: block_linear(x, matrix), strict=True)(rl.from_numpy(x)).numpy()
    steps = abs(x[:4]).reshape(4, 2, 32).max(2).repeat(32, 1) / 127
    assert (abs(result[:4] - x[:4]) <= 0.502 * steps).all() and np.isnan(result[4:]).all()


def test_siblings_share_their_rounding_and_a_chosen_matrix_is_read_in_place():
    (first, values), (second, others) = (random_matrix(FORMATS[0], 40, 128, seed) for seed in range(2))
    stacked, x = rl.stack([first.words, second.words]), whole_steps(6, 128)

    def model(x, sizes):
        chosen = first._replace(words=stacked.narrow(0, sizes.shape[0] - 2, 1).squeeze(0))
        return block_linear(x, first).relu() * 2, block_linear(x, chosen).transpose(0, 1).contiguous()

    fast = rl.compile(model, [{}, {0: "choice"}], strict=True)
    for size, expected in (3, others), (2, values):
        raised, chosen = fast(rl.from_numpy(x).reshape(2, 3, 128), rl.ones(size))
        assert_product(chosen.transpose(0, 1).reshape(6, 40).numpy(), x, expected)
    np.testing.assert_array_equal(raised, chosen.transpose(0, 1).relu() * 2)
    assert fast.explain().count("round_blocks ->") == 1 and "int32[3, 18, 16]" not in fast.explain()


@pytest.mark.parametrize("bits", [4, 8])
def test_quantising_misses_by_at_most_a_step(bits):
    weight = np.random.default_rng(0).standard_normal((5, 72), np.float32)
    weight[1] = 0
    errors = abs(block_values(quantise_blocks(rl.from_numpy(weight), bits)).numpy() - weight)
    steps = np.maximum.reduceat(abs(weight), [0, 32, 64], 1).repeat(32, 1)[:, :72] / 2 ** (bits - 1)
    assert (errors <= 1.1 * steps).all() and errors.mean() < 0.27 * steps.mean()


def test_the_gradient_passes_through_the_rounding():
    (matrix, values), x = random_matrix(FORMATS[0], 5, 40), rl.randn(40, requires_grad=True)
    block_linear(x, matrix).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), values.sum(0), 1e-5, 1e-5)


def test_misuse_is_named():
    matrix, _ = random_matrix(FORMATS[0], 5, 64)
    with pytest.raises(ShapeError, match=r"\(5, 64\) cannot take"):
        block_linear(rl.ones(2, 32), matrix)
    with pytest.raises(IndexRangeError, match="5"):
        block_rows(matrix, rl.tensor([5]))
    with pytest.raises(ArgumentError, match="not finite"):
        quantise_blocks(rl.full((1, 32), float("inf")), 4)
    with pytest.raises(ArgumentError, match="no format"):
        BlockFormat(7, 32)
