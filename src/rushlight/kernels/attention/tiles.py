"""Attention's two products for a few queries, which read keys and values where they lie.

The lanes run along the features, and a tile of queries shares each vector that is loaded. Every sum takes its
terms in one order, whatever the tile. Memory bounds both products, so each fetches what comes after it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager

from rushlight.core import expressions
from rushlight.core.expressions import Index, Symbol
from rushlight.kernels.arithmetic.operations import memory_dtype
from rushlight.kernels.attention.heads import Head, copy_rows, width_of
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value, Variable
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.terms import Apply, Load, Term, extent_of

#: Up to this many queries in each head would leave the lanes of a block mostly idle.
FEW_QUERIES = 8

_LEVEL = 2
_CACHE_LINE = 64
# These bound the code: more would take longer to compile, and run no faster.
_MOST_ROWS = 8
_MOST_KEYS = 4
_MOST_VECTORS = 8
_UNROLL = 8

_STEP, _NEXT_BATCH = (Symbol(name, extent=1 << 62) for name in ("step", "next_batch"))


def rows_in_tile(engine: TileEngine, head: Head) -> int:
    """Return how many queries share each load: those of one position, unless their count is fixed."""
    count = extent_of(head.query)
    count = max(count, 1) if isinstance(count, int) else head.group
    tiles = -(-count // min(engine.rows * engine.vectors // 2, _MOST_ROWS))
    return -(-count // tiles)


def most_rows(engine: TileEngine, head: Head) -> Index:
    """Return the queries of a head, with those that pad the last tile, as long as they are few."""
    count = expressions.minimum(head.length, FEW_QUERIES) * head.group
    return expressions.round_up(count, rows_in_tile(engine, head))


def _added_pairs(first: Value, second: Value, distance: int) -> Value:
    """Add each lane to the one `distance` away. The two vectors' sums take turns in the result."""
    lanes = first.lanes
    own = [lane + lanes if lane & distance else lane for lane in range(lanes)]
    return first.shuffle(own, second) + first.shuffle([lane ^ distance for lane in own], second)


def _loads(term: Term) -> Iterator[Load]:
    if isinstance(term, Load):
        yield term
    elif isinstance(term, Apply):
        for operand in term.operands:
            yield from _loads(operand)


class TileWriter:
    """Making one writes the code that copies the head's queries."""

    def __init__(self, frame: Frame, engine: TileEngine, head: Head) -> None:
        self.frame, self.k, self.head, self.dtype, self.lanes = (
            frame,
            frame.k,
            head,
            engine.dtype,
            engine.lanes,
        )
        self.evaluator = Evaluator(frame, keeps_nan_bits=False)
        self.key_count, self.query_count = (frame.index(extent_of(x)) for x in (head.key, head.query))
        self.rows = rows_in_tile(engine, head)
        #: The sums that each query of a tile can keep in registers.
        self._room = engine.rows * engine.vectors // self.rows
        self._feature_stride, self.channel_stride = (
            -(-width_of(column) // self.lanes) * self.lanes for column in (head.feature, head.channel)
        )
        self._queries = frame.scratch(self.dtype, most_rows(engine, head) * self._feature_stride)
        self._partial_sums = frame.scratch(self.dtype, self.rows * self.lanes * self.lanes)
        count = frame.index(expressions.round_up(extent_of(head.query), self.rows))
        copy_rows(
            self.evaluator,
            head.queries,
            head.query,
            0,
            count,
            head.feature,
            self._queries,
            self._feature_stride,
        )

    def at_row(self, row: Value) -> AbstractContextManager[None]:
        """Make a row of a tile the query at hand. Those past the end repeat the last."""
        return self.frame.scope({self.head.query: self.k.minimum(row, self.query_count - 1)})

    def zeros(self) -> Value:
        return self.k.constant(0, self.dtype, self.lanes)

    def _vector(self, term: Term, key: Value, column: Symbol, block: Value, is_last: bool) -> Value:
        """Read one vector of a key or a value. The last may be partial."""
        k, used = self.k, width_of(column) % self.lanes
        mask = k.first_lanes(used, self.lanes) if is_last and used else None
        with (
            self.frame.scope({self.head.key: key}),
            self.evaluator.spreading(column, self.lanes, block, mask),
        ):
            vector = self.evaluator.value(term).broadcast(self.lanes)
        return vector if mask is None else k.select(mask, vector, 0)

    def _prefetch(self, term: Term, column: Symbol, first: Mapping[Symbol, Index], count: int) -> None:
        """Ask for `count` elements of a key or a value, from the one at these values of the variables."""
        for load in _loads(term):
            if {self.head.key, column} <= load.symbols:
                for place in range(0, count, _CACHE_LINE // memory_dtype(load.dtype).itemsize):
                    offset = expressions.substitute(load.offset, {**first, column: first[column] + place})
                    base = self.frame.buffer(load.buffer, memory_dtype(load.dtype))
                    (base + self.frame.index(offset)).prefetch(_LEVEL)

    def _multiply_add(self, sums: list[list[Variable]], factors: list[Value], vectors: list[Value]) -> None:
        for row_sums, factor in zip(sums, factors):
            for total, vector in zip(row_sums, vectors):
                total.value = self.k.multiply_add(factor, vector, total.value)

    def score(
        self, first_row: Value, start: Value, stop: Value, scores: Pointer, stride: Value | int
    ) -> None:
        """Store a tile's scores of some keys, in whole vectors. Meanwhile fetch those keys' values."""
        frame, k, head, lanes = self.frame, self.k, self.head, self.lanes
        count = min(1 << (self._room.bit_length() - 1), _MOST_KEYS, lanes)
        queries = self._queries + first_row * self._feature_stride
        with k.loop(stop, start=start, step=lanes) as first_key, frame.scope():
            self.evaluator.hoist([head.keys])
            with k.loop(lanes, step=count) as place:
                with frame.scope({head.key: first_key + place}):
                    for number in range(count):
                        first = {head.key: head.key.expression + number, head.channel: 0}
                        self._prefetch(head.values, head.channel, first, width_of(head.channel))
                keys = [k.minimum(first_key + place + number, stop - 1) for number in range(count)]
                for row, sums in enumerate(self._dot(queries, keys)):
                    for number in range(0, count, 2):
                        pair = _added_pairs(sums[number].value, sums[number + 1].value, 1)
                        (self._partial_sums + (row * lanes + place + number) * lanes).store(pair)
            # Summing the lanes of all these vectors together transposes them too: each score gets one lane.
            with k.loop(self.rows) as query:
                pairs = self._partial_sums + query * (lanes * lanes)
                vectors = [(pairs + number * lanes).load(lanes) for number in range(0, lanes, 2)]
                while len(vectors) > 1:
                    distance = lanes // len(vectors)
                    vectors = [_added_pairs(a, b, distance) for a, b in zip(vectors[::2], vectors[1::2])]
                (scores + (query * stride + (first_key - start))).store(vectors[0])

    def _dot(self, queries: Pointer, keys: list[Value]) -> list[list[Variable]]:
        """Return, for each query of a tile and each key, a vector whose lanes sum to the score."""
        k, head, lanes = self.k, self.head, self.lanes
        sums = [[k.variable(self.zeros()) for _ in keys] for _ in range(self.rows)]

        def add(block: Value, is_last: bool = False) -> None:
            rows = [(queries + (block * lanes + row * self._feature_stride)) for row in range(self.rows)]
            vectors = [self._vector(head.keys, key, head.feature, block, is_last) for key in keys]
            self._multiply_add(sums, [row.load(lanes) for row in rows], vectors)

        whole, used = divmod(width_of(head.feature), lanes)
        unroll = _largest_divisor(whole, _UNROLL)
        with k.loop(whole, step=unroll) as first:
            for number in range(unroll):
                add(first + number)
        if used:
            add(k.index(whole), is_last=True)
        return sums

    def mix(
        self,
        weights: Pointer,
        stride: Value | int,
        start: Value,
        stop: Value,
        results: Pointer,
        next_batch: Value,
        next_key: Value,
    ) -> None:
        """Sum some values times a tile's weights. Meanwhile fetch as many keys, from the next one on."""
        frame, k, head, lanes = self.frame, self.k, self.head, self.lanes
        whole, used = divmod(width_of(head.channel), lanes)
        count = _largest_divisor(whole, min(self._room, _MOST_VECTORS))
        passes = max(whole // count, 1)
        share = -(-width_of(head.feature) // passes)
        ahead = {
            head.batch: _NEXT_BATCH.expression,
            head.key: head.key.expression + _STEP.expression // passes,
            head.feature: _STEP.expression % passes * share,
        }

        def sum_pass(blocks: list[Value], steps_before: Value | None) -> None:
            sums = [[k.variable(self.zeros()) for _ in blocks] for _ in range(self.rows)]
            with k.loop(stop - start) as number:
                if steps_before is not None:
                    with frame.scope(
                        {head.key: next_key, _NEXT_BATCH: next_batch, _STEP: steps_before + number}
                    ):
                        self._prefetch(head.keys, head.feature, ahead, share)
                is_last = steps_before is None
                vectors = [
                    self._vector(head.values, start + number, head.channel, x, is_last) for x in blocks
                ]
                factors = [weights[number + k.index(stride) * row] for row in range(self.rows)]
                self._multiply_add(sums, factors, vectors)
            for row, row_sums in enumerate(sums):
                for block, total in zip(blocks, row_sums):
                    (results + (block * lanes + row * self.channel_stride)).store(total.value)

        with k.loop(whole // count) as number:
            sum_pass([number * count + place for place in range(count)], number * (stop - start))
        if used:
            sum_pass([k.index(whole)], None)


def _largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, most + 1) if number % divisor == 0) if number else 1
