"""Finding, from a graph's structure alone, the products that cannot bear int8."""

from __future__ import annotations

import functools
import operator

from rushlight import primitives
from rushlight.compiler.analysis import dynamic_nodes
from rushlight.compiler.building import scalar_value
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family

# A small result of these is no more sensitive to their operand than a large one.
_SATURATING = (primitives.exp, primitives.expm1, primitives.tanh, primitives.erf)
# A first residual branch stays wide only if the network has so many times its products.
_LEAST_BRANCHES = 4


def filter_banks(graph: Graph) -> set[Node]:
    """Return the products that feed a logarithm or a phase, directly or as the magnitudes of a spectrum.

    There the faintest result counts as much as the strongest, and rounding would bury it.
    """
    faint: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.primitive in (primitives.log, primitives.log1p, primitives.atan2):
            faint.update(node.operands)
        elif node in faint and node.primitive.family is Family.CONTRACTION:
            faint.update(filter(_is_magnitude, node.operands))
        elif node in faint and node.dtype.is_floating_point and node.primitive not in _SATURATING:
            faint.update(node.operands)
    return {node for node in faint if node.primitive.family is Family.CONTRACTION}


def _is_magnitude(node: Node) -> bool:
    """Return whether the node is an absolute value, a square, a root, or a sum of such."""
    while node.primitive.family is Family.VIEW or node.primitive in (
        primitives.add,
        primitives.reduce_sum,
        primitives.copy,
        primitives.cast,
    ):
        starts_with_number = node.primitive is primitives.add and scalar_value(node.operands[0]) is not None
        node = node.operands[1 if starts_with_number else 0]
    if node.primitive is primitives.multiply:
        return node.operands[0] is node.operands[1]
    return node.primitive in (primitives.absolute, primitives.sqrt, primitives.power)


def first_residual_branch(graph: Graph, products: list[Node]) -> set[Node]:
    """Return those of the products that lie between the first fork of a deep network and its sum.

    That branch is as large as the signal that it joins, and often cancels most of it, such as an embedding
    of positions. Its error then grows several times, and passes through every later layer.
    """
    dynamic, bits = dynamic_nodes(graph), {node: 1 << number for number, node in enumerate(products)}
    #: For each float, a bit for each product behind it, and above those one for each first float.
    behind: dict[Node, int] = {}
    sources = 0
    for node in (*graph.inputs, *graph.nodes):
        if node not in dynamic or not node.dtype.is_floating_point:
            continue
        sides = [behind[operand] for operand in node.operands if operand in behind]
        sources += not sides
        own = bits.get(node, 0) if sides else 1 << (len(products) + sources)
        behind[node] = functools.reduce(operator.or_, sides, own)
        if node.primitive is primitives.add and len(sides) == 2 and sides[0] & sides[1]:
            between = sides[0] ^ sides[1]
            if between & ((1 << len(products)) - 1):
                branch = {product for product, bit in bits.items() if bit & between}
                return branch if _LEAST_BRANCHES * len(branch) <= len(products) else set()
    return set()
