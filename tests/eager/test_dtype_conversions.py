"""Casts between every pair of dtypes, judged by tables of each dtype's values."""

import itertools
import math

import numpy as np
import pytest

import rushlight as rl
from rushlight.core import dtypes

NUMERIC = [dtype for dtype in dtypes.BY_NAME.values() if dtype is not dtypes.string]
SMALL = [dtype for dtype in NUMERIC if dtype.bits <= 16 and dtype is not rl.bool]
NARROW_FLOATS = [dtype for dtype in SMALL if dtype.is_floating_point]
STORAGE = [dtype for dtype in NUMERIC if dtype.storage_only]

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in cast")


def every_value(dtype):
    return np.arange(2**dtype.bits).astype(f"u{dtype.itemsize}").view(dtype.numpy)


def ladder(dtype):
    """The finite values from 0 up. A value's place here is its bit pattern."""
    values = every_value(dtype).astype(np.float64)
    return values[np.isfinite(values) & ~np.signbit(values)]


def nearest(numbers, dtype):
    """Round exact float64 numbers by looking them up."""
    values, size = ladder(dtype), np.abs(numbers)
    if dtype is rl.float8_e8m0fnu:
        place = np.searchsorted(values * 1.5, size, side="right")
        return np.append(values, np.nan)[place]
    step = values[-1] - values[-2]
    middles = (values + np.append(values[1:], values[-1] + step)) / 2
    below, above = (np.searchsorted(middles, size, side=side) for side in ("left", "right"))
    all_values = every_value(dtype).astype(np.float64)
    has_nan = np.isnan(all_values).any()
    beyond = np.inf if np.isinf(all_values).any() else np.nan
    if dtype is rl.float8_e4m3fn or not has_nan:
        beyond = values[-1]
    rounded = np.copysign(np.append(values, beyond)[np.where(below % 2, above, below)], numbers)
    return np.where(np.isnan(numbers), np.nan if has_nan else 0, rounded)


def wrapped(number, dtype):
    top = 2**64 if dtype is rl.uint64 else 2**63
    whole = 0 if math.isnan(number) else int(min(max(number, -(2**63)), top - 1))
    least = rl.iinfo(dtype).min
    return (whole - least) % 2**dtype.bits + least


def cast(array, dtype):
    result = rl.from_numpy(array).to(dtype)
    assert result.dtype is dtype and result.numpy().dtype == dtype.numpy
    return result.numpy()


@pytest.mark.parametrize("source", SMALL, ids=str)
def test_every_value_of_a_small_dtype_to_every_dtype(source):
    values = every_value(source)
    exact = values.astype(np.float64)
    sample = slice(None, None, 1 if source.bits <= 8 else 31)
    for target in NUMERIC:
        result = cast(values, target)
        if target.is_integer:
            expected = [wrapped(number, target) for number in exact[sample].tolist()]
            assert result[sample].tolist() == expected, target
        elif target in NARROW_FLOATS:
            np.testing.assert_array_equal(result.astype(np.float64), nearest(exact, target), str(target))
        else:
            np.testing.assert_array_equal(result, exact.astype(target.numpy), str(target))


@pytest.mark.parametrize("target", NARROW_FLOATS, ids=str)
@pytest.mark.parametrize("source", ["float32", "float64", "complex128"])
def test_floats_beside_every_tie_are_rounded_once(source, target):
    values = ladder(target)
    middles = ((values[:-1] + values[1:]) / 2).astype(np.zeros(0, source).real.dtype)
    near = np.concatenate([middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf)])
    numbers = np.concatenate([near, -near, np.array([np.inf, -np.inf, 3e38, 1e-44], near.dtype)])
    result = cast(numbers.astype(source), target).astype(np.float64)
    np.testing.assert_array_equal(result, nearest(numbers.astype(np.float64), target))


@pytest.mark.parametrize("target", [rl.bfloat16, rl.float8_e8m0fnu], ids=str)
@pytest.mark.parametrize("source", ["int32", "uint32", "int64", "uint64"])
def test_integers_beside_every_tie_are_rounded_once(source, target):
    values = [int(value) for value in ladder(target) if 512 <= value <= np.iinfo(source).max]
    middles = np.array([(low + high) // 2 for low, high in itertools.pairwise(values)], source)
    for sign in (1, -1) if source.startswith("int") and target.is_signed else (1,):
        assert cast((middles - 1) * sign, target).tolist() == [sign * value for value in values[:-1]]
        assert cast((middles + 1) * sign, target).tolist() == [sign * value for value in values[1:]]


@pytest.mark.parametrize("source", [dtype for dtype in NUMERIC if dtype not in SMALL], ids=str)
def test_wide_dtypes_to_every_dtype_at_every_rank(source):
    for target in NUMERIC:
        assert rl.ones((), dtype=source).to(target).item() == 1
        assert rl.ones(0, 2, dtype=source).to(target).shape == (0, 2)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_lossy_cast_is_never_removed(compiled):
    def casts(small, special, large):
        narrow = large.to(rl.float8_e4m3fn).float(), large.to(rl.int4).int()
        return small.int().bool(), special.bool(), *narrow

    inputs = rl.tensor([-0.2, 0, 0.2]), rl.tensor([rl.nan, -0.0, 7.5]), rl.tensor([464.0, 465, 1000])
    results = [result.tolist() for result in (rl.compile(casts) if compiled else casts)(*inputs)]
    assert results == [[False] * 3, [True, False, True], [448] * 3, [0, 1, -8]]


@pytest.mark.parametrize("dtype", STORAGE, ids=str)
def test_storage_types_move_but_do_not_compute(dtype):
    x = rl.ones(2, 2, dtype=dtype)
    moved = rl.cat([x.t(), x[[1]]]).clone()
    assert moved.dtype is dtype and (moved == moved).all() and moved.float().sum().item() == 6
    for compute in (
        *(lambda: x + x, lambda: x * 2, lambda: x / 2, lambda: x + rl.ones(2), lambda: -x, lambda: x @ x),
        *(x.sum, x.exp, x.amax, lambda: x.cumsum(0), lambda: x < x),
    ):
        with pytest.raises(rl.DTypeError, match="storage type"):
            compute()


def test_limits():
    assert (rl.finfo().eps, rl.finfo(rl.complex128).bits, rl.finfo(rl.half).max) == (2**-23, 64, 65504)
    assert (rl.finfo(rl.bfloat16).eps, rl.finfo(rl.float8_e4m3fn).min) == (2**-7, -448)
    assert (rl.iinfo(rl.int4).min, rl.iinfo(rl.uint64).max) == (-8, 2**64 - 1)
    for wrong in (lambda: rl.finfo(rl.int32), lambda: rl.iinfo(rl.bool), lambda: rl.iinfo("int8")):
        with pytest.raises(TypeError):
            wrong()
