"""The kernel for attention's gradient. Its memory is linear in the length.

A task is one head. For each block of queries it computes the weights again, as the forward kernel does, and
then the gradients of the scores. These give the block's own gradient, and are added to those of the keys and
the values, block after block. So no sum depends on the number of threads.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from rushlight.core.dtypes import DType, float32
from rushlight.core.expressions import Index, Symbol, ceil_divide
from rushlight.kernels.attention.blocks import BlockWriter, table_of
from rushlight.kernels.attention.heads import Head
from rushlight.kernels.attention.softmax import Softmax
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.microkernel import ProductBlock, multiply
from rushlight.kernels.terms import Product, Store, Term, extent_of, walk


@dataclass(frozen=True)
class GradientNest:
    engine: TileEngine
    head: Head
    #: The gradient that is given, by query and channel.
    of_results: Term
    #: The gradient of a score, as a term of that of its logit.
    of_logits: Product
    of_scores: Term
    to_queries: Store
    to_keys: Store
    to_values: Store

    def multiply_adds(self) -> tuple[Index, DType]:
        head = self.head
        return head.score_count * (
            3 * extent_of(head.feature) + 2 * extent_of(head.channel)
        ), self.engine.dtype

    def task_count(self, frame: Frame) -> Value:
        return frame.index(extent_of(self.head.batch))

    def emit_task(self, frame: Frame, task: Value) -> None:
        frame.known[self.head.batch] = task
        writer = _GradientWriter(frame, self)
        with frame.k.loop(writer.query_count, step=self.engine.width) as first, frame.scope():
            with frame.k.when(first > 0):
                frame.stop_if_cancelled()
            writer.emit(first)
        writer.of_keys.store(self.to_keys)
        writer.of_values.store(self.to_values)


class _Sums:
    """The gradient of the keys or of the values: the sum over queries of a factor times that query's row."""

    def __init__(self, writer: BlockWriter, column: Symbol, factors: Pointer) -> None:
        frame, width, keys = writer.frame, writer.engine.width, extent_of(writer.head.key)
        self._writer, self._column = writer, column
        self._panel_count = ceil_divide(extent_of(column), width)
        #: The sums lie panel after panel too, so that each product goes through them in order.
        self._stride = frame.index(keys * width)
        self._sums = frame.zeros(writer.engine.dtype, keys * self._panel_count * width)
        self._panels = frame.zeros(writer.engine.dtype, self._panel_count * width * width)
        self._table = table_of(frame, factors, keys, width)

    def pack(self, rows: Pointer) -> None:
        """Take the block's rows, as panels whose steps are the queries."""
        writer, k, width, lanes = (
            self._writer,
            self._writer.k,
            self._writer.engine.width,
            self._writer.engine.lanes,
        )
        padded = writer.padded(self._column)
        with k.loop(width) as query, k.loop(padded, step=lanes) as column:
            place = self._panels + ((column // width * width + query) * width + column % width)
            place.store((rows + (query * padded + column)).load(lanes))

    def add(self, start: Value, stop: Value, query_count: Value) -> None:
        writer, width = self._writer, self._writer.engine.width
        with writer.frame.scope(), writer.k.loop(writer.frame.index(self._panel_count)) as number:
            panel = self._panels + number * (width * width)
            block = ProductBlock(
                table=self._table + start,
                panel=panel,
                sums=self._sums + (number * self._stride + start * width),
                ahead=panel,
                ahead_bytes=0,
                table_step=0,
                rows=stop - start,
                taps=1,
                first=0,
                depth=query_count,
                stride=1,
                sums_stride=width,
                resume=1,
            )
            multiply(writer.k, writer.engine, block)

    def store(self, store: Store) -> None:
        frame, evaluator, engine = self._writer.frame, self._writer.evaluator, self._writer.engine
        with frame.loop(self._writer.head.key) as key:
            for block in evaluator.vector_blocks(self._column, engine.lanes):
                panel, vector = block // engine.vectors, block % engine.vectors
                place = self._sums + (panel * self._stride + key * engine.width + vector * engine.lanes)
                frame.known[store.value] = place.load(engine.lanes)
                evaluator.store(store)


class _GradientWriter(BlockWriter):
    def __init__(self, frame: Frame, nest: GradientNest) -> None:
        super().__init__(frame, nest.engine, nest.head, extent_of(nest.head.key))
        self.copy_keys(self.k.index(0), self.key_count)
        head, count = nest.head, extent_of(nest.head.key) * nest.engine.width
        self.nest = nest
        self.keys_by_column, self.values_by_key = self.by_column(self.keys), self.by_key(self.values)
        #: The weights take the scores' place, unless the pullback reads those.
        self.keeps_scores = head.scores in walk([nest.of_scores])
        self.weights = frame.scratch(nest.engine.dtype, count) if self.keeps_scores else self.scores
        #: Of the weights, and then of the scores.
        self.gradients = frame.scratch(nest.engine.dtype, count)
        self.kept = frame.scratch(nest.engine.dtype, count) if head.kept else None
        self.given = frame.scratch(nest.engine.dtype, self.padded(head.channel) * nest.engine.width)
        self.of_keys = _Sums(self, head.feature, self.gradients)
        self.of_values = _Sums(self, head.channel, self.weights)

    def emit(self, first: Value) -> None:
        k, head, softmax = self.k, self.head, self.head.softmax
        assert softmax is not None
        largest_given = self.load_block(self.nest.of_results, head.channel, first, self.given)
        self.of_values.pack(self.rows)
        largest_query = self.load_block(head.queries, head.feature, first, self.panel)
        self.of_keys.pack(self.rows)
        self.transpose_biases(first, self.key_count)
        here = k.minimum(self.query_count - first, self.engine.width)
        with self.across_queries(first):
            key_count, factor = self._weigh(softmax, largest_query, largest_given)
            mean = self._differentiate_weights(key_count, factor)
            with self.chunks(key_count) as (start, stop):
                self._differentiate_scores(start, stop, mean)
                self.mix(
                    self.keys, self.keys_by_column, self.gradients, self.panel, start, stop, resume=start
                )
                self.of_keys.add(start, stop, here)
                self.of_values.add(start, stop, here)
        self.store_block(self.nest.to_queries, head.feature, first, self.panel)

    def _weigh(self, softmax: Softmax, largest_query: Value, largest_given: Value) -> tuple[Value, Value]:
        """Store the powers. Return how many keys count, and the factor that makes a power a weight."""
        frame, k, width = self.frame, self.k, self.engine.width
        _, in_sight = self.keys_in_sight(self.key_count, largest_query)
        count, factor = k.variable(in_sight), k.variable(self.zeros())
        # A weight of 0 hides neither a gradient that is not finite, nor a NaN in its own row.
        bound = (
            largest_given
            * self.values.largest.value
            * frame.index(2 * extent_of(self.head.channel)).to(float32)
        )
        count.value = k.select(bound < math.inf, count.value, self.key_count)
        with k.forever(), frame.scope():
            peak = k.variable(k.constant(-math.inf, self.engine.dtype, width))
            with self.chunks(count.value) as (start, stop), k.when(start < stop):
                self.score(self.panel, start, stop)
                self.store_logits(start, stop, self.weights, peak)
            frame.known[softmax.peak] = peak.value
            self.evaluator.value(softmax.shift)
            total = k.variable(self.zeros())
            with self.chunks(count.value) as (start, stop):
                part = k.variable(self.zeros())
                with k.loop(stop, start=start) as key:
                    place = self.weights + key * width
                    with frame.scope({softmax.logit: place.load(width)}):
                        power = self.evaluator.value(softmax.power)
                    place.store(power)
                    part.value += power
                total.value += part.value
            frame.known[softmax.total] = total.value
            factor.value = self.evaluator.value(softmax.factor)
            k.leave_if(~factor.value.is_nan().any() | count.value.equals(self.key_count))
            count.value = self.key_count
        return count.value, factor.value

    def _differentiate_weights(self, key_count: Value, factor: Value) -> Value:
        """Store the weights and their gradients. Return the mean gradient under the weights."""
        k, width, mean = self.k, self.engine.width, self.k.variable(self.zeros())
        with self.chunks(key_count) as (start, stop):
            self.dot(self.values, self.values_by_key, self.given, self.gradients, start, stop)
            part = k.variable(self.zeros())
            with k.loop(stop, start=start) as key:
                place = self.weights + key * width
                weight = place.load(width) * factor
                place.store(weight)
                gradient = (self.gradients + key * width).load(width)
                if self.kept is not None:
                    (self.kept + key * width).store(kept := self.kept_at(key))
                    (self.gradients + key * width).store(gradient := gradient * kept)
                part.value = k.multiply_add(weight, gradient, part.value)
            mean.value += part.value
        return mean.value

    def _differentiate_scores(self, start: Value, stop: Value, mean: Value) -> None:
        width = self.engine.width
        with self.k.loop(stop, start=start) as key:
            place = self.gradients + key * width
            known = {
                self.nest.of_logits: (self.weights + key * width).load(width) * (place.load(width) - mean)
            }
            with self.at_key(key, (self.scores + key * width).load(width)), self.frame.scope(known):
                place.store(self.evaluator.value(self.nest.of_scores))
            if self.kept is not None:  # The values were mixed by what dropout left of the weights.
                weight = self.weights + key * width
                weight.store(weight.load(width) * (self.kept + key * width).load(width))
