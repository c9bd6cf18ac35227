"""Sampling at the points of a grid. The reference weighs every element by its distance from the point."""

import numpy as np

from tests.operations.records import WIDE_FLOATS, Record, bad, call, x


def cubic(distance):
    near = 1.25 * distance**3 - 2.25 * distance**2 + 1
    far = -0.75 * distance**3 + 3.75 * distance**2 - 6 * distance + 3
    return np.select([distance <= 1, distance < 2], [near, far])


FILTERS = {"bilinear": lambda d: np.maximum(1 - d, 0), "nearest": lambda d: d < 0.5, "bicubic": cubic}
MARGIN = 12


def grid_sample(a, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    mirror = "reflect" if align_corners else "symmetric"
    padding = {"zeros": "constant", "border": "edge", "reflection": mirror}[padding_mode]
    padded = np.pad(a, [(0, 0)] * 2 + [(MARGIN, MARGIN)] * (a.ndim - 2), padding)
    result = np.empty((*a.shape[:2], *grid.shape[1:-1]))
    for image, *point in np.ndindex(grid.shape[:-1]):
        value = padded[image]
        for unit, size in zip(grid[image, *point], a.shape[:1:-1]):
            place = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
            value = value @ FILTERS[mode](np.abs(np.arange(-MARGIN, size + MARGIN) - place))
        result[image, :, *point] = value
    return result


RECORDS = [
    Record(
        "nn.functional.grid_sample",
        grid_sample,
        call(x(2, 2, 3, 4), x(2, 2, 3, 2, low=-1.3, high=1.3), align_corners=False),
        call(x(1, 2, 3, 4), x(1, 2, 3, 2), "bilinear", "reflection", True),
        call(x(1, 1, 3, 4), x(1, 2, 3, 2), "nearest", "border", False),
        call(x(1, 1, 4, 3), x(1, 2, 2, 2), "bicubic", "reflection", False),
        call(x(1, 1, 2, 3, 2), x(1, 2, 1, 2, 3, low=-1.3, high=1.3), "bilinear", "border", True),
        bad(ValueError, x(1, 1, 2, 2), x(1, 2, 2, 2), "linear", align_corners=False),
        bad(RuntimeError, x(1, 1, 2, 2), x(1, 2, 2, 3), align_corners=False),
        dtypes=WIDE_FLOATS,
        tolerance=4,
    ),
]
