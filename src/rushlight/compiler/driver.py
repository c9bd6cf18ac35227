"""Writing the driver: the generated function that takes a program's steps.

It runs branches, loops, size reads and guards itself. When it needs something of the host it returns with a
request, and goes on from there when it is called again. So all its state is in the context, and it needs no
callback. A back end's subclass writes the steps that touch tensors.
"""

from __future__ import annotations

import abc
import functools
import operator
from collections.abc import Iterable

from rushlight.core import dtypes, expressions
from rushlight.core.capacity import MOST_ELEMENTS
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Index, Symbol
from rushlight.kernels.context import ENTRY_POINT, Slot, Status
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import POINTER, Module, Value
from rushlight.runtime import steps
from rushlight.runtime.program import ContextLayout, PlacedShapes

_GREATEST = (1 << 63) - 1
# Below this, an estimate in float64 shows that a sum has not wrapped round.
_SURELY_FITS = 2.0**63 - 2.0**40


class _SaturatingFrame(Frame):
    """Evaluates sizes that came from data, and so may be anything. One past int64 becomes its end."""

    def index(self, index: Index) -> Value:
        k = self.k
        if isinstance(index, int):
            return k.index(max(-_GREATEST, min(index, _GREATEST)))
        wrapped = super().index(index)
        if index == expressions.atoms_of(index)[0].expression:
            return wrapped
        estimate = k.constant(0, dtypes.float64)
        for monomial, scale in index.terms.items():
            factors = (self.atom(atom).to(dtypes.float64) for atom in monomial)
            estimate += functools.reduce(operator.mul, factors, k.constant(scale, dtypes.float64))
        return k.select(abs(estimate) < _SURELY_FITS, wrapped, k.select(estimate < 0, -_GREATEST, _GREATEST))


class DriverWriter(abc.ABC):
    def __init__(self, module: Module, layout: ContextLayout) -> None:
        self.module, self.layout = module, layout
        #: What the driver may return for.
        self.stops: list[object] = []
        self.symbol_slots = layout.symbol_slots()

    def write(self, program: Iterable[steps.Step]) -> None:
        with self.module.function(ENTRY_POINT, [POINTER], exported=True) as (self.k, (address,)):
            self.context = address.to(dtypes.int64)
            self.context[Slot.STATUS] = Status.OK
            with self.k.resumable(self.context[Slot.RESUME]) as self._places:
                self._write_steps(program)

    # What a back end writes

    @abc.abstractmethod
    def write_stage(self, stage: steps.Stage) -> None:
        """Run a stage's kernels."""

    @abc.abstractmethod
    def scalar(self, register: int, dtype: DType) -> Value:
        """Return a tensor's only element."""

    @abc.abstractmethod
    def begin_loop(self, loop: steps.Loop) -> None:
        """Make the stacks ready, for a loop that may take no step."""

    @abc.abstractmethod
    def begin_step(self, loop: steps.Loop) -> None:
        """Give each row its memory."""

    @abc.abstractmethod
    def end_step(self, loop: steps.Loop) -> None:
        """Have the states that change their shapes trade places with their next values."""

    @abc.abstractmethod
    def end_loop(self, loop: steps.Loop) -> None:
        """Complete the stacks."""

    # Helpers for back ends

    def frame(self, sizes: Iterable[Index], kind: type[Frame] = Frame) -> Frame:
        """Return a frame for these sizes. It must not be used across a request."""
        symbols = sorted({symbol for size in sizes for symbol in expressions.symbols_of(size)})
        values = {x: self.context[self.symbol_slots[x]] for x in symbols if x in self.symbol_slots}
        return kind(self.k, self.context, values)

    def size(self, size: Index) -> Value:
        return self.frame([size], _SaturatingFrame).index(size)

    def stop_number(self, reason: object) -> int:
        self.stops.append(reason)
        return len(self.stops) - 1

    def stop(self, status: Status, number: int) -> None:
        self.context[Slot.STATUS] = status
        self.context[Slot.CHECK] = number
        self.k.finish()

    def retry_from_here(self) -> None:
        """Make this the place where the driver goes on, if what follows returns with a request."""
        self.context[Slot.RESUME] = self.k.mark(self._places)

    def ask_host(self, request: object) -> None:
        self.context[Slot.RESUME] = len(self._places)
        self.stop(Status.NEEDS_HOST, self.stop_number(request))
        self.k.mark(self._places)

    def check_shapes(self, shapes: PlacedShapes) -> None:
        """Stop where an offset could overflow. After this, sizes of these shapes need no saturation."""
        if not shapes:
            return
        k, frame = self.k, self.frame((size for shape, _ in shapes for size in shape), _SaturatingFrame)
        spans = {
            size: k.maximum(frame.index(size), 1).to(dtypes.float64)  # An empty tensor still has strides.
            for size in dict.fromkeys(size for shape, _ in shapes for size in shape)
        }
        counts = (functools.reduce(operator.mul, (spans[size] for size in shape)) for shape, _ in shapes)
        with k.when(functools.reduce(k.maximum, counts) > MOST_ELEMENTS):
            self.stop(Status.TOO_LARGE, self.stop_number(shapes))

    # Control flow

    def _write_steps(self, block: Iterable[steps.Step]) -> None:
        k, context = self.k, self.context
        for step in block:
            match step:
                case steps.Stage():
                    self.write_stage(step)
                case steps.HostStep():
                    self.ask_host(step)
                case steps.ReadSize():
                    context[Slot.VALUE] = size = self.scalar(step.source, dtypes.int64)
                    self._fail_when(size < 0, Status.GUARD_FAILED, step)
                    self._set(step.symbol, size)
                case steps.SetSizes():
                    for symbol, value in [(symbol, self.size(size)) for symbol, size in step.sizes]:
                        self._set(symbol, value)
                case steps.Require():
                    value = self.size(step.guard.difference)
                    fails = {"==": value.differs, "!=": value.equals, ">=": value.__lt__}[step.guard.relation]
                    self._fail_when(fails(0), Status.GUARD_FAILED, step)
                case steps.Untraced():
                    self.stop(Status.GUARD_FAILED, self.stop_number(step))
                case steps.Limit():
                    context[Slot.VALUE] = size = self.size(step.symbol.expression)
                    context[Slot.BOUND] = bound = k.maximum(self.size(step.bound), 0)
                    self._fail_when(size > bound, Status.PAST_BOUND, step)
                case steps.Branch():
                    for taken in k.branches(self.scalar(step.condition, dtypes.bool)):
                        self._write_steps(step.then if taken else step.otherwise)
                case steps.Loop():
                    self._write_loop(step)
                case steps.Once():
                    with k.when(self.size(step.counter.expression).equals(1)):
                        self.write_stage(step.stage)

    def _set(self, symbol: Symbol, value: Value | int) -> None:
        self.context[self.symbol_slots[symbol]] = value

    def _fail_when(self, condition: Value, status: Status, step: steps.Step) -> None:
        with self.k.when(condition):
            self.stop(status, self.stop_number(step))

    def _write_loop(self, loop: steps.Loop) -> None:
        k, counter = self.k, loop.counter.expression
        self._set(loop.counter, 0)
        self.begin_loop(loop)
        with k.forever():
            k.leave_if(self.size(counter) >= self.size(loop.length))
            if loop.condition is not None:
                k.leave_if(~self.scalar(loop.condition, dtypes.bool))
            self._set(loop.counter, self.size(counter) + 1)
            self._write_steps(loop.limits)
            self.begin_step(loop)
            self._write_steps(loop.body)
            self.end_step(loop)
        self.end_loop(loop)
