"""Type promotion follows PyTorch's rules."""

import numpy as np
import pytest

import rushlight as rl


def vector(dtype):
    return rl.ones(2, dtype=dtype)


def scalar(dtype):
    return rl.ones((), dtype=dtype)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (vector(rl.uint8), vector(rl.int8), rl.int16),
        (vector(rl.uint8), vector(rl.int32), rl.int32),
        (vector(rl.bool), vector(rl.int8), rl.int8),
        (vector(rl.int64), vector(rl.float16), rl.float16),
        (vector(rl.float16), vector(rl.bfloat16), rl.float32),
        (vector(rl.float64), vector(rl.complex64), rl.complex128),
        (vector(rl.int32), scalar(rl.int64), rl.int32),
        (vector(rl.float16), scalar(rl.float64), rl.float16),
        (vector(rl.int32), scalar(rl.float64), rl.float64),
        (vector(rl.float32), scalar(rl.complex128), rl.complex64),
        (scalar(rl.int32), scalar(rl.int64), rl.int64),
        (vector(rl.int8), 1, rl.int8),
        (vector(rl.uint64), 1, rl.uint64),
        (vector(rl.bool), 1, rl.int64),
        (vector(rl.bool), True, rl.bool),
        (vector(rl.int64), 1.5, rl.float32),
        (scalar(rl.float16), 1.5, rl.float16),
        (vector(rl.float32), np.float64(1.5), rl.float32),
        (vector(rl.float64), 1j, rl.complex128),
    ],
)
def test_result_dtype(left, right, expected):
    assert (left + right).dtype is (right * left).dtype is rl.result_type(left, right) is expected


def test_integers_give_float32_fractions_and_int64_sums():
    x = vector(rl.int8)
    assert {y.dtype for y in (x / 2, x.exp(), x.rsqrt(), x.sigmoid(), x.clamp(0.5))} == {rl.float32}
    assert {y.dtype for y in (x.sum(), x.prod(), x.cumsum(0), x.bool().sum())} == {rl.int64}


def test_narrow_floats_are_rounded_once():
    assert (rl.tensor([2**-10], dtype=rl.float16) * 2**20).item() == 2**10
    assert rl.full((4096,), 60000, dtype=rl.float16).mean().item() == 60000
    assert rl.ones(1024, dtype=rl.bfloat16).sum().item() == 1024


def test_fill_values_do_not_pass_through_a_float():
    assert rl.full((2,), 2**63 - 1).tolist() == [2**63 - 1] * 2
    assert rl.full((2,), 3, dtype=rl.bool).sum().item() == 2


def test_a_lossy_cast_is_kept():
    assert rl.tensor([-0.2, 0, 0.2]).int().bool().tolist() == [False] * 3
    assert rl.tensor([np.nan, -0.0, 7.5]).bool().tolist() == [True, False, True]


def test_integer_division_is_exact():
    result = rl.div(rl.tensor([-7, 7, 2**31 - 1, 2**40]), rl.tensor([2, -2, 11, 11]), rounding_mode="trunc")
    assert result.tolist() == [-3, -3, 195225786, 99955602525]
