"""The kernel for small recurrent layers, which takes every step of the sequence in one launch.

The rows of a batch never read each other, and nor do the two directions of a layer. So a task is a few rows
of one direction, from the first step to the last, and threads never wait for each other.
"""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.dtypes import DType, float32
from rushlight.core.expressions import Index, Symbol, ceil_divide, maximum, minimum
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import THREADS, Frame
from rushlight.kernels.language import POINTER, Kernel, Module, Pointer, Value
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.nest import LEAST_MULTIPLICATIONS
from rushlight.kernels.terms import Load, Store, extent_of

_STEPS_BETWEEN_POLLS = 1 << 6
# The tiles of one task share each panel while it is in the first-level cache.
_MOST_TILES = 4


@dataclass(frozen=True)
class SweepNest:
    """Elementwise work along each row."""

    column: Symbol
    stores: tuple[Store, ...]


@dataclass(frozen=True)
class StepProduct:
    """The rows times a packed matrix. `left` and `sums` are the first elements of a row."""

    engine: TileEngine
    left: Load
    left_stride: int
    depth: int
    panels_buffer: int
    columns: int
    sums: Load
    sums_stride: int


@dataclass(frozen=True)
class CellNest:
    """One direction: what stores its first states, and the parts of a step in their order."""

    starts: tuple[SweepNest, ...]
    parts: tuple[SweepNest | StepProduct, ...]


@dataclass(frozen=True)
class RecurrenceNest:
    step: Symbol
    row: Symbol
    cells: tuple[CellNest, ...]

    @property
    def _products(self) -> list[StepProduct]:
        return [part for cell in self.cells for part in cell.parts if isinstance(part, StepProduct)]

    @property
    def _tile_rows(self) -> int:
        """The most rows of a tile."""
        rows, fitting = extent_of(self.row), min(product.engine.rows for product in self._products)
        return max(min(rows, fitting), 1) if isinstance(rows, int) else fitting

    @property
    def _row_parts(self) -> Index:
        """As few as keep the threads busy, since each part reads all the weights in every step."""
        rows = extent_of(self.row)
        for_threads = ceil_divide(THREADS.expression, len(self.cells))
        worthwhile = self.multiply_adds()[0] // (LEAST_MULTIPLICATIONS * len(self.cells))
        least = ceil_divide(rows, _MOST_TILES * self._tile_rows)
        return maximum(least, minimum(rows, minimum(for_threads, worthwhile)))

    def multiply_adds(self) -> tuple[Index, DType]:
        in_row = sum(product.depth * product.columns for product in self._products)
        return extent_of(self.step) * extent_of(self.row) * in_row, float32

    def task_count(self, frame: Frame) -> Value:
        return frame.index(self._row_parts * len(self.cells))

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, parts = frame.k, frame.index(self._row_parts)
        rows = frame.share(frame.index(extent_of(self.row)), task % parts, parts)
        for number, cell in enumerate(self.cells):
            with k.when((task // parts).equals(number)), frame.scope():
                for sweep in cell.starts:
                    self._sweep(frame, sweep, rows)
                with frame.loop(self.step) as step:
                    with k.when(((step + 1) & _STEPS_BETWEEN_POLLS - 1).equals(0)):
                        frame.stop_if_cancelled()
                    for part in cell.parts:
                        if isinstance(part, SweepNest):
                            self._sweep(frame, part, rows)
                        else:
                            self._multiply(frame, part, rows, step)

    def _sweep(self, frame: Frame, sweep: SweepNest, rows: tuple[Value, Value]) -> None:
        evaluator = Evaluator(frame)
        with frame.loop(self.row, *rows):
            evaluator.hoist_stores(sweep.stores)
            for _ in evaluator.vector_blocks(sweep.column, 2 * frame.k.target.lanes(float32)):
                evaluator.store(*sweep.stores)

    def _multiply(self, frame: Frame, product: StepProduct, rows: tuple[Value, Value], step: Value) -> None:
        k, engine = frame.k, product.engine
        name = f"step_product_{engine.name}_up_to_{self._tile_rows}"
        if name not in k.module.definitions:
            _define_product(k.module, name, engine, self._tile_rows)
        with frame.scope({self.row: rows[0]}):
            left, sums = (
                frame.buffer(first.buffer, float32) + frame.index(first.offset)
                for first in (product.left, product.sums)
            )
        panels, count = frame.buffer(product.panels_buffer, float32), -(-product.columns // engine.width)
        height, strides = rows[1] - rows[0], (product.left_stride, product.sums_stride)
        # Every other step takes the panels backwards, and so begins with those that are still in the cache.
        is_backwards = step & 1
        for is_one_tile in k.branches(height <= self._tile_rows):
            if is_one_tile:
                k.call(name, left, panels, sums, height, product.depth, count, *strides, is_backwards)
                continue
            tiles = (height + (self._tile_rows - 1)) // self._tile_rows
            with k.loop(count) as passed, k.loop(tiles) as tile:
                column = k.select(is_backwards > 0, -passed + (count - 1), passed) * engine.width
                first, stop = frame.share(height, tile, tiles)
                places = (
                    left + first * strides[0],
                    panels + column * product.depth,
                    sums + (first * strides[1] + column),
                )
                k.call(name, *places, stop - first, product.depth, 1, *strides, 0)


def _define_product(module: Module, name: str, engine: TileEngine, most_rows: int) -> None:
    """Define the product of one tile of rows by some panels."""
    with module.function(name, [*[POINTER] * 3, *[dtypes.int64] * 6]) as (k, arguments):
        left, panels, sums = (address.to(float32) for address in arguments[:3])
        rows, depth, count, left_stride, sums_stride, is_backwards = arguments[3:]
        for height in range(1, most_rows + 1):
            # Few rows take several panels at once, so that no sum waits for itself.
            streams = min(max(2 * engine.rows // (3 * height), 1), engine.streams)
            with k.when(rows.equals(height)), k.loop(count, step=streams) as passed:
                first = k.select(is_backwards > 0, (count - 1) // streams * streams - passed, passed)
                # A stream that has no panel of its own repeats the last one.
                starts = [k.minimum(first + stream, count - 1) * engine.width for stream in range(streams)]
                _multiply_tile(
                    k,
                    engine,
                    [left + left_stride * row for row in range(height)],
                    [panels + start * depth for start in starts],
                    [[sums + (sums_stride * row + start) for start in starts] for row in range(height)],
                    depth,
                )


def _multiply_tile(
    k: Kernel,
    engine: TileEngine,
    rows: list[Pointer],
    panels: list[Pointer],
    places: list[list[Pointer]],
    depth: Value,
) -> None:
    """Store each row's product with each panel at its place."""
    sums = engine.sum_tile(k, len(rows), lambda _, row: rows[row], panels, 1, depth)
    for row_sums, row_places in zip(sums, places):
        for number, total in enumerate(row_sums):
            panel, vector = divmod(number, engine.vectors)
            (row_places[panel] + vector * engine.lanes).store(total.value)
