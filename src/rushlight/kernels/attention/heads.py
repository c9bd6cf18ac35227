"""One head of attention as terms, and how its operands and results go to and from dense memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rushlight.core.expressions import Index, Symbol, substitute
from rushlight.kernels.attention.softmax import Softmax
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.terms import Apply, Load, Product, Store, Term, extent_of, walk

# Rows often lie far apart, where the processor would not fetch the next by itself.
_ROWS_AHEAD = 12


@dataclass(frozen=True)
class Head:
    """One set of keys and values, with all the queries that attend to it."""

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
    #: The query heads that share these keys. `query` runs through them at each position of the sequence.
    group: int
    #: What dropout multiplies each weight by. `weights` include it, and the parts of `softmax` do not.
    kept: Term | None = None

    @property
    def score_count(self) -> Index:
        return extent_of(self.batch) * extent_of(self.query) * extent_of(self.key)

    @property
    def length(self) -> Index:
        """The queries of each query head."""
        return extent_of(self.query) // self.group


def width_of(column: Symbol) -> int:
    """Return the number of features or channels, which is fixed."""
    width = extent_of(column)
    assert isinstance(width, int)
    return width


def loads_of(term: Term) -> Iterator[Load]:
    """Yield the loads that a term always makes."""
    if isinstance(term, Load):
        yield term
    elif isinstance(term, Apply):
        for operand in term.operands:
            yield from loads_of(operand)


def copy_rows(
    evaluator: Evaluator,
    term: Term,
    row: Symbol,
    first: Value | int,
    count: Value | int,
    column: Symbol,
    destination: Pointer,
    stride: Index,
    period: int,
    observe: Callable[[Value], None] = lambda vector: None,
) -> None:
    """Copy rows of a term to dense memory, each padded with zeros to whole vectors, which `observe` sees.

    The rows' addresses are linear in steps of `period`. Rows past the end repeat the last one: stale
    memory could hold slow subnormal numbers.
    """
    frame, k = evaluator.frame, evaluator.k
    lanes = k.target.lanes(destination.dtype)
    ahead = -(-_ROWS_AHEAD // period) * period
    with k.when(k.index(count) > 0), frame.scope():
        evaluator.hoist([term])
        last, step = frame.index(extent_of(row) - 1), frame.index(stride)
        with k.loop(count) as number, frame.scope({row: k.minimum(number + first, last)}):
            evaluator.hoist([term])
            start = destination + number * step
            for block in evaluator.vector_blocks(column, lanes):
                vector = evaluator.value(term).broadcast(lanes).to(destination.dtype)
                vector = vector if evaluator.mask is None else k.select(evaluator.mask, vector, 0)
                (start + block * lanes).store(vector)
                observe(vector)
                for load in loads_of(term):
                    distance = substitute(load.offset, {row: row.expression + ahead}) - load.offset
                    if distance != 0:
                        evaluator.prefetch(load, distance)


def store_row(evaluator: Evaluator, store: Store, column: Symbol, row: Pointer) -> None:
    lanes = evaluator.k.target.lanes(row.dtype)
    (result,) = (term for term in walk([store.value]) if isinstance(term, Product))
    for block in evaluator.vector_blocks(column, lanes):
        evaluator.frame.known[result] = (row + block * lanes).load(lanes)
        evaluator.store(store)
