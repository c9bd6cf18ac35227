"""Kernels that do nothing but multiply, or nothing but read, to find out what the machine can do.

Each is a task for `parallel_for`, over a context whose header is followed by the `ProbeSlot`s.
"""

from __future__ import annotations

import enum
import functools
import operator

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.kernels.context import HEADER_SLOTS
from rushlight.kernels.language import POINTER, Module, dots

PROBE = "probe"
#: Vectors that one step of reading loads, each into a sum of its own.
READ_VECTORS = 8
#: A task keeps its result this many bytes from the next, so that none is dead code or shares a line.
RESULT_BYTES = 128

_TASK = [POINTER, dtypes.int64, dtypes.int64]


class ProbeSlot(enum.IntEnum):
    REPEATS = HEADER_SLOTS
    RESULTS = enum.auto()
    MEMORY = enum.auto()
    #: How much of the memory each task reads: a whole number of steps.
    TASK_BYTES = enum.auto()


def write_multiplying(module: Module, dtype: DType) -> int:
    """Independent chains of multiply-adds in registers. Gives how many one repeat does.

    `dtype` is that of a product's left operand, which tells which instructions multiply it. uint4 stands
    for bytes whose products are summed in 16 bits.
    """
    rows, vectors = module.target.tiles[0]
    narrow = (dots.WORDS, dots.BFLOAT16, dots.integer_dot(module.target, has_small_weights=True))
    is_short = dtype is dtypes.uint4
    dot = dots.SMALL_BYTES if is_short else next((dot for dot in narrow if dot.left is dtype), None)
    dtype = dot.sums if dot else dtype
    lanes = module.target.lanes(dtype)
    with module.function(PROBE, _TASK, exported=True) as (k, (address, task, _)):
        slots = address.to(dtypes.int64)
        result = (slots.pointer_at(ProbeSlot.RESULTS) + task * RESULT_BYTES).to(dtype)
        factor = slots.pointer_at(ProbeSlot.MEMORY, dtype).load(lanes)
        # Different starts keep LLVM from merging the chains, and each depends on its factor too.
        sums = [k.variable(factor + number) for number in range(rows * vectors)]
        with k.loop(slots[ProbeSlot.REPEATS]):
            for total in sums:
                if is_short:
                    pairs = dots.SMALL_BYTES.pairs(total.value, factor)
                    total.value = dots.reinterpreted(
                        dots.reinterpreted(total.value, dtypes.int16) + pairs, dtype
                    )
                elif dot:
                    total.value = dot.add_to(
                        total.value, *(x.bits_as(dtypes.int32) for x in (total.value, factor))
                    )
                else:
                    total.value = k.multiply_add(total.value, factor, factor)
        result.store(functools.reduce(operator.add, (total.value for total in sums)))
    return len(sums) * lanes * (dot.group if dot else 1)


def write_reading(module: Module) -> None:
    """Each task goes through its own part of the memory, once for each repeat."""
    lanes = module.target.lanes(dtypes.int32)
    with module.function(PROBE, _TASK, exported=True) as (k, (address, task, _)):
        slots = address.to(dtypes.int64)
        result = (slots.pointer_at(ProbeSlot.RESULTS) + task * RESULT_BYTES).to(dtypes.int32)
        memory = (slots.pointer_at(ProbeSlot.MEMORY) + task * slots[ProbeSlot.TASK_BYTES]).to(dtypes.int32)
        # One core keeps more lines in flight on several streams than on one.
        stream = slots[ProbeSlot.TASK_BYTES] // (dtypes.int32.itemsize * READ_VECTORS // 2)
        sums = [k.variable(k.constant(0, dtypes.int32, lanes)) for _ in range(READ_VECTORS)]
        with k.loop(slots[ProbeSlot.REPEATS]), k.loop(stream, step=2 * lanes) as position:
            for number, total in enumerate(sums):
                total.value += (memory + (stream * (number // 2) + position + number % 2 * lanes)).load(lanes)
        result.store(functools.reduce(operator.add, (total.value for total in sums)))
