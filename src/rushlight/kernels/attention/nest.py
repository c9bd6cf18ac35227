"""The kernel for attention.

A softmax in float32 takes two sweeps, and divides the results rather than the weights, unless that overflows.
"""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.core.dtypes import DType, float32
from rushlight.core.expressions import Index, ceil_divide, maximum, minimum
from rushlight.kernels.arithmetic import mathematics
from rushlight.kernels.attention.blocks import BlockWriter
from rushlight.kernels.attention.heads import Head
from rushlight.kernels.attention.softmax import Softmax
from rushlight.kernels.frame import Frame, tasks_wanted
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.loops.rows import Sweeps
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.nest import LEAST_MULTIPLICATIONS
from rushlight.kernels.terms import Store, extent_of

# Up to this many queries would leave a block's lanes mostly idle.
_FEW_QUERIES = 3


@dataclass(frozen=True)
class AttentionNest:
    engine: TileEngine
    head: Head
    store: Store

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
        return head.score_count * (extent_of(head.feature) + extent_of(head.channel)), self.engine.dtype

    def task_count(self, frame: Frame) -> Value:
        return frame.index(extent_of(self.head.batch) * self._blocks()[1])

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, queries = frame.k, extent_of(self.head.query)
        blocks, parts = map(frame.index, self._blocks())
        frame.known[self.head.batch] = task // parts
        for are_few in frame.cases(_FEW_QUERIES - queries):
            with frame.scope():
                if are_few:
                    self.head.emit_query_by_query(frame, self.store)
                    continue
                writer = _ForwardWriter(frame, self.engine, self.head)
                # Under a causal mask the later blocks take longer, so the tasks take turns.
                with k.loop(blocks, start=task % parts, step=parts) as block, frame.scope():
                    writer.emit(block * self.engine.width, self.store)


class _ForwardWriter(BlockWriter):
    def __init__(self, frame: Frame, engine: TileEngine, head: Head) -> None:
        super().__init__(frame, engine, head)
        self._values_by_column = self.by_column(self.values)

    def emit(self, first: Value, store: Store) -> None:
        head, softmax = self.head, self.head.softmax if self.engine.dtype is float32 else None
        largest_query = self.load_block(head.queries, head.feature, first, self.panel)
        if softmax is not None:
            self.transpose_biases(softmax, first)
        with self.across_queries(first):
            if softmax is None:
                self._mix_by_any_weights()
            else:
                self._mix_by_softmax(softmax, self.keys_in_sight(softmax, largest_query))
        self.store_block(store, head.channel, first)

    def _mix(self, start: Value, stop: Value) -> None:
        self.mix(self.values, self._values_by_column, self.scores, start, stop)

    def _place(self, key: Value) -> Pointer:
        return self.scores + key * self.engine.width

    def _mix_by_any_weights(self) -> None:
        frame, head, width = self.frame, self.head, self.engine.width

        def read() -> None:
            frame.known[head.scores] = self._place(frame.known[head.key]).load(width)

        def write() -> None:
            self._place(frame.known[head.key]).store(self.evaluator.value(head.weights).broadcast(width))

        self.score(self.k.index(0), self.key_count)
        Sweeps(frame, [head.key], [head.weights], width, along=False).emit(
            self.evaluator, [(head.weights, write)], read
        )
        with self.chunks(self.key_count) as chunk:
            self._mix(*chunk)

    def _mix_by_softmax(self, softmax: Softmax, key_count: Value) -> None:
        frame, k, width = self.frame, self.k, self.engine.width
        frame.known[softmax.peak] = self.store_logits(softmax, key_count, self.scores)
        shift, total = self.evaluator.value(softmax.shift), k.variable(k.constant(0, float32, width))
        with self.chunks(key_count) as (start, stop):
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
            with self.chunks(key_count) as (start, stop):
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
