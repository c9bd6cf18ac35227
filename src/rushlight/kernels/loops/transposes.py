"""Transposing through the registers, and the elementwise kernel that changes a tensor's layout."""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.expressions import Symbol
from rushlight.kernels.arithmetic.shuffles import transposed
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import POINTER, Kernel, Pointer, Value
from rushlight.kernels.loops.elementwise import Grid, operation_count
from rushlight.kernels.terms import Product, Store, Term, extent_of


def transpose(
    k: Kernel, source: Pointer, destination: Pointer, rows: Value | int, columns: Value | int
) -> None:
    """Transpose a dense matrix whose two sizes are multiples of the target's lanes."""
    dtype, lanes = source.dtype, k.target.lanes(source.dtype)
    name = f"transpose_{dtype.name}"
    if name not in k.module.definitions:
        with k.module.function(name, [POINTER, POINTER, dtypes.int64, dtypes.int64]) as (inner, arguments):
            given, result, height, width = arguments
            with inner.loop(height, step=lanes) as top, inner.loop(width, step=lanes) as left:
                square = [
                    (given.to(dtype) + ((top + row) * width + left)).load(lanes) for row in range(lanes)
                ]
                for row, vector in enumerate(transposed(square)):
                    (result.to(dtype) + ((left + row) * height + top)).store(vector)
    k.call(name, source, destination, rows, columns)


# Elements in each direction of a tile. Both sides use whole cache lines, and it fits the first level.
_TILE_ACROSS = 64
_TILE_COLUMNS = 16


@dataclass(frozen=True)
class TransposingNest:
    """Elementwise work whose reads are contiguous along `across`, and whose store is along `column`."""

    row: Symbol
    across: Symbol
    column: Symbol
    element: Term
    #: What `store` stores: the element, once its tile has been turned.
    turned: Product
    store: Store

    def _grid(self, frame: Frame) -> Grid:
        cost = extent_of(self.column) * (operation_count([Store(0, 0, self.element)]) + 2)
        return Grid(frame, self.row, extent_of(self.across), _TILE_ACROSS, cost)

    def task_count(self, frame: Frame) -> Value:
        return self._grid(frame).task_count()

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, evaluator, dtype = frame.k, Evaluator(frame), self.element.dtype
        lanes = k.target.lanes(dtype)
        tile, turned = (frame.scratch(dtype, _TILE_ACROSS * _TILE_COLUMNS) for _ in range(2))
        columns, breadth = frame.index(extent_of(self.column)), frame.index(extent_of(self.across))
        with (
            self._grid(frame).rows_of(task) as (first_tile, stop_tile),
            k.loop(stop_tile * _TILE_ACROSS, start=first_tile * _TILE_ACROSS, step=_TILE_ACROSS) as top,
        ):
            evaluator.hoist([self.element], [self.store.offset])
            bottom = k.minimum(top + _TILE_ACROSS, breadth)
            height = (bottom - top + (lanes - 1)) & -lanes
            with k.loop(columns, step=_TILE_COLUMNS) as left:
                right = k.minimum(left + _TILE_COLUMNS, columns)
                with frame.loop(self.column, left, right) as column:
                    evaluator.hoist([self.element])
                    line = tile + ((column - left) * height - top)
                    for block in evaluator.vector_blocks(
                        self.across, lanes, top // lanes, (top + height) // lanes
                    ):
                        (line + block * lanes).store(evaluator.value(self.element).broadcast(lanes))
                transpose(k, tile, turned, _TILE_COLUMNS, height)
                with frame.loop(self.across, top, bottom) as across:
                    line = turned + ((across - top) * _TILE_COLUMNS - left)
                    blocks = left // lanes, (left + _TILE_COLUMNS) // lanes
                    for block in evaluator.vector_blocks(self.column, lanes, *blocks):
                        frame.known[self.turned] = (line + block * lanes).load(lanes)
                        evaluator.store(self.store)
