"""The least and the greatest value that a tensor can hold, whatever the data."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np

from rushlight import primitives
from rushlight.core import dtypes, expressions
from rushlight.core.expressions import Index
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family, control

#: Whole numbers that no value is below, and that none is above.
Span = tuple[Index, Index]


def spans_of_sizes(graph: Graph) -> dict[Node, Span]:
    """Return the spans that can be found of the tensors that lead to a `read_size`, in any region."""
    spans: dict[Node, Span] = {}
    sources = dict(_sources(graph, spans))
    needed = {node for node in sources if node.primitive is primitives.read_size}
    for node in reversed(sources):
        is_opaque = node.dtype is dtypes.bool or node.primitive.family is Family.CONTRACTION
        if node in needed and not is_opaque:
            needed.update(sources[node])
    spans |= {node: (0, 1) for node in needed if node.dtype is dtypes.bool}
    for node in (node for node in sources if node in needed and node.dtype is not dtypes.bool):
        known = list(map(spans.get, sources[node]))
        is_passed_on = node.primitive in (primitives.placeholder, control.result)
        if span := _hull(known) if is_passed_on else _span(node, known):
            spans[node] = span
    return spans


def _sources(graph: Graph, spans: dict[Node, Span]) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    """Yield each node with those whose values it takes, across regions too. Add the spans of loops' steps."""
    for node in graph.nodes:
        if node.primitive is control.cond:
            for region in node.regions:
                yield from zip(region.inputs, zip(node.operands[1:]))
                yield from _sources(region, spans)
        elif node.primitive is control.loop:
            (body,), states = node.regions, node.attributes["state_count"]
            spans[body.inputs[0]] = 0, most_steps(node) - 1
            yield from zip(body.inputs[states:], zip(node.operands[states:]))
            yield from _sources(body, spans)
        elif node.primitive is not control.result:
            yield node, node.operands
        elif (source := node.operands[0]).primitive is control.cond:
            yield node, tuple(x.outputs[node.attributes["position"]] for x in source.regions if x.outputs)
        elif source.primitive is control.loop and node.attributes["position"] == 0:
            spans[node] = 0, most_steps(source)


def most_steps(loop: Node) -> Index:
    """Return a size that is at least the number of steps that a loop has begun."""
    symbol = loop.attributes["symbol"]
    return loop.attributes["count"] if symbol is None else symbol.expression


def _hull(spans: Iterable[Span | None]) -> Span | None:
    every = list(spans)
    if not every or None in every:
        return None
    lows, highs = zip(*filter(None, every))
    return functools.reduce(expressions.minimum, lows), functools.reduce(expressions.maximum, highs)


#: Their results lie within the span of their first operand.
_WITHIN = (
    *(primitives.cast, primitives.composition, primitives.copy, primitives.gather),
    *(primitives.ceil, primitives.floor, primitives.rint, primitives.trunc),
    *(primitives.reduce_max, primitives.reduce_min),
)
# A factor is rounded outwards to a multiple of one over this.
_DENOMINATOR = 1 << 16


def _span(node: Node, operands: list[Span | None]) -> Span | None:
    primitive, attributes = node.primitive, node.attributes
    if primitive is primitives.constant:
        value = attributes["value"]
        if not node.dtype.is_integer and not (node.dtype.is_floating_point and np.isfinite(value).all()):
            return None
        return (math.floor(value.min().item()), math.ceil(value.max().item())) if value.size else (0, 0)
    if primitive is primitives.from_sizes:
        return _hull((size, size) for size in attributes["values"])
    if primitive is primitives.iota:
        return 0, attributes["size"] - 1
    if primitive in (primitives.nonzero, primitives.argsort):
        return _hull((0, size - 1) for size in (1, *node.operands[0].shape))
    if primitive.family is Family.VIEW or primitive in _WITHIN:
        return operands[0]
    if primitive in (primitives.concatenate, primitives.pad, primitives.update_slice, primitives.where):
        return _hull(operands[primitive is primitives.where :])
    known = [span for span in operands if span]
    if primitive in (primitives.minimum, primitives.maximum):
        return _clamped(node, operands) if node.dtype.is_integer or len(known) == 2 else None
    if not known or len(known) < len(operands):
        return None
    return _scaled(node, known) or _arithmetic(node, *known)


def _scaled(node: Node, operands: list[Span]) -> Span | None:
    """Return the span of floats that are multiplied or divided by a constant, as a resize's lengths are."""
    if not node.dtype.is_floating_point or node.primitive not in (primitives.multiply, primitives.divide):
        return None
    for side in (1,) if node.primitive is primitives.divide else (1, 0):
        constant = node.operands[side]
        while constant.primitive.family is Family.VIEW:
            constant = constant.operands[0]
        if constant.primitive is not primitives.constant or not constant.attributes["value"].size:
            continue
        factors = [Fraction(x) for x in np.unique(constant.attributes["value"]).tolist()]
        if node.primitive is primitives.divide:
            if 0 in factors:
                return None
            factors = [1 / factor for factor in factors]
        ends = math.floor(min(factors) * _DENOMINATOR), math.ceil(max(factors) * _DENOMINATOR)
        products = (x * y for x in operands[1 - side] for y in ends)
        return _hull((x // _DENOMINATOR, expressions.ceil_divide(x, _DENOMINATOR)) for x in products)
    return None


def _clamped(node: Node, operands: list[Span | None]) -> Span | None:
    """Return the span of a minimum or a maximum, which can bound an integer that may be anything."""
    left, right = (span or dtypes.extremes(node.dtype) for span in operands)
    pick = expressions.minimum if node.primitive is primitives.minimum else expressions.maximum
    is_open = None in operands and node.primitive is primitives.maximum
    return None if is_open else (pick(left[0], right[0]), pick(left[1], right[1]))


def _arithmetic(node: Node, first: Span, second: Span = (0, 0), *_: Span) -> Span | None:
    primitive, (low, high) = node.primitive, first
    if primitive is primitives.add:
        return low + second[0], high + second[1]
    if primitive is primitives.subtract and (node.dtype.is_signed or node.dtype.is_floating_point):
        return low - second[1], high - second[0]
    if primitive is primitives.multiply:
        return _hull((x * y, x * y) for x in first for y in second)
    if primitive is primitives.quotient and all(map(expressions.is_nonnegative, (low, second[0]))):
        return 0, high // expressions.maximum(second[0], 1)
    if primitive is primitives.reduce_sum:
        count = expressions.product(node.operands[0].shape[axis] for axis in node.attributes["axes"])
        return low * count, high * count
    if primitive is primitives.scan and node.attributes["combine"] == "add":
        count = node.shape[node.attributes["axis"]]
        return _hull([first, (low * count, high * count)])
    return None
