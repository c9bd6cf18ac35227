"""Cutting a graph into stages, at branches, loops, host operations and sizes that depend on data."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import first_states, is_native, is_view, static_nodes
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family, control
from rushlight.primitives.sources import new_placeholder


@dataclass(frozen=True)
class StageGraph:
    """A run of nodes for generated code, as a graph of its own."""

    graph: Graph
    #: The nodes of the whole graph that its inputs and its outputs stand for.
    reads: list[Node]
    writes: list[Node]


def with_own_states(graph: Graph) -> Graph:
    """Give each loop a copy of its first states, but for inputs that it updates in place."""

    def rule(_: Node, node: Node) -> Node:
        if node.primitive is not control.loop:
            return node
        copied = set(range(node.attributes["state_count"])).difference(node.attributes.get("in_place", ()))
        return node.with_operands(building.copy(x) if n in copied else x for n, x in enumerate(node.operands))

    return graph.rewrite(rule) if first_states(graph) else graph


def with_own_outputs(graph: Graph) -> Graph:
    """Give a copy to each output that would share memory with an input, a weight or another output."""
    shared = {*graph.inputs, *static_nodes(graph)}
    outputs = []
    for node in graph.outputs:
        outputs.append(node if node not in shared and _can_be_placed(node) else building.copy(node))
        shared.add(node)
    return graph.with_outputs(outputs)


def _can_be_placed(node: Node) -> bool:
    """Return whether the node can be computed straight into memory of its final size."""
    if node.primitive is not control.result:
        return True
    source, position = node.operands[0], node.attributes["position"]
    if source.primitive is control.cond:
        return True
    if source.primitive is control.loop and position >= source.attributes["state_count"]:
        return not source.attributes["conditional"]
    return all(place != position for _, place, _ in source.attributes["binds"])


def with_assignments_last(graph: Graph) -> Graph:
    """Have every read of an input come before it is overwritten, whichever stage makes the read.

    Generated code orders its own reads and writes, so its assignments all go in the last stage. The host
    makes its assignments one by one, so it takes a copy of an input that is the value of one.
    """
    overwritten = {node.operands[0] for node in graph.nodes if node.primitive is primitives.assign}

    def rule(_: Node, node: Node) -> Node:
        if node.primitive is not primitives.assign:
            return node
        destination, value = node.operands
        if value is destination:
            return destination
        needs_copy = value in overwritten and not is_native(node)
        return node.with_operands([destination, building.copy(value)]) if needs_copy else node

    def turn(node: Node) -> int:
        return 0 if node.primitive is not primitives.assign else 2 if is_native(node) else 1

    graph = graph.rewrite(rule)
    return replace(graph, nodes=sorted(graph.nodes, key=turn))


def split_stages(graph: Graph) -> list[StageGraph | Node]:
    """Return the stages and the nodes between them, in the order in which they run, but no static node."""
    static = static_nodes(graph)
    # What costs nothing to make again is made in each stage that needs it, rather than stored.
    portable = set(static)
    steps: list[dict[Node, None] | Node] = []
    run: dict[Node, None] = {}
    has_assigned = False
    for node in (node for node in graph.nodes if node not in static):
        if is_native(node):
            run[node] = None
            has_assigned |= node.primitive is primitives.assign
            if node.primitive.family is Family.SOURCE or (is_view(node) and node.operands[0] in portable):
                portable.add(node)
            continue
        # It goes ahead of the run if it can, so that the run stays one stage.
        writes_input = node.primitive is primitives.assign or "in_place" in node.attributes
        if writes_input or has_assigned or any(operand in run for operand in node.operands):
            steps.append(run)
            run, has_assigned = {}, False
        steps.append(node)
    steps.append(run)

    users, outputs = graph.users(), set(graph.outputs)
    result: list[StageGraph | Node] = []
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
            result.append(_stage_graph(graph, step, portable, writes))
    return result


def _as_input(node: Node) -> Node:
    """A plain placeholder stands for itself, which spares a copy of all that depends on it."""
    is_plain = node.primitive is primitives.placeholder and not node.attributes
    return node if is_plain else new_placeholder(node.layout)


def _stage_graph(graph: Graph, run: dict[Node, None], portable: set[Node], writes: list[Node]) -> StageGraph:
    operands = (operand for node in run for operand in node.operands)
    inputs = {x: _as_input(x) for x in operands if x not in run and x not in portable}
    copies = dict(inputs)
    for node in run:
        copies[node] = node.with_operands(map(copies.get, node.operands, node.operands))
    outputs = [copies[node] for node in writes]
    # Placing the nodes one by one keeps their order, and brings in the portable ones that they need.
    stage = Graph(list(inputs.values()), graph.weights, [], []).with_outputs([copies[node] for node in run])
    read = dict.fromkeys(operand for node in stage.nodes for operand in node.operands)
    weights = [node for node in read if node.primitive is primitives.placeholder and node in portable]
    return StageGraph(
        replace(stage, weights=weights, hints=graph.hints).with_outputs(outputs), list(inputs), writes
    )
