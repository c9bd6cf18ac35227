"""Aligned memory, the arenas that calls borrow, and the memory of their results."""

from __future__ import annotations

import ctypes
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import Array
from rushlight.core.errors import OutOfMemoryError
from rushlight.kernels.context import ALIGNMENT

# An idle arena larger than this is given back once a call needs less than a quarter of it.
_KEPT_BYTES = 256 << 20


def dense(array: Array) -> Array:
    """Return the array as generated code expects it: row-major, and aligned to its elements."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned:
        return array
    check_memory(array.nbytes, "a tensor")  # A broadcast may stand for any amount.
    return np.array(array, order="C")


def aligned_bytes(count: int, *, reused: int = 0) -> Array:
    """`reused` bytes that the process holds may be freed while these are filled."""
    check_memory(count, "the program", reused=reused)
    try:
        raw = np.empty(count + ALIGNMENT, np.uint8)
    except MemoryError as error:
        raise OutOfMemoryError(f"the system refuses the program {count:,} bytes of memory") from error
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + count]


def aligned_arrays(
    types: Sequence[tuple[tuple[int, ...], np.dtype[np.generic]]], *, reused: int = 0
) -> list[Array]:
    """Empty arrays in one allocation, which is large enough for NumPy to ask for huge pages."""
    counts = [math.prod(shape) * dtype.itemsize for shape, dtype in types]
    starts = np.cumsum([0, *(-(-count // ALIGNMENT) * ALIGNMENT for count in counts)]).tolist()
    memory = aligned_bytes(starts[-1], reused=reused)
    return [
        memory[start : start + count].view(dtype).reshape(shape)
        for (shape, dtype), start, count in zip(types, starts, counts)
    ]


class Arena:
    """A block of working memory. All programs share the idle ones, which are warm."""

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


# From this size up, the C library tends to give freed memory back to the system, and each page of the
# next result then costs a fault. So such results reuse each other's memory, up to a limit.
_LEAST_RECYCLED_BYTES = 1 << 17
_MOST_SPARE_BYTES = 128 << 20


class _Spares:
    """Idle blocks by size. A race between threads can only miscount them, until they are next dropped."""

    def __init__(self) -> None:
        self._blocks: defaultdict[int, list[Arena]] = defaultdict(list)
        self._bytes = 0

    def take(self, size: int) -> Arena:
        step = 1 << (size.bit_length() - 4)  # Sizes within an eighth of each other share blocks.
        size = -(-size // step) * step
        try:
            block = self._blocks[size].pop()
        except IndexError:
            return Arena(size)
        self._bytes -= size
        return block

    def keep(self, block: Arena) -> None:
        if self._bytes + block.size > _MOST_SPARE_BYTES:
            self._blocks, self._bytes = defaultdict(list), 0
        if block.size <= _MOST_SPARE_BYTES:
            self._blocks[block.size].append(block)
            self._bytes += block.size


_spares = _Spares()


class Lease:
    """Memory that is recycled when this object goes. As an array's base, it goes with the last view."""

    __slots__ = ("__array_interface__", "_block", "_spares", "address")

    def __init__(self, size: int) -> None:
        self._block = _spares.take(max(size, ALIGNMENT))
        self._spares, self.address = _spares, self._block.address
        self.__array_interface__ = {
            "data": (self.address, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }

    def __del__(self) -> None:
        if hasattr(self, "_spares"):  # Not if there was no memory to be had.
            self._spares.keep(self._block)


def result_array(shape: tuple[int, ...], dtype: np.dtype[np.generic], size: int) -> Array:
    """An empty array of `size` bytes."""
    if size < _LEAST_RECYCLED_BYTES:
        return np.empty(shape, dtype)
    return np.asarray(Lease(size)).view(dtype).reshape(shape)


def check_room(byte_count: int) -> None:
    """Check that all of a call's memory fits, since none of it counts as used until the call has begun."""
    check_memory(byte_count, "the program", reused=sum(arena.size for arena in _idle[-1:]))


_word_at = ctypes.c_size_t.from_address
_OBJECT_HEADER = object.__basicsize__


def address_of(array: Array) -> int:
    """Read the field after the object's header, as `PyArray_DATA` does. `array.ctypes` is far slower."""
    assert isinstance(array, np.ndarray)
    return _word_at(id(array) + _OBJECT_HEADER).value
