"""Reading a large array a block at a time, so that a question about it needs no copy and can stop early."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rushlight.core.dtypes import Array

_BLOCK = 4096


def float_blocks(array: Array) -> Iterator[tuple[int, Array]]:
    """Yield the elements in row-major order as float64, each block with the position of its first."""
    for start in range(0, array.size, _BLOCK):
        yield start, array.flat[start : start + _BLOCK].astype(np.float64)
