"""Partial writes as a stage's passes see them: scatters into a view of their first operand.

The attribute "through" lists the steps to that view. A scatter with no indices replaces all of the view,
which is what `update_slice` becomes.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from rushlight import primitives
from rushlight.compiler import building
from rushlight.core.graph import Node
from rushlight.primitives import Primitive

Steps: TypeAlias = tuple[tuple[Primitive, dict[str, Any]], ...]

#: The views that show every element once, and those that show none twice.
REARRANGING = (primitives.reshape, primitives.permute)
WRITABLE = (*REARRANGING, primitives.slice)

# Copying this much takes about as long as a call does.
_MOST_COPIED_BYTES = 32 << 10


def source_of(node: Node, views: tuple[Primitive, ...] = WRITABLE) -> tuple[Node, Steps]:
    """Return the tensor under these kinds of view, and the steps from it to the node."""
    steps = []
    while node.primitive in views:
        steps.append((node.primitive, node.attributes))
        node = node.operands[0]
    return node, tuple(reversed(steps))


def viewed_through(node: Node, steps: Steps) -> Node:
    """Return the view that these steps give, with one node for each."""
    for primitive, attributes in steps:
        is_permute = primitive is primitives.permute
        shape = [node.shape[axis] for axis in attributes["axes"]] if is_permute else attributes["shape"]
        node = building.derive(primitive, [node], shape, **attributes)
    return node


def is_worth_updating_in_place(node: Node) -> bool:
    """Return whether to spare this tensor a copy, though a later failure may then find it written."""
    return bool(node.symbols) or building.typical(node.count) * node.dtype.itemsize > _MOST_COPIED_BYTES


def has_indices(scatter: Node) -> bool:
    return len(scatter.operands) > 2
