"""The GPU's kernels for fused elementwise work."""

from __future__ import annotations

from collections.abc import Iterator

from rushlight.core.expressions import ceil_divide
from rushlight.kernels.gpu.frame import GridFrame, ThreadEvaluator, lanes_dividing
from rushlight.kernels.gpu.launching import Shape
from rushlight.kernels.gpu.teams import Teams, blocks_of
from rushlight.kernels.language import Value
from rushlight.kernels.language.grid import BLOCK, WARP
from rushlight.kernels.loops.elementwise import LoopNest
from rushlight.kernels.loops.transposes import TransposingNest
from rushlight.kernels.terms import extent_of


def write_loop(frame: GridFrame, nest: LoopNest) -> Shape:
    """Each thread takes a few adjacent elements, and its neighbour the next few."""
    k, evaluator, columns = frame.k, ThreadEvaluator(frame), extent_of(nest.column)
    # Only the first row is sure to start where a wide load can, unless the lanes divide the rows.
    lanes = 4 if extent_of(nest.row) == 1 and columns != 1 else lanes_dividing(columns)
    width = blocks_of(nest.column, lanes)
    shape = Shape(extent_of(nest.row) * width, 1)
    teams = Teams(frame, shape, interleaved=False)
    row, block = teams.place(width)
    with k.when(teams.is_needed), frame.scope({nest.row: row}):
        left = frame.index(columns) - block * lanes
        for is_whole in [True] if columns % lanes == 0 else k.branches(left >= lanes):
            with evaluator.spreading(
                nest.column, lanes, block, None if is_whole else k.first_lanes(left, lanes)
            ):
                evaluator.store(*nest.stores)
    return shape


def write_transposing(frame: GridFrame, nest: TransposingNest) -> Shape:
    """Each block turns one square tile in shared memory, so that a warp reads and writes whole lines."""
    k, evaluator = frame.k, ThreadEvaluator(frame)
    tile_columns = ceil_divide(extent_of(nest.column), WARP)
    row_tiles = ceil_divide(extent_of(nest.across), WARP) * tile_columns
    shape = Shape(extent_of(nest.row) * row_tiles, BLOCK)
    teams = Teams(frame, shape, interleaved=False)
    row, top, left = teams.place(row_tiles, tile_columns)
    # The spare element in each line puts a column of the tile in as many banks as it has elements.
    pitch = WARP + 1
    tile = k.shared_memory(nest.element.dtype, WARP * pitch)

    def places(*, turned: bool) -> Iterator[Value]:
        """The body is written for each of a thread's elements, and gets its place in the tile."""
        for line in range(0, WARP, BLOCK // WARP):
            fast, slow = teams.member & WARP - 1, teams.member // WARP + line
            down, right = (slow, fast) if turned else (fast, slow)
            across, column = top * WARP + down, left * WARP + right
            is_inside = (across < frame.index(extent_of(nest.across))) & (
                column < frame.index(extent_of(nest.column))
            )
            with k.when(is_inside), frame.scope({nest.row: row, nest.across: across, nest.column: column}):
                yield down * pitch + right

    for place in places(turned=False):
        tile[place] = evaluator.value(nest.element)
    k.barrier()
    for place in places(turned=True):
        frame.known[nest.turned] = tile[place]
        evaluator.store(nest.store)
    return shape
