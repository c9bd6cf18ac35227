"""What attention and its gradient both do with one head, a block of queries at a time.

They work on the transposed problem, with the block across the lanes. Keys and values are then the
microkernel's rows and need no packing, each lane does its own softmax with no shuffle or mask, and the
weights come out already packed for the next product. Only one block's scores exist at a time.

Under a softmax, keys are left out if their weights are sure to be 0, as under a causal mask.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.allocation import ALIGNMENT
from rushlight.core.dtypes import float32, int32
from rushlight.core.expressions import Index, Symbol, round_up
from rushlight.kernels.arithmetic import mathematics
from rushlight.kernels.attention.heads import Head, copy_rows, store_row, width_of
from rushlight.kernels.attention.masks import mask_of, trim_hidden
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value, Variable
from rushlight.kernels.loops.transposes import transpose
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.microkernel import ProductBlock, multiply
from rushlight.kernels.terms import Store, Term, extent_of

# The values of one chunk of keys are read once for each tile of channels, from the first-level cache.
_CHUNK_BYTES = 16 << 10


@dataclass(frozen=True)
class Copy:
    """A dense copy of some of a head's keys or values, which stays in the cache whatever their strides."""

    memory: Pointer
    column: Symbol
    stride: int
    #: The largest magnitude, or NaN, if keys may be skipped.
    largest: Variable


def table_of(frame: Frame, start: Pointer, count: Index, stride: int) -> Pointer:
    table = frame.scratch(dtypes.int64, count)
    with frame.k.loop(frame.index(count)) as row:
        table.set_pointer(row, start + row * stride)
    return table


class BlockWriter:
    """Holds copies of up to `capacity` keys and values. Its methods number keys from the first of those."""

    def __init__(self, frame: Frame, engine: TileEngine, head: Head, capacity: Index) -> None:
        self.frame, self.k, self.engine, self.head = frame, frame.k, engine, head
        self.evaluator, self.capacity = Evaluator(frame, keeps_nan_bits=False), capacity
        self.key_count, self.query_count = (frame.index(extent_of(x)) for x in (head.key, head.query))
        dtype = engine.dtype
        self.mask = mask_of(head) if head.softmax else None
        self.skips = dtype is float32 and self.mask is not None and self.mask.may_hide_keys
        #: The engine of the two products.
        self.multiplier = engine
        self.first_key = self.k.index(0)
        self.keys, self.values = self._room_for(head.feature), self._room_for(head.channel)
        self.chunk = (
            max(_CHUNK_BYTES // (self.padded(head.channel) * dtype.itemsize) // engine.rows, 4) * engine.rows
        )
        self._keys_by_key = self.by_key(self.keys)
        #: A block with a row for each query, and the same transposed.
        self.rows, self.panel = (
            frame.scratch(dtype, max(map(self.padded, (head.feature, head.channel))) * engine.width)
            for _ in range(2)
        )
        self.scores = frame.scratch(dtype, capacity * engine.width)
        stored = self.mask.stored_biases if self.mask and dtype is float32 else []
        self._biases = {bias: self._room_for_bias() for bias in stored}

    def padded(self, column: Symbol) -> int:
        return -(-width_of(column) // self.engine.lanes) * self.engine.lanes

    def zeros(self) -> Value:
        return self.k.constant(0, self.engine.dtype, self.engine.width)

    def by_key(self, copy: Copy) -> Pointer:
        return table_of(self.frame, copy.memory, self.capacity, copy.stride)

    def by_column(self, copy: Copy) -> Pointer:
        return table_of(self.frame, copy.memory, extent_of(copy.column), 1)

    def _room_for(self, column: Symbol) -> Copy:
        stride, line = self.padded(column), ALIGNMENT // self.engine.dtype.itemsize
        if stride % (4 * line) == 0:
            stride += line  # Otherwise a column would lie in few of the cache's sets.
        memory = self.frame.scratch(self.engine.dtype, self.capacity * stride)
        return Copy(memory, column, stride, self.k.variable(self.k.constant(0, float32)))

    def _room_for_bias(self) -> Pointer:
        return self.frame.scratch(float32, round_up(self.capacity, self.engine.lanes) * self.engine.width)

    def copy_keys(self, first: Value, count: Value) -> None:
        """Copy these keys and their values."""
        self.first_key = first
        for copy, term in (self.keys, self.head.keys), (self.values, self.head.values):
            copy.largest.value = self._copy_rows(
                term, self.head.key, first, count, copy.column, copy.memory, copy.stride
            )

    def _copy_rows(
        self,
        term: Term,
        row: Symbol,
        first: Value,
        count: Value | int,
        column: Symbol,
        destination: Pointer,
        stride: int,
    ) -> Value:
        """Return the largest magnitude, or NaN, if keys may be skipped."""
        k = self.k
        largest = k.variable(k.constant(0, int32, self.engine.lanes))

        period = self.head.group if row is self.head.query else 1

        def observe(vector: Value) -> None:
            if self.skips:  # As integers, the bits of magnitudes are in order, with NaN last.
                largest.value = k.maximum(largest.value, abs(vector).bits_as(int32))

        copy_rows(self.evaluator, term, row, first, count, column, destination, stride, period, observe)
        return largest.value.folded(k.maximum).bits_as(float32)

    def load_block(self, term: Term, column: Symbol, first: Value, panel: Pointer) -> Value:
        """Copy a block of queries to `rows`, and transposed to `panel`. Return their largest magnitude."""
        width, stride = self.engine.width, self.padded(column)
        largest = self._copy_rows(term, self.head.query, first, width, column, self.rows, stride)
        transpose(self.k, self.rows, panel, width, stride)
        return largest

    def store_block(self, store: Store, column: Symbol, first: Value, panel: Pointer) -> None:
        """Store the results that `mix` has left in a panel."""
        frame, k, width, stride = self.frame, self.k, self.engine.width, self.padded(column)
        transpose(k, panel, self.rows, stride, width)
        self.evaluator.hoist_stores([store])
        with frame.loop(self.head.query, first, k.minimum(first + width, self.query_count)) as query:
            self.evaluator.hoist_stores([store])
            store_row(self.evaluator, store, column, self.rows + (query - first) * stride)

    def across_queries(self, first: Value) -> AbstractContextManager[None]:
        lanes = self.k.minimum(first + self.k.lane_numbers(self.engine.width), self.query_count - 1)
        return self.frame.scope({self.head.query: lanes})

    @contextmanager
    def chunks(self, key_count: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over chunks of the keys. Even with no keys there is one."""
        with self.k.loop(self.k.maximum(key_count, 1), step=self.chunk) as start:
            yield start, self.k.minimum(start + self.chunk, key_count)

    def score(self, queries: Pointer, start: Value, stop: Value) -> None:
        self.dot(self.keys, self._keys_by_key, queries, self.scores, start, stop)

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
            depth=-(-width_of(copy.column) // self.multiplier.group),
            stride=1,
            sums_stride=self.engine.width,
            resume=0,
        )
        multiply(self.k, self.multiplier, block)

    def mix(
        self,
        copy: Copy,
        by_column: Pointer,
        factors: Pointer,
        sums: Pointer,
        start: Value,
        stop: Value,
        resume: Value | int,
    ) -> None:
        """Sum some of a copy's rows times their factors. Unless `resume` is 0, add to the sums so far."""
        block = ProductBlock(
            table=by_column,
            panel=factors + start * self.engine.width,
            sums=sums,
            ahead=copy.memory + stop * copy.stride,
            ahead_bytes=copy.stride * self.engine.dtype.itemsize,
            table_step=0,
            rows=width_of(copy.column),
            taps=1,
            first=start,
            depth=stop - start,
            stride=copy.stride,
            sums_stride=self.engine.width,
            resume=resume,
        )
        multiply(self.k, self.multiplier, block)

    def transpose_biases(self, first_query: Value, key_count: Value) -> None:
        """Read the stored biases of a block of queries and of the first keys, along the keys."""
        frame, k, head, evaluator = self.frame, self.k, self.head, self.evaluator
        width, lanes = self.engine.width, self.engine.lanes
        for bias, by_key in self._biases.items():
            by_query, stride = self._room_for_bias(), (key_count + (lanes - 1)) & -lanes
            blocks = self.first_key // lanes, (self.first_key + stride) // lanes
            with k.when(key_count > 0), k.loop(width) as row:
                line = by_query + (row * stride - self.first_key)
                with frame.scope({head.query: k.minimum(first_query + row, self.query_count - 1)}):
                    evaluator.hoist([bias])
                    for block in evaluator.vector_blocks(head.key, lanes, *blocks):
                        (line + block * lanes).store(evaluator.value(bias).broadcast(lanes).to(float32))
            transpose(k, by_query, by_key, width, stride)

    def hoist_logit(self) -> None:
        """Compute the parts of the logit that depend only on the block of queries."""
        assert self.mask is not None
        if not self._biases:
            self.evaluator.hoist([self.mask.logit])

    def at_key(self, key: Value, score: Value) -> AbstractContextManager[None]:
        width = self.engine.width
        biases = {
            bias: (memory + key * width).load(width).to(bias.dtype) for bias, memory in self._biases.items()
        }
        return self.frame.scope({self.head.key: self.first_key + key, self.head.scores: score, **biases})

    def _logit(self, key: Value, score: Value) -> Value:
        assert self.mask is not None
        with self.at_key(key, score):
            return self.evaluator.value(self.mask.logit).broadcast(self.engine.width)

    def kept_at(self, key: Value) -> Value:
        """Return dropout's factors for one key."""
        assert self.head.kept is not None
        with self.frame.scope({self.head.key: self.first_key + key}):
            return self.evaluator.value(self.head.kept).broadcast(self.engine.width)

    def score_at(self, key: Value) -> Value:
        return (self.scores + key * self.engine.width).load(self.engine.width)

    def store_logits(
        self, start: Value, stop: Value, logits: Pointer, peak: Variable, known: Mapping[Term, Value] = {}
    ) -> None:
        """Turn some scores into logits, and raise `peak` to the greatest."""
        k, width = self.k, self.engine.width
        with self.frame.scope(known):
            self.hoist_logit()
            with k.loop(stop, start=start) as key:
                logit = self._logit(key, self.score_at(key))
                (logits + key * width).store(logit)
                peak.value = k.maximum(logit, peak.value)  # This passes over a NaN, which spoils the total.

    def keys_in_sight(
        self, count: Value, largest_query: Value, peak: Value | None = None
    ) -> tuple[Value, Value]:
        """Return the range of the first `count` keys outside which every weight is 0.

        Those keys' logits lie far under the first key's, or under `peak`. Only with a peak can it start late.
        """
        k, mask = self.k, self.mask
        if mask is None or not self.skips:
            return k.index(0), count
        start, stop = k.variable(0), k.variable(count)
        bound = largest_query * self.keys.largest.value * float(2 * width_of(self.head.feature))
        # A weight of 0 does not hide a NaN or an infinity.
        with k.when((bound < math.inf) & (self.values.largest.value < math.inf) & (count > 0)):
            floors = [self._logit(k.index(0), score) for score in (bound, -bound)]
            floor = k.select(floors[0].is_nan(), floors[0], k.minimum(*floors))
            floor = floor if peak is None else k.maximum(floor, peak)

            def is_hidden(key: Value) -> Value:
                high, low = (
                    self._logit(key, x) - floor < mathematics.LEAST_EXPONENT for x in (bound, -bound)
                )
                return ~(~(high & low)).any()

            def is_steady(first: Value, end: Value) -> Value:
                return mask.is_steady(self.evaluator, self.first_key + first, self.first_key + end)

            start.value, stop.value = trim_hidden(
                k, count, is_hidden, is_steady if mask.tests else None, at_both_ends=peak is not None
            )
        return start.value, stop.value
