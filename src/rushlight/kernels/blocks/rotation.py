"""Rounding to int8 after a Hadamard rotation, which spreads each large element over its whole group.

Weights are rotated alike, so their products are unchanged. Rotated groups are close to normally distributed,
which also lets x86 before VNNI sum in 16 bits. There a run of 8 words adds 16 products in each half of a
lane. The scales keep the norms of those 16 codes so small that, by Cauchy-Schwarz, no sum can overflow. That
costs such data a third of a bit.

Byte `b` of word `w` is element `b * words + w` of the rotated group, so packing takes no shuffles. The words
of a run are those that are equal modulo the number of runs.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rushlight.core.dtypes import Array, float32, int16, int32
from rushlight.kernels.arithmetic.mathematics import ROUNDER_32
from rushlight.kernels.blocks.rounding import RUN_WORDS, Rounding, RoundingNest
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Kernel, Pointer, Value
from rushlight.kernels.language.dots import reinterpreted
from rushlight.kernels.terms import Term
from rushlight.primitives.blocks import ACTIVATION_LEVELS, EVEN_BYTES, LEAST_STEP, PANEL_ROWS

#: The code of a weight of 0.
ZERO_CODE = 128
# Rounding 16 numbers adds at most 2 to their norm, and (172 + 2) * (186 + 2) < 2 ** 15.
_ACTIVATION_NORM, _WEIGHT_NORM = 172, 186
# Each step of the rounding goes through so many groups, so that their long chains of arithmetic overlap.
_BATCH = 16
# So many weights stay in the cache through all the steps of their rounding.
_CHUNK = 1 << 16


@dataclass(frozen=True)
class RotatingNest(RoundingNest):
    """Rounds `(element - centre) * factor`, and fills a row's last group with zeros."""

    #: Those of a row.
    groups: int
    centre: Term
    factor: Term

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, evaluator, rounding = frame.k, Evaluator(frame), self.rounding
        groups, lanes = self.groups, 2 * k.target.lanes(float32)
        count, terms = max(_BATCH // groups, 1), (self.element, self.centre, self.factor)
        values, (start, stop) = frame.zeros(float32, count * groups * rounding.group), self._rows(frame, task)
        evaluator.hoist(terms)
        with k.loop(stop, start=start, step=count) as first:
            end = k.minimum(first + count, stop)
            with frame.loop(self.row, first, end) as row:
                evaluator.hoist(terms)
                own = values + (row - first) * (groups * rounding.group)
                for block in evaluator.vector_blocks(self.step, lanes):
                    element, centre, factor = map(evaluator.value, terms)
                    moved = ((element - centre) * factor).broadcast(lanes)
                    used = moved if evaluator.mask is None else k.select(evaluator.mask, moved, 0.0)
                    (own + block * lanes).store(used)
            records = frame.buffer(self.records, int32) + first * (groups * rounding.record_words)
            _round_groups(k, rounding, values, records, (end - first) * groups)


def _round_groups(k: Kernel, rounding: Rounding, values: Pointer, records: Pointer, count: Value) -> None:
    def write(inner: Kernel, source: Pointer, result: Pointer, groups: Value) -> None:
        with inner.loop(groups, step=_BATCH) as first:
            _round_batch(
                rounding,
                source.to(float32) + first * rounding.group,
                result.to(int32) + first * rounding.record_words,
                inner.minimum(groups - first, _BATCH),
            )

    k.call_shared(f"rotate_{rounding.group}", write, values, records, count)


def _round_batch(rounding: Rounding, values: Pointer, records: Pointer, count: Value) -> None:
    k, size, words = values.kernel, rounding.group, rounding.group // 4
    rotated, measures, steps, inverses = (k.local_array(float32, _BATCH * n) for n in (size, 1, 1, 1))

    def quarters_at(start: Pointer) -> list[Value]:
        return [(start + place * words).load(words) for place in range(4)]

    def set_steps(found: Value) -> None:
        steps.store(found + found * 0.0)  # An infinity becomes NaN.
        inverses.store(1.0 / found)

    measures.store(k.constant(1, float32, _BATCH))
    with k.loop(count) as group:
        quarters = _rotated(quarters_at(values + group * size))
        for place, quarter in enumerate(quarters):
            (rotated + (group * size + place * words)).store(quarter)
        measures[group] = _largest(quarters, with_pairs=rounding.is_bounded)
    set_steps(k.maximum(LEAST_STEP, measures.load(_BATCH) * (1 / ACTIVATION_LEVELS)))
    if rounding.is_bounded:
        with k.loop(count) as group:
            codes = [x * inverses[group] for x in quarters_at(rotated + group * size)]
            measures[group] = _largest_squared_norm(codes, len(rounding.runs))
        excess = k.intrinsic("sqrt", measures.load(_BATCH)) * (1 / _ACTIVATION_NORM)
        set_steps(steps.load(_BATCH) * k.maximum(1.0, excess))
    with k.loop(count) as group:
        # The low bits of these floats are the codes, in two's complement.
        raised = (k.multiply_add(x, inverses[group], ROUNDER_32) for x in quarters_at(rotated + group * size))
        record = records + group * rounding.record_words
        _write_record(rounding, [x.bits_as(int32) for x in raised], steps[group], record)


def _rotated(quarters: list[Value]) -> list[Value]:
    """Return the Walsh-Hadamard transform, not normalised."""
    k, lanes = quarters[0].kernel, quarters[0].lanes
    for level in range(lanes.bit_length() - 1):
        partners = [lane ^ 1 << level for lane in range(lanes)]
        signs = (1 - (k.lane_numbers(lanes, int32) >> level & 1) * 2).to(float32)
        quarters = [k.multiply_add(x, signs, x.shuffle(partners)) for x in quarters]
    for _ in range(2):
        a, b, c, d = quarters
        quarters = [a + b, c + d, a - b, c - d]
    return quarters


def _by_run(x: Value, combine: Callable[[Value, Value], Value], runs: int) -> Value:
    return x if x.lanes == runs else _by_run(combine(*x.halves()), combine, runs)


def _largest(quarters: list[Value], *, with_pairs: bool) -> Value:
    """Return the largest magnitude. `vpmaddubsw` saturates unless the sums of pairs fit a code too."""
    k, (a, b, c, d) = quarters[0].kernel, quarters
    # As integers, magnitudes are in order, with NaN last.
    sizes = (abs(x).bits_as(int32) for x in ([*quarters, a + b, c + d] if with_pairs else quarters))
    return functools.reduce(k.maximum, sizes).folded(k.maximum).bits_as(float32)


def _largest_squared_norm(quarters: list[Value], runs: int) -> Value:
    k, (a, b, c, d) = quarters[0].kernel, quarters
    halves = (_by_run(k.multiply_add(x, x, y * y), operator.add, runs) for x, y in ((a, b), (c, d)))
    return k.maximum(*halves).folded(k.maximum)


def _write_record(rounding: Rounding, codes: list[Value], step: Value, record: Pointer) -> None:
    (a, b, c, d), words = codes, codes[0].lanes
    even, odd = (a & 0xFFFF) | c << 16, (b & 0xFFFF) | d << 16
    if rounding.is_wide:
        record.store(even.shuffle([word + side for word in range(words) for side in (0, words)], odd))
    else:
        record.store((even & EVEN_BYTES) | (odd & EVEN_BYTES) << 8)
    floats = record.to(float32) + rounding.code_words
    floats[0] = step
    pairs = reinterpreted(reinterpreted(even, int16) + reinterpreted(odd, int16), int32)
    if rounding.is_bounded:
        sums = _by_run(reinterpreted(pairs, int16), operator.add, 2 * len(rounding.runs))
        (floats + 1).to(int16).store(sums * rounding.factor)
    else:
        total = ((pairs << 16 >> 16) + (pairs >> 16)).folded(operator.add)
        floats[1] = (total * rounding.factor).to(float32) * step


def rotated_panels(weights: Array, factors: Array, *, rounding: Rounding) -> Array:
    """Rotate, round and pack (taps, channels, columns), for inputs that are multiplied by `factors`."""
    (taps, channels, columns), group = weights.shape, rounding.group
    groups, panels, width = -(-channels // group), -(-columns // PANEL_ROWS), _CHUNK // group
    inverses = 1 / (factors[:, None] * group)
    packed = np.empty((panels, taps, groups, 1 + group // 4, PANEL_ROWS), np.int32)
    for tap, number, first in itertools.product(range(taps), range(groups), range(0, columns, width)):
        rows = slice(number * group, (number + 1) * group)
        part = weights[tap, rows, first : first + width]
        own = packed[first // PANEL_ROWS : (first + width) // PANEL_ROWS, tap, number]
        block = np.zeros((group, len(own) * PANEL_ROWS), np.float32)
        np.multiply(part, inverses[rows], out=block[: part.shape[0], : part.shape[1]])
        words = _rounded_columns(_rotated_columns(block), rounding)
        own[:] = words.reshape(len(words), len(own), PANEL_ROWS).swapaxes(0, 1)
    return packed.reshape(panels, -1, PANEL_ROWS)


def _rotated_columns(block: Array) -> Array:
    """Return the Walsh-Hadamard transform of each column. `block` is used up."""
    other = np.empty_like(block)
    for level in range(len(block).bit_length() - 1):
        pairs, results = (x.reshape(1 << level, 2, -1) for x in (block, other))
        np.add(pairs[:, 0], pairs[:, 1], out=results[:, 0])
        np.subtract(pairs[:, 0], pairs[:, 1], out=results[:, 1])
        block, other = other, block
    return block


def _rounded_columns(block: Array, rounding: Rounding) -> Array:
    """Return a row of scales and then rows of words, for one group of each column."""
    scales = np.maximum(np.abs(block).max(0) / ACTIVATION_LEVELS, LEAST_STEP)
    if rounding.is_bounded:
        squares = np.square(block / scales).reshape(2, 2 * RUN_WORDS, -1, len(scales)).sum(1)
        scales *= np.maximum(np.sqrt(squares.max((0, 1))) / _WEIGHT_NORM, 1)
    raised = block / scales + (ROUNDER_32 + ZERO_CODE)
    a, b, c, d = (raised.view(np.int32) & 255).reshape(4, -1, len(scales))
    return np.vstack([scales.view(np.int32), a | b << 8 | c << 16 | d << 24])
