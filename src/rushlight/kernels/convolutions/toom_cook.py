"""The matrices of Winograd's convolution, and the code that multiplies a tile by them.

A correlation is the transpose of a product of polynomials, which can be had by evaluating both at a few
points, multiplying there, and interpolating. So `y = outputs @ ((weights @ w) * (inputs @ x))`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from rushlight.core.dtypes import Array
from rushlight.kernels.language import Value

#: By the size of a tile, the positive points. Their negatives, 0 and infinity are the others. Points that
#: lie evenly about 1 round least, and these make every factor of an input or an output exact in float32.
_POINTS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}
SIZES = tuple(_POINTS)


@dataclass(frozen=True)
class Transform:
    """For one axis. With a size and a window of 1, it does nothing."""

    size: int
    window: int

    @property
    def outputs(self) -> int:
        return self.size - self.window + 1

    @property
    def _points(self) -> list[float]:
        return [0.0, *(sign * point for point in _POINTS[self.size] for sign in (1, -1))]

    def _roots_but(self, point: float | None) -> Array:
        return polynomial.polyfromroots([other for other in self._points if other != point])

    def weight_matrix(self) -> Array:
        if self.size == 1:
            return np.ones((1, 1))
        rows = [
            point ** np.arange(self.window) / polynomial.polyval(point, self._roots_but(point))
            for point in self._points
        ]
        return np.array([*rows, np.eye(self.window)[-1]])

    def of_inputs(self, values: Sequence[Value]) -> list[Value]:
        if self.size == 1:
            return list(values)
        result = [_combination(self._roots_but(0.0), values)]
        for point in _POINTS[self.size]:
            # The rows for a point and its negative differ only in the sign of their odd terms.
            row = self._roots_but(point)
            even, odd = (_combination(row[parity::2], values[parity::2]) for parity in (0, 1))
            result += [even + odd, even - odd]
        return [*result, _combination(self._roots_but(None), values)]

    def of_products(self, values: Sequence[Value]) -> list[Value]:
        if self.size == 1:
            return list(values)
        pairs = list(zip(values[1:-1:2], values[2::2]))
        halves = [first + second for first, second in pairs], [first - second for first, second in pairs]
        return [
            _combination(
                [power == 0, power == self.outputs - 1, *(point**power for point in _POINTS[self.size])],
                [values[0], values[-1], *halves[power % 2]],
            )
            for power in range(self.outputs)
        ]

    def of_gradients(self, values: Sequence[Value]) -> list[Value]:
        """Apply the transpose of `of_products`: evaluate the polynomial with these coefficients."""
        if self.size == 1:
            return list(values)
        result = [values[0]]
        for point in _POINTS[self.size]:
            powers = point ** np.arange(self.outputs)
            even, odd = (_combination(powers[parity::2], values[parity::2]) for parity in (0, 1))
            result += [even + odd, even - odd]
        return [*result, values[-1]]

    def to_taps(self, values: Sequence[Value]) -> list[Value]:
        """Apply the transpose of `weight_matrix`."""
        return [_combination(column, values) for column in self.weight_matrix().T]

    def to_tap_magnitudes(self, magnitudes: Sequence[Value]) -> list[Value]:
        """Return, for each result of `to_taps`, the sum of the magnitudes of its terms."""
        return [_combination(abs(column), magnitudes) for column in self.weight_matrix().T]


def _combination(factors: Sequence[float] | Array, values: Sequence[Value]) -> Value:
    terms = sorted(
        ((float(factor), value) for factor, value in zip(factors, values) if factor),
        key=lambda term: term[0] != 1,
    )
    (factor, value), *others = terms
    total = value if factor == 1 else value * factor
    for factor, value in others:
        total = total + value if factor == 1 else value.kernel.multiply_add(value, factor, total)
    return total


def joint_weight_matrix(transforms: Sequence[Transform]) -> Array:
    """From a window's weights to a tile's points, both in row-major order."""
    return functools.reduce(np.kron, (transform.weight_matrix() for transform in transforms))


def point_count(transforms: Sequence[Transform]) -> int:
    return math.prod(transform.size for transform in transforms)


def along_each_axis(
    values: list[Value], sizes: Sequence[int], functions: Sequence[Callable[[Sequence[Value]], list[Value]]]
) -> list[Value]:
    """Both lists are in row-major order. Each round transforms the first axis and moves it to the end."""
    for size, function in zip(sizes, functions):
        lines = len(values) // size
        values = [value for line in range(lines) for value in function(values[line::lines])]
    return values
