"""Attention's two products for a few queries, which read keys and values where they lie.

The lanes run along the features, and a tile of queries shares each vector that is loaded. Every sum takes its
terms in one order, whatever the tile. Memory bounds both products, so each fetches what comes after it.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager

from rushlight.core.allocation import ALIGNMENT
from rushlight.core.expressions import Index, Symbol, minimum, round_up, split_linear, substitute
from rushlight.kernels.arithmetic.operations import from_memory, memory_dtype
from rushlight.kernels.attention.heads import Head, copy_rows, loads_of, width_of
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value, Variable
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.terms import Load, Term, extent_of

#: Up to this many queries in each head would leave the lanes of a block mostly idle.
FEW_QUERIES = 8

# Memory is faster in several streams than in one. More than these cost more code than they save time.
_STREAMS = 2
# These bound the code: more would take longer to compile, and run no faster.
_MOST_ROWS = 8
_MOST_KEYS = 4
_MOST_VECTORS = 8
_UNROLL = 2

_OTHER_BATCH = Symbol("other batch", extent=1 << 62)
_Pointers = list[Pointer]


def rows_in_tile(engine: TileEngine, head: Head) -> int:
    """Return how many queries share each load: those of one position, unless their count is fixed."""
    count = extent_of(head.query)
    count = max(count, 1) if isinstance(count, int) else head.group
    tiles = -(-count // min(engine.rows * engine.vectors // 2, _MOST_ROWS))
    return -(-count // tiles)


def most_rows(engine: TileEngine, head: Head) -> Index:
    """Return the queries of a head, with those that pad the last tile, as long as they are few."""
    count = minimum(head.length, FEW_QUERIES) * head.group
    return round_up(count, rows_in_tile(engine, head))


def _added_pairs(first: Value, second: Value, distance: int) -> Value:
    """Add each lane to the one `distance` away. The two vectors' sums take turns in the result."""
    lanes = first.lanes
    own = [lane + lanes if lane & distance else lane for lane in range(lanes)]
    others = first.shuffle([lane ^ distance for lane in own], second)
    # Without the fence LLVM picks x86's horizontal addition, which is slower.
    return first.shuffle(own, second) + first.kernel.intrinsic("arithmetic.fence", others)


class _Matrix:
    """A head's keys or values. Loads along rows go by pointers, which cost less than their offsets."""

    def __init__(self, evaluator: Evaluator, head: Head, term: Term, column: Symbol, lanes: int) -> None:
        self._evaluator, self._head, self._term, self._column = evaluator, head, term, column
        self._lanes, self.width = lanes, width_of(column)
        self.padded_width = -(-self.width // lanes) * lanes
        #: For each such load, the offset of the head's first row and the distance between rows.
        self._rows: dict[Load, tuple[Index, Index]] = {}
        for load in loads_of(term):
            along = split_linear(load.offset, column)
            if along and along[0] == 1 and (across := split_linear(along[1], head.key)) and across[0] != 0:
                self._rows[load] = across[1], across[0]

    def pointers(self, key: Value, batch: Value | None = None) -> _Pointers:
        """Return the addresses of one key's row, in this head or another."""
        frame = self._evaluator.frame
        if batch is None:
            starts = [frame.index(start) for start, _ in self._rows.values()]
        else:
            other = {self._head.batch: _OTHER_BATCH.expression}
            with frame.scope({_OTHER_BATCH: batch}):
                starts = [frame.index(substitute(start, other)) for start, _ in self._rows.values()]
        buffers = (frame.buffer(load.buffer, memory_dtype(load.dtype)) for load in self._rows)
        return self.moved([buffer + start for buffer, start in zip(buffers, starts)], key)

    def moved(self, pointers: _Pointers, keys: Value | int, columns: Value | int = 0) -> _Pointers:
        strides = (self._evaluator.frame.index(stride) for _, stride in self._rows.values())
        return [pointer + stride * keys + columns for pointer, stride in zip(pointers, strides)]

    def vector(self, row: _Pointers, key: Value, block: Value, is_partial: bool) -> Value:
        """Read one vector of a key's row."""
        evaluator, k, lanes = self._evaluator, self._evaluator.k, self._lanes
        mask = k.first_lanes(self.width % lanes, lanes) if is_partial else None
        loaded = {
            load: from_memory(
                k, (pointer + block * lanes).load(lanes, mask), load.dtype, keeps_nan_bits=False
            )
            for load, pointer in zip(self._rows, row)
        }
        with (
            evaluator.frame.scope({self._head.key: key, **loaded}),
            evaluator.spreading(self._column, lanes, block, mask),
        ):
            vector = evaluator.value(self._term).broadcast(lanes)
        return vector if mask is None else k.select(mask, vector, 0)

    def prefetch(self, row: _Pointers, number: Value, parts: int = 1) -> None:
        """Ask for what comes this many parts after a row's start, if each row has `parts` of them."""
        share = -(-self.width // parts)
        for pointer, (_, stride) in zip(row, self._rows.values()):
            if stride == self.width:
                first = pointer + number * share
            else:
                first = pointer + (
                    number // parts * self._evaluator.frame.index(stride) + number % parts * share
                )
            for place in range(0, share, ALIGNMENT // pointer.dtype.itemsize):
                (first + place).prefetch(level=2)


class TileWriter:
    """Making one writes the code that copies the head's queries."""

    def __init__(self, frame: Frame, engine: TileEngine, head: Head) -> None:
        self.frame, self.k, self.head = frame, frame.k, head
        self.dtype, self.lanes = dtype, lanes = engine.dtype, engine.lanes
        self.evaluator = evaluator = Evaluator(frame, keeps_nan_bits=False)
        self.key_count, self.query_count = (frame.index(extent_of(x)) for x in (head.key, head.query))
        self.rows = rows_in_tile(engine, head)
        #: The sums that each query of a tile can keep in registers.
        self._room = engine.rows * engine.vectors // self.rows
        self._keys = _Matrix(evaluator, head, head.keys, head.feature, lanes)
        self._values = _Matrix(evaluator, head, head.values, head.channel, lanes)
        self.channel_stride, stride = self._values.padded_width, self._keys.padded_width
        self._queries = frame.scratch(dtype, most_rows(engine, head) * stride)
        self._partial_sums = frame.scratch(dtype, self.rows * lanes * lanes)
        count = frame.index(round_up(extent_of(head.query), self.rows))
        copy_rows(
            evaluator, head.queries, head.query, 0, count, head.feature, self._queries, stride, head.group
        )

    def at_row(self, row: Value) -> AbstractContextManager[None]:
        """Make a row of a tile the query at hand. Those past the end repeat the last."""
        return self.frame.scope({self.head.query: self.k.minimum(row, self.query_count - 1)})

    def zeros(self) -> Value:
        return self.k.constant(0, self.dtype, self.lanes)

    def _multiply_add(
        self, sums: list[list[Variable]], factors: Iterable[Value], vectors: Iterable[Value]
    ) -> None:
        """Add an outer product. Its longer side is loaded as it is used, or the sums would be spilled."""
        if len(sums) < len(sums[0]):
            sums, factors, vectors = [list(column) for column in zip(*sums)], vectors, factors
        held = list(vectors)
        for row_sums, factor in zip(sums, factors):
            for total, vector in zip(row_sums, held):
                total.value = self.k.multiply_add(factor, vector, total.value)

    def score(
        self, first_row: Value, start: Value, stop: Value, scores: Pointer, stride: Value | int
    ) -> None:
        """Store a tile's scores of some keys, in whole vectors. Meanwhile fetch those keys' values."""
        k, lanes, count = self.k, self.lanes, stop - start
        together = min(1 << (self._room.bit_length() - 1), _MOST_KEYS, lanes)
        queries = self._queries + first_row * self._keys.padded_width
        keys, values = self._keys.pointers(start), self._values.pointers(start)
        run = (count + (_STREAMS - 1)) // _STREAMS
        with k.loop(count, step=lanes) as first, self.frame.scope():
            with k.loop(lanes, step=together) as place:
                turn = (first + place) >> _STREAMS.bit_length() - 1
                for number in range(together):
                    self._values.prefetch(values, turn + number // _STREAMS + run * (number % _STREAMS))
                numbers = [k.minimum(first + place + number, count - 1) for number in range(together)]
                rows = [(self._keys.moved(keys, number), start + number) for number in numbers]
                for row, sums in enumerate(self._dot(queries, rows)):
                    for key in range(0, together, 2):
                        pair = _added_pairs(sums[key].value, sums[key + 1].value, 1)
                        (self._partial_sums + place * lanes + (row * lanes + key) * lanes).store(pair)
            # Summing the lanes of all these vectors together transposes them too: each score gets one lane.
            with k.loop(self.rows) as query:
                pairs = self._partial_sums + query * (lanes * lanes)
                vectors = [(pairs + key * lanes).load(lanes) for key in range(0, lanes, 2)]
                while len(vectors) > 1:
                    distance = lanes // len(vectors)
                    vectors = [_added_pairs(a, b, distance) for a, b in zip(vectors[::2], vectors[1::2])]
                (scores + (query * stride + first)).store(vectors[0])

    def _dot(self, queries: Pointer, keys: list[tuple[_Pointers, Value]]) -> list[list[Variable]]:
        """Return, for each query of a tile and each key, a vector whose lanes sum to the score."""
        k, lanes = self.k, self.lanes
        sums = [[k.variable(self.zeros()) for _ in keys] for _ in range(self.rows)]

        def add(block: Value, is_partial: bool = False) -> None:
            rows = [queries + block * lanes + row * self._keys.padded_width for row in range(self.rows)]
            vectors = (self._keys.vector(*key, block, is_partial) for key in keys)
            self._multiply_add(sums, (row.load(lanes) for row in rows), vectors)

        whole, left_over = divmod(self._keys.width, lanes)
        unroll = _largest_divisor(whole, _UNROLL)
        with k.loop(whole, step=unroll) as first:
            for number in range(unroll):
                add(first + number)
        if left_over:
            add(k.index(whole), is_partial=True)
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
        k, lanes, count = self.k, self.lanes, stop - start
        whole, left_over = divmod(self._values.width, lanes)
        together = _largest_divisor(whole, min(self._room, _MOST_VECTORS))
        passes = whole // together
        values, ahead = self._values.pointers(start), self._keys.pointers(next_key, next_batch)

        def sum_pass(blocks: list[Value], number: Value | None) -> None:
            sums = [[k.variable(self.zeros()) for _ in blocks] for _ in range(self.rows)]

            def add(key: Value, place: int = 0) -> None:
                with self.frame.scope():
                    row = self._values.moved(self._values.moved(values, key), place)
                    vectors = (
                        self._values.vector(row, start + key + place, x, number is None) for x in blocks
                    )
                    factors = ((weights + key)[k.index(stride) * query + place] for query in range(self.rows))
                    self._multiply_add(sums, factors, vectors)

            turns = k.index(0) if number is None else count // _STREAMS
            if number is not None:
                with k.loop(turns) as turn:
                    for stream in range(_STREAMS):
                        self._keys.prefetch(ahead, (number + stream * passes) * turns + turn, max(passes, 1))
                        add(turn * _STREAMS, stream)
            with k.loop(count, start=turns * _STREAMS) as key:
                add(key)
            for query, row_sums in enumerate(sums):
                for block, total in zip(blocks, row_sums):
                    (results + (block * lanes + query * self.channel_stride)).store(total.value)

        with k.loop(passes) as number:
            sum_pass([number * together + place for place in range(together)], number)
        if left_over:
            sum_pass([k.index(whole)], None)


def _largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, most + 1) if number % divisor == 0) if number else 1
