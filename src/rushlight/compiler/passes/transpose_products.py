"""Compute a matmul whose result is only used transposed, as gradients of weights are, the other way round."""

from __future__ import annotations

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import is_view, sole_user, static_nodes
from rushlight.compiler.stacks import picked_from_stack
from rushlight.core.graph import Graph, Node


def _last_two_swapped(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def transpose_products(graph: Graph) -> Graph:
    static, users, outputs = static_nodes(graph), graph.users(), set(graph.outputs)

    def rule(original: Node, node: Node) -> Node:
        if node.primitive is not primitives.permute or node.attributes["axes"] != _last_two_swapped(
            node.rank
        ):
            return node
        product = original.operands[0]
        if product.primitive is not primitives.matmul or not sole_user(product, users, outputs):
            return node
        # Weights belong on the right, where they are packed once, and windows on the left, unpacked.
        right = product.operands[1]
        if right in static or picked_from_stack(right, static) or _has_windows(product.operands[0]):
            return node
        left, right = (building.permute(x, _last_two_swapped(x.rank)) for x in node.operands[0].operands)
        return Node(primitives.matmul, (right, left), {}, node.shape, node.dtype, product.origin)

    return graph.rewrite(rule)


def _has_windows(node: Node) -> bool:
    while is_view(node) and node.primitive is not primitives.windows:
        node = node.operands[0]
    return node.primitive is primitives.windows
