"""Logical and bitwise operations on each element."""

from __future__ import annotations

from rushlight import primitives
from rushlight.core import dtypes
from rushlight.functions.arguments.keywords import with_out
from rushlight.tensors.dispatch import apply
from rushlight.tensors.promotion import TensorOrScalar, cast, promote
from rushlight.tensors.tensor import Tensor

__all__ = [
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
]


@with_out
def bitwise_not(input: Tensor) -> Tensor:
    """`~input`, for integers and bool."""
    return apply(primitives.invert, input)


@with_out
def bitwise_and(input: TensorOrScalar, other: TensorOrScalar) -> Tensor:
    """`input & other`, for integers and bool."""
    return apply(primitives.bitwise_and, *promote(input, other))


@with_out
def bitwise_or(input: TensorOrScalar, other: TensorOrScalar) -> Tensor:
    """`input | other`, for integers and bool."""
    return apply(primitives.bitwise_or, *promote(input, other))


@with_out
def bitwise_xor(input: TensorOrScalar, other: TensorOrScalar) -> Tensor:
    """`input ^ other`, for integers and bool."""
    return apply(primitives.bitwise_xor, *promote(input, other))


@with_out
def bitwise_left_shift(input: TensorOrScalar, other: TensorOrScalar) -> Tensor:
    """`input << other`, for integers."""
    return apply(primitives.shift_left, *promote(input, other))


@with_out
def bitwise_right_shift(input: TensorOrScalar, other: TensorOrScalar) -> Tensor:
    """`input >> other`, for integers."""
    return apply(primitives.shift_right, *promote(input, other))


@with_out
def logical_not(input: Tensor) -> Tensor:
    """True where `input` is zero."""
    return bitwise_not(cast(input, dtypes.bool))


@with_out
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """True where both are not zero."""
    return bitwise_and(cast(input, dtypes.bool), cast(other, dtypes.bool))


@with_out
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """True where either is not zero."""
    return bitwise_or(cast(input, dtypes.bool), cast(other, dtypes.bool))


@with_out
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """True where exactly one is not zero."""
    return bitwise_xor(cast(input, dtypes.bool), cast(other, dtypes.bool))
