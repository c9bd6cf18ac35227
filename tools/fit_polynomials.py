"""Fit the polynomials of `rushlight.kernels.arithmetic.mathematics`, and print them as they stand there.

Each fit makes the greatest weighted error least, by Lawson's reweighted least squares. The weights
turn an error in the polynomial into units in the last place (ulp) of the float32 result.
"""

from __future__ import annotations

import math

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]


def nodes(low: float, high: float, count: int = 2000) -> Floats:
    """Chebyshev's points: dense where the error swings fastest, and never at the ends or the middle."""
    return (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(count) + 0.5) / count)


def ulp(y: Floats) -> Floats:
    return 2.0 ** (np.floor(np.log2(np.abs(y))) - 23)


def powers(x: Floats, count: int) -> Floats:
    return np.vander(x, count, increasing=True)


def minimax(columns: Floats, target: Floats, weight: Floats) -> Floats:
    scale = np.abs(columns).max(axis=0)
    matrix, right = columns / scale * weight[:, None], target * weight
    emphasis = np.ones_like(target)
    for _ in range(300):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(matrix * root[:, None], right * root)[0]
        emphasis *= np.abs(matrix @ solution - right)
        emphasis = emphasis / emphasis.sum() + 1e-30
    return solution / scale


def show(name: str, coefficients: Floats, error: Floats, dtype: type = np.float32) -> None:
    print(f"{name} = ({', '.join(str(dtype(c)) for c in coefficients)})  # {np.abs(error).max():.2g} ulp")


def polynomial(
    name: str, x: Floats, target: Floats, weight: Floats, count: int, dtype: type = np.float32
) -> None:
    """Round one coefficient at a time, so that the later ones make up for it."""
    columns, coefficients = powers(x, count), np.zeros(count)
    for position in range(count):
        rest = target - columns @ coefficients
        coefficients[position] = dtype(minimax(columns[:, position:], rest, weight)[0])
    show(name, coefficients, (columns @ coefficients - target) * weight, dtype)


def fit_erf() -> None:
    """P/Q is near the target where P - target * Q is near 0, once weighted by the previous Q."""
    x = nodes(0, 3.85)
    y = np.array([math.erf(point) for point in x])
    columns, target, weight = powers(x * x, 6), y / x - 0.25, x / ulp(y)
    # Just under a power of two, the roundings of the denominator at small x cost least.
    constant = 1.875
    denominator = np.eye(6)[0] * constant
    for _ in range(6):
        both = np.hstack([columns, -target[:, None] * columns[:, 1:]])
        solution = minimax(both, target * constant, weight / (columns @ denominator))
        denominator[1:] = solution[6:].astype(np.float32)
    divisor = columns @ denominator
    show("_ERF_DENOMINATOR", denominator, (columns @ solution[:6] / divisor - target) * weight)
    polynomial("_ERF_NUMERATOR", x * x, target * divisor, weight / divisor, 6)


def main() -> None:
    # A little past ln(2) / 2, because the choice of the power of two is itself rounded.
    r = nodes(-0.3467, 0.3467)
    polynomial("_EXP", r, np.expm1(r) / r, np.abs(r) / ulp(np.exp(r)), 5)
    polynomial("_EXPM1", r, (np.expm1(r) - r) / r**2, r**2 / np.abs(np.expm1(r)) * 2**24, 5)
    fit_erf()
    f = nodes(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    polynomial("_LOG", f, (np.log1p(f) - f) / f**2, f**2 / ulp(np.log1p(f)), 9)
    r = nodes(0, math.pi / 2)
    polynomial("_SIN", r * r, (np.sin(r) / r - 1) / r**2, r**3 / ulp(np.sin(r)), 4, np.float64)
    # An error in the logarithm is multiplied by up to ln(2^128) in the power.
    s = nodes(0, 3 - 2 * math.sqrt(2))
    quotient = 2 * np.arctanh(s) / s / math.log(2)
    polynomial("_POWER_LOG2", s * s, quotient, 89 * 2**24 / quotient, 5, np.float64)
    r = nodes(-0.5, 0.5)
    polynomial("_POWER_EXP2", r, (2**r - 1) / r, np.abs(r) / ulp(2**r), 7, np.float64)


if __name__ == "__main__":
    main()
