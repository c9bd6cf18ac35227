"""The kernel for fused elementwise work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, ceil_divide, minimum, split_linear
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame, tasks_wanted
from rushlight.kernels.language import Value
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Load, Lookup, Store, extent_of, walk

# Handing a task to another thread costs about as much as this many simple operations.
LEAST_OPERATIONS = 1 << 15


def operation_count(stores: Iterable[Store]) -> int:
    return sum(1 for _ in walk(store.value for store in stores))


def lanes_for(target: Target, extent: Index, stores: Iterable[Store]) -> int:
    """Two registers' worth, so that long chains of arithmetic overlap; less for a short axis."""
    widest = max(
        (store.value.dtype for store in stores), key=lambda dtype: dtype.itemsize, default=dtypes.float32
    )
    native = target.lanes(widest)
    if not isinstance(extent, int):
        return 2 * native
    if extent < native:
        return 1 << max(extent - 1, 0).bit_length()
    return native if extent % (2 * native) == native or extent < 2 * native else 2 * native


class Grid:
    """Rows of blocks of columns, cut into tasks. A task may begin and end inside a row."""

    def __init__(self, frame: Frame, row: Symbol, columns: Index, lanes: int, cost: Index) -> None:
        """`cost` is the number of operations for one column of one row."""
        self.frame, self.row, self.lanes = frame, row, lanes
        self._row_blocks = ceil_divide(columns, lanes)
        self._blocks = extent_of(row) * self._row_blocks
        self._tasks = minimum(self._blocks, tasks_wanted(extent_of(row) * columns * cost, LEAST_OPERATIONS))

    def task_count(self) -> Value:
        return self.frame.index(self._tasks)

    @contextmanager
    def rows_of(self, task: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over a task's rows. The body gets the start and the stop of its blocks in each."""
        frame, k = self.frame, self.frame.k
        row_blocks = frame.index(self._row_blocks)
        start, stop = frame.share(frame.index(self._blocks), task, self.task_count())
        with frame.loop(self.row, start // row_blocks, (stop - 1) // row_blocks + 1) as row:
            yield k.maximum(start - row * row_blocks, 0), k.minimum(stop - row * row_blocks, row_blocks)


@dataclass(frozen=True)
class LoopNest:
    """`for row: for column: stores`, with `column` across the lanes."""

    row: Symbol
    column: Symbol
    stores: tuple[Store, ...]

    def _grid(self, frame: Frame) -> Grid:
        lanes = lanes_for(frame.k.target, extent_of(self.column), self.stores)
        if self._gathers():  # Its time goes into loading lanes, so a second register would only add code.
            lanes = min(lanes, frame.k.target.lanes(dtypes.float32))
        return Grid(frame, self.row, extent_of(self.column), lanes, operation_count(self.stores))

    def _gathers(self) -> bool:
        """Return whether some load finds its lanes at no fixed stride."""
        return any(
            (isinstance(term, Lookup) and self.column in term.index.symbols)
            or (isinstance(term, Load) and split_linear(term.offset, self.column) is None)
            for term in walk(store.value for store in self.stores)
        )

    def task_count(self, frame: Frame) -> Value:
        return self._grid(frame).task_count()

    def emit_task(self, frame: Frame, task: Value) -> None:
        Evaluator(frame).hoist_stores(self.stores)
        with self._grid(frame).rows_of(task) as blocks:
            self._emit_blocks(frame, *blocks)

    def emit_rows(self, frame: Frame, first: Value, stop: Value) -> None:
        Evaluator(frame).hoist_stores(self.stores)
        with frame.loop(self.row, first, stop):
            self._emit_blocks(frame)

    def _emit_blocks(self, frame: Frame, start: Value | int = 0, stop: Value | None = None) -> None:
        evaluator = Evaluator(frame)
        evaluator.hoist_stores(self.stores)
        for _ in evaluator.vector_blocks(self.column, self._grid(frame).lanes, start, stop):
            evaluator.store(*self.stores)
