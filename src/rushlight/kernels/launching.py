"""A program's kernels for the CPU, and the function that launches a run of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol
from rushlight.kernels.context import Slot, Status
from rushlight.kernels.frame import Frame, Nest, Starting
from rushlight.kernels.language import POINTER, Kernel, Module, Pointer, Value

#: `void launch(context, int64 stop)` runs the launches from the context's LAUNCH up to `stop`.
LAUNCHER = "launch"


class _Size(Value):
    """A symbol's value, which is loaded only if the kernel uses it.

    A launch's arguments give its slot. So kernels that differ only in which symbols they use share code.
    """

    __slots__ = ("_context", "_loaded", "_symbol", "_used")

    def __init__(self, context: Pointer, symbol: Symbol, used: dict[Symbol, int]) -> None:
        """`used` numbers the kernel's symbols, in the order in which they are first needed."""
        self.kernel, self.dtype, self.lanes = context.kernel, dtypes.int64, 1
        self._context, self._symbol, self._used, self._loaded = context.to(dtypes.int64), symbol, used, ""

    @property
    def text(self) -> str:  # type: ignore[override]
        if not self._loaded:
            number = self._used.setdefault(self._symbol, len(self._used))
            with self.kernel.at_entry():
                slot = self._context.pointer_at(Slot.ARGUMENTS, dtypes.int32)[-1 - number]
                self._loaded = self._context[slot.to(dtypes.int64)].text
        return self._loaded


def _frame(k: Kernel, context: Pointer, symbols: Iterable[Symbol], used: dict[Symbol, int]) -> Frame:
    return Frame(k, context, {symbol: _Size(context, symbol, used) for symbol in symbols})


class WrittenKernel(NamedTuple):
    #: For people, and numbered through the program.
    name: str
    #: The functions that run a task, and that count the tasks.
    function: str
    counter: str
    symbols: tuple[Symbol, ...]
    #: What each worker needs to itself.
    scratch_bytes: Index


class KernelWriter:
    """Writes each distinct kernel once, whichever stages use it."""

    def __init__(self, module: Module) -> None:
        self.module = module
        #: The name for people of each function that runs a kernel's tasks.
        self.names: dict[str, str] = {}
        self._kernels: dict[Nest, WrittenKernel] = {}
        #: Each launch's kernel, and the slots of its sizes and of its buffers.
        self._launches: list[tuple[WrittenKernel, Sequence[int], Sequence[int]]] = []

    def launch(
        self, kind: str, nest: Nest, slots: Sequence[int], symbols: Mapping[Symbol, int]
    ) -> WrittenKernel:
        """Add a run of a kernel over the buffers in these slots of the context."""
        if (kernel := self._kernels.get(nest)) is None:
            kernel = self._kernels[nest] = self._write_kernel(kind, nest, len(slots), symbols)
        self._launches.append((kernel, [symbols[symbol] for symbol in kernel.symbols], slots))
        return kernel

    def _write_kernel(
        self, kind: str, nest: Nest, buffer_count: int, symbols: Iterable[Symbol]
    ) -> WrittenKernel:
        module, used = self.module, dict[Symbol, int]()
        with module.function("count_tasks", [POINTER], dtypes.int64) as (k, (context,)):
            frame = _frame(k, context, symbols, used)
            if isinstance(nest, Starting):
                frame.find_buffers(buffer_count)
                with frame.scope():
                    nest.emit_start(frame)
            k.finish(nest.task_count(frame))
        counter = module.name_by_content("count_tasks")
        with module.function(f"{kind}_task", [POINTER, dtypes.int64, dtypes.int64]) as (
            k,
            (context, task, worker),
        ):
            frame = _frame(k, context, symbols, used)
            frame.enter_task(buffer_count, worker)
            nest.emit_task(frame, task)
        function = module.name_by_content(f"{kind}_task")
        name = self.names.setdefault(function, f"{kind}_{len(self.names)}")
        return WrittenKernel(name, function, counter, tuple(used), frame.scratch_bytes)

    def finish(self) -> None:
        """Write the launcher. Tables keep its code the same size for a model of any depth."""
        starts: list[int] = []
        arguments: list[int] = []
        for _, sizes, buffers in self._launches:
            arguments.extend(reversed(sizes))
            starts.append(len(arguments))
            arguments.extend(buffers)
        self.module.integer_table("arguments", arguments)
        self.module.integer_table("starts", starts)
        self.module.function_table("kernels", [kernel.function for kernel, _, _ in self._launches])
        self.module.function_table("counters", [kernel.counter for kernel, _, _ in self._launches])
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
