"""Whether two runtimes computed the same thing."""

import math
from collections.abc import Mapping

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.measurement.errors import MeasurementError


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference, over the largest expected magnitude.

    Whatever cannot be nearly right must be equal, or the error is infinite: shapes, dtypes, integers,
    and the places of NaNs and infinities.
    """
    dtype = dtypes.from_numpy(expected.dtype)
    if actual.shape != expected.shape or dtypes.from_numpy(actual.dtype) is not dtype:
        return math.inf
    if not (dtype.is_floating_point or dtype.is_complex):
        return 0.0 if np.array_equal(actual, expected) else math.inf
    wide = np.complex128 if dtype.is_complex else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = float(np.abs(actual[finite] - expected[finite]).max(initial=0))
    scale = float(np.abs(expected[finite]).max(initial=0))
    return difference / (scale or 1)  # Beside only zeros, the absolute error is all there is.


def require_agreement(
    actual: Mapping[str, Array], expected: Mapping[str, Array], peer: str, tolerance: float
) -> float:
    """The worst relative error of any output, which must be within the tolerance."""
    errors = {name: relative_error(actual[name], expected[name]) for name in expected}
    for name, error in errors.items():
        if error > tolerance:
            ours, theirs = (f"{array.dtype} {array.shape}" for array in (actual[name], expected[name]))
            detail = (
                f"has a relative error of {error:.1e}, and the tolerance is {tolerance:.1e}"
                if ours == theirs
                else f"is {ours} here and {theirs} there"
            )
            raise MeasurementError(f'the results disagree with {peer}: output "{name}" {detail}')
    return max(errors.values(), default=0.0)
