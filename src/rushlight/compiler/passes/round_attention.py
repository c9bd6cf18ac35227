"""Under a narrow precision, let attention multiply in bfloat16, where that is faster."""

from __future__ import annotations

from dataclasses import replace

from rushlight import primitives
from rushlight.compiler.analysis import exact_nodes
from rushlight.core.graph import Graph, Node
from rushlight.core.precision import Precision
from rushlight.kernels.language.dots import bfloat16_dot
from rushlight.kernels.target import Target


def round_attention(graph: Graph, target: Target, precision: Precision) -> Graph:
    if precision not in ("bfloat16", "int8") or bfloat16_dot(target) is None:
        return graph
    exact = exact_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        if (
            node.primitive is not primitives.attention
            or node.attributes.get("has_dropout")
            or original in exact
        ):
            return node
        return replace(node, attributes={**node.attributes, "in_bfloat16": True})

    return graph.rewrite(rule, keep_origins=True)
