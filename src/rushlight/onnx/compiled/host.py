"""Running one program of a compiled file. The numbers and names here are the format's, and never change."""

from __future__ import annotations

import ctypes
import functools
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.core import dtypes, errors, forks
from rushlight.core.allocation import ALIGNMENT, Bytes, Lease, result_array
from rushlight.core.dtypes import Array
from rushlight.kernels.context import HANDLER_RAISED
from rushlight.onnx.descriptions import as_dicts
from rushlight.runtime.cancellation import current_cancellation
from rushlight.runtime.linking import Library
from rushlight.runtime.memory import address_of, borrow_arena, check_room, dense, give_back_arena
from rushlight.runtime.threads import Pool

# The context's slots. Five come first: the arena, its bytes, the threads, `parallel_for` and its pool.
_STATUS, _LAUNCH, _CHECK, _VALUE, _BOUND, _POLL = 6, 7, 8, 9, 10, 14
_BAD_INDEX, _ZERO_DIVISOR, _CANCELLED, _UNMET, _TOO_LARGE = 1, 2, 3, 5, 7
_NEEDS_ARENA, _NEEDS_BLOCK = 8, 9

#: The errors of a failed check, by their names in the file.
CHECK_ERRORS: dict[str, type[errors.RushlightError]] = {
    "argument": errors.ArgumentError,
    "index": errors.IndexRangeError,
    "shape": errors.ShapeError,
}
_OPERATIONS: dict[str, Any] = {
    "+": sum,
    "*": math.prod,
    "//": lambda pair: pair[0] // pair[1] if pair[1] else 0,
    "min": min,
    "max": max,
}

_REMEMBERED_SHAPES = 1024
# The next call at the same sizes starts with the blocks that this one asked for, up to this size.
# Beside the work on a larger one, asking again costs nothing.
_MOST_REMEMBERED_BYTES = 1 << 20
# CFUNCTYPE releases the GIL for the call.
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Unmet(str):
    """The assumption that keeps a program from serving a call."""


def _evaluate(formula: Any, slots: Any) -> int:
    if type(formula) is int:
        return formula
    if formula[0] == "slot":
        return slots[formula[1]]
    return _OPERATIONS[formula[0]]([_evaluate(operand, slots) for operand in formula[1:]])


def _layout(output: Mapping[str, Any], slots: Any) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """Return the shape, the dtype and the bytes."""
    shape, dtype = tuple(_evaluate(x, slots) for x in output["shape"]), dtypes.named(output["dtype"]).numpy
    return shape, dtype, math.prod(shape) * dtype.itemsize


class _Start:
    """What calls at some sizes start with. The driver asks for any memory that it lacks."""

    def __init__(self, context: Any, outputs: list[Any], block_count: int) -> None:
        self.context = bytes(context)
        #: The layout of each output, or None for one that is in a block.
        self.outputs = [None if output["in_block"] else _layout(output, context) for output in outputs]
        self.arena_bytes, self.capacities = 0, [0] * block_count
        check_room(sum(layout[2] for layout in self.outputs if layout))


class LoadedProgram:
    """Any number of threads may run it at once."""

    def __init__(self, table: Array, sections: Mapping[int, Array]) -> None:
        self._table = json.loads(table.tobytes())
        self._sections = sections
        #: For each random stream that it takes after the inputs: its number, or None for the default one.
        self.streams: list[int | None] = self._table["streams"]
        self._input_slots = [each["slot"] for each in self._table["inputs"]]
        self._output_slots = [each["slot"] for each in self._table["outputs"]]
        self._context_type = ctypes.c_int64 * self._table["slots"]
        self._start = functools.lru_cache(_REMEMBERED_SHAPES)(self._bind)

    def explain(self) -> str:
        return self._sections[self._table["explanation"]].tobytes().decode()

    @forks.cached_property
    def _driver(self) -> Any:
        first, *others = (self._sections[number].tobytes() for number in self._table["code"])
        library = Library(first, ["run"], others)
        driver: Any = _PROTOTYPE(library.address("run"))
        driver.library = library  # The code is unloaded with it.
        return driver

    def _bind(self, shapes: tuple[tuple[int, ...], ...]) -> _Start | Unmet:
        table, sizes = self._table, dict[int, int]()
        for declared, shape in zip(table["inputs"], shapes):
            pattern = declared["shape"]
            if len(pattern) != len(shape) or any(
                size != (expected if type(expected) is int else sizes.setdefault(expected[1], size))
                for expected, size in zip(pattern, shape)
            ):
                return Unmet(declared["text"])
        for formula, text in table["conditions"]:
            if _evaluate(formula, sizes) < 0:
                return Unmet(text)
        context = self._context_type()
        for slot, size in sizes.items():
            context[slot] = size
        for slot, section in table["weights"]:
            context[slot] = address_of(self._sections[section])
        return _Start(context, table["outputs"], len(table["blocks"]))

    def run(self, inputs: Sequence[Array], pool: Pool) -> list[Any] | Unmet:
        """Return the model's outputs. A program that gives `Unmet` has written to no input."""
        start = self._start(tuple([array.shape for array in inputs]))
        if isinstance(start, Unmet):
            return start
        context = self._context_type.from_buffer_copy(start.context)
        inputs = [dense(array) for array in inputs]
        outputs = [layout and result_array(*layout) for layout in start.outputs]
        for slot, array in zip(self._input_slots + self._output_slots, inputs + outputs):
            if array is not None:
                context[slot] = address_of(array)
        blocks = _Blocks(self._table["blocks"], context, start.capacities) if start.capacities else None
        self._drive(context, start, blocks, pool)
        if context[_STATUS] == _UNMET:
            return Unmet(self._table["stops"][context[_CHECK]])
        if context[_STATUS]:
            raise self._failure(context)
        if blocks:
            declared = self._table["outputs"]
            outputs = [blocks.take(each) if x is None else x for each, x in zip(declared, outputs)]
        return _assemble(self._table["results"], outputs, self._table["strings"])

    def _drive(self, context: Any, start: _Start, blocks: Any, pool: Pool) -> None:
        if (cancellation := current_cancellation()) is not None:
            cancellation.watch(context)
        driver, arena = self._driver, borrow_arena(start.arena_bytes)
        context[:5] = [arena.address, arena.size, pool.threads, pool.parallel_for, pool.address]
        driver(context)
        while (status := context[_STATUS]) in (_NEEDS_ARENA, _NEEDS_BLOCK):
            if status == _NEEDS_ARENA:
                del arena  # Free the old before making the new.
                arena = borrow_arena(context[_VALUE])
                context[:2] = [arena.address, arena.size]
                start.arena_bytes = context[_VALUE]
            else:
                blocks.enlarge(context[_CHECK], context[_VALUE], context[_BOUND])
            driver(context)
        give_back_arena(arena)
        if context[_POLL] == HANDLER_RAISED:
            pool.raise_from_handler()

    def _failure(self, context: Any) -> errors.RushlightError:
        status = context[_STATUS]
        if status == _CANCELLED:
            return errors.TerminatedError("the run was terminated before its end")
        if status == _TOO_LARGE:
            return errors.OutOfMemoryError("a tensor is past the limit of 2**48 elements")
        check = self._table["checks"][context[_LAUNCH]][context[_CHECK]]
        error: errors.RushlightError
        if status == _BAD_INDEX:
            error = errors.index_out_of_range(context[_VALUE], context[_BOUND])
        elif status == _ZERO_DIVISOR:
            error = errors.division_by_zero()
        else:
            error = CHECK_ERRORS[check["error"]](check["message"])
        error.locate(check["place"])
        return error


class _Blocks:
    """One call's memory between stages. A loop may swap two blocks, so their owners go by address."""

    def __init__(self, table: list[Any], context: Any, capacities: list[int]) -> None:
        self._table, self._context, self._next_capacities = table, context, capacities
        capacities = capacities.copy()  # Other threads may raise them meanwhile.
        *offsets, size = itertools.accumulate(capacities, initial=0)
        self._shared, self._own = Lease(size), dict[int, Lease]()
        for block, offset, capacity in zip(table, offsets, capacities):
            context[block["slot"]], context[block["capacity"]] = self._shared.address + offset, capacity

    def enlarge(self, number: int, size: int, kept: int) -> None:
        """Give a block `size` bytes, and keep its first ones. One that grows again gets room to spare."""
        context, block = self._context, self._table[number]
        old = self._own.pop(context[block["slot"]], None)
        if old is not None:
            size = max(size, context[block["capacity"]] * 3 // 2)
        if not kept:
            old = None  # Free the old before making the new.
        new = Lease(size)
        ctypes.memmove(new.address, context[block["slot"]], kept)
        self._own[new.address] = new
        context[block["slot"]], context[block["capacity"]] = new.address, size
        if size <= _MOST_REMEMBERED_BYTES and not block["is_output"]:
            self._next_capacities[number] = size + -size % ALIGNMENT

    def take(self, output: Mapping[str, Any]) -> Array:
        """Return an output that lies in a block, with no copy."""
        shape, dtype, size = _layout(output, self._context)
        if not size:
            return np.empty(shape, dtype)
        address = self._context[output["slot"]]
        owner = self._own.get(address, self._shared)
        return np.asarray(Bytes(address, size, owner)).view(dtype).reshape(shape)


def _assemble(result: Any, outputs: list[Any], strings: list[str]) -> Any:
    """Return the value that a result describes."""
    if type(result) is int:
        return outputs[result]
    if type(result) is list:
        return [_assemble(part, outputs, strings) for part in result]
    if result is None:
        return None
    if "strings" in result:
        codes = outputs[result["strings"]]
        return np.array([strings[code] for code in codes.flat], object).reshape(codes.shape)
    keys = tuple(result["labels"]) if "labels" in result else _assemble(result["keys"], outputs, strings)
    return as_dicts(keys, _assemble(result["values"], outputs, strings))
