"""Merge matmuls of one input by different weights, such as attention's three, into one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import static_nodes
from rushlight.compiler.packed import int8_matmul, narrow_matmul
from rushlight.core.graph import Graph, Node


def merge_siblings(graph: Graph) -> Graph:
    static = static_nodes(graph)
    families: dict[Hashable, list[Node]] = defaultdict(list)
    family_of: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if node.primitive in (primitives.matmul, narrow_matmul, int8_matmul) and node not in static:
            x, weight = node.operands
            if weight in static and weight.rank == 2:
                family_of[node] = families[x, *node.attributes.values()]
                family_of[node].append(node)
    if all(len(family) == 1 for family in families.values()):
        return graph
    parts: dict[Node, Node] = {}

    def rule(original: Node, node: Node) -> Node:
        siblings = family_of.get(original, [])
        if len(siblings) > 1 and original is siblings[0]:
            weights = building.concatenate([sibling.operands[1] for sibling in siblings], axis=1)
            shape = (*node.shape[:-1], weights.shape[1])
            origin = building.merged_origin(siblings)
            merged = replace(node, operands=(node.operands[0], weights), shape=shape, origin=origin)
            start = 0
            for sibling in siblings:
                parts[sibling] = building.narrow(merged, merged.rank - 1, start, sibling.shape[-1])
                parts[sibling].origin = None  # The kernel that reads it does none of the sibling's work.
                start += building.typical(sibling.shape[-1])
        return parts.get(original, node)

    return graph.rewrite(rule)
