"""Take the maximum or the minimum of a whole tensor row by row first, as quantising it dynamically needs.

The rows can go to many threads, and can join the row kernel that made them. No order changes an extreme.
"""

from __future__ import annotations

from dataclasses import replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.core import expressions
from rushlight.core.graph import Graph, Node

_EXTREMES = (primitives.reduce_max, primitives.reduce_min)
# With this many results there is work to share as it is. Fewer elements than this are not worth sharing.
_ENOUGH_RESULTS = 4
_LEAST_ELEMENTS = 1 << 14
_LEAST_ROW = 16


def _row_start(x: Node, axes: list[int]) -> int:
    """Return the place among the axes from which the rest make one row. A small tensor is all one row."""
    if building.typical(x.count) >= _LEAST_ELEMENTS:
        for start in reversed(range(len(axes))):
            if building.typical(expressions.product(x.shape[axis] for axis in axes[start:])) >= _LEAST_ROW:
                return start
    return 0


def split_extremes(graph: Graph) -> Graph:
    if not graph.has(*_EXTREMES):
        return graph
    firsts: set[Node] = set()

    def rule(_: Node, node: Node) -> Node:
        if node.primitive not in _EXTREMES:
            return node
        x, axes = node.operands[0], node.attributes["axes"]
        # Flattening a channels-last image would make each read a gather.
        if node.count == 1 and x.primitive is primitives.reshape:
            x = x.operands[0]
            axes = tuple(range(x.rank))
        axes = [axis for axis in axes if x.shape[axis] != 1]
        fewest = expressions.evaluate(node.count, dict.fromkeys(expressions.symbols_of(node.count), 1))
        if len(axes) < 2 or fewest >= _ENOUGH_RESULTS:
            return node
        start = _row_start(x, axes)
        firsts.add(rows := building.reduce(node.primitive, x, axes[start:]))
        whole = building.reduce(node.primitive, rows, axes[:start]) if start else rows
        return building.reshape(whole, node.shape)

    graph = graph.rewrite(rule, keep_origins=True)
    if not firsts:
        return graph
    # Side by side, a maximum and a minimum of one tensor share a sweep.
    places: dict[object, int] = {}
    turns = {
        node: places.setdefault(node.operands if node in firsts else node, number)
        for number, node in enumerate(graph.nodes)
    }
    return replace(graph, nodes=sorted(graph.nodes, key=turns.__getitem__))
