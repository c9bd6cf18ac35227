"""The kernels that rank whole rows: sorts and top-k, and non-maximum suppression."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Index, Symbol, minimum, round_up
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import THREADS, Frame, tasks_wanted
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.loops.elementwise import LEAST_OPERATIONS
from rushlight.kernels.sorting.ranking import MOST_LANES, Ranking, ranking_bytes
from rushlight.kernels.terms import Product, Store, Term, extent_of

# The workspace has a part for each row that may be ranked at once. Scratch memory would have one for each
# thread, however few the rows, and one row can be most of memory.
_MOST_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class _RankingNest:
    """For each row, a store over `place` of `found`: indices along `step`, chosen by `element`."""

    row: Symbol
    step: Symbol
    place: Symbol
    element: Term
    found: Product
    store: Store
    #: The buffer of `workspace_bytes`.
    workspace: int

    @property
    def _row_bytes(self) -> Index:
        raise NotImplementedError

    @property
    def _parts(self) -> Index:
        return minimum(extent_of(self.row), _MOST_ROWS_AT_ONCE)

    @property
    def workspace_bytes(self) -> Index:
        return self._parts * self._row_bytes

    def task_count(self, frame: Frame) -> Value:
        length, count = extent_of(self.step), extent_of(self.place)
        wanted = tasks_wanted(extent_of(self.row) * (length + 16 * count + 64), LEAST_OPERATIONS)
        return frame.k.select(frame.index(count) > 0, frame.index(minimum(self._parts, wanted)), 0)

    def _memory(self, frame: Frame, task: Value) -> Pointer:
        """Return this task's part of the workspace. A worker's tasks share one, which stays in its cache."""
        part = frame.k.select(self.task_count(frame) > frame.known[THREADS], frame.worker, task)
        return frame.buffer(self.workspace, dtypes.uint8) + part * frame.index(self._row_bytes)

    @contextmanager
    def _rows_of(self, frame: Frame, task: Value) -> Iterator[None]:
        rows = frame.share(frame.index(extent_of(self.row)), task, self.task_count(frame))
        with frame.loop(self.row, *rows):
            yield

    def _write(self, frame: Frame, indices: Pointer, count: Value | None = None) -> None:
        """Store a row of the result. With a `count`, only that many are indices, and the rest are -1."""
        k, evaluator, lanes = frame.k, Evaluator(frame), frame.k.target.lanes(dtypes.int64)
        for block in evaluator.vector_blocks(self.place, lanes):
            found = (indices + block * lanes).load(lanes)
            if count is not None:
                found = k.select(k.lane_numbers(lanes) + block * lanes < count, found, -1)
            frame.known[self.found] = found
            evaluator.store(self.store)


@dataclass(frozen=True)
class SortNest(_RankingNest):
    """The first indices of a stable sort. Where they are few, most elements cost one comparison."""

    descending: bool

    @property
    def _row_bytes(self) -> Index:
        return ranking_bytes(self.element.dtype, extent_of(self.step), extent_of(self.place))

    def emit_task(self, frame: Frame, task: Value) -> None:
        sizes = extent_of(self.step), extent_of(self.place)
        ranking = Ranking(frame, self._memory(frame, task), self.element.dtype, *sizes)
        with self._rows_of(frame, task):
            indices, _ = ranking.rank(self.step, self.element, descending=self.descending)
            self._write(frame, indices)


@dataclass(frozen=True)
class SuppressionNest(_RankingNest):
    """Boxes from the best score down, each compared with all that were chosen before it, in vectors."""

    eligible: Term
    #: Of box `step`: its two low coordinates, then its two high ones.
    corners: tuple[Term, ...]
    most_overlap: Term

    @property
    def _dtype(self) -> DType:
        return self.most_overlap.dtype

    @property
    def _room(self) -> Index:
        return round_up(extent_of(self.place) + MOST_LANES, MOST_LANES)

    @property
    def _ranking_bytes(self) -> Index:
        return ranking_bytes(self.element.dtype, extent_of(self.step), extent_of(self.step))

    @property
    def _row_bytes(self) -> Index:
        """Beside the ranking, each chosen box has its index, four coordinates and area."""
        return self._ranking_bytes + self._room * (dtypes.int64.itemsize + 5 * self._dtype.itemsize)

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, evaluator, memory = frame.k, Evaluator(frame), self._memory(frame, task)
        length, room = extent_of(self.step), frame.index(self._room)
        ranking = Ranking(frame, memory, self.element.dtype, length, length)
        chosen = (memory + frame.index(self._ranking_bytes)).to(dtypes.int64)
        columns = [(chosen + room).to(self._dtype) + room * number for number in range(5)]
        most, most_overlap = frame.index(extent_of(self.place)), evaluator.value(self.most_overlap)
        with self._rows_of(frame, task):
            order, rivals = ranking.rank(self.step, self.element, descending=True, eligible=self.eligible)
            count = k.variable(0)
            with k.loop(rivals) as rank:
                index = order[rank]
                with evaluator.spreading(self.step, 1, index):
                    top, left, bottom, right = map(evaluator.value, self.corners)
                box = [top, left, bottom, right, (bottom - top) * (right - left)]
                with k.when(~_overlaps_any(box, columns, count.value, most_overlap)):
                    chosen[count.value] = index
                    for column, number in zip(columns, box):
                        column[count.value] = number
                    count.value += 1
                k.leave_if(count.value.equals(most))
                ranking.spend(count.value)
            self._write(frame, chosen, count.value)


def _overlaps_any(box: list[Value], columns: list[Pointer], count: Value, most_overlap: Value) -> Value:
    """Return whether the box's intersection over union with any of `count` others is above the limit."""
    k, area = count.kernel, box[4]
    lanes, overlaps = k.target.lanes(area.dtype), k.variable(k.constant(0, dtypes.bool))
    with k.loop(count, step=lanes) as first:
        others = [(column + first).load(lanes) for column in columns]
        height, width = (
            k.maximum(0, k.minimum(box[axis + 2], others[axis + 2]) - k.maximum(box[axis], others[axis]))
            for axis in range(2)
        )
        shared = height * width
        is_above = shared / (others[4] + area - shared) > most_overlap
        overlaps.value = (is_above & k.first_lanes(k.minimum(count - first, lanes), lanes)).any()
        k.leave_if(overlaps.value)
    return overlaps.value
