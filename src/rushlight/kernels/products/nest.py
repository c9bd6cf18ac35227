"""The kernel for matmul and convolution, with their epilogues.

A task is a block of rows by a few panels. It runs the microkernel over one slice of the depth at a
time, so that the slice of a panel stays in the first-level cache and that of the rows in the second,
and then runs the epilogue over its sums. How the depth is sliced never depends on the thread count.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rushlight.core import dtypes
from rushlight.core.expressions import (
    Index,
    Symbol,
    ceil_divide,
    maximum,
    minimum,
    round_up,
    split_linear,
    substitute,
)
from rushlight.kernels.context import ALIGNMENT
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import THREADS, Frame, tasks_wanted
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.products.microkernel import Block, Microkernel
from rushlight.kernels.products.panel_loops import PanelLoop
from rushlight.kernels.products.panels import Storage
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Load, Product, Store, extent_of

# A task's sums take 54 KiB for each 72 rows.
_MOST_COLUMNS = 192
# Steps of the depth in one slice. Under the least, loading and storing the sums costs more than it saves.
_LEAST_SLICE = 192
_MOST_SLICE = 384
_SLICE_GRAIN = 8
_MOST_ROWS = 144
# How far ahead a strided copy fetches. The processor does not follow strides that cross pages.
_STEPS_AHEAD = 8
# Fewer multiply-adds than this are not worth handing to another thread.
LEAST_MULTIPLICATIONS = 1 << 17


@dataclass(frozen=True)
class Blocking:
    """How much of a product one worker takes on at a time."""

    steps: int
    rows: int

    @staticmethod
    def for_caches(target: Target, tile: Microkernel) -> Blocking:
        """A slice of a panel fills 3/4 of the first level, and one of the rows 1/4 of the second."""
        fitting = target.first_cache_bytes * 3 // 4 // (tile.width * tile.dtype.itemsize)
        steps = (
            fitting // _SLICE_GRAIN * _SLICE_GRAIN if _LEAST_SLICE <= fitting < _MOST_SLICE else _MOST_SLICE
        )
        rows = target.second_cache_bytes // 4 // (_MOST_SLICE * tile.dtype.itemsize) // 24 * 24
        return Blocking(steps, min(max(rows, 48), _MOST_ROWS) // tile.rows * tile.rows)


@dataclass(frozen=True)
class _Partition:
    """How the result is cut into tasks."""

    tiles: Value
    #: The columns are shared out in strips of this many panels.
    strip: Value
    strips: Value
    row_parts: Value
    column_parts: Value


@dataclass(frozen=True)
class ProductNest:
    """`product[batch, row, column] = sum(left[batch, row, tap, step] * right[batch, tap, step, column])`."""

    microkernel: Microkernel
    storage: Storage
    blocking: Blocking
    batch: Symbol
    row: Symbol
    column: Symbol
    tap: Symbol
    #: The steps in one tap.
    depth: Index
    left_buffer: int
    #: Where a row's first step is, how far apart its steps are, and (margins) whether it is padding.
    left_offset: Index
    left_stride: Index
    left_margins: tuple[Index, ...]
    right_buffer: int
    #: Where a batch's first panel is, in bytes.
    right_offset: Index
    product: Product
    stores: tuple[Store, ...]

    @property
    def _loop(self) -> PanelLoop:
        return PanelLoop(self.microkernel, self.storage, extent_of(self.row))

    @property
    def _most_panels(self) -> int:
        return _MOST_COLUMNS // self.microkernel.width

    @property
    def _panels(self) -> Index:
        return ceil_divide(extent_of(self.column), self.microkernel.width)

    @property
    def _slice_depth(self) -> Index:
        """Nearly equal parts of a tap, in whole turns of an unrolled loop."""
        parts = maximum(ceil_divide(self.depth, self.blocking.steps), 1)
        return maximum(round_up(ceil_divide(self.depth, parts), _SLICE_GRAIN), 1)

    def _partition(self, frame: Frame) -> _Partition:
        k, tile = frame.k, self.microkernel
        batches, rows, columns = map(extent_of, (self.batch, self.row, self.column))
        tiles, panels = frame.index(ceil_divide(rows, tile.rows)), frame.index(self._panels)
        streams = maximum(
            minimum(self._panels // THREADS.expression, min(self._loop.streams, self._most_panels)), 1
        )
        strip = k.select(frame.index(rows).equals(1), frame.index(streams), 1)
        strips = (panels + strip - 1) // strip
        # Reading the weights takes as long as a tile's worth of rows does.
        work = batches * (rows + tile.rows) * columns * self.depth * extent_of(self.tap)
        wanted = frame.index(ceil_divide(tasks_wanted(work, LEAST_MULTIPLICATIONS), maximum(batches, 1)))

        def parts(count: Value, at_least: Value, others: Value) -> Value:
            others = k.maximum(others, 1)
            return k.minimum(k.maximum(at_least, (wanted + others - 1) // others), count)

        # Cutting the columns finer costs nothing, while each cut of the rows reads the weights again.
        least_row_parts, most_strips = (
            frame.index(ceil_divide(rows, self.blocking.rows)),
            k.index(self._most_panels) // strip,
        )
        least_column_parts = (strips + most_strips - 1) // most_strips
        if self._rows_lie_side_by_side():  # But here each cut of the columns copies the rows again.
            row_parts = parts(tiles, least_row_parts, least_column_parts)
            return _Partition(tiles, strip, strips, row_parts, parts(strips, least_column_parts, row_parts))
        column_parts = parts(strips, least_column_parts, least_row_parts)
        return _Partition(tiles, strip, strips, parts(tiles, least_row_parts, column_parts), column_parts)

    def multiply_adds(self) -> tuple[Index, dtypes.DType]:
        batches, rows, columns, taps = map(extent_of, (self.batch, self.row, self.column, self.tap))
        tile = self.microkernel
        return batches * rows * columns * taps * self.depth * (
            tile.dot.group if tile.dot else 1
        ), tile.left_dtype

    def task_count(self, frame: Frame) -> Value:
        partition = self._partition(frame)
        return frame.index(extent_of(self.batch)) * partition.row_parts * partition.column_parts

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, tile, partition = frame.k, self.microkernel, self._partition(frame)
        band = task // partition.column_parts
        frame.known[self.batch] = band // partition.row_parts
        first_tile, stop_tile = frame.share(partition.tiles, band % partition.row_parts, partition.row_parts)
        rows = first_tile * tile.rows, k.minimum(stop_tile * tile.rows, frame.index(extent_of(self.row)))
        first, stop = frame.share(partition.strips, task % partition.column_parts, partition.column_parts)
        panels = first * partition.strip, k.minimum(stop * partition.strip, frame.index(self._panels))
        self._emit_block(frame, rows, panels)

    def _emit_block(self, frame: Frame, rows: tuple[Value, Value], panels: tuple[Value, Value]) -> None:
        tile = self.microkernel
        sums_stride = (panels[1] - panels[0]) * tile.width
        sums = frame.scratch(tile.dtype, self.blocking.rows * self._most_panels * tile.width)
        self._multiply(frame, rows, panels, sums, sums_stride)
        self._finish(frame, rows, panels, sums, sums_stride)

    def _fill_table(
        self,
        frame: Frame,
        table: Pointer,
        rows: tuple[Value, Value],
        taps: tuple[Value, Value],
        zeros: Pointer,
    ) -> None:
        with frame.loop(self.row, *rows) as row:
            Evaluator(frame).hoist([], [self.left_offset, *self.left_margins])
            with frame.loop(self.tap, *taps) as tap:
                offset = frame.index(self.left_offset * self.microkernel.left_dtype.itemsize)
                address = frame.buffer(self.left_buffer, dtypes.uint8) + offset
                for margin in self.left_margins:
                    address = frame.k.select_pointer(frame.index(margin) >= 0, address, zeros)
                table.set_pointer((tap - taps[0]) * self.blocking.rows + (row - rows[0]), address)

    def _row_of_zeros(self, frame: Frame) -> Pointer:
        return frame.zeros(self.microkernel.dtype, self.depth if self.left_margins else 0)

    def _multiply(
        self,
        frame: Frame,
        rows: tuple[Value, Value],
        panels: tuple[Value, Value],
        sums: Pointer,
        sums_stride: Value,
    ) -> None:
        k, tile = frame.k, self.microkernel
        depth, taps = frame.index(self.depth), frame.index(extent_of(self.tap))
        # A slice is a part of one tap, or several whole taps. Even with no depth there is one.
        slice_depth = frame.index(self._slice_depth)
        most_taps = maximum(minimum(self.blocking.steps // maximum(self.depth, 1), extent_of(self.tap)), 1)
        slice_taps = frame.index(most_taps)
        table, zeros = frame.scratch(dtypes.int64, self.blocking.rows * most_taps), self._row_of_zeros(frame)
        is_copied = self._rows_lie_side_by_side()
        if is_copied:
            tile = replace(tile, stride=self._copy_stride)
            dense = frame.scratch(tile.dtype, self.blocking.steps * self._copy_stride)
            with k.loop(rows[1] - rows[0]) as row:
                table.set_pointer(row, dense + (row + rows[0] % tile.lanes))
        right = frame.buffer(self.right_buffer, dtypes.uint8) + frame.index(self.right_offset)
        stride, loop = frame.index(self.left_stride), replace(self._loop, tile=tile)
        with k.loop(k.maximum(taps, 1), step=slice_taps) as tap:
            here_taps = k.minimum(slice_taps, taps - tap)
            if not is_copied:
                self._fill_table(frame, table, rows, (tap, tap + here_taps), zeros)
            with k.loop(k.maximum(depth, 1), step=slice_depth) as first:
                here_depth, passed = k.minimum(slice_depth, depth - first), tap * depth + first
                block = Block(
                    table=table,
                    panel=right,
                    sums=sums,
                    ahead=right,
                    ahead_bytes=0,
                    table_step=self.blocking.rows,
                    rows=rows[1] - rows[0],
                    taps=here_taps,
                    first=first,
                    depth=here_depth,
                    stride=stride,
                    sums_stride=sums_stride,
                    resume=passed,
                )
                if is_copied:
                    self._copy_slice(frame, dense, rows, (tap, tap + here_taps), (first, first + here_depth))
                    steps = here_taps * here_depth
                    block = replace(block, taps=1, first=0, depth=steps, stride=self._copy_stride)
                loop.emit(frame, block, panels, frame.index(self._panels), depth * taps, self.blocking.steps)

    def _rows_lie_side_by_side(self) -> bool:
        """Whether the left side is transposed, as in a weight's gradient, so that vectors span rows."""
        if self.left_stride == 1 or self.left_margins:
            return False
        lane = Symbol("lane", self.microkernel.lanes)
        spread = Symbol("block").expression * self.microkernel.lanes + lane.expression
        parts = split_linear(substitute(self.left_offset, {self.row: spread}), lane)
        return parts is not None and parts[0] == 1

    @property
    def _copy_stride(self) -> int:
        """Room for the rows from a whole vector on, in an odd number of cache lines."""
        line = ALIGNMENT // self.microkernel.dtype.itemsize
        return (-(-(self.blocking.rows + self.microkernel.lanes) // line) | 1) * line

    def _copy_slice(
        self,
        frame: Frame,
        dense: Pointer,
        rows: tuple[Value, Value],
        taps: tuple[Value, Value],
        steps: tuple[Value, Value],
    ) -> None:
        """In place, a stride that is a power of two would crowd a whole slice into a few cache sets."""
        evaluator, lanes, step = Evaluator(frame), self.microkernel.lanes, Symbol("step", self.depth)
        element = Load(
            self.microkernel.dtype, self.left_buffer, self.left_offset + self.left_stride * step.expression
        )
        blocks = rows[0] // lanes, (rows[1] + (lanes - 1)) // lanes

        def each_step() -> Iterator[Value]:
            evaluator.hoist([element])
            with frame.loop(self.tap, *taps) as tap:
                evaluator.hoist([element])
                with frame.loop(step, *steps) as position:
                    yield (tap - taps[0]) * (steps[1] - steps[0]) + (position - steps[0])

        def copy(line: Value, block: Value) -> None:
            place = dense + (line * self._copy_stride + (block - blocks[0]) * lanes)
            place.store(evaluator.value(element).broadcast(lanes))
            evaluator.prefetch(element, self.left_stride * _STEPS_AHEAD)

        # Read memory in order, unless finding each block of rows takes divisions: do those only once.
        with frame.scope():
            if split_linear(self.left_offset, self.row) is not None:
                for line in each_step():
                    for block in evaluator.vector_blocks(self.row, lanes, *blocks):
                        copy(line, block)
            else:
                for block in evaluator.vector_blocks(self.row, lanes, *blocks):
                    for line in each_step():
                        copy(line, block)

    def _finish(
        self,
        frame: Frame,
        rows: tuple[Value, Value],
        panels: tuple[Value, Value],
        sums: Pointer,
        sums_stride: Value,
    ) -> None:
        """The epilogue."""
        tile, evaluator = self.microkernel, Evaluator(frame)
        lanes = tile.epilogue_lanes
        first, stop = (panel * (tile.width // lanes) for panel in panels)
        evaluator.hoist_stores(self.stores)
        with frame.loop(self.row, *rows) as row:
            evaluator.hoist_stores(self.stores)
            row_sums = sums + ((row - rows[0]) * sums_stride - first * lanes)
            for block in evaluator.vector_blocks(self.column, lanes, first, stop):
                frame.known[self.product] = (row_sums + block * lanes).load(lanes)
                evaluator.store(*self.stores)
