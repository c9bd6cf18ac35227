"""Move the work that depends only on which leaf one tree reaches into that tree's table of weights.

An isolation forest is written as a hundred single trees, each followed by look-ups and logarithms of its
result. On the table that work is done once, by the preparation, and needs no code.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import can_fail, static_nodes
from rushlight.core import dtypes
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family

_WEIGHT_DTYPES = (dtypes.float32, dtypes.float64, dtypes.int64)


def fold_into_leaves(graph: Graph) -> Graph:
    if not any(map(_picks_one_weight, graph.nodes)):
        return graph
    static, users, outputs = static_nodes(graph), graph.users(), set(graph.outputs)
    #: For each node that follows from one tree's leaf: that tree, and the node's value at each vote.
    trees: dict[Node, Node] = {}
    tables: dict[Node, Node] = {}
    for node in (node for node in graph.nodes if node not in static):
        sources = {trees[operand] for operand in node.operands if operand in trees}
        if len(sources) == 1 and (table := _on_tables(node, tables, static)) is not None:
            trees[node], tables[node] = sources.pop(), table
        elif _picks_one_weight(node):
            trees[node], tables[node] = node, node.operands[-1]
    # With two results, a tree would be walked twice.
    results: dict[Node, list[Node]] = defaultdict(list)
    for node, tree in trees.items():
        if node in outputs or any(trees.get(user) is not tree for user in users[node]):
            results[tree].append(node)
    folded = {found[0] for tree, found in results.items() if len(found) == 1 and found[0] is not tree}
    rewritten: dict[Node, Node] = {}

    def rule(original: Node, node: Node) -> Node:
        if original in folded and node.dtype in _WEIGHT_DTYPES:
            tree = rewritten[trees[original]]
            walk = replace(tree, operands=(*tree.operands[:-1], tables[original]), dtype=node.dtype)
            node = building.reshape(walk, node.shape)
        rewritten[original] = node
        return node

    return graph.rewrite(rule)


def _picks_one_weight(node: Node) -> bool:
    settings = map(node.attributes.get, ("trees", "targets", "width", "combine"))
    return node.primitive is primitives.decision_trees and tuple(settings) == (1, 1, 1, "add")


def _on_tables(node: Node, tables: dict[Node, Node], static: Collection[Node]) -> Node | None:
    """Return the same operation on its operands' tables, if it maps single elements and cannot fail."""
    first = next(operand for operand in node.operands if operand in tables)
    table = tables[first]
    if node.count != first.count or can_fail(node):
        return None
    if node.primitive is primitives.reshape:
        return table
    if node.primitive is primitives.decision_trees:
        x, *others = node.operands
        if x is not first or x.shape[1] != 1 or not all(other in static for other in others):
            return None
        column = building.reshape(table, (table.count, 1))
        return building.reshape(replace(node, operands=(column, *others), shape=column.shape), table.shape)
    if node.primitive.family is not Family.ELEMENTWISE or node.primitive is primitives.copy:
        return None
    if not all(x in tables or (x in static and x.count == 1) for x in node.operands):
        return None
    operands = tuple(tables[x] if x in tables else building.reshape(x, ()) for x in node.operands)
    return replace(node, operands=operands, shape=table.shape)
