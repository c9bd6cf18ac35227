"""From two random uint32 words to one sample. Parameters are 0-d tensors, so one program serves all."""

from __future__ import annotations

import math

from rushlight import primitives
from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.tensors.dispatch import apply
from rushlight.tensors.promotion import cast, working_dtype
from rushlight.tensors.tensor import Tensor


def bits(first: Tensor, second: Tensor, *, dtype: DType) -> Tensor:
    """Every value of an integer dtype alike."""
    return cast(cast(first, dtypes.uint64) << 32 | cast(second, dtypes.uint64), dtype)


def integers(first: Tensor, second: Tensor, low: Tensor, span: Tensor, *, dtype: DType) -> Tensor:
    """`span` integers from `low` on. Their odds differ by under `span / 2^64` of themselves."""
    offsets = apply(primitives.remainder, bits(first, second, dtype=dtypes.uint64), span)
    return cast(cast(offsets, dtypes.int64) + low, dtype)


def wide_integers(upper: Tensor, lower: Tensor, low: Tensor, span: Tensor) -> Tensor:
    """`integers` from two uint64, for a span that would show in the odds: their fraction times the span."""
    middle = upper * span
    carry = cast(middle + _high_product(lower, span) < middle, dtypes.uint64)
    return cast(_high_product(upper, span) + carry, dtypes.int64) + low


def _high_product(left: Tensor, right: Tensor) -> Tensor:
    """The upper half of the 128-bit product."""
    (left_high, left_low), (right_high, right_low) = ((x >> 32, x & 0xFFFFFFFF) for x in (left, right))
    across = left_high * right_low + (left_low * right_low >> 32)
    back = left_low * right_high + (across & 0xFFFFFFFF)
    return left_high * right_high + (across >> 32) + (back >> 32)


def unit(first: Tensor, second: Tensor, *, dtype: DType) -> Tensor:
    """Evenly spaced values in [0, 1), as many as the dtype holds exactly."""
    digits = dtypes.significand_bits(dtype)
    if digits > 32:
        whole = cast(bits(first, second, dtype=dtypes.uint64) >> (64 - digits), dtypes.int64)
    else:
        whole = cast(first >> (32 - digits), dtypes.int32)
    return cast(cast(whole, working_dtype(dtype)) * 2.0**-digits, dtype)


def uniform(first: Tensor, second: Tensor, low: Tensor, high: Tensor, *, dtype: DType) -> Tensor:
    """Values in [low, high)."""
    scaled = unit(first, second, dtype=low.dtype) * (high - low)
    # The maximum changes no value. It keeps the multiplication and the addition from being fused,
    # which would round differently in compiled code.
    values = cast(apply(primitives.maximum, scaled, cast(0, low.dtype)) + low, dtype)
    return apply(primitives.where, values < cast(high, dtype), values, cast(low, dtype))


def bernoulli(first: Tensor, second: Tensor, threshold: Tensor, *, dtype: DType) -> Tensor:
    """1 with probability `threshold / 2^32`, and otherwise 0."""
    return cast(cast(first, dtypes.int64) < threshold, dtype)


def standard_normal(first: Tensor, second: Tensor, *, dtype: DType) -> Tensor:
    """Box and Muller's transform. The largest magnitude that it can give is `NORMAL_REACH`."""
    working = working_dtype(dtype)
    radius = apply(primitives.sqrt, apply(primitives.log, (cast(first, working) + 0.5) * 2.0**-32) * -2.0)
    angle = cast(cast(second, dtypes.int32), working) * (math.pi * 2.0**-31)
    return cast(radius * apply(primitives.sin, angle), dtype)


NORMAL_REACH = math.sqrt(-2 * math.log(2.0**-33))


def normal(first: Tensor, second: Tensor, mean: Tensor, deviation: Tensor, *, dtype: DType) -> Tensor:
    return cast(standard_normal(first, second, dtype=mean.dtype) * deviation + mean, dtype)


def exponential(first: Tensor, second: Tensor, rate: Tensor, *, dtype: DType) -> Tensor:
    """Never 0 before the last rounding, so that a sample can be divided by."""
    whole = cast(bits(first, second, dtype=dtypes.uint64) >> 12, dtypes.int64)
    inside = (cast(whole, dtypes.float64) + 0.5) * 2.0**-52
    return cast(-apply(primitives.log, inside) / cast(rate, dtypes.float64), dtype)
