"""This machine's limits of arithmetic and bandwidth, measured with generated code on the pool's threads."""

from __future__ import annotations

import ctypes
import itertools
import math
import time
from collections.abc import Sequence

import numpy as np

from rushlight.core import dtypes
from rushlight.core.allocation import aligned_bytes
from rushlight.core.dtypes import Array, DType
from rushlight.kernels import machine_code, probes
from rushlight.kernels.context import HANDLER_RAISED, HEADER_SLOTS, Slot
from rushlight.kernels.language import Module
from rushlight.kernels.target import host_target
from rushlight.runtime.linking import Library
from rushlight.runtime.threads import pool

_PARALLEL_FOR = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
# What one thread does in one trial: about a millisecond's worth, beside which waking it costs little.
_MULTIPLYING_REPEATS = 1 << 19
_LEAST_READ_BYTES = 1 << 25
_MOST_PART_BYTES = 1 << 24
_TRIALS = 5
# No cache is this large, so a larger working set is read no slower.
_MOST_WORKING_BYTES = 1 << 30


class Probe:
    def __init__(self, module: Module) -> None:
        self._library = Library(machine_code.object_code(str(module), module.target), [probes.PROBE])

    def seconds(self, repeats: int, parts: Sequence[Array], task_bytes: int = 0) -> float:
        """Return the time to go through the parts, with one task of each for every thread.

        Each part counts with its best of a few trials. A longer stretch would seldom be left undisturbed.
        """
        workers, best = pool(), [math.inf] * len(parts)
        self.results = aligned_bytes(workers.threads * probes.RESULT_BYTES)
        arguments = [repeats, self.results.ctypes.data, 0, task_bytes]
        context = np.array([0] * HEADER_SLOTS + arguments, np.int64)
        parallel_for, task = _PARALLEL_FOR(workers.parallel_for), self._library.address(probes.PROBE)
        for _, (number, part) in itertools.product(range(_TRIALS), enumerate(parts)):
            context[probes.ProbeSlot.MEMORY] = part.ctypes.data
            start = time.perf_counter()
            parallel_for(workers.address, task, context.ctypes.data, workers.threads)
            best[number] = min(best[number], time.perf_counter() - start)
            if context[Slot.LAST_POLL] == HANDLER_RAISED:
                workers.raise_from_handler()
        return sum(best)


class Machine:
    """Each question is measured afresh, since a machine's speed drifts."""

    def __init__(self) -> None:
        self._target = host_target()
        self._multiplying: dict[DType, tuple[Probe, int]] = {}
        module = Module(self._target)
        probes.write_reading(module)
        self._reading = Probe(module)
        self._memory = aligned_bytes(0)

    def multiply_adds_per_second(self, dtype: DType = dtypes.float32) -> float:
        if dtype not in self._multiplying:
            module = Module(self._target)
            count = probes.write_multiplying(module, dtype)
            self._multiplying[dtype] = Probe(module), count
        probe, count = self._multiplying[dtype]
        factors = np.full(self._target.vector_bytes, 0.5 if dtype.is_floating_point else 1, dtype.numpy)
        return pool().threads * count * _MULTIPLYING_REPEATS / probe.seconds(_MULTIPLYING_REPEATS, [factors])

    def bytes_per_second(self, working_bytes: int) -> float:
        """How fast the threads together read this much memory, over and over."""
        threads, step = pool().threads, probes.READ_VECTORS * self._target.vector_bytes
        working_bytes = min(working_bytes, _MOST_WORKING_BYTES)
        count = -(-working_bytes // (threads * _MOST_PART_BYTES))
        # An odd number of steps keeps the streams out of each other's cache sets.
        task_bytes = (working_bytes // (count * threads * step) | 1) * step
        if self._memory.size < (size := count * threads * task_bytes):
            self._memory = aligned_bytes(size)
            self._memory[:] = 1  # Pages that were never written are all one page.
        repeats = -(-_LEAST_READ_BYTES // task_bytes) if count == 1 else 1
        return (
            size * repeats / self._reading.seconds(repeats, np.split(self._memory[:size], count), task_bytes)
        )
