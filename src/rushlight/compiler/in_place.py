"""Updating a program's inputs in place, as an optimiser does its parameters."""

from __future__ import annotations

from collections import defaultdict

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.fusion import Group
from rushlight.compiler.lowering import Launch, lower
from rushlight.compiler.term_building import StageFacts
from rushlight.core.graph import Graph, Node
from rushlight.kernels.loops import LoopNest
from rushlight.kernels.products import ProductNest
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Load, walk


def without_assignments(graph: Graph) -> tuple[Graph, list[Node]]:
    """The graph with each assigned value as a further output, and the inputs that they go to."""
    assignments = [node for node in graph.nodes if node.primitive is primitives.assign]
    nodes = [node for node in graph.nodes if node.primitive is not primitives.assign]
    outputs = [*graph.outputs, *(node.operands[1] for node in assignments)]
    return Graph(graph.inputs, graph.weights, nodes, outputs), [node.operands[0] for node in assignments]


def write_in_place(
    launches: list[Launch], updates: dict[Node, Node], facts: StageFacts, target: Target
) -> tuple[list[Launch], dict[Node, Node]]:
    """The launches, and the nodes that are stored straight into an input.

    A new value goes there at once if nothing needs the old one afterwards. Otherwise it waits in the
    arena, and is copied at the end.
    """
    touching: dict[Node, list[int]] = defaultdict(list)
    for number, launch in enumerate(launches):
        for node in launch.buffers:
            touching[node].append(number)
    homes, copies = {}, []
    for value, destination in updates.items():
        writer, last_reader = touching[value][0], max(touching[destination], default=-1)
        if last_reader > writer or (
            last_reader == writer and not _reads_in_step(launches[writer], value, destination)
        ):
            value = building.copy(value)
            facts.layout.orders[value] = value.attributes["order"]
            copies += lower(Group("loop", value, [value], [value]), facts, target)
        homes[value] = destination
    return [*launches, *copies], homes


def _reads_in_step(launch: Launch, value: Node, destination: Node) -> bool:
    """Whether the launch reads each old element only to compute the one that replaces it."""
    nest, old = launch.nest, launch.buffers.index(destination)
    if not isinstance(nest, LoopNest | ProductNest) or launch.group.kind == "scatter":
        return False
    if isinstance(nest, ProductNest) and old in (nest.left_buffer, nest.right_buffer):
        return False
    (offset,) = (store.offset for store in nest.stores if launch.buffers[store.buffer] is value)
    loads = (term for term in walk(store.value for store in nest.stores) if isinstance(term, Load))
    return all(load.offset == offset for load in loads if load.buffer == old)
