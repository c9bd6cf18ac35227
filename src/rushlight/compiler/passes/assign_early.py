"""Store a large input's new values into it as they arise, so that no later stage or region copies it whole.

Until this pass every assignment is last. Afterwards one may end any stage, or lie in a region, and the nodes
after it read the input in place of the value. A run that fails a guard is repeated by another program, so
nothing is assigned while a guard is still to come, unless the caller says that the writes can be repeated.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import is_native, static_nodes
from rushlight.compiler.updates import is_worth_updating_in_place
from rushlight.core.expressions import symbols_of
from rushlight.core.graph import Graph, Node
from rushlight.primitives import control

#: These give their first operand's elements, but for a part.
_UPDATES = (primitives.scatter, primitives.update_slice)
_MOVES = (primitives.reshape, primitives.permute, primitives.copy, primitives.composition)


def assign_early(graph: Graph, *, is_idempotent: bool = False) -> Graph:
    assignments = [x for x in graph.nodes if x.primitive is primitives.assign and is_native(x)]
    large = [x.operands[0] for x in assignments if is_worth_updating_in_place(x)]
    if not large or all(map(is_native, graph.nodes)):
        return graph
    static = static_nodes(graph)
    for destination in large:
        graph = _assigned_early(graph, destination, static, is_idempotent)
    return graph


def _source(node: Node) -> Node | None:
    """Return the tensor that this one is an updated form of, if there is one."""
    if node.primitive in (*_UPDATES, *_MOVES):
        return node.operands[0]
    if node.primitive is not control.result:
        return None
    source, position = node.operands[0], node.attributes["position"]
    if any(place == position for _, place, _ in source.attributes["binds"]):
        return None
    if source.primitive is control.loop:
        return source.operands[position] if position < source.attributes["state_count"] else None
    for region in source.regions:
        first = _lineage(region.outputs[position])[0] if region.outputs else None
        if first in region.inputs:
            return source.operands[1 + region.inputs.index(first)]
    return None


def _lineage(node: Node) -> list[Node]:
    """Return the forms that a tensor has had, from the first to this one."""
    forms = [node]
    while (source := _source(forms[-1])) is not None:
        forms.append(source)
    return forms[::-1]


def _assigned_early(graph: Graph, destination: Node, static: set[Node], is_idempotent: bool) -> Graph:
    (last,) = [x for x in graph.nodes if x.primitive is primitives.assign and x.operands[0] is destination]
    forms = _lineage(last.operands[1])
    if forms[0] is not destination:
        return graph
    versions = {node for node in forms if node.layout == destination.layout}
    #: For each branch or loop that updates the tensor, the version that it takes and the one that it gives.
    links = {
        new.operands[0]: (old, new)
        for old, new in itertools.pairwise(forms)
        if new.primitive is control.result and {old, new} <= versions
    }
    last_read = {x: number for number, node in enumerate(graph.nodes) for x in node.operands[node is last :]}
    last_read |= dict.fromkeys(graph.outputs, len(graph.nodes))
    first_unguarded = 0 if is_idempotent else _first_unguarded(graph)

    #: The version that the input's memory holds, and the newest one that the present stage computes.
    held, newest = destination, None
    replaced: dict[Node, Node] = {}
    nodes: list[Node] = []
    for number, original in enumerate(graph.nodes):
        if is_native(original) or original in static or original.primitive is control.result:
            newest = original if original in versions and is_native(original) else newest
        else:
            if newest is not None and number >= first_unguarded and last_read[held] < number:
                nodes.append(building.assignment(destination, replaced[newest]))
                held, replaced[newest] = newest, destination
            newest = None
        node = original.with_operands(replaced.get(x, x) for x in original.operands)
        old, new = links.get(original, (None, None))
        # A side of a branch checks its own guards before it assigns, but a loop has further steps.
        is_safe = number + (node.primitive is control.cond and not node.bound_symbols) >= first_unguarded
        if (
            new
            and old is held
            and is_safe
            and last_read[held] == number
            and node.operands.count(destination) == 1
        ):
            node = _updating(node, node.operands.index(destination), new.attributes["position"])
            held, replaced[new] = new, destination
        is_needless = original is last and node.operands[1] is destination
        if replaced.setdefault(original, node) is node and not is_needless:
            nodes.append(node)
    outputs = (replaced.get(x, x) for x in graph.outputs)
    return replace(graph, nodes=nodes).with_outputs(
        [building.copy(x) if x is destination else x for x in outputs]
    )


def _first_unguarded(graph: Graph) -> int:
    """Return the place of the first node from which on no guard can fail."""
    guarded = {symbol for guard in graph.guards for symbol in symbols_of(guard.difference)}

    def has_guard(node: Node) -> bool:
        reads = node.primitive in (primitives.read_size, control.untraced)
        return reads or any(region.guards or any(map(has_guard, region.nodes)) for region in node.regions)

    places = (n for n, x in enumerate(graph.nodes) if has_guard(x) or not guarded.isdisjoint(x.bound_symbols))
    return max(places, default=-1) + 1


def _updating(node: Node, place: int, position: int) -> Node:
    """Return the branch or loop, made to store its result at `position` into its operand at `place`."""
    attributes = {**node.attributes, "in_place": (*node.attributes.get("in_place", ()), place)}
    if node.primitive is control.cond:
        attributes["regions"] = tuple(
            replace(x, nodes=[*x.nodes, building.assignment(x.inputs[place - 1], x.outputs[position])])
            if x.outputs
            else x
            for x in node.regions
        )
    return replace(node, attributes=attributes)
