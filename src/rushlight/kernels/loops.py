"""The kernel for fused elementwise work."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, ceil_divide, minimum
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame, tasks_wanted
from rushlight.kernels.language import Value
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Store, extent_of, walk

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


@dataclass(frozen=True)
class LoopNest:
    """`for row: for column: stores`, with `column` across the lanes."""

    row: Symbol
    column: Symbol
    stores: tuple[Store, ...]

    def _blocks(self, target: Target) -> tuple[int, Index]:
        lanes = lanes_for(target, extent_of(self.column), self.stores)
        return lanes, ceil_divide(extent_of(self.column), lanes)

    def task_count(self, frame: Frame) -> Value:
        lanes, row_blocks = self._blocks(frame.k.target)
        blocks = extent_of(self.row) * row_blocks
        work = blocks * lanes * operation_count(self.stores)
        return frame.index(minimum(blocks, tasks_wanted(work, LEAST_OPERATIONS)))

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, evaluator = frame.k, Evaluator(frame)
        lanes, blocks = self._blocks(k.target)
        row_blocks = frame.index(blocks)
        # A task is a run of blocks, which may begin and end inside a row.
        start, stop = frame.share(frame.index(extent_of(self.row) * blocks), task, self.task_count(frame))
        evaluator.hoist_stores(self.stores)
        with frame.loop(self.row, start // row_blocks, (stop - 1) // row_blocks + 1) as row:
            evaluator.hoist_stores(self.stores)
            passed = row * row_blocks
            for _ in evaluator.vector_blocks(self.column, lanes, k.maximum(start - passed, 0), stop - passed):
                for store in self.stores:
                    evaluator.store(store)
