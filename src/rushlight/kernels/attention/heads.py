"""One head of attention as terms, and the way to compute it for a few queries, as in decoding."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass

from rushlight.core.expressions import Index, Symbol, round_up
from rushlight.kernels.attention.softmax import Softmax
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.loops.rows import Sweeps
from rushlight.kernels.terms import Product, Store, Term, extent_of


@dataclass(frozen=True)
class Head:
    batch: Symbol
    query: Symbol
    key: Symbol
    #: What the first product sums over, and what the second leaves.
    feature: Symbol
    channel: Symbol
    #: The operands, each any fused term of `batch` and two more variables.
    queries: Term
    keys: Term
    values: Term
    #: The weights as a function of the scores, with reductions over `key`.
    scores: Product
    weights: Term
    #: Their parts, if they are a softmax.
    softmax: Softmax | None

    @property
    def score_count(self) -> Index:
        return extent_of(self.batch) * extent_of(self.query) * extent_of(self.key)

    def emit_query_by_query(self, frame: Frame, store: Store) -> None:
        """The lanes run along the features, and keys and values are read where they lie."""
        k, dtype, evaluator = frame.k, self.scores.dtype, Evaluator(frame)
        lanes = k.target.lanes(dtype)
        query, weights, mixed = (
            frame.scratch(dtype, round_up(extent_of(each), lanes))
            for each in (self.feature, self.key, self.channel)
        )
        zero = k.constant(0, dtype, lanes)

        def vectors(term: Term, variable: Symbol) -> Iterator[tuple[Value, Value]]:
            evaluator.hoist([term])
            for block in evaluator.vector_blocks(variable, lanes):
                value = evaluator.value(term).broadcast(lanes)
                yield (
                    block * lanes,
                    value if evaluator.mask is None else k.select(evaluator.mask, value, zero),
                )

        def read() -> None:
            frame.known[self.scores] = (weights + evaluator.block * lanes).load(lanes, evaluator.mask)

        def write() -> None:
            (weights + evaluator.block * lanes).store(evaluator.value(self.weights).broadcast(lanes))

        with frame.loop(self.query):
            for position, value in vectors(self.queries, self.feature):
                (query + position).store(value)
            with k.when(frame.index(extent_of(self.key)) > 0), frame.scope():
                evaluator.hoist([self.keys])
                with frame.loop(self.key) as key:
                    sums = k.variable(zero)
                    for position, value in vectors(self.keys, self.feature):
                        sums.value = k.multiply_add(value, (query + position).load(lanes), sums.value)
                    total = sums.value
                    while total.lanes > 1:
                        total = operator.add(*total.halves())
                    weights[key] = total
                Sweeps(frame, [self.key], [self.weights], lanes, along=True).emit(
                    evaluator, [(self.weights, write)], read
                )
            with k.loop(frame.index(extent_of(self.channel)), step=lanes) as position:
                (mixed + position).store(zero)
            with frame.loop(self.key) as key:
                weight = weights[key]
                for position, value in vectors(self.values, self.channel):
                    (mixed + position).store(k.multiply_add(weight, value, (mixed + position).load(lanes)))
            store_row(evaluator, store, self.channel, mixed)


def store_row(evaluator: Evaluator, store: Store, column: Symbol, row: Pointer) -> None:
    lanes = evaluator.k.target.lanes(row.dtype)
    for block in evaluator.vector_blocks(column, lanes):
        evaluator.frame.known[store.value] = (row + block * lanes).load(lanes)
        evaluator.store(store)
