"""The kernel for a block product, with its epilogue. A task is a block of rows by some columns."""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.core.dtypes import DType, float32, int32
from rushlight.core.expressions import Index, Symbol, ceil_divide, maximum, minimum
from rushlight.kernels.blocks import microkernel
from rushlight.kernels.blocks.engine import BlockEngine
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame, tasks_wanted
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.terms import Product, Store, extent_of
from rushlight.primitives.blocks import PANEL_ROWS

# A task's rows stay in the second-level cache, and share the cost of unpacking.
_MOST_ROWS = 96
# The columns that take a slice of the rows in turn. Every tile's width divides it.
_STRIP = 64
# Fewer multiply-adds than this are not worth handing to another thread.
_LEAST_MULTIPLICATIONS = 1 << 18


@dataclass(frozen=True)
class BlockProductNest:
    engine: BlockEngine
    row: Symbol
    column: Symbol
    spans: int
    #: The buffer of the rounded rows.
    records: int
    panels_buffer: int
    panels_offset: Index
    product: Product
    stores: tuple[Store, ...]

    @property
    def _panel_count(self) -> Index:
        return ceil_divide(extent_of(self.column), PANEL_ROWS)

    @property
    def _span_words(self) -> int:
        return self.engine.format.span_words * PANEL_ROWS

    def multiply_adds(self) -> tuple[Index, DType]:
        depth = self.spans * self.engine.format.span
        return extent_of(self.row) * extent_of(self.column) * depth, self.engine.dot.left

    def _tasks_wanted(self) -> Index:
        # Reading the weights takes as long as a tile's worth of rows does.
        rows, depth = extent_of(self.row) + self.engine.rows, self.spans * self.engine.format.span
        return tasks_wanted(rows * extent_of(self.column) * depth, _LEAST_MULTIPLICATIONS)

    def _parts_of_one_row(self) -> Index:
        turns = ceil_divide(self._panel_count, microkernel.STREAMS)
        return minimum(
            maximum(self._tasks_wanted(), ceil_divide(extent_of(self.column), _MOST_ROWS * _STRIP // 2)),
            turns,
        )

    def _parts(self) -> tuple[Index, Index]:
        """Cut the rows and the columns. Each cut of the rows unpacks the weights again."""
        rows, strips = extent_of(self.row), ceil_divide(extent_of(self.column), _STRIP)
        wanted, tiles = self._tasks_wanted(), ceil_divide(rows, self.engine.rows)
        row_parts = minimum(maximum(ceil_divide(rows, _MOST_ROWS), wanted // strips), tiles)
        return row_parts, minimum(ceil_divide(wanted, maximum(row_parts, 1)), strips)

    def task_count(self, frame: Frame) -> Value:
        row_parts, column_parts = self._parts()
        is_one_row = frame.index(extent_of(self.row)).equals(1)
        return frame.k.select(
            is_one_row, *map(frame.index, (self._parts_of_one_row(), row_parts * column_parts))
        )

    def emit_task(self, frame: Frame, task: Value) -> None:
        sums = frame.scratch(float32, _MOST_ROWS * _STRIP)
        panels = frame.buffer(self.panels_buffer, int32) + frame.index(self.panels_offset)
        for is_one_row in frame.cases(1 - extent_of(self.row)):
            with frame.scope():
                (self._emit_one_row if is_one_row else self._emit_rows)(frame, task, panels, sums)

    def _emit_one_row(self, frame: Frame, task: Value, panels: Pointer, sums: Pointer) -> None:
        k, streams = frame.k, microkernel.STREAMS
        turns = frame.index(ceil_divide(self._panel_count, streams))
        first, stop = (x * streams for x in frame.share(turns, task, frame.index(self._parts_of_one_row())))
        stop = k.minimum(stop, frame.index(self._panel_count))
        records, own = frame.buffer(self.records, int32), panels + first * (self.spans * self._span_words)
        microkernel.multiply_one_row(k, self.engine, records, own, sums, stop - first, self.spans)
        evaluator = Evaluator(frame)
        with frame.scope({self.row: k.index(0)}):
            evaluator.hoist_stores(self.stores)
            for block in evaluator.vector_blocks(self.column, PANEL_ROWS, first, stop):
                frame.known[self.product] = (sums + (block - first) * PANEL_ROWS).load(PANEL_ROWS)
                evaluator.store(*self.stores)

    def _emit_rows(self, frame: Frame, task: Value, panels: Pointer, sums: Pointer) -> None:
        k, engine = frame.k, self.engine
        row_parts, column_parts = map(frame.index, self._parts())
        tiles = frame.index(ceil_divide(extent_of(self.row), engine.rows))
        first, stop = (x * engine.rows for x in frame.share(tiles, task // column_parts, row_parts))
        stop = k.minimum(stop, frame.index(extent_of(self.row)))
        strips = frame.share(
            frame.index(ceil_divide(extent_of(self.column), _STRIP)), task % column_parts, column_parts
        )
        evaluator, blocks = Evaluator(frame), _STRIP // engine.width
        evaluator.hoist_stores(self.stores)
        with k.loop(strips[1], start=strips[0]) as strip, frame.scope():
            self._multiply_strip(frame, first, stop - first, strip * _STRIP, panels, sums)
            with frame.loop(self.row, first, stop) as row:
                evaluator.hoist_stores(self.stores)
                for block in evaluator.vector_blocks(
                    self.column, engine.width, strip * blocks, (strip + 1) * blocks
                ):
                    place = sums + ((block - strip * blocks) * (stop - first) + (row - first)) * engine.width
                    frame.known[self.product] = place.load(engine.width)
                    evaluator.store(*self.stores)

    def _multiply_strip(
        self, frame: Frame, first_row: Value, rows: Value, first_column: Value, panels: Pointer, sums: Pointer
    ) -> None:
        """Leave the sums of each tile's columns, one after the other."""
        k, engine = frame.k, self.engine
        span_size = microkernel.unpacked_words(engine) * engine.groups_in_span
        most_spans = max(k.target.first_cache_bytes * 5 // 8 // (span_size * int32.itemsize), 1)
        slice_spans = -(-self.spans // -(-self.spans // most_spans))
        unpacked = frame.scratch(int32, slice_spans * span_size)
        span_records = engine.groups_in_span * engine.rounding.record_words
        row_words, panel_words = self.spans * span_records, self.spans * self._span_words
        records = frame.buffer(self.records, int32) + first_row * row_words
        padded = frame.index(self._panel_count * PANEL_ROWS)
        with k.loop(rows * _STRIP, step=engine.lanes) as place:
            (sums + place).store(k.constant(0, float32, engine.lanes))
        # The next strip is fetched during this one.
        fetched = k.variable((first_column + _STRIP) // PANEL_ROWS * panel_words)
        with k.loop(self.spans, step=slice_spans) as span:
            spans = k.minimum(slice_spans, self.spans - span)
            with k.loop(k.minimum(_STRIP, padded - first_column), step=engine.width) as tile:
                with k.loop(engine.width, step=engine.lanes) as vector:
                    column = k.minimum(first_column + tile + vector, padded - engine.lanes)
                    start = column // PANEL_ROWS * panel_words + span * self._span_words + column % PANEL_ROWS
                    microkernel.unpack(k, engine, panels + start, unpacked + vector, spans)
                share = spans * (engine.format.span_words * engine.width)
                arguments = (
                    records + span * span_records,
                    unpacked,
                    sums + tile * rows,
                    panels + fetched.value,
                )
                microkernel.multiply_rows(
                    k, engine, *arguments, share, rows, row_words, spans * engine.groups_in_span
                )
                fetched.value += share
