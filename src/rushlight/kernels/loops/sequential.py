"""Kernels with one loop that must run in order: scatters, scans and `nonzero`."""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.expressions import Symbol
from rushlight.kernels.arithmetic import operations
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Value
from rushlight.kernels.loops.elementwise import Grid, lanes_for, operation_count
from rushlight.kernels.terms import Product, Store, Term, extent_of


@dataclass(frozen=True)
class _SequentialNest:
    """Rows and columns are independent of each other. Only `step` is not."""

    row: Symbol
    step: Symbol
    column: Symbol
    store: Store

    def _grid(self, frame: Frame) -> Grid:
        lanes = lanes_for(frame.k.target, extent_of(self.column), [self.store])
        return Grid(
            frame,
            self.row,
            extent_of(self.column),
            lanes,
            extent_of(self.step) * operation_count([self.store]),
        )

    def task_count(self, frame: Frame) -> Value:
        return self._grid(frame).task_count()


@dataclass(frozen=True)
class ScatterNest(_SequentialNest):
    """A store to looked-up places. Its value may read what earlier steps stored there."""

    def emit_task(self, frame: Frame, task: Value) -> None:
        evaluator, grid = Evaluator(frame), self._grid(frame)
        with grid.rows_of(task) as blocks, frame.loop(self.step):
            evaluator.hoist_stores([self.store])
            for _ in evaluator.vector_blocks(self.column, grid.lanes, *blocks):
                evaluator.store(self.store)


@dataclass(frozen=True)
class ScanNest(_SequentialNest):
    """A store of `total`, the running combination of `element` over the steps."""

    element: Term
    combine: str
    total: Product

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, evaluator, grid, dtype = frame.k, Evaluator(frame), self._grid(frame), self.element.dtype
        wide = dtypes.float64 if dtype.is_floating_point else dtype
        with grid.rows_of(task) as blocks:
            for _ in evaluator.vector_blocks(self.column, grid.lanes, *blocks):
                total = k.variable(k.constant(0, wide, grid.lanes))
                with frame.loop(self.step) as step:
                    element = evaluator.value(self.element).to(wide)
                    combined = operations.apply(k, self.combine, [total.value, element], wide, wide)
                    total.value = k.select(step.equals(0), element, combined)
                    frame.known[self.total] = operations.apply(k, "cast", [total.value], wide, dtype)
                    evaluator.store(self.store)


@dataclass(frozen=True)
class NonzeroNest:
    """The `stores` for each `step` at which `element` is true. `place` counts those steps."""

    step: Symbol
    place: Symbol
    element: Term
    stores: tuple[Store, ...]

    def task_count(self, frame: Frame) -> Value:
        return frame.k.minimum(frame.index(extent_of(self.place) * len(self.stores)), 1)

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, evaluator, lanes = frame.k, Evaluator(frame), frame.k.target.lanes(dtypes.uint8)
        found, count = k.variable(0), frame.index(extent_of(self.place))
        for block in evaluator.vector_blocks(self.step, lanes):
            with frame.scope():  # The stores must not find an index that was computed for the whole block.
                flags = evaluator.value(self.element).broadcast(lanes)
            left = k.variable((flags if evaluator.mask is None else flags & evaluator.mask).packed_bits())
            with k.forever():
                # The count is checked too, since another thread may change an input after it was counted.
                k.leave_if(left.value.equals(0) | (found.value >= count))
                lane = k.intrinsic("ctpop", ~left.value & (left.value - 1))
                with frame.scope({self.step: block * lanes + lane, self.place: found.value}):
                    Evaluator(frame).store(*self.stores)
                left.value &= left.value - 1
                found.value += 1
