"""Products whose block of rows fits the second-level cache at its whole depth.

Each tile then runs to its end and through the epilogue before the next begins, so the epilogue's stores drain
while the next is multiplied. Whole tiles are written into the kernel, with a fixed count of steps. The depth
is sliced as in any product, so the sums have the same bits.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.allocation import ALIGNMENT
from rushlight.kernels.frame import Frame, tasks_wanted
from rushlight.kernels.language import Kernel, Value
from rushlight.kernels.products.engine import TileEngine, Turns
from rushlight.kernels.products.microkernel import ProductBlock, multiply, places_of_sums, store_sums
from rushlight.kernels.products.nest import ProductNest
from rushlight.kernels.products.schedule import LEAST_WHOLE_TILES
from rushlight.kernels.terms import extent_of

# A task of one panel is as efficient as one of many, and with short tasks the threads finish together.
_FINE_TASKS_PER_THREAD = 48
_LEAST_FINE_TASK = 1 << 19


@dataclass(frozen=True)
class WholeProductNest(ProductNest):
    def can_run(self) -> bool:
        return self.left_stride == 1 and extent_of(self.tap) == 1

    def _finest_cut(self, frame: Frame) -> Value:
        has_many = frame.index(extent_of(self.row)) >= LEAST_WHOLE_TILES * self.engine.rows
        wanted = tasks_wanted(self.multiply_adds()[0], _LEAST_FINE_TASK, _FINE_TASKS_PER_THREAD)
        return frame.k.select(has_many, frame.index(wanted), 0)

    def _emit_block(self, frame: Frame, rows: tuple[Value, Value], panels: tuple[Value, Value]) -> None:
        for has_few in frame.cases(LEAST_WHOLE_TILES * self.engine.rows - 1 - extent_of(self.row)):
            with frame.scope():
                (super()._emit_block if has_few else self._emit_tiles)(frame, rows, panels)

    def _emit_tiles(self, frame: Frame, rows: tuple[Value, Value], panels: tuple[Value, Value]) -> None:
        k, engine = frame.k, self.engine
        panel_bytes = engine.panel_bytes(frame.index(self.depth))
        table = frame.scratch(dtypes.int64, self.schedule.block_rows)
        self._fill_table(frame, table, rows, (k.index(0), k.index(1)), self._row_of_zeros(frame))
        right = frame.buffer(self.right_buffer, dtypes.uint8) + frame.index(self.right_offset)
        sums = frame.scratch(engine.dtype, 2 * engine.rows * engine.width)
        # Each tile fetches its share of the next panel, in bytes for each step.
        tiles = k.maximum((rows[1] - rows[0]) // engine.rows, 1)
        share = (engine.panel_bytes(k.index(1)) + tiles - 1) // tiles
        with k.loop(panels[1], start=panels[0]) as panel:
            following = k.select(panel + 1 < frame.index(self._panels), panel + 1, 0)
            fetched, done = k.variable(following * panel_bytes), k.variable(rows[0])
            with k.forever():
                first = done.value
                left = rows[1] - first
                # The microkernel shares a last few rows with the tile before them.
                count = k.select(left < 2 * engine.rows, left, engine.rows)
                self._fetch_streams(frame, (first, first + count), panel)
                steps, slice_depth = frame.index(self.depth), frame.index(self._slice_depth)
                with k.loop(steps, step=slice_depth) as step:
                    block = ProductBlock(
                        table=table + (first - rows[0]),
                        panel=right + (panel * panel_bytes + engine.panel_bytes(step)),
                        sums=sums,
                        ahead=right + fetched.value,
                        ahead_bytes=share,
                        table_step=0,
                        rows=count,
                        taps=1,
                        first=step,
                        depth=k.minimum(slice_depth, steps - step),
                        stride=1,
                        sums_stride=engine.width,
                        resume=step,
                    )
                    for is_whole in k.branches(count.equals(engine.rows)):
                        (_multiply_whole_tile if is_whole else multiply)(k, engine, block)
                    fetched.value += share * block.depth
                with frame.scope():
                    self._finish(
                        frame,
                        (first, first + count),
                        (panel, panel + 1),
                        sums,
                        k.index(engine.width),
                        fetches=False,
                    )
                done.value = first + count
                k.leave_if(done.value >= rows[1])

    def _fetch_streams(self, frame: Frame, rows: tuple[Value, Value], panel: Value) -> None:
        """Ask for what a tile's epilogue will read and write, so that it arrives while the tile is summed."""
        if not (streams := self._streams()):
            return
        with frame.loop(self.row, *rows), frame.scope({self.column: panel * self.engine.width}):
            for stream in streams:
                start = frame.buffer(stream.buffer, dtypes.uint8) + frame.index(
                    stream.offset * stream.dtype.itemsize
                )
                for line in range(0, self.engine.width * stream.dtype.itemsize, ALIGNMENT):
                    (start + line).prefetch(level=2)


def _multiply_whole_tile(k: Kernel, engine: TileEngine, block: ProductBlock) -> None:
    unroll = engine.unroll(k.target)

    def prefetch(step: Value) -> None:
        for line in range(
            -(-engine.width * engine.dtype.itemsize * unroll // (LEAST_WHOLE_TILES * ALIGNMENT))
        ):
            (block.ahead + (step * block.ahead_bytes + line * ALIGNMENT)).prefetch(level=2)

    row_at, turns = functools.partial(block.row_at, engine), Turns(unroll, prefetch=prefetch)
    sums = engine.sum_tile(k, engine.rows, row_at, [block.panel], 1, block.depth, turns=turns)
    starts = [block.sums + row * engine.width for row in range(engine.rows)]
    store_sums(k, sums, places_of_sums(engine, starts), block.resume)
