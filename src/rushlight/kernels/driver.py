"""The driver: one stage's kernels, and the function that launches them in order."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, maximum
from rushlight.kernels.context import ENTRY_POINT, Slot, Status
from rushlight.kernels.frame import Frame, Nest
from rushlight.kernels.language import POINTER, Module
from rushlight.kernels.target import Target


class StageWriter:
    def __init__(self, target: Target, symbols: Sequence[Symbol]) -> None:
        self.module = Module(target)
        #: The memory that each worker needs to itself, for whichever kernel needs most.
        self.scratch_bytes: Index = 0
        self._symbols = symbols
        self._names: dict[Nest, str] = {}
        self._launches: list[tuple[str, Sequence[int]]] = []

    def launch(self, kind: str, nest: Nest, slots: Sequence[int]) -> str:
        """Add a run of a kernel over the buffers in these slots of the context, and give its name."""
        if nest not in self._names:
            self._names[nest] = f"{kind}_{len(self._names)}"
            self._write_kernel(self._names[nest], nest, len(slots))
        self._launches.append((self._names[nest], slots))
        return self._names[nest]

    def _write_kernel(self, name: str, nest: Nest, buffer_count: int) -> None:
        with self.module.function(f"{name}_tasks", [POINTER], dtypes.int64) as (k, (context,)):
            k.finish(nest.task_count(Frame(k, context, self._symbols)))
        with self.module.function(name, [POINTER, dtypes.int64, dtypes.int64]) as (
            k,
            (context, task, worker),
        ):
            frame = Frame(k, context, self._symbols)
            frame.enter_task(buffer_count, worker)
            nest.emit_task(frame, task)
        self.scratch_bytes = maximum(self.scratch_bytes, frame.scratch_bytes)

    def finish(self, first_block_slot: int, block_bytes: Sequence[Index]) -> None:
        """Write the entry point. The arena holds the blocks, then each worker's scratch memory."""
        # Tables keep the driver's code the same size for a model of any depth.
        starts: list[int] = []
        arguments: list[int] = []
        for _, slots in self._launches:
            starts.append(len(arguments))
            arguments.extend(slots)
        self.module.integer_table("arguments", arguments)
        self.module.integer_table("starts", starts)
        self.module.function_table("kernels", [name for name, _ in self._launches])
        self.module.function_table("counters", [f"{name}_tasks" for name, _ in self._launches])
        parameters = [POINTER, dtypes.int64, dtypes.int64]
        with self.module.function(ENTRY_POINT, parameters, exported=True) as (k, (address, first, stop)):
            frame = Frame(k, address, self._symbols)
            context, free = frame.context, frame.context.pointer_at(Slot.ARENA)
            for number, size in enumerate(block_bytes):
                context.set_pointer(first_block_slot + number, free)
                free += frame.index(size)
            context.set_pointer(Slot.SCRATCH, free)
            context[Slot.SCRATCH_STRIDE] = frame.index(self.scratch_bytes)
            with k.loop(stop, start=first) as launch:
                start = k.address_of("starts", dtypes.int32)[launch].to(dtypes.int64)
                context.set_pointer(Slot.ARGUMENTS, k.address_of("arguments", dtypes.int32) + start)
                kernel = k.address_of("kernels").pointer_at(launch)
                tasks = k.call(k.address_of("counters").pointer_at(launch), context, returns=dtypes.int64)
                k.call(
                    context.pointer_at(Slot.PARALLEL_FOR),
                    context.pointer_at(Slot.POOL),
                    kernel,
                    context,
                    tasks,
                )
                with k.when((context + Slot.CANCEL).atomic_load().differs(0)):
                    context[Slot.STATUS] = Status.CANCELLED
                with k.when(context[Slot.STATUS].differs(Status.OK)):
                    context[Slot.LAUNCH] = launch
                    k.finish()


def write_repeat(module: Module) -> None:
    """`repeat` runs a stage as the body of a loop, and moves its outputs on by a row after each step."""
    parameters = [POINTER] * 4 + [dtypes.int64] * 4
    with module.function("repeat", parameters, dtypes.int64, exported=True) as (k, arguments):
        run, address, condition, row_bytes, launches, count, first_output, output_count = arguments
        context = address.to(dtypes.int64)
        with k.loop(count) as step:
            with k.when(condition[0].equals(0) | context[Slot.STATUS].differs(Status.OK)):
                k.finish(step)
            k.call(run, context, 0, launches)
            with k.loop(output_count) as output:
                context[first_output + output] += row_bytes.to(dtypes.int64)[output]
        k.finish(count)
