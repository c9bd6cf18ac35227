"""Recognising a softmax among attention's terms, and what its structure lets the kernel leave out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.expressions import Symbol
from rushlight.kernels.terms import Apply, Literal, Load, Lookup, Product, Reduce, Term, literal, walk

# With the other operand fixed, each of these only rises, or only falls, with this operand.
_MONOTONE = {"add": (0, 1), "subtract": (0, 1), "multiply": (0, 1), "multiply_add": (0, 1, 2), "divide": (0,)}
_MONOTONE |= {"maximum": (0, 1), "minimum": (0, 1), "negative": (0,), "tanh": (0,), "where": (1, 2)}


@dataclass(frozen=True)
class Softmax:
    """`exp(logit - shift) / divisor`. The shift is the peak or more, and the divisor the total or more."""

    logit: Term
    peak: Reduce
    shift: Term
    total: Reduce
    divisor: Term
    #: Whether a weight that is NaN becomes 0. One is NaN only if all in its row are.
    clears_nan: bool


def _arguments(term: Term, name: str) -> tuple[Term, ...]:
    return term.arguments if isinstance(term, Apply) and term.name == name and not term.exact else ()


def _reduction_of(body: Term, name: str, term: Term) -> Reduce | None:
    """The reduction, if the term is that or its maximum with a number."""
    if (arguments := _arguments(term, "maximum")) and isinstance(arguments[1], Literal):
        term = arguments[0]
    return term if isinstance(term, Reduce) and (term.name, term.body) == (name, body) else None


def _without_nan_clearing(weights: Term) -> Term:
    match _arguments(weights, "where"):
        case (condition, zero, inner) if zero is literal(0, weights.dtype):
            tests = [_arguments(test, "equal") for test in _arguments(condition, "invert")]
            return inner if tests == [(inner, inner)] else weights
    return weights


def find_softmax(weights: Term) -> Softmax | None:
    quotient = _without_nan_clearing(weights)
    parts = _arguments(quotient, "divide")
    if factors := _arguments(quotient, "multiply"):
        reciprocal = _arguments(factors[1], "divide")
        parts = (factors[0], reciprocal[1]) if reciprocal[:1] == (literal(1, weights.dtype),) else ()
    exponent = _arguments(parts[0], "exp") if parts else ()
    difference = _arguments(exponent[0], "subtract") if exponent else ()
    if not difference or weights.dtype is not dtypes.float32:
        return None
    (logit, shift), (power, divisor) = difference, parts
    peak, total = _reduction_of(logit, "reduce_max", shift), _reduction_of(power, "reduce_sum", divisor)
    if peak is None or total is None or any(isinstance(term, Reduce) for term in walk([logit])):
        return None
    # Only a divisor of at least 1 is sure to stay clear of 0, and only a plain one keeps a row's NaN.
    is_plain = shift is peak and divisor is total
    is_floored = quotient is weights and _arguments(divisor, "maximum")[1:] == (literal(1, weights.dtype),)
    return (
        Softmax(logit, peak, shift, total, divisor, quotient is not weights)
        if is_plain or is_floored
        else None
    )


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
