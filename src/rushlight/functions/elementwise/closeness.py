"""Whether tensors are equal, or nearly so."""

from __future__ import annotations

from rushlight.core.errors import DTypeError
from rushlight.functions.elementwise.comparison import isfinite, isnan
from rushlight.functions.elementwise.complex_numbers import abs
from rushlight.tensors.promotion import fractional
from rushlight.tensors.tensor import Tensor

__all__ = ["allclose", "equal", "isclose"]


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Tensor:
    """True where `abs(input - other) <= atol + rtol * abs(other)`, or where the two are equal."""
    if input.dtype is not other.dtype:
        raise DTypeError(f"isclose needs one dtype, got {input.dtype.name} and {other.dtype.name}")
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"tolerances must be at least 0, got rtol={rtol} and atol={atol}")
    close = input == other
    if equal_nan:
        close = close | (isnan(input) & isnan(other))
    if rtol == 0 and atol == 0:
        return close
    expected = fractional(other)
    error = abs(fractional(input) - expected)
    return close | (isfinite(error) & (error <= atol + abs(rtol * expected)))


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have the same shape and the same elements."""
    return input.shape == other.shape and bool((input == other).all())
