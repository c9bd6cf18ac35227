"""A function's view of its context: sizes, buffers, scratch memory and errors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

from rushlight.core import dtypes, expressions
from rushlight.core.allocation import ALIGNMENT
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Atom, Index, Operation, Symbol
from rushlight.kernels.context import Slot, Status
from rushlight.kernels.language import Kernel, Pointer, Value

#: The number of threads, for use in index expressions. Having an extent keeps it apart from users' symbols.
THREADS = Symbol("threads", extent=1 << 20)

# More tasks than threads lets a fast worker take over from a slow one.
TASKS_PER_THREAD = 4
# With this many for each thread, one more or less makes little difference.
PLENTY_OF_TASKS = 16
# A run can be stopped only between tasks, so none is more than this many times the least: some milliseconds.
_LONGEST_TASK = 2048


def tasks_wanted(work: Index, least_work: int, per_thread: int = TASKS_PER_THREAD) -> Index:
    """How many tasks to cut `work` into, when less than `least_work` is not worth handing over."""
    for_threads = expressions.minimum(work // least_work, THREADS.expression * per_thread)
    return expressions.maximum(for_threads, work // (least_work * _LONGEST_TASK) + 1)


class Nest(Protocol):
    """A kernel, described as data. Equal descriptions share one piece of code."""

    def task_count(self, frame: Frame) -> Value:
        """How many independent tasks the work is cut into. It is 0 if there is nothing to write."""

    def emit_task(self, frame: Frame, task: Value) -> None:
        """Write the code of one task."""


@runtime_checkable
class Multiplying(Protocol):
    """A nest that multiplies matrices."""

    def multiply_adds(self) -> tuple[Index, DType]:
        """How many its method needs, not counting those that fill a tile, and their operands' dtype."""


@runtime_checkable
class Starting(Protocol):
    """A nest whose tasks share some state."""

    def emit_start(self, frame: Frame) -> None:
        """Write what the calling thread does before any task starts."""


class Frame:
    """Evaluates index expressions. What it has computed is remembered until its scope ends."""

    def __init__(self, k: Kernel, context: Pointer, sizes: Mapping[Symbol, Value]) -> None:
        """`sizes` has the value of each symbol that the function may use."""
        self.k = k
        self.context = context.to(dtypes.int64)
        #: How much of its own memory each worker needs for what `scratch` has handed out.
        self.scratch_bytes: Index = 0
        self.known: dict[Any, Value] = {THREADS: self.context[Slot.THREADS], **sizes}
        self._buffers: list[Pointer] = []

    def find_buffers(self, buffer_count: int) -> None:
        slots = self.context.pointer_at(Slot.ARGUMENTS, dtypes.int32)
        self._buffers = [
            self.context.pointer_at(slots[number].to(dtypes.int64)) for number in range(buffer_count)
        ]

    def enter_task(self, buffer_count: int, worker: Value) -> None:
        self.find_buffers(buffer_count)
        self.worker = worker
        self._scratch = self.context.pointer_at(Slot.SCRATCH) + worker * self.context[Slot.SCRATCH_STRIDE]

    def buffer(self, number: int, dtype: DType) -> Pointer:
        return self._buffers[number].to(dtype)

    @contextmanager
    def with_buffers(self, buffers: list[Pointer]) -> Iterator[None]:
        """Open a scope for the code of another nest, which numbers its buffers in its own way."""
        outer, self._buffers = self._buffers, buffers
        with self.scope():
            yield
        self._buffers = outer

    def scratch(self, dtype: DType, count: Index) -> Pointer:
        """Aligned memory that only this worker uses."""
        start = self._scratch + self.index(self.scratch_bytes)
        self.scratch_bytes += expressions.round_up(count * dtype.itemsize, ALIGNMENT)
        return start.to(dtype)

    def zeros(self, dtype: DType, count: Index, zero: int = 0) -> Pointer:
        """Scratch memory filled with zeros, or a zero point: what a table of addresses has for padding."""
        lanes = self.k.target.lanes(dtype)
        zeros = self.scratch(dtype, count + lanes)
        with self.k.loop(self.index(count), step=lanes) as position:
            (zeros + position).store(self.k.constant(zero, dtype, lanes))
        return zeros

    def fail(self, status: Status, check: int, value: Value | int = 0, bound: Value | int = 0) -> None:
        """End the task. The first to fail says why."""
        with self.k.when((self.context + Slot.STATUS).atomic_replace(Status.OK, status)):
            self.context[Slot.CHECK] = check
            self.context[Slot.VALUE] = value
            self.context[Slot.BOUND] = bound
        self.k.finish()

    def stop_if_cancelled(self) -> None:
        """For a task that cannot be cut short enough. It costs a call, so keep it off the hot path."""
        k, context = self.k, self.context
        with k.when(self.worker.equals(0)):
            k.call(context.pointer_at(Slot.PARALLEL_FOR), context.pointer_at(Slot.POOL), context, context, 0)
        with k.when((context + Slot.CANCEL).atomic_load().differs(0)):
            k.finish()

    @contextmanager
    def scope(self, bindings: Mapping[Any, Value] | None = None) -> Iterator[None]:
        outer = self.known
        self.known = {**outer, **bindings} if bindings else outer.copy()
        yield
        self.known = outer

    @contextmanager
    def loop(self, variable: Symbol, start: Value | int = 0, stop: Value | None = None) -> Iterator[Value]:
        """Run `variable` over its extent, or over a part of it."""
        assert variable.extent is not None
        with (
            self.k.loop(self.index(variable.extent) if stop is None else stop, start=start) as position,
            self.scope({variable: position}),
        ):
            yield position

    def cases(self, margin: Index) -> Iterator[bool]:
        """Branch on whether a margin is at least 0. If it is a number, only that side is written."""
        yield from [margin >= 0] if isinstance(margin, int) else self.k.branches(self.index(margin) >= 0)

    def share(self, total: Value, part: Value, parts: Value) -> tuple[Value, Value]:
        """The start and the stop of one of `parts` nearly equal parts of `total`."""
        return total * part // parts, total * (part + 1) // parts

    def index(self, index: Index) -> Value:
        if isinstance(index, int):
            return self.k.index(index)
        total: Value | None = None
        products = [self._product(monomial, scale) for monomial, scale in sorted(index.terms.items())]
        for product in sorted(products, key=lambda product: product.lanes):  # Add scalars as scalars.
            total = product if total is None else total + product
        assert total is not None
        return total

    def _product(self, monomial: tuple[Atom, ...], scale: int) -> Value:
        result = self.k.index(scale)
        for factor in sorted(map(self.atom, monomial), key=lambda factor: factor.lanes):
            result = factor if result.text == "1" else result * factor
        return result

    def atom(self, atom: Atom) -> Value:
        if atom not in self.known:
            assert isinstance(atom, Operation), f"{atom} is not bound"
            self.known[atom] = self._operation(atom)
        return self.known[atom]

    def _operation(self, operation: Operation) -> Value:
        k, left, right = self.k, self.index(operation.left), self.index(operation.right)
        if operation.kind != "floor_divide":
            return (k.minimum if operation.kind == "min" else k.maximum)(left, right)
        if not isinstance(operation.right, int):
            right = k.maximum(right, 1)  # A size of 0 leaves nothing to do, but must not trap.
        elif operation.right.bit_count() == 1:
            return left >> (operation.right.bit_length() - 1)
        if expressions.is_nonnegative(operation.left):
            return (left.to(dtypes.uint64) // right.to(dtypes.uint64)).to(dtypes.int64)
        sign = left >> 63  # For x < 0, floor(x / d) is ~(~x / d).
        return ((left ^ sign).to(dtypes.uint64) // right.to(dtypes.uint64)).to(dtypes.int64) ^ sign
