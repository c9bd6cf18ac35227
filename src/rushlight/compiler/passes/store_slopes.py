"""Compute an activation's slope in the forward pass, where that leaves less to store for the backward pass.

GELU's gradient reads the product and its erf, and makes one factor of them. If the product's epilogue makes
that factor too, one tensor is stored and loaded in place of two. Only the order of the nodes changes.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from rushlight.compiler.analysis import can_fail
from rushlight.compiler.packed import packed_product
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family

# An epilogue holds no more than about this many nodes.
_MOST_NODES = 40


def store_slopes(graph: Graph) -> Graph:
    users, outputs = graph.users(), set(graph.outputs)
    positions = {node: number for number, node in enumerate(graph.nodes)}
    times: dict[Node, float] = {}

    def stored_bytes(nodes: Collection[Node]) -> int:
        return sum(x.dtype.itemsize for x in nodes if x in outputs or any(y not in nodes for y in users[x]))

    for product in (node for node in graph.nodes if node.primitive is packed_product):
        family, end = _computed_from(product, users, positions)
        epilogue = {node for node in family if positions[node] < end}
        if stored_bytes(family) < stored_bytes(epilogue):
            late = family - epilogue
            constants = {x for node in late for x in node.operands if not x.operands and x in positions}
            times |= {node: min(times.get(node, positions[node]), end - 0.5) for node in late | constants}
    if not times:
        return graph
    return replace(graph, nodes=sorted(graph.nodes, key=lambda node: times.get(node, positions[node])))


def _computed_from(
    product: Node, users: Mapping[Node, list[Node]], positions: Mapping[Node, int]
) -> tuple[set[Node], int]:
    """Return the product with the elementwise work that its epilogue could do, and where that now ends.

    It ends at its first other reader, since nothing joins an epilogue after that.
    """
    family, end = {product}, len(positions)
    pending = {positions[user]: user for user in users[product]}
    while pending:
        node = pending.pop(position := min(pending))
        is_elementwise = node.primitive.family is Family.ELEMENTWISE and node.shape == product.shape
        is_ready = all(x in family or not x.operands or positions[x] < end for x in node.operands)
        if is_elementwise and is_ready and not can_fail(node) and len(family) < _MOST_NODES:
            family.add(node)
            pending |= {positions[user]: user for user in users[node]}
        else:
            end = min(end, position)
    return family, end
