"""Products of little depth, such as a pointwise convolution of few channels.

There a tile's sums take hardly longer to make than to store and load again. So the tile is written into the
kernel itself, and a short epilogue runs straight from its registers.
"""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Kernel, Pointer, Value, Variable
from rushlight.kernels.products.engine import Sums, Turns
from rushlight.kernels.products.nest import ProductNest
from rushlight.kernels.terms import Apply, Choice, Lookup, TableEntry, extent_of, walk

# The epilogue is written once for each register of the tile, so it must be a few single instructions.
_MOST_OPERATIONS = 8
_SIMPLE = frozenset(
    {
        "add",
        "subtract",
        "multiply",
        "multiply_add",
        "divide",
        "maximum",
        "minimum",
        "less",
        "where",
        "encode",
        "cast",
    }
)


@dataclass(frozen=True)
class ShallowProductNest(ProductNest):
    def can_run(self) -> bool:
        terms = walk(store.value for store in self.stores)
        work = [term for term in terms if isinstance(term, Apply | Choice | Lookup | TableEntry)]
        is_simple = all(isinstance(term, Apply) and term.name in _SIMPLE for term in work)
        return self.left_stride == 1 and len(work) <= _MOST_OPERATIONS and is_simple

    @property
    def _most_panels(self) -> int:
        assert isinstance(self._panels, int)
        return self._panels

    def _emit_block(self, frame: Frame, rows: tuple[Value, Value], panels: tuple[Value, Value]) -> None:
        k, engine, evaluator, taps = frame.k, self.engine, Evaluator(frame), extent_of(self.tap)
        table = frame.scratch(dtypes.int64, self.schedule.block_rows * taps)
        self._fill_table(frame, table, rows, (k.index(0), frame.index(taps)), self._row_of_zeros(frame))
        right = frame.buffer(self.right_buffer, dtypes.uint8) + frame.index(self.right_offset)
        evaluator.hoist_stores(self.stores)
        with k.loop(rows[1], start=rows[0], step=engine.rows) as first:
            # Rows past the end repeat the last one, and are not stored.
            numbers, hoisted = [k.minimum(first + row, rows[1] - 1) for row in range(engine.rows)], []
            for number in numbers:
                with frame.scope({self.row: number}):
                    evaluator.hoist_stores(self.stores)
                    hoisted.append(frame.known)
            with k.loop(panels[1], start=panels[0]) as panel:
                weights = right + panel * engine.panel_bytes(frame.index(taps * self.depth))
                sums = self._sums(k, table, [number - rows[0] for number in numbers], weights)
                for row, (known, row_sums) in enumerate(zip(hoisted, sums)):
                    with k.when(first + row < rows[1]), frame.scope(known):
                        self._finish_row(evaluator, panel, row_sums)

    def _sums(self, k: Kernel, table: Pointer, entries: list[Value], panel: Pointer) -> Sums:
        engine, depth, taps = self.engine, self.depth, extent_of(self.tap)
        assert isinstance(depth, int) and isinstance(taps, int)
        unroll = max(count for count in range(1, engine.unroll(k.target) + 1) if depth % count == 0)

        def row_at(tap: Value, row: int) -> Pointer:
            return table.pointer_at(tap * self.schedule.block_rows + entries[row], engine.step_dtype)

        return engine.sum_tile(k, len(entries), row_at, [panel], taps, depth, turns=Turns(unroll))

    def _finish_row(self, evaluator: Evaluator, panel: Value, sums: list[Variable]) -> None:
        k, engine, columns = evaluator.k, self.engine, extent_of(self.column)
        assert isinstance(columns, int)
        totals, lanes = [total.value for total in sums], engine.lanes
        # Codes are packed from two registers at once.
        if engine.dtype.is_integer and len(totals) % 2 == columns % (2 * lanes) == 0:
            lanes *= 2
            totals = [x.shuffle(list(range(lanes)), y) for x, y in zip(totals[::2], totals[1::2])]
        for vector, total in enumerate(totals):
            block = panel * len(totals) + vector
            is_always_there = vector * lanes < (columns - 1) % engine.width + 1
            is_there = k.constant(1, dtypes.bool) if is_always_there else block < columns // lanes
            with k.when(is_there), evaluator.spreading(self.column, lanes, block):
                evaluator.frame.known[self.product] = total
                evaluator.store(*self.stores)
