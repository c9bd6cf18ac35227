"""Products whose block of rows fits the second-level cache at its whole depth.

Each tile then runs to its end and through the epilogue before the next begins, so the epilogue's stores drain
while the next is multiplied. Whole tiles are written into the kernel, with a fixed count of steps. The depth
is sliced as in any product, so the sums have the same bits.
"""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.kernels.context import ALIGNMENT
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Kernel, Value
from rushlight.kernels.products.microkernel import Block, store_sums
from rushlight.kernels.products.nest import ProductNest
from rushlight.kernels.products.panels import Plain
from rushlight.kernels.target import Target
from rushlight.kernels.terms import extent_of

# With fewer tiles of rows, few of them are whole, and the product waits for its weights anyway.
_LEAST_TILES = 4
# Less work than this in a call saves less time than its code takes to compile.
_LEAST_MULTIPLICATIONS = 1 << 22


def fits_whole(nest: ProductNest, typical_rows: int, target: Target) -> bool:
    depth, columns, tile = nest.depth, extent_of(nest.column), nest.microkernel
    if not (isinstance(depth, int) and isinstance(columns, int) and isinstance(nest.storage, Plain)):
        return False
    return (
        (tile.stride, extent_of(nest.tap), depth % tile.unroll(target)) == (1, 1, 0)
        and typical_rows >= _LEAST_TILES * tile.rows
        and typical_rows * depth * columns >= _LEAST_MULTIPLICATIONS
        and (nest.blocking.rows + 2 * tile.width) * depth * tile.dtype.itemsize <= target.second_cache_bytes
    )


@dataclass(frozen=True)
class WholeProductNest(ProductNest):
    def _emit_block(self, frame: Frame, rows: tuple[Value, Value], panels: tuple[Value, Value]) -> None:
        for has_few in frame.cases(_LEAST_TILES * self.microkernel.rows - 1 - extent_of(self.row)):
            with frame.scope():
                (super()._emit_block if has_few else self._emit_tiles)(frame, rows, panels)

    def _emit_tiles(self, frame: Frame, rows: tuple[Value, Value], panels: tuple[Value, Value]) -> None:
        k, tile, panel_size = frame.k, self.microkernel, frame.index(self.depth * self.microkernel.width)
        table = frame.scratch(dtypes.int64, self.blocking.rows)
        self._fill_table(frame, table, rows, (k.index(0), k.index(1)), self._row_of_zeros(frame))
        right = (frame.buffer(self.right_buffer, dtypes.uint8) + frame.index(self.right_offset)).to(
            tile.step_dtype
        )
        sums = frame.scratch(tile.dtype, 2 * tile.rows * tile.width)
        # Each tile fetches its share of the next panel, in bytes for each step.
        tiles = k.maximum((rows[1] - rows[0]) // tile.rows, 1)
        share = (tiles + (tile.width * tile.dtype.itemsize - 1)) // tiles
        with k.loop(panels[1], start=panels[0]) as panel:
            following = k.select(panel + 1 < frame.index(self._panels), panel + 1, 0)
            fetched, done = k.variable(following * panel_size * tile.dtype.itemsize), k.variable(rows[0])
            with k.forever():
                first = done.value
                left = rows[1] - first
                # The microkernel shares a last few rows with the tile before them.
                count = k.select(left < 2 * tile.rows, left, tile.rows)
                steps, slice_depth = frame.index(self.depth), frame.index(self._slice_depth)
                with k.loop(steps, step=slice_depth) as step:
                    block = Block(
                        table=table + (first - rows[0]),
                        panel=right + (panel * panel_size + step * tile.width),
                        sums=sums,
                        ahead=right.to(dtypes.uint8) + fetched.value,
                        ahead_bytes=share,
                        table_step=0,
                        rows=count,
                        taps=1,
                        first=step,
                        depth=k.minimum(slice_depth, steps - step),
                        stride=1,
                        sums_stride=tile.width,
                        resume=step,
                    )
                    for is_whole in k.branches(count.equals(tile.rows)):
                        (self._multiply_tile if is_whole else tile.call)(k, block)
                    fetched.value += share * block.depth
                with frame.scope():
                    self._finish(frame, (first, first + count), (panel, panel + 1), sums, k.index(tile.width))
                done.value = first + count
                k.leave_if(done.value >= rows[1])

    def _multiply_tile(self, k: Kernel, block: Block) -> None:
        tile = self.microkernel
        unroll, sums = tile.unroll(k.target), tile.zero_sums(k, tile.rows)
        rows = [block.table.pointer_at(row, tile.step_dtype) + block.first for row in range(tile.rows)]
        lines = -(-tile.width * tile.dtype.itemsize * unroll // (_LEAST_TILES * ALIGNMENT))
        with k.loop(block.depth, step=unroll) as first:
            for line in range(lines):
                (block.ahead + (first * block.ahead_bytes + line * ALIGNMENT)).prefetch(level=2)
            for step in (first + offset for offset in range(unroll)):
                tile.add_step(rows, step, block.panel + step * tile.width, sums)
        totals = enumerate(total for row in sums for total in row)
        store_sums(k, [(total, block.sums + number * tile.lanes) for number, total in totals], block.resume)
