"""Take out of a loop's stage the work that is the same in every step, such as packing an operand."""

from __future__ import annotations

from collections.abc import Collection

from rushlight import primitives
from rushlight.compiler import building
from rushlight.core.expressions import Symbol
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family
from rushlight.primitives.sources import new_placeholder


def hoist_invariants(
    graph: Graph, inputs: Collection[Node], symbols: Collection[Symbol]
) -> tuple[Graph, Graph] | None:
    """Split off what depends only on these inputs and symbols, or return None if nothing is worth it.

    The first graph's outputs become the last inputs of the second.
    """
    invariant = {*inputs, *graph.weights}
    #: For each invariant node, the nearest ones under it that do real work.
    work: dict[Node, list[Node]] = {node: [] for node in invariant}
    hoisted: dict[Node, None] = {}
    for node in graph.nodes:
        below = list(dict.fromkeys(x for operand in node.operands for x in work.get(operand, ())))
        if node.has_effect or not invariant.issuperset(node.operands) or not node.symbols <= set(symbols):
            hoisted |= dict.fromkeys(below)
        else:
            invariant.add(node)
            work[node] = [node] if _is_worth_storing(node, bool(below)) else below
    hoisted |= dict.fromkeys(x for output in graph.outputs for x in work.get(output, ()))
    if not hoisted:
        return None
    # An output is stored row-major, so a copy in another order is stored as its transpose.
    orders = {x: x.attributes["order"] if x.primitive is primitives.copy else range(x.rank) for x in hoisted}
    stored = [building.permute(node, order) for node, order in orders.items()]
    placeholders = [new_placeholder(node.layout) for node in stored]
    stand_ins = {
        node: building.permute(placeholder, building.inverse(order))
        for (node, order), placeholder in zip(orders.items(), placeholders)
    }
    first = Graph(list(inputs), graph.weights, [x for x in graph.nodes if x in invariant], [])
    rest = Graph([*graph.inputs, *placeholders], graph.weights, graph.nodes, graph.outputs)
    return first.with_outputs(stored), rest.rewrite(lambda original, node: stand_ins.get(original, node))


def _is_worth_storing(node: Node, follows_work: bool) -> bool:
    """Return False for what costs its reader next to nothing, or would be larger than its sources."""
    is_costly = node.primitive.family in (Family.CONTRACTION, Family.REDUCTION, Family.OTHER)
    if is_costly or node.primitive is primitives.copy:
        return True
    is_arithmetic = node.primitive.family is Family.ELEMENTWISE and node.primitive.gradient is not None
    return (
        is_arithmetic
        and (follows_work or node.primitive.is_costly)
        and any(
            operand.shape == node.shape and operand.primitive is not primitives.expand
            for operand in node.operands
        )
    )
