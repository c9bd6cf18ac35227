"""Attention's softmax as terms, and what the form of its logits lets the kernels leave out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Symbol
from rushlight.kernels.terms import Apply, Load, Lookup, Product, Reduce, Term, literal, walk
from rushlight.primitives.attending import SoftmaxKind

# With the other operand fixed, each of these only rises, or only falls, with this operand.
_MONOTONE = {"add": (0, 1), "subtract": (0, 1), "multiply": (0, 1), "multiply_add": (0, 1, 2), "divide": (0,)}
_MONOTONE |= {"maximum": (0, 1), "minimum": (0, 1), "negative": (0,), "tanh": (0,), "where": (1, 2)}


@dataclass(frozen=True)
class Softmax:
    """`exp(logit - shift) / divisor`. The shift is the peak or more, and the divisor the total or more."""

    logit: Term
    peak: Reduce
    shift: Term
    power: Term
    total: Reduce
    divisor: Term
    #: The divisor's reciprocal.
    factor: Term
    weights: Term
    #: Whether a weight that is NaN becomes 0. One is NaN only if all in its row are.
    clears_nan: bool


def softmax_of(logit: Term, key: Symbol, kind: SoftmaxKind) -> Softmax:
    dtype = logit.dtype

    def apply(name: str, *arguments: Term, result: DType = dtype) -> Term:
        return Apply(result, name, arguments, False, None)

    def floored(term: Term, floor: float) -> Term:
        return apply("maximum", term, literal(floor, dtype)) if kind == "masked" else term

    peak = Reduce(dtype, "reduce_max", frozenset([key]), logit)
    shift = floored(peak, float(np.finfo(dtype.numpy).min))
    power = apply("exp", apply("subtract", logit, shift))
    total = Reduce(dtype, "reduce_sum", frozenset([key]), power)
    divisor = floored(total, 1)
    factor = apply("divide", literal(1, dtype), divisor)
    weights = apply("multiply", power, factor)
    if kind == "cleared":
        weights = apply(
            "where", apply("equal", weights, weights, result=dtypes.bool), weights, literal(0, dtype)
        )
    return Softmax(logit, peak, shift, power, total, divisor, factor, weights, kind == "cleared")


def _readers(logit: Term, scores: Product) -> set[Term]:
    """The terms that depend on the score."""
    found: set[Term] = {scores}
    for term in walk([logit]):
        if not found.isdisjoint(term.operands):
            found.add(term)
    return found


def may_hide_keys(logit: Term, scores: Product, key: Symbol) -> bool:
    """Whether the logit has a mask or a bias, and is greatest at one end of any range of scores."""
    readers = _readers(logit, scores)
    has_bias = False
    for term in readers - {scores}:
        places = [place for place, operand in enumerate(term.operands) if operand in readers]
        if not isinstance(term, Apply) or not set(places) <= set(_MONOTONE.get(term.name, ())):
            return False
        if len(places) > 1 and term.name != "where":
            return False
        has_bias |= any(key in operand.symbols for operand in term.operands if operand not in readers)
    return has_bias


def stored_biases(logit: Term, scores: Product, query: Symbol, key: Symbol) -> list[Term]:
    """The parts of the logit that read memory at each query and key: across queries, that is a gather."""
    readers = _readers(logit, scores)

    def candidates() -> Iterator[Term]:
        for term in walk([logit]):
            yield from (operand for operand in term.operands if term in readers and operand not in readers)

    return [
        bias
        for bias in dict.fromkeys(candidates())
        if bias.dtype in (dtypes.float32, dtypes.bool)
        and any(isinstance(term, Load | Lookup) and {query, key} <= term.symbols for term in walk([bias]))
    ]
