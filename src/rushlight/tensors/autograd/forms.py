"""Autograd's nodes as plain data, from which a history is made again over other values and other sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from rushlight.core import sizes
from rushlight.tensors.autograd.nodes import Node, OperationNode, OutputNode, Saved, SpentNode, WriteNode

#: The kinds of node that hold no Python of the user's.
KINDS = (OperationNode, OutputNode, SpentNode, WriteNode)
_PLACED_ANEW = ("number", "edges", "saved", "call")


def has_form(node: Node) -> bool:
    is_plain = type(node) in KINDS or (node.runs_once and node.is_released)
    return is_plain and not node.hooks and not node.retained


class SavedForm(NamedTuple):
    #: What the owner of the form finds the value by.
    source: Any


class NodeForm(NamedTuple):
    """One node, with an expression for each size."""

    kind: type[Node]
    fields: dict[str, Any]
    #: Each is None, the number of an older node, or the complement of that of a tensor.
    edges: list[int | None]
    #: A `SavedForm` for each value. A tensor of which only the type was saved keeps that.
    saved: list[Any]

    @staticmethod
    def of(node: Node, edges: list[int | None], source_of: Callable[[Saved], Any]) -> NodeForm:
        if node.runs_once:
            return NodeForm(SpentNode, {"_name": node.name()}, edges, [])
        saved = [
            x
            and (SavedForm(source_of(x)) if x[3] is not None else (sizes.expressions_in(tuple(x[0])), *x[1:]))
            for x in node.saved
        ]
        fields = {name: x for name, x in vars(node).items() if name not in _PLACED_ANEW}
        if isinstance(node, WriteNode):
            fields["_steps"] = tuple(fields["_steps"])
        return NodeForm(type(node), sizes.expressions_in(fields), edges, saved)

    def new_node(self, with_sizes: Callable[[Any], Any], kind: type[Node] | None = None) -> Node:
        """Return a node that has yet to be given its number, its edges and its saved values."""
        node = object.__new__(kind or self.kind)
        vars(node).update(with_sizes(self.fields))
        return node

    def saved_values(self, with_sizes: Callable[[Any], Any], find: Callable[[Any], Saved]) -> list[Any]:
        return [
            x and (find(x.source) if type(x) is SavedForm else (with_sizes(x[0]), *x[1:])) for x in self.saved
        ]
