"""The kernel for reductions over the same axes, with the elementwise work around them.

A row is swept once for each level of reductions that depend on one another: three times for a
softmax or a layer norm. The lanes run along the row if it is contiguous, and across rows if not.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, ceil_divide, product, symbols_of
from rushlight.kernels.arithmetic import operations
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Kernel, Value
from rushlight.kernels.loops.elementwise import Grid, lanes_for, operation_count
from rushlight.kernels.terms import Apply, Choice, Load, Lookup, Product, Reduce, Store, Term, extent_of, walk
from rushlight.primitives.reductions import identity

_COMBINE = {
    "reduce_sum": "add",
    "reduce_product": "multiply",
    "reduce_max": "maximum",
    "reduce_min": "minimum",
}

# A float32 sum moves to float64 after this many steps, so its error does not grow with the length.
_STEPS_IN_FLOAT32 = 256
# Between looks at the cancel flag: some milliseconds.
_STEPS_BETWEEN_LOOKS = 1 << 18


class Total:
    """One reduction in progress, with a partial result in each lane."""

    def __init__(self, k: Kernel, term: Reduce, lanes: int, steps: Index) -> None:
        self.k, self.term = k, term
        self.dtype = operations.register_dtype(term.dtype)
        self.neutral = k.constant(identity(term.name, self.dtype), self.dtype, lanes)
        self.partial = k.variable(self.neutral)
        is_long = not isinstance(steps, int) or steps > _STEPS_IN_FLOAT32
        is_sum = term.name == "reduce_sum" and self.dtype is dtypes.float32
        self.carried = k.variable(k.constant(0, dtypes.float64, lanes)) if is_long and is_sum else None

    def _combine(self, left: Value, right: Value) -> Value:
        return operations.apply(self.k, _COMBINE[self.term.name], [left, right], self.dtype, self.dtype)

    def add(self, value: Value, mask: Value | None, step: Value) -> None:
        value = value if mask is None else self.k.select(mask, value, self.neutral)
        self.partial.value = self._combine(value, self.partial.value)
        if self.carried is not None:
            with self.k.when(((step + 1) & (_STEPS_IN_FLOAT32 - 1)).equals(0)):
                self.carried.value += self.partial.value.to(dtypes.float64)
                self.partial.value = self.neutral

    def result(self, *, fold_lanes: bool, gather: Callable[..., Value] | None = None) -> Value:
        """`gather(value, combine)` combines the partial results of the threads that share a row."""
        total = self.partial.value
        if self.carried is not None:
            total += self.carried.value.to(self.dtype)
        while fold_lanes and total.lanes > 1:
            total = self._combine(*total.halves())
        total = gather(total, self._combine) if gather else total
        if self.dtype is self.term.dtype:
            return total
        return operations.apply(self.k, "cast", [total], self.dtype, self.term.dtype)


class Sweeps:
    """The passes over one row that compute some terms and every reduction under them."""

    def __init__(
        self, frame: Frame, reduced: Sequence[Symbol], roots: Sequence[Term], lanes: int, *, along: bool
    ):
        self.frame, self.reduced, self.lanes, self.along = frame, reduced, lanes, along
        extents = [extent_of(variable) for variable in reduced]
        self.steps = product([*extents[:-1], ceil_divide(extents[-1], lanes)] if along else extents)
        self.levels: dict[Term, int] = {}
        for term in walk(roots):
            below = max((self.levels[operand] for operand in term.operands), default=0)
            self.levels[term] = below + isinstance(term, Reduce)

    def _varies(self, term: Term) -> bool:
        return not term.symbols.isdisjoint(self.reduced)

    def _is_worth_keeping(self, term: Term) -> bool:
        """Whether reading it back in a later sweep is cheaper than computing it again."""
        if not isinstance(term, Apply):
            return isinstance(term, Choice | Lookup)
        varying = [operand for operand in term.operands if self._varies(operand)]
        is_simple = term.name in ("add", "subtract", "multiply", "multiply_add")
        return not (is_simple and len(varying) == 1 and isinstance(varying[0], Load | Product))

    def _plan_keeping(self, sweeps: list[list[Term]]) -> dict[Term, int]:
        """The terms that a later sweep reads back, each with the sweep that computes it."""
        computed: dict[Term, int] = {}
        kept: dict[Term, int] = {}
        for number, roots in enumerate(sweeps):
            pending, seen = list(roots), set()
            while pending:
                term = pending.pop()
                if term in seen or not self._varies(term):
                    continue
                seen.add(term)
                if computed.setdefault(term, number) < number and self._is_worth_keeping(term):
                    kept[term] = computed[term]
                elif isinstance(term, Apply):
                    pending.extend(term.operands)
        return kept

    def _steps(self, evaluator: Evaluator, roots: list[Term]) -> Iterator[Value]:
        """The loops over the row. The body gets the number of the step."""
        k = self.frame.k
        step, next_look = k.variable(0), k.variable(_STEPS_BETWEEN_LOOKS)
        # One axis is seldom longer than memory, but the product of several may stand for hours of work.
        may_be_long = len(self.reduced) > 1 and not (
            isinstance(self.steps, int) and self.steps < _STEPS_BETWEEN_LOOKS
        )
        with ExitStack() as loops:
            for variable in self.reduced:
                if variable is self.reduced[-1] and may_be_long:
                    with k.when(step.value >= next_look.value):
                        next_look.value = step.value + _STEPS_BETWEEN_LOOKS
                        self.frame.stop_if_cancelled()
                if variable is self.reduced[-1] and self.along:
                    break
                evaluator.hoist(roots)
                loops.enter_context(self.frame.loop(variable))
            if self.along:
                evaluator.hoist(roots)
            for _ in evaluator.vector_blocks(self.reduced[-1], self.lanes) if self.along else [None]:
                yield step.value
                step.value += 1

    def emit(
        self,
        evaluator: Evaluator,
        outputs: Sequence[tuple[Term, Callable[[], None]]],
        begin_step: Callable[[], None] = lambda: None,
    ) -> None:
        """Sweep the row. Each output is a term, and what to do with it at every element."""
        frame, k = self.frame, self.frame.k
        count = max(self.levels.values()) + 1
        reductions = [
            [term for term, level in self.levels.items() if isinstance(term, Reduce) and level == number + 1]
            for number in range(count)
        ]
        finished = [
            [output for output in outputs if self.levels[output[0]] == number] for number in range(count)
        ]
        sweeps = [
            [*(term.body for term in totals), *(term for term, _ in done)]
            for totals, done in zip(reductions, finished)
        ]
        kept = self._plan_keeping(sweeps)
        memory = {
            term: frame.scratch(operations.register_dtype(term.dtype), self.steps * self.lanes)
            for term in kept
        }
        widths: dict[Term, int] = {}  # What is the same in every lane must come back as a scalar.
        for number, roots in enumerate(sweeps):
            if not roots:
                continue
            totals = [Total(k, term, self.lanes, self.steps) for term in reductions[number]]
            with frame.scope():
                for step in self._steps(evaluator, roots):
                    begin_step()
                    for term in (term for term, sweep in kept.items() if sweep < number):
                        frame.known[term] = (memory[term] + step * self.lanes).load(widths[term])
                    for term in (term for term, sweep in kept.items() if sweep == number):
                        value = evaluator.value(term)
                        (memory[term] + step * self.lanes).store(value)
                        widths[term] = value.lanes
                    for total in totals:
                        total.add(
                            evaluator.value(total.term.body), evaluator.mask if self.along else None, step
                        )
                    for _, finish in finished[number]:
                        finish()
            for total in totals:
                frame.known[total.term] = total.result(fold_lanes=self.along)


@dataclass(frozen=True)
class RowNest:
    """For each `row`, and each `column` if there is one, sweeps over the `reduced` variables."""

    row: Symbol
    #: The variable across the lanes. Without one, the last of `reduced` is.
    column: Symbol | None
    reduced: tuple[Symbol, ...]
    stores: tuple[Store, ...]

    def _lanes(self, frame: Frame) -> int:
        return lanes_for(frame.k.target, extent_of(self.column or self.reduced[-1]), self.stores)

    def _grid(self, frame: Frame) -> Grid:
        cost = product(map(extent_of, self.reduced)) * operation_count(self.stores)
        return Grid(frame, self.row, extent_of(self.column) if self.column else 1, self._lanes(frame), cost)

    def task_count(self, frame: Frame) -> Value:
        return self._grid(frame).task_count()

    def emit_task(self, frame: Frame, task: Value) -> None:
        with self._grid(frame).rows_of(task) as blocks:
            self._emit_blocks(frame, *blocks)

    def emit_rows(self, frame: Frame, first: Value, stop: Value) -> None:
        with frame.loop(self.row, first, stop):
            self._emit_blocks(frame)

    def _emit_blocks(self, frame: Frame, start: Value | int = 0, stop: Value | None = None) -> None:
        evaluator, lanes = Evaluator(frame), self._lanes(frame)
        evaluator.hoist([], [store.offset for store in self.stores])
        for _ in evaluator.vector_blocks(self.column, lanes, start, stop) if self.column else [None]:
            self._emit_row(evaluator, lanes)

    def _emit_row(self, evaluator: Evaluator, lanes: int) -> None:
        roots = [store.value for store in self.stores]
        sweeps = Sweeps(evaluator.frame, self.reduced, roots, lanes, along=self.column is None)
        each = [store for store in self.stores if not symbols_of(store.offset).isdisjoint(self.reduced)]
        sweeps.emit(evaluator, [(store.value, functools.partial(evaluator.store, store)) for store in each])
        for store in self.stores:
            if store not in each:
                evaluator.store(store)
