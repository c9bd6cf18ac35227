"""Multiply bfloat16 by bfloat16 with the processor's own instruction, where it has one.

Tensor code widens both operands and multiplies in float32. The instruction makes the same exact products
and sums them in float32, two at a time. Either operand may change from call to call, as under autocast.
"""

from __future__ import annotations

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import exact_nodes, is_view, static_in_stage
from rushlight.compiler.narrow_products import before_widening, half_product
from rushlight.core.dtypes import bfloat16, float32
from rushlight.core.expressions import product
from rushlight.core.graph import Graph, Node
from rushlight.kernels.language.dots import bfloat16_dot
from rushlight.kernels.target import Target

# With less depth than this in a tap, pairing the operands costs more than it saves.
_LEAST_DEPTH = 16


def multiply_bfloat16(graph: Graph, target: Target) -> Graph:
    if (dot := bfloat16_dot(target)) is None:
        return graph
    left_alone = static_in_stage(graph) | exact_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        operands = None if original in left_alone else bfloat16_operands(node, target)
        return half_product(node, *operands, dot) if operands else node

    return graph.rewrite(rule, keep_origins=True)


def bfloat16_operands(node: Node, target: Target) -> tuple[Node, Node] | None:
    """Return a product's operands as they were before widening, if the target's instruction would pay."""
    if node.dtype is not float32 or bfloat16_dot(target) is None:
        return None
    if node.primitive is primitives.matmul:
        # A product by a vector waits for memory.
        pays, depth = 1 not in (product(node.shape[:-1]), node.shape[-1]), node.operands[0].shape[-1]
    elif node.primitive is primitives.convolution:
        pays, depth = node.attributes["groups"] == 1, node.operands[0].shape[1]
    else:
        return None
    if not pays or building.typical(depth) < _LEAST_DEPTH:
        return None
    left, right = (before_widening(x, (bfloat16,), _is_view_or_zero_padding) for x in node.operands)
    return (left, right) if left and right else None


def _is_view_or_zero_padding(node: Node) -> bool:
    is_padding = node.primitive is primitives.pad
    return is_view(node) or (is_padding and building.scalar_value(node.operands[1]) == 0)
