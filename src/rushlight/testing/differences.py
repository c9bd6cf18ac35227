"""Finding, and putting into words, how two arrays differ."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import Array, DType


class Tolerance(NamedTuple):
    """Values are close if `|actual - expected| <= atol + rtol * |expected|`."""

    rtol: float
    atol: float


#: PyTorch's: about one rounding.
OF_VALUES = {
    dtypes.float16: Tolerance(1e-3, 1e-5),
    dtypes.bfloat16: Tolerance(1.6e-2, 1e-5),
    dtypes.float32: Tolerance(1.3e-6, 1e-5),
    dtypes.float64: Tolerance(1e-7, 1e-7),
    dtypes.complex64: Tolerance(1.3e-6, 1e-5),
    dtypes.complex128: Tolerance(1e-7, 1e-7),
}

#: For two ways of computing one result, which may round and sum in different orders. That of float64 is
#: tight enough to notice a step taken in float32.
OF_OPERATIONS = {
    dtypes.float16: Tolerance(2e-3, 2e-3),
    dtypes.bfloat16: Tolerance(1.6e-2, 1.6e-2),
    dtypes.float32: Tolerance(2e-5, 2e-5),
    dtypes.float64: Tolerance(1e-10, 1e-10),
    dtypes.complex64: Tolerance(2e-5, 2e-5),
    dtypes.complex128: Tolerance(1e-10, 1e-10),
}


def given_tolerance(rtol: float | None, atol: float | None) -> Tolerance | None:
    if rtol is None and atol is None:
        return None
    if rtol is None or atol is None:
        raise ValueError(f"give both rtol and atol, or neither: got rtol={rtol} and atol={atol}")
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"tolerances must be at least 0, got rtol={rtol} and atol={atol}")
    return Tolerance(rtol, atol)


def loosest(table: Mapping[DType, Tolerance], among: Iterable[DType]) -> Tolerance:
    """Dtypes that are not in the table must agree exactly."""
    return max((table[dtype] for dtype in among if dtype in table), default=Tolerance(0, 0))


def difference(actual: Array, expected: Array, tolerance: Tolerance, *, equal_nan: bool = True) -> str | None:
    """A description of the worst element, or None if all are close."""
    if actual.shape != expected.shape:
        return f"the shape is {actual.shape}, expected {expected.shape}"
    shape = actual.shape
    actual, expected = _widened(actual), _widened(expected)
    with np.errstate(all="ignore"):
        equal = actual == expected
        if equal_nan:
            equal |= (actual != actual) & (expected != expected)
        if equal.all():
            return None
        error, allowed = _error_and_allowance(actual, expected, tolerance)
        wrong = ~equal & ~(np.isfinite(error) & (error <= allowed))
        if not wrong.any():
            return None
        excess = np.nan_to_num(error - allowed, nan=np.inf, posinf=np.inf)
    worst = int(np.argmax(np.where(wrong, excess, -np.inf)))
    place = tuple(map(int, np.unravel_index(worst, shape)))
    return (
        f"{np.count_nonzero(wrong)} of {wrong.size} elements differ\n"
        f"  the worst is at index {place}: got {actual.item(worst)!r}, expected {expected.item(worst)!r}\n"
        f"  the difference is {error[worst]:.3g}, and up to {allowed[worst]:.3g} is allowed "
        f"(rtol={tolerance.rtol:g}, atol={tolerance.atol:g})"
    )


def _widened(array: Array) -> Array:
    """Flat, in a type that holds the values exactly: Python's integers, since int64 differences overflow."""
    dtype = dtypes.from_numpy(array.dtype)
    wide = np.complex128 if dtype.is_complex else np.float64 if dtype.is_floating_point else object
    return array.reshape(-1).astype(wide)


def _error_and_allowance(actual: Array, expected: Array, tolerance: Tolerance) -> tuple[Array, Array]:
    if isinstance(actual.item(0), str | bytes) or isinstance(expected.item(0), str | bytes):
        return np.full(actual.shape, np.inf), np.zeros(actual.shape)
    magnitude = np.nan_to_num(np.abs(expected).astype(np.float64), posinf=0)
    return np.abs(actual - expected).astype(np.float64), tolerance.atol + tolerance.rtol * magnitude
