"""What Winograd's kernels for floats and for integers share: how their work is cut into tasks."""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.core.allocation import ALIGNMENT
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Index, ceil_divide, maximum, minimum
from rushlight.kernels.convolutions.tiles import Tiles
from rushlight.kernels.frame import THREADS, Frame, tasks_wanted
from rushlight.kernels.language import Value
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.nest import LEAST_MULTIPLICATIONS
from rushlight.kernels.terms import extent_of

# The columns whose sums exist at once.
_COLUMNS = 32


@dataclass(frozen=True)
class TransformedNest:
    """A task transforms a block of tiles, multiplies at each point, and transforms the sums back."""

    engine: TileEngine
    tiles: Tiles

    def multiply_adds(self) -> tuple[Index, DType]:
        raise NotImplementedError

    def _most_tiles(self, frame: Frame) -> int:
        """Return the most tiles of a task, which all read each weight once."""
        raise NotImplementedError

    @property
    def _steps(self) -> int:
        """The depth of the product at each point."""
        raise NotImplementedError

    @property
    def _panels(self) -> Index:
        return ceil_divide(extent_of(self.tiles.column), self.engine.width)

    @property
    def _group(self) -> int:
        """The panels whose sums exist at once."""
        return max(_COLUMNS // self.engine.width, 1)

    @property
    def _groups(self) -> Index:
        return ceil_divide(self._panels, self._group)

    def _point_stride(self, frame: Frame) -> int:
        """In steps. An odd number of cache lines spreads a tile's stores over the cache's sets."""
        line = ALIGNMENT // self.engine.step_dtype.itemsize
        return (-(-self._most_tiles(frame) * self._steps // line) | 1) * line

    def _parts(self, frame: Frame) -> tuple[Value, Value]:
        """Each cut of the columns transforms the inputs again, so they are cut only to occupy the threads."""
        k, count = frame.k, self.tiles.count
        workers = minimum(THREADS.expression, tasks_wanted(self.multiply_adds()[0], LEAST_MULTIPLICATIONS))
        least = maximum(ceil_divide(count, self._most_tiles(frame)), 1)
        finest = ceil_divide(count, self.engine.rows)
        blocks, workers_now = map(
            frame.index, (maximum(least, minimum(workers // self._groups, finest)), workers)
        )
        rounds = (blocks + workers_now - 1) // workers_now
        tile_parts = k.minimum(k.select(rounds > 1, rounds * workers_now, blocks), frame.index(count))
        return tile_parts, k.minimum((workers_now + blocks - 1) // blocks, frame.index(self._groups))

    def task_count(self, frame: Frame) -> Value:
        tile_parts, column_parts = self._parts(frame)
        return tile_parts * column_parts

    def _share(self, frame: Frame, task: Value) -> tuple[tuple[Value, Value], tuple[Value, Value]]:
        """Return where a task's tiles start and stop, and where its panels do."""
        tile_parts, column_parts = self._parts(frame)
        first, stop = frame.share(frame.index(self._groups), task % column_parts, column_parts)
        panels = first * self._group, frame.k.minimum(stop * self._group, frame.index(self._panels))
        return frame.share(frame.index(self.tiles.count), task // column_parts, tile_parts), panels
