"""Attention for a few queries, as in decoding.

A softmax in float32 goes by pieces of the keys, which tasks share out. Each piece leaves its own softmax's
results in the workspace, and the task that finishes a head last weighs those together, in order. Pieces start
at fixed keys, and a hidden key adds exactly 0. So a query's bits depend neither on the number of threads, nor
on the other queries, nor on the hidden keys after it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rushlight.core import dtypes
from rushlight.core.dtypes import float32
from rushlight.core.expressions import Index, ceil_divide, maximum, round_up
from rushlight.kernels.arithmetic import mathematics
from rushlight.kernels.attention.heads import Head, store_row, width_of
from rushlight.kernels.attention.masks import mask_of, trim_hidden
from rushlight.kernels.attention.softmax import LOWEST
from rushlight.kernels.attention.tiles import TileWriter, most_rows
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.loops.rows import Sweeps
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.terms import Store, extent_of

# Small enough to balance a few heads over the threads, and for its values to wait in the cache.
_PIECE = 128
# In elements of the workspace. No two threads write to one line.
_LINE = 16


def emit_by_any_weights(frame: Frame, engine: TileEngine, head: Head, store: Store) -> None:
    """Write the code for weights that need whole rows of scores."""
    k, tiles, lanes = frame.k, TileWriter(frame, engine, head), engine.lanes
    evaluator, length = tiles.evaluator, round_up(extent_of(head.key), lanes)
    scores, stride = frame.scratch(engine.dtype, tiles.rows * length), frame.index(length)
    results = frame.scratch(engine.dtype, tiles.rows * tiles.channel_stride)
    with k.loop(tiles.query_count, step=tiles.rows) as first, frame.scope():
        tiles.score(first, k.index(0), tiles.key_count, scores, stride)
        with k.when(tiles.key_count > 0), k.loop(tiles.rows) as row, tiles.at_row(first + row):
            line = scores + row * stride

            def read() -> None:
                frame.known[head.scores] = (line + evaluator.block * lanes).load(lanes)

            def write() -> None:
                (line + evaluator.block * lanes).store(evaluator.value(head.weights).broadcast(lanes))

            Sweeps(frame, [head.key], [head.weights], lanes, along=True).emit(
                evaluator, [(head.weights, write)], read
            )
        tiles.mix(
            scores, stride, k.index(0), tiles.key_count, results, frame.known[head.batch] + 1, k.index(0)
        )
        with frame.loop(head.query, first, k.minimum(first + tiles.rows, tiles.query_count)) as query:
            store_row(evaluator, store, head.channel, results + (query - first) * tiles.channel_stride)


@dataclass(frozen=True)
class Pieces:
    """The layout of the workspace, in float32 elements.

    It starts with a count of finished tasks for each head. Then each piece of each head has a record: every
    query's results, every query's peak, and every query's total.
    """

    engine: TileEngine
    head: Head

    @property
    def count(self) -> Index:
        return maximum(ceil_divide(extent_of(self.head.key), _PIECE), 1)

    @property
    def record_size(self) -> Index:
        channels = round_up(width_of(self.head.channel), self.engine.lanes)
        return round_up(most_rows(self.engine, self.head) * (channels + 2), _LINE)

    @property
    def workspace_bytes(self) -> Index:
        return extent_of(self.head.batch) * (_LINE + self.count * self.record_size) * float32.itemsize

    def counter(self, workspace: Pointer, batch: Value) -> Pointer:
        return (workspace + batch * _LINE).to(dtypes.int64)


class PieceWriter(TileWriter):
    def __init__(self, frame: Frame, pieces: Pieces, workspace: Pointer) -> None:
        super().__init__(frame, pieces.engine, pieces.head)
        head, batch = pieces.head, frame.known[pieces.head.batch]
        assert head.softmax is not None
        self._softmax, self._mask = head.softmax, mask_of(head)
        piece_count, self._record_size = frame.index(pieces.count), frame.index(pieces.record_size)
        self._counter = pieces.counter(workspace, batch)
        passed = frame.index(extent_of(head.batch) * _LINE) + batch * piece_count * self._record_size
        self._records = workspace + passed
        self._row_count = frame.index(most_rows(pieces.engine, head))
        self._weights = frame.scratch(float32, self.rows * _PIECE)
        self._mixed = frame.scratch(float32, self.channel_stride)

    def _record(self, piece: Value, row: Value) -> tuple[Pointer, Pointer, Pointer]:
        """Return where a piece has a query's results, peak and total."""
        record = self._records + piece * self._record_size
        peaks = record + self._row_count * self.channel_stride
        return record + row * self.channel_stride, peaks + row, peaks + (self._row_count + row)

    def emit(self, store: Store, part: Value, parts: Value) -> None:
        """Write one of the `parts` tasks of a head."""
        frame, k, batch = self.frame, self.k, self.frame.known[self.head.batch]
        lowest, highest = pieces = self._pieces_in_sight()
        own = frame.share(highest - lowest, part, parts)
        with k.loop(lowest + own[1], start=lowest + own[0]) as piece:
            start = piece * _PIECE
            stop = k.minimum(start + _PIECE, self.key_count)
            # A thread that ends a task mostly goes on to the next.
            is_end = (piece + 1).equals(highest)
            ahead = batch + is_end.to(dtypes.int64), k.select(is_end, lowest * _PIECE, stop)
            with k.loop(self.query_count, step=self.rows) as first, frame.scope():
                results, peaks, totals = self._record(piece, first)
                self.score(first, start, stop, self._weights, _PIECE)
                self._weigh(first, start, stop, peaks, totals)
                self.mix(self._weights, _PIECE, start, stop, results, *ahead)
        is_last = k.variable(parts.equals(1))
        with k.when(parts > 1):
            is_last.value = self._counter.atomic_add(1).equals(parts - 1)
        with k.when(is_last.value), frame.loop(self.head.query) as query:
            self._join(query, *pieces)
            store_row(self.evaluator, store, self.head.channel, self._mixed)

    def _pieces_in_sight(self) -> tuple[Value, Value]:
        """Return the range of pieces outside which no query of the head needs a key."""
        k, mask, evaluator = self.k, self._mask, self.evaluator
        start, stop = k.index(0), self.key_count

        def for_all_queries(condition: Callable[..., Value], *keys: Value) -> Value:
            holds = k.variable(k.constant(1, dtypes.bool))
            with self.frame.loop(self.head.query):
                holds.value = condition(evaluator, *keys)
                k.leave_if(~holds.value)
            return holds.value

        if mask.leaves_keys_unread:
            is_hidden, is_steady = (partial(for_all_queries, x) for x in (mask.hides, mask.is_steady))
            start, stop = trim_hidden(k, stop, is_hidden, is_steady, at_both_ends=True)
        return start // _PIECE, (stop + (_PIECE - 1)) // _PIECE

    def _weigh(self, first: Value, start: Value, stop: Value, peaks: Pointer, totals: Pointer) -> None:
        """Turn a tile's scores into the piece's own softmax. Each sweep takes all rows, which overlap."""
        frame, k, evaluator, lanes = self.frame, self.k, self.evaluator, self.lanes
        with k.loop(self.rows) as row, self.at_row(first + row):
            line, peak = (
                self._weights + (row * _PIECE - start),
                k.variable(k.constant(LOWEST, float32, lanes)),
            )
            evaluator.hoist([self._softmax.logit])
            for block in evaluator.vector_blocks(
                self.head.key, lanes, start // lanes, (start + _PIECE) // lanes
            ):
                frame.known[self.head.scores] = (line + block * lanes).load(lanes)
                logit = evaluator.value(self._softmax.logit).broadcast(lanes)
                logit = logit if evaluator.mask is None else k.select(evaluator.mask, logit, -math.inf)
                (line + block * lanes).store(logit)
                peak.value = k.maximum(logit, peak.value)  # This passes over a NaN, which spoils the total.
            peaks[row] = peak.value.folded(k.maximum)
        with k.loop(self.rows) as row:
            shift, total = peaks[row], k.variable(self.zeros())
            with k.loop(stop - start, step=lanes) as key:
                place = self._weights + (row * _PIECE + key)
                power = mathematics.scaled_exp(k, place.load(lanes) - shift)
                place.store(power)
                total.value += power
            totals[row] = total.value.folded(operator.add)
        with k.loop(self.rows) as row:
            # A NaN is left to the total, so that a softmax that clears it can.
            has_weight, factor = totals[row] > 0, 1.0 / totals[row]
            with k.loop(stop - start, step=lanes) as key:
                place = self._weights + (row * _PIECE + key)
                place.store(k.select(has_weight, place.load(lanes) * factor, 0.0))

    def _join(self, query: Value, lowest: Value, highest: Value) -> None:
        """Sum a query's results over the pieces, each by its share of the whole softmax."""
        k, lanes, softmax = self.k, self.lanes, self._softmax
        peak, total = k.variable(k.constant(LOWEST, float32)), k.variable(k.constant(0, float32))
        with k.loop(highest, start=lowest) as piece:
            peak.value = k.maximum(self._record(piece, query)[1].load(), peak.value)
        unscale = 2.0**-mathematics.EXP_SCALE_BITS
        with k.loop(highest, start=lowest) as piece:
            _, own_peak, own_total = self._record(piece, query)
            mass = own_total.load() * unscale * mathematics.scaled_exp(k, own_peak.load() - peak.value)
            own_peak.store(mass)
            total.value += mass
        self.frame.known[softmax.total] = k.select(self.key_count > 0, total.value * unscale, 1.0)
        factor = unscale / self.evaluator.value(softmax.divisor)
        with k.loop(self.channel_stride, step=lanes) as channel:
            (self._mixed + channel).store(self.zeros())
        with k.loop(highest, start=lowest) as piece:
            results, mass_place, _ = self._record(piece, query)
            share = mass_place.load() * factor
            share = k.select(share.is_nan(), 0.0, share) if softmax.kind == "cleared" else share
            with k.loop(self.channel_stride, step=lanes) as channel:
                place = self._mixed + channel
                place.store(k.multiply_add(share, (results + channel).load(lanes), place.load(lanes)))
