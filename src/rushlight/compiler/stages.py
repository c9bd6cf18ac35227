"""Cutting a graph into stages, at operations that run on the host and at sizes that depend on data."""

from __future__ import annotations

from dataclasses import dataclass

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import is_native, is_view, static_nodes
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family


@dataclass(frozen=True)
class Section:
    """A run of nodes for generated code, as a graph of its own."""

    graph: Graph
    #: The nodes of the whole graph that its inputs and its outputs stand for.
    reads: list[Node]
    writes: list[Node]


def with_own_outputs(graph: Graph) -> Graph:
    """Give a copy to each output that would share memory with an input, a weight or another output.

    The copies come before any input is overwritten.
    """
    shared = {*graph.inputs, *static_nodes(graph)}
    outputs = []
    for node in graph.outputs:
        outputs.append(building.copy(node) if node in shared or not is_native(node) else node)
        shared.add(node)
    graph = graph.with_outputs(outputs)
    nodes = sorted(graph.nodes, key=lambda node: node.primitive is primitives.assign)
    return Graph(graph.inputs, graph.weights, nodes, outputs, graph.guards)


def split_stages(graph: Graph) -> list[Section | Node]:
    """Sections and single host nodes, in the order in which they run. Static nodes are in neither."""
    static = static_nodes(graph)
    # What costs nothing to make again is made in each section that needs it, rather than stored.
    portable = set(static)
    steps: list[dict[Node, None] | Node] = []
    run: dict[Node, None] = {}
    for node in (node for node in graph.nodes if node not in static):
        if is_native(node):
            run[node] = None
            if node.primitive.family is Family.SOURCE or (is_view(node) and node.operands[0] in portable):
                portable.add(node)
            continue
        if node.primitive is primitives.assign or any(operand in run for operand in node.operands):
            steps.append(run)
            run = {}
        steps.append(node)
    steps.append(run)

    users, outputs = graph.users(), set(graph.outputs)
    result: list[Section | Node] = []
    for step in steps:
        if isinstance(step, Node):
            result.append(step)
            continue
        writes = [
            node
            for node in step
            if node in outputs
            or any(user not in step and not (node in portable and is_native(user)) for user in users[node])
        ]
        if writes or any(node.primitive.has_effect for node in step):
            result.append(_section(graph, step, portable, writes))
    return result


def _section(graph: Graph, run: dict[Node, None], portable: set[Node], writes: list[Node]) -> Section:
    operands = (operand for node in run for operand in node.operands)
    inputs = {x: building.placeholder_for(x) for x in operands if x not in run and x not in portable}
    copies = dict(inputs)
    for node in run:
        copies[node] = node.with_operands(copies.get(operand, operand) for operand in node.operands)
    outputs = [copies[node] for node in writes]
    # Placing the nodes one by one keeps their order, and brings in the portable ones that they need.
    section = Graph(list(inputs.values()), graph.weights, [], []).with_outputs([copies[node] for node in run])
    return Section(section.with_outputs(outputs), list(inputs), writes)
