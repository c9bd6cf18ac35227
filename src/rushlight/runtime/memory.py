"""Aligned memory, and the arenas that calls borrow."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rushlight.core.dtypes import Array
from rushlight.kernels.context import ALIGNMENT

# An idle arena larger than this is given back once a call needs less than a quarter of it.
_KEPT_BYTES = 256 << 20


def aligned_bytes(count: int) -> Array:
    raw = np.empty(count + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + count]


def aligned_arrays(types: Sequence[tuple[tuple[int, ...], np.dtype[np.generic]]]) -> list[Array]:
    """Empty arrays in one allocation, which is large enough for NumPy to ask for huge pages."""
    counts = [math.prod(shape) * dtype.itemsize for shape, dtype in types]
    starts = np.cumsum([0, *(-(-count // ALIGNMENT) * ALIGNMENT for count in counts)]).tolist()
    memory = aligned_bytes(starts[-1])
    return [
        memory[start : start + count].view(dtype).reshape(shape)
        for (shape, dtype), start, count in zip(types, starts, counts)
    ]


class Arena:
    """Working memory for one call at a time. All programs share the idle ones, which are warm."""

    __slots__ = ("_memory", "address", "size")

    def __init__(self, size: int) -> None:
        self._memory = aligned_bytes(size)
        self.address = self._memory.ctypes.data
        self.size = size


_idle: list[Arena] = []


def borrow_arena(size: int) -> Arena:
    try:
        arena = _idle.pop()
    except IndexError:
        return Arena(size)
    if size <= arena.size <= max(4 * size, _KEPT_BYTES):
        return arena
    del arena  # Free the old before making the new.
    return Arena(size)


give_back_arena = _idle.append
