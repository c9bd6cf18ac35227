"""Leave `nonzero`, sorts, non-maximum suppression and trees to the host: only the CPU has their kernels."""

from __future__ import annotations

from rushlight import primitives
from rushlight.core.graph import Graph, Node

_ON_HOST = {
    primitives.nonzero: primitives.nonzero_on_host,
    primitives.argsort: primitives.argsort_on_host,
    primitives.suppress_overlaps: primitives.suppress_overlaps_on_host,
    primitives.decision_trees: primitives.decision_trees_on_host,
}


def leave_to_host(graph: Graph) -> Graph:
    def rule(_: Node, node: Node) -> Node:
        if node.primitive not in _ON_HOST:
            return node
        return Node(
            _ON_HOST[node.primitive], node.operands, node.attributes, node.shape, node.dtype, node.origin
        )

    return graph.rewrite(rule, keep_origins=True)
