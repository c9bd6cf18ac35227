"""Lowering each structure of group once, however many layers repeat it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from rushlight import primitives
from rushlight.compiler.fusion import Group
from rushlight.compiler.lowering import Launch
from rushlight.compiler.term_building import StageFacts
from rushlight.core.graph import Node
from rushlight.core.keys import key_for

# The lowerings of these read nothing but what `_structure` describes.
_KINDS = ("loop", "rows", "product")
_SEEN_THROUGH = (primitives.pad, primitives.constant)


def lower_groups(
    facts: StageFacts, lower: Callable[[Group, StageFacts], list[Launch]], *, verifies: bool
) -> list[Launch]:
    """Return the launches of all groups. If it `verifies`, each repeat is lowered too, and compared."""
    launches: list[Launch] = []
    firsts: dict[Hashable, tuple[list[Node], list[Launch]]] = {}
    for group in facts.fusion.groups:
        if group.kind not in _KINDS:
            launches += lower(group, facts)
            continue
        structure, nodes = _structure(group, facts)
        if (first := firsts.get(structure)) is not None:
            twin = dict(zip(first[0], nodes)).__getitem__
            made = [
                Launch(group, x.nest, *(list(map(twin, part)) for part in (x.buffers, x.checks, x.computed)))
                for x in first[1]
            ]
            assert not verifies or made == lower(group, facts), f"{group.anchor} differs from its twin"
        else:
            made = lower(group, facts)
            # A node that the lowering has made, such as a workspace, has no twin.
            if set(nodes).issuperset(node for x in made for node in (*x.buffers, *x.checks, *x.computed)):
                firsts[structure] = nodes, made
        launches += made
    return launches


def _structure(group: Group, facts: StageFacts) -> tuple[Hashable, list[Node]]:
    """Return what is equal for groups that lower alike, and the nodes that it describes, in order."""
    stored, orders, exact, users = facts.fusion.stored, facts.layout.orders, facts.exact, facts.users
    nodes = list(group.members)
    numbers = {node: number for number, node in enumerate(nodes)}
    parts: list[Any] = [group.kind, len(nodes)]
    for number, node in enumerate(nodes):  # The list grows.
        is_stored = node in stored
        parts += node.shape, node.dtype, orders.get(node), is_stored
        # An address may see through a pad and its value, even where those are stored.
        if is_stored and number >= len(group.members) and node.primitive not in _SEEN_THROUGH:
            parts.append(None)
            continue
        is_private = not is_stored and bool(node.operands) and len(users[node]) == 1
        parts += node.primitive, node in exact, is_private, len(node.operands)
        parts.append(key_for(node.attributes) if node.attributes else None)
        for operand in node.operands:
            if operand not in numbers:
                numbers[operand] = len(nodes)
                nodes.append(operand)
            parts.append(numbers[operand])
    for node in (group.anchor, *group.outputs):
        alignment = facts.fusion.alignments.get(node)
        parts += numbers[node], alignment and tuple(map(numbers.__getitem__, alignment.path))
    return tuple(parts), nodes
