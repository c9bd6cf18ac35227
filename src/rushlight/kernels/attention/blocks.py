"""What attention and its gradient both do with one head, a block of queries at a time.

They work on the transposed problem, with the block across the lanes. Keys and values are then the
microkernel's rows and need no packing, each lane does its own softmax with no shuffle or mask, and the
weights come out already packed for the next product. Only one block's scores exist at a time.

Under a softmax, the last keys are left out if their weights are sure to be 0, as under a causal mask.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.dtypes import float32, int32
from rushlight.core.expressions import Index, Symbol, round_up
from rushlight.kernels.arithmetic import mathematics
from rushlight.kernels.attention.heads import Head, store_row
from rushlight.kernels.attention.softmax import Softmax, may_hide_keys, stored_biases
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.loops.transposes import transpose
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.microkernel import ProductBlock, multiply
from rushlight.kernels.terms import Store, Term, extent_of

# The values of one chunk of keys are read once for each tile of channels, from the first-level cache.
_CHUNK_BYTES = 16 << 10


@dataclass(frozen=True)
class Copy:
    """A dense copy of one head's keys or values, which stays in the cache whatever their strides were."""

    memory: Pointer
    column: Symbol
    stride: int
    #: The largest magnitude, or NaN, if keys may be skipped.
    largest: Value


def table_of(frame: Frame, start: Pointer, count: Index, stride: int) -> Pointer:
    table = frame.scratch(dtypes.int64, count)
    with frame.k.loop(frame.index(count)) as row:
        table.set_pointer(row, start + row * stride)
    return table


class BlockWriter:
    """Making one writes the code that copies the head's keys and values."""

    def __init__(self, frame: Frame, engine: TileEngine, head: Head) -> None:
        self.frame, self.k, self.engine, self.head = frame, frame.k, engine, head
        self.evaluator = Evaluator(frame)
        self.key_count, self.query_count = (frame.index(extent_of(x)) for x in (head.key, head.query))
        softmax, dtype = head.softmax, engine.dtype
        self.skips = (
            dtype is float32 and softmax is not None and may_hide_keys(softmax.logit, head.scores, head.key)
        )
        self.keys, self.values = self._copy(head.keys, head.feature), self._copy(head.values, head.channel)
        self.chunk = (
            max(_CHUNK_BYTES // (self.values.stride * dtype.itemsize) // engine.rows, 4) * engine.rows
        )
        self._keys_by_key = self.by_key(self.keys)
        #: A block with a row for each query, and the same transposed.
        self.rows, self.panel = (
            frame.scratch(dtype, max(self.keys.stride, self.values.stride) * engine.width) for _ in range(2)
        )
        self.scores = frame.scratch(dtype, extent_of(head.key) * engine.width)
        self._biases: dict[Term, Pointer] = {}

    def padded(self, variable: Symbol) -> Index:
        return round_up(extent_of(variable), self.engine.lanes)

    def zeros(self) -> Value:
        return self.k.constant(0, self.engine.dtype, self.engine.width)

    def by_key(self, copy: Copy) -> Pointer:
        return table_of(self.frame, copy.memory, extent_of(self.head.key), copy.stride)

    def by_column(self, copy: Copy) -> Pointer:
        return table_of(self.frame, copy.memory, extent_of(copy.column), 1)

    def _copy(self, term: Term, column: Symbol) -> Copy:
        stride = self.padded(column)
        assert isinstance(stride, int)
        memory = self.frame.scratch(self.engine.dtype, extent_of(self.head.key) * stride)
        return Copy(
            memory, column, stride, self._copy_rows(term, self.head.key, 0, self.key_count, column, memory)
        )

    def _copy_row(self, term: Term, column: Symbol, destination: Pointer) -> Iterator[Value]:
        self.evaluator.hoist([term])
        for block in self.evaluator.vector_blocks(column, self.engine.lanes):
            value = self.evaluator.value(term).broadcast(self.engine.lanes).to(destination.dtype)
            (destination + block * self.engine.lanes).store(value)
            yield value if self.evaluator.mask is None else self.k.select(self.evaluator.mask, value, 0)

    def _copy_rows(
        self,
        term: Term,
        row: Symbol,
        first: Value | int,
        count: Value | int,
        column: Symbol,
        destination: Pointer,
    ) -> Value:
        """Return the largest magnitude, or NaN, if keys may be skipped.

        Rows past the end repeat the last one: stale memory could hold slow subnormal numbers.
        """
        frame, k = self.frame, self.k
        largest = k.variable(k.constant(0, int32, self.engine.lanes))
        with k.when(k.index(count) > 0), frame.scope():
            self.evaluator.hoist([term])
            last = frame.index(extent_of(row) - 1)
            with k.loop(count) as number, frame.scope({row: k.minimum(number + first, last)}):
                for value in self._copy_row(
                    term, column, destination + number * frame.index(self.padded(column))
                ):
                    if self.skips:  # As integers, the bits of magnitudes are in order, with NaN last.
                        largest.value = k.maximum(largest.value, abs(value).bits_as(int32))
        bits = largest.value
        while bits.lanes > 1:
            bits = k.maximum(*bits.halves())
        return bits.bits_as(float32)

    def load_block(self, term: Term, column: Symbol, first: Value, panel: Pointer) -> Value:
        """Copy a block of queries to `rows`, and transposed to `panel`. Return their largest magnitude."""
        largest = self._copy_rows(term, self.head.query, first, self.engine.width, column, self.rows)
        transpose(self.k, self.rows, panel, self.engine.width, self.frame.index(self.padded(column)))
        return largest

    def store_block(self, store: Store, column: Symbol, first: Value) -> None:
        """Store the results that `mix` has left."""
        frame, k, width = self.frame, self.k, self.engine.width
        stride = frame.index(self.padded(column))
        transpose(k, self.panel, self.rows, stride, width)
        self.evaluator.hoist_stores([store])
        with frame.loop(self.head.query, first, k.minimum(first + width, self.query_count)) as query:
            store_row(self.evaluator, store, column, self.rows + (query - first) * stride)

    def across_queries(self, first: Value) -> AbstractContextManager[None]:
        lanes = self.k.minimum(first + self.k.lane_numbers(self.engine.width), self.query_count - 1)
        return self.frame.scope({self.head.query: lanes})

    @contextmanager
    def chunks(self, key_count: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over chunks of the keys. Even with no keys there is one."""
        with self.k.loop(self.k.maximum(key_count, 1), step=self.chunk) as start:
            yield start, self.k.minimum(start + self.chunk, key_count)

    def score(self, start: Value, stop: Value) -> None:
        self.dot(self.keys, self._keys_by_key, self.panel, self.scores, start, stop)

    def dot(
        self, copy: Copy, by_key: Pointer, panel: Pointer, sums: Pointer, start: Value, stop: Value
    ) -> None:
        """Multiply some of a copy's rows by a transposed block."""
        block = ProductBlock(
            table=by_key + start,
            panel=panel,
            sums=sums + start * self.engine.width,
            ahead=copy.memory + stop * copy.stride,
            ahead_bytes=self.chunk * self.engine.dtype.itemsize,
            table_step=0,
            rows=stop - start,
            taps=1,
            first=0,
            depth=self.frame.index(extent_of(copy.column)),
            stride=1,
            sums_stride=self.engine.width,
            resume=0,
        )
        multiply(self.k, self.engine, block)

    def mix(self, copy: Copy, by_column: Pointer, factors: Pointer, start: Value, stop: Value) -> None:
        """Sum some of a copy's rows times their factors, into `panel`. A `start` of 0 begins new sums."""
        block = ProductBlock(
            table=by_column,
            panel=factors + start * self.engine.width,
            sums=self.panel,
            ahead=copy.memory + stop * copy.stride,
            ahead_bytes=copy.stride * self.engine.dtype.itemsize,
            table_step=0,
            rows=self.frame.index(extent_of(copy.column)),
            taps=1,
            first=start,
            depth=stop - start,
            stride=copy.stride,
            sums_stride=self.engine.width,
            resume=start,
        )
        multiply(self.k, self.engine, block)

    def transpose_biases(self, softmax: Softmax, first: Value) -> None:
        if self.engine.dtype is not float32:
            return
        frame, head, width = self.frame, self.head, self.engine.width
        keys = self.padded(head.key)
        for bias in stored_biases(softmax.logit, head.scores, head.query, head.key):
            by_query, self._biases[bias] = (frame.scratch(float32, keys * width) for _ in range(2))
            with self.k.when(self.key_count > 0), frame.scope():
                self._copy_rows(bias, head.query, first, width, head.key, by_query)
            transpose(self.k, by_query, self._biases[bias], width, frame.index(keys))

    def at_key(self, key: Value, score: Value) -> AbstractContextManager[None]:
        width = self.engine.width
        biases = {
            bias: (memory + key * width).load(width).to(bias.dtype) for bias, memory in self._biases.items()
        }
        return self.frame.scope({self.head.key: key, self.head.scores: score, **biases})

    def _logit(self, softmax: Softmax, key: Value, score: Value) -> Value:
        with self.at_key(key, score):
            return self.evaluator.value(softmax.logit).broadcast(self.engine.width)

    def store_logits(self, softmax: Softmax, key_count: Value, logits: Pointer) -> Value:
        """Score the first keys, store their logits, and return the greatest."""
        k, width = self.k, self.engine.width
        peak = k.variable(k.constant(-math.inf, self.engine.dtype, width))
        with self.chunks(key_count) as (start, stop), k.when(start < stop), self.frame.scope():
            self.score(start, stop)
            if not self._biases:
                self.evaluator.hoist([softmax.logit])
            with k.loop(stop, start=start) as key:
                logit = self._logit(softmax, key, (self.scores + key * width).load(width))
                (logits + key * width).store(logit)
                peak.value = k.maximum(logit, peak.value)  # This passes over a NaN, which spoils the total.
        return peak.value

    def keys_in_sight(self, softmax: Softmax, largest_query: Value) -> Value:
        """Count the keys before those whose logits lie so far under the first key's that they weigh 0."""
        if not self.skips:
            return self.key_count
        k, count = self.k, self.k.variable(self.key_count)
        bound = (
            largest_query * self.keys.largest * self.frame.index(2 * extent_of(self.head.feature)).to(float32)
        )
        # A weight of 0 does not hide a NaN or an infinity.
        with k.when((bound < math.inf) & (self.values.largest < math.inf) & (self.key_count > 1)):
            floors = [self._logit(softmax, k.index(0), score) for score in (bound, -bound)]
            floor = k.select(floors[0].is_nan(), floors[0], k.minimum(*floors))
            with k.forever():
                last = count.value - 1
                high, low = (
                    self._logit(softmax, last, score) - floor < mathematics.LEAST_EXPONENT
                    for score in (bound, -bound)
                )
                k.leave_if((~(high & low)).any() | last.equals(0))
                count.value = last
        return count.value
