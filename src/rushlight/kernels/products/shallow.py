"""Products of little depth, such as a pointwise convolution of few channels.

There a tile's sums take hardly longer to make than to store and load again. So the tile is written into the
kernel itself, and a short epilogue runs straight from its registers.
"""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value, Variable
from rushlight.kernels.products.nest import ProductNest
from rushlight.kernels.products.panels import Plain
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Apply, Choice, Lookup, extent_of, walk

_MOST_STEPS = 160
# The epilogue is written once for each register of the tile, so it must be a few single instructions.
_MOST_OPERATIONS = 8
_SIMPLE = frozenset({"add", "subtract", "multiply", "multiply_add", "maximum", "minimum", "less", "where"})
# With fewer rows, the time that it saves is less than the time that it takes to compile.
_LEAST_ROWS = 128


def is_shallow(nest: ProductNest, typical_rows: int, target: Target) -> bool:
    steps, columns, tile = nest.depth * extent_of(nest.tap), extent_of(nest.column), nest.microkernel
    if not (isinstance(steps, int) and isinstance(columns, int) and isinstance(nest.storage, Plain)):
        return False
    work = [
        term
        for term in walk(store.value for store in nest.stores)
        if isinstance(term, Apply | Choice | Lookup)
    ]
    return (
        0 < steps <= _MOST_STEPS
        and typical_rows >= _LEAST_ROWS
        and (tile.stride, tile.dot) == (1, None)
        and columns % tile.lanes == 0
        # Every tile of rows reads all the weights.
        and steps * columns * tile.dtype.itemsize <= target.second_cache_bytes // 2
        and len(work) <= _MOST_OPERATIONS
        and all(isinstance(term, Apply) and term.name in _SIMPLE for term in work)
    )


@dataclass(frozen=True)
class ShallowProductNest(ProductNest):
    @property
    def _most_panels(self) -> int:
        assert isinstance(self._panels, int)
        return self._panels

    def _emit_block(self, frame: Frame, rows: tuple[Value, Value], panels: tuple[Value, Value]) -> None:
        k, tile, evaluator, taps = frame.k, self.microkernel, Evaluator(frame), extent_of(self.tap)
        table = frame.scratch(dtypes.int64, self.blocking.rows * taps)
        self._fill_table(frame, table, rows, (k.index(0), frame.index(taps)), self._row_of_zeros(frame))
        right = (frame.buffer(self.right_buffer, dtypes.uint8) + frame.index(self.right_offset)).to(
            tile.step_dtype
        )
        evaluator.hoist_stores(self.stores)
        with k.loop(rows[1], start=rows[0], step=tile.rows) as first:
            # Rows past the end repeat the last one, and are not stored.
            numbers, hoisted = [k.minimum(first + row, rows[1] - 1) for row in range(tile.rows)], []
            for number in numbers:
                with frame.scope({self.row: number}):
                    evaluator.hoist_stores(self.stores)
                    hoisted.append(frame.known.maps[0])
            with k.loop(panels[1], start=panels[0]) as panel:
                weights = right + panel * frame.index(taps * self.depth * tile.width)
                sums = self._sums(frame, table, [number - rows[0] for number in numbers], weights)
                for row, (known, row_sums) in enumerate(zip(hoisted, sums)):
                    with k.when(first + row < rows[1]), frame.scope(known):
                        self._finish_row(evaluator, panel, row_sums)

    def _sums(
        self, frame: Frame, table: Pointer, entries: list[Value], panel: Pointer
    ) -> list[list[Variable]]:
        k, tile, depth = frame.k, self.microkernel, self.depth
        assert isinstance(depth, int)
        unroll = max(count for count in range(1, tile.unroll(k.target) + 1) if depth % count == 0)
        sums = tile.zero_sums(k, len(entries))
        with k.loop(frame.index(extent_of(self.tap))) as tap:
            rows = [table.pointer_at(tap * self.blocking.rows + entry, tile.step_dtype) for entry in entries]
            with k.loop(depth, step=unroll) as first:
                for step in (first + offset for offset in range(unroll)):
                    tile.add_step(rows, step, panel + (tap * depth + step) * tile.width, sums)
        return sums

    def _finish_row(self, evaluator: Evaluator, panel: Value, sums: list[Variable]) -> None:
        k, tile, columns = evaluator.k, self.microkernel, extent_of(self.column)
        assert isinstance(columns, int)
        for vector, total in enumerate(sums):
            block = panel * tile.vectors + vector
            is_always_there = vector * tile.lanes < (columns - 1) % tile.width + 1
            is_there = k.constant(1, dtypes.bool) if is_always_there else block < columns // tile.lanes
            with k.when(is_there), evaluator.spreading(self.column, tile.lanes, block):
                evaluator.frame.known[self.product] = total.value
                evaluator.store(*self.stores)
