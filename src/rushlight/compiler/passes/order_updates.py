"""Reorder a graph so that its partial writes can be made in place.

A call that fails is to leave its inputs as they were, and a read of the old elements must not see the new.
These passes only make room: `in_place.py` decides from the launches.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import checked_operands, is_native, is_view
from rushlight.compiler.updates import WRITABLE, has_indices, source_of, viewed_through
from rushlight.core import dtypes
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family


def with_stage_ends_first(graph: Graph) -> Graph:
    """Move the nodes that end a stage ahead of partial writes, so that those share the last stage."""
    writes = _writes_to_inputs(graph) or {x for x in graph.nodes if x.primitive is primitives.update_slice}
    if not writes:
        return graph
    late = _from(graph, writes)
    ends = (x for x in graph.nodes if x not in late and (x.primitive.has_effect or not is_native(x)))
    return _starting_with(graph, ends)


def with_checks_first(graph: Graph) -> Graph:
    """Check indices and divisors before the first partial write to an input, and mark them "is_checked"."""
    if not (writes := _writes_to_inputs(graph)):
        return graph
    late = _from(graph, writes)
    checks: dict[Hashable, Node] = {}
    first = next(number for number, node in enumerate(graph.nodes) if node in late)
    early: list[Node] = []
    staying = {*graph.nodes[:first], *(x for x in graph.nodes if x.primitive.has_effect and x not in late)}

    def rule(original: Node, node: Node) -> Node:
        suspects = () if original.primitive is primitives.check else checked_operands(original)
        if suspects and late.isdisjoint(suspects):
            if (trial := _trial(node)) is not None:
                shape, wrap = trial.operands[0].shape, node.attributes.get("wrap")
                key = trial.primitive, checked_operands(node), shape, wrap
                checks.setdefault(key, _evaluated(trial))
            node = replace(node, attributes={**node.attributes, "is_checked": True})
        if original in staying:
            early.append(node)
        return node

    graph = graph.rewrite(rule)
    graph = graph.with_outputs([*graph.outputs, *checks.values()]).with_outputs(graph.outputs)
    return _starting_with(graph, [*early, *checks.values()])


def _writes_to_inputs(graph: Graph) -> set[Node]:
    overwritten = {node.operands[0] for node in graph.nodes if node.primitive is primitives.assign}
    updates = (x for x in graph.nodes if x.primitive in (primitives.scatter, primitives.update_slice))
    return {node for node in updates if source_of(node.operands[0])[0] in overwritten}


def _from(graph: Graph, writes: set[Node]) -> set[Node]:
    """Return these nodes, the assignments, and all that must come after one of them."""
    late, has_late_size = set(writes), False
    for node in graph.nodes:
        if has_late_size or node.primitive is primitives.assign or not late.isdisjoint(node.operands):
            late.add(node)
            has_late_size |= node.primitive is primitives.read_size
    return late


def _starting_with(graph: Graph, nodes: Iterable[Node]) -> Graph:
    """Move these nodes, and what they need, ahead of the others. Both parts keep their order."""
    early = set(nodes)
    for node in reversed(graph.nodes):
        if node in early:
            early.update(node.operands)
    return replace(graph, nodes=sorted(graph.nodes, key=lambda node: node not in early))


def _trial(node: Node) -> Node | None:
    """Return a node that fails when this one does, and reads only its checked operands, or else None."""
    suspects = checked_operands(node)
    if node.primitive.family is Family.ELEMENTWISE:
        if building.scalar_value(suspects[0]):
            return None
        ones = building.expand(building.scalar(1, node.dtype), node.shape)
        return replace(node, operands=(ones, *suspects))
    table, axis = node.operands[0], node.attributes["axis"]
    if node.primitive is primitives.scatter:
        table = viewed_through(table, node.attributes["through"])
    zeros = building.expand(building.scalar(0, dtypes.int32), table.shape[axis : axis + len(suspects)])
    shape = building.elementwise(primitives.add, *suspects).shape
    attributes = {"axis": 0, "wrap": node.attributes["wrap"]}
    return Node(primitives.gather, (zeros, *suspects), attributes, shape, zeros.dtype, node.origin)


def _evaluated(node: Node) -> Node:
    """Return a check that always holds, and so only has the node computed in its place."""
    holds = Node(primitives.equal, (node, node), {}, node.shape, dtypes.bool, node.origin)
    return building.derive(primitives.check, [holds], node.shape, error="", message="")


def with_old_parts_copied(graph: Graph) -> Graph:
    """Copy each part of a tensor that is taken before a write to it, and may be read only after."""
    writes = {
        node.operands[0]: node
        for node in graph.nodes
        if node.primitive is primitives.scatter and not is_view(node.operands[0])
    }
    if not writes:
        return graph
    users, outputs = graph.users(), set(graph.outputs)
    positions = {node: number for number, node in enumerate(graph.nodes)}
    #: The last position at which fusion may have a node computed.
    latest: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        is_inlined = node.primitive.family in (Family.VIEW, Family.ELEMENTWISE, Family.SELECTION)
        own = len(positions) if node in outputs and is_view(node) else positions[node]
        latest[node] = max([own, *(latest[user] for user in users[node] if is_inlined)])

    def is_read_late(node: Node) -> bool:
        is_gather = node.primitive is primitives.gather
        source, steps = source_of(node.operands[0] if is_gather else node)
        write = writes.get(source)
        if write is None or positions[node] > positions[write]:
            return False
        if is_gather:
            return latest[node] >= positions[write]
        if all(primitive is not primitives.slice for primitive, _ in steps):
            return False
        # A smaller part of this one is judged on its own.
        readers = [
            user
            for user in users[node]
            if user.primitive not in (*WRITABLE, primitives.gather) or user.operands[0] is not node
        ]
        is_late = node in outputs or any(latest[user] >= positions[write] for user in readers)
        return is_late and not _only_replaces_itself(node, write, users, outputs)

    def rule(original: Node, node: Node) -> Node:
        if not is_read_late(original):
            return node
        return building.derive(primitives.copy, [node], node.shape, order=tuple(range(node.rank)), stays=True)

    return graph.rewrite(rule)


def _only_replaces_itself(
    part: Node, write: Node, users: dict[Node, list[Node]], outputs: Collection[Node]
) -> bool:
    """Return whether each element of the part only goes into the one that replaces it, as in `+=`."""
    if (
        has_indices(write)
        or source_of(source_of(part, (primitives.reshape,))[0])[1] != write.attributes["through"]
    ):
        return False
    seen, pending = {write}, [part]
    while pending:
        if (node := pending.pop()) in seen:
            continue
        keeps_places = node.primitive is primitives.reshape or node.primitive.family is Family.ELEMENTWISE
        if node in outputs or node.count != part.count or not (keeps_places or node is part):
            return False
        seen.add(node)
        pending += users[node]
    return True
