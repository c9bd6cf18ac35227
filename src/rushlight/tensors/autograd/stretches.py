"""A stretch of history that a trace can differentiate as one step, and so follow with one look-up."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from rushlight import primitives
from rushlight.core import sizes
from rushlight.tensors.autograd.nodes import Edge, Missing, Node, OperationNode, restore
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor, Traced

_constant = primitives.constant


class Stretch:
    """Nodes with no Python of the user's in them. Stretches are equal if their backward passes are."""

    def __init__(self, starts: Sequence[Node], nodes: Sequence[Any], needed: Collection[int] | None) -> None:
        #: The nodes that have a gradient already, and all of them, from the newest to the oldest.
        self.starts, self.nodes = starts, nodes
        #: The edges that lead out of it.
        self.exits: list[Edge] = []
        #: The saved values that may be others in an equal stretch.
        self.operands: list[Tensor] = []
        assert state.trace is not None
        key_of, self._is_static = state.trace.key_for, not state.trace.environment.hints
        places = {id(node): place for place, node in enumerate(nodes)}
        key: list[Any] = [places[id(node)] for node in starts]
        for node in nodes:
            key += node.operation, key_of(node.attributes)
            for edge in node.edges:
                if edge is None or (needed is not None and id(edge) not in needed):
                    key.append(None)
                    continue
                if id(edge) not in places:
                    places[id(edge)] = len(places)
                    self.exits.append(edge)
                key.append(places[id(edge)])
            for saved in node.saved:
                if saved and type(data := saved[0]) is Traced and data.node.primitive is not _constant:
                    key += data.node, saved[2]
                else:
                    key.append(saved and self._describe(saved, node))
        self._key: Hashable = tuple(key)
        self._hash = hash(self._key)

    def _describe(self, saved: tuple[Any, ...], node: Node) -> Hashable:
        data = saved[0]
        if saved[3] is not None and type((tensor := restore(saved, None, node))._data) is not Missing:
            self.operands.append(tensor)
            return saved[2]
        shape = data if saved[3] is None else data.shape
        return tuple(shape) if self._is_static else sizes.expressions_in(tuple(shape)), saved[1], saved[2]

    def forget(self) -> None:
        """Let go of all but what makes it equal to others, since it is kept as a key."""
        self.starts, self.nodes, self.exits, self.operands = [], [], [], []

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stretch) and other._key == self._key


def stretch_from(
    starts: Sequence[Node],
    belongs: Callable[[Node], bool],
    kept: Collection[int],
    needed: Collection[int] | None,
) -> Stretch | None:
    """Return these nodes with those before them that belong, or None if any has a hook or the like."""
    found, pending = set(starts), list(starts)
    while pending:
        node = pending.pop()
        if not isinstance(node, OperationNode) or node.hooks or node.retained or id(node) in kept:
            return None
        for edge in node.edges:
            is_wanted = needed is None or id(edge) in needed
            if is_wanted and isinstance(edge, Node) and edge not in found and belongs(edge):
                found.add(edge)
                pending.append(edge)
    return Stretch(starts, sorted(found, key=lambda node: -node.number), needed)
