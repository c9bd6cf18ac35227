"""Attention's two products in bfloat16, for many queries on a processor that multiplies pairs of those.

The queries, keys, values and weights are rounded. The sums and the softmax stay in float32.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rushlight.core.dtypes import bfloat16, float32, int32, uint16, uint32
from rushlight.kernels.arithmetic.conversions import round_to, to_memory
from rushlight.kernels.attention.blocks import Copy
from rushlight.kernels.attention.heads import Head
from rushlight.kernels.attention.many_queries import Block, OnlineSoftmax
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.language.dots import BFLOAT16
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.terms import Term

_HALF_STEP = 1 << 15


def _joined(low: Value, high: Value) -> Value:
    """Return words that hold the upper halves of two vectors' lanes."""
    return (low >> 16 | high & 0xFFFF0000).to(int32)


def _pairs(low: Value, high: Value) -> Value:
    return _joined(*(round_to(x.kernel, x, bfloat16).bits_as(uint32) for x in (low, high)))


class PairSoftmax(OnlineSoftmax):
    """The copies hold words. Each pairs a feature with the next, or a value with the next key's."""

    def __init__(self, frame: Frame, engine: TileEngine, head: Head) -> None:
        super().__init__(frame, engine, head)
        self.multiplier = replace(engine, dot=BFLOAT16)

    def load_queries(self, block: Block) -> None:
        head, width = self.head, self.engine.width
        block.largest.store(self.load_block(head.queries, head.feature, block.first, self.panel))
        with self.k.loop(self.padded(head.feature) // 2) as step:
            low, high = (self.panel + step * (2 * width)).load(2 * width).halves()
            (block.queries.to(int32) + step * width).store(_pairs(low, high))

    def copy_keys(self, first: Value, count: Value) -> None:
        k, head, lanes = self.k, self.head, self.engine.lanes
        self.first_key = first
        for key, column, staged in self._staged(self.keys, head.keys, count, step=1):
            halves = to_memory(k, round_to(k, staged.load(lanes), bfloat16), bfloat16)
            ((self.keys.memory + key * self.keys.stride).to(uint16) + column).store(halves)
        for key, column, staged in self._staged(self.values, head.values, count, step=2):
            # An odd last key's partner weighs 0, which would not hide an infinity.
            second = k.select(key + 1 < count, (staged + self.padded(head.channel)).load(lanes), 0.0)
            place = self.values.memory.to(int32) + ((key >> 1) * self.values.stride + column)
            place.store(_pairs(staged.load(lanes), second))

    def _staged(
        self, copy: Copy, term: Term, count: Value, step: int
    ) -> Iterator[tuple[Value, Value, Pointer]]:
        """Copy a few keys' rows at a time to `rows`. Yield each key, column and address there."""
        k, width, stride = self.k, self.engine.width, self.padded(copy.column)
        copy.largest.value = 0
        with k.loop(count, step=width) as start:
            here = k.minimum(count - start, width)
            largest = self._copy_rows(
                term, self.head.key, self.first_key + start, here, copy.column, self.rows, stride
            )
            copy.largest.value = k.maximum(
                *(x.bits_as(int32) for x in (copy.largest.value, largest))
            ).bits_as(float32)
            with k.loop(here, step=step) as row, k.loop(stride, step=self.engine.lanes) as column:
                yield start + row, column, self.rows + (row * stride + column)

    def mix_weights(self, block: Block, start: Value, stop: Value) -> None:
        width, pairs = self.engine.width, (start >> 1, stop + 1 >> 1)
        with self.k.loop(pairs[1], start=pairs[0]) as pair:
            # A tie may round either way, and a NaN has reached the total already.
            weights = (self.scores.to(uint32) + pair * (2 * width)).load(2 * width) + _HALF_STEP
            (self.scores.to(int32) + pair * width).store(_joined(*weights.halves()))
        self.mix(self.values, self.values_by_column, self.scores, block.sums, *pairs, resume=1)
