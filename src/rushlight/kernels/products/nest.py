"""The kernel for matmul and convolution, with their epilogues.

A task is a block of rows by a few panels. It runs the microkernel over one slice of the depth at a
time, so that the slice of a panel stays in the first-level cache and that of the rows in the second,
and then runs the epilogue over its sums. How the depth is sliced never depends on the thread count.
One row reads several panels at once, as they are stored. For more, a narrow panel is first widened into the
first-level cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rushlight.core import dtypes
from rushlight.core.allocation import ALIGNMENT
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
from rushlight.kernels.arithmetic.conversions import memory_dtype
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import PLENTY_OF_TASKS, THREADS, Frame, tasks_wanted
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.products import microkernel, saturation
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.microkernel import ProductBlock
from rushlight.kernels.products.schedule import SLICE_GRAIN, Schedule
from rushlight.kernels.terms import Load, Product, Store, extent_of, walk

# How far ahead a strided copy fetches. The processor does not follow strides that cross pages.
_STEPS_AHEAD = 8
# And how far ahead an epilogue does, whose rows are too short for the processor to follow.
_ROWS_AHEAD = 2
# Fewer multiply-adds than this are not worth handing to another thread.
LEAST_MULTIPLICATIONS = 1 << 17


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

    schedule: Schedule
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
    #: What padding holds. It is not 0 among codes that have a zero point.
    left_zero: int = 0

    def can_run(self) -> bool:
        """Return whether this form of the kernel suits the product's layout and epilogue."""
        return True

    @property
    def engine(self) -> TileEngine:
        return self.schedule.engine

    @property
    def _most_panels(self) -> int:
        return self.schedule.block_panels

    @property
    def _panels(self) -> Index:
        return ceil_divide(extent_of(self.column), self.engine.width)

    @property
    def _slice_depth(self) -> Index:
        """Nearly equal parts of a tap, in whole turns of an unrolled loop."""
        parts = maximum(ceil_divide(self.depth, self.schedule.slice_steps), 1)
        return maximum(round_up(ceil_divide(self.depth, parts), SLICE_GRAIN), 1)

    def _partition(self, frame: Frame) -> _Partition:
        k, engine = frame.k, self.engine
        batches, rows, columns = map(extent_of, (self.batch, self.row, self.column))
        tiles, panels = frame.index(ceil_divide(rows, engine.rows)), frame.index(self._panels)
        streams = maximum(
            minimum(self._panels // THREADS.expression, min(engine.streams, self._most_panels)), 1
        )
        strip = k.select(frame.index(rows).equals(1), frame.index(streams), 1)
        strips = (panels + strip - 1) // strip
        # Reading the weights takes as long as a tile's worth of rows does.
        work = batches * (rows + engine.rows) * columns * self.depth * extent_of(self.tap)
        wanted = frame.index(ceil_divide(tasks_wanted(work, LEAST_MULTIPLICATIONS), maximum(batches, 1)))

        def parts(count: Value, at_least: Value, others: Value) -> Value:
            others = k.maximum(others, 1)
            return k.minimum(k.maximum(at_least, (wanted + others - 1) // others), count)

        # Cutting the columns finer costs nothing, while each cut of the rows reads the weights again.
        least_row_parts, most_strips = (
            frame.index(ceil_divide(rows, self.schedule.block_rows)),
            k.index(self._most_panels) // strip,
        )
        least_column_parts = (strips + most_strips - 1) // most_strips
        if self._rows_lie_side_by_side():  # But here each cut of the columns copies the rows again.
            row_parts = parts(tiles, least_row_parts, least_column_parts)
            return _Partition(tiles, strip, strips, row_parts, parts(strips, least_column_parts, row_parts))
        column_parts = parts(strips, least_column_parts, least_row_parts)
        row_parts = parts(tiles, least_row_parts, column_parts)
        bands, threads = k.maximum(row_parts * frame.index(batches), 1), frame.known[THREADS]
        column_parts = k.maximum(column_parts, self._finest_cut(frame) // bands)
        tasks = bands * column_parts
        is_uneven = (tasks > threads) & (tasks % threads).differs(0) & (tasks < threads * PLENTY_OF_TASKS)
        column_parts = k.select(is_uneven, (column_parts + threads - 1) // threads * threads, column_parts)
        return _Partition(tiles, strip, strips, row_parts, k.minimum(column_parts, strips))

    def _finest_cut(self, frame: Frame) -> Value:
        """Return how many tasks are worth having, if more cuts of the columns cost this form nothing."""
        return frame.k.index(0)

    def multiply_adds(self) -> tuple[Index, dtypes.DType]:
        batches, rows, columns, taps = map(extent_of, (self.batch, self.row, self.column, self.tap))
        return batches * rows * columns * taps * self.depth * self.engine.group, self.engine.left_dtype

    def task_count(self, frame: Frame) -> Value:
        partition = self._partition(frame)
        return frame.index(extent_of(self.batch)) * partition.row_parts * partition.column_parts

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, engine, partition = frame.k, self.engine, self._partition(frame)
        band = task // partition.column_parts
        frame.known[self.batch] = band // partition.row_parts
        first_tile, stop_tile = frame.share(partition.tiles, band % partition.row_parts, partition.row_parts)
        rows = first_tile * engine.rows, k.minimum(stop_tile * engine.rows, frame.index(extent_of(self.row)))
        first, stop = frame.share(partition.strips, task % partition.column_parts, partition.column_parts)
        panels = first * partition.strip, k.minimum(stop * partition.strip, frame.index(self._panels))
        self._emit_block(frame, rows, panels)

    @property
    def can_run_in_bands(self) -> bool:
        """Whether a few rows at a time cost no more than all at once."""
        return extent_of(self.batch) == 1 and self.left_stride == 1 and not self.schedule.unpacked

    def emit_rows(self, frame: Frame, first: Value, stop: Value) -> None:
        k, panels, tile = frame.k, frame.index(self._panels), self.engine.rows
        frame.known[self.batch] = k.index(0)
        tiles, blocks = ((stop - first + (size - 1)) // size for size in (tile, self.schedule.block_rows))
        with k.loop(blocks) as block, k.loop(panels, step=self._most_panels) as panel, frame.scope():
            low, high = (first + edge * tile for edge in frame.share(tiles, block, blocks))
            self._emit_block(
                frame, (low, k.minimum(high, stop)), (panel, k.minimum(panel + self._most_panels, panels))
            )

    def _emit_block(self, frame: Frame, rows: tuple[Value, Value], panels: tuple[Value, Value]) -> None:
        engine = self.engine
        sums_stride = (panels[1] - panels[0]) * engine.width
        sums = frame.scratch(engine.dtype, self.schedule.block_rows * self._most_panels * engine.width)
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
                offset = frame.index(self.left_offset * self.engine.left_dtype.itemsize)
                address = frame.buffer(self.left_buffer, dtypes.uint8) + offset
                for margin in self.left_margins:
                    address = frame.k.select_pointer(frame.index(margin) >= 0, address, zeros)
                table.set_pointer((tap - taps[0]) * self.schedule.block_rows + (row - rows[0]), address)

    def _row_of_zeros(self, frame: Frame) -> Pointer:
        count = self.depth * self.engine.group if self.left_margins else 0
        return frame.zeros(memory_dtype(self.engine.left_dtype), count, self.left_zero)

    def _multiply(
        self,
        frame: Frame,
        rows: tuple[Value, Value],
        panels: tuple[Value, Value],
        sums: Pointer,
        sums_stride: Value,
    ) -> None:
        k, engine = frame.k, self.engine
        depth, taps = frame.index(self.depth), frame.index(extent_of(self.tap))
        # A slice is a part of one tap, or several whole taps. Even with no depth there is one.
        slice_depth = frame.index(self._slice_depth)
        most_taps = maximum(
            minimum(self.schedule.slice_steps // maximum(self.depth, 1), extent_of(self.tap)), 1
        )
        slice_taps = frame.index(most_taps)
        table, zeros = (
            frame.scratch(dtypes.int64, self.schedule.block_rows * most_taps),
            self._row_of_zeros(frame),
        )
        is_copied = self._rows_lie_side_by_side()
        if is_copied:
            dense = frame.scratch(
                engine.dtype, (self.schedule.block_rows // engine.lanes + 2) * self._strip_size
            )
            with k.loop(rows[1] - rows[0]) as row:
                place = row + rows[0] % engine.lanes
                table.set_pointer(
                    row, dense + (place // engine.lanes * self._strip_size + place % engine.lanes)
                )
        right = frame.buffer(self.right_buffer, dtypes.uint8) + frame.index(self.right_offset)
        stride = 1 if self.left_stride == 1 else frame.index(self.left_stride)
        with k.loop(k.maximum(taps, 1), step=slice_taps) as tap:
            here_taps = k.minimum(slice_taps, taps - tap)
            if not is_copied:
                self._fill_table(frame, table, rows, (tap, tap + here_taps), zeros)
            with k.loop(k.maximum(depth, 1), step=slice_depth) as first:
                here_depth, passed = k.minimum(slice_depth, depth - first), tap * depth + first
                block = ProductBlock(
                    table=table,
                    panel=right,
                    sums=sums,
                    ahead=right,
                    ahead_bytes=0,
                    table_step=self.schedule.block_rows,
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
                    block = replace(block, taps=1, first=0, depth=steps, stride=engine.lanes)
                self._multiply_slice(frame, block, panels, engine.panel_bytes(depth * taps))

    def _multiply_slice(
        self, frame: Frame, block: ProductBlock, panels: tuple[Value, Value], panel_bytes: Value
    ) -> None:
        """`block` points at the batch's first panel, and its `resume` says how many steps are done."""
        k, engine, most_steps = frame.k, self.engine, self.schedule.slice_steps
        first = block.panel + (panels[0] * panel_bytes + engine.panel_bytes(k.index(block.resume)))
        count = panels[1] - panels[0]
        for is_one_row in frame.cases(1 - extent_of(self.row)):
            if is_one_row:
                microkernel.multiply_one_row(k, engine, replace(block, panel=first), count, panel_bytes)
                continue
            # After the last panel, fetch the next slice, or else the task that this worker is likely to take.
            reached = engine.panel_bytes(k.index(block.resume) + k.index(block.taps) * block.depth)
            with frame.scope():
                next_task = k.select(panels[1] < frame.index(self._panels), panels[1], 0) * panel_bytes
            last = k.select(reached < panel_bytes, panels[0] * panel_bytes + reached, next_task)
            step_bytes = engine.panel_bytes(k.index(most_steps)) // most_steps
            with k.loop(count) as number:
                panel = first + number * panel_bytes
                here = replace(
                    block,
                    panel=panel,
                    sums=block.sums + number * engine.width,
                    ahead=k.select_pointer(number + 1 < count, panel + panel_bytes, block.panel + last),
                    ahead_bytes=step_bytes,
                )
                if engine.widens_ahead:
                    wide = frame.scratch(engine.step_dtype, most_steps * engine.width)
                    microkernel.widen(k, engine, here, wide)
                    here = replace(here, panel=wide)
                microkernel.multiply(k, engine.widened, here)
        if self.schedule.may_saturate:
            saturation.restore(k, engine, replace(block, panel=first), count, panel_bytes)

    def _rows_lie_side_by_side(self) -> bool:
        """Whether the left side is transposed, as in a weight's gradient, so that vectors span rows."""
        if self.left_stride == 1 or self.left_margins:
            return False
        lane = Symbol("lane", self.engine.lanes)
        spread = Symbol("block").expression * self.engine.lanes + lane.expression
        parts = split_linear(substitute(self.left_offset, {self.row: spread}), lane)
        return parts is not None and parts[0] == 1

    @property
    def _strip_size(self) -> int:
        """The room for one slice of a vector of rows, step after step: an odd number of cache lines."""
        line = ALIGNMENT // self.engine.dtype.itemsize
        return (-(-self.schedule.slice_steps * self.engine.lanes // line) | 1) * line

    def _copy_slice(
        self,
        frame: Frame,
        dense: Pointer,
        rows: tuple[Value, Value],
        taps: tuple[Value, Value],
        steps: tuple[Value, Value],
    ) -> None:
        """In place, a stride that is a power of two would crowd a whole slice into a few cache sets."""
        evaluator, lanes, step = Evaluator(frame), self.engine.lanes, Symbol("step", self.depth)
        element = Load(
            self.engine.dtype, self.left_buffer, self.left_offset + self.left_stride * step.expression
        )
        blocks = rows[0] // lanes, (rows[1] + (lanes - 1)) // lanes

        def each_step() -> Iterator[Value]:
            evaluator.hoist([element])
            with frame.loop(self.tap, *taps) as tap:
                evaluator.hoist([element])
                with frame.loop(step, *steps) as position:
                    yield (tap - taps[0]) * (steps[1] - steps[0]) + (position - steps[0])

        def copy(line: Value, block: Value) -> None:
            place = dense + (line * lanes + (block - blocks[0]) * self._strip_size)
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

    def _streams(self) -> dict[Load, Index]:
        """Return what the epilogue reads and writes in step with its sums, each with its rows' stride.

        With one such tensor there is nothing, since a store alone does not make the epilogue wait.
        """
        loads = (term for term in walk(store.value for store in self.stores) if isinstance(term, Load))
        streams: dict[Load, Index] = {}
        for place in (*(Load(x.value.dtype, x.buffer, x.offset) for x in self.stores), *loads):
            by_row, by_column = (split_linear(place.offset, axis) for axis in (self.row, self.column))
            is_plain = {x for x in place.symbols if x.extent is not None} <= {
                self.batch,
                self.row,
                self.column,
            }
            if is_plain and by_row and by_column and by_row[0] != 0 and by_column[0] == 1:
                streams[place] = by_row[0]
        return streams if len(streams) > 1 else {}

    def _finish(
        self,
        frame: Frame,
        rows: tuple[Value, Value],
        panels: tuple[Value, Value],
        sums: Pointer,
        sums_stride: Value,
        *,
        fetches: bool = True,
    ) -> None:
        """The epilogue. If it `fetches`, it asks for the memory of the rows to come."""
        streams = self._streams() if fetches else {}
        engine, evaluator = self.engine, Evaluator(frame)
        lanes = engine.epilogue_lanes
        first, stop = (panel * (engine.width // lanes) for panel in panels)
        evaluator.hoist_stores(self.stores)
        with frame.loop(self.row, *rows) as row:
            evaluator.hoist_stores(self.stores)
            row_sums = sums + ((row - rows[0]) * sums_stride - first * lanes)
            for block in evaluator.vector_blocks(self.column, lanes, first, stop):
                for stream, stride in streams.items():
                    evaluator.prefetch(stream, stride * _ROWS_AHEAD)
                frame.known[self.product] = (row_sums + block * lanes).load(lanes)
                evaluator.store(*self.stores)
