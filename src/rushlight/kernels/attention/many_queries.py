"""Attention for many queries, as in a prompt or an encoder.

A softmax in float32 is online: a task takes some blocks of queries through the keys a chunk at a time, and
scales its sums down when a peak rises. So all that it touches stays in the cache, however many keys there
are. Chunks start at fixed keys, and so a query's bits do not depend on the other queries.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.dtypes import float32
from rushlight.kernels.arithmetic import mathematics
from rushlight.kernels.attention.blocks import BlockWriter
from rushlight.kernels.attention.heads import Head, width_of
from rushlight.kernels.attention.softmax import LOWEST
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value, Variable
from rushlight.kernels.loops.rows import Sweeps
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Store, Term, extent_of

# A whole number of vectors on every target. A block's weights fit the first-level cache.
_CHUNK = 256
# With fewer, a task would spend too much of its time on copying keys.
_LEAST_TASK_QUERIES = 128
# Between looks at the cancel flag: some milliseconds.
_KEYS_BETWEEN_LOOKS = 16 * _CHUNK


def blocks_in_task(target: Target, engine: TileEngine, head: Head) -> int:
    """Return the most blocks of queries that go through the keys together: half of the second cache."""
    query_bytes = (width_of(head.feature) + width_of(head.channel)) * engine.dtype.itemsize
    return max(target.second_cache_bytes // 2 // query_bytes, _LEAST_TASK_QUERIES) // engine.width


def emit_by_any_weights(
    frame: Frame, engine: TileEngine, head: Head, store: Store, blocks: tuple[Value, Value]
) -> None:
    """Write the code for weights that need whole rows of scores."""
    k, width = frame.k, engine.width
    writer = BlockWriter(frame, engine, head, extent_of(head.key))
    writer.copy_keys(k.index(0), writer.key_count)
    by_column = writer.by_column(writer.values)

    def read() -> None:
        frame.known[head.scores] = (writer.scores + frame.known[head.key] * width).load(width)

    def write() -> None:
        weights = writer.evaluator.value(head.weights).broadcast(width)
        (writer.scores + frame.known[head.key] * width).store(weights)

    with k.loop(blocks[1] * width, start=blocks[0] * width, step=width) as first, frame.scope():
        writer.load_block(head.queries, head.feature, first, writer.panel)
        writer.score(writer.panel, k.index(0), writer.key_count)
        with writer.across_queries(first):
            Sweeps(frame, [head.key], [head.weights], width, along=False).emit(
                writer.evaluator, [(head.weights, write)], read
            )
        with writer.chunks(writer.key_count) as (start, stop):
            writer.mix(writer.values, by_column, writer.scores, writer.panel, start, stop, resume=start)
        writer.store_block(store, head.channel, first, writer.panel)


@dataclass(frozen=True)
class Block:
    """Where a block of queries keeps its state from chunk to chunk. Each part has a lane for each query."""

    first: Value
    queries: Pointer
    sums: Pointer
    peak: Pointer
    total: Pointer
    #: What the weights are multiplied by before they are mixed: 1, unless the sums have overflowed.
    gain: Pointer
    #: One number: the queries' largest magnitude.
    largest: Pointer


class OnlineSoftmax(BlockWriter):
    """Divides the sums rather than the weights, unless that overflows."""

    attempts = 2

    def __init__(self, frame: Frame, engine: TileEngine, head: Head) -> None:
        super().__init__(frame, engine, head, _CHUNK + 1)
        self.values_by_column = self.by_column(self.values)
        self._part_rows = self.padded(head.feature), self.padded(head.channel), 1, 1, 1, 1
        self._states = frame.scratch(
            float32, blocks_in_task(frame.k.target, engine, head) * sum(self._part_rows) * engine.width
        )

    def _block(self, number: Value, first_block: Value) -> Block:
        rows, width = self._part_rows, self.engine.width
        state = self._states + (number - first_block) * (sum(rows) * width)
        return Block(number * width, *(state + sum(rows[:part]) * width for part in range(len(rows))))

    def emit(self, store: Store, blocks: tuple[Value, Value]) -> None:
        frame, k, head, width = self.frame, self.k, self.head, self.engine.width

        @contextmanager
        def each_block() -> Iterator[Block]:
            with k.loop(blocks[1], start=blocks[0]) as number, frame.scope():
                yield self._block(number, blocks[0])

        with each_block() as block:
            self.load_queries(block)
            block.peak.store(k.constant(LOWEST, float32, width))
            block.gain.store(k.constant(1, float32, width))
        with k.loop(self.attempts) as attempt:
            with each_block() as block:
                block.total.store(self.zeros())
                with k.loop(self.padded(head.channel)) as channel:
                    (block.sums + channel * width).store(self.zeros())
            with k.loop(self.key_count, step=_CHUNK) as first_key:
                self.first_key, count = first_key, k.minimum(self.key_count - first_key, _CHUNK)
                with k.when(((first_key + _CHUNK) % _KEYS_BETWEEN_LOOKS).equals(0)):
                    frame.stop_if_cancelled()
                is_copied = k.variable(k.constant(0, dtypes.bool))
                with each_block() as block, self.across_queries(block.first):
                    self._add_chunk(block, count, is_copied, attempt > 0)
            is_spoilt = k.variable(k.constant(0, dtypes.bool))
            with each_block() as block:
                is_spoilt.value |= self._divide(block)
                self.store_block(store, head.channel, block.first, block.sums)
            k.leave_if(~is_spoilt.value)

    def load_queries(self, block: Block) -> None:
        block.largest.store(self.load_block(self.head.queries, self.head.feature, block.first, block.queries))

    def _add_chunk(self, block: Block, count: Value, is_copied: Variable, has_gain: Value) -> None:
        k, mask, evaluator, width = self.k, self.mask, self.evaluator, self.engine.width
        assert mask is not None
        self.hoist_logit()
        is_steady = mask.is_steady(evaluator, self.first_key, self.first_key + count) if mask.tests else None
        is_read = k.constant(1, dtypes.bool)
        if is_steady is not None and mask.leaves_keys_unread:
            is_read = ~(is_steady & mask.hides(evaluator, self.first_key))
        with k.when(is_read), self.frame.scope():
            with k.when(~is_copied.value):
                self.copy_keys(self.first_key, count)
                is_copied.value = 1
            self.transpose_biases(block.first, count)
            peak = k.variable(block.peak.load(width))
            start, stop = self.keys_in_sight(count, block.largest.load(), peak.value)
            with k.when(start < stop):
                start &= -self.multiplier.group
                self.score(block.queries, start, stop)
                for is_known in [False] if is_steady is None else k.branches(is_steady):
                    self.store_logits(
                        start, stop, self.scores, peak, self._biases_at(start) if is_known else {}
                    )
                self._raise_peak(block, peak.value)
                self.add_values(block, start, stop, has_gain)

    def _biases_at(self, key: Value) -> dict[Term, Value]:
        assert self.mask is not None
        with self.at_key(key, self.zeros()):
            return {bias: self.evaluator.value(bias) for bias in self.mask.biases}

    def _raise_peak(self, block: Block, peak: Value) -> None:
        """Scale what has been summed so far, to be relative to a new peak."""
        k, width = self.k, self.engine.width
        old, total = block.peak.load(width), block.total.load(width)
        block.peak.store(peak)
        has_risen = (peak > old) & total.differs(0)
        with k.when(has_risen.any()):
            # In two steps, since the whole factor may underflow where its product with a sum does not.
            half = k.select(has_risen, mathematics.exp(k, (old - peak) * 0.5), 1.0)
            block.total.store(total * half * half)
            with k.loop(width_of(self.head.channel)) as channel:
                place = block.sums + channel * width
                place.store(place.load(width) * half * half)

    def weigh(self, block: Block, start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
        """Turn logits into weights, and add those to the total. Yield each key and its weights."""
        k, width = self.k, self.engine.width
        # Two keys at a time, since each takes a long chain of steps. One past the end weighs 0.
        (self.scores + stop * width).store(k.constant(-math.inf, float32, width))
        peaks, part = block.peak.load(width).shuffle(2 * list(range(width))), k.variable(self.zeros())
        with k.loop(stop, start=start, step=2) as key:
            place = self.scores + key * width
            pair = mathematics.scaled_exp(k, place.load(2 * width) - peaks)
            for number, weights in enumerate(pair.halves()):
                part.value += weights
                yield key + number, weights
        block.total.store(block.total.load(width) + part.value)

    def add_values(self, block: Block, start: Value, stop: Value, has_gain: Value) -> None:
        """Weigh some keys by their logits, and add their values to the block's sums."""
        k, width, softmax = self.k, self.engine.width, self.head.softmax
        assert softmax is not None
        for key, weights in self.weigh(block, start, stop):
            (self.scores + key * width).store(weights)
        if self.head.kept is not None:
            with k.loop(stop, start=start) as key:
                (self.scores + key * width).store(self.score_at(key) * self.kept_at(key))
        with k.when(has_gain), k.loop(stop, start=start) as key:
            place = self.scores + key * width
            weight = place.load(width) * block.gain.load(width)
            place.store(k.select(weight.is_nan(), 0.0, weight) if softmax.kind == "cleared" else weight)
        self.mix_weights(block, start, stop)

    def mix_weights(self, block: Block, start: Value, stop: Value) -> None:
        self.mix(self.values, self.values_by_column, self.scores, block.sums, start, stop, resume=1)

    def _divide(self, block: Block) -> Value:
        """Scale the sums, and return whether one is not finite. Then ready the block for a second attempt.

        In that, such a query starts from its final peak and scales its weights. The others get the same bits.
        """
        k, width, softmax = self.k, self.engine.width, self.head.softmax
        assert softmax is not None
        unscale = 2.0**-mathematics.EXP_SCALE_BITS
        self.frame.known[softmax.total] = k.select(self.key_count > 0, block.total.load(width) * unscale, 1.0)
        factor = unscale / self.evaluator.value(softmax.divisor)
        gain = block.gain.load(width)
        # A gain that is not finite spoils even a query whose keys were all left out.
        factor = k.select(gain.equals(1), factor, 1.0 if softmax.kind == "cleared" else gain * 0.0 + 1.0)
        probe = k.variable(self.zeros())
        with k.loop(width_of(self.head.channel)) as channel:
            place = block.sums + channel * width
            result = place.load(width) * factor
            place.store(result)
            probe.value += result * 0.0  # NaN if the result is not finite.
        is_spoilt = probe.value.is_nan()
        block.gain.store(k.select(is_spoilt, factor, 1.0))
        block.peak.store(k.select(is_spoilt, block.peak.load(width), LOWEST))
        return is_spoilt.any()
