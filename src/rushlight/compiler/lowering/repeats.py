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


class StageLowering:
    """Lowers the groups of one stage. If it `verifies`, each repeat is lowered too, and compared."""

    def __init__(
        self, facts: StageFacts, lower: Callable[[Group, StageFacts], list[Launch]], *, verifies: bool
    ) -> None:
        self._facts, self._lower, self._verifies = facts, lower, verifies
        #: For each structure, the nodes and the launches of its first group.
        self._firsts: dict[Hashable, tuple[list[Node], list[Launch]]] = {}

    def __call__(self, group: Group) -> list[Launch]:
        if group.kind not in _KINDS:
            return self._lower(group, self._facts)
        structure, nodes = _structure(group, self._facts)
        if (first := self._firsts.get(structure)) is None:
            launches = self._lower(group, self._facts)
            # A node that the lowering has made, such as a workspace, has no twin.
            if set(nodes).issuperset(node for x in launches for node in (*x.buffers, *x.checks, *x.computed)):
                self._firsts[structure] = nodes, launches
            return launches
        twin = dict(zip(first[0], nodes)).__getitem__
        launches = [
            Launch(group, x.nest, *[list(map(twin, part)) for part in (x.buffers, x.checks, x.computed)])
            for x in first[1]
        ]
        assert not self._verifies or launches == self._lower(group, self._facts), (
            f"{group.anchor} has no twin"
        )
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
        is_private = not is_stored and bool(node.operands) and len(users.get(node, ())) == 1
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
