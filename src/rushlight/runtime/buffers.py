"""The memory between one call's stages, which grows when the driver asks, and Python's view of it."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.core import dtypes, expressions
from rushlight.core.allocation import ALIGNMENT, LEAST_RECYCLED_BYTES, Bytes, Lease
from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import Array
from rushlight.core.expressions import Symbol
from rushlight.core.graph import TensorLayout
from rushlight.kernels.context import Slot
from rushlight.runtime.memory import address_of
from rushlight.runtime.program import Program


def _memory(size: int) -> tuple[object, int]:
    """Return the owner and the address of aligned memory. A small amount is not worth recycling."""
    if size >= LEAST_RECYCLED_BYTES:
        return (lease := Lease(size)), lease.address
    array = np.empty(size + ALIGNMENT, np.uint8)
    return array, (address_of(array) + ALIGNMENT - 1) & -ALIGNMENT


class Buffers:
    """One call's blocks. Generated code cannot hold strings, so those stay here, by buffer address."""

    def __init__(
        self, program: Program, context: Any, given: Sequence[Array], offsets: Sequence[int], size: int
    ) -> None:
        """`given` are the inputs and the weights. The blocks start out at these offsets in `size` bytes."""
        self._program, self._plan, self._context = program, program.buffers, context
        self._first_capacity = program.code.context.first_capacity
        self._first_address = self._first_capacity + len(offsets)
        self._given = given
        self._shared, address = _memory(size)
        #: By address, the memory of each block that has outgrown its first.
        self._own: dict[int, Lease] = {}
        self._strings: dict[int, Array] = {}
        #: The place in the driver that asked for memory last, and the bytes of each block that it asked for.
        self._stage = 0
        self._untouched: dict[int, int] = {}
        first = self._first_address + self._plan.first_block
        context[first : first + len(offsets)] = [address + offset for offset in offsets]

    def enlarge(self, block: int, size: int, kept: int) -> None:
        """Give a block `size` bytes, and keep its first ones. One that grows again gets room to spare."""
        context, slot = self._context, self._first_address + self._plan.first_block + block
        old, capacity = self._own.pop(context[slot], None), context[self._first_capacity + block]
        if old is not None:
            size = max(size, capacity + capacity // 2)
        if not kept:
            old = None  # Free the old before making the new.
        # None of the memory that one stage asks for counts as used until that stage has run.
        if block in self._untouched or self._stage != context[Slot.RESUME]:
            self._stage, self._untouched = context[Slot.RESUME], {}
        self._untouched[block] = size
        if len(self._untouched) > 1:
            check_memory(sum(self._untouched.values()), "the program")
        new = Lease(size)
        ctypes.memmove(new.address, context[slot], kept)
        self._own[new.address] = new
        context[slot], context[self._first_capacity + block] = new.address, size

    def _address(self, register: int) -> int:
        return self._context[self._first_address + self._plan.buffer_of[register]]

    def _view(self, address: int, shape: Sequence[int], dtype: np.dtype[Any], owners: object) -> Array:
        if not (size := math.prod(shape) * dtype.itemsize):
            return np.empty(shape, dtype)
        return np.asarray(Bytes(address, size, owners)).view(dtype).reshape(shape)

    def read(self, register: int, layout: TensorLayout, sizes: Mapping[Symbol, int]) -> Array:
        """Return a register's tensor, with no copy."""
        buffer, address = self._plan.buffer_of[register], self._address(register)
        shape = [expressions.evaluate(size, sizes) for size in layout[0]]
        if layout[1] is dtypes.string:
            return self._given[buffer] if buffer < len(self._given) else self._strings[address]
        owner = self._given[buffer] if buffer < len(self._given) else self._own.get(address, self._shared)
        return self._view(address, shape, layout[1].numpy, owner)

    def write(self, register: int, array: Array) -> None:
        size, block = 8 if array.dtype == object else array.nbytes, self._plan.block_of(register)
        if block is not None and size > self._context[self._first_capacity + block]:
            self.enlarge(block, size, 0)
        if array.dtype == object:
            self._strings[self._address(register)] = array.copy()
        else:
            np.copyto(self._view(self._address(register), array.shape, array.dtype, None), array)

    def finish(self, outputs: Sequence[Array], sizes: Mapping[Symbol, int]) -> list[Array]:
        """Return all the outputs, given those that were made before the call."""
        made = iter(outputs)
        return [
            next(made) if self._plan.block_of(register) is None else self.read(register, layout, sizes)
            for register, layout in self._program.outputs
        ]
