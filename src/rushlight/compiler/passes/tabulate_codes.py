"""Replace costly work between two tensors of codes, such as a quantised SiLU, by a table of its results."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rushlight import primitives
from rushlight.compiler.analysis import can_fail, is_native
from rushlight.compiler.building import scalar_value
from rushlight.compiler.codes import are_bytes, decode, encode, look_up
from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family, Primitive
from rushlight.primitives.evaluation import quietly

_CODES = 256
# In simple operations. A look-up goes lane by lane.
_COSTS = {
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "power"), 16),
    **dict.fromkeys(("divide", "sqrt", "encode"), 4),
}
_LOOK_UP_COST = 26


class _Function(NamedTuple):
    """Says that each of a node's elements depends only on the same one of `codes`."""

    codes: Node
    #: Its value for each code, at the place of that code's lowest byte.
    values: Array
    #: The work on the longest way from the codes.
    cost: int


def tabulate_codes(graph: Graph) -> Graph:
    if not any(node.primitive is encode for node in graph.nodes):
        return graph
    functions: dict[Node, _Function] = {}
    new: dict[Node, Node] = {}

    def rule(original: Node, node: Node) -> Node:
        if function := _applied(original, functions) or _of_codes(original):
            functions[original] = function
            if original.primitive is encode and function.cost > _LOOK_UP_COST:
                table = {"table": tuple(function.values.tolist())}
                node = Node(look_up, (new[function.codes],), table, node.shape, node.dtype, node.origin)
        new[original] = node
        return node

    return graph.rewrite(rule)


def _of_codes(node: Node) -> _Function | None:
    if node.primitive is not encode and not are_bytes(node):
        return None
    least = scalar_value(node.operands[2]) if node.primitive is encode else dtypes.extremes(node.dtype)[0]
    return _Function(node, ((np.arange(_CODES) - least) % _CODES + least).astype(node.dtype.numpy), 0)


def _applied(node: Node, functions: dict[Node, _Function]) -> _Function | None:
    """Return the node's function, if it works on functions of one tensor of codes, and on numbers."""
    inner = [functions.get(operand) for operand in node.operands if scalar_value(operand) is None]
    if node.primitive.family is not Family.ELEMENTWISE or not inner or not is_native(node) or can_fail(node):
        return None
    if node.primitive is primitives.copy:  # It is there to be stored.
        return None
    codes = inner[0] and inner[0].codes
    if codes is None or codes.shape != node.shape or any(x is None or x.codes is not codes for x in inner):
        return None
    arrays = [
        functions[x].values if scalar_value(x) is None else x.attributes["value"].reshape(())
        for x in node.operands
    ]
    definition = _DEFINITIONS.get(node.primitive, node.primitive.reference)
    values = quietly(definition, *arrays, **node.attributes).astype(node.dtype.numpy)
    return _Function(codes, values, max(x.cost for x in inner if x) + _COSTS.get(node.primitive.name, 1))


def _encode(steps: Array, zero: Array, least: Array, greatest: Array) -> Array:
    return np.fmin(np.fmax(np.rint(steps) + zero, least), greatest)


def _decode(codes: Array, zero: Array, scale: Array) -> Array:
    return (codes - zero).astype(np.float32) * scale


_DEFINITIONS: dict[Primitive, Callable[..., Array]] = {encode: _encode, decode: _decode}
