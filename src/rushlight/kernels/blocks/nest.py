"""The kernel for a block product, with its epilogue. A task is a block of rows by some columns.

In a convolution, a row is a place of the result, and has records for each tap of its window.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from rushlight.core import dtypes
from rushlight.core.dtypes import DType, float32, int32, int64
from rushlight.core.expressions import Index, Symbol, ceil_divide, maximum, minimum
from rushlight.kernels.blocks import microkernel
from rushlight.kernels.blocks.engine import BlockEngine
from rushlight.kernels.blocks.microkernel import STREAMS, STRIP
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame, tasks_wanted
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.terms import Product, Store, extent_of
from rushlight.primitives.blocks import PANEL_ROWS

# A task's rows stay in the second-level cache, and share the cost of unpacking.
_MOST_ROWS = 120
# Fewer multiply-adds than this are not worth handing to another thread.
_LEAST_MULTIPLICATIONS = 1 << 18


@dataclass(frozen=True)
class BlockProductNest:
    engine: BlockEngine
    row: Symbol
    column: Symbol
    tap: Symbol
    #: The spans of one tap.
    spans: int
    #: The buffer of the rounded rows, and where a row's and a tap's records are in it.
    records: int
    row_offset: Index
    tap_offset: Index
    panels_buffer: int
    panels_offset: Index
    product: Product
    stores: tuple[Store, ...]

    @property
    def _panel_count(self) -> Index:
        return ceil_divide(extent_of(self.column), PANEL_ROWS)

    @property
    def _all_spans(self) -> Index:
        return extent_of(self.tap) * self.spans

    @property
    def _stored_rows(self) -> tuple[int, ...]:
        return self.engine.stored_rows if extent_of(self.tap) == 1 else ()

    def multiply_adds(self) -> tuple[Index, DType]:
        depth = self._all_spans * self.engine.format.span
        # Codes that are small enough to be summed in 16 bits have a quicker limit than bytes.
        dtype = dtypes.uint4 if self.engine.dot.needs_small_weights else self.engine.dot.left
        return extent_of(self.row) * extent_of(self.column) * depth, dtype

    def _parts(self, are_few: bool) -> tuple[Index, Index, int]:
        """Return into how many parts the rows and the columns are cut, and the panels that stay together."""
        rows, columns = extent_of(self.row), extent_of(self.column)
        # Reading the weights takes as long as a tile's worth of rows does.
        work = (rows + self.engine.rows) * columns * self._all_spans * self.engine.format.span
        wanted, grain = (
            tasks_wanted(work, _LEAST_MULTIPLICATIONS),
            STREAMS if are_few else STRIP // PANEL_ROWS,
        )
        grains = ceil_divide(self._panel_count, grain)
        # Each cut of the rows unpacks the weights again.
        least_row_parts = maximum(ceil_divide(rows, _MOST_ROWS), 0 if are_few else wanted // grains)
        row_parts = minimum(least_row_parts, ceil_divide(rows, self.engine.rows))
        return row_parts, minimum(ceil_divide(wanted, maximum(row_parts, 1)), grains), grain

    def _partition(self, frame: Frame) -> tuple[Value, list[Value]]:
        """Return whether the rows are few, and the parts that follow from that."""
        are_few = frame.index(extent_of(self.row)) <= max(self._stored_rows, default=0)
        both = zip(self._parts(are_few=True), self._parts(are_few=False))
        return are_few, [frame.k.select(are_few, *map(frame.index, pair)) for pair in both]

    def task_count(self, frame: Frame) -> Value:
        row_parts, column_parts, _ = self._partition(frame)[1]
        return row_parts * column_parts

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, engine, evaluator = frame.k, self.engine, Evaluator(frame)
        are_few, (row_parts, column_parts, grain) = self._partition(frame)

        def share(total: Index, unit: Value | int, part: Value, parts: Value) -> list[Value]:
            size = frame.index(total)
            return [k.minimum(x * unit, size) for x in frame.share((size + unit - 1) // unit, part, parts)]

        first_row, stop_row = share(extent_of(self.row), engine.rows, task // column_parts, row_parts)
        first_panel, stop_panel = share(self._panel_count, grain, task % column_parts, column_parts)
        sums = frame.scratch(float32, _MOST_ROWS * STRIP)
        stride = k.select(are_few, _MOST_ROWS * STRIP // self.engine.stored_rows[-1], STRIP)
        table = frame.scratch(int64, _MOST_ROWS)
        with frame.loop(self.row, first_row, stop_row) as row:
            table.set_pointer(
                row - first_row, frame.buffer(self.records, int32) + frame.index(self.row_offset)
            )
        panels = frame.buffer(self.panels_buffer, int32) + frame.index(self.panels_offset)
        evaluator.hoist_stores(self.stores)
        with k.loop(stop_panel, start=first_panel, step=stride // PANEL_ROWS) as first, frame.scope():
            count = k.minimum(stride // PANEL_ROWS, stop_panel - first)
            own = panels + first * frame.index(self._all_spans * engine.span_words)
            self._multiply(frame, table, own, sums, stride, count, stop_row - first_row, self._stored_rows)
            with frame.loop(self.row, first_row, stop_row) as row:
                evaluator.hoist_stores(self.stores)
                row_sums = sums + ((row - first_row) * stride - first * PANEL_ROWS)
                for block in evaluator.vector_blocks(self.column, PANEL_ROWS, first, first + count):
                    frame.known[self.product] = (row_sums + block * PANEL_ROWS).load(PANEL_ROWS)
                    evaluator.store(*self.stores)

    def _multiply(
        self,
        frame: Frame,
        table: Pointer,
        panels: Pointer,
        sums: Pointer,
        stride: Value,
        count: Value,
        rows: Value,
        tiles: tuple[int, ...],
    ) -> None:
        """Multiply by the first of these tiles that holds all the rows, or else strip by strip."""
        if not tiles:
            return self._multiply_strip(frame, table, panels, sums, count, rows)
        for fits in frame.cases(tiles[0] - extent_of(self.row)):
            if fits:
                engine = replace(self.engine, rows=tiles[0])
                microkernel.multiply_stored(
                    frame.k, engine, table, panels, sums, stride, count, self.spans, rows
                )
            else:
                self._multiply(frame, table, panels, sums, stride, count, rows, tiles[1:])

    def _multiply_strip(
        self, frame: Frame, table: Pointer, panels: Pointer, sums: Pointer, count: Value, rows: Value
    ) -> None:
        k, engine = frame.k, self.engine
        span_size = microkernel.unpacked_words(engine) * engine.groups_in_span
        most_spans = max(k.target.first_cache_bytes * 5 // 8 // (span_size * int32.itemsize), 1)
        slice_spans = -(-self.spans // -(-self.spans // most_spans))
        unpacked = frame.scratch(int32, slice_spans * span_size)
        panel_words = frame.index(self._all_spans * engine.span_words)
        with k.loop(
            (rows + (engine.rows - 1)) // engine.rows * (engine.rows * STRIP), step=engine.lanes
        ) as place:
            (sums + place).store(k.constant(0, float32, engine.lanes))
        # The next strip is fetched during this one.
        fetched, columns = k.variable(count * panel_words), count * PANEL_ROWS
        with frame.loop(self.tap) as tap, k.loop(self.spans, step=slice_spans) as span:
            spans, passed = (
                k.minimum(slice_spans, self.spans - span),
                (tap * self.spans + span) * engine.span_words,
            )
            first = frame.index(self.tap_offset) + span * engine.span_records
            with k.loop(columns, step=engine.width) as tile:
                with k.loop(engine.width, step=engine.lanes) as vector:
                    column = k.minimum(tile + vector, columns - engine.lanes)
                    start = column // PANEL_ROWS * panel_words + passed + column % PANEL_ROWS
                    microkernel.unpack(k, engine, panels + start, unpacked + vector, spans)
                share, groups = (
                    spans * (engine.format.span_words * engine.width),
                    spans * engine.groups_in_span,
                )
                places = table, unpacked, sums + tile, panels + fetched.value
                microkernel.multiply_rows(k, engine, *places, share, rows, first, groups)
                fetched.value += share
