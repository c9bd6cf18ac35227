"""Attention's two products in 16-bit integers, for many queries over float16 keys and values, or under a
narrow precision.

Many processors multiply these faster than floats, and they round about as much as float16 has already. Every
query, key and value has a scale of its own, so a query's bits still do not depend on the others.

No sum can overflow. Queries and keys are scaled by their lengths, which bound their product. A query's
weights in a chunk, times the values' scales, are scaled by their sum.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace

from rushlight.core.dtypes import GREATEST_FLOAT16, float32, int32
from rushlight.core.expressions import Symbol
from rushlight.kernels.arithmetic.mathematics import ROUNDER_32
from rushlight.kernels.attention.blocks import Copy
from rushlight.kernels.attention.heads import Head, copy_rows, width_of
from rushlight.kernels.attention.many_queries import Block, OnlineSoftmax
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.language.dots import WORDS
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Term

_GREATEST_WORD = 32767.0
# Anything that is smaller counts as this much, so that its reciprocal is finite.
_LEAST_SIZE = 2.0**-100


def is_over_float16(head: Head) -> bool:
    return head.softmax is not None and head.softmax.kind == "rounded"


def words_pay(target: Target, head: Head) -> bool:
    """Return whether a head is faster in words."""
    # With 512 bits and no VNNI, the two instructions for words take as long as two for floats.
    is_fast = target.is_wasm or (target.is_x86 and (target.vector_bytes < 64 or target.has("avx512vnni")))
    return is_fast and width_of(head.feature) % (2 * target.lanes(float32)) == 0


def _words(low: Value, low_factor: Value, high: Value, high_factor: Value) -> Value:
    """Scale and round two vectors, and pair their lanes."""
    k = low.kernel
    first, second = (
        k.multiply_add(*x, ROUNDER_32).bits_as(int32) for x in ((low, low_factor), (high, high_factor))
    )
    return first & 0xFFFF | second << 16


class WordSoftmax(OnlineSoftmax):
    """The copies hold words. Each pairs a feature with the one half a key on, or a value with the next."""

    def __init__(self, frame: Frame, engine: TileEngine, head: Head) -> None:
        super().__init__(frame, engine, head)
        self.multiplier = replace(engine, dtype=int32, dot=WORDS)
        if is_over_float16(head):
            self.attempts = 1  # Such values cannot overflow the sums.
        self._half = width_of(head.feature) // 2
        self._key_scales, self._value_scales = (frame.scratch(float32, self.capacity) for _ in range(2))
        self._query_scales = self.k.variable(self.zeros())

    def _units(self, size: Value) -> tuple[Value, Value]:
        """Return the factor that makes `size` the greatest word, and the scale that undoes it."""
        size = self.k.maximum(_LEAST_SIZE, size)
        return _GREATEST_WORD / size, size * (1 / _GREATEST_WORD)

    def load_queries(self, block: Block) -> None:
        """Leave the block's words, and after them its scales."""
        k, head, width = self.k, self.head, self.engine.width
        block.largest.store(self.load_block(head.queries, head.feature, block.first, self.panel))
        largest, squares = k.variable(k.constant(_LEAST_SIZE, float32, width)), k.variable(self.zeros())
        with k.loop(2 * self._half) as feature:
            largest.value = k.maximum(abs((self.panel + feature * width).load(width)), largest.value)
        shrink = 1.0 / largest.value  # The squares themselves could overflow.
        with k.loop(2 * self._half) as feature:
            element = (self.panel + feature * width).load(width) * shrink
            (self.panel + feature * width).store(element)
            squares.value = k.multiply_add(element, element, squares.value)
        factor, scale = self._units(k.intrinsic("sqrt", squares.value))
        with k.loop(self._half) as feature:
            low, high = ((self.panel + (feature + x) * width).load(width) for x in (0, self._half))
            (block.queries.to(int32) + feature * width).store(_words(low, factor, high, factor))
        (block.queries + self._half * width).store(scale * largest.value)

    def _stage(
        self, term: Term, key: Value, column: Symbol, row: Pointer, observe: Callable[[Value], None]
    ) -> None:
        copy_rows(self.evaluator, term, self.head.key, self.first_key + key, 1, column, row, 0, 1, observe)

    def copy_keys(self, first: Value, count: Value) -> None:
        k, lanes, stride = self.k, self.engine.lanes, self.padded(self.head.channel)
        self.first_key = first
        self.keys.largest.value = self.values.largest.value = GREATEST_FLOAT16 * is_over_float16(self.head)
        # Measuring some rows before any is rounded lets their long chains of steps overlap.
        factors = k.local_array(float32, self.engine.width)
        with k.loop(count, step=self.engine.width) as start:
            here = k.minimum(count - start + 1 & -2, self.engine.width)
            with k.loop(here) as row:
                factors[row], self._key_scales[start + row] = self._units(
                    self._noted(self.keys, self._stage_key(start, row))
                )
            with k.loop(here) as row, k.loop(self._half, step=lanes) as feature:
                place = self.rows + (row * (2 * self._half) + feature)
                words = _words(
                    place.load(lanes), factors[row], (place + self._half).load(lanes), factors[row]
                )
                (self.keys.memory.to(int32) + ((start + row) * self.keys.stride + feature)).store(words)
            with k.loop(here) as row:
                factors[row], self._value_scales[start + row] = self._units(
                    self._noted(self.values, self._stage_value(start, row))
                )
            with k.loop(here, step=2) as row, k.loop(stride, step=lanes) as channel:
                place = self.rows + (row * stride + channel)
                words = _words(
                    place.load(lanes), factors[row], (place + stride).load(lanes), factors[row + 1]
                )
                (self.values.memory.to(int32) + ((start + row >> 1) * self.values.stride + channel)).store(
                    words
                )

    def _noted(self, copy: Copy, size: Value) -> Value:
        """Return a bound on a row's magnitudes, and keep the copy's."""
        if self.skips and not is_over_float16(self.head):
            # As integers, magnitudes are in order, with NaN last.
            both = (abs(x).bits_as(int32) for x in (size, copy.largest.value))
            copy.largest.value = self.k.maximum(*both).bits_as(float32)
        return size

    def _stage_key(self, start: Value, row: Value) -> Value:
        """Copy a key to a row of `rows`, and return its length."""
        k, head = self.k, self.head
        squares = k.variable(k.constant(0, float32, self.engine.lanes))

        def observe(vector: Value) -> None:
            squares.value = k.multiply_add(vector, vector, squares.value)

        self._stage(head.keys, start + row, head.feature, self.rows + row * (2 * self._half), observe)
        return k.intrinsic("sqrt", squares.value.folded(operator.add))

    def _stage_value(self, start: Value, row: Value) -> Value:
        """Copy a value to a row of `rows`, and return its largest magnitude, or NaN."""
        k, head = self.k, self.head
        largest = k.variable(k.constant(0, int32, self.engine.lanes))

        def observe(vector: Value) -> None:
            largest.value = k.maximum(largest.value, abs(vector).bits_as(int32))

        self._stage(
            head.values, start + row, head.channel, self.rows + row * self.padded(head.channel), observe
        )
        return largest.value.folded(k.maximum).bits_as(float32)

    def score(self, queries: Pointer, start: Value, stop: Value) -> None:
        super().score(queries, start, stop)
        self._query_scales.value = (queries + self._half * self.engine.width).load(self.engine.width)

    def score_at(self, key: Value) -> Value:
        return (
            super().score_at(key).bits_as(int32).to(float32)
            * self._key_scales[key]
            * self._query_scales.value
        )

    def mix_weights(self, block: Block, start: Value, stop: Value) -> None:
        k, width, total = self.k, self.engine.width, self.k.variable(self.zeros())
        pairs = start >> 1, stop + 1 >> 1
        with k.loop(pairs[1], start=pairs[0]) as pair:
            places = [self.scores + (2 * pair + side) * width for side in (0, 1)]
            scaled = [x.load(width) * self._value_scales[2 * pair + side] for side, x in enumerate(places)]
            for place, weights in zip(places, scaled):
                place.store(weights)
            total.value += scaled[0] + scaled[1]
        factor, scale = self._units(total.value)
        with k.loop(pairs[1], start=pairs[0]) as pair:
            low, high = (self.scores + pair * (2 * width)).load(2 * width).halves()
            (self.scores.to(int32) + pair * width).store(_words(low, factor, high, factor))
        self.mix(self.values, self.values_by_column, self.scores, self.panel, *pairs, resume=0)
        with k.loop(width_of(self.head.channel)) as channel:
            place, sums = block.sums + channel * width, (self.panel.to(int32) + channel * width).load(width)
            place.store(k.multiply_add(sums.to(float32), scale, place.load(width)))
