"""The kernel for a matmul, a row kernel and another matmul: attention, however it is spelled.

It works on the transposed problem, with a block of queries across the lanes. Keys and values are
then the microkernel's rows and need no packing, each lane does its own softmax with no shuffle or
mask, and the weights come out already packed for the second product. Only one block's scores exist
at a time.

A true softmax takes two sweeps, and divides the results rather than the weights, unless that overflows.
It also leaves out the last keys if their weights are sure to be 0, as under a causal mask or in padding.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.dtypes import DType, float32, int32
from rushlight.core.expressions import Index, Symbol, ceil_divide, maximum, minimum, round_up
from rushlight.kernels.arithmetic import mathematics
from rushlight.kernels.attention.heads import Head
from rushlight.kernels.attention.softmax import Softmax, find_softmax, may_hide_keys, stored_biases
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame, tasks_wanted
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.loops.rows import Sweeps
from rushlight.kernels.loops.transposes import transpose
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.microkernel import Block, multiply
from rushlight.kernels.products.nest import LEAST_MULTIPLICATIONS
from rushlight.kernels.terms import Term, extent_of

# Up to this many queries would leave a block's lanes mostly idle.
_FEW_QUERIES = 3
# The values of one chunk of keys are read once for each tile of channels, from the first-level cache.
_CHUNK_BYTES = 16 << 10


@dataclass(frozen=True)
class AttentionNest:
    engine: TileEngine
    head: Head

    def _blocks(self) -> tuple[Index, Index]:
        """The blocks of queries, and how many tasks share those of one batch."""
        head, width = self.head, self.engine.width
        batches, blocks = extent_of(head.batch), ceil_divide(extent_of(head.query), width)
        work = (
            batches
            * blocks
            * width
            * extent_of(head.key)
            * (extent_of(head.feature) + extent_of(head.channel))
        )
        return blocks, minimum(
            blocks, ceil_divide(tasks_wanted(work, LEAST_MULTIPLICATIONS), maximum(batches, 1))
        )

    def multiply_adds(self) -> tuple[Index, DType]:
        head = self.head
        scores = extent_of(head.batch) * extent_of(head.query) * extent_of(head.key)
        return scores * (extent_of(head.feature) + extent_of(head.channel)), self.engine.dtype

    def task_count(self, frame: Frame) -> Value:
        return frame.index(extent_of(self.head.batch) * self._blocks()[1])

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, queries = frame.k, extent_of(self.head.query)
        blocks, parts = map(frame.index, self._blocks())
        frame.known[self.head.batch] = task // parts
        for are_few in frame.cases(_FEW_QUERIES - queries):
            with frame.scope():
                if are_few:
                    self.head.emit_query_by_query(frame)
                    continue
                writer = _BlockWriter(frame, self.engine, self.head)
                # Under a causal mask the later blocks take longer, so the tasks take turns.
                with k.loop(blocks, start=task % parts, step=parts) as block, frame.scope():
                    writer.emit(block * self.engine.width)


class _BlockWriter:
    """Writes the code for one block of queries, after that which copies the head's keys and values."""

    def __init__(self, frame: Frame, engine: TileEngine, head: Head) -> None:
        self.frame, self.k, self.engine, self.head = frame, frame.k, engine, head
        self.evaluator = Evaluator(frame)
        key_count, dtype = extent_of(head.key), engine.dtype
        self.key_count, self.query_count = frame.index(key_count), frame.index(extent_of(head.query))
        self.features, self.channels = self._padded(head.feature), self._padded(head.channel)
        assert isinstance(self.channels, int)
        self.chunk = max(_CHUNK_BYTES // (self.channels * dtype.itemsize) // engine.rows, 4) * engine.rows
        self.softmax = find_softmax(head.weights)
        self.skips = self.softmax is not None and may_hide_keys(self.softmax.logit, head.scores, head.key)

        # Dense copies of one head's keys and values stay in the cache whatever their strides were.
        self.keys, self.values = (
            frame.scratch(dtype, key_count * size) for size in (self.features, self.channels)
        )
        self.largest_key = self._copy_keys(head.keys, head.feature, self.keys)
        self.largest_value = self._copy_keys(head.values, head.channel, self.values)
        self.key_table = _table(frame, self.keys, key_count, self.features)
        self.value_table = _table(frame, self.values, extent_of(head.channel), 1)
        self.rows, self.panel = (
            frame.scratch(dtype, maximum(self.features, self.channels) * engine.width) for _ in range(2)
        )
        self.scores = frame.scratch(dtype, key_count * engine.width)
        self.biases: dict[Term, Pointer] = {}

    def _padded(self, variable: Symbol) -> Index:
        return round_up(extent_of(variable), self.engine.lanes)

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
        """Gives the largest magnitude, or NaN, if keys may be skipped.

        Rows past the end repeat the last one: stale memory could hold slow subnormal numbers.
        """
        frame, k = self.frame, self.k
        largest = k.variable(k.constant(0, int32, self.engine.lanes))
        with k.when(k.index(count) > 0), frame.scope():
            self.evaluator.hoist([term])
            last = frame.index(extent_of(row) - 1)
            with k.loop(count) as number, frame.scope({row: k.minimum(number + first, last)}):
                for value in self._copy_row(
                    term, column, destination + number * frame.index(self._padded(column))
                ):
                    if self.skips:  # As integers, the bits of magnitudes are in order, with NaN last.
                        largest.value = k.maximum(largest.value, abs(value).bits_as(int32))
        bits = largest.value
        while bits.lanes > 1:
            bits = k.maximum(*bits.halves())
        return bits.bits_as(float32)

    def _copy_keys(self, term: Term, column: Symbol, destination: Pointer) -> Value:
        return self._copy_rows(term, self.head.key, 0, self.key_count, column, destination)

    def emit(self, first: Value) -> None:
        frame, k, head, width = self.frame, self.k, self.head, self.engine.width
        largest_query = self._copy_rows(head.queries, head.query, first, width, head.feature, self.rows)
        transpose(k, self.rows, self.panel, width, frame.index(self.features))
        if self.softmax is not None:
            self._transpose_biases(self.softmax, first)
        with frame.scope({head.query: k.minimum(first + k.lane_numbers(width), self.query_count - 1)}):
            if self.softmax is None:
                self._mix_by_any_weights()
            else:
                self._mix_by_softmax(self.softmax, self._keys_in_sight(self.softmax, largest_query))
        transpose(k, self.panel, self.rows, frame.index(self.channels), width)
        self.evaluator.hoist_stores(head.stores)
        with frame.loop(head.query, first, k.minimum(first + width, self.query_count)) as query:
            head.store_row(
                self.evaluator, self.rows + (query - first) * frame.index(self.channels), self.engine.lanes
            )

    @contextmanager
    def _chunks(self, key_count: Value) -> Iterator[tuple[Value, Value]]:
        """Even with no keys there is one."""
        with self.k.loop(self.k.maximum(key_count, 1), step=self.chunk) as start:
            yield start, self.k.minimum(start + self.chunk, key_count)

    def _score(self, start: Value, stop: Value) -> None:
        frame, width = self.frame, self.engine.width
        block = Block(
            table=self.key_table + start,
            panel=self.panel,
            sums=self.scores + start * width,
            ahead=self.keys + stop * frame.index(self.features),
            ahead_bytes=self.chunk * self.engine.dtype.itemsize,
            table_step=0,
            rows=stop - start,
            taps=1,
            first=0,
            depth=frame.index(extent_of(self.head.feature)),
            stride=1,
            sums_stride=width,
            resume=0,
        )
        multiply(self.k, self.engine, block)

    def _mix(self, start: Value, stop: Value) -> None:
        channels, width = self.channels, self.engine.width
        assert isinstance(channels, int)
        block = Block(
            table=self.value_table,
            panel=self.scores + start * width,
            sums=self.panel,
            ahead=self.values + stop * channels,
            ahead_bytes=channels * self.engine.dtype.itemsize,
            table_step=0,
            rows=self.frame.index(extent_of(self.head.channel)),
            taps=1,
            first=start,
            depth=stop - start,
            stride=channels,
            sums_stride=width,
            resume=start,
        )
        multiply(self.k, self.engine, block)

    def _place(self, key: Value) -> Pointer:
        return self.scores + key * self.engine.width

    def _mix_by_any_weights(self) -> None:
        frame, head, width = self.frame, self.head, self.engine.width

        def read() -> None:
            frame.known[head.scores] = self._place(frame.known[head.key]).load(width)

        def write() -> None:
            self._place(frame.known[head.key]).store(self.evaluator.value(head.weights).broadcast(width))

        self._score(self.k.index(0), self.key_count)
        Sweeps(frame, [head.key], [head.weights], width, along=False).emit(
            self.evaluator, [(head.weights, write)], read
        )
        with self._chunks(self.key_count) as chunk:
            self._mix(*chunk)

    def _transpose_biases(self, softmax: Softmax, first: Value) -> None:
        frame, head, width = self.frame, self.head, self.engine.width
        keys = self._padded(head.key)
        for bias in stored_biases(softmax.logit, head.scores, head.query, head.key):
            by_query, self.biases[bias] = (frame.scratch(float32, keys * width) for _ in range(2))
            with self.k.when(self.key_count > 0), frame.scope():
                self._copy_rows(bias, head.query, first, width, head.key, by_query)
            transpose(self.k, by_query, self.biases[bias], width, frame.index(keys))

    def _logit(self, softmax: Softmax, key: Value, score: Value) -> Value:
        width = self.engine.width
        biases = {
            bias: (memory + key * width).load(width).to(bias.dtype) for bias, memory in self.biases.items()
        }
        with self.frame.scope({self.head.key: key, self.head.scores: score, **biases}):
            return self.evaluator.value(softmax.logit).broadcast(width)

    def _keys_in_sight(self, softmax: Softmax, largest_query: Value) -> Value:
        """How many keys come before those whose logits lie so far under the first key's that they weigh 0."""
        if not self.skips:
            return self.key_count
        k, count = self.k, self.k.variable(self.key_count)
        bound = (
            largest_query * self.largest_key * self.frame.index(2 * extent_of(self.head.feature)).to(float32)
        )
        # A weight of 0 does not hide a NaN or an infinity.
        with k.when((bound < math.inf) & (self.largest_value < math.inf) & (self.key_count > 1)):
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

    def _mix_by_softmax(self, softmax: Softmax, key_count: Value) -> None:
        frame, k, width = self.frame, self.k, self.engine.width
        peak = k.variable(k.constant(-math.inf, float32, width))
        with self._chunks(key_count) as (start, stop), k.when(start < stop), frame.scope():
            self._score(start, stop)
            if not self.biases:
                self.evaluator.hoist([softmax.logit])
            with k.loop(stop, start=start) as key:
                logit = self._logit(softmax, key, self._place(key).load(width))
                self._place(key).store(logit)
                peak.value = k.maximum(logit, peak.value)  # This passes over a NaN, which spoils the total.
        frame.known[softmax.peak] = peak.value
        shift, total = self.evaluator.value(softmax.shift), k.variable(k.constant(0, float32, width))
        with self._chunks(key_count) as (start, stop):
            part = k.variable(k.constant(0, float32, width))
            with k.loop(stop, start=start) as key:
                weight = mathematics.scaled_exp(k, self._place(key).load(width) - shift)
                self._place(key).store(weight)
                part.value += weight
            total.value += part.value
            self._mix(start, stop)
        unscale = 2.0**-mathematics.EXP_SCALE_BITS
        frame.known[softmax.total] = k.select(key_count > 0, total.value * unscale, 1.0)
        self._divide(unscale / self.evaluator.value(softmax.divisor), key_count, softmax.clears_nan)

    def _divide(self, factor: Value, key_count: Value, clears_nan: bool) -> None:
        """Scale the results. A query with one that is not finite has its weights scaled and mixed again."""
        k, width, channels = self.k, self.engine.width, self.frame.index(extent_of(self.head.channel))
        probe = k.variable(k.constant(0, float32, width))
        with k.loop(channels) as channel:
            place = self.panel + channel * width
            result = place.load(width) * factor
            place.store(result)
            probe.value += result * 0.0  # NaN if the result is not finite.
        spoilt = probe.value.is_nan()
        with k.when(spoilt.any()):
            with self._chunks(key_count) as (start, stop):
                with k.loop(stop, start=start) as key:
                    weight = self._place(key).load(width)
                    scaled = (
                        k.select(factor.is_nan(), 0.0, weight * factor) if clears_nan else weight * factor
                    )
                    self._place(key).store(k.select(spoilt, scaled, weight))
                self._mix(start, stop)
            with k.loop(channels) as channel:
                place = self.panel + channel * width
                place.store(place.load(width) * k.select(spoilt, 1.0, factor))


def _table(frame: Frame, start: Pointer, count: Index, stride: Index) -> Pointer:
    table = frame.scratch(dtypes.int64, count)
    step = frame.index(stride)
    with frame.k.loop(frame.index(count)) as row:
        table.set_pointer(row, start + row * step)
    return table
