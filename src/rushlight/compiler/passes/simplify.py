"""Inline compositions, fold small constants, share equal nodes and apply identities.

Each identity holds for every input of its dtype: `x * 0` stays, since `x` may be NaN, and so does
`x + 0.0`, since `x` may be -0.0.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import exact_nodes
from rushlight.compiler.building import scalar_value
from rushlight.compiler.codes import are_bytes
from rushlight.core import dtypes
from rushlight.core.graph import TUPLE, Graph, Node
from rushlight.primitives import Family, Primitive
from rushlight.primitives.evaluation import run_reference
from rushlight.primitives.reductions import identity

# Larger constants are folded with the weights, and compared by identity.
_SMALL_CONSTANT = 256
# Looking through more parts of a join for each slice of it would take quadratic time.
_FEW_PARTS = 8


def simplify(graph: Graph) -> Graph:
    # A composition also reads its inputs, which must not count as exact for that.
    if graph.has(primitives.composition):
        graph = graph.rewrite(
            lambda _, node: node.operands[0] if node.primitive is primitives.composition else node
        )
    exact = exact_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        # The compiler chooses layouts itself, so a copy means nothing to it.
        is_copy = node.primitive is primitives.copy
        return node.operands[0] if is_copy else _simplified(node, exact=original in exact)

    return share(graph.rewrite(rule))


def share(graph: Graph) -> Graph:
    """Eliminate common subexpressions."""
    seen: dict[Hashable, Node] = {}

    def rule(_: Node, node: Node) -> Node:
        if not node.attributes:
            return seen.setdefault((node.primitive, node.operands), node)
        attributes = tuple([(name, _key(value)) for name, value in node.attributes.items()])
        return seen.setdefault((node.primitive, node.operands, attributes), node)

    return graph.rewrite(rule)


def _key(attribute: Hashable) -> Hashable:
    if not isinstance(attribute, np.ndarray):
        return attribute
    if attribute.size > _SMALL_CONSTANT:
        return id(attribute)
    return attribute.dtype, attribute.shape, attribute.tobytes()


def _simplified(node: Node, *, exact: bool) -> Node:
    if node.primitive is primitives.check and 0 in node.shape:
        return node.operands[0]
    if node.has_effect or node.dtype is TUPLE:
        return node
    if 0 in node.shape:
        return building.expand(building.scalar(0, node.dtype), node.shape)
    node = _folded(node)
    if node.primitive.family is Family.ELEMENTWISE:
        operands = [x.operands[0] if x.primitive is primitives.expand else x for x in node.operands]
        if tuple(operands) != node.operands:
            # Compute first and broadcast after, on fewer elements.
            shape = building.elementwise(node.primitive, *operands).shape
            smaller = Node(node.primitive, tuple(operands), node.attributes, shape, node.dtype, node.origin)
            return building.expand(_simplified(smaller, exact=exact), node.shape)
    if node.primitive is primitives.power:
        return _power(node, exact=exact) or node
    rule = _reduction if node.primitive.family is Family.REDUCTION else _RULES.get(node.primitive)
    return (rule and rule(node)) or node


def _folded(node: Node) -> Node:
    """Return the node as a constant if it is a small one, and as a fill if its elements are all equal."""
    for operand in node.operands:
        if operand.primitive is not primitives.constant:
            return node
    if node.symbols:
        return node
    if node.primitive is primitives.constant:
        value = node.attributes["value"]
    elif node.primitive is primitives.cast and are_bytes(node.operands[0]) and node.rank > 1:
        return node  # Even a few weights stay codes, so that their product's input can too.
    elif node.primitive is not primitives.expand and building.typical(node.count) <= _SMALL_CONSTANT:
        arrays = [operand.attributes["value"] for operand in node.operands]
        value = run_reference(node.primitive, arrays, node.attributes, {}, node.origin)
    else:
        return node
    if 1 < value.size <= _SMALL_CONSTANT and value.tobytes() == value.flat[:1].tobytes() * value.size:
        return building.expand(building.scalar(value.flat[0], node.dtype), node.shape)
    return Node(primitives.constant, (), {"value": value}, node.shape, node.dtype, node.origin)


def _unchanged(node: Node) -> Node | None:
    return node.operands[0] if node.shape == node.operands[0].shape else None


def _slice(node: Node) -> Node | None:
    if any(step != 1 for step in node.attributes["steps"]):
        return None
    whole, starts = node.operands[0], node.attributes["starts"]
    if whole.primitive is primitives.concatenate and len(whole.operands) <= _FEW_PARTS:
        axis, start = whole.attributes["axis"], 0
        for part in whole.operands:
            if part.shape == node.shape and starts[axis] == start:
                return part
            start += part.shape[axis]
    return _unchanged(node)


def _update_slice(node: Node) -> Node | None:
    whole, part = node.operands
    if 0 in part.shape:
        return whole
    return part if part.shape == whole.shape and all(step == 1 for step in node.attributes["steps"]) else None


def _pad(node: Node) -> Node | None:
    return building.expand(node.operands[1], node.shape) if 0 in node.operands[0].shape else _unchanged(node)


def _concatenate(node: Node) -> Node | None:
    parts = [part for part in node.operands if part.shape[node.attributes["axis"]] != 0]
    return parts[0] if len(parts) == 1 else node.with_operands(parts)


def _reduction(node: Node) -> Node | None:
    if 0 in node.operands[0].shape:
        neutral = identity(node.primitive.name, node.dtype)
        return building.expand(building.scalar(neutral, node.dtype), node.shape)
    return _unchanged(node)


def _contraction(node: Node) -> Node | None:
    is_empty_sum = 0 in node.operands[1].shape
    return building.expand(building.scalar(0, node.dtype), node.shape) if is_empty_sum else None


def _without_neutral(node: Node, neutral: int, sides: tuple[int, ...]) -> Node | None:
    for side in sides:
        if not node.dtype.is_complex and scalar_value(node.operands[side]) == neutral:
            return building.expand(node.operands[1 - side], node.shape)
    return None


def _divide(node: Node) -> Node | None:
    divisor = scalar_value(node.operands[1])
    if node.dtype not in (dtypes.float32, dtypes.float64) or divisor is None:
        return None
    mantissa, exponent = math.frexp(divisor)
    if abs(mantissa) != 0.5 or abs(exponent) > 100:
        return None
    # The reciprocal of a power of two is exact.
    scaled = building.elementwise(
        primitives.multiply, node.operands[0], building.scalar(1 / divisor, node.dtype)
    )
    scaled.origin = node.origin
    return building.expand(_RULES[primitives.multiply](scaled) or scaled, node.shape)


def _power(node: Node, *, exact: bool) -> Node | None:
    base, exponent = node.operands[0], scalar_value(node.operands[1])
    # A square is rounded once, like the power itself. Higher powers are rounded twice.
    may_round_twice = not exact and node.dtype.bits >= 32
    if node.dtype.is_complex or exponent not in ((1, 2, 3, 4) if may_round_twice else (1, 2)):
        return None

    def times(left: Node, right: Node) -> Node:
        return Node(primitives.multiply, (left, right), {}, base.shape, node.dtype, node.origin)

    square = times(base, base)
    powers = {1: base, 2: square, 3: times(square, base), 4: times(square, square)}
    return building.expand(powers[exponent], node.shape)


def _where(node: Node) -> Node | None:
    condition = scalar_value(node.operands[0])
    return None if condition is None else building.expand(node.operands[1 if condition else 2], node.shape)


_RULES: dict[Primitive, Callable[[Node], Node | None]] = {
    primitives.reshape: lambda node: building.reshape(node.operands[0], node.shape),
    primitives.permute: lambda node: building.permute(node.operands[0], node.attributes["axes"]),
    primitives.expand: lambda node: building.expand(node.operands[0], node.shape),
    primitives.slice: _slice,
    primitives.update_slice: _update_slice,
    primitives.pad: _pad,
    primitives.concatenate: _concatenate,
    primitives.matmul: _contraction,
    primitives.convolution: _contraction,
    primitives.quantised_matmul: _contraction,
    primitives.quantised_convolution: _contraction,
    primitives.cast: lambda node: node.operands[0] if node.dtype is node.operands[0].dtype else None,
    primitives.add: lambda node: _without_neutral(node, 0, (0, 1)) if node.dtype.is_integer else None,
    primitives.multiply: lambda node: _without_neutral(node, 1, (0, 1)),
    primitives.divide: _divide,
    primitives.where: _where,
}
