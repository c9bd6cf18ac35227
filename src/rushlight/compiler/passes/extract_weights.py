"""Take the work on weights and constants out of a stage, to be done once."""

from __future__ import annotations

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import static_in_stage
from rushlight.core.graph import Graph, Node
from rushlight.primitives.sources import new_placeholder


def extract_weights(graph: Graph) -> tuple[Graph, list[Node]]:
    """Return a graph whose weights are ready to use, and for each weight the old node that computes it."""
    # A product that was left unpacked is one that packing took for static.
    unpacked = (primitives.matmul, primitives.convolution)
    static = static_in_stage(graph, (node for node in graph.nodes if node.primitive in unpacked))
    placeholders: dict[Node, Node] = {}
    stand_ins: dict[Node, Node] = {}
    for node in graph.nodes:
        for operand in () if node in static else node.operands:
            if operand in static and operand not in stand_ins and building.scalar_value(operand) is None:
                # What is prepared is stored row-major, so a copy in another order is a transposed weight.
                is_copy = operand.primitive is primitives.copy
                order = operand.attributes["order"] if is_copy else tuple(range(operand.rank))
                source = building.permute(operand.operands[0], order) if is_copy else operand
                placeholder = placeholders.setdefault(source, new_placeholder(source.layout))
                stand_ins[operand] = building.permute(placeholder, building.inverse(order))

    if not stand_ins and not graph.weights:
        return Graph(graph.inputs, [], graph.nodes, graph.outputs), []

    def rule(original: Node, node: Node) -> Node:
        if original in static:
            return original
        return node.with_operands(
            stand_ins.get(old, new) for old, new in zip(original.operands, node.operands)
        )

    weights = list(placeholders.values())
    result = Graph(graph.inputs, [*graph.weights, *weights], graph.nodes, graph.outputs).rewrite(rule)
    return Graph(result.inputs, weights, result.nodes, result.outputs), list(placeholders)
