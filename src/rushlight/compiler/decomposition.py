"""Spelling a fused primitive's node out in other primitives."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from rushlight import primitives
from rushlight.compiler import building
from rushlight.core.expressions import Index
from rushlight.core.graph import Node
from rushlight.primitives import Family, Primitive


def decomposed(node: Node, *, keeps_compositions: bool = False) -> Node:
    """Build a fused node's decomposition over its operands, and return the node of the result."""

    class Part:
        """A node that primitives can be called on. Its sizes are known to fit, so it asks nothing of them."""

        def __init__(self, held: Node) -> None:
            self.node, self.shape, self.dtype = held, held.shape, held.dtype

        def _scalar(self, number: float) -> Part:
            return Part(building.scalar(number, self.dtype))

        def _apply(self, primitive: Primitive, *parts: Part, **attributes: Any) -> Part:
            if primitive is primitives.composition and not keeps_compositions:
                return parts[0]
            operands, dtype = tuple(part.node for part in parts), self.dtype
            if primitive.family is Family.ELEMENTWISE:
                dtype = primitive.infer(
                    *(SimpleNamespace(shape=(), dtype=x.dtype) for x in parts), **attributes
                )[1]
            # A convolution is only ever the last part.
            shape = (
                node.shape if primitive is primitives.convolution else _shape(primitive, operands, attributes)
            )
            return Part(Node(primitive, operands, attributes, shape, dtype, node.origin))

    result = node.primitive.decomposition(*map(Part, node.operands), **node.attributes).node
    result.shape = node.shape  # Sizes that are guarded to be equal may still be spelled differently.
    return result


def _shape(primitive: Primitive, operands: tuple[Node, ...], attributes: dict[str, Any]) -> tuple[Index, ...]:
    first = operands[0]
    if primitive.family is Family.ELEMENTWISE:
        return building.broadcast_shapes(*(operand.shape for operand in operands))
    if primitive.family is Family.REDUCTION:
        return building.reduce(primitive, first, attributes["axes"]).shape
    if primitive is primitives.matmul:
        batch = building.broadcast_shapes(*(operand.shape[:-2] for operand in operands))
        return (*batch, first.shape[-2], operands[1].shape[-1])
    if primitive is primitives.permute:
        return tuple(first.shape[axis] for axis in attributes["axes"])
    if primitive is primitives.concatenate:
        return building.concatenate(operands, attributes["axis"]).shape
    return first.shape if primitive is primitives.composition else attributes["shape"]
