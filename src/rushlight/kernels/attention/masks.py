"""What the form of attention's logits lets the kernels leave out."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.expressions import Symbol, split_linear
from rushlight.kernels.attention.heads import Head
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.language import Kernel, Value
from rushlight.kernels.terms import Apply, IndexValue, Load, Lookup, Term, walk
from rushlight.primitives.attending import MAY_SKIP_HIDDEN

# With the other operand fixed, each of these only rises, or only falls, with this operand.
_MONOTONE = {"add": (0, 1), "subtract": (0, 1), "multiply": (0, 1), "multiply_add": (0, 1, 2), "divide": (0,)}
_MONOTONE |= {"maximum": (0, 1), "minimum": (0, 1), "negative": (0,), "tanh": (0,), "where": (1, 2)}
# How much each of these changes as each operand grows by 1.
_SLOPES = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,), "cast": (1,)}
# A mask that hides this score hides any that an unread key could sensibly have, and no scale overflows it.
_HUGE_SCORE = 2.0**100


@dataclass(frozen=True)
class Mask:
    """How the logit of a softmax depends on the key, other than through the score."""

    head: Head
    logit: Term
    #: The parts of the logit that vary with the key, but not with the score.
    biases: tuple[Term, ...]
    #: Whether there are such, and the logit is greatest at one end of any range of scores.
    may_hide_keys: bool
    #: The comparisons of a key's number through which alone the biases vary, as under a causal mask or a
    #: window. None if they vary in any other way.
    tests: tuple[Apply, ...] | None

    @property
    def stored_biases(self) -> list[Term]:
        """The biases that read memory at each query and key: across queries, that is a gather."""
        both = {self.head.query, self.head.key}
        return [
            bias
            for bias in self.biases
            if bias.dtype in (dtypes.float32, dtypes.bool)
            and any(isinstance(term, Load | Lookup) and both <= term.symbols for term in walk([bias]))
        ]

    def is_steady(self, evaluator: Evaluator, start: Value, stop: Value) -> Value:
        """Return whether, for each query at hand, the biases are the same for all these keys."""
        assert self.tests is not None
        key, changes = self.head.key, evaluator.k.constant(0, dtypes.bool)
        sides = [side for test in self.tests for side in test.operands if _slope(side, key)]
        ends = []
        for end in start, stop - 1:
            with evaluator.frame.scope({key: end}):
                ends.append({term: evaluator.value(term) for term in (*self.tests, *sides)})
        first, last = ends
        for test in self.tests:
            changes |= first[test] ^ last[test]
        for side in sides:  # A test that agrees at both ends agrees between them, unless an integer wraps.
            changes |= last[side] < first[side] if _slope(side, key) == 1 else last[side] > first[side]
        return ~changes.any()

    def hides(self, evaluator: Evaluator, key: Value) -> Value:
        """Return whether the mask alone gives a key a logit of minus infinity, for each query at hand."""
        k, is_seen = evaluator.k, evaluator.k.constant(0, dtypes.bool)
        for score in _HUGE_SCORE, -_HUGE_SCORE:
            with evaluator.frame.scope(
                {self.head.key: key, self.head.scores: k.constant(score, dtypes.float32)}
            ):
                is_seen |= evaluator.value(self.logit).differs(-math.inf)
        return ~is_seen.any()

    @property
    def leaves_keys_unread(self) -> bool:
        """Whether a run of keys that `is_steady` and that the mask `hides` need not be read at all."""
        softmax = self.head.softmax
        return (
            softmax is not None
            and softmax.kind in MAY_SKIP_HIDDEN
            and self.may_hide_keys
            and bool(self.tests)
        )


def trim_hidden(
    k: Kernel,
    count: Value,
    is_hidden: Callable[[Value], Value],
    is_steady: Callable[[Value, Value], Value] | None,
    *,
    at_both_ends: bool,
) -> tuple[Value, Value]:
    """Return the range of `count` keys without the hidden ones at its end, and perhaps those at its start.

    One key stands for a whole run over which the mask is steady. Such runs are found by halving.
    """
    start, stop = k.variable(0), k.variable(count)
    with k.loop(2 if at_both_ends else 1) as side:
        is_last, run = side.equals(0), k.variable(count if is_steady else 1)
        with k.forever():
            length = k.minimum(run.value, stop.value - start.value)
            k.leave_if(length <= 0)
            key = k.select(is_last, stop.value - 1, start.value)
            k.leave_if(~is_hidden(key))
            if is_steady:
                first = k.select(is_last, stop.value - length, key)
                is_whole = is_steady(first, first + length)
                run.value = k.select(is_whole, length, length >> 1)
                length = k.select(is_whole, length, 0)
            stop.value -= k.select(is_last, length, 0)
            start.value += k.select(is_last, 0, length)
    return start.value, stop.value


def mask_of(head: Head) -> Mask:
    assert head.softmax is not None
    logit, key = head.softmax.logit, head.key
    readers: dict[Term, None] = {head.scores: None}
    for term in walk([logit]):
        if any(operand in readers for operand in term.operands):
            readers[term] = None
    others = (operand for term in readers for operand in term.operands if operand not in readers)
    biases = tuple(dict.fromkeys(term for term in others if key in term.symbols))
    is_monotone = all(_is_monotone(term, readers) for term in readers if term is not head.scores)
    return Mask(head, logit, biases, bool(biases) and is_monotone, _tests(biases, key))


def _is_monotone(term: Term, readers: dict[Term, None]) -> bool:
    places = {place for place, operand in enumerate(term.operands) if operand in readers}
    return (
        isinstance(term, Apply)
        and places <= set(_MONOTONE.get(term.name, ()))
        and (len(places) == 1 or term.name == "where")
    )


def _tests(biases: tuple[Term, ...], key: Symbol) -> tuple[Apply, ...] | None:
    tests: dict[Apply, None] = {}
    pending, seen = list(biases), set[Term]()
    while pending:
        term = pending.pop()
        if term in seen or key not in term.symbols:
            continue
        seen.add(term)
        if not isinstance(term, Apply) or term.check is not None:
            return None
        if term.name in ("less", "less_equal") and all(_slope(x, key) in (-1, 0, 1) for x in term.operands):
            tests[term] = None
        else:
            pending += term.operands
    return tuple(tests)


def _slope(term: Term, key: Symbol) -> int | None:
    """Return how much an integer grows from each key to the next, if that is fixed."""
    if key not in term.symbols:
        return 0
    if isinstance(term, IndexValue):
        parts = split_linear(term.index, key)
        return parts[0] if parts is not None and isinstance(parts[0], int) else None
    # Only int64 can come under a cast, since widening what has wrapped would hide that.
    if (
        not isinstance(term, Apply)
        or term.name not in _SLOPES
        or term.dtype not in (dtypes.int32, dtypes.int64)
    ):
        return None
    if term.name == "cast" and term.operands[0].dtype is not dtypes.int64:
        return None
    total = 0
    for operand, factor in zip(term.operands, _SLOPES[term.name]):
        if (slope := _slope(operand, key)) is None:
            return None
        total += slope * factor
    return total
