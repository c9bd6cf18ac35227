"""Aligned memory, and the recycling of that of large results."""

from __future__ import annotations

import ctypes
import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.core import gpu
from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import Array
from rushlight.core.errors import OutOfMemoryError

#: Of the arena, of everything in it, and of packed weights: one cache line, and the widest vector.
ALIGNMENT = 64


def aligned_bytes(count: int, *, reused: int = 0) -> Array:
    """`reused` bytes that the process holds may be freed while these are filled."""
    check_memory(count, "the program", reused=reused)
    try:
        raw = np.empty(count + ALIGNMENT, np.uint8)
    except MemoryError as error:
        raise OutOfMemoryError(f"the system refuses the program {count:,} bytes of memory") from error
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + count]


def release_free_memory() -> None:
    """Give the system back the spare blocks, and what glibc keeps of many small, freed allocations."""
    _spares.drop()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


class Arena:
    """A block of working memory. All programs share the idle ones, which are warm."""

    __slots__ = ("_memory", "address", "size")

    def __init__(self, size: int) -> None:
        self._memory = aligned_bytes(size)
        self.address = self._memory.ctypes.data
        self.size = size


# From this size up, the C library tends to give freed memory back to the system, and each page of the
# next result then costs a fault. So such results reuse each other's memory, up to a limit.
LEAST_RECYCLED_BYTES = 1 << 17
_MOST_SPARE_BYTES = 128 << 20


class Spares:
    """Idle blocks by size. A race between threads can only miscount them, until they are next dropped.

    A loop that feeds its results back frees as much as it holds, so that much more may lie idle, for as long
    as no new block is needed.
    """

    def __init__(self, *, keeps_peak: bool = False) -> None:
        """One that `keeps_peak` may also hold the most that was ever in use, as a training step needs."""
        self._keeps_peak, self._peak_bytes = keeps_peak, 0
        self._blocks: defaultdict[int, list[Arena]] = defaultdict(list)
        self._bytes = self._leased_bytes = 0

    def take(self, size: int) -> Arena:
        step = 1 << (size.bit_length() - 4)  # Sizes within an eighth of each other share blocks.
        size = -(-size // step) * step
        block = self._pop(size)
        if block is None:
            self._pop(size - step)  # A result that grows has no more use for this.
            self._drop_beyond(_MOST_SPARE_BYTES + max(self._peak_bytes - self._leased_bytes, 0) - size)
            block = Arena(size)
        self._leased_bytes += size
        if self._keeps_peak:
            self._peak_bytes = max(self._peak_bytes, self._leased_bytes)
        return block

    def drop(self) -> None:
        self._blocks, self._bytes = defaultdict(list), 0

    def keep(self, block: Arena) -> None:
        self._leased_bytes -= block.size
        most = _MOST_SPARE_BYTES + max(self._leased_bytes, self._peak_bytes)
        self._drop_beyond(most - block.size)
        if block.size <= most:
            self._blocks[block.size].append(block)
            self._bytes += block.size

    def _pop(self, size: int) -> Arena | None:
        try:
            block = self._blocks[size].pop()
        except IndexError:
            return None
        self._bytes -= size
        return block

    def _drop_beyond(self, most: int) -> None:
        if self._bytes > most:
            self.drop()


_spares = Spares()


class Bytes:
    """Shows memory to NumPy, and keeps its owner alive."""

    __slots__ = ("__array_interface__", "_owner", "address")

    def __init__(self, address: int, size: int, owner: Any) -> None:
        self.address, self._owner = address, owner
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }


class Lease(Bytes):
    """Memory that is recycled when this object goes. As an array's base, it goes with the last view."""

    __slots__ = ("_spares",)

    def __init__(self, size: int, spares: Spares | None = None) -> None:
        spares = spares or _spares
        block = spares.take(max(size, ALIGNMENT))
        super().__init__(block.address, size, block)
        self._spares = spares

    def __del__(self) -> None:
        if hasattr(self, "_spares"):  # Not if there was no memory to be had.
            self._spares.keep(self._owner)


def result_array(shape: tuple[int, ...], dtype: np.dtype[np.generic], size: int) -> Array:
    """An empty array of `size` bytes."""
    if size < LEAST_RECYCLED_BYTES:
        return np.empty(shape, dtype)
    return np.asarray(Lease(size)).view(dtype).reshape(shape)


def empty_like(array: Array, shape: Sequence[int]) -> Array:
    """Return an empty row-major array of this shape, with the dtype and on the device of `array`."""
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OT":  # Strings are not plain bytes.
        return gpu.library_of(array).empty(tuple(shape), array.dtype)
    return result_array(tuple(shape), array.dtype, math.prod(shape) * array.itemsize)
