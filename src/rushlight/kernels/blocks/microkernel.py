"""The functions that multiply by a strip of panels. All products of one format share them.

One row is bound by memory, and multiplies each word as it is loaded. For more rows, a slice of the strip is
first unpacked into the first-level cache.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core.allocation import ALIGNMENT
from rushlight.core.dtypes import float32, int32, int64
from rushlight.kernels.blocks.engine import BlockEngine, GroupWeights
from rushlight.kernels.language import POINTER, Kernel, Pointer, Value
from rushlight.primitives.blocks import PANEL_ROWS

#: The panels that one row reads at once, and how many bytes ahead of itself it fetches each.
STREAMS = 2
_BYTES_AHEAD = 1024


def _shared(define: Callable[..., None]) -> Callable[..., None]:
    """Make the body of a function into a call of it. The module gets the function once for each engine."""

    @functools.wraps(define)
    def call(k: Kernel, engine: BlockEngine, *arguments: Any) -> None:
        name = f"{define.__name__}_{engine.name}"
        if name not in k.module.definitions:
            kinds = [POINTER if isinstance(argument, Pointer) else int64 for argument in arguments]
            with k.module.function(name, kinds) as (inner, given):
                typed = (x.to(y.dtype) if isinstance(y, Pointer) else x for x, y in zip(given, arguments))
                define(inner, engine, *typed)
        k.call(name, *arguments)

    return call


def _span_words(engine: BlockEngine) -> int:
    return engine.format.span_words * PANEL_ROWS


def _fetch(start: Pointer, words: int, level: int) -> None:
    for line in range(0, words, ALIGNMENT // int32.itemsize):
        (start + line).prefetch(level)


@_shared
def multiply_one_row(
    k: Kernel,
    engine: BlockEngine,
    records: Pointer,
    panels: Pointer,
    sums: Pointer,
    count: Value,
    spans: Value,
) -> None:
    """Each stream has its own run of the panels. One that has none left repeats the last."""
    lanes, record_words, span_words = engine.lanes, engine.rounding.record_words, _span_words(engine)
    turns = (count + (STREAMS - 1)) // STREAMS
    with k.loop(turns) as turn:
        numbers = [k.minimum(turn + turns * stream, count - 1) for stream in range(STREAMS)]
        starts = [panels + number * spans * span_words for number in numbers]
        columns = range(0, PANEL_ROWS, lanes)
        totals = [k.local_array(float32, PANEL_ROWS) for _ in starts]  # LLVM keeps these in registers.
        for own, column in itertools.product(totals, columns):
            (own + column).store(k.constant(0, float32, lanes))
        with k.loop(spans) as span:
            first_record = records + span * (engine.groups_in_span * record_words)
            for start, own in zip(starts, totals):
                here = start + span * span_words
                _fetch(here + _BYTES_AHEAD // int32.itemsize, span_words, level=1)
                for group, weights in enumerate(zip(*(engine.read_span(here + x) for x in columns))):
                    engine.add_group([first_record + group * record_words], weights, [own])
        for (number, own), column in itertools.product(zip(numbers, totals), columns):
            (sums + (number * PANEL_ROWS + column)).store((own + column).load(lanes))


def unpacked_words(engine: BlockEngine) -> int:
    """Count the words of one unpacked group: its codes, its scales and any offsets."""
    return (engine.rounding.code_words + engine.format.kinds) * engine.width


@_shared
def unpack(k: Kernel, engine: BlockEngine, stored: Pointer, unpacked: Pointer, spans: Value) -> None:
    """Unpack one vector of columns."""
    steps, size = engine.rounding.code_words, unpacked_words(engine)
    with k.loop(spans) as span:
        for group, weights in enumerate(engine.read_span(stored + span * _span_words(engine))):
            place = unpacked + (span * engine.groups_in_span + group) * size
            for step in range(steps):
                (place + step * engine.width).store(weights.codes(step))
            for kind in range(engine.format.kinds):
                (place.to(float32) + (steps + kind) * engine.width).store(weights.factor(kind))


def _read_unpacked(engine: BlockEngine, start: Pointer) -> GroupWeights:
    floats = start.to(float32) + engine.rounding.code_words * engine.width
    return GroupWeights(
        lambda step: (start + step * engine.width).load(engine.lanes),
        lambda kind: (floats + kind * engine.width).load(engine.lanes),
    )


@_shared
def multiply_rows(
    k: Kernel,
    engine: BlockEngine,
    records: Pointer,
    unpacked: Pointer,
    sums: Pointer,
    ahead: Pointer,
    ahead_words: Value,
    rows: Value,
    row_words: Value,
    groups: Value,
) -> None:
    """Add a slice's products to `sums`, whose rows are one tile wide. Meanwhile, fetch the words `ahead`."""
    tiles = (rows + (engine.rows - 1)) // engine.rows
    advance, fetched = ahead_words // (tiles * groups) + 1, k.variable(0)

    def multiply_tile(starts: Sequence[Pointer], own: Pointer) -> None:
        with k.loop(groups) as group:
            # A small tile is most of its product, so it has all of a group's words to fetch.
            share = _span_words(engine) * engine.width // (PANEL_ROWS * engine.groups_in_span)
            _fetch(ahead + fetched.value, share if 2 * len(starts) <= engine.rows else share // 2, level=2)
            fetched.value += advance
            start = unpacked + group * unpacked_words(engine)
            weights = [
                _read_unpacked(engine, start + vector * engine.lanes) for vector in range(engine.vectors)
            ]
            found = [row + group * engine.rounding.record_words for row in starts]
            engine.add_group(found, weights, [own + row * engine.width for row in range(len(starts))])

    with k.loop(rows, step=engine.rows) as first:
        here = k.minimum(rows - first, engine.rows)
        for count in range(engine.rows, 0, -1):
            with k.when(here.equals(count)):
                starts = [records + (first + row) * row_words for row in range(count)]
                multiply_tile(starts, sums + first * engine.width)
