"""Sum a large batch of images line by line first, as batch norm and the gradients of filters need.

Channels lie innermost, so one sum for each channel would cross all of memory for each vector of channels,
and leave only a few tasks. Lines are read in order, and by any number of threads.
"""

from __future__ import annotations

from rushlight import primitives
from rushlight.compiler import building
from rushlight.core.graph import Graph, Node

# Fewer elements than this stay in the second-level cache.
_LEAST_ELEMENTS = 1 << 18
_LEAST_LINE = 12


def split_sums(graph: Graph) -> Graph:
    if not any(x.primitive is primitives.reduce_sum and x.rank > 3 and x.shape[0] == 1 for x in graph.nodes):
        return graph

    def rule(_: Node, node: Node) -> Node:
        if node.primitive is not primitives.reduce_sum or node.dtype.bits < 32:
            return node
        x = node.operands[0]
        axes = [axis for axis in node.attributes["axes"] if x.shape[axis] != 1]
        keeps_channels = x.rank > 3 and node.shape[0] == 1 and node.shape[1] != 1 and {2, 3} <= set(axes)
        if not keeps_channels or building.typical(x.count) < _LEAST_ELEMENTS:
            return node
        if building.typical(x.shape[axes[-1]]) < _LEAST_LINE:
            return node
        return building.reduce(node.primitive, building.reduce(node.primitive, x, axes[-1:]), axes[:-1])

    return graph.rewrite(rule, keep_origins=True)
