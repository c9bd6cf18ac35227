"""The memory of a KV cache, and the tokens that it holds."""

from __future__ import annotations

import math
import mmap
from collections.abc import Sequence

import numpy as np

from rushlight.core import dtypes
from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import OutOfMemoryError
from rushlight.llm.cache import Network

_FIRST_CAPACITY = 1024


def _untouched_zeros(shape: Sequence[int], dtype: DType) -> Array:
    """Return zeros that take memory only where they are written. NumPy's would ask for huge pages."""
    count = math.prod(shape)
    try:
        pages = mmap.mmap(-1, max(count * dtype.itemsize, 1), access=mmap.ACCESS_COPY)
    except OSError as error:
        raise OutOfMemoryError(f"the system refuses a KV cache of shape {tuple(shape)}") from error
    return np.frombuffer(pages, np.uint8, count * dtype.itemsize).view(dtype.numpy).reshape(shape)


class Storage:
    """One generation uses it at a time."""

    def __init__(self, network: Network, batch: int, least_capacity: int) -> None:
        self._context, self._used = network.context, 0
        self.capacity = self._capacity_for(least_capacity)
        self.ids = np.zeros((batch, self.capacity), np.int64)
        #: Each layer's keys and values, [batch, heads, capacity, width].
        self._arrays = [
            _untouched_zeros((batch, heads, self.capacity, width), network.cache_dtype)
            for heads, width in network.cache_shapes
            for _ in ("keys", "values")
        ]
        #: If it has one row: how many positions are complete, and how many of those were read as a prompt.
        self.length = self.prompt_length = 0
        #: The network's `regime` when they were computed.
        self.regime: object = None
        self._position_bytes = sum(array.nbytes for array in self._arrays) // self.capacity

    def _capacity_for(self, total: int) -> int:
        return max(min(max(2 * total, _FIRST_CAPACITY), self._context), total)

    def reserve(self, total: int) -> bool:
        """Make room for this many positions in each row. Return whether the arrays have been replaced."""
        if total > self._used:
            check_memory((total - self._used) * self._position_bytes, "the KV cache")
        used, self._used = self._used, max(self._used, total)
        if total <= self.capacity:
            return False
        capacity = self._capacity_for(total)
        for number, old in enumerate(
            self._arrays
        ):  # One at a time, so that two caches never stand side by side.
            new = _untouched_zeros((*old.shape[:2], capacity, old.shape[3]), dtypes.from_numpy(old.dtype))
            new[:, :, :used] = old[:, :, :used]
            self._arrays[number] = new
        self.ids, self.capacity = np.pad(self.ids, ((0, 0), (0, capacity - self.capacity))), capacity
        return True

    def rows(self, start: int, stop: int) -> list[Array]:
        """Return views of the ids, and of each layer's keys and values."""
        return [array[start:stop] for array in (self.ids, *self._arrays)]

    def move_row(self, source: int, destination: int) -> None:
        self.ids[destination] = self.ids[source]
        for array in self._arrays:
            array[destination, :, : self._used] = array[source, :, : self._used]

    def shared_length(self, ids: Sequence[int]) -> int:
        """Return how many of these ids the first row starts with."""
        count = min(len(ids), self.length)
        (differences,) = np.nonzero(self.ids[0, :count] != ids[:count])
        return int(differences[0]) if differences.size else count
