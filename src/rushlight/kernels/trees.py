"""The kernel that evaluates decision trees. `primitives/trees.py` describes its tables.

A walk is one row's way down one tree. Each of its steps waits for the last, and a branch on the data would be
mispredicted half the time. So steps have no branches, and several walks advance together. A tile of walks
goes in rounds of a few steps, and those that have reached a leaf drop out. The work then follows the length
of each walk, however deep the rest of its tree is, and one row in many trees is as parallel as many in one.
"""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.core.dtypes import DType, int32, int64, uint32
from rushlight.core.expressions import Index, Symbol, maximum, minimum, round_up
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import THREADS, Frame, tasks_wanted
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.loops.elementwise import LEAST_OPERATIONS
from rushlight.kernels.sorting.ranking import MOST_LANES, key_dtype, key_of
from rushlight.kernels.terms import Product, Store, Term, extent_of
from rushlight.primitives.trees import Field, neutral_vote, position_of

# The walks that advance together. Each takes two of x86-64's registers.
_INTERLEAVED = 6
_GROUP_LANES = 1 << (_INTERLEAVED - 1).bit_length()
_STEPS_IN_ROUND = 4
# The state of this many walks takes 6 KB of the first-level cache.
_TILE_WALKS = 512
# A block of rows goes through a tree while that is in the cache. Its keys and totals should stay there too.
_MOST_BLOCK_ROWS = _TILE_WALKS
_BLOCK_ELEMENTS = 1 << 14
_OPERATIONS_IN_WALK = 64


@dataclass(frozen=True)
class TreeNest:
    """For each row, a store over `target` of `total`: the trees' votes for `element` along `feature`."""

    row: Symbol
    feature: Symbol
    target: Symbol
    element: Term
    total: Product
    store: Store
    #: The buffers of the nodes, the votes and the weights.
    tables: tuple[int, ...]
    trees: int
    width: int
    combine: str
    #: The steps of the longest walk, if they are so few that one round takes them all.
    depth: int | None

    def task_count(self, frame: Frame) -> Value:
        rows = extent_of(self.row)
        work = rows * (self.trees * _OPERATIONS_IN_WALK + extent_of(self.feature))
        # Each block reads the whole forest, so they are cut short only to give every thread one.
        blocks = (rows // (_MOST_BLOCK_ROWS * THREADS.expression) + 1) * THREADS.expression
        return frame.index(minimum(minimum(rows, blocks), tasks_wanted(work, LEAST_OPERATIONS)))

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, block = frame.k, _Block(self, frame)
        start, stop = frame.share(frame.index(extent_of(self.row)), task, self.task_count(frame))
        with k.loop(stop, start=start, step=block.most_rows) as first:
            rows = k.minimum(stop - first, block.most_rows)
            block.read(first, rows)
            tile_trees = k.index(_TILE_WALKS) // rows
            with k.loop(self.trees, step=tile_trees) as tree:
                trees = k.minimum(self.trees - tree, tile_trees)
                block.start_walks(tree, trees, rows)
                block.finish_walks(trees * rows)
                block.count_votes(trees, rows)
            block.write(first, rows)


class _Block:
    """A worker's memory for some rows, and for one tile of their walks. Walk `n` is for row `n % rows`."""

    def __init__(self, nest: TreeNest, frame: Frame) -> None:
        self._nest, self._frame, self._k = nest, frame, frame.k
        key, total = key_dtype(nest.element.dtype), nest.total.dtype
        self._nodes, self._votes, self._weights = map(frame.buffer, nest.tables, (key, int32, total))
        features, targets = extent_of(nest.feature), round_up(extent_of(nest.target), nest.width)
        rows = minimum(maximum(_BLOCK_ELEMENTS // maximum(features + targets, 1), 1), _MOST_BLOCK_ROWS)
        self.most_rows, self._features, self._targets = map(frame.index, (rows, features, targets))
        self._keys, self._totals = self._scratch(key, rows * features), self._scratch(total, rows * targets)
        #: For each walk, its position among the nodes, and where its row's keys start.
        self._positions, self._starts = (self._scratch(uint32, _TILE_WALKS) for _ in range(2))
        #: The numbers of the walks that have not reached a leaf.
        self._walking = self._scratch(uint32, _TILE_WALKS)

    def _scratch(self, dtype: DType, count: Index) -> Pointer:
        """Reserve elements, with room for a whole vector that starts at the last."""
        return self._frame.scratch(dtype, count + MOST_LANES)

    def read(self, first: Value, rows: Value) -> None:
        """Turn the rows' features into keys, and clear their totals."""
        k, nest, evaluator = self._k, self._nest, Evaluator(self._frame)
        lanes = k.target.lanes(self._keys.dtype)
        with self._frame.loop(nest.row, first, first + rows) as row:
            keys = self._keys + (row - first) * self._features
            for number in evaluator.vector_blocks(nest.feature, lanes):
                values = evaluator.value(nest.element).broadcast(lanes)
                (keys + number * lanes).store(key_of(values, nest.element.dtype))
        dtype = self._totals.dtype
        with k.loop(rows * self._targets, step=(lanes := k.target.lanes(dtype))) as place:
            (self._totals + place).store(k.constant(neutral_vote(nest.combine), dtype, lanes))

    def start_walks(self, first_tree: Value, trees: Value, rows: Value) -> None:
        k, lanes = self._k, self._k.target.lanes(uint32)
        numbers = k.lane_numbers(lanes, uint32)
        with k.loop(trees) as tree, k.loop(rows, step=lanes) as row:
            walk = tree * rows + row
            (self._positions + walk).store(position_of(first_tree + tree + 1).to(uint32).broadcast(lanes))
            (self._starts + walk).store((numbers + row.to(uint32)) * self._features.to(uint32))
            if self._nest.depth is None:
                (self._walking + walk).store(numbers + walk.to(uint32))

    def finish_walks(self, walks: Value) -> None:
        """Take every walk to its leaf."""
        k, depth = self._k, self._nest.depth
        # Further walks, which stay at the idle leaf, fill the last group.
        for state in (self._positions, self._starts):
            (state + walks).store(k.constant(0, uint32, _GROUP_LANES))
        if depth is not None:
            with k.loop(walks, step=_INTERLEAVED) as first:
                self._advance([first + place for place in range(_INTERLEAVED)], depth)
            return
        count = k.variable(walks)
        with k.forever():
            (self._walking + count.value).store(walks.to(uint32).broadcast(_GROUP_LANES))
            remaining = k.variable(0)
            with k.loop(count.value, step=_INTERLEAVED) as first:
                group = [self._walking[first + place].to(int64) for place in range(_INTERLEAVED)]
                for walk, position in zip(group, self._advance(group, _STEPS_IN_ROUND)):
                    self._walking[remaining.value] = walk.to(uint32)
                    remaining.value += self._field(position, Field.CHILDREN).differs(position).to(int64)
            count.value = remaining.value
            k.leave_if(count.value.equals(0))

    def _field(self, position: Value, field: Field) -> Value:
        return (self._nodes + int(field))[position.to(int64)]

    def _advance(self, walks: list[Value], steps: int) -> list[Value]:
        """Take some steps of each walk, and return where they are then."""
        positions = [self._positions[walk].to(self._nodes.dtype) for walk in walks]
        rows = [self._keys + self._starts[walk].to(int64) for walk in walks]
        for _ in range(steps):
            positions = list(map(self._step, positions, rows))
        for walk, position in zip(walks, positions):
            self._positions[walk] = position.to(uint32)
        return positions

    def _step(self, position: Value, keys: Pointer) -> Value:
        feature, low, span, children = (self._field(position, field) for field in Field)
        return children + (keys[feature.to(int64)] - low > span).to(position.dtype)

    def count_votes(self, trees: Value, rows: Value) -> None:
        k = self._k
        with k.loop(trees) as tree, k.loop(rows) as row:
            totals = self._totals + row * self._targets
            first = self._field(self._positions[tree * rows + row], Field.LOW).to(int64)
            if self._nest.target.extent == 1:
                self._count(first, totals)
                return
            with k.loop(self._votes[2 * first + 1].to(int64) + 1, start=first) as vote:
                self._count(vote, totals + self._votes[2 * vote].to(int64))

    def _count(self, vote: Value, totals: Pointer) -> None:
        width, combine = self._nest.width, self._nest.combine
        total, weight = totals.load(width), (self._weights + vote * width).load(width)
        if combine == "add":
            totals.store(total + weight)
        else:
            is_better = weight < total if combine == "minimum" else weight > total
            totals.store(self._k.select(is_better | total.is_nan(), weight, total))

    def write(self, first: Value, rows: Value) -> None:
        nest, frame, evaluator = self._nest, self._frame, Evaluator(self._frame)
        lanes = self._k.target.lanes(self._totals.dtype)
        with frame.loop(nest.row, first, first + rows) as row:
            totals = self._totals + (row - first) * self._targets
            for number in evaluator.vector_blocks(nest.target, lanes):
                frame.known[nest.total] = (totals + number * lanes).load(lanes)
                evaluator.store(nest.store)
