"""Calling one stage's machine code."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rushlight.core import errors, expressions
from rushlight.core.capacity import check_memory, check_shape
from rushlight.core.dtypes import Array
from rushlight.kernels.context import ENTRY_POINT, HEADER_SLOTS, Slot, Status
from rushlight.kernels.signals import HANDLER_RAISED
from rushlight.runtime.cancellation import current_cancellation
from rushlight.runtime.linking import Library
from rushlight.runtime.memory import (
    Arena,
    address_of,
    borrow_arena,
    check_room,
    give_back_arena,
    result_array,
)
from rushlight.runtime.program import NativeCode
from rushlight.runtime.threads import Pool, repeater
from rushlight.runtime.timeline import current_timeline

# CFUNCTYPE releases the GIL for the call.
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
REMEMBERED_SHAPES = 1024


def dense(array: Array) -> Array:
    """The array as generated code expects it: row-major, and aligned to its elements."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned:
        return array
    check_memory(array.nbytes, "a tensor")  # A broadcast may stand for any amount.
    return np.array(array, order="C")


def check_shapes(code: NativeCode, size_of: Callable[[expressions.Index], int]) -> None:
    """Refuse sizes at which an offset would overflow."""
    for shape, origin in code.shapes:
        try:
            check_shape(list(map(size_of, shape)))
        except errors.RushlightError as error:
            error.locate(origin)
            raise


def _lay_out(code: NativeCode, sizes: tuple[int, ...]) -> tuple[list[tuple[Any, ...]], int, int]:
    """Each output's shape, dtype and bytes; the bytes of the blocks; and those of one thread's scratch."""
    size_of = functools.cache(
        functools.partial(expressions.evaluate, bindings=dict(zip(code.symbols, sizes)))
    )
    check_shapes(code, size_of)
    outputs = [
        (tuple(map(size_of, shape)), dtype.numpy, size_of(expressions.product(shape)) * dtype.itemsize)
        for shape, dtype in code.outputs
    ]
    block_bytes, scratch_bytes = sum(map(size_of, code.block_bytes)), size_of(code.scratch_bytes)
    check_room(sum(count for *_, count in outputs) + block_bytes + scratch_bytes)
    return outputs, block_bytes, scratch_bytes


class NativeFunction:
    """Loaded code. Any number of threads may call it at once."""

    def __init__(self, code: NativeCode, input_count: int, prepared_count: int) -> None:
        self.code = code
        self._library = Library(code.object_code, [ENTRY_POINT])
        self._run = _PROTOTYPE(self._library.address(ENTRY_POINT))
        self._layout = functools.lru_cache(REMEMBERED_SHAPES)(functools.partial(_lay_out, code))
        self._first_prepared = HEADER_SLOTS + len(code.symbols) + input_count
        self._first_output = self._first_prepared + prepared_count
        self._context_type = ctypes.c_int64 * (self._first_output + len(code.outputs) + len(code.block_bytes))

    def blank_context(self, prepared: Sequence[Array]) -> bytes:
        """What every call's context starts as. The caller keeps these arrays alive."""
        context = self._context_type()
        context[self._first_prepared : self._first_output] = [array.ctypes.data for array in prepared]
        return bytes(context)

    def __call__(
        self, blank: bytes, sizes: tuple[int, ...], inputs: Sequence[Array], pool: Pool
    ) -> list[Array]:
        outputs = [result_array(*layout) for layout in self._layout(sizes)[0]]
        inputs = [dense(array) for array in inputs]
        context, arena = self._begin(blank, sizes, inputs, outputs, pool)
        if (timeline := current_timeline()) is None:
            self._run(context, 0, len(self.code.descriptions))
        else:
            timeline.run_launches(self._run, context, self.code, sizes)
        self._end(context, arena, pool)
        return outputs

    def repeat(
        self,
        blank: bytes,
        sizes: tuple[int, ...],
        inputs: Sequence[Array],
        stacks: Sequence[Array],
        count: int,
        condition: Array | None,
        pool: Pool,
    ) -> int:
        """Run up to `count` times, while `condition` holds, each time into the next row of the stacks."""
        inputs = [dense(array) for array in inputs]
        context, arena = self._begin(blank, sizes, inputs, stacks, pool)
        row_bytes = (ctypes.c_int64 * len(stacks))(*(layout[2] for layout in self._layout(sizes)[0]))
        flag = np.ones((), bool) if condition is None else condition
        launches, first = len(self.code.descriptions), self._first_output
        taken = repeater()(
            self._run, context, address_of(flag), row_bytes, launches, count, first, len(stacks)
        )
        self._end(context, arena, pool)
        return taken

    def _begin(
        self,
        blank: bytes,
        sizes: tuple[int, ...],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        pool: Pool,
    ) -> tuple[Any, Arena]:
        _, block_bytes, scratch_bytes = self._layout(sizes)
        arena = borrow_arena(block_bytes + pool.threads * scratch_bytes)
        context = self._context_type.from_buffer_copy(blank)
        context[: Slot.CANCEL] = [arena.address, pool.threads, pool.parallel_for, pool.address]
        context[HEADER_SLOTS : self._first_prepared] = [*sizes, *map(address_of, inputs)]
        context[self._first_output : self._first_output + len(outputs)] = [*map(address_of, outputs)]
        if (cancellation := current_cancellation()) is not None:
            cancellation.watch(context)
        return context, arena

    def _end(self, context: Any, arena: Arena, pool: Pool) -> None:
        give_back_arena(arena)
        if context[Slot.STATUS]:
            if context[Slot.LAST_POLL] == HANDLER_RAISED:
                pool.raise_from_handler()
            raise self._error(context)

    def _error(self, context: Any) -> errors.RushlightError:
        if context[Slot.STATUS] == Status.CANCELLED:
            return errors.TerminatedError("the run was terminated before its end")
        check = self.code.checks[context[Slot.LAUNCH]][context[Slot.CHECK]]
        error = check.failure(context[Slot.STATUS], context[Slot.VALUE], context[Slot.BOUND])
        error.is_clean = context[Slot.LAUNCH] < self.code.launches_before_writes
        return error
