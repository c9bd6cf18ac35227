"""Comparing elements, and choosing between them."""

from __future__ import annotations

import math

from rushlight import primitives
from rushlight.core import dtypes
from rushlight.core.errors import ShapeError
from rushlight.eager.dispatch import apply
from rushlight.eager.functions.factories import full_like
from rushlight.eager.promotion import TensorOrScalar, cast, cast_stored, promote, result_type
from rushlight.eager.tensor import Tensor


def eq(input: Tensor, other: TensorOrScalar) -> Tensor:
    """`input == other`, for each element."""
    return apply(primitives.equal, *promote(input, other))


def ne(input: Tensor, other: TensorOrScalar) -> Tensor:
    """`input != other`, for each element."""
    return apply(primitives.invert, eq(input, other))


def lt(input: Tensor, other: TensorOrScalar) -> Tensor:
    """`input < other`, for each element."""
    return apply(primitives.less, *promote(input, other))


def le(input: Tensor, other: TensorOrScalar) -> Tensor:
    """`input <= other`, for each element."""
    return apply(primitives.less_equal, *promote(input, other))


def gt(input: Tensor, other: TensorOrScalar) -> Tensor:
    """`input > other`, for each element."""
    return apply(primitives.less, *promote(other, input))


def ge(input: Tensor, other: TensorOrScalar) -> Tensor:
    """`input >= other`, for each element."""
    return apply(primitives.less_equal, *promote(other, input))


def isnan(input: Tensor) -> Tensor:
    """True where `input` is NaN."""
    return ne(input, input)


def isinf(input: Tensor) -> Tensor:
    """True where `input` is infinite, of either sign."""
    if input.dtype.is_integer or input.dtype is dtypes.bool:
        return full_like(input, False, dtype=dtypes.bool)
    return eq(apply(primitives.absolute, input), math.inf)


def isfinite(input: Tensor) -> Tensor:
    """True where `input` is neither infinite nor NaN."""
    return ~(isinf(input) | isnan(input))


def maximum(input: Tensor, other: TensorOrScalar) -> Tensor:
    """The greater of each pair. NaN wins."""
    return apply(primitives.maximum, *promote(input, other))


def minimum(input: Tensor, other: TensorOrScalar) -> Tensor:
    """The lesser of each pair. NaN wins."""
    return apply(primitives.minimum, *promote(input, other))


def clamp(input: Tensor, min: TensorOrScalar | None = None, max: TensorOrScalar | None = None) -> Tensor:
    """Limit each element to [min, max]. Where the bounds cross, the result is `max`."""
    if min is None and max is None:
        raise ValueError("clamp needs min, max or both")
    dtype = result_type(input, *[bound for bound in (min, max) if bound is not None])
    result = cast(input, dtype)
    if min is not None:
        result = maximum(result, cast_stored(min, dtype))
    return result if max is None else minimum(result, cast_stored(max, dtype))


def where(condition: Tensor, input: TensorOrScalar, other: TensorOrScalar) -> Tensor:
    """`input` where the bool `condition` holds, and `other` elsewhere."""
    return apply(primitives.where, condition, *promote(input, other))


def masked_fill(input: Tensor, mask: Tensor, value: TensorOrScalar) -> Tensor:
    """`value` where the bool `mask` holds, and `input` elsewhere, in the dtype of `input`."""
    if isinstance(value, Tensor) and value.ndim:
        raise ShapeError(f"masked_fill needs a number or a 0-d tensor, got shape {value.shape}")
    return where(mask, cast_stored(value, input.dtype), input)
