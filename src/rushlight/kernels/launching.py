"""A program's kernels for the CPU, and the function that launches a run of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol
from rushlight.kernels.context import Slot, Status
from rushlight.kernels.frame import Frame, Nest, Starting
from rushlight.kernels.language import POINTER, Module

#: `void launch(context, int64 stop)` runs the launches from the context's LAUNCH up to `stop`.
LAUNCHER = "launch"


class KernelWriter:
    """Writes each distinct kernel once, whichever stages use it."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._kernels: dict[Nest, tuple[str, Index]] = {}
        self._launches: list[tuple[str, Sequence[int]]] = []

    def __len__(self) -> int:
        return len(self._kernels)

    def launch(
        self, kind: str, nest: Nest, slots: Sequence[int], symbols: Mapping[Symbol, int]
    ) -> tuple[str, Index]:
        """Add a run of a kernel over the buffers in these slots of the context.

        Return its name, and the bytes that each worker needs to itself.
        """
        if nest not in self._kernels:
            name = f"{kind}_{len(self._kernels)}"
            self._kernels[nest] = name, self._write_kernel(name, nest, len(slots), symbols)
        self._launches.append((self._kernels[nest][0], slots))
        return self._kernels[nest]

    def _write_kernel(self, name: str, nest: Nest, buffer_count: int, symbols: Mapping[Symbol, int]) -> Index:
        with self.module.function(f"{name}_tasks", [POINTER], dtypes.int64) as (k, (context,)):
            frame = Frame(k, context, symbols)
            if isinstance(nest, Starting):
                frame.find_buffers(buffer_count)
                with frame.scope():
                    nest.emit_start(frame)
            k.finish(nest.task_count(frame))
        parameters = [POINTER, dtypes.int64, dtypes.int64]
        with self.module.function(name, parameters) as (k, (context, task, worker)):
            frame = Frame(k, context, symbols)
            frame.enter_task(buffer_count, worker)
            nest.emit_task(frame, task)
        return frame.scratch_bytes

    def finish(self) -> None:
        """Write the launcher. Tables keep its code the same size for a model of any depth."""
        starts: list[int] = []
        arguments: list[int] = []
        for _, slots in self._launches:
            starts.append(len(arguments))
            arguments.extend(slots)
        self.module.integer_table("arguments", arguments)
        self.module.integer_table("starts", starts)
        self.module.function_table("kernels", [name for name, _ in self._launches])
        self.module.function_table("counters", [f"{name}_tasks" for name, _ in self._launches])
        with self.module.function(LAUNCHER, [POINTER, dtypes.int64]) as (k, (address, stop)):
            context = address.to(dtypes.int64)
            with k.forever():
                launch, pause = context[Slot.LAUNCH], context[Slot.PAUSE]
                with k.when(pause.differs(0) & (pause <= launch + 1)):
                    context[Slot.STATUS] = Status.PAUSED
                    k.finish()
                k.leave_if(launch >= stop)
                start = k.address_of("starts", dtypes.int32)[launch].to(dtypes.int64)
                context.set_pointer(Slot.ARGUMENTS, k.address_of("arguments", dtypes.int32) + start)
                kernel = k.address_of("kernels").pointer_at(launch)
                tasks = k.call(k.address_of("counters").pointer_at(launch), context, returns=dtypes.int64)
                pool = context.pointer_at(Slot.POOL)
                k.call(context.pointer_at(Slot.PARALLEL_FOR), pool, kernel, context, tasks)
                with k.when((context + Slot.CANCEL).atomic_load().differs(0)):
                    context[Slot.STATUS] = Status.CANCELLED
                with k.when(context[Slot.STATUS].differs(Status.OK)):
                    k.finish()
                context[Slot.LAUNCH] = launch + 1
            context[Slot.PAUSE] = k.minimum(context[Slot.PAUSE], 1)
