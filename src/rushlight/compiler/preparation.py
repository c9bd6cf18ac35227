"""The work on a program's weights, as one list for all its stages and branches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rushlight.compiler.passes.simplify import share
from rushlight.core.graph import Graph, Node, TensorLayout
from rushlight.runtime.program import Preparing


def plan_preparation(
    weights: list[Node], wanted: Mapping[Node, int]
) -> tuple[tuple[Preparing, ...], dict[int, TensorLayout], dict[int, int]]:
    """Return the preparation's steps, the layouts of its results, and each register's place among those.

    Equal work is done once, so two branches that pack a weight alike share the copy.
    """
    graph = share(Graph([], weights, [], []).with_outputs(list(wanted)))
    numbers = {node: number for number, node in enumerate((*weights, *graph.nodes))}
    places = {node: place for place, node in enumerate(dict.fromkeys(graph.outputs))}
    last_readers = {operand: node for node in graph.nodes for operand in node.operands}

    def numbered(nodes: Sequence[Node]) -> tuple[int, ...]:
        return tuple(numbers[node] for node in nodes)

    work = tuple(
        Preparing(
            node.primitive,
            node.attributes,
            numbered(node.operands),
            numbers[node],
            node.origin,
            numbered([x for x in node.operands if last_readers[x] is node and x not in places]),
        )
        for node in graph.nodes
    )
    prepared = {numbers[node]: node.layout for node in places}
    return work, prepared, {register: places[node] for register, node in zip(wanted.values(), graph.outputs)}
