"""Attention's softmax as terms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Symbol
from rushlight.kernels.terms import Apply, Reduce, Term, literal
from rushlight.primitives.attending import ZERO_IF_HIDDEN, SoftmaxKind

LOWEST = float(np.finfo(np.float32).min)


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
    kind: SoftmaxKind


def softmax_of(logit: Term, key: Symbol, kind: SoftmaxKind) -> Softmax:
    dtype = logit.dtype

    def apply(name: str, *arguments: Term, result: DType = dtype) -> Term:
        return Apply(result, name, arguments, False, None)

    def floored(term: Term, floor: float) -> Term:
        return apply("maximum", term, literal(floor, dtype)) if kind in ZERO_IF_HIDDEN else term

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
    return Softmax(logit, peak, shift, power, total, divisor, factor, weights, kind)
