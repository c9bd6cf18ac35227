"""Under a narrow precision, let attention round the operands of its products to 16 bits."""

from __future__ import annotations

from dataclasses import replace

from rushlight import primitives
from rushlight.compiler.analysis import exact_nodes
from rushlight.core.graph import Graph, Node
from rushlight.core.precision import Precision


def round_attention(graph: Graph, precision: Precision) -> Graph:
    if precision not in ("bfloat16", "int8"):
        return graph
    exact = exact_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        if (
            node.primitive is not primitives.attention
            or node.attributes.get("has_dropout")
            or original in exact
        ):
            return node
        return replace(node, attributes={**node.attributes, "may_round": True})

    return graph.rewrite(rule, keep_origins=True)
