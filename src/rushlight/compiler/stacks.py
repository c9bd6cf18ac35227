"""Weights that a program picks from a stack as it runs, such as an expert's or a layer's."""

from __future__ import annotations

from collections.abc import Collection

from rushlight import primitives
from rushlight.compiler import building
from rushlight.core.expressions import Index
from rushlight.core.graph import Node


def picked_from_stack(node: Node, static: Collection[Node]) -> tuple[Node, Index] | None:
    """If the node is one item of a static stack, chosen by a size, return that stack and that size.

    Views and casts of the item are applied to the whole stack, so that they too can be done once.
    """
    primitive = node.primitive
    if primitive is primitives.slice and node.operands[0] in static:
        (whole,), (index, *others) = node.operands, node.attributes["starts"]
        is_item = node.shape == (1, *whole.shape[1:]) and not isinstance(index, int)
        if is_item and all(start == 0 for start in others) and set(node.attributes["steps"]) == {1}:
            return building.reshape(whole, (whole.shape[0], *node.shape)), index
    is_simple = primitive in (primitives.reshape, primitives.permute, primitives.cast, primitives.bitcast)
    if not is_simple or (found := picked_from_stack(node.operands[0], static)) is None:
        return None
    stack, index = found
    shape = (stack.shape[0], *node.shape)
    if primitive is primitives.reshape:
        return building.reshape(stack, shape), index
    if primitive is primitives.permute:
        return building.permute(stack, (0, *(axis + 1 for axis in node.attributes["axes"]))), index
    return Node(primitive, (stack,), node.attributes, shape, node.dtype, node.origin), index
